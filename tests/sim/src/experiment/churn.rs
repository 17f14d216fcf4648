//! Nodes crash for good and new ones join, while clients read and write.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use iacp_planes::RecordTable;
use iacp_proto::record::Versions;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::check::{Tally, Violation};
use crate::scenario::Stage;
use crate::secs;
use crate::world::Node;

/// Each client makes this many, and is then kept for a while so that they can end.
const CLIENT_OPERATIONS: u64 = 10;
const KEPT_CLIENTS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Churn {
    /// The share of the nodes that is replaced in an hour.
    pub hourly: f64,
    pub span: Duration,
    pub agents: usize,
    /// Spread evenly. One in ten is a write.
    pub operations: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct ChurnResult {
    pub replaced: u64,
    /// Agents whose last acknowledged record no running node holds.
    pub lost: usize,
    pub tally: Tally,
}

impl Churn {
    /// Tells `progress` the result so far after each whole hour.
    pub fn run(
        self,
        stage: &mut Stage,
        mut progress: impl FnMut(u64, ChurnResult),
    ) -> Result<ChurnResult, Violation> {
        stage.serve(self.agents, Stage::write)?;
        let pause = self.span.div_f64(self.operations as f64);
        let hours = self.span.as_secs_f64() / 3600.0;
        let deaths = (stage.world.running().len() as f64 * self.hourly * hours).round() as u64;
        let (mut clients, mut replaced) = (VecDeque::new(), 0);
        for operation in 0..self.operations {
            if operation % CLIENT_OPERATIONS == 0 {
                clients.push_front(stage.add_client());
                let spent = clients.drain(KEPT_CLIENTS.min(clients.len())..);
                spent.for_each(|client| stage.world.remove_client(client));
            }
            // At random times, so that some deaths come close together.
            let (due, left) = (deaths - replaced, self.operations - operation);
            for _ in 0..(due + stage.world.rng.random_range(0..left)) / left {
                let running = stage.world.running();
                let victim = *running.choose(&mut stage.world.rng).expect("some node runs");
                stage.world.wipe(victim);
                stage.join(None);
                replaced += 1;
            }
            let agent = stage.world.rng.random_range(0..self.agents);
            let make = if stage.world.rng.random_ratio(1, 10) { Stage::write } else { Stage::read };
            make(stage, clients[0], agent);
            stage.run_for(pause)?;
            let [before, after] = [operation, operation + 1]
                .map(|done| self.span.as_secs() * done / self.operations / 3600);
            if before < after {
                progress(after, ChurnResult::of(stage, replaced));
            }
        }
        stage.run_for(secs(10))?;
        Ok(ChurnResult::of(stage, replaced))
    }
}

impl ChurnResult {
    fn of(stage: &Stage, replaced: u64) -> Self {
        let mut highest = BTreeMap::new();
        for records in stage.world.nodes.iter().filter_map(Node::tables).map(|it| &it.records) {
            for shard in 0..RecordTable::SHARDS {
                records.scan(shard, |key, held| {
                    let generation =
                        Versions::decode(held.items).ok().and_then(|it| it.generation());
                    let best = highest.entry(*key).or_default();
                    *best = generation.max(*best);
                });
            }
        }
        let lost = stage.history.agents().filter(|(eid, acknowledged)| {
            highest.get(&eid.key()).copied().flatten() < *acknowledged
        });
        Self { replaced, lost: lost.count(), tally: stage.history.tally }
    }
}
