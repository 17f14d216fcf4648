//! Who may be a node.

use std::sync::Arc;

use crate::lagrix::SuperNodes;
use crate::{Eid, Identity, Key, Roster};

#[derive(Clone, Debug)]
pub enum Membership {
    Roster(Arc<Roster>),
    /// Anyone whose key is worth `key_bits`; see [`Eid::work`].
    Open {
        key_bits: u8,
    },
    /// The wallets that a registry contract calls active. In all else it is an open overlay.
    Evm(Arc<SuperNodes>),
}

/// How a node's place in the key space follows from the name in its contact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeIds {
    /// The name is an EID.
    #[default]
    Hashed,
    /// The name is a Lagrix NodeID, which is a hash already.
    Direct,
}

impl NodeIds {
    pub fn of(self, node: &Eid) -> Key {
        match self {
            Self::Hashed => node.key(),
            Self::Direct => Key(node.0),
        }
    }
}

impl Membership {
    /// About a second of one core for each key.
    pub const DEFAULT_KEY_BITS: u8 = 16;

    pub fn roster(&self) -> Option<&Arc<Roster>> {
        match self {
            Self::Roster(roster) => Some(roster),
            Self::Open { .. } | Self::Evm(_) => None,
        }
    }

    #[inline]
    pub fn super_nodes(&self) -> Option<&Arc<SuperNodes>> {
        match self {
            Self::Evm(book) => Some(book),
            Self::Roster(_) | Self::Open { .. } => None,
        }
    }

    pub fn ids(&self) -> NodeIds {
        self.super_nodes().map_or(NodeIds::Hashed, |_| NodeIds::Direct)
    }

    /// The name in the contact of this process's node, whose key is `own`.
    pub fn own_name(&self, own: Eid) -> Eid {
        self.super_nodes().and_then(|book| book.own_id()).unwrap_or(own)
    }

    /// The key with which `node` signs and shakes hands, if it is known.
    pub fn key_of(&self, node: &Eid) -> Option<Eid> {
        let Some(book) = self.super_nodes() else { return Some(*node) };
        book.credential_of(node).map(|credential| credential.node_key)
    }

    pub fn is_open(&self) -> bool {
        self.roster().is_none()
    }

    /// The roster's version. An open overlay has none, and says zero.
    #[inline]
    pub fn version(&self) -> u32 {
        self.roster().map_or(0, |roster| roster.version())
    }

    pub fn admits(&self, node: &Eid) -> bool {
        match self {
            Self::Roster(roster) => roster.member(node).is_some(),
            Self::Open { key_bits } => node.work() >= usize::from(*key_bits),
            Self::Evm(book) => book.is_active(node),
        }
    }

    /// Whether `node` is worth calling. Only a call shows whether an unknown wallet is admitted.
    pub fn may_admit(&self, node: &Eid) -> bool {
        self.super_nodes().map_or_else(|| self.admits(node), |book| !book.is_refused(node))
    }

    /// The only keys that may submit records, if there are any.
    pub fn publishers(&self) -> &[Eid] {
        self.roster().map_or(&[], |roster| roster.publishers())
    }

    pub fn lists_publisher(&self, submitter: Option<&Eid>) -> bool {
        self.roster().is_some_and(|roster| roster.lists_publisher(submitter))
    }
}

impl Eid {
    /// What this key is worth as a node's, in bits. The key is its own stamp, so a contact needs no
    /// field for one, and each try at a chosen place in the key space costs the whole work again.
    pub fn work(&self) -> usize {
        const LABEL: &[u8; 16] = b"iacp/1 node key\0";
        Key::of(&std::array::from_fn::<u8, 48, _>(
            |i| if i < 16 { LABEL[i] } else { self.0[i - 16] },
        ))
        .leading_zeros()
    }
}

impl Identity {
    /// A new key worth `bits`, after about 2^`bits` tries.
    pub fn generate_worth(bits: u8, rng: &mut impl rand::CryptoRng) -> Self {
        let mut keys = std::iter::repeat_with(|| Self::from_seed(rand::RngExt::random(rng)));
        keys.find(|key| key.eid().work() >= bits.into()).expect("it is endless")
    }
}
