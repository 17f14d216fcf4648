//! Points in the 256-bit key space.

use std::cmp::Ordering;
use std::fmt;

use sha2::{Digest, Sha256};

/// A node id or a record's key. Distances are keys too, and compare as big-endian numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Key(pub [u8; 32]);

/// The order of the bytes, without a call to `memcmp`.
impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let halves = |key: &Self| {
            let halves = key.0.as_chunks().0;
            (u128::from_be_bytes(halves[0]), u128::from_be_bytes(halves[1]))
        };
        halves(self).cmp(&halves(other))
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Key {
    pub const BITS: usize = 256;

    /// The SHA-256 of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The XOR metric.
    #[must_use]
    pub fn distance(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] ^ other.0[i]))
    }

    pub fn leading_zeros(&self) -> usize {
        match self.0.iter().position(|&byte| byte != 0) {
            Some(i) => i * 8 + self.0[i].leading_zeros() as usize,
            None => Self::BITS,
        }
    }

    /// How many leading bits the two keys share.
    pub fn shared_prefix(&self, other: &Self) -> usize {
        self.distance(other).leading_zeros()
    }

    /// Bit 0 is the most significant.
    pub fn bit(&self, index: u8) -> bool {
        self.0[usize::from(index / 8)] & (0x80 >> (index % 8)) != 0
    }

    /// A key that shares exactly `prefix` leading bits with this one, and has the rest of `noise`.
    #[must_use]
    pub fn diverging_at(&self, prefix: u8, noise: Self) -> Self {
        let (byte, bit) = (usize::from(prefix / 8), 0x80 >> (prefix % 8));
        let mut distance = noise;
        distance.0[..byte].fill(0);
        distance.0[byte] = distance.0[byte] & (bit - 1) | bit;
        self.distance(&distance)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diverging_key_shares_exactly_the_prefix() {
        let key = Key::of(b"key");
        for prefix in 0..=u8::MAX {
            let other = key.diverging_at(prefix, Key::of(&[prefix]));
            assert_eq!(key.shared_prefix(&other), usize::from(prefix));
            assert_ne!(key.bit(prefix), other.bit(prefix));
        }
        assert_eq!(key.shared_prefix(&key), Key::BITS);
    }
}
