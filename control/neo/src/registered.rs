//! The relays of a registry on Neo, and the threads that keep up with it.

use std::net::IpAddr;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use iacp_meshline::{Context, RelayId};
use iacp_proto::Now;
use iacp_proto::routes::{Relay, Relays};
use iacp_proto::routing::Scope;
use iacp_rpc::{CaFileError, Cause, Client, Options, Url};

use crate::book::{Book, Miss};
use crate::{Config, Descriptor, Registry, RegistryError};

/// After a failure, so that an RPC node in trouble gets no more than a few calls in this time.
const PAUSE: Duration = Duration::from_secs(1);
/// The most that fits the handshake in which relays show their descriptors to each other.
const MAX_DESCRIPTOR_BYTES: usize = 65_535;

pub struct RegisteredRelays {
    context: Context,
    refresh: Duration,
    registry: Registry,
    /// For the addresses that relays have chosen.
    fetcher: Client,
    book: Mutex<Book>,
    questions: Condvar,
    fetches: Condvar,
}

impl RegisteredRelays {
    /// So many threads should run [`Self::fetch_for_ever`], so that one slow relay holds up no other.
    pub const FETCHERS: usize = 4;

    /// Contacts nobody yet.
    pub fn new(config: &Config, rpc_url: &Url) -> Result<Self, CaFileError> {
        let options = Options {
            timeout: config.timeout,
            ca_file: config.ca_file.clone(),
            may_contact: rpc_url.believable_at(),
            ..Options::default()
        };
        let registry = Registry::new(Client::new(&options)?, rpc_url.clone(), config.context);
        let may_contact =
            if config.private_relays { Options::default().may_contact } else { is_public };
        let options = Options { max_body_bytes: MAX_DESCRIPTOR_BYTES, may_contact, ..options };
        Ok(Self {
            context: config.context,
            refresh: config.refresh,
            registry,
            fetcher: Client::new(&options)?,
            book: Mutex::new(Book::new(config)),
            questions: Condvar::new(),
            fetches: Condvar::new(),
        })
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().expect("a panic aborts")
    }

    /// Wakes the threads that `ask` has made work for.
    fn consult<R>(&self, ask: impl FnOnce(&mut Book, Duration) -> R) -> R {
        let mut book = self.book();
        let answer = ask(&mut book, Now::read().uptime);
        if book.next_question().is_some() {
            self.questions.notify_one();
        }
        if book.has_fetches() {
            self.fetches.notify_one();
        }
        answer
    }

    /// For one thread.
    pub fn read_for_ever(&self) -> ! {
        let (mut next_listing, mut has_failed) = (Duration::ZERO, false);
        loop {
            let wait = next_listing.saturating_sub(Now::read().uptime);
            let is_idle = |book: &mut Book| book.next_question().is_none();
            drop(self.questions.wait_timeout_while(self.book(), wait, is_idle));
            let result = self.read(&mut next_listing, has_failed);
            has_failed = result.is_err();
            if let Err(error) = result {
                self.set_health(Some(&error));
                std::thread::sleep(PAUSE.min(self.refresh));
            }
        }
    }

    fn read(&self, next_listing: &mut Duration, has_failed: bool) -> Result<(), RegistryError> {
        let now = Now::read().uptime;
        // The URL may lead to another node by now.
        if has_failed || *next_listing <= now {
            self.registry.check_network()?;
            self.registry.check_progress(Now::read().unix_ms)?;
        }
        if *next_listing <= now {
            *next_listing = now + self.refresh;
            // Many RPC nodes allow no iterators. Relays are then asked for one by one.
            if let listing @ (Ok(_) | Err(RegistryError::Truncated)) = self.registry.relays() {
                let now = Now::read().uptime;
                listing.into_iter().flatten().for_each(|entry| self.book().note_entry(now, entry));
                // The contract has answered, so an old status has no more claim to the grace.
                self.set_health(None);
            }
        }
        let Some(relay) = self.book().next_question() else { return Ok(()) };
        match self.registry.relay(relay).inspect_err(|_| self.book().drop_question(relay))? {
            Some(entry) => self.book().note_entry(Now::read().uptime, entry),
            None => self.book().note_absence(Now::read().uptime, relay),
        }
        self.set_health(None);
        Ok(())
    }

    fn set_health(&self, error: Option<&RegistryError>) {
        let was_failing = std::mem::replace(&mut self.book().is_failing, error.is_some());
        match (error, was_failing) {
            (Some(error), false) => tracing::warn!("the Meshline registry cannot be read: {error}"),
            (None, true) => tracing::info!("the Meshline registry can be read again"),
            _ => {}
        }
    }

    pub fn fetch_for_ever(&self) -> ! {
        loop {
            let book = self.fetches.wait_while(self.book(), |book| !book.has_fetches());
            let Some((relay, url)) = book.ok().and_then(|mut book| book.take_fetch()) else {
                continue;
            };
            let fetched = self.fetch(relay, &url);
            let outcome = fetched.clone().map_err(|(miss, _)| miss);
            let is_news = self.book().note_fetch(Now::read().uptime, (relay, url), outcome);
            if is_news && let Err((_, problem)) = fetched {
                tracing::warn!("Meshline relay {relay} gives no descriptor: {problem}");
            }
        }
    }

    fn fetch(&self, relay: RelayId, url: &Url) -> Result<Descriptor, (Miss, String)> {
        let document = self.fetcher.get(url).map_err(|error| match error.cause {
            Cause::ForbiddenAddress => {
                (Miss::Invalid, format!("{error}; see meshline.private_relays"))
            }
            Cause::TooLarge(_) | Cause::Redirect(_) => (Miss::Invalid, error.to_string()),
            _ => (Miss::Unreachable, error.to_string()),
        })?;
        let problem = match Descriptor::verify(&document, &self.context) {
            Ok(it) if it.key.relay_id() != relay => "it is another relay's".into(),
            Ok(it) if !it.is_current(Now::read().unix_ms / 1000) => "it has expired".into(),
            Ok(descriptor) => return Ok(descriptor),
            Err(invalid) => invalid.to_string().chars().take(200).collect(),
        };
        Err((Miss::Invalid, problem))
    }
}

fn is_public(ip: IpAddr) -> bool {
    Scope::of(ip) == Scope::Public && !ip.is_multicast()
}

impl Relays for RegisteredRelays {
    fn look_up(&self, relay: RelayId, now_s: u64) -> Option<Relay> {
        self.consult(|book, now| book.look_up(now, now_s, relay))
    }

    fn is_registered(&self, relay: RelayId) -> Option<bool> {
        self.consult(|book, now| book.is_registered(now, relay))
    }
}
