//! The moves that make evidence, file it, and lie about it.

use std::sync::Arc;

use iacp_proto::call::Task;
use iacp_proto::trust::{Cause, Evidence, Filing, Offence, Reversal, Revocation};
use iacp_proto::{Eid, Identity};

use super::Stage;
use crate::world::{Gang, Perjurer, Perjury};

impl Stage {
    /// The `agent`-th agent signs two records for its next generation. Nobody knows yet.
    pub fn offend(&mut self, agent: usize) -> Offence {
        let first = self.sign(agent, None, "a");
        let second = self.sign(agent, Some(first.generation()), "b");
        let offence = Offence::new(first, second).expect("they differ");
        self.note(Evidence::Offence(offence.clone()));
        offence
    }

    pub fn revocation(
        &mut self,
        key: &Identity,
        cause: Cause,
        successor: Option<&Identity>,
        sequence: u64,
    ) -> Evidence {
        let (network, now_ms) = (&self.world.network, self.world.clock().unix_ms);
        let signed = Revocation::sign(network, key, cause, successor, sequence, now_ms);
        self.note(Evidence::Revocation(signed.expect("the successor is another key")))
    }

    /// # Panics
    /// Unless `revocation` is one, and names `successor`.
    pub fn reversal(&mut self, revocation: &Evidence, successor: &Identity) -> Evidence {
        let Evidence::Revocation(revocation) = revocation else { panic!("it is no revocation") };
        let (network, now_ms) = (&self.world.network, self.world.clock().unix_ms);
        let signed = Reversal::sign(network, successor, revocation.clone(), now_ms);
        self.note(Evidence::Reversal(signed.expect("it names the successor")))
    }

    /// By a new submitter, with the true date.
    pub fn filing(&mut self, evidence: Evidence) -> Filing {
        let submitter = self.world.new_identity();
        Filing::sign(&self.world.network, &submitter, evidence, self.world.clock().unix_ms)
    }

    pub fn file(&mut self, client: usize, evidence: Evidence) {
        let filing = self.filing(evidence);
        self.world.begin(client, Task::File(Box::new(filing)));
    }

    /// From now on `nodes` lie in these `ways`.
    pub fn suborn(&mut self, nodes: &[usize], ways: &[Perjury], victims: Vec<Eid>) -> Arc<Gang> {
        let world = &mut self.world;
        world.log(format_args!("{nodes:?} lie: {ways:?}"));
        let keys = nodes.iter().map(|&node| world.nodes[node].identity.clone()).collect();
        let gang = Arc::new(Gang { network: world.network.clone(), keys, victims });
        for (&node, key) in nodes.iter().zip(&gang.keys) {
            let terms = world.settings.quorum.terms();
            world.nodes[node].perjurer =
                Some(Perjurer::new(ways, gang.clone(), key.clone(), terms));
        }
        gang
    }

    fn note(&mut self, evidence: Evidence) -> Evidence {
        self.history.conduct.note(&evidence, self.world.clock().unix_ms);
        evidence
    }
}
