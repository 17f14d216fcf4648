//! What a key's replicas think of it. Each has its own opinion, so the median stands for them.

use super::{Answer, Failure, Unavailable, most_common};
use crate::wire::Reply;

#[derive(Debug)]
pub(super) struct Opinions {
    pending: usize,
    needed: usize,
    /// Ascending.
    scores: Vec<u16>,
    failures: Vec<Failure>,
}

impl Opinions {
    pub fn new(asked: usize, needed: usize) -> Self {
        Self { pending: asked, needed, scores: Vec::new(), failures: Vec::new() }
    }

    pub fn absorb(&mut self, answer: Answer) {
        self.pending -= 1;
        match answer {
            Ok(Reply::Reputation(score @ ..=10_000)) => {
                self.scores.insert(self.scores.partition_point(|other| *other < score), score)
            }
            other => self.failures.push(other.err().unwrap_or(Failure::Invalid)),
        }
    }

    /// From 0 to 1, as soon as enough have answered that liars cannot choose it.
    pub fn median(&self) -> Option<Result<f64, Unavailable>> {
        let (answered, needed) = (self.scores.len(), self.needed);
        if answered >= needed {
            return Some(Ok(f64::from(self.scores[answered / 2]) / 10_000.0));
        }
        let cause = most_common(&self.failures).unwrap_or(Failure::Silent);
        (self.pending == 0).then_some(Err(Unavailable { answered, needed, cause }))
    }
}
