//! Replicas that mend themselves. No test here lets a read do it for them.

use iacp_client::{Error, Record, WriteError};
use iacp_proto::Change;
use iacp_proto::wire::Reason;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::harness::*;

/// Returns when every replica has every record.
fn filled(mut overlay: Overlay, agents: usize) -> (Overlay, Vec<Record>) {
    overlay.start_all();
    let records = fleet(0..agents, 1);
    overlay.store_all(0, &records);
    let copies = agents * overlay.roster().replica_count();
    wait_until("all copies to be made", || overlay.copies() == copies);
    (overlay, records)
}

#[test]
fn a_wiped_replica_is_unavailable_and_never_empty_until_it_holds_everything() {
    let (mut overlay, records) = filled(Overlay::brisk(4), 3000);
    overlay.stop(1..4, SIGKILL);
    overlay.wipe(0);
    assert_eq!(overlay.glance(0, records[0].eid()), Err(Reason::Unavailable));

    // One other replica is no quorum, however much it has given.
    overlay.start(1..2);
    wait_until("the records of node 1", || overlay.count(0, "/records") == records.len());
    assert_eq!(overlay.status(0)["catching_up"], true);
    assert_eq!(overlay.glance(0, identity("never published").eid()), Err(Reason::Unavailable));

    // Now with every source at hand, so that reads meet a store that is filling.
    overlay.start(2..4);
    overlay.wipe(0);
    let mut asked = records.iter().cycle();
    wait_until("the replica to vouch", || {
        asked.by_ref().take(20).any(|record| match overlay.glance(0, record.eid()) {
            Err(Reason::Unavailable) => false,
            answer => {
                assert_eq!(answer, Ok(vec![record.clone()]));
                true
            }
        })
    });
    assert_eq!(overlay.count(0, "/records"), records.len());
    assert!(records.iter().all(|record| overlay.holds(0, record)));
}

#[test]
fn a_node_that_was_down_gets_the_writes_and_the_roster_that_it_missed() {
    let (mut overlay, _) = filled(Overlay::brisk(4), 100);
    overlay.stop(3..4, SIGKILL);
    let missed = fleet(50..200, 2);
    overlay.store_all(0, &missed);
    overlay.amend(0, &Change::AddPublisher(identity("platform").eid()));

    // Its roster file is as old as its store.
    let newest = std::mem::replace(&mut overlay.draft, Overlay::draft_of(&overlay.nodes));
    overlay.start(3..4);
    overlay.draft = newest;
    overlay.await_roster(overlay.all());
    wait_until("the missed writes", || missed.iter().all(|record| overlay.holds(3, record)));
}

#[test]
fn three_wiped_of_seven_lose_nothing() {
    let (mut overlay, records) = filled(Overlay::brisk(7), 300);
    overlay.wipe_together(0..3);
    overlay.await_caught_up(0..3);
    assert!((0..3).all(|node| records.iter().all(|record| overlay.holds(node, record))));
}

#[test]
fn a_stand_in_copies_a_dead_members_keys_never_counts_and_drops_them_on_its_return() {
    let mut overlay = Overlay::brisk(8);
    overlay.set("repair.stand_in_after", "500ms");
    let (mut overlay, records) = filled(overlay, 200);
    let (roster, eids) = (overlay.roster(), overlay.nodes.iter().map(|node| node.eid));
    let eids: Vec<_> = eids.collect();
    let is_replica =
        |node: usize, record: &Record| roster.is_replica(&eids[node], &record.eid().key());

    overlay.stop(7..8, SIGKILL);
    wait_until("stand-ins", || (0..7).all(|node| overlay.count(node, "/records") == records.len()));

    // Five nodes hold this key, and four of them are its replicas.
    overlay.stop(5..7, SIGKILL);
    let number =
        records.iter().position(|record| (5..8).all(|node| is_replica(node, record))).unwrap();
    let agent = records[number].eid();
    let stand_in = (0..5).find(|&node| !is_replica(node, &records[number])).unwrap();
    assert_eq!(overlay.glance(stand_in, agent), Err(Reason::NotReplica));
    let mut client = overlay.hasty_client(stand_in);
    wait_until("the four replicas to be heard", || {
        match (client.resolve(agent), client.store(records[number].clone())) {
            (Err(Error::Unavailable(read)), Err(Error::Write(WriteError::Unavailable(write)))) => {
                (read.answered, write.answered) == (4, 4)
            }
            other => panic!("four replicas gave {other:?}"),
        }
    });

    overlay.start(5..8);
    for node in overlay.all() {
        let share = records.iter().filter(|record| is_replica(node, record)).count();
        wait_until("a node to hold only its share", || overlay.count(node, "/records") == share);
    }
    overlay.assert_resolves(7, &records);
}

#[test]
fn a_clean_stop_hands_over_a_record_that_only_it_held() {
    let mut overlay = Overlay::planned(Backend::Auto, 4);
    overlay.waive_stamps();
    overlay.set("repair.sync_interval", "1h");
    overlay.set("repair.leave_timeout", "30s");
    overlay.start_all();
    overlay.await_peers(overlay.all(), 3);

    // The pulls that follow a start may still carry off the first few.
    let mut numbers = 0..;
    let only_here = wait_for("a record that stays on one node", || {
        let record = fleet(numbers.next().map(|n| n..n + 1)?, 1).remove(0);
        overlay.offer(0, &record).unwrap();
        (1..4).all(|node| !overlay.holds(node, &record)).then_some(record)
    });
    overlay.stop(0..1, SIGTERM);
    assert!((1..4).all(|node| overlay.holds(node, &only_here)));
}
