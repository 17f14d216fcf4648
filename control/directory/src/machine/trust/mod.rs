//! What a node does about the evidence that it holds: it bars keys, blames hosts, and has all
//! that still lacks a certificate voted on.

mod bars;
mod cases;
mod clock;
mod filters;
mod inquiries;
mod partition;
mod reputation;
mod screening;

use std::time::Duration;

use iacp_planes::Requester;
use iacp_proto::call::{Task, earliest};
use iacp_proto::trust::{Dossier, Evidence};
use iacp_proto::wire::Reply;
use iacp_proto::{Eid, Identity, Now};

use self::bars::Bars;
use self::cases::Cases;
use self::clock::Clock;
pub(super) use self::filters::FilterDownload;
use self::filters::Filters;
use self::inquiries::Inquiries;
use self::partition::Partition;
pub(super) use self::reputation::Reputations;
use self::screening::Screenings;
use super::records::decode;
use super::{Control, ControlSetup};
use crate::{Note, QuorumConfig};

/// Between one replica's turn to file and the next one's, so that as a rule only one does.
const STAGGER: Duration = Duration::from_millis(250);

pub(super) struct Trust {
    config: QuorumConfig,
    identity: Identity,
    bars: Bars,
    cases: Cases,
    filters: Filters,
    inquiries: Inquiries,
    partition: Partition,
    screenings: Screenings,
    pub clock: Clock,
    pub reputations: Reputations,
}

impl Trust {
    pub fn new(now: Now, identity: Identity, setup: &ControlSetup) -> Self {
        let ControlSetup { quorum: config, saved, tables, policy, repair, .. } = setup;
        Self {
            config: *config,
            identity,
            bars: Bars::new(saved, tables),
            cases: Cases::default(),
            filters: Filters::new(now, config.filter_interval),
            inquiries: Inquiries::default(),
            partition: Partition::new(saved, tables),
            screenings: Screenings::default(),
            clock: Clock::new(*config, policy.clock_skew, repair.heartbeat_interval),
            reputations: Reputations::new(now, *config, saved, tables.clone()),
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        earliest([self.cases.deadline(), self.inquiries.deadline(), Some(self.filters.deadline())])
    }
}

impl Control {
    /// At the start, before any worker asks the filter.
    pub(super) fn review_all(&mut self, now: Now, keys: &[iacp_proto::Key]) {
        for key in keys {
            let dossier = self.tables.records.read(key, decode).unwrap_or_default();
            dossier.eid().into_iter().for_each(|eid| self.review(now, eid, &dossier));
        }
        while self.has_filter_work() {
            self.rebuild_filter();
        }
    }

    pub(super) fn tend_trust(&mut self, now: Now) {
        for eid in self.records.take_changed_ledgers() {
            self.review(now, eid, &self.dossier_of(&eid));
        }
        self.rebuild_filter();
        self.watch_for_partition(now);
        self.trust.reputations.advance(now);
        self.trust.bars.note_holders(&self.fabric.holders);
        self.screen(now);
        self.advance_cases(now);
        self.advance_filters(now);
        self.trust.inquiries.advance(now, &mut self.operations);
    }

    pub(super) fn give_opinion(&mut self, now: Now, requester: Requester, eid: Eid) {
        let score = self.trust.reputations.of(now, &eid, &self.dossier_of(&eid).ledger);
        self.fabric.reply(requester, Reply::Reputation((score * 10_000.0).round() as u16));
    }

    fn dossier_of(&self, eid: &Eid) -> Dossier {
        self.tables.records.read(&eid.key(), decode).unwrap_or_default()
    }

    /// Draws the consequences from what is on disk about `eid`, and says when to look again.
    fn review(&mut self, now: Now, eid: Eid, dossier: &Dossier) {
        let (key, ledger) = (eid.key(), &dossier.ledger);
        if ledger.is_empty() {
            self.trust.cases.close(&eid);
            return self.on_ledger_gone(eid);
        }
        // A voter that is no replica may have seen only half of the story.
        if !self.digests.is_holder(&key) {
            if self.cares_about(&eid) {
                self.trust.inquiries.push(eid, true);
            }
            return self.trust.cases.look_again(eid, now.uptime + self.trust.config.last_retry);
        }
        self.bar_by_own_ledger(now, eid, ledger.standing(now.unix_ms).is_barred());
        for host in self.blame_hosts(dossier, |_, _| true) {
            self.operations
                .begin_within(Task::Notify(host.key(), eid), self.trust.config.consensus_timeout);
        }
        let until_close = ledger.next_close(now.unix_ms).map(|at_ms| {
            // The wall clock may step in the meantime.
            Duration::from_millis(at_ms - now.unix_ms).min(self.trust.config.last_retry)
        });
        match (ledger.next_to_file(now.unix_ms), until_close) {
            (Some(evidence), _) => {
                let own = self.own.eid.key().distance(&key);
                let holders = self.digests.holders().replicas(&key);
                let turn = holders.filter(|other| other.key().distance(&key) < own).count() as u32;
                // All else has a submitter of its own, which is most likely still at work.
                let is_own_finding =
                    matches!(evidence, Evidence::Slash(_)) || dossier.versions.is_conflict();
                let wait = if is_own_finding { STAGGER } else { self.trust.config.first_retry };
                self.trust.cases.file_at(eid, now.uptime + wait + STAGGER * turn);
            }
            (None, Some(wait)) => self.trust.cases.look_again(eid, now.uptime + wait),
            (None, None) => self.trust.cases.close(&eid),
        }
    }

    /// Gives the hosts, among those that are `wanted`, whose blame has changed.
    fn blame_hosts(&mut self, dossier: &Dossier, wanted: impl Fn(&Self, &Eid) -> bool) -> Vec<Eid> {
        let mut hosts = Reputations::hosts_in(dossier);
        hosts.retain(|host| wanted(self, host));
        hosts.retain(|host| {
            let changes = self.trust.reputations.blame(*host, dossier);
            let has_changed = !changes.is_empty();
            for (host, bytes) in changes {
                self.records.note(Note::Liabilities(host), bytes);
            }
            has_changed
        });
        hosts
    }
}
