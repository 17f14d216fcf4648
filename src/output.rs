//! Results for people or for scripts, and the exit codes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

pub use iacp_proto::timestamp;
use serde::Serialize;
use serde_json::{Map, Value};

pub const EXIT_CODES: &str = "Exit codes: 0 done, 1 refused or failed, 2 bad arguments or config, \
    3 confirmed absent, 4 not to be trusted, 5 unavailable";

static HAS_LOST_OUTPUT: AtomicBool = AtomicBool::new(false);
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    Usage = 2,
    Absent = 3,
    Untrusted = 4,
    Unavailable = 5,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub cause: String,
    /// What is known all the same, for `--json`.
    pub fields: Value,
    /// It sums up a stream whose results have each named their own error.
    is_summary: bool,
}

impl Failure {
    pub fn new(exit: Exit, cause: impl Display) -> Self {
        Self { exit, cause: format!("{cause:#}"), fields: Value::Null, is_summary: false }
    }

    /// Goes to stderr even with `--json`, so that stdout holds one line for each result.
    pub fn summary(exit: Exit, cause: impl Display) -> Self {
        Self { is_summary: true, ..Self::new(exit, cause) }
    }

    pub fn failed(cause: impl Display) -> Self {
        Self::new(Exit::Failed, cause)
    }

    pub fn usage(cause: impl Display) -> Self {
        Self::new(Exit::Usage, cause)
    }

    pub fn with(self, fields: Value) -> Self {
        Self { fields, ..self }
    }

    pub fn into_json(self) -> Value {
        let mut object = if let Value::Object(fields) = self.fields { fields } else { Map::new() };
        object.insert("error".into(), self.cause.into());
        object.into()
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::failed(error)
    }
}

impl From<iacp_client::Error> for Failure {
    fn from(error: iacp_client::Error) -> Self {
        use iacp_client::Error::{Record, Revocation, Ttl, TtlTooShortToKeep};
        use iacp_client::RevocationError;
        let exit = match error {
            Record(_)
            | Ttl(_)
            | TtlTooShortToKeep(_)
            | Revocation(RevocationError::OwnSuccessor) => Exit::Usage,
            _ if error.is_unavailable() => Exit::Unavailable,
            _ => Exit::Failed,
        };
        Self::new(exit, error)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Output {
    is_json: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json }
    }

    pub fn is_json(self) -> bool {
        self.is_json
    }

    pub fn print(self, json: &impl Serialize, text: impl Display) {
        let line = if self.is_json {
            serde_json::to_string(json).expect("keys are strings")
        } else {
            text.to_string()
        };
        // A reader that has gone, as `head` does, is no failure of ours. The work goes on after any
        // error, so that a full disk under a log does not stop a node or a keeper.
        let written = writeln!(std::io::stdout(), "{}", line.trim_end());
        IS_CLOSED.fetch_or(written.is_err(), Ordering::Relaxed);
        if let Err(error) = written
            && error.kind() != ErrorKind::BrokenPipe
            && !HAS_LOST_OUTPUT.swap(true, Ordering::Relaxed)
        {
            _ = writeln!(std::io::stderr(), "iacp: cannot write to stdout: {error}");
        }
    }

    /// For a stream in which a failure is one result among others, and so goes to stdout.
    pub fn print_in_stream(self, failure: Failure) {
        if self.is_json { _ = self.fail(failure) } else { self.print(&(), failure.cause) }
    }

    /// A blank line between two results for people.
    pub fn separate(self) {
        self.print_for_people("");
    }

    pub fn print_for_people(self, text: impl Display) {
        if !self.is_json {
            self.print(&(), text);
        }
    }

    /// Whether a result could not be written.
    pub fn is_closed(self) -> bool {
        IS_CLOSED.load(Ordering::Relaxed)
    }

    /// Shows a failure. A result that could not be written fails the command, whatever it was.
    pub fn finish(self, result: Result<(), Failure>) -> ExitCode {
        let code = result.map_or_else(|failure| self.fail(failure), |()| ExitCode::SUCCESS);
        if HAS_LOST_OUTPUT.load(Ordering::Relaxed) {
            ExitCode::from(Exit::Failed as u8)
        } else {
            code
        }
    }

    fn fail(self, failure: Failure) -> ExitCode {
        let exit = failure.exit;
        if self.is_json && !failure.is_summary {
            self.print(&failure.into_json(), "");
        } else {
            _ = writeln!(std::io::stderr(), "iacp: {}", failure.cause);
        }
        ExitCode::from(exit as u8)
    }
}

/// Rows with their columns aligned.
pub fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|i| rows.iter().map(|row| row[i].len()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn headed_table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    table([heading.map(str::to_owned)].into_iter().chain(rows))
}

/// The counts that are not zero, on one line.
pub fn nonzero(counts: &BTreeMap<impl Display, u64>) -> String {
    let counts = counts.iter().filter(|(_, count)| **count > 0);
    let counts = Vec::from_iter(counts.map(|(name, count)| format!("{name} {count}")));
    if counts.is_empty() { "none".to_owned() } else { counts.join(", ") }
}

/// The row that says how safely something is stored.
pub fn replicas_row(replicas: usize, needed: usize) -> [String; 2] {
    ["replicas".to_owned(), format!("{replicas} have it on disk, {needed} needed")]
}

/// One row of a [`table`], from anything that displays.
macro_rules! row {
    ($($cell:expr),+ $(,)?) => { [$($cell.to_string()),+] };
}
pub(crate) use row;

/// For commands that are meant to be pasted into a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into)
}
