//! Keeps the catalog in step with the directory. Only a confirmed answer changes it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use iacp_client::{Eid, Error, Subject, Subscription, Update, Watcher};
use tokio::sync::watch;

use crate::Config;
use crate::catalog::Catalog;
use crate::resources::{self, Whereabouts};

struct Shared {
    config: Config,
    watcher: Watcher,
    catalog: watch::Sender<Catalog>,
    /// Subjects whose last update was an error.
    unconfirmed: AtomicUsize,
}

/// The catalog is kept for as long as the subscriptions are.
pub fn start(
    config: &Config,
    watcher: &Watcher,
) -> Result<(watch::Receiver<Catalog>, Vec<Subscription>), Error> {
    let subjects = config.subjects();
    let (catalog, reader) =
        watch::channel(Catalog::awaiting(subjects.iter().map(|it| it.to_string())));
    let (config, unconfirmed) = (config.clone(), AtomicUsize::new(0));
    let shared = Arc::new(Shared { config, watcher: watcher.clone(), catalog, unconfirmed });
    let track = |subject: &Subject| {
        let mut tracker = Tracker {
            shared: shared.clone(),
            subject: subject.clone(),
            bound: Arc::default(),
            backstop: None,
            is_unconfirmed: false,
        };
        watcher.watch(subject.clone(), false, move |update| tracker.absorb(update))
    };
    Ok((reader, subjects.into_iter().map(track).collect::<Result<_, _>>()?))
}

impl Shared {
    fn publish(&self, subject: &Subject, agent: Whereabouts) {
        let resources = resources::of(&self.config, subject, agent);
        if self.catalog.send_if_modified(|catalog| catalog.set(subject.to_string(), resources))
            && agent.locator.is_none()
        {
            let why = match agent {
                Whereabouts { key: None, .. } => "the name leads to no agent",
                Whereabouts { is_trusted: false, .. } => "its key is not to be trusted",
                Whereabouts { .. } => "it has no live record with a locator",
            };
            tracing::info!("Envoy has no endpoint for {subject}: {why}");
        }
    }
}

struct Tracker {
    shared: Arc<Shared>,
    subject: Subject,
    /// The key that a name last led to.
    bound: Arc<Mutex<Option<Eid>>>,
    /// On that key alone, so that an outage of the name's replicas hides no move or revocation.
    /// It shares its read with the name.
    backstop: Option<Subscription>,
    is_unconfirmed: bool,
}

impl Tracker {
    fn absorb(&mut self, update: &Update) {
        self.note_outage(update);
        let Ok(answer) = update else { return };
        let agent = answer.agent().map(Whereabouts::from).unwrap_or_default();
        self.shared.publish(&self.subject, agent);
        if matches!(self.subject, Subject::Name(_)) {
            let before = std::mem::replace(&mut *self.bound.lock().expect("no panic"), agent.key);
            if before != agent.key {
                self.backstop = agent.key.and_then(|key| self.watch_key(key).ok());
            }
        }
    }

    fn watch_key(&self, key: Eid) -> Result<Subscription, Error> {
        let (shared, subject, bound) =
            (self.shared.clone(), self.subject.clone(), self.bound.clone());
        self.shared.watcher.watch(Subject::Agent(key), false, move |update| {
            // An update may still come after the name has gone to another key.
            if let Some(agent) = update.as_ref().ok().and_then(|answer| answer.agent())
                && *bound.lock().expect("no panic") == Some(key)
            {
                shared.publish(&subject, agent.into());
            }
        })
    }

    /// One line when an outage begins and one when it ends, however many agents it touches.
    fn note_outage(&mut self, update: &Update) {
        if std::mem::replace(&mut self.is_unconfirmed, update.is_err()) == update.is_err() {
            return;
        }
        let (count, subject) = (&self.shared.unconfirmed, &self.subject);
        match update {
            Err(error) if count.fetch_add(1, Ordering::Relaxed) == 0 => tracing::warn!(
                "Envoy keeps what it has for {subject}, and for any other agent without a confirmed answer: {error}"
            ),
            Ok(_) if count.fetch_sub(1, Ordering::Relaxed) == 1 => {
                tracing::info!("all of Envoy's agents have confirmed answers again");
            }
            _ => {}
        }
    }
}
