//! A fixed table that keeps no keys: those that hash alike share a slot.
//!
//! Nothing is ever evicted, so no flood of keys gives anyone a fresh bucket. The seed is secret,
//! so nobody can choose whom to share with.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use rand::Rng;
use rand::rngs::StdRng;

pub struct Table<T> {
    slots: Box<[T]>,
    hasher: FixedState,
}

impl<T: Clone + Default> Table<T> {
    pub fn new(slots: usize, rng: &mut StdRng) -> Self {
        let hasher = FixedState::with_seed(rng.next_u64());
        Self { slots: vec![T::default(); slots].into(), hasher }
    }

    pub fn clear(&mut self) {
        self.slots.fill(T::default());
    }

    #[inline]
    pub fn slot(&mut self, key: impl Hash) -> &mut T {
        let index = (u128::from(self.hasher.hash_one(key)) * self.slots.len() as u128) >> 64;
        &mut self.slots[index as usize]
    }
}
