//! Which requests await a reply.
//!
//! Requests are numbered in one sequence and sources take turns, so a source and an id give the
//! number back, and the open requests fit a queue with no hashing.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Request;

/// Times count from the start of the current leg.
struct Entry {
    due: Duration,
    sent: Duration,
    open: bool,
}

/// What an id in a reply refers to.
pub(crate) enum Settled {
    Now { due: Duration },
    Earlier,
    NeverSent,
}

pub(crate) struct Ledger {
    sources: u64,
    id_mask: u64,
    /// The number of the first entry, which is open if there is one.
    first: u64,
    entries: VecDeque<Entry>,
    /// Open requests below this number no longer hold a place in the window.
    window_start: u64,
    in_window: usize,
}

impl Ledger {
    pub fn new(sources: usize, id_bits: u32) -> Self {
        Self {
            sources: sources as u64,
            id_mask: (1 << id_bits.clamp(1, 32)) - 1,
            first: 0,
            entries: VecDeque::new(),
            window_start: 0,
            in_window: 0,
        }
    }

    pub fn is_settled(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn in_window(&self) -> usize {
        self.in_window
    }

    /// The request that [`Ledger::open`] will enter next.
    pub fn next_request(&self) -> Request {
        let number = self.next_number();
        Request { source: (number % self.sources) as usize, id: (number / self.sources) as u32 }
    }

    pub fn open(&mut self, due: Duration, sent: Duration) {
        self.entries.push_back(Entry { due, sent, open: true });
        self.in_window += 1;
    }

    pub fn settle(&mut self, request: Request) -> Settled {
        let Some(number) = self.number_of(request) else { return Settled::NeverSent };
        let entry = number.checked_sub(self.first).map(|index| &mut self.entries[index as usize]);
        let Some(entry) = entry.filter(|entry| entry.open) else { return Settled::Earlier };
        entry.open = false;
        self.in_window -= usize::from(number >= self.window_start);
        Settled::Now { due: entry.due }
    }

    /// Gives up on the requests sent at or before `cutoff`, and returns how many they were.
    pub fn expire(&mut self, cutoff: Option<Duration>) -> u64 {
        let mut lost = 0;
        let done = |entry: &mut Entry| !entry.open || Some(entry.sent) <= cutoff;
        while let Some(entry) = self.entries.pop_front_if(done) {
            lost += u64::from(entry.open);
            self.in_window -= usize::from(entry.open && self.first >= self.window_start);
            self.first += 1;
        }
        lost
    }

    /// Frees the places of requests that `distance` later ones have followed. They are probably
    /// lost, and waiting out the timeout for each would let light loss choke a closed loop.
    pub fn release_overtaken(&mut self, distance: u64) {
        let start = self.next_number().saturating_sub(distance).max(self.window_start);
        for number in self.window_start.max(self.first)..start {
            self.in_window -= usize::from(self.entries[(number - self.first) as usize].open);
        }
        self.window_start = start;
    }

    fn next_number(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    /// The source's latest request whose id ends in the same bits.
    fn number_of(&self, request: Request) -> Option<u64> {
        let source = request.source as u64;
        let latest_id = self.next_number().checked_sub(source + 1)? / self.sources;
        let age = latest_id.wrapping_sub(request.id.into()) & self.id_mask;
        Some(latest_id.checked_sub(age)? * self.sources + source)
    }
}
