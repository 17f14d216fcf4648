//! Revoking, reversing and accusing, and following a revoked key to its successor.

use iacp_proto::Now;
use iacp_proto::call::{Failure, Task};
use iacp_proto::trust::{Filing, Reversal};
use iacp_proto::wire::{Reason, Refusal};

use crate::client::MAX_RESTAMPS;
use crate::{
    Cause, Client, Completion, Config, Eid, Error, Evidence, Filed, Identity, Ledger, Offence,
    Resolution, Revocation, RevocationError, SavedCache, WriteError,
};

/// Successors that [`Client::follow`] goes through.
const MAX_HOPS: usize = 8;

/// Where following an agent's successors has led.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trail {
    /// The revoked keys on the way, from the first.
    pub revoked: Vec<Resolution>,
    /// It is itself revoked if it names no successor, or if the trail is a loop or too long.
    pub end: Resolution,
}

impl From<Resolution> for Trail {
    fn from(end: Resolution) -> Self {
        Self { revoked: Vec::new(), end }
    }
}

impl Trail {
    /// Without `follow` it ends at `first`.
    pub(crate) fn of<E>(
        first: Resolution,
        follow: bool,
        mut resolve: impl FnMut(Eid) -> Result<Resolution, E>,
    ) -> Result<Self, E> {
        let mut trail = Self::from(first);
        while let Some(next) = trail.end.successor.filter(|_| follow)
            && trail.revoked.len() < MAX_HOPS
            && trail.revoked.iter().all(|earlier| earlier.eid != next)
        {
            trail.revoked.push(std::mem::replace(&mut trail.end, resolve(next)?));
        }
        Ok(trail)
    }
}

impl Client {
    /// Ends `agent`'s key, and returns once enough replicas have the certified revocation on disk.
    /// Calling it again makes no second certificate.
    ///
    /// ```no_run
    /// use iacp_client::{Cause, Client, Identity, Standing};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut client = Client::connect(Default::default())?;
    /// let (old, new) = (Identity::load("agent.key")?, Identity::generate());
    /// client.revoke(&old, Cause::OperationalRotation, Some(&new))?;
    /// let resolution = client.resolve(old.eid())?;
    /// assert_eq!((resolution.standing, resolution.successor), (Standing::Revoked, Some(new.eid())));
    /// # Ok(())
    /// # }
    /// ```
    pub fn revoke(
        &mut self,
        agent: &Identity,
        cause: Cause,
        successor: Option<&Identity>,
    ) -> Result<Filed, Error> {
        // An outage must not hold a revocation up, so only a clear answer stops it.
        if let Some(successor) = successor.filter(|successor| successor.eid() != agent.eid())
            && let Ok(Resolution { eid, standing, .. }) = self.resolve(successor.eid())
            && standing.is_barred()
        {
            return Err(Error::Barred(eid, standing));
        }
        let (network, reversed) = (self.config.network.clone(), Refusal::from(Reason::Reversed));
        let mut sequence = 1;
        loop {
            let signed =
                Revocation::sign(&network, agent, cause, successor, sequence, Now::read().unix_ms)?;
            let result = self.file(Evidence::Revocation(signed), agent);
            let was_reversed = match &result {
                Err(Error::Write(error)) => *error == WriteError::Refused(reversed),
                Err(Error::Uncertified(shortfall)) => shortfall.cause == Failure::Refused(reversed),
                _ => false,
            };
            if !was_reversed || sequence > Ledger::MAX_REVERSIBLE as u64 {
                return result;
            }
            sequence += 1;
        }
    }

    /// [`Client::revoke`] with a certificate that was signed in advance. It needs no key.
    pub fn submit_revocation(&mut self, revocation: Revocation) -> Result<Filed, Error> {
        self.file(Evidence::Revocation(revocation), &Identity::generate())
    }

    /// Cancels the revocations of `eid` that name `successor`. It fails if any other stays in force.
    pub fn unrevoke(&mut self, eid: Eid, successor: &Identity) -> Result<Filed, Error> {
        let (ledger, network) = (self.resolve(eid)?.ledger, self.config.network.clone());
        let sign = |(revocation, _): (&Revocation, _)| {
            Reversal::sign(&network, successor, revocation.clone(), Now::read().unix_ms)
        };
        let reversals: Vec<_> =
            ledger.revocations_in_force().map(sign).collect::<Result<_, RevocationError>>()?;
        let mut filed = Err(Error::NotRevoked(eid));
        for reversal in reversals {
            filed = Ok(self.file(Evidence::Reversal(reversal), successor)?);
        }
        filed
    }

    /// Puts an offence on its agent's ledger, which opens a challenge. One that is there already
    /// keeps its date.
    pub fn accuse(&mut self, offence: Offence, accuser: &Identity) -> Result<Filed, Error> {
        self.file(Evidence::Offence(offence), accuser)
    }

    /// The median of the replicas' opinions, from 0 to 1.
    pub fn reputation(&mut self, eid: Eid) -> Result<f64, Error> {
        match self.perform(Task::Reputation(eid))? {
            Completion::Reputation(result) => Ok(result?),
            other => unreachable!("asking for a reputation ended in {other:?}"),
        }
    }

    /// Resolves `eid`, and while that is revoked with a successor, the successor. Whoever has stolen
    /// a key can name one too, so trust the end no more than you would have trusted the start.
    pub fn follow(&mut self, eid: Eid) -> Result<Trail, Error> {
        Trail::of(self.resolve(eid)?, true, |next| self.resolve(next))
    }

    fn file(&mut self, mut evidence: Evidence, submitter: &Identity) -> Result<Filed, Error> {
        let (eid, network) = (evidence.eid(), self.config.network.clone());
        if !evidence.is_authentic(&network) {
            return Err(Error::NotAuthentic(network));
        }
        self.cache.taint(Now::read().unix_ms, eid);
        // A cache that cannot be opened serves no hits either.
        _ = SavedCache::new(&self.config).taint(eid);
        // This client's tickets may end halfway.
        if self.config.identity.as_ref().is_some_and(|own| own.eid() == eid) {
            let anonymous = Config { identity: None, ..self.config.clone() };
            return Self::connect(anonymous)?.file(evidence, submitter);
        }
        // Only a node that does not know the key wants work, and a voter that is no replica knows none.
        let are_all_replicas =
            self.roster().is_some_and(|it| it.members().len() == it.replica_count());
        let (mut bits, mut restamps) = (if are_all_replicas { 0 } else { self.work_bits() }, 0);
        loop {
            evidence = evidence.stamped(&network, bits);
            let filing = Filing::sign(&network, submitter, evidence.clone(), Now::read().unix_ms);
            let error = match self.perform(Task::File(Box::new(filing)))? {
                Completion::Filed(Ok(filed)) => return Ok(*filed),
                Completion::Filed(Err(error)) => error,
                other => unreachable!("a filing ended in {other:?}"),
            };
            let refusal = match error {
                WriteError::Unavailable(shortfall)
                    if let Failure::Refused(refusal) = shortfall.cause =>
                {
                    WriteError::Refused(refusal)
                }
                other => other,
            };
            match (self.bits_to_overcome(&refusal.into()), error) {
                (Some(wanted), _) if restamps < MAX_RESTAMPS => {
                    (bits, restamps) = (wanted, restamps + 1)
                }
                (_, WriteError::Unavailable(shortfall)) => {
                    return Err(Error::Uncertified(shortfall));
                }
                (_, error) => return Err(error.into()),
            }
        }
    }
}
