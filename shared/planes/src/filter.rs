//! The revocation Bloom filter. One thread adds to it while any number read.

use iacp_proto::Eid;

use crate::atomic::{AtomicU64, Ordering};

/// With these two, a full filter has 0.074% false hits.
const BITS_PER_ENTRY: usize = 15;
const PROBES: u64 = 10;

#[derive(Debug)]
pub struct Filter {
    /// New with each build, so that no collision lasts.
    salt: u64,
    words: Box<[AtomicU64]>,
}

impl Filter {
    pub fn new(capacity: usize, salt: u64) -> Self {
        let words = (capacity.max(1) * BITS_PER_ENTRY).div_ceil(64);
        Self { salt, words: (0..words).map(|_| AtomicU64::new(0)).collect() }
    }

    /// A peer's. `None` unless it is a whole number of words, and at least one.
    pub fn from_bytes(salt: u64, bytes: &[u8]) -> Option<Self> {
        let (words @ [_, ..], []) = bytes.as_chunks() else { return None };
        Some(Self {
            salt,
            words: words.iter().map(|word| u64::from_le_bytes(*word).into()).collect(),
        })
    }

    pub fn salt(&self) -> u64 {
        self.salt
    }

    pub fn capacity(&self) -> usize {
        self.words.len() * 64 / BITS_PER_ENTRY
    }

    pub fn len_bytes(&self) -> usize {
        self.words.len() * 8
    }

    /// Bit n of the filter is bit n % 8 of byte n / 8.
    pub fn bytes_from(&self, offset: usize) -> impl Iterator<Item = u8> {
        let words = self.words.get(offset / 8..).unwrap_or_default().iter();
        words.flat_map(|word| word.load(Ordering::Relaxed).to_le_bytes()).skip(offset % 8)
    }

    pub fn insert(&self, eid: &Eid) {
        self.probes(eid).for_each(|(word, bit)| _ = word.fetch_or(bit, Ordering::Relaxed));
    }

    /// A hit proves nothing.
    #[inline]
    pub fn may_contain(&self, eid: &Eid) -> bool {
        self.probes(eid).all(|(word, bit)| word.load(Ordering::Relaxed) & bit != 0)
    }

    #[inline]
    fn probes(&self, eid: &Eid) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let mut input = [0; 40];
        input[..8].copy_from_slice(&self.salt.to_be_bytes());
        input[8..].copy_from_slice(&eid.0);
        let hash = *blake3::hash(&input).as_bytes();
        let [first, step] = [0, 1].map(|at| u64::from_be_bytes(hash.as_chunks().0[at]));
        let bits = self.words.len() as u128 * 64;
        (0..PROBES).map(move |n| {
            let at = ((u128::from(first.wrapping_add(step.wrapping_mul(n))) * bits) >> 64) as usize;
            (&self.words[at / 64], 1 << (at % 64))
        })
    }
}
