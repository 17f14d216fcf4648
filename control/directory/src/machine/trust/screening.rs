//! Tells the relay whether a key may be party to a session.

use std::collections::HashMap;

use iacp_planes::Verdict;
use iacp_proto::call::{OperationId, Resolution, Task};
use iacp_proto::trust::Ledger;
use iacp_proto::{Eid, Now};

use super::reputation::DISGRACED_BELOW;
use crate::machine::Control;

const MAX_RESOLVES: usize = 256;

/// The resolves that the relay waits for.
pub(super) type Screenings = HashMap<OperationId, Eid>;

impl Control {
    pub(super) fn screen(&mut self, now: Now) {
        let fabric = self.fabric.clone();
        for eid in fabric.screenings.drain(MAX_RESOLVES) {
            let key = eid.key();
            if self.digests.is_holder(&key) && self.tables.view().duty.vouches(&self.own.eid, &key)
            {
                self.give_verdict(now, eid, Some(&self.dossier_of(&eid).ledger));
            } else if self.trust.screenings.len() < MAX_RESOLVES {
                self.trust.screenings.insert(self.operations.begin(Task::Resolve(eid)), eid);
            } else {
                self.give_verdict(now, eid, None);
            }
        }
    }

    pub(in crate::machine) fn on_screened(
        &mut self,
        now: Now,
        id: OperationId,
        resolution: Option<&Resolution>,
    ) {
        if let Some(eid) = self.trust.screenings.remove(&id) {
            self.give_verdict(now, eid, resolution.map(|it| &it.ledger));
        }
    }

    fn give_verdict(&self, now: Now, eid: Eid, ledger: Option<&Ledger>) {
        let verdict = match ledger {
            Some(ledger) if ledger.standing(now.unix_ms).is_barred() => {
                Verdict::Barred(ledger.successor(now.unix_ms))
            }
            _ if self.tables.barred.contains(&eid) => Verdict::Barred(None),
            Some(ledger) if self.trust.reputations.of(now, &eid, ledger) < DISGRACED_BELOW => {
                Verdict::Disgraced
            }
            Some(_) => Verdict::Good,
            None => Verdict::Unknown,
        };
        self.fabric.verdicts.push((eid, verdict));
        self.fabric.relay_bell.ring();
    }
}
