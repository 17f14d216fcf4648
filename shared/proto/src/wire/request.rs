//! The bodies of requests. Each says where it ends, and whatever follows is padding.
//!
//! `B` is how a message holds its bytes: borrowed on a worker, owned in a queue.

use super::{Contact, KeyRange, Kind, Malformed, MessageType, Reader, put_counted};
use crate::trust::EvidenceKind;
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
    /// A [`Filing`](crate::trust::Filing) that asks for a vote.
    Submit(B),
    /// A certified [`Entry`](crate::trust::Entry).
    Commit(B),
    /// A part of the node's revocation filter.
    GetFilter {
        offset: u32,
    },
    /// "This key's standing has changed, and that may matter to you."
    Notice(Eid),
    GetReputation(Eid),
    /// A page of the node's log of changed keys.
    GetChanges {
        position: u64,
    },
    /// A [`Deed`](crate::names::Deed): a claim to decide, or a grant to endorse.
    SubmitDeed(B),
    /// A [`Line`](crate::names::Line).
    Post(B),
    /// A [`Message`](crate::names::Message) between the members of a quorum.
    Deliberate(B),
    /// A [`Question`](crate::routes::Question).
    AskMeshline(B),
    /// "How are you?", between members.
    GetHealth,
    /// "Which wallet and which key are behind your NodeID?"
    GetCredential,
    /// "Is this [`Credential`](crate::lagrix::Credential) an active super-node's?"
    Vouch(B),
}

impl<B: AsRef<[u8]>> Request<B> {
    pub fn message_type(&self) -> MessageType {
        let kind_of = |bytes: &B| EvidenceKind::from_repr(*bytes.as_ref().first()?);
        match self {
            Self::Submit(filing) => match kind_of(filing) {
                Some(EvidenceKind::Offence) => MessageType::ProofOfMalfeasance,
                Some(EvidenceKind::Slash) => MessageType::SlashVote,
                _ => MessageType::RevocationSubmit,
            },
            Self::Commit(entry) if kind_of(entry) == Some(EvidenceKind::Slash) => {
                MessageType::SlashCommit
            }
            Self::Commit(_) => MessageType::PomUpdate,
            Self::GetFilter { .. } => MessageType::GetFilter,
            Self::GetChanges { .. } => MessageType::GetChanges,
            Self::Notice(_) => MessageType::Notice,
            Self::GetReputation(_) => MessageType::GetReputation,
            Self::SubmitDeed(_) => MessageType::SubmitDeed,
            Self::Post(_) => MessageType::Post,
            Self::Deliberate(_) => MessageType::Deliberate,
            Self::AskMeshline(_) => MessageType::AskMeshline,
            Self::GetHealth => MessageType::GetHealth,
            Self::GetCredential => MessageType::GetCredential,
            Self::Vouch(_) => MessageType::Vouch,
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
            MessageType::GetHealth => Self::GetHealth,
            MessageType::Leave => Self::Leave,
            MessageType::Announce => Self::Announce { roster_version: reader.u32()? },
            MessageType::Amend => Self::Amend(reader.counted()?.into()),
            MessageType::ProofOfMalfeasance
            | MessageType::RevocationSubmit
            | MessageType::SlashVote => Self::Submit(reader.counted()?.into()),
            MessageType::PomUpdate | MessageType::SlashCommit => {
                Self::Commit(reader.counted()?.into())
            }
            MessageType::GetFilter => Self::GetFilter { offset: reader.u32()? },
            MessageType::SubmitDeed => Self::SubmitDeed(reader.counted()?.into()),
            MessageType::Post => Self::Post(reader.counted()?.into()),
            MessageType::Deliberate => Self::Deliberate(reader.counted()?.into()),
            MessageType::GetChanges => Self::GetChanges { position: reader.u64()? },
            MessageType::AskMeshline => Self::AskMeshline(reader.counted()?.into()),
            MessageType::Notice => Self::Notice(reader.eid()?),
            MessageType::GetReputation => Self::GetReputation(reader.eid()?),
            MessageType::GetCredential => Self::GetCredential,
            MessageType::Vouch => Self::Vouch(reader.counted()?.into()),
            _ => return Err(Malformed),
        })
    }
}

impl<B: AsRef<[u8]>> Request<B> {
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Ping | Self::Leave | Self::GetCredential | Self::GetHealth => {}
            Self::FindNode(key) => out.extend(key.0),
            Self::FindValue(kind, key) | Self::Repair(kind, key) | Self::Fetch(kind, key) => {
                out.push(*kind as u8);
                out.extend(key.0);
            }
            Self::Store(kind, record) | Self::Copy(kind, record) => {
                out.push(*kind as u8);
                put_counted(out, record.as_ref());
            }
            Self::Handshake(message)
            | Self::Amend(message)
            | Self::Submit(message)
            | Self::Commit(message)
            | Self::SubmitDeed(message)
            | Self::Post(message)
            | Self::AskMeshline(message)
            | Self::Vouch(message)
            | Self::Deliberate(message) => put_counted(out, message.as_ref()),
            Self::GetFilter { offset } => out.extend(offset.to_be_bytes()),
            Self::GetChanges { position } => out.extend(position.to_be_bytes()),
            Self::Notice(eid) | Self::GetReputation(eid) => out.extend(eid.0),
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
