//! What a node and a gateway say to each other on the local socket.

use std::net::SocketAddr;

use iacp_proto::Eid;

#[cfg(unix)]
pub use self::link::Link;
use crate::{Data, Grant, Portable, Reason, byte_field, records};

#[cfg(unix)]
mod link;

pub const VERSION: u8 = 1;

/// Why a session has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Cause {
    Caller = 1,
    Gateway = 2,
    Idle = 3,
    /// A party's key is revoked, slashed or disgraced.
    Barred = 4,
    Denied = 5,
    /// Its sequence numbers have run out.
    Exhausted = 6,
    Moved = 7,
}

byte_field!(Cause);

records! {
    /// From the node.
    pub enum Event<'a> {
        Hello = 0x01 { version: u8, node: Eid, network: &'a [u8] },
        Registered = 0x02 { agent: Eid },
        Refused = 0x03 { agent: Eid, reason: Reason },
        /// `caller` has proven its key. `addressed` differs from `agent` in a forwarded session.
        Opened = 0x04 { session: u64, agent: Eid, caller: Eid, addressed: Eid, address: SocketAddr },
        Message = 0x05 { session: u64, flags: u8, data: Data<'a> },
        Closed = 0x06 { session: u64, cause: Cause },
        /// No more messages come for the agent. Save its state, and answer with `Paused`.
        Pause = 0x07 { agent: Eid },
        /// The move has failed, and the agent stays.
        Resume = 0x08 { agent: Eid },
        /// The agent and all its sessions have gone to another host.
        Moved = 0x09 { agent: Eid },
        Synced = 0x0A {},
        Exported = 0x0B { session: Portable },
        /// Follows the last `Exported`. `ticket` is empty unless the agent has moved already.
        Frozen = 0x0C { agent: Eid, ticket: &'a [u8] },
    }
}

records! {
    /// To the node.
    pub enum Command<'a> {
        /// Again before the grant expires. `name` may be empty; its namespace sets the deny time.
        Register = 0x81 { grant: Grant, name: &'a [u8] },
        Unregister = 0x82 { agent: Eid },
        Send = 0x83 { session: u64, data: Data<'a> },
        /// Ends a session and tells the caller.
        Close = 0x84 { session: u64 },
        /// Ends all the caller's sessions in silence, and shuts it out for a time.
        Deny = 0x85 { session: u64 },
        Paused = 0x86 { agent: Eid },
        /// Asks for a `Synced`, which shows that all earlier commands have been taken.
        Sync = 0x87 {},
        /// Begins a move, which is undone if this connection ends before `Move`.
        Freeze = 0x88 { agent: Eid },
        Move = 0x89 { agent: Eid, ticket: &'a [u8] },
        /// Makes room for an agent that is arriving.
        Adopt = 0x8A { agent: Eid },
        /// Never import one export twice: both copies would use the same sequence numbers.
        Import = 0x8B { session: Portable },
    }
}
