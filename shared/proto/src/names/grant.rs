//! What a curator signs: a delegation of a subtree, or a binding of one name to an agent.

use std::ops::Range;
use std::sync::Arc;

use super::Name;
use crate::record::stamp::Challenge;
use crate::signature::{Claim, Signature};
use crate::wire::{Malformed, Reader};
use crate::{Eid, Identity, Network};

const PURPOSE: &str = "grant";
const STAMP_PURPOSE: &str = "grant stamp";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    strum::Display,
    strum::FromRepr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Role {
    Delegation = 0xA1,
    Binding = 0xA2,
}

/// What a grant says. Two of one signer, role, name and generation conflict if the rest differs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GrantDraft {
    pub role: Role,
    /// For a delegation this is its path limit: the name and all that is below it.
    pub name: Name,
    /// `None` withdraws or unbinds.
    pub to: Option<Eid>,
    /// In Unix milliseconds.
    pub window: Range<u64>,
}

impl GrantDraft {
    pub fn binding(name: Name, to: Option<Eid>) -> Self {
        Self { role: Role::Binding, name, to, window: 0..u64::MAX }
    }

    pub fn delegation(name: Name, to: Eid, window: Range<u64>) -> Self {
        Self { role: Role::Delegation, name, to: Some(to), window }
    }

    pub fn withdrawal(name: Name) -> Self {
        Self { role: Role::Delegation, ..Self::binding(name, None) }
    }

    /// Signs exactly what it is given, with no work stamp yet. Take generations from a journal.
    pub fn sign(
        self,
        network: &Network,
        curator: &Identity,
        generation: u64,
        signed_ms: u64,
    ) -> Grant {
        let signer = curator.eid();
        let mut fields =
            Fields { draft: self, signer, generation, signed_ms, signature: [0; 64], nonce: 0 };
        fields.signature = curator.sign(&network.bind(PURPOSE, &fields.signed()));
        Grant(Arc::new(fields))
    }
}

/// A well-formed, signed [`GrantDraft`]. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant(Arc<Fields>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Fields {
    draft: GrantDraft,
    signer: Eid,
    generation: u64,
    signed_ms: u64,
    signature: Signature,
    nonce: u64,
}

impl Fields {
    fn signed(&self) -> Vec<u8> {
        let GrantDraft { role, name, to, window } = &self.draft;
        let mut bytes = vec![*role as u8];
        name.write(&mut bytes);
        bytes.extend(self.signer.0);
        bytes.extend(self.generation.to_be_bytes());
        bytes.extend(to.unwrap_or(Eid::NOBODY).0);
        bytes.extend(
            [window.start, window.end, self.signed_ms].into_iter().flat_map(u64::to_be_bytes),
        );
        bytes
    }
}

impl Grant {
    pub fn says(&self) -> &GrantDraft {
        &self.0.draft
    }

    pub fn name(&self) -> &Name {
        &self.0.draft.name
    }

    pub fn role(&self) -> Role {
        self.0.draft.role
    }

    pub fn signer(&self) -> Eid {
        self.0.signer
    }

    pub fn generation(&self) -> u64 {
        self.0.generation
    }

    /// By the signer's word, in Unix milliseconds. No rule depends on it.
    pub fn signed_ms(&self) -> u64 {
        self.0.signed_ms
    }

    pub fn is_authentic(&self, network: &Network) -> bool {
        self.claim(network).holds()
    }

    pub fn work(&self, network: &Network) -> usize {
        self.challenge(network).strength(self.0.nonce)
    }

    /// This grant with a stamp of at least `bits`, which lies outside the signature.
    #[must_use]
    pub fn stamped(self, network: &Network, bits: u8) -> Self {
        if self.work(network) >= bits.into() {
            return self;
        }
        let nonce = self.challenge(network).solve(bits);
        Self(Arc::new(Fields { nonce, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// The fields on which two grants can contradict each other.
    pub(crate) fn meaning(&self) -> (Option<Eid>, u64, u64) {
        let GrantDraft { to, window, .. } = self.says();
        (*to, window.start, window.end)
    }

    pub(crate) fn signed(&self) -> Vec<u8> {
        self.0.signed()
    }

    pub fn claim(&self, network: &Network) -> Claim {
        let message = network.bind(PURPOSE, &self.signed());
        Claim { signer: self.signer(), message, signature: self.0.signature }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.signed());
        out.extend(self.0.signature);
        out.extend(self.0.nonce.to_be_bytes());
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (role, name) = (Role::from_repr(reader.u8()?).ok_or(Malformed)?, Name::read(reader)?);
        let (signer, generation) = (reader.eid()?, reader.u64()?);
        let to = Some(reader.eid()?).filter(|to| *to != Eid::NOBODY);
        let draft = GrantDraft { role, name, to, window: reader.u64()?..reader.u64()? };
        let (signed_ms, signature, nonce) = (reader.u64()?, reader.array()?, reader.u64()?);
        Ok(Self(Arc::new(Fields { draft, signer, generation, signed_ms, signature, nonce })))
    }

    fn challenge(&self, network: &Network) -> Challenge {
        Challenge::new(network, STAMP_PURPOSE, &self.signed())
    }
}
