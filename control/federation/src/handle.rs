//! Starting a gateway, and using it from other threads.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, ensure};
use iacp_fams::{Address, Agent, Config, Gateway, Page, Query, Whereabouts};
use iacp_proto::{Eid, Now};
use mio::net::TcpListener;
use mio::{Interest, Poll, Waker};

use crate::reactor::{BELL, Reactor};
use crate::store::{Snapshot, Store};
use crate::tls::Tls;

/// A full mailbox makes its callers wait.
const MAILBOX_SLOTS: usize = 64;
const MERGE_POLL: Duration = Duration::from_millis(5);
const MERGE_PATIENCE: Duration = Duration::from_secs(4);

/// Finds a peer's addresses, the best first. It may block.
pub type Lookup = Arc<dyn Fn(&Address) -> anyhow::Result<Vec<SocketAddr>> + Send + Sync>;
pub(crate) type Job = Box<dyn FnOnce(&mut Reactor) + Send>;

#[derive(Clone)]
pub(crate) struct Mailbox(SyncSender<Job>, Arc<Waker>);

impl Mailbox {
    /// Runs `job` on the network's thread.
    pub fn ask<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Reactor) -> R + Send + 'static,
    ) -> anyhow::Result<R> {
        let (reply, answer) = mpsc::sync_channel(1);
        // If the thread has gone, the job is dropped and the answer fails.
        _ = self.0.send(Box::new(move |reactor| _ = reply.send(job(reactor))));
        self.1.wake()?;
        answer.recv().ok().context("the federation gateway has stopped")
    }
}

/// A gateway that has its port and its store. Each of the two loops needs a thread.
pub struct Service {
    pub handle: Handle,
    pub network: Box<dyn FnOnce() -> std::io::Result<()> + Send>,
    pub disk: Box<dyn FnOnce() + Send>,
}

impl Service {
    pub fn open(config: Config, data_dir: &Path, lookup: Lookup) -> anyhow::Result<Self> {
        let (tls, poll) = (Tls::load(&config)?, Poll::new()?);
        let bind = |address| {
            let mut listener = TcpListener::bind(address)
                .with_context(|| format!("cannot listen on {address}"))?;
            poll.registry().register(&mut listener, BELL, Interest::READABLE)?;
            anyhow::Ok(listener)
        };
        let listener = config.listen.map(bind).transpose()?;
        let listen = listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let (key, origins) = (tls.signing_key(), tls.origins.clone());
        let mut gateway = Gateway::new(Now::read(), config, key, origins, rand::make_rng());
        let store = Arc::new(Store::open(data_dir, &mut gateway)?);

        let ((post, jobs), (rows, batches)) =
            (mpsc::sync_channel(MAILBOX_SLOTS), mpsc::sync_channel(1));
        let (running, ended) = mpsc::sync_channel(0);
        let mailbox = Mailbox(post, Arc::new(Waker::new(poll.registry(), BELL)?));
        let handle = Handle {
            listen,
            mailbox: mailbox.clone(),
            store: store.clone(),
            editing: Mutex::new(()),
            ended: Mutex::new(ended),
        };
        let (shared, state) = (store.clone(), Default::default());
        let reactor =
            Reactor { gateway, tls, poll, listener, jobs, mailbox, lookup, store, rows, state };
        let disk = move || {
            shared.save_for_ever(&batches);
            drop(running);
        };
        Ok(Self { handle, network: Box::new(|| reactor.run()), disk: Box::new(disk) })
    }
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub gateway: iacp_fams::Status,
    pub listen: Option<SocketAddr>,
    /// Tombstones that a crash would lose.
    pub unsaved: usize,
    pub storage_failing: bool,
}

/// Its calls block.
pub struct Handle {
    listen: Option<SocketAddr>,
    mailbox: Mailbox,
    store: Arc<Store>,
    /// So that the store and the gateway see changes in the same order.
    editing: Mutex<()>,
    /// Disconnects when the store is closed.
    ended: Mutex<Receiver<()>>,
}

impl Handle {
    pub fn status(&self) -> anyhow::Result<Status> {
        let listen = self.listen;
        self.mailbox.ask(move |Reactor { gateway, store, .. }| Status {
            gateway: gateway.status(Now::read()),
            listen,
            unsaved: gateway.unsaved().0 + store.in_flight.load(Ordering::Relaxed),
            storage_failing: store.is_failing.load(Ordering::Relaxed),
        })
    }

    /// Adds or replaces a local agent, and returns once it is on disk. Gives what is redacted.
    pub fn add(&self, agent: Agent) -> anyhow::Result<Vec<String>> {
        let (internal_domains, limit) = self.mailbox.ask(|Reactor { gateway, .. }| {
            (gateway.config().internal_domains.clone(), gateway.config().records_per_origin)
        })?;
        let redacted = agent.check(&internal_domains)?;
        let _editing = self.editing.lock();
        ensure!(
            self.store.put_agent(&agent, limit)?,
            "there are {limit} local agents already, which is federation.records_per_origin"
        );
        self.mailbox.ask(|reactor| reactor.gateway.put_agent(agent))?;
        Ok(redacted)
    }

    /// False if there is no such local agent.
    pub fn remove(&self, id: String) -> anyhow::Result<bool> {
        let _editing = self.editing.lock();
        let was_there = self.store.remove_agent(&id)?;
        self.mailbox.ask(move |reactor| reactor.gateway.remove_agent(&id))?;
        Ok(was_there)
    }

    /// Waits for a full sync that is being merged.
    pub fn search(&self, query: &Query) -> anyhow::Result<Page> {
        let until = Now::read().uptime + MERGE_PATIENCE;
        loop {
            let query = query.clone();
            if let Some(page) =
                self.mailbox.ask(move |it| it.gateway.search(Now::read(), &query))?
            {
                return Ok(page);
            }
            ensure!(Now::read().uptime < until, "a large full sync is being merged; try again");
            std::thread::sleep(MERGE_POLL);
        }
    }

    /// The local agents that follow the overlay.
    pub fn followed(&self) -> anyhow::Result<Vec<(String, Eid)>> {
        self.mailbox.ask(|reactor| reactor.gateway.followed())
    }

    pub fn locate(&self, news: Vec<(String, Eid, Whereabouts)>) -> anyhow::Result<()> {
        self.mailbox.ask(|reactor| {
            news.into_iter().for_each(|(id, eid, it)| reactor.gateway.locate(&id, eid, it));
        })
    }

    /// Nothing changes unless all of `config` is valid.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let tls = Tls::load(&config)?;
        self.mailbox.ask(|reactor| reactor.reload(config, tls))?
    }

    pub fn snapshot(&self) -> anyhow::Result<Snapshot> {
        self.store.snapshot()
    }

    /// Withdraws the local agents, ends the sessions and closes the store.
    pub fn stop(&self) {
        _ = self.mailbox.ask(Reactor::stop);
        _ = self.ended.lock().map(|ended| ended.recv());
    }
}
