//! What is going to happen, in the order of time and then of planning.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

pub(super) struct Agenda<T> {
    /// Nanoseconds, a serial number and a slot. Small entries keep the heap fast.
    order: BinaryHeap<Reverse<(u64, u32, u32)>>,
    slots: Vec<Option<T>>,
    free: Vec<u32>,
    serial: u32,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self { order: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), serial: 0 }
    }

    pub fn plan(&mut self, at: Duration, event: T) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] = Some(event);
        self.serial = self.serial.wrapping_add(1);
        self.order.push(Reverse((at.as_nanos() as u64, self.serial, slot)));
    }

    pub fn next_until(&mut self, end: Duration) -> Option<(Duration, T)> {
        let &Reverse((at, _, slot)) = self.order.peek()?;
        let at = Some(Duration::from_nanos(at)).filter(|at| *at <= end)?;
        self.order.pop();
        self.free.push(slot);
        Some((at, self.slots[slot as usize].take()?))
    }
}
