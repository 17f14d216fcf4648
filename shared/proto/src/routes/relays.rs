//! What a node knows about relays, and how a client asks for it.

use std::sync::Arc;

use iacp_meshline::{Checker, RelayId, ScriptHash};

use crate::wire::{Malformed, Reason};

/// Why a relay's routes do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, thiserror::Error)]
#[repr(u8)]
pub enum Unusable {
    #[error("{}", Reason::RelayUnknown)]
    Unknown = 1,
    #[error("{}", Reason::RelayInactive)]
    Inactive = 2,
    #[error("{}", Reason::NoDescriptor)]
    NoDescriptor = 3,
}

impl From<Unusable> for Reason {
    fn from(unusable: Unusable) -> Self {
        match unusable {
            Unusable::Unknown => Self::RelayUnknown,
            Unusable::Inactive => Self::RelayInactive,
            Unusable::NoDescriptor => Self::NoDescriptor,
        }
    }
}

/// The key from the current descriptor of an active relay.
pub type Relay = Result<Arc<Checker>, Unusable>;

/// No call blocks. `None` means that it is not known now, and may be a moment later.
pub trait Relays: Send + Sync {
    fn look_up(&self, relay: RelayId, now_s: u64) -> Option<Relay>;

    /// With any status.
    fn is_registered(&self, relay: RelayId) -> Option<bool>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// The answer is the node's context.
    Context,
    /// The answer is one byte: zero, or an [`Unusable`].
    Relay(RelayId),
}

impl Question {
    pub fn encode(&self) -> &[u8] {
        match self {
            Self::Context => &[],
            Self::Relay(relay) => &relay.0,
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        match bytes {
            [] => Ok(Self::Context),
            _ => Ok(Self::Relay(ScriptHash(bytes.try_into().map_err(|_| Malformed)?))),
        }
    }
}
