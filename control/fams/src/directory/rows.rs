//! Tombstones as they are saved. Records are not: peers send those again.

use super::{Directory, Entry, PeerSet, Slot};

/// A slot and its tombstone, or `None` if it has become free.
pub type Row = (Slot, Option<Vec<u8>>);

impl Directory {
    /// Up to `limit` of the rows that have changed since they were last taken.
    pub fn take_unsaved(&mut self, limit: usize) -> Vec<Row> {
        let slots = Vec::from_iter(std::iter::from_fn(|| self.unsaved.pop_first()).take(limit));
        self.has_unsaved_withdrawal &= !self.unsaved.is_empty();
        slots.into_iter().map(|slot| (slot, self.entry(slot).map(encode))).collect()
    }

    /// How many rows have changed, and whether a withdrawal may be among them.
    pub fn unsaved(&self) -> (usize, bool) {
        (self.unsaved.len(), self.has_unsaved_withdrawal)
    }

    /// Rows come in the order of their slots, before any record. `None` if one is damaged.
    pub fn restore(&mut self, slot: Slot, row: &[u8]) -> Option<()> {
        let (&key, row) = row.split_first_chunk()?;
        let (&digest, row) = row.split_first_chunk()?;
        let (&timestamp, row) = row.split_first_chunk()?;
        let (&forget_at, row) = row.split_first_chunk()?;
        let (&withdrawn, origin) = row.split_first()?;
        let [timestamp, forget_at] = [timestamp, forget_at].map(u64::from_be_bytes);
        let entry = Entry {
            key,
            origin: self.intern(str::from_utf8(origin).ok()?),
            timestamp,
            digest,
            is_withdrawn: withdrawn != 0,
            forget_at,
            due_at: forget_at,
            record: None,
            sources: PeerSet::default(),
        };
        // A key that was forgotten and came back may be saved in its new slot before its old one
        // is cleared.
        if let Some(&twin) = self.slots.get(&key) {
            let is_newer = self.entry(twin).is_some_and(|twin| twin.timestamp < timestamp);
            self.unsaved.insert(if is_newer { twin } else { slot });
            if !is_newer {
                return Some(());
            }
            self.take(twin);
            self.free.push(twin);
        }
        self.free.extend(self.entries.len() as Slot..slot);
        self.put(slot, entry);
        Some(())
    }
}

fn encode(entry: &Entry) -> Vec<u8> {
    let [timestamp, forget_at] = [entry.timestamp, entry.forget_at].map(u64::to_be_bytes);
    let (withdrawn, origin) = ([entry.is_withdrawn.into()], entry.origin.as_bytes());
    [&entry.key[..], &entry.digest, &timestamp, &forget_at, &withdrawn, origin].concat()
}
