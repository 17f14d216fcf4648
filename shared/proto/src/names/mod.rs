//! Names, such as `org.example.shop.till`.
//!
//! A [`RootClaim`] that its quorum has decided makes a key the owner of a root. Below that, owners
//! and their delegates sign [`Grant`]s. Both are posted as [`Line`]s on the [`Page`]s that replicas
//! hold, and a [`Survey`] reads the pages along a name to follow its [`Chain`].

mod attestation;
mod chain;
mod claim;
mod grant;
mod line;
mod name;
mod page;
mod ruling;
mod survey;

pub use attestation::Attestation;
pub use chain::{Break, Chain, Fault, Link, Target};
pub use claim::RootClaim;
pub use grant::{Grant, GrantDraft, Role};
pub use line::Line;
pub use name::{Name, NameError};
pub use page::Page;
pub use ruling::{ClaimVote, Message, Ruling, Step};
pub use survey::{Question, Survey};

/// What the holder of a key signs about a name, and anyone may submit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deed {
    Claim(RootClaim),
    Grant(Grant),
}

impl Deed {
    pub fn name(&self) -> &Name {
        match self {
            Self::Claim(claim) => claim.name(),
            Self::Grant(grant) => grant.name(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Claim(claim) => claim.write(&mut out),
            Self::Grant(grant) => grant.write(&mut out),
        }
        out
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, crate::wire::Malformed> {
        let mut reader = crate::wire::Reader::new(bytes);
        let deed = match bytes.first() {
            Some(&claim::TAG) => Self::Claim(RootClaim::read(&mut reader)?),
            _ => Self::Grant(Grant::read(&mut reader)?),
        };
        reader.finish().map(|()| deed)
    }
}
