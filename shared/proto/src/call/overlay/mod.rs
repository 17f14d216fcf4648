//! Reaches members by their EID, wherever they are, and runs lookups.

mod lookups;
mod rosters;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::lookups::Goal;
use super::{Answer, Caller, Failure, Machine, OwnedRequest, Peer, RosterDownload, earliest};
use crate::routing::{ContactIndex, Lookup, RoutingConfig};
use crate::signature::{BatchCheck, Memo};
use crate::wire::{Contact, Outbox, Reason};
use crate::{Eid, Membership, Network, Now, Roster};

/// How long one address may be silent before the member is sought elsewhere.
const PATIENCE: Duration = Duration::from_millis(1500);
/// A member's known addresses get this head start on a lookup.
const HEAD_START: Duration = Duration::from_millis(300);
const SEARCH_TICK: Duration = Duration::from_millis(50);
/// Requests that wait for one member. Past it the oldest fails.
const MAX_WAITING: usize = 8192;

#[derive(Debug)]
pub enum Event<T> {
    Answer(T, Answer),
    LookupDone(T, Lookup),
    /// A lookup has heard of this member. Nothing about it is proven.
    Heard(Contact),
    /// A lookup has had no answer from this contact.
    Silent(Contact),
    /// The same admin has signed it. It applies once it is given to [`Overlay::set_roster`].
    NewerRoster(Arc<Roster>),
    /// An earlier version that a certificate has named. The overlay has it already.
    PastRoster(Arc<Roster>),
    /// In a lookup this node has named contacts that cannot be members.
    Misled(Eid),
}

#[derive(Debug)]
struct Ask<T> {
    member: Eid,
    request: OwnedRequest,
    deadline: Duration,
    tag: T,
}

#[derive(Debug)]
enum Errand<T> {
    Direct(T),
    Ask(Ask<T>, SocketAddr),
    Probe(Eid, SocketAddr),
    Query(u64, Contact),
    Download(Eid, RosterDownload),
}

/// The search for a member goes in rounds: its known addresses first, then a lookup of its id.
#[derive(Debug)]
struct Search<T> {
    waiting: VecDeque<Ask<T>>,
    next_round: Duration,
    lookup_at: Option<Duration>,
    tried: BTreeSet<SocketAddr>,
    failure: Failure,
}

#[derive(Clone, Copy, Debug, Default)]
struct Whereabouts {
    /// Where it last proved its key.
    address: Option<SocketAddr>,
    /// It has failed to answer since.
    is_missing: bool,
}

pub struct Overlay<T> {
    caller: Caller<Errand<T>>,
    config: RoutingConfig,
    membership: Membership,
    /// The versions at hand, the current one among them.
    rosters: Vec<Arc<Roster>>,
    memo: Memo,
    /// Members whose roster is being fetched, or when it last was.
    downloads: BTreeMap<Eid, Option<Duration>>,
    /// A node must pass through every roster version, and a client needs only the newest.
    is_node: bool,
    rng: SmallRng,
    seeds: Arc<ContactIndex>,
    members: BTreeMap<Eid, Whereabouts>,
    searches: BTreeMap<Eid, Search<T>>,
    next_search_tick: Duration,
    lookups: BTreeMap<u64, (Lookup, Goal<T>)>,
    next_lookup: u64,
    events: VecDeque<Event<T>>,
}

impl<T> Overlay<T> {
    pub fn new<U>(mut caller: Caller<U>, membership: Membership, config: RoutingConfig) -> Self {
        membership.super_nodes().into_iter().for_each(|book| caller.admit_by(book.clone()));
        Self {
            rng: SmallRng::seed_from_u64(caller.seed()),
            caller: caller.retag(),
            config: RoutingConfig { ids: membership.ids(), ..config },
            rosters: membership.roster().into_iter().cloned().collect(),
            membership,
            downloads: BTreeMap::new(),
            memo: Memo::default(),
            is_node: false,
            seeds: Arc::default(),
            members: BTreeMap::new(),
            searches: BTreeMap::new(),
            next_search_tick: Duration::ZERO,
            lookups: BTreeMap::new(),
            next_lookup: 0,
            events: VecDeque::new(),
        }
    }

    pub(super) fn check_with(&mut self, check: BatchCheck) {
        self.memo = Memo::new(check);
    }

    pub fn network(&self) -> &Network {
        self.caller.network()
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// Drops what is known about where the nodes that are not `wanted` were.
    pub fn retain_members(&mut self, wanted: impl Fn(&Eid) -> bool) {
        self.members.retain(|eid, _| wanted(eid));
    }

    /// Sets the contacts from which lookups start.
    pub fn set_seeds(&mut self, seeds: Arc<ContactIndex>) {
        self.seeds = seeds;
    }

    /// Whether `member` failed to answer the last time that it was asked.
    pub fn is_missing(&self, member: &Eid) -> bool {
        self.members.get(member).is_some_and(|whereabouts| whereabouts.is_missing)
    }

    /// Calls one address, like [`Caller::call`].
    pub fn call(&mut self, now: Now, peer: Peer, request: OwnedRequest, timeout: Duration, tag: T) {
        self.caller.call(now, peer, request, timeout, Errand::Direct(tag));
    }

    /// Makes a ticketed request of `member`, and keeps looking for it until `deadline`.
    pub fn ask(
        &mut self,
        now: Now,
        member: Eid,
        request: OwnedRequest,
        deadline: Duration,
        tag: T,
    ) {
        self.route(now, Ask { member, request, deadline, tag });
    }

    pub fn poll(&mut self) -> Option<Event<T>> {
        self.events.pop_front()
    }

    fn route(&mut self, now: Now, ask: Ask<T>) {
        if let Some(&Whereabouts { address: Some(address), is_missing: false }) =
            self.members.get(&ask.member)
        {
            let timeout = ask.deadline.saturating_sub(now.uptime).min(PATIENCE);
            let (peer, request) = (Peer::ticketed(ask.member, address), ask.request.clone());
            return self.caller.call(now, peer, request, timeout, Errand::Ask(ask, address));
        }
        let search = self.searches.entry(ask.member).or_insert_with(|| {
            self.next_search_tick = now.uptime;
            Search {
                waiting: VecDeque::new(),
                next_round: now.uptime,
                lookup_at: None,
                tried: BTreeSet::new(),
                failure: Failure::Silent,
            }
        });
        search.waiting.push_back(ask);
        if search.waiting.len() > MAX_WAITING
            && let Some(oldest) = search.waiting.pop_front()
        {
            self.events.push_back(Event::Answer(oldest.tag, Err(search.failure)));
        }
    }

    fn known_addresses(&self, member: &Eid) -> Vec<SocketAddr> {
        let listed = self.membership.roster().and_then(|roster| roster.member(member));
        let last = self.members.get(member).and_then(|whereabouts| whereabouts.address);
        let seed = self
            .seeds
            .closest(self.config.ids.of(member), 1)
            .filter(|contact| contact.eid == *member);
        let listed = listed.into_iter().flat_map(|listed| &listed.addresses).copied();
        listed.chain(last).chain(seed.map(|contact| contact.address)).collect()
    }

    fn advance_search(&mut self, now: Now, member: Eid) {
        let Some(search) = self.searches.get_mut(&member) else { return };
        for ask in std::mem::take(&mut search.waiting) {
            if ask.deadline <= now.uptime {
                self.events.push_back(Event::Answer(ask.tag, Err(search.failure)));
            } else {
                search.waiting.push_back(ask);
            }
        }
        if search.waiting.is_empty() {
            self.end_search(member);
        } else if search.next_round <= now.uptime {
            let known = self.known_addresses(&member);
            let Some(search) = self.searches.get_mut(&member) else { return };
            search.tried.clear();
            search.next_round = now.uptime + PATIENCE;
            // An open overlay's node that moves greets its neighbours. If they all sought each one
            // that dies, that would be most of the overlay's traffic.
            let will_be_told = self.is_node && self.membership.is_open();
            search.lookup_at =
                (!known.is_empty() && !will_be_told).then(|| now.uptime + HEAD_START);
            if known.is_empty() {
                self.seek(member);
            }
            known.into_iter().for_each(|address| self.probe(now, member, address));
        } else if search.lookup_at.take_if(|at| *at <= now.uptime).is_some() {
            self.seek(member);
        }
    }

    fn seek(&mut self, member: Eid) {
        if !self.lookups.values().any(|(_, goal)| goal.is_finding(member)) {
            self.start_lookup(self.config.ids.of(&member), Goal::Find(member));
        }
    }

    fn probe(&mut self, now: Now, member: Eid, address: SocketAddr) {
        if self.searches.get_mut(&member).is_some_and(|search| search.tried.insert(address)) {
            let peer = Peer::ticketed(member, address);
            self.caller.connect(now, peer, PATIENCE, Errand::Probe(member, address));
        }
    }

    fn end_search(&mut self, member: Eid) -> VecDeque<Ask<T>> {
        self.lookups.retain(|_, (_, goal)| !goal.is_finding(member));
        self.searches.remove(&member).map(|search| search.waiting).unwrap_or_default()
    }

    fn on_answer(&mut self, now: Now, errand: Errand<T>, answer: Answer) {
        match (errand, answer) {
            (Errand::Direct(tag), answer) => self.events.push_back(Event::Answer(tag, answer)),
            (Errand::Ask(ask, address), Err(failure)) if failure.is_absence() => {
                let whereabouts = self.members.entry(ask.member).or_default();
                whereabouts.is_missing |= whereabouts.address == Some(address);
                self.route(now, ask);
            }
            (Errand::Ask(ask, _), Err(Failure::Refused(refusal)))
                if refusal.reason.is_passing() && now.uptime < ask.deadline =>
            {
                self.route(now, ask);
            }
            (Errand::Ask(ask, _), answer) => self.events.push_back(Event::Answer(ask.tag, answer)),
            (Errand::Probe(member, address), Ok(_)) => {
                if self.searches.contains_key(&member) {
                    self.members
                        .insert(member, Whereabouts { address: Some(address), is_missing: false });
                    self.end_search(member).into_iter().for_each(|ask| self.route(now, ask));
                }
            }
            // No other address would say otherwise. At one that a lookup named it may be an impostor.
            (Errand::Probe(member, address), Err(failure))
                if failure == Failure::Refused(Reason::Barred.into())
                    && let Some(listed) =
                        self.membership.roster().and_then(|it| it.member(&member))
                    && listed.addresses.contains(&address) =>
            {
                let waiting = self.end_search(member).into_iter();
                self.events.extend(waiting.map(|ask| Event::Answer(ask.tag, Err(failure))));
            }
            (Errand::Probe(member, _), Err(failure)) => {
                if let Some(search) = self.searches.get_mut(&member) {
                    search.failure = failure;
                    self.members.entry(member).or_default().is_missing = true;
                }
            }
            (Errand::Download(member, download), answer) => {
                self.on_chunk(now, member, download, answer)
            }
            (Errand::Query(id, peer), answer) => self.on_query(now, id, &peer, answer),
        }
    }
}

impl<T> Machine for Overlay<T> {
    fn receive(&mut self, now: Now, from: SocketAddr, datagram: &mut [u8]) {
        self.caller.receive(now, from, datagram);
    }

    fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        loop {
            while let Some((errand, answer)) = self.caller.poll() {
                self.on_answer(now, errand, answer);
            }
            if self.next_search_tick <= now.uptime {
                self.next_search_tick = now.uptime + SEARCH_TICK;
                let sought: Vec<_> = self.searches.keys().copied().collect();
                sought.into_iter().for_each(|member| self.advance_search(now, member));
            }
            self.advance_lookups(now);
            self.caller.advance(now, outbox);
            if self.caller.deadline() != Some(Duration::ZERO) {
                return;
            }
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let events = (!self.events.is_empty()).then_some(Duration::ZERO);
        let search = (!self.searches.is_empty()).then_some(self.next_search_tick);
        // A lookup with nothing in flight is new, or waits only for slow peers.
        let lookups = self.lookups.values().map(|(lookup, _)| match lookup.queries() {
            0 => Some(Duration::ZERO),
            _ => lookup.deadline(),
        });
        earliest(lookups.chain([events, search, self.caller.deadline()]))
    }
}
