//! Message bodies. Each says where it ends, and whatever follows is padding.
//!
//! `B` is how a message holds its bytes: borrowed on a worker, owned in a queue.

use std::net::SocketAddr;

use super::codec::put_counted;
use super::{
    Contact, Items, KeyRange, Kind, MAX_CONTACTS, Malformed, MessageType, Reader, Reason, Refusal,
    TicketId, encode_address,
};
use crate::record::Verdict;
use crate::{Eid, Key};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request<B> {
    Ping,
    FindNode(Key),
    FindValue(Kind, Key),
    Store(Kind, B),
    Handshake(B),
    /// The oldest roster from `version` on; the newest if there is none, or for zero.
    GetRoster {
        version: u32,
        offset: u32,
    },
    /// "Your copy is stale: fetch this key from the other replicas."
    Repair(Kind, Key),
    /// A ping from a node that would like a place in the routing table.
    Hello(Contact),
    /// "This is my digest of what we both should hold in this range."
    Sync {
        range: KeyRange,
        digest: u64,
    },
    /// FIND_VALUE between members: whatever is held, vouched for or not.
    Fetch(Kind, Key),
    /// STORE between members, of a record that was accepted before and may have expired since.
    Copy(Kind, B),
    /// "I am stopping: take what you lack from me."
    Leave,
    /// An [`Amendment`](crate::Amendment).
    Amend(B),
    /// "I have a new roster."
    Announce {
        roster_version: u32,
    },
}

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
}

/// Sent only once what it reports is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreAck {
    pub roster_version: u32,
    pub verdict: Verdict,
    /// The highest generation that the node now holds.
    pub generation: u64,
}

impl<B> Request<B> {
    pub fn message_type(&self) -> MessageType {
        match self {
            Self::Ping => MessageType::Ping,
            Self::FindNode(_) => MessageType::FindNode,
            Self::FindValue(..) => MessageType::FindValue,
            Self::Store(..) => MessageType::Store,
            Self::Handshake(_) => MessageType::Handshake,
            Self::GetRoster { .. } => MessageType::GetRoster,
            Self::Repair(..) => MessageType::Repair,
            Self::Hello(_) => MessageType::Hello,
            Self::Sync { .. } => MessageType::Sync,
            Self::Fetch(..) => MessageType::Fetch,
            Self::Copy(..) => MessageType::Copy,
            Self::Leave => MessageType::Leave,
            Self::Amend(_) => MessageType::Amend,
            Self::Announce { .. } => MessageType::Announce,
        }
    }
}

impl<'a, B: From<&'a [u8]>> Request<B> {
    #[inline]
    pub fn parse(message_type: MessageType, body: &'a [u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(body);
        Ok(match message_type {
            MessageType::Ping => Self::Ping,
            MessageType::FindNode => Self::FindNode(reader.key()?),
            MessageType::FindValue => Self::FindValue(Kind::read(reader)?, reader.key()?),
            MessageType::Store => Self::Store(Kind::read(reader)?, reader.counted()?.into()),
            MessageType::Handshake => Self::Handshake(reader.counted()?.into()),
            MessageType::GetRoster => {
                Self::GetRoster { version: reader.u32()?, offset: reader.u32()? }
            }
            MessageType::Repair => Self::Repair(Kind::read(reader)?, reader.key()?),
            MessageType::Hello => Self::Hello(Contact::read(reader)?),
            MessageType::Sync => {
                Self::Sync { range: KeyRange::read(reader)?, digest: reader.u64()? }
            }
            MessageType::Fetch => Self::Fetch(Kind::read(reader)?, reader.key()?),
            MessageType::Copy => Self::Copy(Kind::read(reader)?, reader.counted()?.into()),
            MessageType::Leave => Self::Leave,
            MessageType::Announce => Self::Announce { roster_version: reader.u32()? },
            MessageType::Amend => Self::Amend(reader.counted()?.into()),
            _ => return Err(Malformed),
        })
    }
}

impl<B: AsRef<[u8]>> Request<B> {
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Ping | Self::Leave => {}
            Self::FindNode(key) => out.extend(key.0),
            Self::FindValue(kind, key) | Self::Repair(kind, key) | Self::Fetch(kind, key) => {
                out.push(*kind as u8);
                out.extend(key.0);
            }
            Self::Store(kind, record) | Self::Copy(kind, record) => {
                out.push(*kind as u8);
                put_counted(out, record.as_ref());
            }
            Self::Handshake(message) | Self::Amend(message) => put_counted(out, message.as_ref()),
            Self::GetRoster { version, offset } => {
                out.extend(version.to_be_bytes());
                out.extend(offset.to_be_bytes());
            }
            Self::Sync { range, digest } => {
                range.write(out);
                out.extend(digest.to_be_bytes());
            }
            Self::Hello(contact) => contact.write(out),
            Self::Announce { roster_version } => out.extend(roster_version.to_be_bytes()),
        }
    }
}

impl<B> Reply<B> {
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
            Self::Error(_) => MessageType::Error,
        }
    }
}

impl<'a, B: From<&'a [u8]>> Reply<B> {
    pub fn parse(message_type: MessageType, body: &'a [u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(body);
        Ok(match message_type {
            MessageType::Pong => Self::Pong(Pong {
                eid: reader.eid()?,
                generation: reader.u64()?,
                roster_version: reader.u32()?,
                work_bits: reader.u8()?,
                observed: reader.address()?,
                is_catching_up: match reader.u8()? {
                    flag @ (0 | 1) => flag == 1,
                    _ => return Err(Malformed),
                },
            }),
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
            Self::Pong(pong) => {
                out.extend(pong.eid.0);
                out.extend(pong.generation.to_be_bytes());
                out.extend(pong.roster_version.to_be_bytes());
                out.push(pong.work_bits);
                out.extend(encode_address(pong.observed));
                out.push(pong.is_catching_up.into());
            }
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
            Self::Accepted => {}
            Self::Summary(summary) => put_counted(out, summary.as_ref()),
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
