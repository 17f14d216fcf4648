//! Who may be a node.

use std::sync::Arc;

use crate::{Eid, Identity, Key, Roster};

#[derive(Clone, Debug)]
pub enum Membership {
    Roster(Arc<Roster>),
    /// Anyone whose key is worth `key_bits`; see [`Eid::work`].
    Open {
        key_bits: u8,
    },
}

impl Membership {
    /// About a second of one core for each key.
    pub const DEFAULT_KEY_BITS: u8 = 16;

    pub fn roster(&self) -> Option<&Arc<Roster>> {
        match self {
            Self::Roster(roster) => Some(roster),
            Self::Open { .. } => None,
        }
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
        }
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
