//! The default limits let honest load through.

use iacp_rig::samples::{identity, key, record};

use super::*;
use crate::{find_value, store};

/// Each millisecond for long enough that no burst could hide a rate that is too low.
fn sustain(rig: &mut Rig, mut millisecond: impl FnMut(&mut Rig)) {
    for _ in 0..1000 {
        millisecond(rig);
        rig.pass(MILLISECOND);
    }
}

#[test]
fn a_listed_publisher_and_a_resolver_on_one_host_each_do_50_000_a_second() {
    let mut setup = Setup { publishers: vec![identity(50).eid()], ..limited(|_| ()) };
    setup.limits.burst = 10 * MILLISECOND;
    let (rig, record) = (&mut Rig::new(setup), record(1));
    let [publisher, resolver] =
        &mut [Some(&identity(50)), None].map(|holder| ticketed(rig, STRANGER, holder));
    let open = &mut proven(rig, address(STRANGER));
    sustain(rig, |rig| {
        for _ in 0..50 {
            for (expected, mut datagram) in [
                (Outcome::Store, publisher.sealed(&store(&record))),
                (Outcome::FindValue, resolver.sealed(&find_value(key(1)))),
                (Outcome::FindNode, open.open(&Request::FindNode(key(1)))),
            ] {
                assert_eq!(rig.receive(address(STRANGER), &mut datagram), expected);
            }
            rig.node.lanes(0).stores.pop();
        }
    });
}

#[test]
fn two_hundred_and_fifty_six_nodes_on_one_address_join_at_once() {
    let rig = &mut Rig::new(Setup { members: 257, contacts: 0, ..limited(|_| ()) });
    for node in 1..=256 {
        let mut peer = Peer::at(SocketAddr::new(address(0).ip(), node));
        let (from, holder) = (peer.address, identity(node.into()));
        peer.connect(Some(&holder), |datagram| rig.exchange(from, datagram).remove(0).bytes);
        for target in 0..256 {
            let mut datagram = peer.open(&Request::FindNode(key(target)));
            assert_eq!(rig.receive(from, &mut datagram), Outcome::FindNode);
        }
    }
}
