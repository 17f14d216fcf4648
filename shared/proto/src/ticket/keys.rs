//! Sealing and opening ticketed datagrams with AES-256-GCM.

use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::wire::{Header, TAG_BYTES, TicketId};

/// One key for each direction.
pub struct TicketKeys {
    send: LessSafeKey,
    receive: LessSafeKey,
}

impl TicketKeys {
    pub fn new(send: &[u8; 32], receive: &[u8; 32]) -> Self {
        let key = |bytes: &[u8; 32]| {
            LessSafeKey::new(UnboundKey::new(&AES_256_GCM, bytes).expect("the length is right"))
        };
        Self { send: key(send), receive: key(receive) }
    }
}

impl fmt::Debug for TicketKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TicketKeys")
    }
}

/// One end of a ticket. It cannot be cloned, so no counter is ever used twice.
#[derive(Debug)]
pub struct Ticket {
    id: TicketId,
    keys: TicketKeys,
    next_counter: u64,
}

impl Ticket {
    pub fn new(id: TicketId, keys: TicketKeys) -> Self {
        Self { id, keys, next_counter: 0 }
    }

    pub fn id(&self) -> TicketId {
        self.id
    }

    pub(crate) fn next_counter(&self) -> u64 {
        self.next_counter
    }

    /// Encrypts `body` under the next counter, which `header` must already carry.
    pub(crate) fn seal(&mut self, header: &[u8], body: &mut [u8]) -> [u8; TAG_BYTES] {
        let nonce = Nonce::assume_unique_for_key(nonce_of(self.next_counter));
        self.next_counter += 1;
        let tag = self.keys.send.seal_in_place_separate_tag(nonce, Aad::from(header), body);
        tag.ok().and_then(|tag| tag.as_ref().try_into().ok()).expect("a datagram always seals")
    }

    /// Decrypts a whole datagram in place and gives its body, if it is authentic.
    pub fn open<'a>(&self, counter: u64, datagram: &'a mut [u8]) -> Option<&'a [u8]> {
        let (header, sealed) = datagram.split_at_mut_checked(Header::SEALED_BYTES)?;
        let nonce = Nonce::assume_unique_for_key(nonce_of(counter));
        let body = self.keys.receive.open_in_place(nonce, Aad::from(header), sealed);
        body.ok().map(|body| &*body)
    }
}

/// The AES-GCM nonce of the datagram with this counter, as Noise makes it.
#[inline]
pub fn nonce_of(counter: u64) -> [u8; 12] {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&counter.to_be_bytes());
    bytes
}
