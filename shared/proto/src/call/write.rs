//! One write: counts the replicas that have a record or a ledger entry on disk.

use std::time::Duration;

use super::{Answer, Failure, Unavailable, most_common};
use crate::Eid;
use crate::record::{Record, Verdict};
use crate::wire::{Reason, Refusal, Reply};

/// Once the result is certain, healthy replicas get this long to be counted. Waiting for them also
/// paces a fast publisher by the slowest of them, so that none is left behind.
const GRACE: Duration = Duration::from_millis(250);

/// A record that enough replicas have on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub record: Record,
    pub replicas: usize,
    pub needed: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// `answered` replicas do hold the record, and reads may yet spread it.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("refused: {0}")]
    Refused(Refusal),
    #[error("refused: superseded by the newer generation {0}")]
    Superseded(u64),
    #[error(
        "conflict: this key has signed another record for generation {0}; publish anew to mend it"
    )]
    Conflict(u64),
}

#[derive(Debug)]
pub(super) struct Write {
    pub pending: Vec<Eid>,
    needed: usize,
    /// How many replicas can fail without failing the write.
    spare: usize,
    /// A replica that holds something newer has no need of a copy, and so counts for one.
    is_copy: bool,
    stored: usize,
    /// The Merkle root that each replica has acknowledged an entry with.
    roots: Vec<(Eid, [u8; 32])>,
    rejections: Vec<WriteError>,
    failures: Vec<Failure>,
    pub grace_ends: Option<Duration>,
}

impl Write {
    pub fn new(is_copy: bool, replicas: Vec<Eid>, needed: usize) -> Self {
        Self {
            roots: Vec::new(),
            needed,
            spare: replicas.len().saturating_sub(needed),
            pending: replicas,
            is_copy,
            stored: 0,
            rejections: Vec::new(),
            failures: Vec::new(),
            grace_ends: None,
        }
    }

    pub fn absorb(&mut self, now: Duration, replica: Eid, answer: Answer) {
        self.pending.retain(|pending| *pending != replica);
        match answer {
            Ok(Reply::StoreAck(_) | Reply::Accepted) if self.is_copy => self.stored += 1,
            Ok(Reply::StoreAck(ack)) => match ack.verdict {
                Verdict::Stored => self.stored += 1,
                Verdict::Superseded => self.rejections.push(WriteError::Superseded(ack.generation)),
                Verdict::Conflict => self.rejections.push(WriteError::Conflict(ack.generation)),
            },
            Ok(Reply::LedgerAck { root, .. }) => {
                self.stored += 1;
                self.roots.push((replica, root));
            }
            Err(failure) if let Some(refusal) = failure.verdict() => {
                self.rejections.push(WriteError::Refused(refusal));
            }
            other => self.failures.push(other.err().unwrap_or(Failure::Invalid)),
        }
        if self.stored >= self.needed || self.rejections.len() > self.spare {
            self.grace_ends.get_or_insert(now + GRACE);
        }
    }

    pub fn is_finished(&self, now: Duration, is_missing: impl Fn(&Eid) -> bool) -> bool {
        self.pending.is_empty()
            || self.grace_ends.is_some_and(|end| end <= now || self.pending.iter().all(is_missing))
    }

    /// If their ledgers differ, all that have acknowledged: any of them may lack something.
    pub fn out_of_step(&self) -> impl Iterator<Item = Eid> {
        let differ = self.roots.windows(2).any(|pair| pair[0].1 != pair[1].1);
        self.roots.iter().filter(move |_| differ).map(|(replica, _)| *replica)
    }

    /// How many have it, and how many had to.
    pub fn result(&self) -> Result<(usize, usize), WriteError> {
        let Self { stored, needed, .. } = *self;
        if stored >= needed {
            return Ok((stored, needed));
        }
        // The least work that would satisfy enough replicas, so that no one of them sets the price.
        let weak = |rejection: &WriteError| match rejection {
            WriteError::Refused(refusal) if refusal.reason == Reason::WeakStamp => Some(*refusal),
            _ => None,
        };
        let mut prices: Vec<_> = self.rejections.iter().filter_map(weak).collect();
        prices.sort_by_key(|refusal| refusal.detail);
        if let Some(price) = prices.get(needed - stored - 1) {
            return Err(WriteError::Refused(*price));
        }
        Err(match most_common(&self.rejections) {
            Some(rejection) if self.rejections.len() > self.spare => rejection,
            _ => {
                let cause = most_common(&self.failures).unwrap_or(Failure::Silent);
                WriteError::Unavailable(Unavailable { answered: stored, needed, cause })
            }
        })
    }
}
