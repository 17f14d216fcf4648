//! The bodies of replies, under the same rules as those of requests.

use std::net::SocketAddr;

use super::{
    Changes, Contact, Health, Items, MAX_CONTACTS, Malformed, MessageType, Reader, Reason, Refusal,
    TicketId, encode_address, flag, put_counted,
};
use crate::Eid;
use crate::record::Verdict;
use crate::signature::Signature;

const CATCHING_UP: u8 = 0x01;
const CLOCK_UNSYNCHRONISED: u8 = 0x02;
const HAS_CLOCK: u8 = 0x04;
const HAS_WALLET: u8 = 0x08;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply<B> {
    Pong(Pong),
    /// Whole contacts; see [`Contact::list`].
    Nodes(B),
    /// `items` is an [`Items`] list.
    Value {
        roster_version: u32,
        items: B,
    },
    StoreAck(StoreAck),
    Ticket {
        id: TicketId,
        noise: B,
    },
    Roster {
        version: u32,
        total_bytes: u32,
        chunk: B,
    },
    Accepted,
    /// A [`Summary`](super::Summary).
    Summary(B),
    /// A [`Ballot`](crate::trust::Ballot), sent only once the evidence is on disk.
    Ballot {
        roster_version: u32,
        ballot: B,
    },
    /// The answer to a replay: the [`Entry`](crate::trust::Entry) that is certified already.
    Certified {
        roster_version: u32,
        entry: B,
    },
    /// The entry or line is on disk, and this is now the ledger's Merkle root or the page's digest.
    LedgerAck {
        roster_version: u32,
        root: [u8; 32],
    },
    /// `salt` changes with each rebuild of the filter.
    Filter {
        salt: u64,
        total_bytes: u32,
        chunk: B,
    },
    Changes(Changes<B>),
    /// In ten-thousandths.
    Reputation(u16),
    Endorsement {
        roster_version: u32,
        signature: Signature,
    },
    /// The answer to a [`Question`](crate::routes::Question).
    Meshline(B),
    Health(Health),
    /// A [`Credential`](crate::lagrix::Credential).
    Credential(B),
    Error(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pong {
    pub eid: Eid,
    pub generation: u64,
    pub roster_version: u32,
    /// The strength of work stamp that the node asks for.
    pub work_bits: u8,
    /// The sender's address, as the node saw it.
    pub observed: SocketAddr,
    /// Whether there are keys that it should hold and cannot vouch for yet.
    pub is_catching_up: bool,
    /// The draft's CLOCK_UNSYNCHRONIZED: it routes and serves, and does not vote.
    pub is_clock_unsynchronised: bool,
    /// Its wall clock, in the answer to a HELLO.
    pub unix_ms: Option<u64>,
    /// The overlay admits by a registry, and `eid` is a NodeID.
    pub has_wallet: bool,
}

impl Pong {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (eid, generation, roster_version) = (reader.eid()?, reader.u64()?, reader.u32()?);
        let (work_bits, observed, flags) = (reader.u8()?, reader.address()?, reader.u8()?);
        if flags & !(CATCHING_UP | CLOCK_UNSYNCHRONISED | HAS_CLOCK | HAS_WALLET) != 0 {
            return Err(Malformed);
        }
        Ok(Self {
            eid,
            generation,
            roster_version,
            work_bits,
            observed,
            is_catching_up: flags & CATCHING_UP != 0,
            is_clock_unsynchronised: flags & CLOCK_UNSYNCHRONISED != 0,
            has_wallet: flags & HAS_WALLET != 0,
            unix_ms: (flags & HAS_CLOCK != 0).then(|| reader.u64()).transpose()?,
        })
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.eid.0);
        out.extend(self.generation.to_be_bytes());
        out.extend(self.roster_version.to_be_bytes());
        out.push(self.work_bits);
        out.extend(encode_address(self.observed));
        out.push(
            flag(self.is_catching_up, CATCHING_UP)
                | flag(self.is_clock_unsynchronised, CLOCK_UNSYNCHRONISED)
                | flag(self.has_wallet, HAS_WALLET)
                | flag(self.unix_ms.is_some(), HAS_CLOCK),
        );
        if let Some(unix_ms) = self.unix_ms {
            out.extend(unix_ms.to_be_bytes());
        }
    }
}

/// Sent only once what it reports is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreAck {
    pub roster_version: u32,
    pub verdict: Verdict,
    /// The highest generation that the node now holds.
    pub generation: u64,
}

impl<B> Reply<B> {
    /// For an answer that counts only under one roster.
    pub fn roster_version(&self) -> Option<u32> {
        match *self {
            Self::Value { roster_version, .. }
            | Self::StoreAck(StoreAck { roster_version, .. })
            | Self::Ballot { roster_version, .. }
            | Self::Certified { roster_version, .. }
            | Self::Endorsement { roster_version, .. }
            | Self::LedgerAck { roster_version, .. } => Some(roster_version),
            _ => None,
        }
    }

    pub fn message_type(&self) -> MessageType {
        match self {
            Self::Pong(_) => MessageType::Pong,
            Self::Nodes(_) => MessageType::Nodes,
            Self::Value { .. } => MessageType::Value,
            Self::StoreAck(_) => MessageType::StoreAck,
            Self::Ticket { .. } => MessageType::Ticket,
            Self::Roster { .. } => MessageType::Roster,
            Self::Accepted => MessageType::Accepted,
            Self::Summary(_) => MessageType::Summary,
            Self::Ballot { .. } => MessageType::Ballot,
            Self::Certified { .. } => MessageType::Certified,
            Self::LedgerAck { .. } => MessageType::PomAck,
            Self::Filter { .. } => MessageType::Filter,
            Self::Changes(_) => MessageType::Changes,
            Self::Reputation(_) => MessageType::Reputation,
            Self::Endorsement { .. } => MessageType::Endorsement,
            Self::Meshline(_) => MessageType::Meshline,
            Self::Health(_) => MessageType::Health,
            Self::Credential(_) => MessageType::Credential,
            Self::Error(_) => MessageType::Error,
        }
    }
}

impl<'a, B: From<&'a [u8]>> Reply<B> {
    pub fn parse(message_type: MessageType, body: &'a [u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(body);
        Ok(match message_type {
            MessageType::Pong => Self::Pong(Pong::read(reader)?),
            MessageType::Nodes => match usize::from(reader.u8()?) {
                count @ ..=MAX_CONTACTS => {
                    Self::Nodes(reader.bytes(count * Contact::BYTES)?.into())
                }
                _ => return Err(Malformed),
            },
            MessageType::Value => Self::Value {
                roster_version: reader.u32()?,
                items: Items::read(reader)?.as_bytes().into(),
            },
            MessageType::StoreAck => Self::StoreAck(StoreAck {
                roster_version: reader.u32()?,
                verdict: Verdict::from_repr(reader.u8()?).ok_or(Malformed)?,
                generation: reader.u64()?,
            }),
            MessageType::Ticket => {
                Self::Ticket { id: TicketId(reader.u64()?), noise: reader.counted()?.into() }
            }
            MessageType::Roster => Self::Roster {
                version: reader.u32()?,
                total_bytes: reader.u32()?,
                chunk: reader.counted()?.into(),
            },
            MessageType::Accepted => Self::Accepted,
            MessageType::Summary => Self::Summary(reader.counted()?.into()),
            MessageType::Ballot => {
                Self::Ballot { roster_version: reader.u32()?, ballot: reader.counted()?.into() }
            }
            MessageType::Certified => {
                Self::Certified { roster_version: reader.u32()?, entry: reader.counted()?.into() }
            }
            MessageType::PomAck => {
                Self::LedgerAck { roster_version: reader.u32()?, root: reader.array()? }
            }
            MessageType::Filter => Self::Filter {
                salt: reader.u64()?,
                total_bytes: reader.u32()?,
                chunk: reader.counted()?.into(),
            },
            MessageType::Endorsement => {
                Self::Endorsement { roster_version: reader.u32()?, signature: reader.array()? }
            }
            MessageType::Changes => Self::Changes(Changes::read(reader)?),
            MessageType::Meshline => Self::Meshline(reader.counted()?.into()),
            MessageType::Reputation => Self::Reputation(reader.u16()?),
            MessageType::Health => Self::Health(Health::read(reader)?),
            MessageType::Credential => Self::Credential(reader.counted()?.into()),
            MessageType::Error => Self::Error(Refusal {
                reason: Reason::from_repr(reader.u8()?).ok_or(Malformed)?,
                detail: reader.u16()?,
            }),
            _ => return Err(Malformed),
        })
    }
}

impl<B: AsRef<[u8]>> Reply<B> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Pong(pong) => pong.write(out),
            Self::Nodes(contacts) => {
                out.push((contacts.as_ref().len() / Contact::BYTES) as u8);
                out.extend_from_slice(contacts.as_ref());
            }
            Self::Value { roster_version, items } => {
                out.extend(roster_version.to_be_bytes());
                out.extend_from_slice(items.as_ref());
            }
            Self::StoreAck(ack) => {
                out.extend(ack.roster_version.to_be_bytes());
                out.push(ack.verdict as u8);
                out.extend(ack.generation.to_be_bytes());
            }
            Self::Ticket { id, noise } => {
                out.extend(id.0.to_be_bytes());
                put_counted(out, noise.as_ref());
            }
            Self::Roster { version, total_bytes, chunk } => {
                out.extend(version.to_be_bytes());
                out.extend(total_bytes.to_be_bytes());
                put_counted(out, chunk.as_ref());
            }
            Self::Health(health) => health.write(out),
            Self::Accepted => {}
            Self::Ballot { roster_version, ballot: bytes }
            | Self::Certified { roster_version, entry: bytes } => {
                out.extend(roster_version.to_be_bytes());
                put_counted(out, bytes.as_ref());
            }
            Self::LedgerAck { roster_version, root } => {
                out.extend(roster_version.to_be_bytes());
                out.extend(root);
            }
            Self::Filter { salt, total_bytes, chunk } => {
                out.extend(salt.to_be_bytes());
                out.extend(total_bytes.to_be_bytes());
                put_counted(out, chunk.as_ref());
            }
            Self::Endorsement { roster_version, signature } => {
                out.extend(roster_version.to_be_bytes());
                out.extend(signature);
            }
            Self::Changes(changes) => changes.write(out),
            Self::Reputation(score) => out.extend(score.to_be_bytes()),
            Self::Summary(bytes) | Self::Meshline(bytes) | Self::Credential(bytes) => {
                put_counted(out, bytes.as_ref())
            }
            Self::Error(refusal) => {
                out.push(refusal.reason as u8);
                out.extend(refusal.detail.to_be_bytes());
            }
        }
    }
}

impl<B> From<Reason> for Reply<B> {
    fn from(reason: Reason) -> Self {
        Self::Error(reason.into())
    }
}
