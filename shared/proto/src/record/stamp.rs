//! Work stamps: a nonce that gives a hash many leading zero bits, bound to what it pays for.

use sha2::{Digest, Sha256};

use crate::wire::{Reason, Refusal};
use crate::{Eid, Key, Network};

/// The draft's D_base.
pub const DEFAULT_BITS: u8 = 16;
pub const MAX_BITS: u8 = 32;

/// The draft's D_req = D_base + floor(gamma * Queue_Current / Queue_Max).
pub fn difficulty(base_bits: u8, gamma: u8, depth: usize, capacity: usize) -> u8 {
    let bits = usize::from(base_bits) + usize::from(gamma) * depth / capacity;
    bits.min(MAX_BITS.into()) as u8
}

/// The refusal, unless `work` is worth `bits`.
pub fn require(work: usize, bits: u8) -> Result<(), Refusal> {
    let refusal = Refusal { reason: Reason::WeakStamp, detail: bits.into() };
    (work >= bits.into()).then_some(()).ok_or(refusal)
}

/// The stamp on a record of which nothing else has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub agent: Eid,
    pub(super) challenge: Challenge,
    pub(super) nonce: u64,
}

impl Stamp {
    pub fn check(&self, bits: u8) -> Result<(), Refusal> {
        require(self.challenge.strength(self.nonce), bits)
    }

    /// The same for all stamps that pay for the same thing.
    pub fn fingerprint(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|i| self.challenge.0.0[i]))
    }
}

/// The hash of what a stamp pays for. With the nonce it fills one SHA-256 block.
#[derive(Clone, Copy, Debug)]
pub struct Challenge(Key);

impl Challenge {
    pub fn new(network: &Network, purpose: &str, content: &[u8]) -> Self {
        let hash = network.bound(purpose, content).iter().fold(Sha256::new(), Sha256::chain_update);
        Self(Key(hash.finalize().into()))
    }

    pub fn strength(&self, nonce: u64) -> usize {
        self.hash(nonce).leading_zeros()
    }

    pub fn hash(&self, nonce: u64) -> Key {
        let mut input = [0; 40];
        input[..32].copy_from_slice(&self.0.0);
        input[32..].copy_from_slice(&nonce.to_be_bytes());
        Key::of(&input)
    }

    /// The first nonce worth `bits`, after about 2^`bits` hashes.
    pub fn solve(&self, bits: u8) -> u64 {
        let bits = usize::from(bits.min(MAX_BITS));
        (0..u64::MAX)
            .find(|&nonce| self.strength(nonce) >= bits)
            .expect("some nonce is strong enough")
    }
}
