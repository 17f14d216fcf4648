//! Pipelines with no sockets, on a clock that moves only when told to.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use iacp_dataplane::Pipeline;
use iacp_planes::Outcome;
use iacp_proto::wire::{Outbox, Path};
use iacp_proto::{Identity, Now};

use crate::samples::{START, address};
use crate::{Answer, Node, Peer, Question, Setup};

/// A datagram that the node has sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    pub to: SocketAddr,
    pub bytes: Vec<u8>,
}

impl AsRef<[u8]> for Sent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct Rig {
    pub node: Arc<Node>,
    pub now: Now,
    /// Which of the rig's pipelines datagrams land on.
    pub landing: usize,
    pipelines: Vec<Pipeline>,
    outbox: Outbox,
}

impl Default for Rig {
    fn default() -> Self {
        Self::new(Setup::default())
    }
}

impl Rig {
    pub fn new(setup: Setup) -> Self {
        let workers = 0..setup.workers;
        Self::over(Node::new(setup), workers)
    }

    /// Runs only some of a node's workers, so that other threads can run the rest.
    pub fn over(node: Arc<Node>, workers: Range<usize>) -> Self {
        node.facts.tables.beat(START.uptime);
        let pipelines = workers.map(|worker| node.pipeline(worker)).collect();
        Self { node, now: START, landing: 0, pipelines, outbox: Outbox::with_capacity(256) }
    }

    pub fn pipelines(&mut self) -> &mut [Pipeline] {
        &mut self.pipelines
    }

    /// Lets time go by with control alive.
    pub fn pass(&mut self, time: Duration) {
        self.now = self.now.after(time);
        self.node.facts.tables.beat(self.now.uptime);
        self.end_batch();
    }

    /// The pipeline and nothing more, for measuring. Replies are discarded as the outbox fills.
    #[inline]
    pub fn receive(&mut self, from: SocketAddr, datagram: &mut [u8]) -> Outcome {
        if self.outbox.is_full() {
            self.outbox.clear();
        }
        self.pipelines[self.landing].receive(self.now, Path::to(from), datagram, &mut self.outbox)
    }

    pub fn end_batch(&mut self) {
        for pipeline in &mut self.pipelines {
            while !pipeline.finish_reads(self.now, &mut self.outbox) {
                self.outbox.clear();
            }
            pipeline.end_batch(self.now);
        }
    }

    /// What became of `datagram` in a batch of its own, and what the worker sent at once.
    pub fn deliver(&mut self, from: SocketAddr, datagram: &[u8]) -> (Outcome, Vec<Sent>) {
        self.outbox.clear();
        let outcome = self.receive(from, &mut datagram.to_vec());
        self.end_batch();
        (outcome, self.take_sent())
    }

    /// Grants the tickets that were asked for, has each worker serve its lanes, and gives what they sent.
    pub fn settle(&mut self) -> Vec<Sent> {
        self.outbox.clear();
        let mut sent = Vec::new();
        for at in 0..self.pipelines.len() {
            self.node.grant_tickets(self.pipelines[at].index());
            while self.pipelines[at].serve_lanes(self.now, &mut self.outbox) > 0 {
                sent.extend(self.take_sent());
            }
        }
        sent
    }

    /// All that `datagram` draws, at once or through the lanes.
    pub fn exchange(&mut self, from: SocketAddr, datagram: &[u8]) -> Vec<Sent> {
        [self.deliver(from, datagram).1, self.settle()].concat()
    }

    pub fn ask(&mut self, peer: &mut Peer, question: &Question<'_>) -> Answer {
        let sent = self.exchange(peer.address, &peer.request(question));
        assert!(sent.iter().all(|datagram| datagram.to == peer.address));
        peer.read(&sent)
    }

    /// A peer at `address(number)` with a token, and a ticket from the landing worker.
    pub fn connect(&mut self, number: u32, holder: Option<&Identity>) -> Peer {
        let mut peer = Peer::at(address(number));
        peer.connect(holder, |datagram| self.exchange(address(number), datagram).remove(0).bytes);
        peer
    }

    /// What has been sent since the outbox was last emptied.
    pub fn take_sent(&mut self) -> Vec<Sent> {
        let runs = self.outbox.transmits().flat_map(|run| {
            run.datagrams().map(move |bytes| Sent { to: run.path.peer, bytes: bytes.to_vec() })
        });
        let sent = runs.collect();
        self.outbox.clear();
        sent
    }
}
