//! What one check has found.

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// It does not apply, or the host does not say.
    Skip,
    /// The node runs, but less well than it could.
    Warn,
    /// The node would not start.
    #[strum(to_string = "FAIL")]
    Fail,
}

#[derive(Debug, serde::Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    /// Shell commands for root.
    pub mend: Vec<String>,
    /// The mend sets only the running kernel, so it may be run unattended at each boot.
    pub until_reboot: bool,
}

impl Finding {
    pub fn ok(detail: impl Into<String>) -> Self {
        let (detail, mend) = (detail.into(), Vec::new());
        Self { check: "", verdict: Verdict::Ok, detail, mend, until_reboot: false }
    }

    pub fn skip(detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Skip, ..Self::ok(detail) }
    }

    pub fn warn(detail: impl Into<String>, mend: impl IntoIterator<Item: Into<String>>) -> Self {
        let mend = mend.into_iter().map(Into::into).collect();
        Self { verdict: Verdict::Warn, mend, ..Self::ok(detail) }
    }

    pub fn fatal_if(self, is_fatal: bool) -> Self {
        if is_fatal { Self { verdict: Verdict::Fail, ..self } } else { self }
    }

    pub fn until_reboot(self) -> Self {
        Self { until_reboot: true, ..self }
    }
}
