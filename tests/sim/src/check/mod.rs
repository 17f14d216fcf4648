//! The invariants. [`History`] judges what clients are told, and the functions what nodes hold.

mod conduct;
mod contest;
mod history;
mod state;

pub use conduct::{Caseload, Conduct};
pub use contest::{Contest, Turnout};
pub use history::{History, Tally};
pub use state::{converged, subnets_are_limited};

/// Which invariant is broken, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// No client is shown, and no node stores, a record that its agent did not sign.
    Authentic,
    /// No acknowledged record is lost.
    Durable,
    /// In a roster, no confirmed answer is older than a write acknowledged before the read began.
    Fresh,
    /// In a roster, the two sides of a partition never both confirm one key.
    OneSide,
    /// Once the faults end, each key is on its holders and nowhere else, and all nodes vouch.
    Converges,
    /// Once the nodes have converged, every read and write succeeds.
    Available,
    /// Nothing spins or floods.
    Calm,
    /// No traffic goes to a private address, and no subnet crowds a routing table.
    Wary,
    /// No honest key is ever challenged, slashed, revoked or barred.
    Innocent,
    /// In a roster, once a revoke has succeeded no confirmed resolve says otherwise.
    StaysRevoked,
    /// No offence counts twice, and in a roster no key is slashed for too few.
    CountedOnce,
    /// In a roster, no certificate is dated further back than the voters' tolerance.
    Dated,
    /// Once the faults end, a key's holders have one ledger, and nothing in it waits for votes.
    Agreed,
    /// No two claims win one height, and no overlapping claims of different owners both win.
    OneOwner,
    /// No honest member signs two votes in one step.
    OneVote,
    /// No honest member sends a vote that a restart could make it forget.
    Saved,
    /// Once the faults end, each claim that is repeated wins, or one that overlaps it has.
    Decides,
}

pub type Verdict = Result<(), Violation>;

impl Rule {
    pub fn require(self, holds: bool, detail: impl FnOnce() -> String) -> Verdict {
        if holds { Ok(()) } else { Err(Violation { rule: self, detail: detail() }) }
    }
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}
