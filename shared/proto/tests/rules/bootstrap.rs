//! A client's first steps, against a node's real pipeline in memory.

use std::net::SocketAddr;
use std::time::Duration;

use iacp_proto::Network;
use iacp_proto::call::{Bootstrap, BootstrapError, Caller, Entrance, Machine};
use iacp_proto::wire::Outbox;
use iacp_rig::samples::{self, START, address, identity};
use iacp_rig::{Rig, Setup};

const TIMEOUT: Duration = Duration::from_secs(5);

fn both_families() -> [Entrance; 2] {
    let addresses = ["[2001:db8::1]:4700".parse().unwrap(), address(0)];
    addresses.map(|address| Entrance { address, eid: None, admin: None })
}

/// The entrance that worked, and the simulated time that it took. Only `routed` is reachable.
fn enter(
    entrances: &[Entrance],
    routed: Option<SocketAddr>,
) -> (Result<Entrance, BootstrapError>, Duration) {
    // A roster of several chunks.
    let mut rig = Rig::new(Setup { members: 200, ..Setup::default() });
    let caller = Caller::new(Network::default(), None, &mut samples::rng(1));
    let mut bootstrap = Bootstrap::new(rig.now, caller, entrances, TIMEOUT);
    for _ in 0..1000 {
        let mut outbox = Outbox::default();
        bootstrap.advance(rig.now, &mut outbox);
        if bootstrap.is_finished() {
            let entrance = bootstrap.finish().map(|(_, entrance, _)| entrance);
            return (entrance, rig.now.uptime - START.uptime);
        }
        for run in outbox.transmits().filter(|run| Some(run.path.peer) == routed) {
            for datagram in run.datagrams() {
                for mut reply in rig.exchange(address(1), datagram) {
                    bootstrap.receive(rig.now, run.path.peer, &mut reply.bytes);
                }
            }
        }
        if outbox.is_empty() {
            rig.pass(bootstrap.deadline().unwrap().saturating_sub(rig.now.uptime));
        }
    }
    panic!("the bootstrap never finished");
}

#[test]
fn a_silent_address_family_costs_no_wait() {
    for working in both_families() {
        assert_eq!(enter(&both_families(), Some(working.address)), (Ok(working), Duration::ZERO));
    }
}

#[test]
fn silence_on_both_families_is_reported_after_the_timeout() {
    let (outcome, took) = enter(&both_families(), None);
    assert!(matches!(outcome, Err(BootstrapError::Silent(_))) && took >= TIMEOUT);
}

#[test]
fn an_untrusted_roster_is_reported_rather_than_the_other_familys_silence() {
    let (found, trusted, address) = (identity(0).eid(), identity(9).eid(), address(0));
    let entrances = both_families().map(|entrance| Entrance { admin: Some(trusted), ..entrance });
    let expected = BootstrapError::Untrusted { address, found, trusted };
    assert_eq!(enter(&entrances, Some(address)).0, Err(expected));
}
