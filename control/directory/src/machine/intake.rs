//! Sends what another replica has shown to verify, if it is news here.

use std::sync::Arc;

use iacp_planes::{Fabric, Fetched, Offer, Tables};
use iacp_proto::record::Policy;
use iacp_proto::trust::Dossier;
use iacp_proto::{Key, Now};

use super::records::decode;

pub(super) struct Intake {
    pub policy: Policy,
    pub fabric: Arc<Fabric>,
    pub tables: Arc<Tables>,
}

impl Intake {
    /// Gives the number of offers sent, with the dossier that they are from; `None` if some could not be.
    pub fn take(
        &self,
        now: Now,
        key: &Key,
        items: &[u8],
        pull: Option<u32>,
    ) -> Option<(usize, Dossier)> {
        let theirs = Dossier::decode(items).ok()?;
        if self.policy.have_lapsed(items, now.unix_ms) {
            return Some(Default::default());
        }
        theirs.key().filter(|theirs| theirs == key)?;
        let mut ours = self.tables.records.read(key, decode).unwrap_or_default();
        let records = theirs.versions.records().iter().filter(|record| ours.versions.merge(record));
        let mut offers: Vec<_> = records.cloned().map(Offer::Copy).collect();
        offers.extend(
            ours.ledger
                .merge(theirs.ledger.entries())
                .then(|| Offer::Ledger(theirs.ledger.clone())),
        );
        offers
            .extend(ours.page.merge(theirs.page.lines()).then(|| Offer::Page(theirs.page.clone())));
        offers.extend(
            ours.routes.merge(&theirs.routes).then(|| Offer::Routes(theirs.routes.clone())),
        );
        let count = offers.len();
        let send = |offer| self.fabric.copies.push(Fetched { key: *key, offer, pull });
        offers.into_iter().all(send).then_some((count, theirs))
    }
}
