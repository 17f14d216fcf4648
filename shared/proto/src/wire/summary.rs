//! SYNC and its answer: how two replicas find the keys on which they differ.

use super::{Malformed, Reader};
use crate::Key;

/// The keys whose last `5 * depth` bits are `suffix`. Last bits, because a node's keys share their first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    depth: u8,
    suffix: u64,
}

impl KeyRange {
    pub const ALL: Self = Self { depth: 0, suffix: 0 };
    pub const FAN_OUT: usize = 32;
    const MAX_DEPTH: u8 = 12;

    pub fn suffix_of(key: &Key) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|i| key.0[24 + i]))
    }

    /// How many of a key's last bits it fixes.
    pub fn bits(self) -> u32 {
        u32::from(self.depth) * Self::FAN_OUT.ilog2()
    }

    pub fn suffix(self) -> u64 {
        self.suffix
    }

    /// Which child holds a key that ends in `suffix`, if this range holds it.
    pub fn child_of(self, suffix: u64) -> Option<usize> {
        (suffix & ((1 << self.bits()) - 1) == self.suffix)
            .then_some((suffix >> self.bits()) as usize % Self::FAN_OUT)
    }

    pub fn child(self, index: usize) -> Option<Self> {
        (self.depth < Self::MAX_DEPTH).then(|| Self {
            depth: self.depth + 1,
            suffix: self.suffix | (index as u64) << self.bits(),
        })
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let range = Self { depth: reader.u8()?, suffix: reader.u64()? };
        (range.depth <= Self::MAX_DEPTH && range.suffix >> range.bits() == 0)
            .then_some(range)
            .ok_or(Malformed)
    }

    pub(super) fn write(self, out: &mut Vec<u8>) {
        out.push(self.depth);
        out.extend(self.suffix.to_be_bytes());
    }
}

/// What a node holds in a range, of the keys that the asker should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holdings {
    /// The asker's digest is the node's.
    Same,
    /// The digest of each child.
    Children(Box<[u64; KeyRange::FAN_OUT]>),
    /// Every key, with its fingerprint.
    Keys(Vec<(Key, u64)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub roster_version: u32,
    /// The last roster version under which the node had caught up, if there is one.
    pub caught_up_at: Option<u32>,
    pub holdings: Holdings,
}

impl Summary {
    /// As many as fit one message.
    pub const MAX_KEYS: usize = 400;
    const NEVER: u32 = u32::MAX;

    pub fn encode(&self) -> Vec<u8> {
        let mut out = [self.roster_version, self.caught_up_at.unwrap_or(Self::NEVER)]
            .map(u32::to_be_bytes)
            .concat();
        match &self.holdings {
            Holdings::Same => out.push(0),
            Holdings::Children(digests) => {
                out.push(1);
                out.extend(digests.iter().flat_map(|digest| digest.to_be_bytes()));
            }
            Holdings::Keys(keys) => {
                out.push(2);
                for (key, fingerprint) in keys {
                    out.extend(key.0);
                    out.extend(fingerprint.to_be_bytes());
                }
            }
        }
        out
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let (roster_version, caught_up_at) =
            (reader.u32()?, Some(reader.u32()?).filter(|at| *at != Self::NEVER));
        let holdings = match reader.u8()? {
            0 => Holdings::Same,
            1 => {
                let mut digests = Box::new([0; KeyRange::FAN_OUT]);
                for digest in digests.iter_mut() {
                    *digest = reader.u64()?;
                }
                Holdings::Children(digests)
            }
            2 => {
                let mut keys = Vec::new();
                while !reader.rest().is_empty() {
                    keys.push((reader.key()?, reader.u64()?));
                }
                Holdings::Keys(keys)
            }
            _ => return Err(Malformed),
        };
        reader.finish().map(|()| Self { roster_version, caught_up_at, holdings })
    }
}
