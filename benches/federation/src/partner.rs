//! The sending side. Its records are signed in advance, so that only the receiver is measured.

use std::hint::black_box;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use iacp_fams::message::{MAX_BODY_BYTES, Message};
use iacp_fams::{Agent, Config, Flag, Pem, Record, Version};
use iacp_federation::Tls;
use iacp_federation::certificate::{self, SelfSigned};
use iacp_proto::Now;
use rustls::{ClientConnection, StreamOwned};

pub const ID: &str = "partner.example";
pub const NODE_ID: &str = "node.example";
pub const LABELS: usize = 1000;
pub const RARE: &str = "rare";
pub const RARE_AGENTS: usize = 10;
const BARE_CHECKS: usize = 20_000;

pub struct Partner {
    pub own: SelfSigned,
    pub node: SelfSigned,
    tls: Tls,
    records: Vec<Record>,
}

impl Partner {
    pub fn new(count: usize) -> Result<Self> {
        let [gateway_id, node_id] = [ID, NODE_ID].map(|id| id.parse().expect("it is a DNS name"));
        let (own, node) =
            (certificate::self_signed(&gateway_id)?, certificate::self_signed(&node_id)?);
        let key = tempfile::NamedTempFile::new()?;
        std::fs::write(&key, &own.key)?;
        let [certificate, ca] = [&own, &node].map(|it| Some(Pem(it.certificate.clone())));
        let tls = Tls::load(&Config {
            gateway_id,
            certificate,
            ca,
            key: Some(key.path().into()),
            ..Config::default()
        })?;

        let version =
            Version { timestamp: Now::read().unix_ms / 1000, ttl: 3600, flag: Flag::Announce };
        let key = tls.signing_key();
        let sign = |n: usize| Record::sign(&agent(n), ID, version, &key);
        let records = std::thread::scope(|scope| {
            let second = scope.spawn(|| Vec::from_iter((count / 2..count).map(sign)));
            let first = Vec::from_iter((0..count / 2).map(sign));
            first.into_iter().chain(second.join().expect("signing does not panic")).collect()
        });
        Ok(Self { own, node, tls, records })
    }

    pub fn record_bytes(&self) -> usize {
        self.records[self.records.len() - 1].bytes().len()
    }

    /// Checks a second of the crypto library alone, on one thread, over inputs as long as a JWS's.
    pub fn bare_rate(&self) -> Result<f64> {
        let (key, public) =
            (self.tls.signing_key(), certificate::first_key(&Pem(self.own.certificate.clone()))?);
        let signed = |record: &Record| {
            let jws = iacp_fams::tlv::Tlvs(record.bytes()).last()?.1;
            let input = jws[..jws.iter().rposition(|byte| *byte == b'.')?].to_vec();
            Some((key.sign_bare(&input), input))
        };
        let samples: Option<Vec<_>> = self.records.iter().take(1000).map(signed).collect();
        let (samples, started) = (samples.context("a record has no JWS")?, Instant::now());
        for (signature, input) in samples.iter().cycle().take(BARE_CHECKS) {
            ensure!(public.verifies_bare(black_box(input), signature), "a bare check failed");
        }
        Ok(BARE_CHECKS as f64 / started.elapsed().as_secs_f64())
    }

    pub fn dial(&self, address: SocketAddr) -> Result<Session<'_>> {
        let stream =
            StreamOwned::new(self.tls.dial(NODE_ID, address.ip())?, TcpStream::connect(address)?);
        stream.sock.set_nodelay(true)?;
        let (heard_at, longest_silence) = (Instant::now(), Duration::ZERO);
        let mut session = Session {
            stream,
            records: &self.records,
            inbox: Vec::new(),
            heard_at,
            longest_silence,
        };
        session.send(&Message::Open { hold_time: 30, gateway_id: ID })?;
        Ok(session)
    }
}

fn agent(n: usize) -> Agent {
    let label = if n < RARE_AGENTS { RARE.into() } else { format!("skill-{}", n % LABELS) };
    Agent {
        id: format!("urn:example:agent:{n:07}"),
        kind: "agent".into(),
        endpoints: vec![format!("https://{ID}/agents/{n:07}")],
        capabilities: vec![label],
        ..Agent::default()
    }
}

pub struct Session<'a> {
    stream: StreamOwned<ClientConnection, TcpStream>,
    records: &'a [Record],
    inbox: Vec<u8>,
    heard_at: Instant,
    longest_silence: Duration,
}

impl Session<'_> {
    fn send(&mut self, message: &Message<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        message.write(&mut bytes);
        self.stream.write_all(&bytes)?;
        Ok(self.stream.flush()?)
    }

    /// Sends the first `count` records for as long as `goes_on`, and says whether that was all.
    pub fn sync(&mut self, count: usize, goes_on: impl Fn() -> bool) -> Result<bool> {
        let longest = self.records.iter().take(count).map(|it| it.bytes().len()).max();
        let mut segments = self.records[..count].chunks(MAX_BODY_BYTES / longest.unwrap_or(1));
        while goes_on() {
            let Some(segment) = segments.next() else { return Ok(true) };
            let records = Vec::from_iter(segment.iter().map(Record::bytes)).concat();
            self.send(&Message::FullSync { more: segments.len() > 0, records: &records })?;
            self.listen()?;
        }
        Ok(false)
    }

    /// Notes the keepalives that have come.
    pub fn listen(&mut self) -> Result<()> {
        self.stream.sock.set_nonblocking(true)?;
        match self.stream.read_to_end(&mut self.inbox) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            other => bail!("the node has closed the session: {other:?}"),
        }
        self.stream.sock.set_nonblocking(false)?;
        let inbox = std::mem::take(&mut self.inbox);
        let mut rest = &inbox[..];
        while let Some(message) = Message::take(&mut rest).ok().context("a bad message")? {
            if message == Message::Keepalive {
                (self.longest_silence, self.heard_at) = (self.longest_silence(), Instant::now());
            }
        }
        self.inbox = rest.to_vec();
        Ok(())
    }

    pub fn longest_silence(&self) -> Duration {
        self.longest_silence.max(self.heard_at.elapsed())
    }
}
