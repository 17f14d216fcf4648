//! Records over TCP, sealed under a key that serves for one connection. Each is bound to both
//! greetings, to its direction and to its place, so none can be replayed, reflected, dropped or moved.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use iacp_proto::wire::TAG_BYTES;
use iacp_proto::{Eid, Identity, Key, Network};
use iacp_session::records;
use iacp_session::stream::{Field, Reader};
use zeroize::Zeroizing;

use crate::Error;

const MAGIC: [u8; 8] = *b"iacpmv/1";
const CHUNK_BYTES: usize = 60 * 1024;
const MAX_SEALED_BYTES: usize = 64 * 1024;

records! {
    pub enum Step<'a> {
        /// From the backup: where callers will find the agent.
        Welcome = 1 { locator: std::net::SocketAddr },
        /// Shows at once that the sender has the agent's key.
        Begin = 2 {},
        Chunk = 3 { bytes: &'a [u8] },
        End = 4 {},
        Stored = 5 {},
        Commit = 6 {},
        Active = 7 {},
        Refused = 8 { cause: &'a [u8] },
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Agent,
    Backup,
}

pub struct Conduit {
    stream: TcpStream,
    /// For one whole record, so that a trickle cannot hold the other side.
    pub patience: Duration,
    key: LessSafeKey,
    side: Side,
    context: Key,
    /// Records so far, from each side.
    counts: [u64; 2],
    buffer: Vec<u8>,
}

/// The draft's K_migration, with the other three exchanges of Noise KK after its own. Each pair is
/// a side's lasting key and its ephemeral one. The agent's key may have leaked, so it must not be
/// enough to read a recording, or to pose as the backup.
fn migration_key(
    side: Side,
    [own, own_ephemeral]: [&Identity; 2],
    [other, other_ephemeral]: [Eid; 2],
    network: &Network,
) -> Option<LessSafeKey> {
    let mut pairs = [
        (own, other),
        (own_ephemeral, other_ephemeral),
        (own_ephemeral, other),
        (own, other_ephemeral),
    ];
    pairs[2..].rotate_left(side as usize);
    let mut secrets = Zeroizing::new([[0; 32]; 4]);
    for (secret, (private, public)) in secrets.iter_mut().zip(pairs) {
        *secret = private.exchange(&public, network)?;
    }
    let secret = Salt::new(HKDF_SHA256, b"").extract(secrets.as_flattened());
    Some(LessSafeKey::new(UnboundKey::from(
        secret.expand(&[b"IACP_MIGRATION_v1"], &AES_256_GCM).ok()?,
    )))
}

fn read_by(mut stream: &TcpStream, deadline: Instant, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        stream.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        match stream.read(buffer) {
            Ok(0) => return Err(io::Error::new(ErrorKind::ConnectionAborted, "it has hung up")),
            Ok(count) => buffer = &mut buffer[count..],
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Conduit {
    pub fn open(
        mut stream: TcpStream,
        side: Side,
        own: &Identity,
        other: Eid,
        network: &Network,
        patience: Duration,
    ) -> Result<Self, Error> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(crate::PATIENCE))?;
        let ephemeral = Identity::generate();
        let (ours, mut theirs) = ([&MAGIC[..], &ephemeral.eid().0].concat(), [0; 40]);
        stream.write_all(&ours)?;
        read_by(&stream, Instant::now() + patience, &mut theirs)?;
        if !theirs.starts_with(&MAGIC) {
            return Err(Error::Malformed("the other side is not `iacp migrate`"));
        }
        let other_ephemeral = Eid(*theirs.last_chunk().expect("a greeting ends in a key"));
        let key = migration_key(side, [own, &ephemeral], [other, other_ephemeral], network)
            .ok_or(Error::NotAuthentic)?;
        let mut halves = [[&own.eid().0[..], &ours].concat(), [&other.0[..], &theirs].concat()];
        halves.rotate_left(side as usize);
        let context = Key::of(&network.bind("migration", &halves.concat()));
        Ok(Self { stream, patience, key, side, context, counts: [0; 2], buffer: Vec::new() })
    }

    fn associated(&mut self, from: usize) -> Aad<Vec<u8>> {
        self.counts[from] += 1;
        Aad::from([&self.context.0[..], &[from as u8], &self.counts[from].to_be_bytes()].concat())
    }

    pub fn send(&mut self, step: &Step<'_>) -> Result<(), Error> {
        // The draft puts the nonce on the wire. Both directions share the key, so it is random.
        let (nonce, associated) =
            (rand::random::<[u8; NONCE_LEN]>(), self.associated(self.side as usize));
        self.buffer.clear();
        self.buffer.extend([0; 4].iter().chain(&nonce));
        step.put(&mut self.buffer);
        let tag = self.key.seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(nonce),
            associated,
            &mut self.buffer[4 + NONCE_LEN..],
        );
        self.buffer.extend_from_slice(tag.expect("a chunk always seals").as_ref());
        let length = self.buffer.len() as u32 - 4;
        self.buffer[..4].copy_from_slice(&length.to_be_bytes());
        self.stream.write_all(&self.buffer).map_err(|error| match self.receive() {
            Err(refusal @ Error::BackupRefuses(_)) => refusal,
            _ => error.into(),
        })
    }

    /// A refusal is an error.
    pub fn receive(&mut self) -> Result<Step<'_>, Error> {
        let (deadline, mut length) = (Instant::now() + self.patience, [0; 4]);
        read_by(&self.stream, deadline, &mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if !(NONCE_LEN + TAG_BYTES..=MAX_SEALED_BYTES).contains(&length) {
            return Err(Error::NotAuthentic);
        }
        self.buffer.resize(length, 0);
        read_by(&self.stream, deadline, &mut self.buffer)?;
        let associated = self.associated(1 - self.side as usize);
        let (nonce, sealed) = self.buffer.split_first_chunk_mut().expect("the length was checked");
        let plain =
            self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), associated, sealed);
        match Step::take(&mut Reader::new(plain.map_err(|_| Error::NotAuthentic)?)) {
            Ok(Step::Refused { cause }) => Err(Error::BackupRefuses(
                String::from_utf8_lossy(cause).replace(char::is_control, " "),
            )),
            step => step.map_err(|_| Error::Malformed("a step is unknown")),
        }
    }

    pub fn expect(&mut self, wanted: Step<'_>) -> Result<(), Error> {
        let is_wanted = std::mem::discriminant(&self.receive()?) == std::mem::discriminant(&wanted);
        is_wanted.then_some(()).ok_or(OUT_OF_ORDER)
    }
}

pub const OUT_OF_ORDER: Error = Error::Malformed("a step is out of order");

/// Each write is one chunk.
impl Write for Conduit {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.send(&Step::Chunk { bytes }).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The chunks up to the end, as one stream. Only authentic bytes come out of it.
pub struct Chunks<'a> {
    conduit: &'a mut Conduit,
    chunk: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<'a> Chunks<'a> {
    pub fn new(conduit: &'a mut Conduit) -> Self {
        Self { conduit, chunk: io::Cursor::default(), has_ended: false }
    }
}

impl Read for Chunks<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !self.has_ended && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            match self.conduit.receive().map_err(io::Error::other)? {
                Step::Chunk { bytes } if !bytes.is_empty() => {
                    self.chunk = io::Cursor::new(bytes.to_vec())
                }
                Step::End {} => self.has_ended = true,
                _ => return Err(io::Error::other(OUT_OF_ORDER)),
            }
        }
        self.chunk.read(out)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn key(seed: u8) -> Identity {
        Identity::from_seed([seed; 32])
    }

    fn fingerprint(key: &LessSafeKey) -> String {
        let nonce = Nonce::assume_unique_for_key([0; 12]);
        hex::encode(key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut []).unwrap())
    }

    /// Agent 1 opens to backup 2, which sends `ephemeral` in its greeting.
    fn open_to(ephemeral: Eid) -> Result<Conduit, Error> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut backup = listener.accept().unwrap().0;
        backup.write_all(&[&MAGIC[..], &ephemeral.0].concat()).unwrap();
        let network = &Network::default();
        Conduit::open(stream, Side::Agent, &key(1), key(2).eid(), network, crate::PATIENCE)
    }

    /// The expected bytes come from Python's `cryptography`, following docs/session-protocol.md.
    #[test]
    fn both_sides_derive_the_documented_key() {
        for (side, own, other) in [(Side::Agent, 1, 2), (Side::Backup, 2, 1)] {
            let (own, other) =
                ([&key(own), &key(own + 2)], [other, other + 2].map(|it| key(it).eid()));
            let derived = migration_key(side, own, other, &Network::default()).unwrap();
            assert_eq!(fingerprint(&derived), "809334c5dc1f68ef33ba189ba87a33c2");
        }
    }

    #[test]
    fn the_same_lasting_keys_and_the_same_greeting_never_give_the_same_key() {
        let [first, second] = [(); 2].map(|()| fingerprint(&open_to(key(4).eid()).unwrap().key));
        assert_ne!(first, second);
    }

    #[test]
    fn an_ephemeral_key_whose_secret_everybody_knows_is_refused() {
        assert!(matches!(open_to(Eid([0; 32])), Err(Error::NotAuthentic)));
    }
}
