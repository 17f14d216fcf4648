//! The one client that all requests share.
//!
//! A request begins its operation and stirs the driver, which runs once the requests that arrived
//! with it have begun theirs. So a crowd leaves as one batch, and a lone request leaves at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use iacp_client::{
    Answer, Client, Completion, Config, Error, OperationId, Published, Record, Subject,
    Unavailable, Update,
};
use iacp_proto::call::{Failure, Task};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

const RECONNECT_GAP: Duration = Duration::from_millis(250);

type Waiter = (oneshot::Sender<Completion>, OwnedSemaphorePermit);

pub struct Overlay {
    pub config: Config,
    client: RefCell<Option<Client>>,
    waiters: RefCell<HashMap<OperationId, Waiter>>,
    /// Apart, so that writes that wait for a slow disk hold up no read. Neither has room until the
    /// client is first connected, which makes early requests wait for that.
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    stirred: Notify,
}

impl Overlay {
    pub fn new(config: Config) -> Self {
        let [reads, writes] = [0; 2].map(Semaphore::new).map(Arc::new);
        let (client, waiters, stirred) = Default::default();
        Self { config, client, waiters, reads, writes, stirred }
    }

    pub fn is_connected(&self) -> bool {
        self.client.borrow().is_some()
    }

    pub async fn answer(&self, subject: &Subject, follow: bool) -> Update {
        let read = async |tasks: Vec<Task>| {
            let mut pending = Vec::with_capacity(tasks.len());
            for task in tasks {
                pending.push(self.begin(&self.reads, task).await?);
            }
            let mut ends = Vec::with_capacity(pending.len());
            for end in pending {
                ends.push(end.await.map_err(|_| self.outage(Failure::Silent))?);
            }
            Ok(ends)
        };
        Answer::from_reads(subject, follow, read).await
    }

    pub async fn store(&self, record: Record) -> Result<Published, Error> {
        match self.begin(&self.writes, Task::Store(record)).await?.await {
            Ok(Completion::Stored(result)) => Ok(result?),
            _ => Err(self.outage(Failure::Silent)),
        }
    }

    async fn begin(
        &self,
        window: &Arc<Semaphore>,
        task: Task,
    ) -> Result<oneshot::Receiver<Completion>, Error> {
        // The timer is set only if there is no room at once.
        let room = timeout(self.config.timeout, window.clone().acquire_owned()).await;
        let (Ok(Ok(room)), true) = (room, self.is_connected()) else {
            let cause = if self.is_connected() { Failure::Overloaded } else { Failure::Silent };
            return Err(self.outage(cause));
        };
        // Only a connected client knows whether there is a roster.
        if matches!(task, Task::Read(_)) && self.with_client(|it| it.roster().is_none()) {
            return Err(Error::NamesNeedRoster);
        }
        let (id, (sender, end)) = (self.with_client(|it| it.begin(task)), oneshot::channel());
        self.waiters.borrow_mut().insert(id, (sender, room));
        self.stirred.notify_one();
        Ok(end)
    }

    fn outage(&self, cause: Failure) -> Error {
        let client = self.client.borrow();
        let needed = client.as_ref().and_then(Client::roster).map_or(1, |roster| roster.needed());
        Unavailable { answered: 0, needed, cause }.into()
    }

    pub async fn drive_for_ever(&self) {
        self.connect().await;
        for window in [&self.reads, &self.writes] {
            window.add_permits(self.config.window);
        }
        loop {
            let Err(error) = self.drive().await;
            tracing::warn!("the API connects to the overlay again: {error}");
            self.client.take();
            self.waiters.take();
            tokio::time::sleep(RECONNECT_GAP).await;
            self.connect().await;
        }
    }

    async fn connect(&self) {
        let mut has_warned = false;
        loop {
            let config = self.config.clone();
            match tokio::task::spawn_blocking(|| Client::connect(config)).await {
                Ok(Ok(client)) => {
                    self.client.replace(Some(client));
                    return;
                }
                Ok(Err(error)) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("the API cannot reach its own node yet: {error}");
                }
                _ => {}
            }
            tokio::time::sleep(RECONNECT_GAP).await;
        }
    }

    async fn drive(&self) -> Result<std::convert::Infallible, Error> {
        let arrivals = self.with_client(|client| client.as_fd().try_clone_to_owned())?;
        #[expect(deprecated, reason = "it is unsound only for a descriptor that it does not own")]
        let arrivals = AsyncFd::with_interest(arrivals, Interest::READABLE)?;
        loop {
            while let Some((id, end)) = self.with_client(|it| it.next_completion(Duration::ZERO))? {
                if let Some((waiter, _room)) = self.waiters.borrow_mut().remove(&id) {
                    // Its caller may have left.
                    _ = waiter.send(end);
                }
            }
            let rest = self.with_client(|client| client.rest()).unwrap_or(Duration::MAX);
            if rest.is_zero() {
                tokio::task::yield_now().await;
                continue;
            }
            let arrival = pin!(async { arrivals.readable().await.map(|mut it| it.clear_ready()) });
            _ = timeout(rest, select(arrival, pin!(self.stirred.notified()))).await;
        }
    }

    fn with_client<R>(&self, act: impl FnOnce(&mut Client) -> R) -> R {
        act(self.client.borrow_mut().as_mut().expect("only the driver takes it away"))
    }
}
