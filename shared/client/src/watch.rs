//! Follows an answer as it changes.

use std::time::{Duration, Instant};

use crate::{Error, NameResolution, Resolution, Target, Trail};

/// So a change is seen well within a second.
const INTERVAL: Duration = Duration::from_millis(250);

/// An answer that can be watched.
pub trait Watched: Clone {
    /// A refresh, or another number of replicas answering, is no news.
    fn is_same_as(&self, other: &Self) -> bool;
}

impl Watched for Resolution {
    fn is_same_as(&self, other: &Self) -> bool {
        let gist = |it: &Self| {
            let content = it.record.as_ref().map(|record| (record.content(), record.host()));
            (it.eid, it.standing, it.successor, it.versions.generation(), content)
        };
        gist(self) == gist(other)
    }
}

impl Watched for Trail {
    fn is_same_as(&self, other: &Self) -> bool {
        self.revoked.len() == other.revoked.len() && self.end.is_same_as(&other.end)
    }
}

impl Watched for NameResolution {
    fn is_same_as(&self, other: &Self) -> bool {
        let keys = |it: &Self| Vec::from_iter(it.chain.0.iter().map(|link| link.key));
        (keys(self), &self.standings) == (keys(other), &other.standings)
            && match (&self.target, &other.target) {
                (Target::Agent(one), Target::Agent(other)) => one.is_same_as(other),
                (one, other) => one == other,
            }
    }
}

/// Asks four times a second, and yields the first answer and then each that differs. It never ends.
/// An outage yields one error, and the first answer after it.
///
/// ```no_run
/// # fn main() -> Result<(), iacp_client::Error> {
/// # let mut client = iacp_client::Client::connect(Default::default())?;
/// # let eid = iacp_client::Identity::generate().eid();
/// for resolution in iacp_client::Watch::new(|| client.resolve(eid)).flatten() {
///     println!("{eid} is {}", resolution.standing);
/// }
/// # Ok(())
/// # }
/// ```
pub struct Watch<T, F> {
    ask: F,
    /// The inner `None` stands for an error.
    last: Option<Option<T>>,
    next_question: Instant,
}

impl<T: Watched, F: FnMut() -> Result<T, Error>> Watch<T, F> {
    pub fn new(ask: F) -> Self {
        Self { ask, last: None, next_question: Instant::now() }
    }
}

impl<T: Watched, F: FnMut() -> Result<T, Error>> Iterator for Watch<T, F> {
    type Item = Result<T, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            std::thread::sleep(self.next_question.saturating_duration_since(Instant::now()));
            self.next_question = Instant::now() + INTERVAL;
            let answer = (self.ask)();
            match (&self.last, &answer) {
                (Some(Some(last)), Ok(answer)) if last.is_same_as(answer) => {}
                (Some(None), Err(_)) => {}
                _ => {
                    self.last = Some(answer.as_ref().ok().cloned());
                    return Some(answer);
                }
            }
        }
    }
}
