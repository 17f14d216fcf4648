//! Revocation, offences and reputation. A window is either too long to close during a test or
//! waited out, so nothing depends on how fast the machine is.

mod bars;
mod offences;
mod outages;
mod overlays;
mod reputation;
mod revocation;
mod room;

use std::ops::Range;

use iacp_client::{Eid, Evidence, Network, Offence};
use iacp_proto::Now;
use iacp_proto::call::{Answer, Failure};
use iacp_proto::trust::{Dossier, Filing};
use iacp_proto::wire::{Kind, Reason, Reply, Request};
use serde_json::Value;

use crate::harness::*;

fn running_with(size: usize, settings: &[(&str, toml::Value)]) -> Overlay {
    let mut overlay = Overlay::planned(Backend::Auto, size);
    settings.iter().for_each(|(key, value)| overlay.set(key, value.clone()));
    overlay.start_all();
    overlay
}

fn offence(agent: &str, generation: u64) -> Offence {
    let [a, b] = [HERE, THERE].map(|locator| record(&identity(agent), generation, &at(locator)));
    Offence::new(a, b).unwrap()
}

/// Each entry of `iacp ledger`, as `kind status`.
pub fn entries(ledger: &Value) -> Vec<String> {
    let words = |entry: &Value| ["kind", "status"].map(|it| entry[it].as_str().unwrap()).join(" ");
    ledger["entries"].as_array().unwrap().iter().map(words).collect()
}

#[track_caller]
fn refusal(answer: Answer) -> (Reason, u16) {
    let Err(Failure::Refused(refusal)) = answer else { panic!("the node answered {answer:?}") };
    (refusal.reason, refusal.detail)
}

impl Overlay {
    /// Saves `NAME.key`, and publishes it at [`HERE`].
    fn agent(&self, name: &str) -> Eid {
        let eid = self.site.key(name);
        self.publish(0, name, HERE).ok();
        eid
    }

    fn revoke(&self, name: &str, flags: &str) -> Ended {
        let reason = if flags.contains("--reason") { "" } else { "--reason key-compromise" };
        self.cli(0, &format!("revoke --key {name}.key {reason} {flags}"))
    }

    fn unrevoke(&self, eid: Eid, successor: &str) -> Ended {
        self.cli(0, &format!("unrevoke {eid} --key {successor}.key"))
    }

    fn convict(&self, agent: &str, generations: Range<u64>) {
        let mut client = self.client(0);
        for generation in generations {
            client.accuse(offence(agent, generation), &identity("accuser")).unwrap();
        }
    }

    fn ledger(&self, eid: Eid) -> Value {
        self.cli(0, &format!("ledger {eid}")).ok()
    }

    #[track_caller]
    fn await_entries(&self, eid: Eid, expected: &[&str]) -> Value {
        let what = format!("the ledger to show {expected:?}");
        wait_for(&what, || Some(self.ledger(eid)).filter(|ledger| entries(ledger) == expected))
    }

    #[track_caller]
    fn await_barred(&self, nodes: Range<usize>, keys: usize) {
        for node in nodes {
            wait_until("a node to count its bars", || self.count(node, "/barred_keys") == keys);
        }
    }

    /// What one node holds. Asking repairs nothing.
    fn dossier(&self, node: usize, eid: Eid) -> Dossier {
        match self.ask(node, Request::FindValue(Kind::Locator, eid.key())) {
            Ok(Reply::Value { items, .. }) => Dossier::decode(&items).unwrap(),
            other => panic!("node {node} answered {other:?}"),
        }
    }

    /// Asks node 0 for its vote, with none of the client's own checks.
    fn submit(&self, evidence: Evidence, age_ms: u64) -> Answer {
        let date_ms = Now::read().unix_ms - age_ms;
        let filing = Filing::sign(&Network::default(), &identity("accuser"), evidence, date_ms);
        self.ask(0, Request::Submit(filing.encode().into()))
    }
}
