//! What a lookup costs, and whether it finds the right nodes.

use iacp_proto::call::{Completion, Task};
use iacp_proto::{DEFAULT_REPLICAS, Key, Placement};
use rand::RngExt;

use crate::world::World;
use crate::{millis, secs};

/// Sums over all lookups that ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lookups {
    pub count: u64,
    /// Those whose seven closest are the true ones.
    pub exact: u64,
    pub hops: u64,
    pub most_hops: u64,
    pub queries: u64,
    pub millis: u64,
}

/// Each is for a random key, by a new client that knows one honest node.
pub fn look_up(world: &mut World, count: usize) -> Lookups {
    let running = world.running();
    let ids = running.iter().map(|&node| world.nodes[node].eid).map(|eid| (eid.key(), eid));
    let truth = Placement::new(ids, DEFAULT_REPLICAS);
    let honest: Vec<_> = running.into_iter().filter(|&n| world.nodes[n].liar.is_none()).collect();
    for _ in 0..count {
        let (entrance, target) = (world.rng.random_range(0..honest.len()), Key(world.rng.random()));
        let client = world.add_client(&[honest[entrance]]);
        world.begin(client, Task::FindNodes(target));
        world.run_for(millis(1));
    }
    let deadline = world.now() + secs(60);
    while world.finished.len() < count && world.now() < deadline {
        world.run_for(millis(100));
    }
    let mut sums = Lookups { count: count as u64, ..Lookups::default() };
    for done in std::mem::take(&mut world.finished) {
        world.remove_client(done.client);
        let Completion::Found(lookup) = done.completion else { continue };
        let found: Vec<_> = lookup.closest().take(truth.replica_count()).map(|c| c.eid).collect();
        sums.exact += u64::from(truth.replicas(&lookup.target()).all(|eid| found.contains(eid)));
        sums.hops += u64::from(lookup.hops());
        sums.most_hops = sums.most_hops.max(lookup.hops().into());
        sums.queries += lookup.queries() as u64;
        sums.millis += (done.ended - done.began).as_millis() as u64;
    }
    sums
}
