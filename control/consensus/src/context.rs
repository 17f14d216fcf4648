//! Our types, as Malachite wants them. It sees only claim ids; signatures are checked before it.

use std::convert::Infallible;
use std::fmt;

use iacp_proto::{Eid, Key};
use malachite_types::{
    self as malachite, LinearTimeouts, NilOrVal, Round, SignedExtension, VoteType,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claims;

/// A member, which is also its own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member(pub Eid);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Members(pub Vec<Member>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Height(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimId(pub Key);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub height: Height,
    pub round: Round,
    pub value: ClaimId,
    pub lock_round: Round,
    pub proposer: Member,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vote {
    pub vote_type: VoteType,
    pub height: Height,
    pub round: Round,
    pub value: NilOrVal<ClaimId>,
    pub voter: Member,
}

impl malachite::Context for Claims {
    type Address = Member;
    type Height = Height;
    type ProposalPart = Proposal;
    type Proposal = Proposal;
    type Validator = Member;
    type ValidatorSet = Members;
    type Timeouts = LinearTimeouts;
    type Value = ClaimId;
    type Vote = Vote;
    type Extension = ();
    type SigningScheme = Self;

    fn select_proposer<'a>(
        &self,
        members: &'a Members,
        height: Height,
        round: Round,
    ) -> &'a Member {
        let turn = height.0.wrapping_add(round.as_u32().unwrap_or(0).into());
        &members.0[(turn % members.0.len() as u64) as usize]
    }

    fn new_proposal(
        &self,
        height: Height,
        round: Round,
        value: ClaimId,
        lock_round: Round,
        proposer: Member,
    ) -> Proposal {
        Proposal { height, round, value, lock_round, proposer }
    }

    fn new_prevote(
        &self,
        height: Height,
        round: Round,
        value: NilOrVal<ClaimId>,
        voter: Member,
    ) -> Vote {
        Vote { vote_type: VoteType::Prevote, height, round, value, voter }
    }

    fn new_precommit(
        &self,
        height: Height,
        round: Round,
        value: NilOrVal<ClaimId>,
        voter: Member,
    ) -> Vote {
        Vote { vote_type: VoteType::Precommit, height, round, value, voter }
    }
}

impl malachite::SigningScheme for Claims {
    type DecodingError = Infallible;
    type Signature = ();
    type PublicKey = ();
    type PrivateKey = ();

    fn decode_signature(_: &[u8]) -> Result<(), Infallible> {
        Ok(())
    }

    fn encode_signature((): &()) -> Vec<u8> {
        Vec::new()
    }

    fn decode_public_key(_: &[u8]) -> Result<(), Infallible> {
        Ok(())
    }

    fn encode_public_key((): &()) -> Vec<u8> {
        Vec::new()
    }
}

impl malachite::Address for Member {}

impl malachite::Validator<Claims> for Member {
    fn address(&self) -> &Self {
        self
    }

    fn public_key(&self) -> &() {
        &()
    }

    fn voting_power(&self) -> u64 {
        1
    }
}

impl malachite::ValidatorSet<Claims> for Members {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn total_voting_power(&self) -> u64 {
        self.0.len() as u64
    }

    fn get_by_address(&self, address: &Member) -> Option<&Member> {
        self.0.iter().find(|member| *member == address)
    }

    fn get_by_index(&self, index: usize) -> Option<&Member> {
        self.0.get(index)
    }
}

impl malachite::Height for Height {
    const ZERO: Self = Self(0);
    const INITIAL: Self = Self(1);

    fn increment_by(&self, n: u64) -> Self {
        Self(self.0.saturating_add(n))
    }

    fn decrement_by(&self, n: u64) -> Option<Self> {
        self.0.checked_sub(n).map(Self)
    }

    fn as_u64(&self) -> u64 {
        self.0
    }
}

impl malachite::Value for ClaimId {
    type Id = Self;

    fn id(&self) -> Self {
        *self
    }
}

impl malachite::ProposalPart<Claims> for Proposal {
    fn is_first(&self) -> bool {
        true
    }

    fn is_last(&self) -> bool {
        true
    }
}

impl malachite::Proposal<Claims> for Proposal {
    fn height(&self) -> Height {
        self.height
    }

    fn round(&self) -> Round {
        self.round
    }

    fn value(&self) -> &ClaimId {
        &self.value
    }

    fn take_value(self) -> ClaimId {
        self.value
    }

    fn pol_round(&self) -> Round {
        self.lock_round
    }

    fn validator_address(&self) -> &Member {
        &self.proposer
    }
}

impl malachite::Vote<Claims> for Vote {
    fn height(&self) -> Height {
        self.height
    }

    fn round(&self) -> Round {
        self.round
    }

    fn value(&self) -> &NilOrVal<ClaimId> {
        &self.value
    }

    fn take_value(self) -> NilOrVal<ClaimId> {
        self.value
    }

    fn vote_type(&self) -> VoteType {
        self.vote_type
    }

    fn validator_address(&self) -> &Member {
        &self.voter
    }

    fn extension(&self) -> Option<&SignedExtension<Claims>> {
        None
    }

    fn take_extension(&mut self) -> Option<SignedExtension<Claims>> {
        None
    }

    fn extend(self, _: SignedExtension<Claims>) -> Self {
        self
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Height {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}
