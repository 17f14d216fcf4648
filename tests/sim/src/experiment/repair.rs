//! What anti-entropy costs.

use iacp_proto::wire::MessageType::{Fetch, Summary, Sync, Value};

use crate::check::Violation;
use crate::scenario::Stage;
use crate::secs;
use crate::world::{Settings, Traffic, Verbosity, Volume, World};

/// One of seven nodes is down while `missed` of the `records` are written again. Gives all nodes'
/// anti-entropy traffic in the minute after its return.
pub fn repair_cost(records: usize, missed: usize) -> Result<Volume, Violation> {
    let settings = Settings { lanes: usize::MAX, ..Settings::default() };
    let mut stage = Stage::roster(World::new(1, settings, Verbosity::Quiet), 7);
    stage.serve(records, Stage::write)?;
    stage.settle()?;
    stage.world.crash(0);
    stage.serve(missed, Stage::write)?;
    stage.world.traffic = Traffic::default();
    stage.world.start(0);
    stage.run_for(secs(60))?;
    let volumes = [Sync, Summary, Fetch, Value].map(|message| stage.world.traffic.of(message));
    crate::check::converged(&stage.world, &stage.history, stage.current_roster())?;
    Ok(Volume {
        datagrams: volumes.iter().map(|volume| volume.datagrams).sum(),
        bytes: volumes.iter().map(|volume| volume.bytes).sum(),
    })
}
