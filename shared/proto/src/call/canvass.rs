//! One question about what cannot be proved: the answer is the one that most replicas give.

use super::{Answer, Failure, Unavailable, WriteError, most_common};
use crate::wire::{Refusal, Reply};

#[derive(Debug)]
pub(super) struct Canvass {
    pending: usize,
    needed: usize,
    answers: Vec<Result<Vec<u8>, Refusal>>,
    failures: Vec<Failure>,
}

impl Canvass {
    pub fn new(asked: usize, quorum: usize) -> Self {
        // An open overlay may have found fewer replicas than there are.
        let needed = asked.max(quorum) / 2 + 1;
        Self { pending: asked, needed, answers: Vec::new(), failures: Vec::new() }
    }

    pub fn absorb(&mut self, answer: Answer) {
        self.pending -= 1;
        match answer {
            Ok(Reply::Meshline(bytes)) => self.answers.push(Ok(bytes)),
            Err(failure) if let Some(refusal) = failure.verdict() => {
                self.answers.push(Err(refusal))
            }
            other => self.failures.push(other.err().unwrap_or(Failure::Invalid)),
        }
    }

    pub fn result(&self) -> Option<Result<Vec<u8>, WriteError>> {
        let answers = Vec::from_iter(&self.answers);
        let leader = most_common(&answers);
        let (answered, needed) =
            (answers.iter().filter(|it| Some(**it) == leader).count(), self.needed);
        if answered >= needed {
            return leader.map(|answer| answer.clone().map_err(WriteError::Refused));
        }
        let cause = most_common(&self.failures).unwrap_or(Failure::Invalid);
        (self.pending == 0).then_some(Err(Unavailable { answered, needed, cause }.into()))
    }
}
