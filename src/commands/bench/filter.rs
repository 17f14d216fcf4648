//! What the revocation filter of the benchmark's own node costs, and how often it errs.

use std::fmt;

use iacp_planes::Barred;
use iacp_proto::Eid;

const PROBES: u32 = 1_000_000;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct FilterReport {
    entries: usize,
    bytes_per_entry: f64,
    /// Among random keys.
    false_hit_share: f64,
}

impl FilterReport {
    /// `None` if no key is barred.
    pub fn of(barred: &Barred) -> Option<Self> {
        let (filter, entries) = (barred.filter(), barred.len());
        (entries > 0).then(|| {
            let hits = (0..PROBES).filter(|_| filter.may_contain(&Eid(rand::random()))).count();
            Self {
                entries,
                bytes_per_entry: filter.len_bytes() as f64 / entries as f64,
                false_hit_share: hits as f64 / f64::from(PROBES),
            }
        })
    }
}

impl fmt::Display for FilterReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { entries, bytes_per_entry, false_hit_share } = self;
        let percent = false_hit_share * 100.0;
        write!(f, "{entries} barred keys at {bytes_per_entry:.2} bytes, {percent:.4}% false hits")
    }
}
