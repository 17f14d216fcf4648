//! The signed record that says where an agent is.

use std::net::SocketAddr;
use std::sync::Arc;

use super::stamp::{Challenge, Stamp};
use crate::signature::{Claim, check_batch, check_groups};
use crate::wire::{Malformed, Reader, encode_address, flag};
use crate::{Eid, Identity, Network};

const PURPOSE: &str = "locator";
const HOST_PURPOSE: &str = "locator host";
const STAMP_PURPOSE: &str = "locator stamp";

const HAS_HOST: u8 = 0x01;
const HAS_LOCATOR: u8 = 0x01;
const HAS_DIGEST: u8 = 0x02;

const EID_AT: usize = 2;
const GENERATION_AT: usize = 34;
const EXPIRY_AT: usize = 42;
const CONTENT_AT: usize = 50;
const SIGNATURE_BYTES: usize = 64;
const NONCE_BYTES: usize = 8;

/// Which of the draft's messages a record is. Replicas treat all three alike, and any two can conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Form {
    Register = 0x15,
    Evolve = 0x16,
    Migration = 0x17,
}

impl Form {
    /// For a record that announces no move.
    pub fn of(content: &Content) -> Self {
        if content.app_digest.is_some() { Self::Evolve } else { Self::Register }
    }
}

/// What a record says about its agent. Two records of one generation conflict if this differs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub locator: Option<SocketAddr>,
    /// Absolute URIs, in the owner's order of preference.
    pub endpoints: Vec<String>,
    /// Names the software that the agent runs.
    pub app_digest: Option<[u8; 32]>,
}

/// A well-formed locator record, kept as the bytes that were signed. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(Arc<[u8]>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is cut short or malformed")]
    Malformed(#[from] Malformed),
    #[error("the record would take {0} bytes, and the limit is {max}", max = Record::MAX_BYTES)]
    TooLong(usize),
    #[error("a record has at most {max} endpoints, not {0}", max = Record::MAX_ENDPOINTS)]
    TooManyEndpoints(usize),
    #[error("endpoint {0:?} is not an absolute URI in ASCII, such as https://agent.example/a2a")]
    Endpoint(String),
    #[error("nobody can be reached at locator {0}: give a real address and port")]
    Locator(SocketAddr),
}

impl Content {
    /// An agent at an IP address and port.
    pub fn at(locator: SocketAddr) -> Self {
        Self { locator: Some(locator), ..Self::default() }
    }

    #[must_use]
    pub fn with_endpoint(mut self, uri: impl Into<String>) -> Self {
        self.endpoints.push(uri.into());
        self
    }

    /// Whether a record without a host can carry this.
    pub fn validate(&self) -> Result<(), RecordError> {
        let mut bytes = Vec::new();
        self.write(&mut bytes)?;
        check_length(CONTENT_AT + bytes.len() + SIGNATURE_BYTES + NONCE_BYTES)?;
        ContentView::read(&mut Reader::new(&bytes)).map(drop)
    }

    fn write(&self, out: &mut Vec<u8>) -> Result<(), RecordError> {
        check_endpoint_count(self.endpoints.len())?;
        out.push(
            flag(self.locator.is_some(), HAS_LOCATOR) | flag(self.app_digest.is_some(), HAS_DIGEST),
        );
        out.extend(self.locator.into_iter().flat_map(encode_address));
        out.extend(self.app_digest.into_iter().flatten());
        out.push(self.endpoints.len() as u8);
        for endpoint in &self.endpoints {
            out.extend((endpoint.len() as u16).to_be_bytes());
            out.extend_from_slice(endpoint.as_bytes());
        }
        Ok(())
    }
}

/// Checked content that borrows its endpoints.
struct ContentView<'a> {
    locator: Option<SocketAddr>,
    app_digest: Option<[u8; 32]>,
    endpoints: Vec<&'a str>,
}

impl<'a> ContentView<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, RecordError> {
        let flags = reader.u8()?;
        if flags & !(HAS_LOCATOR | HAS_DIGEST) != 0 {
            return Err(Malformed.into());
        }
        let locator = (flags & HAS_LOCATOR != 0).then(|| reader.address()).transpose()?;
        if let Some(locator) = locator.filter(|at| at.port() == 0 || at.ip().is_unspecified()) {
            return Err(RecordError::Locator(locator));
        }
        let app_digest = (flags & HAS_DIGEST != 0).then(|| reader.array()).transpose()?;
        let count = reader.u8()?;
        check_endpoint_count(count.into())?;
        let endpoint = |_| {
            let text = str::from_utf8(reader.counted()?).map_err(|_| Malformed)?;
            // This also keeps control characters out of every terminal and log that shows one.
            fluent_uri::Uri::parse(text).map_err(|_| RecordError::Endpoint(text.to_owned()))?;
            Ok(text)
        };
        let endpoints = (0..count).map(endpoint).collect::<Result<_, RecordError>>()?;
        Ok(Self { locator, app_digest, endpoints })
    }
}

impl Record {
    /// With its framing, a record fits one ticketed datagram.
    pub const MAX_BYTES: usize = 1152;
    pub const MAX_ENDPOINTS: usize = 16;

    /// Signs exactly what it is given, with no work stamp yet. Signing two contents for one
    /// generation is an offence: take generations from a journal.
    pub fn sign(
        network: &Network,
        agent: &Identity,
        generation: u64,
        expires_ms: u64,
        content: &Content,
    ) -> Result<Self, RecordError> {
        Self::sign_as(Form::Register, None, network, agent, generation, expires_ms, content)
    }

    /// [`Record::sign`], in a given form and with the co-signature of the agent's `host`.
    pub fn sign_as(
        form: Form,
        host: Option<&Identity>,
        network: &Network,
        agent: &Identity,
        generation: u64,
        expires_ms: u64,
        content: &Content,
    ) -> Result<Self, RecordError> {
        let mut bytes = vec![form as u8, flag(host.is_some(), HAS_HOST)];
        bytes.extend(agent.eid().0);
        bytes.extend(generation.to_be_bytes());
        bytes.extend(expires_ms.to_be_bytes());
        content.write(&mut bytes)?;
        bytes.extend(host.into_iter().flat_map(|host| host.eid().0));
        let host_signature = host.map(|host| host.sign(&network.bind(HOST_PURPOSE, &bytes)));
        bytes.extend(agent.sign(&network.bind(PURPOSE, &bytes)));
        bytes.extend(host_signature.into_iter().flatten());
        bytes.extend([0; NONCE_BYTES]);
        Self::parse(&bytes)
    }

    /// Checks the layout. Signatures are for [`Record::is_authentic`], and times for a [`Policy`](super::Policy).
    pub fn parse(bytes: &[u8]) -> Result<Self, RecordError> {
        check_length(bytes.len())?;
        let mut reader = Reader::new(bytes);
        Form::from_repr(reader.u8()?).ok_or(Malformed)?;
        let host_bytes = match reader.u8()? {
            0 => 0,
            HAS_HOST => size_of::<Eid>() + SIGNATURE_BYTES,
            _ => return Err(Malformed.into()),
        };
        reader.bytes(CONTENT_AT - EID_AT)?;
        ContentView::read(&mut reader)?;
        reader.bytes(host_bytes + SIGNATURE_BYTES + NONCE_BYTES)?;
        reader.finish()?;
        Ok(Self(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The same bytes, without a copy.
    pub fn shared(&self) -> Arc<[u8]> {
        self.0.clone()
    }

    pub fn form(&self) -> Form {
        Form::from_repr(self.0[0]).expect("parse checked it")
    }

    pub fn eid(&self) -> Eid {
        Eid(self.field(EID_AT))
    }

    pub fn generation(&self) -> u64 {
        u64::from_be_bytes(self.field(GENERATION_AT))
    }

    /// In Unix milliseconds.
    pub fn expires_ms(&self) -> u64 {
        u64::from_be_bytes(self.field(EXPIRY_AT))
    }

    pub fn content(&self) -> Content {
        let ContentView { locator, app_digest, endpoints } = self.view();
        Content { locator, app_digest, endpoints: endpoints.into_iter().map(Into::into).collect() }
    }

    /// A record without a locator or an endpoint unpublishes its agent.
    pub fn is_reachable(&self) -> bool {
        let view = self.view();
        view.locator.is_some() || !view.endpoints.is_empty()
    }

    /// The host that has co-signed this record.
    pub fn host(&self) -> Option<Eid> {
        self.has_host().then(|| Eid(self.field(self.signed().len() - size_of::<Eid>())))
    }

    /// The agent's signature, then its host's if it has one. All must hold.
    pub(crate) fn claims(&self, network: &Network) -> impl Iterator<Item = Claim> {
        let signed = self.signed();
        let claim = |signer, purpose, at| Claim {
            signer,
            message: network.bind(purpose, signed),
            signature: self.field(at),
        };
        let host =
            self.host().map(|host| claim(host, HOST_PURPOSE, signed.len() + SIGNATURE_BYTES));
        [claim(self.eid(), PURPOSE, signed.len())].into_iter().chain(host)
    }

    pub fn is_authentic(&self, network: &Network) -> bool {
        self.claims(network).all(|claim| claim.holds())
    }

    /// [`Record::is_authentic`] for each, in one batch.
    pub fn check_all<'a>(
        records: impl IntoIterator<Item = &'a Self>,
        network: &Network,
    ) -> Vec<bool> {
        check_groups(records.into_iter().map(|record| record.claims(network)), check_batch)
    }

    /// The expiry of a record that has been parsed before, without parsing it again.
    pub(super) fn expiry_of(bytes: &[u8]) -> Option<u64> {
        Some(u64::from_be_bytes(*bytes.get(EXPIRY_AT..)?.first_chunk()?))
    }

    /// The stamp of what may be a record, found without parsing or allocating.
    pub fn stamp_of(bytes: &[u8], network: &Network) -> Option<Stamp> {
        check_length(bytes.len()).ok()?;
        let (rest, nonce) = bytes.split_last_chunk::<NONCE_BYTES>()?;
        let signatures = 1 + usize::from(*rest.get(1)? == HAS_HOST);
        let signed = &rest[..rest.len().checked_sub(signatures * SIGNATURE_BYTES)?];
        Some(Stamp {
            agent: Eid(*signed.get(EID_AT..)?.first_chunk()?),
            challenge: Challenge::new(network, STAMP_PURPOSE, signed),
            nonce: u64::from_be_bytes(*nonce),
        })
    }

    /// The strength of the work stamp, in bits.
    pub fn work(&self, network: &Network) -> usize {
        let nonce = u64::from_be_bytes(self.field(self.0.len() - NONCE_BYTES));
        self.challenge(network).strength(nonce)
    }

    /// This record with a stamp of at least `bits`. The stamp lies outside the signature, so
    /// anyone can strengthen it for a key that is kept offline.
    #[must_use]
    pub fn stamped(self, network: &Network, bits: u8) -> Self {
        if bits == 0 || self.work(network) >= bits.into() {
            return self;
        }
        let nonce = self.challenge(network).solve(bits).to_be_bytes();
        Self([&self.0[..self.0.len() - NONCE_BYTES], &nonce].concat().into())
    }

    /// Each content has one encoding, so these bytes compare as the contents do.
    pub(crate) fn content_bytes(&self) -> &[u8] {
        let signed = self.signed();
        &signed[CONTENT_AT..signed.len() - usize::from(self.has_host()) * size_of::<Eid>()]
    }

    pub(crate) fn signed(&self) -> &[u8] {
        Self::signed_part_of(&self.0)
    }

    /// Of a record that has been parsed before. Copies that agree on this are the same to a replica.
    pub fn signed_part_of(bytes: &[u8]) -> &[u8] {
        let signatures = 1 + usize::from(bytes.get(1) == Some(&HAS_HOST));
        &bytes[..bytes.len().saturating_sub(signatures * SIGNATURE_BYTES + NONCE_BYTES)]
    }

    fn view(&self) -> ContentView<'_> {
        ContentView::read(&mut Reader::new(self.content_bytes())).expect("parse checked it")
    }

    fn challenge(&self, network: &Network) -> Challenge {
        Challenge::new(network, STAMP_PURPOSE, self.signed())
    }

    fn has_host(&self) -> bool {
        self.0[1] == HAS_HOST
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("parse checked the length")
    }
}

fn check_length(bytes: usize) -> Result<(), RecordError> {
    if bytes > Record::MAX_BYTES { Err(RecordError::TooLong(bytes)) } else { Ok(()) }
}

fn check_endpoint_count(count: usize) -> Result<(), RecordError> {
    if count > Record::MAX_ENDPOINTS { Err(RecordError::TooManyEndpoints(count)) } else { Ok(()) }
}
