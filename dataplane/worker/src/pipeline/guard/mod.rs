//! Abuse control for one worker, in fixed memory that it shares with no other thread.

mod breaker;
mod bucket;
mod config;
mod cost;
mod sources;
mod table;
mod writes;

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::{ArcSwap, Cache};
use iacp_planes::{Lane, Outcome, StoreJob, View};
use iacp_proto::wire::{MessageType, Part, Reason, Refusal};
use iacp_proto::{Eid, Now};
use rand::rngs::StdRng;

pub use self::bucket::{Bucket, Nanos, Rate, nanos};
pub use self::config::LimitsConfig;
use self::sources::Sources;
use self::writes::Writes;
use super::NodeFacts;

/// A request that a guard has stopped.
#[derive(Clone, Copy, Debug)]
pub struct Denial {
    pub outcome: Outcome,
    /// What to tell the sender, if anything.
    pub refusal: Option<Refusal>,
}

impl Denial {
    pub fn new(outcome: Outcome, refusal: impl Into<Refusal>) -> Self {
        Self { outcome, refusal: Some(refusal.into()) }
    }

    fn silent(outcome: Outcome) -> Self {
        Self { outcome, refusal: None }
    }

    fn busy(outcome: Outcome, wait: Nanos) -> Self {
        let detail = wait.div_ceil(1_000_000).try_into().unwrap_or(u16::MAX);
        Self::new(outcome, Refusal { reason: Reason::Busy, detail })
    }
}

/// What the guards keep with each ticket.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    /// When the ticket was granted. No bucket, breaker or budget stops a member.
    pub is_member: bool,
    bucket: Bucket,
}

impl Account {
    pub fn refill(&mut self) {
        self.bucket = Bucket::default();
    }
}

/// Replies that all addresses of one sort share.
struct Budget {
    bucket: Bucket,
    rate: Rate,
}

impl Budget {
    fn new(per_second: u32, limits: &LimitsConfig) -> Self {
        Self { bucket: Bucket::default(), rate: Rate::new(per_second.into(), limits.burst) }
    }

    #[inline]
    fn spend(&mut self, now: Nanos) -> bool {
        self.bucket.take(now, 1, self.rate).is_ok()
    }

    /// Those who are over their own limit must not use up the budget of those who are not.
    fn spend_on(&mut self, now: Nanos, outcome: Outcome) -> bool {
        let is_over_limit = matches!(outcome, Outcome::PrefixLimited | Outcome::TicketLimited);
        let rate = if is_over_limit { self.rate.upper_half() } else { self.rate };
        self.bucket.take(now, 1, rate).is_ok()
    }
}

pub struct Guard {
    view: Cache<Arc<ArcSwap<View>>, Arc<View>>,
    proven: Sources,
    /// Apart, because anyone can forge these.
    unproven: Sources,
    unproven_replies: Budget,
    errors: Budget,
    ticket_rate: Rate,
    writes: Writes,
}

impl Guard {
    pub fn new(node: &NodeFacts, rng: &mut StdRng) -> Self {
        let limits = &node.limits;
        Self {
            view: node.tables.view_reader(),
            proven: Sources::new(limits, rng),
            unproven: Sources::new(limits, rng),
            unproven_replies: Budget::new(limits.unproven_rate, limits),
            errors: Budget::new(limits.error_rate, limits),
            ticket_rate: Rate::new(limits.ticket_rate.into(), limits.burst),
            writes: Writes::new(node, rng),
        }
    }

    /// Every bucket is then full, and every breaker open.
    pub fn set_limits(&mut self, limits: &LimitsConfig) {
        self.proven.set_limits(limits);
        self.unproven.set_limits(limits);
        self.writes.set_limits(limits);
        self.unproven_replies = Budget::new(limits.unproven_rate, limits);
        self.errors = Budget::new(limits.error_rate, limits);
        self.ticket_rate = Rate::new(limits.ticket_rate.into(), limits.burst);
    }

    pub fn set_work_bits(&mut self, bits: u8) {
        self.writes.base_bits = bits;
    }

    pub fn open_account(&mut self, holder: Option<&Eid>) -> Account {
        // Anyone can be a node of an open overlay, so there that earns nothing.
        let membership = &self.view.load().membership;
        let is_member = !membership.is_open() && holder.is_some_and(|eid| membership.admits(eid));
        Account { is_member, bucket: Bucket::default() }
    }

    /// An unticketed request from a proven address. A node in the routing table has a bucket to
    /// fall back on, so that a flood from its neighbours cannot keep it from a ticket.
    #[inline]
    pub fn admit_proven(
        &mut self,
        now: Now,
        peer: SocketAddr,
        request: MessageType,
    ) -> Result<(), Denial> {
        let (now, cost) = (nanos(now.uptime), cost::of(request));
        self.proven.charge_open(now, peer, cost).or_else(|denial| {
            let is_contact = self.view.load().contacts.has_address(peer);
            (is_contact && self.proven.charge_contact(now, peer, cost)).then_some(()).ok_or(denial)
        })
    }

    /// Pays for one reply of any type: an unproven address can cause no more work than a read.
    #[inline]
    pub fn admit_unproven(&mut self, now: Now, peer: SocketAddr) -> Result<(), Denial> {
        let now = nanos(now.uptime);
        let denial = match self.unproven.charge_open(now, peer, cost::READ) {
            Ok(()) if self.unproven_replies.spend(now) => return Ok(()),
            Ok(()) => Denial::silent(Outcome::UnprovenLimited),
            Err(denial) => denial,
        };
        let is_contact = self.view.load().contacts.has_address(peer);
        (is_contact && self.unproven.charge_contact(now, peer, cost::READ))
            .then_some(())
            .ok_or(denial)
    }

    /// One datagram whose tag holds. A message pays with its last part, which alone is answered.
    #[inline]
    pub fn admit_ticketed(
        &self,
        now: Now,
        account: &mut Account,
        request: MessageType,
        part: Part,
    ) -> Result<(), Denial> {
        if account.is_member {
            return Ok(());
        }
        let is_last = part.index == part.last;
        let cost = if is_last { cost::of(request) } else { cost::READ };
        account.bucket.take(nanos(now.uptime), cost, self.ticket_rate).map_err(|wait| {
            let outcome = Outcome::TicketLimited;
            if is_last { Denial::busy(outcome, wait) } else { Denial::silent(outcome) }
        })
    }

    /// Whether `record` may join `queue`. No later stage asks who sent it, or for its stamp.
    pub fn admit_store(
        &mut self,
        now: Now,
        peer: SocketAddr,
        holder: Option<&Eid>,
        account: &Account,
        record: &[u8],
        queue: &Lane<StoreJob>,
    ) -> Result<(), Denial> {
        let (now, membership) = (nanos(now.uptime), &self.view.load().membership);
        if membership.lists_publisher(holder) {
            return Ok(());
        }
        if !membership.publishers().is_empty() {
            return Err(Denial::new(Outcome::Forbidden, Reason::NotPublisher));
        }
        if account.is_member {
            return self.writes.check_stamp(record, queue).map(drop);
        }
        self.proven.charge_ticketed(now, peer, cost::UNLISTED_STORE)?;
        let stamp = self.writes.check_stamp(record, queue)?;
        self.writes.check_zone(now, &stamp)
    }

    /// For evidence, names and routes. No breaker has a say: a flood must not shield a stolen key.
    pub fn admit_evidence(
        &mut self,
        now: Now,
        peer: SocketAddr,
        holder: Option<&Eid>,
        account: &Account,
    ) -> Result<(), Denial> {
        if account.is_member || self.view.load().membership.lists_publisher(holder) {
            return Ok(());
        }
        self.proven.charge_ticketed(nanos(now.uptime), peer, cost::UNLISTED_STORE)
    }

    /// Whether the budget has room for the error that goes with `outcome`.
    pub fn may_refuse(&mut self, now: Now, is_proven: bool, outcome: Outcome) -> bool {
        let budget = if is_proven { &mut self.errors } else { &mut self.unproven_replies };
        budget.spend_on(nanos(now.uptime), outcome)
    }
}
