//! Cases in a roster that random scenarios seldom or never reach.

use iacp_proto::wire::MessageType;
use iacp_sim::check::{Verdict, Violation};
use iacp_sim::experiment::repair_cost;
use iacp_sim::scenario::Stage;
use iacp_sim::secs;
use iacp_sim::world::{DiskHealth, Host, Partition};

use crate::world;

const AGENTS: usize = 30;

fn stocked(size: usize) -> Result<Stage, Violation> {
    let mut stage = Stage::roster(world(), size);
    stage.serve(AGENTS, Stage::write)?;
    stage.settle().map(|()| stage)
}

/// Nodes 0 and 1 of seven are cut off, with any that join, and only they hear of the `change`.
/// The majority goes on, so the island must confirm nothing.
fn change_on_an_island(change: fn(&mut Stage)) -> Verdict {
    let mut stage = stocked(7)?;
    let (inside, outside) = (stage.world.add_client(&[0]), stage.world.add_client(&[2]));
    let island = [0, 1].into_iter().chain(7..20).map(Host::Node).chain([Host::Client(inside)]);
    stage.partition(Some(Partition { island: island.collect(), is_one_way: false }));
    change(&mut stage);
    for _ in 0..20 {
        stage.amend(inside, 0);
        stage.run_for(secs(2))?;
    }
    let before = stage.history.tally;
    for client in [inside, outside] {
        (0..AGENTS).for_each(|agent| stage.write(client, agent));
        stage.run_for(secs(5))?;
        (0..AGENTS).for_each(|agent| stage.read(client, agent));
        stage.run_for(secs(5))?;
    }
    assert_eq!(stage.history.tally.confirmed - before.confirmed, AGENTS as u64);
    stage.partition(None);
    stage.settle()
}

#[test]
fn newcomers_make_no_quorum_for_a_minority() -> Verdict {
    change_on_an_island(|stage| (0..6).for_each(|_| _ = stage.join(None)))
}

#[test]
fn removals_make_no_quorum_for_a_minority() -> Verdict {
    change_on_an_island(|stage| (3..7).for_each(|node| stage.delist(node)))
}

#[test]
fn stand_ins_hold_copies_only_while_members_are_long_down() -> Verdict {
    let mut stage = stocked(12)?;
    let copies = |stage: &Stage| -> usize {
        stage.world.nodes.iter().filter_map(|node| Some(node.tables()?.records.len())).sum()
    };
    (0..2).for_each(|node| stage.world.crash(node));
    let left = copies(&stage);
    stage.run_for(stage.world.settings.repair.stand_in_after / 2)?;
    assert!(left < 7 * AGENTS && copies(&stage) == left);
    stage.settle()?;
    assert_eq!(copies(&stage), 7 * AGENTS);
    (0..2).for_each(|node| stage.world.start(node));
    assert!(copies(&stage) > 7 * AGENTS);
    stage.settle()
}

#[test]
fn a_node_that_cannot_drop_its_strays_hands_them_over_at_a_slow_pace() -> Verdict {
    let mut stage = stocked(7)?;
    let client = stage.add_client();
    stage.join(None);
    stage.run_for(secs(1))?;
    stage.amend(client, 0);
    stage.run_for(secs(10))?;
    (0..7).for_each(|node| stage.world.nodes[node].disk.health = DiskHealth::Full);
    stage.run_for(stage.world.settings.repair.sync_interval * 2)?;
    let copies = stage.world.traffic.of(MessageType::Copy).datagrams as usize;
    assert!((1..=3 * 7 * AGENTS).contains(&copies), "{copies}");
    (0..7).for_each(|node| stage.world.nodes[node].disk.health = DiskHealth::Sound);
    stage.settle()
}

#[test]
fn a_node_that_leaves_hands_over_what_it_alone_holds() -> Verdict {
    let mut stage = stocked(3)?;
    stage.world.nodes[2].disk.health = DiskHealth::Full;
    stage.world.crash(1);
    let client = stage.world.add_client(&[0]);
    stage.write(client, AGENTS);
    stage.run_for(secs(5))?;
    let count = |stage: &Stage| stage.world.nodes[2].disk.rows().count();
    assert_eq!(count(&stage), AGENTS);
    stage.world.nodes[2].disk.health = DiskHealth::Sound;
    stage.world.leave(0);
    stage.run_for(secs(2))?;
    assert_eq!((stage.world.nodes[0].is_running(), count(&stage)), (false, AGENTS + 1));
    Ok(())
}

#[test]
fn anti_entropy_costs_what_differs_and_not_what_is_stored() -> Verdict {
    let bytes = |records, missed| repair_cost(records, missed).map(|volume| volume.bytes);
    let (small, large) = (bytes(200, 10)?, bytes(2000, 10)?);
    assert!(large < small * 3 / 2, "{small} bytes, and {large} for ten times the store");
    let (idle, far_behind) = (bytes(200, 0)?, bytes(200, 200)?);
    assert!(idle < small && small * 2 < far_behind, "{idle}, {small}, {far_behind}");
    Ok(())
}

#[test]
fn a_version_given_to_one_node_soon_reaches_those_that_share_no_key_with_it() -> Verdict {
    let mut stage = stocked(40)?;
    let client = stage.add_client();
    let is_behind = |stage: &Stage, node: usize| {
        stage.world.nodes[node].view().is_none_or(|view| view.membership.version() < 2)
    };
    stage.delist(39);
    for _ in 0..5 {
        stage.amend(client, 0);
        stage.run_for(secs(1))?;
    }
    assert_eq!(Vec::from_iter((0..39).filter(|&node| is_behind(&stage, node))), [0; 0]);
    Ok(())
}
