//! Handshake primitives that keep no secret, cost next to nothing and use no randomness.
//!
//! A handshake with the wrong node or network still fails. Every ticket gets the same key, so that
//! a liar can speak through its node's tickets and a trace can show what was said.

use std::cell::RefCell;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use iacp_proto::ticket::{Ticket, TicketKeys};
use iacp_proto::wire::{Header, TAG_BYTES, TicketId};
use iacp_proto::{Eid, Network, Primitives, SeededMap};
use snow::Error;
use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::CryptoResolver;
use snow::types::{Cipher, Dh, Hash, Random};

const KEY: [u8; 32] = [7; 32];

pub fn network() -> Network {
    Network::default().with_primitives(&Primitives { resolver: || Box::new(Toy), exchange_key })
}

fn exchange_key(eid: &Eid) -> Option<[u8; 32]> {
    thread_local!(static KNOWN: RefCell<SeededMap<Eid, Option<[u8; 32]>>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| *known.entry(*eid).or_insert_with(|| eid.exchange_key()))
}

/// Either end of any ticket.
pub fn ticket(id: TicketId) -> Ticket {
    Ticket::new(id, TicketKeys::new(&KEY, &KEY))
}

/// The header and the plain body.
pub fn read(datagram: &[u8]) -> Option<(Header, Vec<u8>)> {
    let header = Header::parse(datagram).ok()?;
    let body = match header.sealing {
        Some(seal) => ticket(seal.ticket).open(seal.counter, &mut datagram.to_vec())?.to_vec(),
        None => datagram[Header::OPEN_BYTES..].to_vec(),
    };
    Some((header, body))
}

struct Toy;

impl CryptoResolver for Toy {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        Some(Box::new(Self))
    }

    fn resolve_dh(&self, _: &DHChoice) -> Option<Box<dyn Dh>> {
        Some(Box::<KeyPair>::default())
    }

    fn resolve_hash(&self, _: &HashChoice) -> Option<Box<dyn Hash>> {
        Some(Box::<Digest>::default())
    }

    fn resolve_cipher(&self, _: &CipherChoice) -> Option<Box<dyn Cipher>> {
        Some(Box::new(Self))
    }
}

impl Random for Toy {
    fn try_fill_bytes(&mut self, _: &mut [u8]) -> Result<(), Error> {
        Ok(())
    }
}

/// The tag is the start of the handshake's hash, which covers the node's EID.
impl Cipher for Toy {
    fn name(&self) -> &'static str {
        "AESGCM"
    }

    fn set(&mut self, _: &[u8; 32]) {}

    fn encrypt(&self, _: u64, transcript: &[u8], plain: &[u8], out: &mut [u8]) -> usize {
        out[..plain.len()].copy_from_slice(plain);
        out[plain.len()..][..TAG_BYTES].copy_from_slice(&transcript[..TAG_BYTES]);
        plain.len() + TAG_BYTES
    }

    fn decrypt(
        &self,
        _: u64,
        transcript: &[u8],
        sealed: &[u8],
        out: &mut [u8],
    ) -> Result<usize, Error> {
        let plain = sealed.strip_suffix(&transcript[..TAG_BYTES]).ok_or(Error::Decrypt)?;
        out[..plain.len()].copy_from_slice(plain);
        Ok(plain.len())
    }
}

#[derive(Default)]
struct KeyPair {
    secret: [u8; 32],
    public: [u8; 32],
}

/// A node checks a caller's static key against its EID, so that one must be real.
fn public_key(secret: [u8; 32]) -> [u8; 32] {
    thread_local!(static KNOWN: RefCell<SeededMap<[u8; 32], [u8; 32]>> = RefCell::default());
    let derive = || {
        let mut curve =
            iacp_proto::noise_resolver().resolve_dh(&DHChoice::Curve25519).expect("it is built in");
        curve.set(&secret);
        curve.pubkey().try_into().expect("it has 32 bytes")
    };
    KNOWN.with_borrow_mut(|known| *known.entry(secret).or_insert_with(derive))
}

impl Dh for KeyPair {
    fn name(&self) -> &'static str {
        "25519"
    }

    fn pub_len(&self) -> usize {
        self.public.len()
    }

    fn priv_len(&self) -> usize {
        self.secret.len()
    }

    fn set(&mut self, secret: &[u8]) {
        self.secret.copy_from_slice(secret);
        self.public = public_key(self.secret);
    }

    fn generate(&mut self, _: &mut dyn Random) -> Result<(), Error> {
        Ok(())
    }

    fn pubkey(&self) -> &[u8] {
        &self.public
    }

    fn privkey(&self) -> &[u8] {
        &self.secret
    }

    fn dh(&self, other: &[u8], out: &mut [u8]) -> Result<(), Error> {
        out.iter_mut().zip(self.public.iter().zip(other)).for_each(|(out, (a, b))| *out = a ^ b);
        Ok(())
    }
}

#[derive(Default)]
struct Digest(u64);

impl Hash for Digest {
    fn name(&self) -> &'static str {
        "SHA256"
    }

    fn block_len(&self) -> usize {
        64
    }

    fn hash_len(&self) -> usize {
        KEY.len()
    }

    fn reset(&mut self) {
        self.0 = 0;
    }

    fn input(&mut self, data: &[u8]) {
        self.0 = FixedState::with_seed(self.0).hash_one(data);
    }

    fn result(&mut self, out: &mut [u8]) {
        out[..KEY.len()].copy_from_slice([self.0.to_be_bytes(); 4].as_flattened());
    }

    fn hkdf(&mut self, _: &[u8], _: &[u8], _: usize, a: &mut [u8], b: &mut [u8], c: &mut [u8]) {
        [a, b, c].into_iter().for_each(|key| key.fill(KEY[0]));
    }
}
