//! A frozen set of contacts, already in wire form, from which FIND_NODE is answered.

use std::net::SocketAddr;

use super::XorIndex;
use crate::Key;
use crate::wire::{Contact, encode_address};

#[derive(Debug, Default)]
pub struct ContactIndex {
    index: XorIndex,
    encoded: Vec<u8>,
    /// Sorted.
    addresses: Vec<(u128, u16)>,
}

impl ContactIndex {
    /// Takes each contact with its node id.
    pub fn new(contacts: impl IntoIterator<Item = (Key, Contact)>) -> Self {
        let mut contacts: Vec<_> = contacts.into_iter().collect();
        contacts.sort_by_key(|(id, _)| *id);
        contacts.dedup_by_key(|(id, _)| *id);
        let mut encoded = Vec::with_capacity(contacts.len() * Contact::BYTES);
        contacts.iter().for_each(|(_, contact)| contact.write(&mut encoded));
        let mut addresses = Vec::from_iter(contacts.iter().map(|(_, c)| sort_key(c.address)));
        addresses.sort_unstable();
        Self {
            index: XorIndex::new(contacts.into_iter().map(|(id, _)| id).collect()),
            encoded,
            addresses,
        }
    }

    pub fn len(&self) -> usize {
        self.encoded.len() / Contact::BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = Contact> {
        Contact::list(&self.encoded)
    }

    pub fn has_address(&self, address: SocketAddr) -> bool {
        self.addresses.binary_search(&sort_key(address)).is_ok()
    }

    /// Appends the body of a NODES reply.
    #[inline]
    pub fn write_closest(&self, target: Key, count: usize, out: &mut Vec<u8>) {
        out.push(count.min(self.len()) as u8);
        self.closest_encoded(target, count).for_each(|run| out.extend_from_slice(run));
    }

    #[inline]
    fn closest_encoded(&self, target: Key, count: usize) -> impl Iterator<Item = &[u8]> {
        let runs = self.index.closest(target, count);
        runs.map(|run| &self.encoded[run.start * Contact::BYTES..run.end * Contact::BYTES])
    }

    pub fn closest(&self, target: Key, count: usize) -> impl Iterator<Item = Contact> {
        self.closest_encoded(target, count).flat_map(Contact::list)
    }
}

fn sort_key(address: SocketAddr) -> (u128, u16) {
    let [ip @ .., _, _] = encode_address(address);
    (u128::from_ne_bytes(ip), address.port())
}
