//! One federation gateway: its peers, their sessions, the directory and the local agents.

mod export;
mod import;
mod links;
mod peers;
mod status;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use iacp_proto::{Eid, Now};
use rand::rngs::StdRng;

use self::import::Merge;
pub use self::links::Credentials;
use self::links::Link;
use self::peers::Peer;
pub use self::status::{Count, PeerStatus, Status};
use crate::agent::{Agent, Whereabouts};
use crate::config::{Address, Config, GatewayId};
use crate::directory::{Directory, Page, PeerId, Query, Row, Slot, Verdict, Via};
use crate::jws::{PublicKey, SigningKey};
use crate::origin::Origin;
use crate::pace::Bucket;

/// Work is done in slices of some milliseconds, so that nothing delays a KEEPALIVE.
const SIGNATURES_A_TURN: usize = 64;
const ENTRIES_A_TURN: usize = 4096;

/// Names a connection. None is used twice.
pub type LinkId = usize;

/// The configured keys of the origins whose records may be relayed here (9.2).
pub type Keys = BTreeMap<String, Vec<PublicKey>>;

#[derive(Debug)]
pub enum Action {
    /// Open a TLS connection. `attempt` counts up, so that a peer's addresses can take turns.
    Dial { link: LinkId, peer: GatewayId, address: Address, attempt: usize },
    /// Send `farewell`, and close. The gateway has already forgotten the link.
    Close { link: LinkId, farewell: Vec<u8> },
}

pub struct Gateway {
    config: Config,
    keys: Keys,
    rng: StdRng,
    directory: Directory,
    origin: Origin,
    peers: BTreeMap<PeerId, Peer>,
    links: BTreeMap<LinkId, Box<Link>>,
    next_link: LinkId,
    /// At most one for each peer.
    merges: VecDeque<Merge>,
    actions: VecDeque<Action>,
    handshakes: Bucket,
    refused_connections: u64,
    last_stranger: Option<String>,
    started: Duration,
    is_stopping: bool,
}

impl Gateway {
    /// The longest that the driver may leave between calls of [`Gateway::advance`].
    pub const TICK: Duration = Duration::from_millis(100);

    /// `config` has been validated.
    pub fn new(now: Now, config: Config, key: SigningKey, keys: Keys, rng: StdRng) -> Self {
        let mut gateway = Self {
            keys: Keys::new(),
            rng,
            directory: Directory::default(),
            origin: Origin::new(now, key),
            peers: BTreeMap::new(),
            links: BTreeMap::new(),
            next_link: 0,
            merges: VecDeque::new(),
            actions: VecDeque::new(),
            handshakes: Bucket::new(config.handshake_rate, Duration::from_secs(2)),
            refused_connections: 0,
            last_stranger: None,
            started: now.uptime,
            is_stopping: false,
            config: config.clone(),
        };
        gateway.reconfigure(now, config, None, keys);
        gateway
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Runs the timers and one slice of each long task. Says whether to call again at once.
    pub fn advance(&mut self, now: Now) -> bool {
        let is_aging = self.directory.age(seconds(now), ENTRIES_A_TURN);
        self.originate(now);
        self.merge(now);
        self.tend_links(now);
        self.dial(now);
        is_aging || self.origin.is_due(now) || !self.merges.is_empty()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn originate(&mut self, now: Now) {
        for _ in 0..SIGNATURES_A_TURN {
            if self.origin.is_due(now)
                && let Some(record) =
                    self.origin.serve(now, &self.config, &self.directory, &mut self.rng)
                && let Verdict::Accepted(slot) = self.directory.offer(
                    seconds(now),
                    record.key(),
                    record,
                    Via::Local,
                    &self.config,
                )
            {
                self.spread(now, slot);
            }
        }
    }

    /// Adds or replaces a local agent, which has passed [`Agent::check`].
    pub fn put_agent(&mut self, agent: Agent) {
        if !self.is_stopping {
            self.origin.put(agent);
        }
    }

    pub fn remove_agent(&mut self, id: &str) {
        self.origin.remove(id);
    }

    /// The local agents that follow the overlay.
    pub fn followed(&self) -> Vec<(String, Eid)> {
        self.origin.agents().filter_map(|it| it.eid.map(|eid| (it.id.clone(), eid))).collect()
    }

    pub fn locate(&mut self, id: &str, eid: Eid, whereabouts: Whereabouts) {
        self.origin.locate(id, eid, whereabouts);
    }

    /// `None` while a large full sync is being merged, of which no part may show (7.1).
    pub fn search(&self, now: Now, query: &Query) -> Option<Page> {
        self.merges.is_empty().then(|| self.directory.search(seconds(now), query))
    }

    /// Loads a saved tombstone, in the order of slots and before anything else. `None` if damaged.
    pub fn restore(&mut self, slot: Slot, row: &[u8]) -> Option<()> {
        self.directory.restore(slot, row)
    }

    /// An earlier run, whose tombstones are lost, may have signed up to this timestamp.
    pub fn sign_after(&mut self, timestamp: u64) {
        self.origin.sign_after(timestamp);
    }

    /// How many rows have changed, and whether a withdrawal may be among them.
    pub fn unsaved(&self) -> (usize, bool) {
        self.directory.unsaved()
    }

    pub fn take_unsaved(&mut self, limit: usize) -> Vec<Row> {
        self.directory.take_unsaved(limit)
    }

    /// Withdraws the local agents, and closes each session once it has carried that (11).
    pub fn shut_down(&mut self) {
        self.is_stopping = true;
        self.origin.withdraw_all();
    }

    pub fn has_stopped(&self) -> bool {
        self.is_stopping && self.links.is_empty() && self.origin.is_settled()
    }
}

fn seconds(now: Now) -> u64 {
    now.unix_ms / 1000
}
