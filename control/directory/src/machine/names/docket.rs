//! The claims that wait under one first label, and how far the next decision there has got.

use std::time::Duration;

use iacp_consensus::Sitting;
use iacp_proto::names::{Message, RootClaim, Ruling};
use iacp_proto::{Eid, Key, Now};

/// A claimant repeats its claim every second while it waits.
const CLAIM_LIFETIME: Duration = Duration::from_secs(10);
const MAX_CLAIMS: usize = 64;
/// Messages that have come before their sitting could begin.
const MAX_EARLY: usize = 32;

pub(super) struct Waiting {
    pub claim: RootClaim,
    until: Duration,
    /// For this sitting, it has been surveyed or is being.
    pub is_surveyed: bool,
}

pub(super) enum Phase {
    /// The latest decision is not known yet.
    Reading,
    /// It is, and this many of its lines have yet to reach their replicas. Only then can the next
    /// claim be checked against all that went before.
    Posting(usize),
    Sitting(Box<Sitting>),
}

pub(super) struct Docket {
    pub roster_version: u32,
    pub quorum: Vec<Eid>,
    /// New with each phase that makes work in flight worthless.
    pub epoch: u64,
    pub phase: Phase,
    /// Of the latest decision that is known.
    pub decided: u64,
    /// From the last read.
    pub lock: Option<Ruling>,
    /// In the order of their arrival.
    pub claims: Vec<Waiting>,
    /// Own messages that wait for the disk.
    pub unsaved: Vec<Message>,
    pub early: Vec<Message>,
    /// `None` while a read is on.
    pub next_read: Option<Duration>,
    pub next_repeat: Duration,
}

impl Docket {
    pub fn new(now: Now, roster_version: u32, quorum: Vec<Eid>, epoch: u64) -> Self {
        Self {
            roster_version,
            quorum,
            epoch,
            phase: Phase::Reading,
            decided: 0,
            lock: None,
            claims: Vec::new(),
            unsaved: Vec::new(),
            early: Vec::new(),
            next_read: Some(now.uptime),
            next_repeat: now.uptime,
        }
    }

    pub fn deadline(&self) -> Duration {
        let sitting =
            if let Phase::Sitting(sitting) = &self.phase { sitting.deadline() } else { None };
        self.next_read.into_iter().chain(sitting).fold(self.next_repeat, Duration::min)
    }

    pub fn sitting(&mut self) -> Option<&mut Sitting> {
        if let Phase::Sitting(sitting) = &mut self.phase { Some(sitting) } else { None }
    }

    /// Says whether there is room. Only a claimant's own repeat keeps a claim waiting longer.
    pub fn admit(&mut self, now: Now, claim: RootClaim, is_from_claimant: bool) -> bool {
        let (id, until, has_room) =
            (claim.id(), now.uptime + CLAIM_LIFETIME, self.claims.len() < MAX_CLAIMS);
        match self.claims.iter_mut().find(|waiting| waiting.claim.id() == id) {
            Some(waiting) if is_from_claimant => waiting.until = until,
            Some(_) => {}
            None if has_room => self.claims.push(Waiting { claim, until, is_surveyed: false }),
            None => return false,
        }
        true
    }

    pub fn dismiss(&mut self, claim: Key) {
        self.claims.retain(|waiting| waiting.claim.id() != claim);
    }

    /// A decision that is being posted is seen through.
    pub fn is_idle(&mut self, now: Now) -> bool {
        self.claims.retain(|waiting| now.uptime < waiting.until);
        self.claims.is_empty() && !matches!(self.phase, Phase::Posting(_))
    }

    pub fn receive(&mut self, now: Now, message: Message) {
        match &mut self.phase {
            Phase::Sitting(sitting) if sitting.height() >= message.vote.height => {
                sitting.receive(now.uptime, &message)
            }
            _ if self.early.len() < MAX_EARLY && !self.early.contains(&message) => {
                self.early.push(message)
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use iacp_proto::{Identity, Network};

    use super::*;

    #[test]
    fn a_docket_takes_its_most_claims_and_their_repeats() {
        let (now, owner) = (Now::read(), Identity::from_seed([1; 32]));
        let mut docket = Docket::new(now, 1, Vec::new(), 0);
        let mut admit = |number: usize| {
            let name = format!("org.n{number}").parse().unwrap();
            docket.admit(now, RootClaim::sign(&Network::default(), &owner, name), true)
        };
        assert!((1..=64).all(&mut admit));
        assert_eq!([65, 64].map(admit), [false, true]);
    }
}
