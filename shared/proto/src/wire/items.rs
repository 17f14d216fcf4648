//! What a node holds under one key: a list of typed items.

use super::codec::put_counted;
use super::{Malformed, Reader};

/// A kind of record. It travels beside the key, so keys of different kinds never collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::FromRepr)]
#[repr(u8)]
pub enum Kind {
    Locator = 1,
    /// An [`Entry`](crate::trust::Entry). It lives under its agent's key, beside the locator.
    Evidence = 2,
    /// A [`Line`](crate::names::Line).
    Name = 3,
    /// A [`Proven`](crate::routes::Proven) Meshline route.
    Route = 4,
    /// A [`RoutingRecord`](crate::lagrix::RoutingRecord), under its NodeID.
    SuperNode = 8,
}

impl Kind {
    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Self::from_repr(reader.u8()?).ok_or(Malformed)
    }
}

/// A count, then that many of: kind, length, bytes. Records and the evidence about them share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Items<'a>(&'a [u8]);

impl<'a> Items<'a> {
    pub const EMPTY: Items<'static> = Items(&[0]);

    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let all = reader.rest();
        for _ in 0..reader.u8()? {
            reader.u8()?;
            reader.counted()?;
        }
        Ok(Self(&all[..all.len() - reader.rest().len()]))
    }

    pub fn encode<'b>(items: impl IntoIterator<Item = (Kind, &'b [u8])>) -> Vec<u8> {
        let mut out = vec![0];
        for (kind, bytes) in items {
            out[0] += 1;
            out.push(kind as u8);
            put_counted(&mut out, bytes);
        }
        out
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn has(self, kind: Kind) -> bool {
        self.of_kind(kind).next().is_some()
    }

    pub fn of_kind(self, kind: Kind) -> impl Iterator<Item = &'a [u8]> {
        let mut reader = Reader::new(&self.0[1..]);
        std::iter::from_fn(move || Some((reader.u8().ok()?, reader.counted().ok()?)))
            .filter_map(move |(number, bytes)| (number == kind as u8).then_some(bytes))
    }
}
