//! All the lanes of one node, and what happens when each is full.

use std::sync::atomic::{AtomicBool, Ordering};

use iacp_proto::wire::{Path, Reply};
use iacp_proto::{Eid, Key};

use crate::{
    AmendJob, Counters, Datagram, Doorbell, EvidenceJob, Fetched, HandshakeJob, Lane, NameJob,
    NameWork, PeerRequest, Rejected, Requester, RouteJob, Stopwatch, StoreJob, SuperNodeJob,
    ToWorker, Upkeep, Verdict, Verified,
};

/// Each worker has lanes of its own, so no two workers write to one cache line.
#[derive(Debug)]
pub struct WorkerLanes {
    /// To verify. Full: the caller hears "busy".
    pub handshakes: Lane<HandshakeJob>,
    /// The same, from addresses in the routing table, so that no client can fill it.
    pub contact_handshakes: Lane<HandshakeJob>,
    /// To verify. Full: the caller hears "busy".
    pub stores: Lane<StoreJob>,
    /// To verify, which serves it before handshakes and stores. Full: the caller hears "busy".
    pub evidence: Lane<EvidenceJob>,
    /// To verify: deeds and lines from clients. Full: the caller hears "busy".
    pub names: Lane<NameJob>,
    /// The same from members, with their votes, so that no client can fill it.
    pub member_names: Lane<NameJob>,
    /// To verify: Meshline routes and questions. Full: the caller hears "busy".
    pub routes: Lane<RouteJob>,
    /// To verify: credentials to vouch for, and routing records. Full: the caller hears "busy".
    pub super_nodes: Lane<SuperNodeJob>,
    /// To control: whose reputation is wanted. Full: the caller hears "busy".
    pub opinions: Lane<(Requester, Eid)>,
    /// To control. Full: dropped, and the sender tries again.
    pub upkeep: Lane<Upkeep>,
    /// To control. Full: the caller hears "busy".
    pub repairs: Lane<Key>,
    /// To control, from members only. Full: the caller hears "busy".
    pub peer_requests: Lane<(Requester, Eid, PeerRequest)>,
    /// To control. Full: the caller hears "busy".
    pub amendments: Lane<AmendJob>,
    /// From verify and control. Full: dropped, and the caller tries again.
    pub replies: Lane<ToWorker>,
    /// Control's own requests. Full: dropped, and control tries again.
    pub requests: Lane<(Path, Vec<u8>)>,
    /// Ticketed datagrams that landed on another worker. Full: dropped.
    pub handed_over: Lane<Datagram>,
    pub bell: Doorbell,
    pub counters: Counters,
}

#[derive(Debug)]
pub struct Fabric {
    pub workers: Vec<WorkerLanes>,
    /// Verify to control. Full: the caller hears "busy".
    pub verified: Lane<Verified>,
    /// The same for evidence, which control takes first.
    pub verified_evidence: Lane<Verified>,
    /// Verify to control, which empties it in every step. Full: the caller hears "busy".
    pub verified_names: Lane<Box<NameWork>>,
    /// Verify to control: the keys that have got a ticket. Full: dropped.
    pub holders: Lane<Eid>,
    /// Control to verify: other replicas' records. Full: dropped, and fetched again later.
    pub copies: Lane<Fetched>,
    /// Verify to control: a copy, or the pull whose copy was refused. Full: as above.
    pub verified_copies: Lane<Result<Verified, Rejected>>,
    /// Relay to control: whose standing is wanted. Full: asked again later.
    pub screenings: Lane<Eid>,
    /// Control to relay. Full: as above.
    pub verdicts: Lane<(Eid, Verdict)>,
    pub relay_bell: Doorbell,
    pub verify_bells: Vec<Doorbell>,
    pub control_bell: Doorbell,
    /// How long the disk thread has spent in commits.
    pub commit_time: Stopwatch,
    is_stopping: AtomicBool,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LaneReport {
    pub name: String,
    pub depth: usize,
    pub capacity: usize,
    pub refused: u64,
}

impl Fabric {
    /// A ticket id names its worker in one byte.
    pub const MAX_WORKERS: usize = 256;

    pub fn new(workers: usize, verifiers: usize) -> Self {
        Self::with_lanes_of(usize::MAX, workers, verifiers)
    }

    /// With no lane longer than `most`, so that thousands of simulated nodes fit in memory.
    /// Those with room for a datagram in each slot get an eighth of that.
    pub fn with_lanes_of(most: usize, workers: usize, verifiers: usize) -> Self {
        assert!((1..=Self::MAX_WORKERS).contains(&workers) && verifiers > 0);
        let bulky = most.div_ceil(8);
        let worker = |_| WorkerLanes {
            handshakes: Lane::new(most.min(512)),
            contact_handshakes: Lane::new(most.min(256)),
            stores: Lane::new(bulky.min(2048)),
            evidence: Lane::new(bulky.div_ceil(2).min(256)),
            names: Lane::new(bulky.div_ceil(2).min(512)),
            member_names: Lane::new(bulky.div_ceil(2).min(256)),
            routes: Lane::new(bulky.div_ceil(8).min(256)),
            super_nodes: Lane::new(bulky.div_ceil(4).min(128)),
            opinions: Lane::new(bulky.min(64)),
            upkeep: Lane::new(bulky.min(1024)),
            repairs: Lane::new(most.min(1024)),
            peer_requests: Lane::new(most.min(256)),
            amendments: Lane::new(most.min(8)),
            replies: Lane::new(most.min(8192)),
            requests: Lane::new(most.min(4096)),
            handed_over: Lane::new(bulky.min(1024)),
            bell: Doorbell::default(),
            counters: Counters::default(),
        };
        Self {
            workers: (0..workers).map(worker).collect(),
            verified: Lane::new(most.min(8192)),
            verified_evidence: Lane::new(bulky.min(1024)),
            verified_names: Lane::new(most.min(2048)),
            holders: Lane::new(bulky.min(1024)),
            copies: Lane::new(most.min(8192)),
            verified_copies: Lane::new(most.min(8192)),
            screenings: Lane::new(bulky.min(256)),
            verdicts: Lane::new(bulky.min(256)),
            relay_bell: Doorbell::default(),
            verify_bells: (0..verifiers).map(|_| Doorbell::default()).collect(),
            control_bell: Doorbell::default(),
            commit_time: Stopwatch::default(),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// Queues a reply. Follow a batch of them with [`Fabric::ring_workers`].
    pub fn reply(&self, to: Requester, reply: Reply<Vec<u8>>) {
        self.workers[usize::from(to.worker)].replies.push(ToWorker::Reply(to, reply));
    }

    pub fn ring_workers(&self) {
        for worker in self.workers.iter().filter(|worker| worker.has_input()) {
            worker.bell.ring();
        }
    }

    /// Wakes one verify thread. Those that are awake come round to every lane anyway.
    pub fn ring_verifier(&self) {
        self.verify_bells.iter().any(Doorbell::ring);
    }

    /// Tells every thread to finish.
    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let workers = self.workers.iter().map(|worker| &worker.bell);
        for bell in workers.chain(&self.verify_bells).chain([&self.control_bell, &self.relay_bell])
        {
            bell.ring();
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    pub fn report(&self) -> Vec<LaneReport> {
        fn of<T>(name: String, lane: &Lane<T>) -> LaneReport {
            LaneReport {
                name,
                depth: lane.len(),
                capacity: lane.capacity(),
                refused: lane.refused(),
            }
        }
        let workers = self.workers.iter().enumerate().flat_map(|(i, lanes)| {
            let name = |lane| format!("worker-{i}.{lane}");
            [
                of(name("handshakes"), &lanes.handshakes),
                of(name("contact_handshakes"), &lanes.contact_handshakes),
                of(name("stores"), &lanes.stores),
                of(name("evidence"), &lanes.evidence),
                of(name("names"), &lanes.names),
                of(name("member_names"), &lanes.member_names),
                of(name("routes"), &lanes.routes),
                of(name("super_nodes"), &lanes.super_nodes),
                of(name("opinions"), &lanes.opinions),
                of(name("upkeep"), &lanes.upkeep),
                of(name("repairs"), &lanes.repairs),
                of(name("peer_requests"), &lanes.peer_requests),
                of(name("amendments"), &lanes.amendments),
                of(name("replies"), &lanes.replies),
                of(name("requests"), &lanes.requests),
                of(name("handed_over"), &lanes.handed_over),
            ]
        });
        let shared = [
            of("verified".into(), &self.verified),
            of("verified_evidence".into(), &self.verified_evidence),
            of("verified_names".into(), &self.verified_names),
            of("copies".into(), &self.copies),
            of("verified_copies".into(), &self.verified_copies),
            of("holders".into(), &self.holders),
            of("screenings".into(), &self.screenings),
            of("verdicts".into(), &self.verdicts),
        ];
        workers.chain(shared).collect()
    }
}

impl WorkerLanes {
    pub fn has_input(&self) -> bool {
        !(self.replies.is_empty() && self.requests.is_empty() && self.handed_over.is_empty())
    }
}
