//! A page of a node's log of changed keys, which tells a watcher what to read again.

use super::{Malformed, Reader, put_counted};
use crate::Key;

/// Stands for a key in the log. Keys that share one cost a watcher a needless read, and no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hint(pub u32);

impl Hint {
    pub const BYTES: usize = 4;
    pub const PER_PAGE: usize = 1024;

    /// The key's last bits, because a node's keys all share their first.
    pub fn of(key: &Key) -> Self {
        Self(u32::from_be_bytes([key.0[28], key.0[29], key.0[30], key.0[31]]))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes<B> {
    pub roster_version: u32,
    /// Differs after each start of the node, when positions begin again.
    pub epoch: u64,
    /// The position of the first hint: the one asked for, or `end` if the log does not hold that.
    pub first: u64,
    /// The position that the next change will have.
    pub end: u64,
    pub hints: B,
}

impl<'a, B: From<&'a [u8]>> Changes<B> {
    pub(super) fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (roster_version, epoch) = (reader.u32()?, reader.u64()?);
        let (first, end, hints) = (reader.u64()?, reader.u64()?, reader.counted()?);
        let count = hints.len() / Hint::BYTES;
        let is_consistent = hints.len().is_multiple_of(Hint::BYTES)
            && count <= Hint::PER_PAGE
            && end.checked_sub(first).is_some_and(|span| span >= count as u64);
        let changes = Self { roster_version, epoch, first, end, hints: hints.into() };
        if is_consistent { Ok(changes) } else { Err(Malformed) }
    }
}

impl<B: AsRef<[u8]>> Changes<B> {
    pub fn hints(&self) -> impl ExactSizeIterator<Item = Hint> {
        self.hints.as_ref().as_chunks().0.iter().map(|bytes| Hint(u32::from_be_bytes(*bytes)))
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.roster_version.to_be_bytes());
        [self.epoch, self.first, self.end].iter().for_each(|it| out.extend(it.to_be_bytes()));
        put_counted(out, self.hints.as_ref());
    }
}
