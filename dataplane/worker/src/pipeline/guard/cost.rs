//! What a request takes from a bucket, in reads.

use iacp_proto::wire::MessageType;

pub const READ: u32 = 1;
/// What a STORE or evidence takes from its prefix as well, since anyone can get more tickets.
pub const UNLISTED_STORE: u32 = 50;

#[inline]
pub fn of(request: MessageType) -> u32 {
    match request {
        MessageType::GetRoster
        | MessageType::GetFilter
        | MessageType::GetChanges
        | MessageType::Store
        | MessageType::Copy
        | MessageType::ProofOfMalfeasance
        | MessageType::RevocationSubmit
        | MessageType::SlashVote
        | MessageType::PomUpdate
        | MessageType::SubmitDeed
        | MessageType::Post
        | MessageType::AskMeshline
        | MessageType::SlashCommit => 4,
        MessageType::Hello | MessageType::Repair | MessageType::GetReputation => 20,
        MessageType::Handshake
        | MessageType::Vouch
        | MessageType::Sync
        | MessageType::Leave
        | MessageType::Announce
        | MessageType::Notice
        | MessageType::Amend => 100,
        _ => READ,
    }
}
