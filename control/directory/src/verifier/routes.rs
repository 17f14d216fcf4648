//! Meshline routes: their relays, times and signatures.
//!
//! Nothing waits here for the registry. A submitter whose relay is not known yet is told to ask again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use iacp_meshline::{Checker, Context, Invalid, RelayId, Route};
use iacp_planes::{Offer, RouteJob, RouteStep};
use iacp_proto::routes::{Pass, Proven, Question, Relays, Routes, Submission, encode_context};
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{MAX_CONTACTS, Reason, Reply};
use iacp_proto::{Eid, Key, Network, Now};

use super::Verifier;

const MAX_REMEMBERED_PASSES: usize = 4096;

/// What a node needs to take new routes. Its verify threads share one.
pub struct RouteRules {
    context: Context,
    clock_skew: Duration,
    relays: Arc<dyn Relays>,
    /// Where only relays may submit: the passes that have been checked, so that a route costs no
    /// third signature.
    passes: Option<Mutex<HashSet<(Eid, Pass)>>>,
}

impl RouteRules {
    pub fn new(
        context: Context,
        clock_skew: Duration,
        relays: Arc<dyn Relays>,
        wants_passes: bool,
    ) -> Self {
        Self { context, clock_skew, relays, passes: wants_passes.then(Mutex::default) }
    }

    /// All that a replica asks of a submission, the cheapest first. `duty` judges its key.
    pub fn admit(
        &self,
        now_s: u64,
        network: &Network,
        holder: Option<Eid>,
        submission: &[u8],
        duty: impl FnOnce(&Key) -> Result<(), Reason>,
    ) -> Result<Proven, Reason> {
        let Submission { route, pass } =
            Submission::parse(submission).map_err(|_| Reason::Malformed)?;
        if route.contents().context != self.context {
            return Err(Reason::OtherContext);
        }
        self.check_times(now_s, &route)?;
        self.check_pass(now_s, network, holder.zip(pass))?;
        let relay = self.relay(route.terms().relay_id, now_s)?;
        let proven = Proven::new(route, relay.key());
        duty(&proven.key())?;
        proven.route().check_signatures(&relay).map_err(|_| Reason::BadSignature)?;
        Ok(proven)
    }

    fn check_times(&self, now_s: u64, route: &Route) -> Result<(), Reason> {
        route.terms().check_times(now_s, self.clock_skew.as_secs()).map_err(|it| match it {
            Invalid::Expired => Reason::Expired,
            _ => Reason::FutureRoute,
        })
    }

    fn relay(&self, relay: RelayId, now_s: u64) -> Result<Arc<Checker>, Reason> {
        Ok(self.relays.look_up(relay, now_s).ok_or(Reason::RelayUnconfirmed)??)
    }

    fn check_pass(
        &self,
        now_s: u64,
        network: &Network,
        shown: Option<(Eid, Pass)>,
    ) -> Result<(), Reason> {
        let Some(passes) = &self.passes else { return Ok(()) };
        let shown @ (holder, pass) =
            shown.filter(|(_, pass)| pass.is_current(now_s)).ok_or(Reason::NotRelay)?;
        let relay = self.relay(pass.relay.relay_id(), now_s)?;
        let passes = || passes.lock().expect("a panic aborts");
        if passes().contains(&shown) {
            return Ok(());
        }
        if !pass.is_for(holder, network, &self.context, &relay) {
            return Err(Reason::NotRelay);
        }
        let mut passes = passes();
        if passes.len() >= MAX_REMEMBERED_PASSES {
            passes.clear();
        }
        passes.insert(shown);
        Ok(())
    }

    fn answer(&self, now_s: u64, question: &[u8]) -> Result<Vec<u8>, Reason> {
        match Question::parse(question).map_err(|_| Reason::Malformed)? {
            Question::Context => Ok(encode_context(&self.context)),
            Question::Relay(relay) => {
                let relay = self.relays.look_up(relay, now_s).ok_or(Reason::RelayUnconfirmed)?;
                Ok(vec![relay.err().map_or(0, |unusable| unusable as u8)])
            }
        }
    }
}

impl Verifier {
    /// Without rules the node takes no new route.
    #[must_use]
    pub fn with_routes(self, routes: Option<Arc<RouteRules>>) -> Self {
        Self { routes, ..self }
    }

    pub(super) fn examine_route(&self, now: Now, job: &RouteJob) {
        let examined = match job.step {
            RouteStep::Ask => self
                .route_rules()
                .and_then(|rules| rules.answer(now.unix_ms / 1000, &job.bytes))
                .map(|answer| self.fabric.reply(job.requester, Reply::Meshline(answer))),
            RouteStep::Submit | RouteStep::Copy => self.pass_route_on(now, job),
        };
        examined.unwrap_or_else(|reason| self.fabric.reply(job.requester, reason.into()));
    }

    fn route_rules(&self) -> Result<&RouteRules, Reason> {
        self.routes.as_deref().ok_or(Reason::NoMeshline)
    }

    fn pass_route_on(&self, now: Now, job: &RouteJob) -> Result<(), Reason> {
        let duty = |key: &Key| self.check_duty(&self.tables.view(), key);
        let (key, routes) = if job.step == RouteStep::Submit {
            let (rules, now_s) = (self.route_rules()?, now.unix_ms / 1000);
            let proven = rules.admit(now_s, &self.network, job.holder, &job.bytes, duty)?;
            (proven.key(), Routes::from_iter([proven]))
        } else {
            let proven = Proven::parse(&job.bytes).map_err(|_| Reason::Malformed)?;
            duty(&proven.key())?;
            self.check_sender(now.unix_ms / 1000, job.holder, &proven)?;
            (proven.key(), self.check_copied_routes(now, Routes::from_iter([proven]))?)
        };
        self.send_offer(job.requester, key, Offer::Routes(routes))
    }

    /// In an open overlay anyone can send a copy. Only a node near the key can have been its
    /// replica, so news from any other must be as current as a submission.
    fn check_sender(&self, now_s: u64, sender: Option<Eid>, copy: &Proven) -> Result<(), Reason> {
        let (view, key) = (self.tables.view(), copy.key());
        let is_near = |node| view.duty.placement.closest(&key, MAX_CONTACTS).any(|it| *it == node);
        if !view.membership.is_open() || sender.is_some_and(is_near) {
            return Ok(());
        }
        let held = self.tables.records.read(&key, |held| Dossier::decode(held.items).ok());
        if held.flatten().unwrap_or_default().routes.merge(&Routes::from_iter([copy.clone()])) {
            let rules = self.route_rules()?;
            rules.check_times(now_s, copy.route())?;
            rules.relay(copy.route().terms().relay_id, now_s)?;
        }
        Ok(())
    }

    /// Routes that this node will never take count as none, or it could never catch up.
    pub(super) fn check_fetched_routes(&self, now: Now, routes: Routes) -> Result<Routes, Reason> {
        match self.check_copied_routes(now, routes) {
            Err(Reason::NoMeshline | Reason::OtherContext | Reason::RelayUnknown) => {
                Ok(Routes::default())
            }
            other => other,
        }
    }

    /// A floor must reach a new replica though its route has expired or its relay has lapsed since.
    /// A roster's members are trusted to have asked the registry. Strangers are not.
    fn check_copied_routes(&self, now: Now, routes: Routes) -> Result<Routes, Reason> {
        if routes.are_from_the_future(now.unix_ms) {
            return Err(Reason::FutureRoute);
        }
        for route in routes.all().iter().map(Proven::route) {
            if self.tables.view().membership.is_open() {
                let rules = self.route_rules()?;
                if route.contents().context != rules.context {
                    return Err(Reason::OtherContext);
                }
                let is_registered = rules.relays.is_registered(route.terms().relay_id);
                if !is_registered.ok_or(Reason::RelayUnconfirmed)? {
                    return Err(Reason::RelayUnknown);
                }
            }
        }
        routes.all().iter().all(Proven::is_authentic).then_some(routes).ok_or(Reason::BadSignature)
    }
}
