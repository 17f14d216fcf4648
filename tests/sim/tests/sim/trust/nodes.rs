//! What a node does about a ledger: whom it shuts out, and how it comes by what it has missed.

use iacp_proto::call::{Completion, Failure, Task};
use iacp_proto::trust::{Cause, Evidence, Standing};
use iacp_proto::wire::Reason;
use iacp_proto::{DEFAULT_REPLICAS, Eid, Placement};
use iacp_sim::check::Verdict;
use iacp_sim::scenario::Stage;
use iacp_sim::secs;
use iacp_sim::world::{Host, Node, World};

use super::{NOBODY, file, final_revocation, holders, perform, refused, resolve, seven, staged};

fn nodes_that(stage: &Stage, holds: impl Fn(&Node) -> bool) -> Vec<usize> {
    (0..stage.world.nodes.len()).filter(|&node| holds(&stage.world.nodes[node])).collect()
}

fn routing_to(stage: &Stage, eid: Eid) -> Vec<usize> {
    nodes_that(stage, |node| node.view().unwrap().contacts.all().any(|it| it.eid == eid))
}

fn revoke_a_node(found: fn(World, usize) -> Stage) -> Verdict {
    let (mut stage, client) = staged(found, 20, |settings| {
        // The first filter is fetched after two minutes, and a notice is given up after a second.
        settings.quorum.filter_interval = secs(2400);
        settings.quorum.consensus_timeout = secs(1);
    })?;
    stage.run_for(secs(20))?;
    let (key, successor) = (stage.world.nodes[5].identity.clone(), stage.world.new_identity());
    let (eid, nodes) = (key.eid(), &stage.world.nodes);
    let placement = Placement::new(nodes.iter().map(|it| (it.eid.key(), it.eid)), DEFAULT_REPLICAS);
    let deaf = nodes_that(&stage, |node| !placement.is_replica(&node.eid, &eid.key()))[0];
    let everyone = routing_to(&stage, eid);
    assert_eq!(everyone.len(), 19);

    stage.world.unplugged.insert(Host::Node(deaf));
    let revocation = stage.revocation(&key, Cause::Administrative, Some(&successor), 1);
    file(&mut stage, client, &revocation).unwrap();
    stage.run_for(secs(8))?;
    stage.world.unplugged.clear();
    stage.run_for(secs(30))?;
    assert_eq!(routing_to(&stage, eid), [deaf], "a notice has reached all but one");
    stage.run_for(secs(360))?;
    assert_eq!(routing_to(&stage, eid), NOBODY, "a filter has reached the last");

    let reversal = stage.reversal(&revocation, &successor);
    file(&mut stage, client, &reversal).unwrap();
    stage.run_for(secs(900))?;
    assert_eq!(nodes_that(&stage, |node| node.tables().unwrap().barred.contains(&eid)), NOBODY);
    assert_eq!(routing_to(&stage, eid), everyone);
    stage.settle()
}

#[test]
fn a_revoked_member_leaves_all_routing_tables_and_returns_after_a_reversal() -> Verdict {
    revoke_a_node(Stage::roster)
}

#[test]
fn a_revoked_node_of_an_open_overlay_leaves_all_routing_tables_and_returns() -> Verdict {
    revoke_a_node(Stage::open)
}

#[test]
fn a_revoked_key_loses_its_tickets_and_cannot_publish() -> Verdict {
    let (mut stage, client) = seven()?;
    let (key, entrances) = (stage.key(0), stage.entrances());
    let holder = stage.world.add_client_as(Some(key.clone()), &entrances);
    resolve(&mut stage, holder, key.eid()).unwrap();
    let revocation = final_revocation(&mut stage, 0);
    file(&mut stage, client, &revocation).unwrap();
    let shortfall = resolve(&mut stage, holder, key.eid()).unwrap_err();
    assert_eq!((shortfall.answered, shortfall.cause), (0, Failure::Refused(Reason::Barred.into())));
    let record = stage.sign(0, None, "a");
    let stored = perform(&mut stage, client, Task::Store(record));
    assert!(matches!(stored, Completion::Stored(result) if *result == refused(Reason::Barred)));
    stage.settle()
}

#[test]
fn a_node_that_was_away_gets_the_ledgers() -> Verdict {
    let (mut stage, client) = seven()?;
    stage.world.crash(3);
    stage.world.wipe(4);
    let missed = [Evidence::Offence(stage.offend(1)), final_revocation(&mut stage, 0)];
    missed.iter().for_each(|evidence| _ = file(&mut stage, client, evidence).unwrap());
    [3, 4].into_iter().for_each(|node| stage.world.start(node));
    stage.run_for(secs(10))?;
    assert_eq!(missed.each_ref().map(|evidence| holders(&stage, evidence).1.len()), [7, 7]);
    let bars = |node: &Node| node.tables().unwrap().barred.contains(&missed[1].eid());
    assert_eq!(nodes_that(&stage, bars).len(), 7);
    Ok(())
}

#[test]
fn a_certificate_outlives_all_its_voters() -> Verdict {
    let (mut stage, client) = seven()?;
    let revocation = final_revocation(&mut stage, 0);
    let entry = file(&mut stage, client, &revocation).unwrap().entry;
    stage.gives_old_rosters = false;
    for founder in 0..7 {
        stage.join(None);
        stage.settle()?;
        stage.delist(founder);
        stage.settle()?;
        stage.world.crash(founder);
    }
    assert_eq!(holders(&stage, &revocation).1, Vec::from_iter(7..14));
    let newcomer = stage.add_client();
    let answer = resolve(&mut stage, newcomer, revocation.eid()).unwrap();
    assert_eq!(answer.standing, Standing::Revoked);
    assert_eq!(Vec::from_iter(answer.ledger.entries()), [&entry]);
    stage.settle()
}
