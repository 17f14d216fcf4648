//! The tickets that one worker owns. An id names its worker and slot, so finding one is an index.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddr;
use std::time::Duration;

use iacp_planes::Barred;
use iacp_proto::Eid;
use iacp_proto::ticket::{ReplayWindow, Ticket, TicketKeys};
use iacp_proto::wire::TicketId;
use rand::Rng;
use rand::rngs::StdRng;

use super::guard::Account;

/// Slots that one sweep looks at.
const SWEEP_SLOTS: usize = 1024;
/// The time in which sweeps cover a table that has room.
const SWEEP_ROUND: Duration = Duration::from_secs(32);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

pub fn owner_of(id: TicketId) -> usize {
    (id.0 >> 56) as usize
}

fn slot_of(id: TicketId) -> usize {
    (id.0 >> 32) as usize & 0x00ff_ffff
}

#[derive(Debug)]
pub struct Issued {
    pub ticket: Ticket,
    pub window: ReplayWindow,
    pub holder: Option<Eid>,
    /// Of a super-node. Boxed by the verify thread, so that other tickets stay small.
    pub node_key: Option<Box<Eid>>,
    pub account: Account,
    /// The last address that a token proved for this ticket.
    pub proven: SocketAddr,
    /// Since the eviction hand last passed.
    pub was_used: bool,
    expires_at: Duration,
    /// [`Barred::additions`] when the holder was last found good.
    cleared_at: u64,
}

impl Issued {
    /// Costs one load, except for the first packet after a revocation.
    #[inline]
    pub fn is_barred(&mut self, barred: &Barred) -> bool {
        let Some(holder) = &self.holder else { return false };
        let additions = barred.additions();
        std::mem::replace(&mut self.cleared_at, additions) != additions && barred.contains(holder)
    }
}

pub struct TicketTable {
    worker: u8,
    limit: usize,
    slots: Vec<Option<Issued>>,
    /// The lowest is taken first, so that the table shrinks again after a rush.
    free: BinaryHeap<Reverse<u32>>,
    eviction_hand: usize,
    sweep_hand: usize,
    rng: StdRng,
}

impl TicketTable {
    /// Reserves address space for `limit` tickets; memory follows the most ever held.
    pub fn new(worker: u8, limit: usize, rng: StdRng) -> Self {
        let (slots, free) = (Vec::with_capacity(limit), BinaryHeap::with_capacity(limit));
        Self { worker, limit, slots, free, eviction_hand: 0, sweep_hand: 0, rng }
    }

    pub fn is_full(&self) -> bool {
        self.free.is_empty() && self.slots.len() == self.limit
    }

    #[inline]
    pub fn get(&mut self, now: Duration, id: TicketId) -> Option<&mut Issued> {
        let issued = self.slots.get_mut(slot_of(id))?.as_mut()?;
        (issued.ticket.id() == id && now < issued.expires_at).then_some(issued)
    }

    pub fn insert(
        &mut self,
        keys: TicketKeys,
        holder: Option<Eid>,
        node_key: Option<Box<Eid>>,
        account: Account,
        proven: SocketAddr,
        expires_at: Duration,
    ) -> TicketId {
        let slot = self.vacancy();
        let id = TicketId(
            u64::from(self.worker) << 56 | (slot as u64) << 32 | u64::from(self.rng.next_u32()),
        );
        let (ticket, window) = (Ticket::new(id, keys), ReplayWindow::default());
        self.slots[slot] = Some(Issued {
            ticket,
            window,
            holder,
            node_key,
            account,
            proven,
            was_used: false,
            expires_at,
            cleared_at: 0,
        });
        id
    }

    /// `id` must be one that [`TicketTable::get`] has just found.
    pub fn remove(&mut self, id: TicketId) {
        self.slots[slot_of(id)] = None;
        self.free.push(Reverse(slot_of(id) as u32));
    }

    /// In a full table a ticket in use gets a second chance, so a flood of handshakes displaces its own.
    fn vacancy(&mut self) -> usize {
        match self.free.pop() {
            Some(Reverse(slot)) if (slot as usize) < self.slots.len() => return slot as usize,
            // Any others are past the end too.
            _ => self.free.clear(),
        }
        if self.slots.len() < self.limit {
            self.slots.push(None);
            return self.slots.len() - 1;
        }
        loop {
            self.eviction_hand = (self.eviction_hand + 1) % self.limit;
            let issued = self.slots[self.eviction_hand].as_mut();
            if !issued.is_some_and(|issued| std::mem::take(&mut issued.was_used)) {
                return self.eviction_hand;
            }
        }
    }

    pub fn accounts(&mut self) -> impl Iterator<Item = &mut Account> {
        self.slots.iter_mut().flatten().map(|issued| &mut issued.account)
    }

    /// Erases some of the expired keys, and says when to go on.
    pub fn sweep(&mut self, now: Duration) -> Duration {
        for _ in 0..SWEEP_SLOTS.min(self.slots.len()) {
            self.sweep_hand = (self.sweep_hand + 1) % self.slots.len();
            if self.slots[self.sweep_hand].take_if(|issued| issued.expires_at <= now).is_some() {
                self.free.push(Reverse(self.sweep_hand as u32));
            }
        }
        while self.slots.pop_if(|slot| slot.is_none()).is_some() {}
        let pause = SWEEP_ROUND / (1 + self.slots.len() / SWEEP_SLOTS) as u32;
        now + if self.is_full() { SHORTEST_PAUSE } else { pause.max(SHORTEST_PAUSE) }
    }
}
