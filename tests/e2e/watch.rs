//! The watcher of many agents, among real nodes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use iacp_client::{
    Cause, Config, Error, GrantDraft, Name, Standing, Subject, Subscription, Update, Watcher,
};
use nix::sys::signal::Signal;

use crate::harness::*;

/// Below the ten seconds after which a watcher reads for any other reason than enough hints.
const PROMPTLY: Duration = Duration::from_secs(9);

/// Keeps each subject's updates, each as a word.
struct Listener {
    watcher: Watcher,
    heard: Arc<Mutex<HashMap<Subject, Vec<String>>>>,
}

fn gist(update: &Update) -> String {
    match update.as_ref().map(|answer| answer.agent()) {
        Err(Error::NamesNeedRoster) => "no names".to_owned(),
        Err(_) => "outage".to_owned(),
        Ok(None) => "dead end".to_owned(),
        Ok(Some(agent)) if agent.standing != Standing::Nominal => agent.standing.to_string(),
        Ok(Some(agent)) => {
            let locator = agent.record.as_ref().and_then(|record| record.content().locator);
            locator.map_or("absent".to_owned(), |locator| locator.to_string())
        }
    }
}

fn agent(name: &str) -> Subject {
    Subject::Agent(identity(name).eid())
}

impl Listener {
    fn new(config: Config) -> Self {
        Self { watcher: Watcher::start(config).unwrap(), heard: Arc::default() }
    }

    fn watch(&self, subject: &Subject, follow: bool) -> Subscription {
        let (heard, key) = (self.heard.clone(), subject.clone());
        let note = move |update: &Update| {
            heard.lock().unwrap().entry(key.clone()).or_default().push(gist(update));
        };
        self.watcher.watch(subject.clone(), follow, note).unwrap()
    }

    fn history(&self, subject: &Subject) -> Vec<String> {
        self.heard.lock().unwrap().get(subject).cloned().unwrap_or_default()
    }

    #[track_caller]
    fn awaits(&self, subject: &Subject, word: &str) {
        wait_until(word, || self.history(subject).last().is_some_and(|last| last == word));
    }

    #[track_caller]
    fn hears(&self, subject: &Subject, word: &str) {
        let started = Instant::now();
        self.awaits(subject, word);
        assert!(started.elapsed() < PROMPTLY, "{word} came with no hint");
    }
}

/// Until node 0 answers ten questions about changes, and meanwhile far fewer reads than polling makes.
fn await_calm(overlay: &Overlay) {
    let counts =
        || ["get_changes", "find_value"].map(|it| overlay.count(0, &format!("/packets/{it}")));
    wait_until("a calm", || {
        let before = counts();
        let after =
            wait_for("ten questions", || Some(counts()).filter(|it| it[0] >= before[0] + 10));
        after[1] - before[1] < 30
    });
}

/// Watches `count` agents until they are calm, and then moves one and revokes another.
fn follows_a_fleet(mut overlay: Overlay, count: usize, disturb: impl FnOnce(&mut Overlay)) {
    let mut client = overlay.client(0);
    overlay.store_all(0, &fleet(0..count, 1));
    let listener = Listener::new(overlay.client_config(0));
    let agents = Vec::from_iter((0..count).map(|number| agent(&format!("agent-{number}"))));
    let _subscriptions = Vec::from_iter(agents.iter().map(|it| listener.watch(it, false)));
    agents.iter().for_each(|it| listener.awaits(it, HERE));
    await_calm(&overlay);

    disturb(&mut overlay);
    client.publish(&identity("agent-1"), &at(THERE), HOUR).unwrap();
    listener.hears(&agents[1], THERE);
    client.revoke(&identity("agent-2"), Cause::KeyCompromise, None).unwrap();
    listener.hears(&agents[2], "revoked");
    let updates = agents.iter().map(|it| listener.history(it).len());
    assert_eq!(updates.sum::<usize>(), count + 2);
}

#[test]
fn a_thousand_agents_cost_no_polling_and_two_dead_replicas_hide_no_change() {
    let kill_two = |overlay: &mut Overlay| overlay.stop(5..7, Signal::SIGKILL);
    follows_a_fleet(Overlay::running(Backend::Auto, 7), 1000, kill_two);
}

#[test]
fn a_fleet_is_followed_in_an_open_overlay() {
    let mut overlay = Overlay::planned(Backend::Auto, 9);
    overlay.open_up();
    overlay.start_all();
    overlay.await_peers(overlay.all(), 8);
    let (listener, name) =
        (Listener::new(overlay.client_config(0)), "org.example".parse().unwrap());
    let subscription = listener.watch(&name, false);
    listener.awaits(&name, "no names");
    drop((listener, subscription));
    follows_a_fleet(overlay, 100, |_| {});
}

#[test]
fn an_outage_is_told_once_and_a_restart_hides_no_change() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    let config = Config { timeout: Duration::from_secs(1), ..overlay.client_config(0) };
    let (listener, subject) = (Listener::new(config), agent("agent"));
    let _subscription = listener.watch(&subject, false);
    listener.awaits(&subject, "outage");
    overlay.start_all();
    listener.awaits(&subject, "absent");

    overlay.stop(0..1, Signal::SIGKILL);
    listener.awaits(&subject, "outage");
    overlay.start_all();
    overlay.client(0).publish(&identity("agent"), &at(HERE), HOUR).unwrap();
    listener.awaits(&subject, HERE);
    let history = listener.history(&subject);
    assert!(history.windows(2).all(|pair| pair[0] != pair[1]), "{history:?}");
}

#[test]
fn a_name_is_followed_through_its_binding_its_agent_a_successor_an_expiry_and_its_curator() {
    let mut overlay = Overlay::planned(Backend::Auto, 4);
    overlay.set("quorum.claim_bits", 4);
    overlay.start_all();
    let (mut client, listener) = (overlay.client(0), Listener::new(overlay.client_config(0)));
    let [owner, first, heir] = ["owner", "first", "heir"].map(identity);
    let name: Name = "org.example.till".parse().unwrap();
    let till = Subject::Name(name.clone());
    let _subscription = listener.watch(&till, true);
    let dropped = listener.watch(&agent("first"), false);
    listener.awaits(&till, "dead end");
    listener.awaits(&agent("first"), "absent");
    drop(dropped);

    client.register(&owner, "org.example".parse().unwrap(), |_| {}).unwrap();
    client.grant(&owner, GrantDraft::binding(name, Some(first.eid()))).unwrap();
    listener.hears(&till, "absent");
    client.publish(&first, &at(HERE), HOUR).unwrap();
    listener.hears(&till, HERE);
    client.publish(&heir, &at(THERE), HOUR).unwrap();
    client.revoke(&first, Cause::OperationalRotation, Some(&heir)).unwrap();
    listener.hears(&till, THERE);
    client.publish(&heir, &at(HERE), Duration::from_secs(2)).unwrap();
    listener.hears(&till, "absent");
    client.revoke(&owner, Cause::KeyCompromise, None).unwrap();
    listener.hears(&till, "dead end");
    assert_eq!(listener.history(&agent("first")), ["absent"]);
}
