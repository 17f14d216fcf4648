//! Reads and writes while a share of the nodes tell one lie.

use rand::seq::IndexedRandom;

use crate::check::{Tally, Violation};
use crate::scenario::Stage;
use crate::world::Lie;
use crate::{millis, secs};

#[derive(Clone, Copy, Debug)]
pub struct Deceit {
    pub share: f64,
    pub lie: Lie,
    pub agents: usize,
}

/// Each agent is published twice and then read, each time by a new client that enters at one honest
/// node. The liars are at work all the while. A forged answer is an error.
pub fn deceive(stage: &mut Stage, deceit: Deceit) -> Result<Tally, Violation> {
    let mut honest = stage.world.running();
    let count = (honest.len() as f64 * deceit.share).round() as usize;
    let gang: Vec<_> = honest.sample(&mut stage.world.rng, count).copied().collect();
    honest.retain(|node| !gang.contains(node));
    stage.corrupt(&gang, deceit.lie);
    stage.run_for(secs(30))?;
    for make in [Stage::write, Stage::write, Stage::read] {
        let mut clients = Vec::new();
        for agent in 0..deceit.agents {
            let entrance = *honest.choose(&mut stage.world.rng).expect("some node is honest");
            clients.push(stage.world.add_client(&[entrance]));
            make(stage, clients[agent], agent);
            stage.run_for(millis(2))?;
        }
        stage.run_for(secs(30))?;
        clients.into_iter().for_each(|client| stage.world.remove_client(client));
    }
    Ok(stage.history.tally)
}
