//! Cases of revocation and offences that random scenarios do not judge.

mod liars;
mod nodes;
mod quorum;

use iacp_proto::Eid;
use iacp_proto::call::{
    Answer, Completion, Filed, OwnedRequest, Resolution, Task, Unavailable, WriteError,
};
use iacp_proto::trust::{Cause, Evidence, Filing, Standing};
use iacp_proto::wire::Reason;
use iacp_sim::check::Violation;
use iacp_sim::scenario::Stage;
use iacp_sim::world::{Settings, World};
use iacp_sim::{millis, secs};

const NOBODY: [usize; 0] = [];

/// A settled overlay in which agent 0 has published, and a client that is in.
fn staged(
    found: fn(World, usize) -> Stage,
    size: usize,
    tune: fn(&mut Settings),
) -> Result<(Stage, usize), Violation> {
    let mut world = crate::world();
    tune(&mut world.settings);
    let mut stage = found(world, size);
    stage.settle()?;
    stage.serve(1, Stage::write)?;
    let client = stage.add_client();
    stage.run_for(secs(1)).map(|()| (stage, client))
}

fn seven() -> Result<(Stage, usize), Violation> {
    staged(Stage::roster, 7, |_| ())
}

/// The history judges it with the next `run_for`.
fn perform(stage: &mut Stage, client: usize, task: Task) -> &Completion {
    let (before, world) = (stage.world.finished.len(), &mut stage.world);
    world.begin(client, task);
    let deadline = world.now() + secs(30);
    while world.finished.len() == before {
        assert!(world.now() < deadline, "the operation has not ended");
        world.run_for(millis(10));
    }
    &world.finished[before].completion
}

fn resolve(stage: &mut Stage, client: usize, eid: Eid) -> Result<Resolution, Unavailable> {
    match perform(stage, client, Task::Resolve(eid)) {
        Completion::Resolved(result) => result.clone(),
        other => panic!("a resolve ended in {other:?}"),
    }
}

fn standing(stage: &mut Stage, client: usize, eid: Eid) -> Standing {
    resolve(stage, client, eid).unwrap().standing
}

fn submit(stage: &mut Stage, client: usize, filing: Filing) -> Result<Box<Filed>, WriteError> {
    match perform(stage, client, Task::File(Box::new(filing))) {
        Completion::Filed(result) => result.clone(),
        other => panic!("a filing ended in {other:?}"),
    }
}

fn file(stage: &mut Stage, client: usize, evidence: &Evidence) -> Result<Box<Filed>, WriteError> {
    let filing = stage.filing(evidence.clone());
    submit(stage, client, filing)
}

fn ask(stage: &mut Stage, client: usize, node: usize, request: OwnedRequest) -> Answer {
    stage.world.tell(client, stage.world.nodes[node].eid, request);
    stage.world.run_for(secs(1));
    stage.world.take_answer(client).expect("a second is enough")
}

fn final_revocation(stage: &mut Stage, agent: usize) -> Evidence {
    let key = stage.key(agent);
    stage.revocation(&key, Cause::KeyCompromise, None, 1)
}

/// The nodes that hold `evidence`, and those of them that hold it with a certificate.
fn holders(stage: &Stage, evidence: &Evidence) -> (Vec<usize>, Vec<usize>) {
    let (mut all, mut certified) = (Vec::new(), Vec::new());
    for (index, node) in stage.world.nodes.iter().enumerate() {
        if let Some(entry) = node.dossier(&evidence.eid()).ledger.get(&evidence.slot()) {
            all.push(index);
            certified.extend(entry.certificate.as_ref().map(|_| index));
        }
    }
    (all, certified)
}

fn refused<T>(reason: Reason) -> Result<T, WriteError> {
    Err(WriteError::Refused(reason.into()))
}
