//! The threads that answer INITs, so that neither workers nor the relay do public-key work for one.

use std::thread::park_timeout;
use std::time::Duration;

use iacp_planes::{Doorbell, Fabric, Lane};
use iacp_proto::wire::Path;
use iacp_session::{Channel, Init, Responder, Terms};

/// The host has no more than this under way, so neither lane is ever full.
pub(crate) const MAX_GREETINGS: usize = 512;
/// Doorbells do the waking; this bounds how long a stop goes unnoticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(crate) struct Greeting {
    pub path: Path,
    pub init: Init,
    pub terms: Terms,
    /// The node's end and the NEG, once they are made.
    pub answer: Option<(Channel, Vec<u8>)>,
}

pub struct Greeters {
    responder: Responder,
    pub(crate) asked: Lane<Greeting>,
    pub(crate) answered: Lane<Greeting>,
    bells: Vec<Doorbell>,
}

impl Greeters {
    pub fn new(responder: Responder, threads: usize) -> Self {
        let bells = (0..threads).map(|_| Doorbell::default()).collect();
        Self {
            responder,
            asked: Lane::new(MAX_GREETINGS),
            answered: Lane::new(MAX_GREETINGS),
            bells,
        }
    }

    pub(crate) fn ring(&self) {
        self.bells.iter().any(Doorbell::ring);
    }

    /// Answers one INIT, if one waits.
    pub fn work(&self) -> bool {
        let Some(greeting) = self.asked.pop() else { return false };
        let answer = self.responder.respond(&greeting.init, &greeting.terms);
        self.answered.push(Greeting { answer, ..greeting })
    }

    /// The loop of one thread. It returns when the node stops.
    pub fn run(&self, index: usize, fabric: &Fabric) {
        self.bells[index].wire_to_this_thread();
        while !fabric.is_stopping() {
            if self.work() {
                fabric.relay_bell.ring();
            }
            self.bells[index]
                .sleep_unless(|| !self.asked.is_empty(), || park_timeout(LONGEST_SLEEP));
        }
    }
}
