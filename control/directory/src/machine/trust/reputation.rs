//! This node's own opinion of keys. It sets the work that they owe, and never their standing.
//!
//! The draft's average is linear, so its two parts are kept apart: conduct, which a node sees only
//! of its peers, and a penalty that follows from the dates of offences.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::Tables;
use iacp_proto::record::Record;
use iacp_proto::trust::{Dossier, Evidence, Ledger};
use iacp_proto::wire::Reader;
use iacp_proto::{Eid, Now};

use crate::machine::records::decode;
use crate::{Note, QuorumConfig, Saved};

/// The share of a reputation that outlasts one step.
const INERTIA: f64 = 0.88;
const VALIDITY_WEIGHT: f64 = 0.45;
const AVAILABILITY_WEIGHT: f64 = 0.35;
const PENALTY_WEIGHT: f64 = 0.20;
/// The draft's k: this many offences give the whole penalty.
const SATURATION: f64 = 5.0;
const WORK_RISES_BELOW: f64 = 0.7;
const BITS_PER_UNIT: f64 = 40.0;
pub(super) const DISGRACED_BELOW: f64 = 0.3;
const MAX_PEERS: usize = 4096;
const MAX_HOSTS: usize = 65_536;
/// This many give the whole penalty even when all are old.
const MAX_LIABILITIES: usize = 10;

#[derive(Clone, Copy, Debug, Default)]
struct Share {
    good: u32,
    all: u32,
}

impl Share {
    fn count(&mut self, is_good: bool) {
        (self.good, self.all) =
            (self.good.saturating_add(is_good.into()), self.all.saturating_add(1));
    }

    fn take(&mut self) -> f64 {
        let Self { good, all } = std::mem::take(self);
        if all == 0 { 1.0 } else { f64::from(good) / f64::from(all) }
    }
}

#[derive(Clone, Copy, Debug)]
struct Conduct {
    average: f64,
    validity: Share,
    availability: Share,
}

/// An offence of an agent that a host has co-signed for. They sort by date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Liability {
    date_ms: u64,
    agent: Eid,
    generation: u64,
}

impl Liability {
    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            date_ms: reader.u64().ok()?,
            agent: reader.eid().ok()?,
            generation: reader.u64().ok()?,
        })
    }

    fn encode(&self) -> Vec<u8> {
        [&self.date_ms.to_be_bytes()[..], &self.agent.0, &self.generation.to_be_bytes()].concat()
    }
}

pub(in crate::machine) struct Reputations {
    config: QuorumConfig,
    tables: Arc<Tables>,
    next_step: Duration,
    conduct: BTreeMap<Eid, Conduct>,
    liabilities: BTreeMap<Eid, Vec<Liability>>,
}

impl Reputations {
    pub fn new(now: Now, config: QuorumConfig, saved: &Saved, tables: Arc<Tables>) -> Self {
        let liabilities = saved.notes.iter().filter_map(|(note, bytes)| {
            let (Note::Liabilities(host), mut reader) = (note, Reader::new(bytes)) else {
                return None;
            };
            Some((*host, std::iter::from_fn(|| Liability::read(&mut reader)).collect()))
        });
        let next_step = now.uptime + config.reputation_interval;
        Self {
            config,
            tables,
            next_step,
            conduct: BTreeMap::new(),
            liabilities: liabilities.collect(),
        }
    }

    pub fn note_heartbeat(&mut self, peer: Eid, was_answered: bool) {
        if let Some(conduct) = self.conduct_of(peer) {
            conduct.availability.count(was_answered);
            // An answer under a ticket is a valid message.
            if was_answered {
                conduct.validity.count(true);
            }
        }
    }

    /// A forged copy, or invented contacts.
    pub fn note_falsehood(&mut self, peer: Eid) {
        self.conduct_of(peer).into_iter().for_each(|conduct| conduct.validity.count(false));
    }

    pub fn advance(&mut self, now: Now) {
        if self.next_step <= now.uptime {
            self.next_step = now.uptime + self.config.reputation_interval;
            self.conduct.retain(|_, Conduct { average, validity, availability }| {
                let was_seen = validity.all + availability.all > 0;
                let merit =
                    VALIDITY_WEIGHT * validity.take() + AVAILABILITY_WEIGHT * availability.take();
                *average = INERTIA * *average + (1.0 - INERTIA) * merit;
                was_seen || *average < WORK_RISES_BELOW
            });
        }
    }

    /// From 0 to 1. `ledger` is the key's own.
    pub fn of(&self, now: Now, eid: &Eid, ledger: &Ledger) -> f64 {
        let mut dates: Vec<_> = ledger.offences().iter().map(|(_, it)| it.date_ms()).collect();
        dates.extend(self.liabilities.get(eid).into_iter().flatten().map(|it| it.date_ms));
        dates.sort_unstable();
        let conduct = self.conduct.get(eid).map(|conduct| conduct.average);
        reputation(&self.config, conduct, &dates, now.unix_ms)
    }

    /// What the worse of the agent's and its host's reputations adds to the work on `record`.
    pub fn extra_bits(&self, now: Now, record: &Record, ledger: &Ledger) -> u8 {
        let of_host = record.host().map(|host| {
            let held = self.tables.records.read(&host.key(), decode).unwrap_or_default();
            self.of(now, &host, &held.ledger)
        });
        extra_bits(self.of(now, &record.eid(), ledger).min(of_host.unwrap_or(1.0)))
    }

    /// Those that have co-signed the record of an agent with offences, or a record in one of them.
    pub fn hosts_in(Dossier { versions, ledger, .. }: &Dossier) -> Vec<Eid> {
        let offences = ledger.entries().filter_map(|entry| match &entry.evidence {
            Evidence::Offence(offence) => Some(offence.records()),
            _ => None,
        });
        let current = offences.clone().next().map_or(&[][..], |_| versions.records());
        let mut hosts: Vec<_> =
            offences.flatten().chain(current).filter_map(Record::host).collect();
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }

    /// Brings `host`'s blame up to date with one agent's dossier, and gives the notes to save.
    pub fn blame(
        &mut self,
        host: Eid,
        Dossier { versions, ledger, .. }: &Dossier,
    ) -> Vec<(Eid, Option<Vec<u8>>)> {
        let Some(agent) = ledger.eid().filter(|agent| *agent != host) else { return Vec::new() };
        let before = self.liabilities.remove(&host).unwrap_or_default();
        let is_in_ledger =
            |it: &Liability| ledger.get(&iacp_proto::trust::Slot::Offence(it.generation)).is_some();
        let (known, mut after): (Vec<_>, Vec<_>) =
            before.iter().partition(|it| it.agent == agent && is_in_ledger(it));
        for (offence, certificate) in ledger.offences() {
            let (date_ms, generation) = (certificate.date_ms(), offence.generation());
            // A host that took the agent on afterwards is not to blame, and one that it left still is.
            let current = versions.records().iter().filter(|record| record.generation() <= date_ms);
            if offence.records().iter().chain(current).any(|record| record.host() == Some(host))
                || known.iter().any(|it: &Liability| it.generation == generation)
            {
                after.push(Liability { date_ms, agent, generation });
            }
        }
        after.sort_unstable();
        after.drain(..after.len().saturating_sub(MAX_LIABILITIES));
        let mut notes = Vec::new();
        if after != before {
            let bytes: Vec<_> = after.iter().flat_map(Liability::encode).collect();
            notes.push((host, Some(bytes).filter(|bytes| !bytes.is_empty())));
        }
        if !after.is_empty() {
            self.liabilities.insert(host, after);
        }
        if self.liabilities.len() > MAX_HOSTS
            && let Some((&stalest, _)) = self.liabilities.iter().min_by_key(|(_, all)| all.last())
        {
            self.liabilities.remove(&stalest);
            notes.push((stalest, None));
        }
        notes
    }

    fn conduct_of(&mut self, peer: Eid) -> Option<&mut Conduct> {
        let fresh =
            Conduct { average: 1.0, validity: Share::default(), availability: Share::default() };
        (self.conduct.len() < MAX_PEERS || self.conduct.contains_key(&peer))
            .then(|| self.conduct.entry(peer).or_insert(fresh))
    }
}

/// The average takes a step with each offence, and one in each interval from the first on.
/// `dates` are ascending.
fn reputation(config: &QuorumConfig, conduct: Option<f64>, dates: &[u64], now_ms: u64) -> f64 {
    let Some(&last_ms) = dates.last() else { return conduct.unwrap_or(1.0) };
    let decay_ms = config.decay_after.as_millis() as u64;
    let mut events: Vec<_> = dates
        .iter()
        .flat_map(|&at| [(at.min(now_ms), 1.0), (at.saturating_add(decay_ms), -0.5)])
        .collect();
    events.retain(|(at, _)| *at <= now_ms);
    events.push((now_ms, 0.0));
    events.sort_by_key(|(at, _)| *at);
    // `start` is the share that the first value, 1, still has.
    let (mut start, mut penalty, mut count, mut since_ms) = (1.0, 0.0, 0.0, events[0].0);
    let mut step = |steps: f64, count: f64| {
        let (kept, score) = (INERTIA.powf(steps), (count / SATURATION).min(1.0));
        (start, penalty) = (start * kept, kept * penalty + (1.0 - kept) * score);
    };
    for (at_ms, change) in events {
        step(
            Duration::from_millis(at_ms - since_ms).div_duration_f64(config.reputation_interval),
            count,
        );
        (count, since_ms) = (count + change, at_ms);
        step(change.max(0.0), count);
    }
    let conduct =
        conduct.unwrap_or(start + (1.0 - start) * (VALIDITY_WEIGHT + AVAILABILITY_WEIGHT));
    let score = conduct - PENALTY_WEIGHT * penalty;
    let has_stayed_clean =
        Duration::from_millis(now_ms.saturating_sub(last_ms)) >= config.rehabilitation;
    if score < DISGRACED_BELOW && has_stayed_clean { conduct } else { score }.clamp(0.0, 1.0)
}

fn extra_bits(reputation: f64) -> u8 {
    // Rounded first, or the error of the arithmetic could cost a whole bit.
    (((WORK_RISES_BELOW - reputation) * BITS_PER_UNIT * 1e6).round() / 1e6).ceil().max(0.0) as u8
}

#[cfg(test)]
mod tests {
    use iacp_proto::Network;
    use iacp_proto::record::{Content, Form};
    use iacp_proto::trust::{Entry, Filing, Offence};
    use iacp_rig::samples::{address, contact, identity};

    use super::*;
    use crate::machine::samples::member_of;

    const DAY: u64 = 24 * 3600 * 1000;

    fn after(conduct: Option<f64>, offences: usize, elapsed_ms: u64) -> f64 {
        let score =
            reputation(&QuorumConfig::default(), conduct, &vec![DAY; offences], DAY + elapsed_ms);
        (score * 1e4).round() / 1e4
    }

    #[test]
    fn it_follows_the_moving_average() {
        assert_eq!(after(None, 0, 0), 1.0);
        // M is 0.8 - 0.2 / 5.
        assert_eq!(after(None, 1, 0), 0.9712);
        assert_eq!(after(None, 1, 3_600_000), 0.9459);
        assert_eq!([1, 3, 5, 9].map(|count| after(None, count, 10 * DAY)), [0.76, 0.68, 0.6, 0.6]);
    }

    #[test]
    fn an_offence_weighs_half_after_thirty_days() {
        assert_eq!(after(None, 4, 29 * DAY), 0.64);
        assert_eq!(after(None, 4, 40 * DAY), 0.72);
    }

    #[test]
    fn the_disgraced_start_anew_after_a_clean_week() {
        assert_eq!(after(Some(0.45), 5, 6 * DAY), 0.25);
        assert_eq!(after(Some(0.45), 5, 7 * DAY), 0.45);
        assert_eq!(after(Some(0.55), 5, 7 * DAY), 0.35);
    }

    #[test]
    fn work_rises_below_seven_tenths() {
        assert_eq!([1.0, 0.7, 0.69, 0.6, 0.3, 0.0].map(extra_bits), [0, 0, 1, 4, 16, 28]);
    }

    /// For an offence of `identity(agent)`, whose date is that number too.
    fn blame(reputations: &mut Reputations, host: u32, agent: u32) {
        let (network, host, key) = (Network::default(), identity(host), identity(agent));
        let [a, b] = [1, 2].map(|place| {
            let content = Content::at(address(place));
            Record::sign_as(Form::Register, Some(&host), &network, &key, 1, DAY, &content).unwrap()
        });
        let evidence = Evidence::Offence(Offence::new(a, b).unwrap());
        let filing = Filing::sign(&network, &host, evidence.clone(), agent.into());
        let certificate = Some(filing.certified_by(1, QuorumConfig::default().terms(), Vec::new()));
        let ledger = Ledger::from_iter([Entry { evidence, certificate }]);
        reputations.blame(host.eid(), &Dossier { ledger, ..Dossier::default() });
    }

    #[test]
    fn a_host_is_blamed_for_its_latest_ten_offences() {
        let mut reputations = member_of(1).trust.reputations;
        (1..=11).for_each(|agent| blame(&mut reputations, 100, agent));
        let dates = reputations.liabilities[&identity(100).eid()].iter().map(|it| it.date_ms);
        assert_eq!(Vec::from_iter(dates), Vec::from_iter(2..=11));
    }

    #[test]
    fn past_the_most_blamed_hosts_the_one_with_the_oldest_blame_goes() {
        let mut reputations = member_of(1).trust.reputations;
        let later = Liability { date_ms: DAY, agent: contact(0).eid, generation: 1 };
        reputations.liabilities.extend((1..65_536).map(|n| (contact(n).eid, vec![later])));
        let blamed =
            |it: &Reputations| [100, 101].map(|n| it.liabilities.contains_key(&identity(n).eid()));
        blame(&mut reputations, 100, 1);
        assert_eq!(blamed(&reputations), [true, false]);
        blame(&mut reputations, 101, 2);
        assert_eq!(blamed(&reputations), [false, true]);
    }
}
