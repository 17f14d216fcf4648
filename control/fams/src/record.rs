//! The Federation Metadata Record (6), kept as the octets that were signed.

use std::ops::Range;
use std::sync::Arc;

use crate::agent::{Agent, Listing};
use crate::jws::{self, PublicKey, SigningKey};
use crate::message::{Code, MAX_BODY_BYTES, Notification};
use crate::tlv::{self, Tlvs};

/// Half a BLAKE3 hash.
pub(crate) type Digest = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    Announce = 0,
    Withdraw = 1,
}

/// What tells one record of an agent from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// Seconds since the Unix epoch.
    pub timestamp: u64,
    pub ttl: u32,
    pub flag: Flag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a TLV is cut short")]
    Truncated,
    #[error("the record does not fit in a message")]
    TooLong,
    #[error("TLV {0} has a bad value")]
    BadValue(u8),
    #[error("TLV {0} is repeated")]
    Repeated(u8),
    #[error("TLV {0} is missing")]
    Missing(u8),
}

impl From<RecordError> for Notification {
    fn from(error: RecordError) -> Self {
        let is_missing = matches!(error, RecordError::Missing(_));
        if is_missing { Code::MISSING_TLV } else { Code::MALFORMED_TLV }.because(error.to_string())
    }
}

/// Well-formed, but not yet known to be authentic. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    bytes: Arc<[u8]>,
    version: Version,
    may_be_relayed: bool,
    /// The whole Signature TLV.
    signature: Range<u16>,
}

impl Record {
    /// The Signature TLV goes last.
    ///
    /// # Panics
    /// If `agent` has no id, type or endpoint, or is too large. [`Agent::check`] rules that out.
    pub fn sign(agent: &Agent, origin: &str, version: Version, key: &SigningKey) -> Self {
        let (mut bytes, mut labels) = (Vec::new(), Vec::new());
        agent.capabilities.iter().for_each(|it| tlv::put_prefixed(&mut labels, it.as_bytes()));
        let mut put = |kind, value: &[u8]| tlv::put(&mut bytes, kind, value);
        put(tlv::ENTITY_IDENTIFIER, agent.id.as_bytes());
        put(tlv::ENTITY_TYPE, agent.kind.as_bytes());
        agent.endpoints.iter().for_each(|uri| put(tlv::ENDPOINT, uri.as_bytes()));
        put(tlv::ORIGIN_GW_ID, origin.as_bytes());
        put(tlv::PUBLICATION_TIMESTAMP, &version.timestamp.to_be_bytes());
        put(tlv::TTL, &version.ttl.to_be_bytes());
        put(tlv::CAPABILITY_SUMMARY, &labels);
        put(tlv::RECORD_FLAG, &[version.flag as u8]);
        agent.authentication.iter().for_each(|it| put(tlv::AUTHENTICATION_HINT, it.as_bytes()));
        agent.trust_reference.iter().for_each(|uri| put(tlv::TRUST_REFERENCE, uri.as_bytes()));
        agent.provenance.iter().for_each(|it| put(tlv::PROVENANCE, it.as_bytes()));
        agent.card_uri.iter().for_each(|uri| put(tlv::CAPABILITY_CARD_URI, uri.as_bytes()));
        put(tlv::REDISTRIBUTION_SCOPE, &[agent.relay.into()]);
        let jws = key.sign(origin, &bytes);
        tlv::put(&mut bytes, tlv::SIGNATURE, jws.as_bytes());
        Self::parse(&bytes).expect("the agent has been checked")
    }

    /// Takes the first record off a FULL_SYNC's payload. Nothing delimits them, but the JWS
    /// payload is as long as all the other TLVs, wherever the signature stands among them.
    pub fn take(bytes: &mut &[u8]) -> Result<Self, RecordError> {
        let mut tlvs = Tlvs(bytes);
        let Some((_, jws)) = tlvs.find(|tlv| tlv.0 == tlv::SIGNATURE) else {
            let is_whole = tlvs.0.is_empty();
            return Err(if is_whole {
                RecordError::Missing(tlv::SIGNATURE)
            } else {
                RecordError::Truncated
            });
        };
        let signature_end = bytes.len() - tlvs.0.len();
        let claimed = jws::payload_bytes(jws).map(|signed| signed + tlv::HEADER_BYTES + jws.len());
        // A length that cannot be right is left for the signature check to refuse.
        let fits =
            |&end: &usize| bytes.get(signature_end..end).is_some_and(|it| Tlvs(it).are_whole());
        let (record, rest) = bytes.split_at(claimed.filter(fits).unwrap_or(signature_end));
        *bytes = rest;
        Self::parse(record)
    }

    /// `bytes` are exactly one record.
    pub fn parse(bytes: &[u8]) -> Result<Self, RecordError> {
        let length = bytes.len();
        if length > MAX_BODY_BYTES {
            return Err(RecordError::TooLong);
        }
        let mut version = Version { timestamp: 0, ttl: 0, flag: Flag::Announce };
        let (mut may_be_relayed, mut signature) = (false, 0..0);
        let (mut tlvs, mut seen) = (Tlvs(bytes), [false; 256]);
        while let Some((kind, value)) = tlvs.next() {
            let bad = RecordError::BadValue(kind);
            match (kind, value) {
                (tlv::ENTITY_IDENTIFIER..=tlv::ORIGIN_GW_ID, _) => {
                    str::from_utf8(value).ok().filter(|text| !text.is_empty()).ok_or(bad)?;
                }
                (tlv::PUBLICATION_TIMESTAMP, _) => {
                    version.timestamp = u64::from_be_bytes(value.try_into().or(Err(bad))?);
                }
                (tlv::TTL, _) => version.ttl = u32::from_be_bytes(value.try_into().or(Err(bad))?),
                (tlv::CAPABILITY_SUMMARY, mut labels) => {
                    while !labels.is_empty() {
                        str::from_utf8(tlv::take_prefixed(&mut labels).ok_or(bad)?).or(Err(bad))?;
                    }
                }
                (tlv::RECORD_FLAG, [0]) => {}
                (tlv::RECORD_FLAG, [1]) => version.flag = Flag::Withdraw,
                (tlv::SIGNATURE, _) => {
                    let end = length - tlvs.0.len();
                    signature = (end - value.len() - tlv::HEADER_BYTES) as u16..end as u16;
                }
                (tlv::REDISTRIBUTION_SCOPE, [scope]) => may_be_relayed = *scope == 1,
                (tlv::RECORD_FLAG | tlv::REDISTRIBUTION_SCOPE, _) => return Err(bad),
                // Nothing depends on the other optional TLVs, and unknown ones are no error (6.1).
                _ => continue,
            }
            if std::mem::replace(&mut seen[usize::from(kind)], true) && kind != tlv::ENDPOINT {
                return Err(RecordError::Repeated(kind));
            }
        }
        if !tlvs.0.is_empty() {
            return Err(RecordError::Truncated);
        }
        match (tlv::ENTITY_IDENTIFIER..=tlv::SIGNATURE).find(|&kind| !seen[usize::from(kind)]) {
            Some(kind) => Err(RecordError::Missing(kind)),
            None => Ok(Self { bytes: bytes.into(), version, may_be_relayed, signature }),
        }
    }

    /// 6.3: the JWS is `key`'s, and its payload is exactly the other TLVs.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let [before, signature, after] = self.around_signature();
        key.open(&signature[tlv::HEADER_BYTES..])
            .is_some_and(|payload| payload.strip_prefix(before) == Some(after))
    }

    fn around_signature(&self) -> [&[u8]; 3] {
        let (rest, after) = self.bytes.split_at(self.signature.end.into());
        let (before, signature) = rest.split_at(self.signature.start.into());
        [before, signature, after]
    }

    /// Of the signed content, since ECDSA signs the same content differently each time.
    pub(crate) fn digest(&self) -> Digest {
        let [before, _, after] = self.around_signature();
        digest(&[before, after])
    }

    pub(crate) fn key(&self) -> Digest {
        key_of(self.origin(), self.id())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn may_be_relayed(&self) -> bool {
        self.may_be_relayed
    }

    pub fn id(&self) -> &str {
        self.texts(tlv::ENTITY_IDENTIFIER).next().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.texts(tlv::ENTITY_TYPE).next().unwrap_or_default()
    }

    pub fn origin(&self) -> &str {
        self.texts(tlv::ORIGIN_GW_ID).next().unwrap_or_default()
    }

    pub fn capabilities(&self) -> impl Iterator<Item = &str> {
        let mut labels = self.values(tlv::CAPABILITY_SUMMARY).next().unwrap_or_default();
        std::iter::from_fn(move || str::from_utf8(tlv::take_prefixed(&mut labels)?).ok())
    }

    fn values(&self, kind: u8) -> impl Iterator<Item = &[u8]> {
        Tlvs(&self.bytes).filter(move |tlv| tlv.0 == kind).map(|tlv| tlv.1)
    }

    fn texts(&self, kind: u8) -> impl Iterator<Item = &str> {
        self.values(kind).filter_map(|value| str::from_utf8(value).ok())
    }

    pub fn agent(&self) -> Agent {
        let all = |kind| self.texts(kind).map(str::to_owned);
        Agent {
            id: self.id().to_owned(),
            kind: self.kind().to_owned(),
            endpoints: all(tlv::ENDPOINT).collect(),
            capabilities: self.capabilities().map(str::to_owned).collect(),
            authentication: all(tlv::AUTHENTICATION_HINT).collect(),
            trust_reference: all(tlv::TRUST_REFERENCE).next(),
            provenance: all(tlv::PROVENANCE).next(),
            card_uri: all(tlv::CAPABILITY_CARD_URI).next(),
            relay: self.may_be_relayed,
            eid: None,
        }
    }

    pub(crate) fn listing(&self, expires: u64) -> Listing {
        let (origin, published) = (self.origin().to_owned(), self.version.timestamp);
        Listing { agent: self.agent(), origin, published, expires }
    }
}

/// Stands for the pair that identifies a record (7.3).
pub(crate) fn key_of(origin: &str, id: &str) -> Digest {
    digest(&[&(origin.len() as u32).to_be_bytes(), origin.as_bytes(), id.as_bytes()])
}

fn digest(parts: &[&[u8]]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part));
    *hasher.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes")
}
