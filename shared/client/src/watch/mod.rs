//! Follows many answers as they change.
//!
//! | part | knows |
//! |---|---|
//! | [`board`] | who wants which answer, and the reads that each is made of |
//! | [`schedule`] | when to make each read again, from the replicas' logs of changed keys |
//! | [`lookout`] | the overlay, and the thread that joins the three |

mod board;
mod lookout;
mod schedule;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use iacp_proto::Key;

use crate::{Answer, Config, Eid, Error, Subject};

/// The first answer or one that differs from the last, or the start of an outage.
pub type Update = Result<Answer, Error>;

type Callback = Box<dyn FnMut(&Update) + Send>;

/// One thing that replicas hold and a read confirms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Agent(Eid),
    /// About names.
    Page(Key),
}

impl Source {
    fn key(&self) -> Key {
        match self {
            Self::Agent(eid) => eid.key(),
            Self::Page(key) => *key,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Query {
    subject: Subject,
    follow: bool,
}

enum Order {
    Add(u64, Query, Callback),
    Remove(u64),
    Stop,
}

/// Watches any number of keys and names from one thread and one socket.
///
/// It asks each node that holds one of them which keys have changed, five times a second, and
/// reads only those again. So it costs the same for a thousand agents as for one, and every answer
/// that it gives is confirmed. Clones share the thread, which ends with the last clone and the last
/// [`Subscription`].
///
/// ```no_run
/// use iacp_client::{Config, Watcher};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let watcher = Watcher::start(Config::via("127.0.0.1:4700")?)?;
/// let subscription = watcher.watch("org.example.till".parse()?, false, |update| match update {
///     Ok(answer) => println!("{:?}", answer.agent().map(|agent| agent.standing)),
///     Err(outage) => eprintln!("{outage}"),
/// })?;
/// std::thread::sleep(std::time::Duration::from_secs(60));
/// drop(subscription);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Watcher(Arc<Shared>);

struct Shared {
    orders: mpsc::Sender<Order>,
    bell: Arc<Bell>,
    next_id: AtomicU64,
    subscriptions: AtomicUsize,
}

/// Wakes the thread while it waits on its sockets.
type Bell = Mutex<Option<mio::Waker>>;

/// Dropping it ends the watch. An update that is under way may still arrive.
#[must_use = "the watch ends when this is dropped"]
pub struct Subscription {
    watcher: Watcher,
    id: u64,
}

impl Watcher {
    pub const MAX_SUBSCRIPTIONS: usize = 1 << 18;

    /// The thread connects when there is first something to watch, and tries until it has.
    pub fn start(config: Config) -> Result<Self, Error> {
        let (watcher, work) = Self::with_work(config);
        std::thread::Builder::new().name("watcher".into()).spawn(work)?;
        Ok(watcher)
    }

    /// For a program that makes its own threads, and runs the work on one.
    pub fn with_work(config: Config) -> (Self, impl FnOnce() + Send) {
        let ((orders, inbox), bell) = (mpsc::channel(), Arc::<Bell>::default());
        let (next_id, subscriptions) = Default::default();
        let shared = Shared { orders, bell: bell.clone(), next_id, subscriptions };
        (Self(Arc::new(shared)), move || lookout::run(&config, &inbox, &bell))
    }

    /// Calls back with the first answer and then with each that differs. An outage gives one error,
    /// and the first answer after it. With `follow` the answers go on to a revoked key's successor.
    ///
    /// Callbacks run on the watcher's thread and must not block. They may add and drop watches.
    pub fn watch(
        &self,
        subject: Subject,
        follow: bool,
        callback: impl FnMut(&Update) + Send + 'static,
    ) -> Result<Subscription, Error> {
        let has_room =
            self.0.subscriptions.fetch_add(1, Ordering::Relaxed) < Self::MAX_SUBSCRIPTIONS;
        let id = self.0.next_id.fetch_add(1, Ordering::Relaxed);
        let subscription = Subscription { watcher: self.clone(), id };
        has_room.then_some(()).ok_or(Error::TooManyWatches)?;
        self.0.send(Order::Add(id, Query { subject, follow }, Box::new(callback)));
        Ok(subscription)
    }
}

impl Shared {
    fn send(&self, order: Order) {
        _ = self.orders.send(order);
        // If the bell fails, the order waits for the next round of questions.
        self.bell.lock().iter().flat_map(|bell| bell.iter()).for_each(|bell| _ = bell.wake());
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.send(Order::Stop);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.watcher.0.subscriptions.fetch_sub(1, Ordering::Relaxed);
        self.watcher.0.send(Order::Remove(self.id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watcher_takes_its_most_watches_and_another_when_one_ends() {
        // The work never runs, so nothing is sent.
        let (watcher, subject) =
            (Watcher::with_work(Config::default()).0, "org.example".parse::<Subject>().unwrap());
        let watch = || watcher.watch(subject.clone(), false, |_| ());
        let mut all = Vec::from_iter((0..262_144).map(|_| watch().unwrap()));
        assert!(matches!(watch(), Err(Error::TooManyWatches)));
        all.pop();
        assert!(watch().is_ok());
    }
}
