//! Work stamps: a nonce that gives a hash many leading zero bits, bound to what it pays for.

use crate::{Key, Network};

/// The draft's D_base.
pub const DEFAULT_BITS: u8 = 16;
pub const MAX_BITS: u8 = 32;

/// The hash of what a stamp pays for. With the nonce it fills one SHA-256 block.
#[derive(Clone, Copy, Debug)]
pub struct Challenge(Key);

impl Challenge {
    pub fn new(network: &Network, purpose: &str, content: &[u8]) -> Self {
        Self(Key::of(&network.bind(purpose, content)))
    }

    pub fn strength(&self, nonce: u64) -> usize {
        let mut input = [0; 40];
        input[..32].copy_from_slice(&self.0.0);
        input[32..].copy_from_slice(&nonce.to_be_bytes());
        Key::of(&input).leading_zeros()
    }

    /// The first nonce worth `bits`, after about 2^`bits` hashes.
    pub fn solve(&self, bits: u8) -> u64 {
        let bits = usize::from(bits.min(MAX_BITS));
        (0..u64::MAX)
            .find(|&nonce| self.strength(nonce) >= bits)
            .expect("some nonce is strong enough")
    }
}
