//! The thread that asks the chain: about unknown wallets within a budget, and about members again
//! and again. While it has no good answers it admits nobody new and evicts nobody.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use iacp_proto::Eid;
use iacp_proto::lagrix::{Credential, SuperNodes};
use iacp_rpc::CaFileError;
use serde::{Deserialize, Serialize};

use crate::{Address, Chain, ChainError, Config};

/// Members in one round of calls, and as many applicants, so that neither can starve the other.
const ROUND: usize = 8;
/// The budget for unknown wallets holds this much of its rate.
const BURST: Duration = Duration::from_secs(10);
const MAX_REFUSALS: usize = 4096;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    #[default]
    Ok,
    Unavailable,
    WrongChain,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub chain: Health,
    pub chain_error: Option<String>,
    /// Unknown wallets that were let in, those that were not, and members that have lapsed.
    pub admitted: u64,
    pub refused: u64,
    pub evicted: u64,
}

/// Reads a running checker's [`Report`].
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Report>>);

impl Monitor {
    pub fn report(&self) -> Report {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Report> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Watch {
    credential: Credential,
    due: Instant,
    last_used: Instant,
}

pub struct Checker {
    book: Arc<SuperNodes>,
    applicants: Receiver<Credential>,
    chain: Chain,
    recheck: Duration,
    /// A member that is in no table and has shaken no hands for this long is forgotten.
    idle_limit: Duration,
    /// What one unknown wallet costs, and until when the budget is spent.
    cost: Duration,
    spent_until: Instant,
    watches: HashMap<Eid, Watch>,
    /// Oldest first, with when each runs out.
    refusals: VecDeque<(Instant, Eid)>,
    monitor: Monitor,
    retry: Duration,
    memory: Option<Memory>,
}

/// The members on disk, so that a restart makes no strangers of them and revives no replaced key.
struct Memory {
    path: PathBuf,
    state: (u64, usize),
    saved_at: Instant,
}

impl Checker {
    /// # Panics
    /// If `book` has had a checker already.
    pub fn new(config: &Config, book: Arc<SuperNodes>) -> Result<Self, CaFileError> {
        Ok(Self {
            applicants: book.take_applicants().expect("a book has one checker"),
            book,
            chain: Chain::new(config)?,
            recheck: config.recheck,
            idle_limit: Duration::from_secs(3600),
            cost: Duration::from_secs(1) / config.unknown_rate,
            spent_until: Instant::now(),
            watches: HashMap::new(),
            refusals: VecDeque::new(),
            monitor: Monitor::default(),
            retry: FIRST_RETRY,
            memory: None,
        })
    }

    /// For a node, whose members are kept at `path` and hold tickets for `ticket_lifetime`.
    /// `outage` is what its first question to the chain has met with, if anything.
    pub fn resume(&mut self, path: PathBuf, ticket_lifetime: Duration, outage: Option<ChainError>) {
        self.note(outage.as_ref());
        let saved = path.exists().then(|| Credential::load_all(&path)).transpose();
        let saved = saved.inspect_err(|error| tracing::warn!("no members are remembered: {error}"));
        let now = Instant::now();
        for credential in saved.into_iter().flatten().flatten() {
            if credential.registry == self.book.registry()
                && Some(credential.node_id()) != self.book.own_id()
                && credential.is_authentic(self.book.network())
            {
                // A chain that answers has the first word, outside the budget for unknown wallets.
                outage.iter().for_each(|_| self.book.admit(credential));
                self.watch(credential, now);
            }
        }
        self.book.members().into_iter().for_each(|member| self.watch(member, now));
        self.idle_limit = self.idle_limit.max(ticket_lifetime);
        self.memory = Some(Memory { path, state: self.state(), saved_at: now });
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Returns once nothing else holds the book. `on_news` hears when the chain fails or recovers.
    pub fn run(mut self, on_news: impl Fn(Option<&ChainError>)) {
        while Arc::strong_count(&self.book) > 1 {
            let is_sound = self.monitor.lock().chain == Health::Ok;
            let result = if is_sound { self.round() } else { self.probe() };
            if self.note(result.as_ref().err()) {
                on_news(result.as_ref().err());
            }
            self.save();
        }
    }

    /// Says whether that is news.
    fn note(&self, error: Option<&ChainError>) -> bool {
        let health = match error {
            None => Health::Ok,
            Some(ChainError::WrongChain { .. }) => Health::WrongChain,
            Some(_) => Health::Unavailable,
        };
        let mut report = self.monitor.lock();
        report.chain_error = error.map(ToString::to_string);
        std::mem::replace(&mut report.chain, health) != health
    }

    /// All that a failing endpoint gets, however many wallets wait.
    fn probe(&mut self) -> Result<(), ChainError> {
        thread::sleep(self.retry.min(self.recheck));
        self.retry = (self.retry * 2).min(LAST_RETRY);
        // Never the zero address, on which a contract may revert.
        let own = self.book.own().map(|own| Address::of(&own.wallet));
        self.chain.is_active(own.unwrap_or(Address(self.book.registry().contract))).map(drop)
    }

    fn round(&mut self) -> Result<(), ChainError> {
        let mut wallets = self.due_members();
        wallets.extend(self.take_applicants(wallets.is_empty()));
        if wallets.is_empty() {
            return Ok(());
        }
        let mut answers = match self.chain.height() {
            Ok(height) => self.ask_all(&wallets, height),
            Err(error) => vec![Err(error); wallets.len()],
        };
        // Afterwards, so that an endpoint that has switched chains has no say.
        if let Err(error) = self.chain.check_id() {
            answers.fill(Err(error));
        }
        let mut result = Ok(());
        for (credential, answer) in wallets.into_iter().zip(answers) {
            match answer {
                Ok(is_active) => self.apply(credential, is_active),
                Err(error) => {
                    self.book.dismiss(&credential.node_id());
                    result = Err(error);
                }
            }
        }
        result.inspect(|()| self.retry = FIRST_RETRY)
    }

    /// Also lets go of idle members and of old refusals.
    fn due_members(&mut self) -> Vec<Credential> {
        let (now, own) = (Instant::now(), self.book.own_id());
        let mut forgotten = Vec::new();
        while let Some(&(until, node)) = self.refusals.front()
            && (until <= now || self.refusals.len() > MAX_REFUSALS)
        {
            self.refusals.pop_front();
            forgotten.push(node);
        }
        self.watches.retain(|node, watch| {
            if watch.due <= now && (self.book.take_use(node) || Some(*node) == own) {
                watch.last_used = now;
            }
            let is_idle = watch.due <= now && watch.last_used + self.idle_limit <= now;
            forgotten.extend(is_idle.then_some(*node));
            !is_idle
        });
        if !forgotten.is_empty() {
            self.book.forget(&forgotten);
        }
        let mut due: Vec<_> = self.watches.values().filter(|watch| watch.due <= now).collect();
        due.sort_by_key(|watch| watch.due);
        due.iter().take(ROUND).map(|watch| watch.credential).collect()
    }

    fn take_applicants(&mut self, may_wait: bool) -> Vec<Credential> {
        let mut wait = if may_wait { LONGEST_WAIT } else { Duration::ZERO };
        let mut taken = Vec::new();
        while taken.len() < ROUND {
            let now = Instant::now();
            let spent_until = self.spent_until.max(now) + self.cost;
            if spent_until > now + BURST {
                thread::sleep(wait.min(spent_until - (now + BURST)));
                break;
            }
            let Ok(applicant) = self.applicants.recv_timeout(wait) else { break };
            (self.spent_until, wait) = (spent_until, Duration::ZERO);
            taken.push(applicant);
        }
        taken
    }

    fn ask_all(&self, wallets: &[Credential], height: u64) -> Vec<Result<bool, ChainError>> {
        let chain = &self.chain;
        thread::scope(|scope| {
            let call = |credential: &Credential| {
                let ask = {
                    let wallet = Address::of(&credential.wallet);
                    move || chain.ask(wallet, height)
                };
                // A host that is out of threads still gets its answers, one by one.
                thread::Builder::new().spawn_scoped(scope, ask).map_err(|_| ask())
            };
            let calls: Vec<_> = wallets.iter().map(call).collect();
            let end = |call: Result<thread::ScopedJoinHandle<'_, _>, _>| match call {
                Ok(thread) => thread.join().expect("a call does not panic"),
                Err(answer) => answer,
            };
            calls.into_iter().map(end).collect()
        })
    }

    fn apply(&mut self, credential: Credential, is_active: bool) {
        let (node, wallet) = (credential.node_id(), Address::of(&credential.wallet));
        let (is_own, next) = (Some(node) == self.book.own_id(), Instant::now() + self.recheck);
        match (self.book.is_active(&node), is_active) {
            (true, true) => self.book.dismiss(&node),
            (false, true) => {
                tracing::info!("wallet {wallet} is an active super-node, with NodeID {node}");
                self.monitor.lock().admitted += 1;
                let saved = self.watches.get(&node).map(|watch| watch.credential);
                let later = saved.filter(|saved| saved.serial >= credential.serial);
                self.book.admit(later.unwrap_or(credential));
            }
            (true, false) => {
                let whose = if is_own { "this node's own wallet" } else { "wallet" };
                tracing::warn!("{whose} {wallet} is no longer an active super-node");
                self.monitor.lock().evicted += 1;
                self.book.refuse(node);
            }
            (false, false) => {
                self.monitor.lock().refused += u64::from(!is_own);
                self.book.refuse(node);
            }
        }
        if is_active || is_own {
            self.watch(credential, next);
        } else {
            self.watches.remove(&node);
            self.refusals.push_back((next, node));
        }
    }

    fn watch(&mut self, credential: Credential, due: Instant) {
        let watch = Watch { credential, due, last_used: Instant::now() };
        self.watches.entry(credential.node_id()).or_insert(watch).due = due;
    }

    /// Changes with what is to be saved.
    fn state(&self) -> (u64, usize) {
        (self.book.epoch(), self.watches.len())
    }

    fn save(&mut self) {
        let state = self.state();
        let is_due = |it: &&mut Memory| it.state != state && it.saved_at.elapsed() >= SAVE_INTERVAL;
        let Some(memory) = self.memory.as_mut().filter(is_due) else { return };
        (memory.state, memory.saved_at) = (state, Instant::now());
        let members = (self.watches.iter())
            .map(|(node, watch)| self.book.credential_of(node).unwrap_or(watch.credential));
        if let Err(error) = Credential::save_all(&Vec::from_iter(members), &memory.path) {
            tracing::warn!("the members could not be saved: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use iacp_proto::Network;

    use super::*;
    use crate::mock::{MockChain, REGISTRY, wallet};

    #[test]
    fn unknown_wallets_get_a_burst_and_then_their_rate_and_the_rest_wait() {
        let config = Config { unknown_rate: 2, ..MockChain::with([]).config() };
        let mut checker =
            Checker::new(&config, SuperNodes::new(Network::default(), REGISTRY, None)).unwrap();
        let credential = wallet(1).sign(&Network::default(), REGISTRY, Eid([1; 32]), 1);
        let (queue, applicants) = std::sync::mpsc::channel();
        (0..1000).for_each(|_| queue.send(credential).unwrap());
        checker.applicants = applicants;
        let mut taken = 0;
        for (unspent_s, due) in [(10, 20), (1, 2)] {
            let started = Instant::now();
            checker.spent_until = started + Duration::from_secs(10 - unspent_s);
            let count: usize = (0..5).map(|_| checker.take_applicants(false).len()).sum();
            // It is zero unless this thread has been held up.
            let earned = started.elapsed().as_millis() as usize / 500;
            assert!((due..=due + earned).contains(&count), "{count} and not {due}");
            taken += count;
        }
        assert_eq!(checker.applicants.try_iter().count(), 1000 - taken);
    }
}
