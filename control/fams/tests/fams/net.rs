//! Gateways joined by simulated TCP. What is sent in one step arrives in the next, split at random.
//! A partition swallows connections silently, so only the timers can notice it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use iacp_fams::{Action, Address, Config, Credentials, Gateway, Keys, LinkId, PeerConfig};
use iacp_proto::Now;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::*;

type End = (usize, LinkId);

pub struct Net {
    pub gateways: Vec<Gateway>,
    pub now: Now,
    /// Nodes reach one another if theirs are equal.
    sides: Vec<usize>,
    certificates: Vec<Credentials>,
    wires: BTreeMap<End, End>,
    /// Bytes, and whether the connection ends after them.
    in_flight: Vec<(End, Vec<u8>, bool)>,
    rng: StdRng,
}

pub fn name(node: usize) -> String {
    format!("gw{node}.example")
}

fn address(node: usize) -> SocketAddr {
    ([192, 0, 2, node as u8], node as u16 + 1).into()
}

pub fn dialled(node: usize) -> PeerConfig {
    PeerConfig { address: Some(Address::Socket(address(node))), ..peer(&name(node)) }
}

impl Net {
    /// Every gateway has every other's key.
    pub fn new(seed: u64, size: usize, config: impl Fn(usize) -> Config) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let certificates = Vec::from_iter((0..size).map(|node| credentials(&name(node))));
        let gateway = |node| {
            let mut keys = Keys::from_iter(
                certificates.iter().map(|it| (it.ids[0].clone(), vec![it.key.clone()])),
            );
            keys.remove(&name(node));
            let config = Config { gateway_id: name(node).parse().unwrap(), ..config(node) };
            config.validate().unwrap();
            Gateway::new(START, config, signing_key(&name(node)), keys, StdRng::from_rng(&mut rng))
        };
        let gateways = (0..size).map(gateway).collect();
        let (wires, in_flight) = Default::default();
        Self { gateways, now: START, sides: vec![0; size], certificates, wires, in_flight, rng }
    }

    pub fn split(&mut self, side: impl FnMut(usize) -> usize) {
        self.sides = (0..self.gateways.len()).map(side).collect();
        self.wires.retain(|from, to| self.sides[from.0] == self.sides[to.0]);
    }

    /// A step is a second.
    pub fn step(&mut self) {
        self.now = self.now.after(SECOND);
        let now = self.now;
        for ((node, link), bytes, is_last) in std::mem::take(&mut self.in_flight) {
            let (first, second) = bytes.split_at(self.rng.random_range(0..=bytes.len()));
            [first, second].into_iter().for_each(|it| self.gateways[node].receive(now, link, it));
            if is_last {
                self.gateways[node].lost(now, link, "closed".into());
            }
        }
        for node in 0..self.gateways.len() {
            while self.gateways[node].advance(now) {}
            while let Some(action) = self.gateways[node].poll_action() {
                self.perform(node, action);
            }
        }
        for (&(node, link), &to) in &self.wires {
            let bytes = self.gateways[node].transmit(now, link);
            self.in_flight.extend((!bytes.is_empty()).then_some((to, bytes, false)));
        }
    }

    fn perform(&mut self, node: usize, action: Action) {
        match action {
            Action::Dial { link, address: Address::Socket(to), .. } => {
                let other = usize::from(to.port() - 1);
                if self.sides[node] == self.sides[other]
                    && let Some(theirs) = self.gateways[other].accept(self.now, address(node).ip())
                {
                    for (from, to) in
                        [((node, link), (other, theirs)), ((other, theirs), (node, link))]
                    {
                        self.gateways[from.0].secured(
                            self.now,
                            from.1,
                            self.certificates[to.0].clone(),
                        );
                        self.wires.insert(from, to);
                    }
                }
            }
            Action::Dial { .. } => unreachable!("peers have socket addresses"),
            Action::Close { link, farewell } => {
                self.in_flight
                    .extend(self.wires.remove(&(node, link)).map(|to| (to, farewell, true)));
            }
        }
    }

    pub fn run(&mut self, seconds: usize) {
        (0..seconds).for_each(|_| self.step());
    }

    #[track_caller]
    pub fn run_until(&mut self, seconds: usize, holds: impl Fn(&Self, usize) -> bool) {
        for _ in 0..seconds {
            self.step();
            if (0..self.gateways.len()).all(|node| holds(self, node)) {
                return;
            }
        }
        panic!("not so after {seconds}s");
    }

    pub fn ids(&self, node: usize) -> Vec<String> {
        ids_in(&self.gateways[node], self.now)
    }

    pub fn sessions(&self, node: usize) -> usize {
        self.gateways[node].status(self.now).peers
    }

    pub fn connections(&self) -> usize {
        self.wires.len() / 2
    }
}
