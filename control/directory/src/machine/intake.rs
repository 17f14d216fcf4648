//! Sends what another replica has shown to verify, if it is news here.

use std::sync::Arc;

use iacp_planes::{Fabric, Fetched, Tables};
use iacp_proto::record::{Policy, Record, Versions};
use iacp_proto::wire::Reason;
use iacp_proto::{Key, Now};

use super::records::decode;

pub(super) struct Intake {
    pub policy: Policy,
    pub fabric: Arc<Fabric>,
    pub tables: Arc<Tables>,
}

impl Intake {
    /// Gives the number of records sent, or `None` if some of `items` could not be.
    pub fn take(&self, now: Now, key: &Key, items: &[u8], pull: Option<u32>) -> Option<usize> {
        let theirs = Versions::decode(items).ok()?;
        let ours = self.tables.records.read(key, decode).unwrap_or_default();
        let is_news = |record: &&Record| {
            ours.clone().merge(record)
                && self.policy.check_copy(record, now.unix_ms) != Err(Reason::Expired)
        };
        let send = |record: &Record| {
            (record.eid().key() == *key
                && self.fabric.copies.push(Fetched { record: record.clone(), pull }))
            .then_some(1)
        };
        theirs.records().iter().filter(is_news).map(send).sum()
    }
}
