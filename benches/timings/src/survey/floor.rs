//! What each step of cryptography and I/O costs by itself, on this machine.
//!
//! The cryptography is called as the product calls it, so a slow library would not show here.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use iacp_client::meshline::SigningKey;
use iacp_client::{Identity, Key, Network};
use iacp_proto::signature::{Claim, check_batch};
use iacp_proto::ticket::{Initiator, Responder};
use iacp_proto::wire::MAX_DATAGRAM_BYTES;

use crate::{median, timed};

pub const REPLICAS: f64 = 7.0;
/// Signatures in a certificate, and in an endorsed grant.
pub const VOTES: f64 = 4.0;
pub const ENDORSEMENTS: f64 = 3.0;
const NEEDED: usize = 5;
const MESSAGE: [u8; 256] = [0; 256];
const BATCH: usize = 256;
const TRIES: usize = 101;

#[derive(Clone, Copy)]
enum Order {
    Answer,
    FlushAndAnswer,
    Stop,
}

/// Microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Floor {
    pub cores: f64,
    /// `iacp --version`.
    pub process: f64,
    pub load_key: f64,
    pub sign: f64,
    pub verify: f64,
    pub verify_in_batch: f64,
    /// The same, where the batch has few signers.
    pub verify_same_signer: f64,
    /// Both sides of one, for an anonymous caller and for one with a key.
    pub handshake: [f64; 2],
    pub p256_verify: f64,
    /// AES-GCM over 256 bytes.
    pub seal: f64,
    pub hash_byte: f64,
    /// A datagram to one thread and back.
    pub hop: f64,
    /// The same to seven at once, until five have answered.
    pub round: f64,
    /// A round in which each of the seven flushes a page to disk.
    pub commit: f64,
    /// One such flush alone.
    pub flush: f64,
    pub write_byte: f64,
    /// A message over TCP and back.
    pub stream_hop: f64,
}

impl Floor {
    pub fn measure(iacp: &Path, folder: &Path) -> Result<Self> {
        let (key, key_file) = (Identity::generate(), folder.join("floor.key"));
        _ = std::fs::remove_file(&key_file);
        key.save(&key_file)?;
        let claim = |key: &Identity| Claim {
            signer: key.eid(),
            message: MESSAGE.into(),
            signature: key.sign(&MESSAGE),
        };
        let claims = Vec::from_iter((0..BATCH).map(|_| claim(&Identity::generate())));
        let in_batch = |claims: &[Claim]| {
            anyhow::Ok(cost(|| holds(!check_batch(claims).contains(&false)))? / BATCH as f64)
        };
        let p256 = SigningKey::generate();
        let (checker, signature) = (p256.public().checker().context("no point")?, p256.sign(&[]));
        let (megabyte, bulk) = (vec![1; 1 << 20], File::create(folder.join("floor.bulk"))?);
        let echoes = Echoes::start(folder)?;
        let hop = echoes.cost(1, Order::Answer)?;
        let flush = echoes.cost(1, Order::FlushAndAnswer)? - hop;
        let write = || Ok(bulk.write_all_at(&megabyte, 0).and_then(|()| bulk.sync_data())?);
        Ok(Self {
            cores: std::thread::available_parallelism()?.get() as f64,
            process: cost(|| {
                holds(Command::new(iacp).env_clear().arg("--version").output()?.status.success())
            })?,
            load_key: cost(|| Ok(Identity::load(&key_file).map(drop)?))?,
            sign: cost(|| Ok(key.sign(&MESSAGE)))?,
            verify: cost(|| holds(claims[0].holds()))?,
            verify_in_batch: in_batch(&claims)?,
            verify_same_signer: in_batch(&vec![claim(&key); BATCH])?,
            handshake: [handshake(None)?, handshake(Some(&key))?],
            p256_verify: cost(|| holds(checker.accepts(&[], &signature)))?,
            seal: seal()?,
            hash_byte: cost(|| Ok(Key::of(&megabyte)))? / megabyte.len() as f64,
            hop,
            round: echoes.cost(echoes.addresses.len(), Order::Answer)?,
            commit: echoes.cost(echoes.addresses.len(), Order::FlushAndAnswer)?,
            flush,
            write_byte: (cost(write)? - flush) / megabyte.len() as f64,
            stream_hop: stream_hop()?,
        })
    }

    /// Work that each replica does, as they share the cores.
    pub fn on_replicas(&self, work: f64) -> f64 {
        REPLICAS * work / self.cores
    }

    /// A command starts, finds a node, fetches the roster and gets a ticket from each replica.
    pub fn connected_process(&self, has_key: bool) -> f64 {
        let tickets = self.on_replicas(self.handshake[usize::from(has_key)]) + self.round;
        self.process + 3.0 * self.hop + self.verify + tickets
    }

    /// A confirmed read that brings so many signatures which the client has not seen.
    pub fn read(&self, signatures: f64) -> f64 {
        self.round + self.check(signatures)
    }

    /// Signatures that come together.
    pub fn check(&self, signatures: f64) -> f64 {
        signatures.min(1.0) * self.verify + (signatures - 1.0).max(0.0) * self.verify_in_batch
    }

    /// One of many pipelined rounds. The kernel's part, which segmentation spreads, is left out.
    pub fn streamed_round(&self) -> f64 {
        self.on_replicas(4.0 * self.seal)
    }

    /// The seals of a message that takes several datagrams, there and back.
    pub fn carry(&self, bytes: usize) -> f64 {
        4.0 * self.seal * bytes.div_ceil(MAX_DATAGRAM_BYTES) as f64
    }
}

fn holds(verdict: bool) -> Result<()> {
    ensure!(verdict, "a step of the floor has failed");
    Ok(())
}

fn cost<T>(mut act: impl FnMut() -> Result<T>) -> Result<f64> {
    median_micros(|| timed(|| act().map(|it| drop(black_box(it)))))
}

fn median_micros(mut once: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let times = (0..TRIES).map(|_| Ok(once()?.as_secs_f64() * 1e6));
    Ok(median(times.collect::<Result<Vec<_>>>()?))
}

fn handshake(caller: Option<&Identity>) -> Result<f64> {
    let (network, node) = (Network::default(), Identity::generate());
    let responder = Responder::new(&network, &node, Duration::from_secs(60));
    cost(|| {
        let (mut initiator, request) = Initiator::start(&network, caller, &node.eid())?;
        Ok(initiator.finish(&responder.respond(&request)?.noise)?)
    })
}

fn seal() -> Result<f64> {
    use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
    let (key, mut message) = (LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[0; 32])?), MESSAGE);
    let mut seal = |_| {
        let nonce = Nonce::assume_unique_for_key([0; 12]);
        key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut message).map(drop)
    };
    Ok(cost(|| Ok((0..BATCH).try_for_each(&mut seal)?))? / BATCH as f64)
}

fn stream_hop() -> Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut near = TcpStream::connect(listener.local_addr()?)?;
    let (far, mut message) = (listener.accept()?.0, MESSAGE);
    std::thread::spawn(move || -> io::Result<()> {
        loop {
            (&far).read_exact(&mut message).and_then(|()| (&far).write_all(&message))?;
        }
    });
    cost(|| Ok(near.write_all(&message).and_then(|()| near.read_exact(&mut message))?))
}

/// Threads that stand for replicas, each with a socket and a file.
struct Echoes {
    socket: UdpSocket,
    addresses: Vec<SocketAddr>,
}

impl Echoes {
    fn start(folder: &Path) -> Result<Self> {
        let start = |_| {
            let (socket, file) = (UdpSocket::bind("127.0.0.1:0")?, tempfile::tempfile_in(folder)?);
            let address = socket.local_addr()?;
            std::thread::spawn(move || Self::serve(&socket, &file));
            Ok(address)
        };
        let addresses = (0..REPLICAS as usize).map(start).collect::<Result<_>>()?;
        Ok(Self { socket: UdpSocket::bind("127.0.0.1:0")?, addresses })
    }

    fn serve(socket: &UdpSocket, file: &File) -> io::Result<()> {
        let mut message = MESSAGE;
        while message[0] != Order::Stop as u8 {
            let (_, caller) = socket.recv_from(&mut message)?;
            if message[0] == Order::FlushAndAnswer as u8 {
                file.write_all_at(&message, 0).and_then(|()| file.sync_data())?;
            }
            socket.send_to(&message, caller)?;
        }
        Ok(())
    }

    fn cost(&self, count: usize, order: Order) -> Result<f64> {
        median_micros(|| {
            let took =
                timed(|| self.send(count, order).and_then(|()| self.receive(count.min(NEEDED))))?;
            self.receive(count.saturating_sub(NEEDED)).map(|()| took)
        })
    }

    fn send(&self, count: usize, order: Order) -> Result<()> {
        let message = MESSAGE.map(|_| order as u8);
        Ok(self.addresses[..count]
            .iter()
            .try_for_each(|to| self.socket.send_to(&message, to).map(drop))?)
    }

    fn receive(&self, count: usize) -> Result<()> {
        let mut message = MESSAGE;
        Ok((0..count).try_for_each(|_| self.socket.recv(&mut message).map(drop))?)
    }
}

impl Drop for Echoes {
    fn drop(&mut self) {
        _ = self.send(self.addresses.len(), Order::Stop);
    }
}
