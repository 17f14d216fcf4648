//! Each guard at its edge, on a clock that moves only when told to.

mod budgets;
mod fleet;
mod rates;
mod writes;

use std::net::SocketAddr;
use std::time::Duration;

use iacp_dataplane::LimitsConfig;
use iacp_planes::Outcome;
use iacp_proto::Identity;
use iacp_proto::wire::{Reason, Refusal, Reply, Request};
use iacp_rig::samples::address;
use iacp_rig::{Answer, Peer, Question, Rig, Setup};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// `address(CONTACT)` is in the routing table, and `address(STRANGER)`, in the same /24, is not.
const CONTACT: u32 = 1;
const STRANGER: u32 = 220;
/// In another /24.
const DISTANT: u32 = 1000;

/// The default limits, after `change`.
fn limited(change: impl FnOnce(&mut LimitsConfig)) -> Setup {
    let mut limits = LimitsConfig::default();
    change(&mut limits);
    Setup { limits, ..Setup::default() }
}

fn busy(milliseconds: u16) -> Option<Answer> {
    Some(Reply::Error(Refusal { reason: Reason::Busy, detail: milliseconds }))
}

/// A peer with a token that has cost it nothing.
fn proven(rig: &Rig, at: SocketAddr) -> Peer {
    let mut peer = Peer::at(at);
    peer.token = rig.node.facts.tokens.check(rig.now.uptime, at, peer.token).0;
    peer
}

/// A peer with a ticket, once every bucket is full again.
fn ticketed(rig: &mut Rig, number: u32, holder: Option<&Identity>) -> Peer {
    let peer = rig.connect(number, holder);
    rig.pass(10 * SECOND);
    peer
}

/// One datagram's outcome and immediate answer. Whatever a guard decides, it must not allocate.
fn send(rig: &mut Rig, peer: &mut Peer, datagram: &[u8]) -> (Outcome, Option<Answer>) {
    let (mut datagram, mut outcome) = (datagram.to_vec(), Outcome::Malformed);
    let allocations =
        allocation_counter::measure(|| outcome = rig.receive(peer.address, &mut datagram));
    assert_eq!(allocations.count_total, 0, "{outcome:?}");
    rig.end_batch();
    let sent = rig.take_sent();
    (outcome, (!sent.is_empty()).then(|| peer.read(&sent)))
}

fn ask(rig: &mut Rig, peer: &mut Peer, question: &Question<'_>) -> (Outcome, Option<Answer>) {
    let datagram = peer.request(question);
    send(rig, peer, &datagram)
}

fn ping(rig: &mut Rig, peer: &mut Peer) -> (Outcome, Option<Answer>) {
    ask(rig, peer, &Request::Ping)
}

/// Without a token, as anyone could send it.
fn forged_ping(rig: &mut Rig, number: u32) -> (Outcome, Option<Answer>) {
    ping(rig, &mut Peer::at(address(number)))
}

/// How often in a row `attempt` ends in `expected`.
fn streak(expected: Outcome, mut attempt: impl FnMut() -> (Outcome, Option<Answer>)) -> usize {
    (0..100_000).take_while(|_| attempt().0 == expected).count()
}
