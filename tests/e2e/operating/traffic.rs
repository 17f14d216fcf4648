//! A client that publishes and resolves without a break, and fails at its first error.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use iacp_client::{Client, Identity, Publication};

use crate::harness::*;

/// Published at the start and never touched again, so that no read repairs them.
const SLEEPERS: usize = 100;
/// Together, so that they share the wait for a replica that is down.
const ROUND: usize = 5;
const PAUSE: Duration = Duration::from_millis(20);

fn agent(number: usize) -> Identity {
    identity(&format!("agent-{number}"))
}

fn publish(client: &mut Client, numbers: Range<usize>) {
    let (agents, content) = (Vec::from_iter(numbers.map(agent)), at(HERE));
    let publication = |agent| Publication { agent, content: &content, ttl: HOUR };
    for result in client.publish_all(&Vec::from_iter(agents.iter().map(publication))) {
        result.unwrap();
    }
}

pub struct Traffic {
    published: Arc<AtomicUsize>,
    /// Dropping it ends the thread.
    keep_on: mpsc::Sender<()>,
    thread: JoinHandle<Client>,
}

impl Traffic {
    pub fn start(mut client: Client) -> Self {
        publish(&mut client, 0..SLEEPERS);
        let (published, (keep_on, end)) = (Arc::new(AtomicUsize::new(SLEEPERS)), mpsc::channel());
        let count = published.clone();
        let thread = std::thread::spawn(move || {
            while end.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let next = count.load(Ordering::Relaxed);
                publish(&mut client, next..next + ROUND);
                assert_found(&mut client, (next..next + ROUND).chain([(SLEEPERS + next) / 2]));
                count.fetch_add(ROUND, Ordering::Relaxed);
            }
            client
        });
        Self { published, keep_on, thread }
    }

    /// Returns once a round that began after the call has succeeded.
    #[track_caller]
    pub fn flows(&self) {
        let goal = self.published.load(Ordering::Relaxed) + 2 * ROUND;
        wait_until("the client to go on", || {
            assert!(!self.thread.is_finished(), "the client has failed");
            self.published.load(Ordering::Relaxed) >= goal
        });
    }

    /// Gives the client, and how many agents it has published.
    pub fn finish(self) -> (Client, usize) {
        self.flows();
        drop(self.keep_on);
        (self.thread.join().unwrap(), self.published.load(Ordering::Relaxed))
    }
}

#[track_caller]
pub fn assert_found(client: &mut Client, agents: impl IntoIterator<Item = usize>) {
    for resolution in client.resolve_all(agents.into_iter().map(|number| agent(number).eid())) {
        assert_eq!(resolution.unwrap().record.expect("it was published").content(), at(HERE));
    }
}
