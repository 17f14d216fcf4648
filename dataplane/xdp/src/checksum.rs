//! The Internet checksum (RFC 1071), shaped so that the compiler vectorises it.
//!
//! Inputs are at most one IP packet long, which keeps every accumulator from overflowing.

use std::ops::Add;

const BLOCK_BYTES: usize = 32;
const LANES: usize = BLOCK_BYTES / 4;

/// An unfolded sum of 16-bit words. They are read in native order, since swapping the bytes of
/// every word only swaps the bytes of the result.
#[derive(Clone, Copy)]
pub(crate) struct Sum(u64);

impl Sum {
    /// Sums a payload, which must start at an even offset of the packet.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let (blocks, tail) = bytes.as_chunks();
        let mut lanes = Lanes::default();
        for block in blocks {
            lanes.add(block);
        }
        lanes.total() + Self::of_short(tail)
    }

    /// Sums a few bytes, such as a header, without the cost of setting up vectors.
    #[inline]
    pub(crate) fn of_short(bytes: &[u8]) -> Self {
        let (words, tail) = bytes.as_chunks();
        let last = match *tail {
            [a] => [a, 0, 0, 0],
            [a, b] => [a, b, 0, 0],
            [a, b, c] => [a, b, c, 0],
            _ => [0; 4],
        };
        let value = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
        Self(words.iter().map(value).sum::<u64>() + value(&last))
    }

    #[inline]
    pub(crate) fn of_word(word: u16) -> Self {
        Self(word.to_be().into())
    }

    /// The one's complement sum.
    #[inline]
    pub(crate) fn fold(self) -> u16 {
        let (sum, carry) = (self.0 as u32).overflowing_add((self.0 >> 32) as u32);
        let sum = sum + u32::from(carry);
        let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
        u16::from_be(sum + u16::from(carry))
    }

    /// Whether the summed bytes, their checksum field among them, are intact.
    #[inline]
    pub(crate) fn verifies(self) -> bool {
        self.fold() == u16::MAX
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

/// Running sums of 32-bit words and of their high halves. The sum of the low halves follows from
/// those two, which saves masking every word.
#[derive(Default)]
struct Lanes {
    wrapped: [u32; LANES],
    high: [u32; LANES],
}

impl Lanes {
    #[inline(always)]
    fn add(&mut self, block: &[u8; BLOCK_BYTES]) {
        for (lane, bytes) in block.as_chunks().0.iter().enumerate() {
            let word = u32::from_ne_bytes(*bytes);
            self.wrapped[lane] = self.wrapped[lane].wrapping_add(word);
            self.high[lane] += word >> 16;
        }
    }

    #[inline(always)]
    fn total(self) -> Sum {
        let halves = |(wrapped, high): (u32, u32)| wrapped.wrapping_sub(high << 16) + high;
        Sum(self.wrapped.into_iter().zip(self.high).map(halves).sum::<u32>().into())
    }
}
