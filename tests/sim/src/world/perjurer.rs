//! Stands in front of a real node, and lies about evidence.

use std::collections::BTreeMap;
use std::sync::Arc;

use iacp_planes::Tables;
use iacp_proto::trust::{Dossier, Entry, Evidence, Filing, Slash, Terms};
use iacp_proto::wire::{Holdings, Items, Kind, Reason, Reply, Request, Summary};
use iacp_proto::{Eid, Identity, Key};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::gang::{Gang, HARSH};
use super::liar::Deed;

/// The failure modes of the draft's 2.1.3.7.2 and 2.5.1.3.7, and a false filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Perjury {
    /// Answers nothing that has to do with a ledger.
    Silent,
    /// Refuses its vote, acknowledges commits and drops them, and shows no evidence.
    Suppress,
    /// Shows revocations, offences and slashes that it has made up, with the gang's votes.
    Forge,
    /// Votes for anything, under other terms each time or for another date than it was asked.
    Equivocate,
    /// Dates its votes in the past, and shows true evidence with the gang's earlier certificate.
    Backdate,
    /// Shows each offence three times, and a slash that rests on the first alone.
    DoubleCount,
    /// Shows each asker another part of the ledger, and acknowledges with a random root.
    TwoFaced,
    /// Has a revocation filter of all ones.
    FullFilter,
}

pub struct Perjurer {
    /// It picks one for each request.
    ways: Vec<Perjury>,
    gang: Arc<Gang>,
    own: Identity,
    terms: Terms,
    /// Each is signed once, since signatures are most of a run's cost.
    slanders: BTreeMap<Eid, [Entry; 3]>,
    backdated: BTreeMap<Key, Entry>,
}

impl Perjurer {
    pub fn new(ways: &[Perjury], gang: Arc<Gang>, own: Identity, terms: Terms) -> Box<Self> {
        let (slanders, backdated) = Default::default();
        Box::new(Self { ways: ways.to_vec(), gang, own, terms, slanders, backdated })
    }

    pub(super) fn answer(
        &mut self,
        request: Request<&[u8]>,
        now_ms: u64,
        tables: &Tables,
        rng: &mut SmallRng,
    ) -> Option<Deed> {
        use Perjury::*;
        let (way, roster_version) = (*self.ways.choose(rng)?, tables.view().membership.version());
        let reply = match (request, way) {
            (Request::GetFilter { .. }, FullFilter) => {
                Reply::Filter { salt: 0, total_bytes: 64, chunk: vec![u8::MAX; 64] }
            }
            (_, FullFilter) => return None,
            (
                Request::Submit(_)
                | Request::Commit(_)
                | Request::FindValue(..)
                | Request::Fetch(..),
                Silent,
            ) => return Some(Deed::Ignore),
            (Request::Submit(_), Suppress) => {
                let excuses = [Reason::BadSignature, Reason::Reversed, Reason::AlreadySlashed];
                (*excuses.choose(rng)?).into()
            }
            (Request::Submit(filing), Forge | DoubleCount) => {
                let evidence = Filing::parse(filing).ok()?.evidence;
                let entry = self.backdated(evidence, roster_version, now_ms).encode();
                Reply::Certified { roster_version, entry }
            }
            (Request::Submit(filing), Equivocate | Backdate) => {
                let (mut filing, mut terms) = (Filing::parse(filing).ok()?, self.terms);
                match (way, rng.random_range(0..3)) {
                    (Equivocate, 0) => terms = HARSH,
                    (Equivocate, 1) => filing.submission.date_ms -= 1,
                    _ => {}
                }
                let voted_ms = if way == Backdate { 0 } else { now_ms };
                let cast =
                    filing.vote(&self.gang.network, &self.own, roster_version, terms, voted_ms);
                Reply::Ballot { roster_version, ballot: cast.encode() }
            }
            (Request::Commit(_) | Request::Copy(Kind::Evidence, _), Suppress | TwoFaced) => {
                Reply::LedgerAck { roster_version, root: rng.random() }
            }
            (Request::FindValue(_, key) | Request::Fetch(_, key), _) => {
                let held = tables.records.read(&key, |held| Dossier::decode(held.items).ok());
                let Dossier { versions, ledger, .. } = held.flatten().unwrap_or_default();
                let held = ledger.entries().cloned().collect();
                let shown = self.show(way, &key, held, (roster_version, now_ms), rng)?;
                let shown: Vec<_> = shown.iter().map(Entry::encode).collect();
                let records = versions.records().iter().map(|it| (Kind::Locator, it.as_bytes()));
                let entries = shown.iter().map(|entry| (Kind::Evidence, &entry[..]));
                Reply::Value { roster_version, items: Items::encode(records.chain(entries)) }
            }
            (Request::Sync { .. }, Suppress | Forge | Backdate | DoubleCount) => {
                // A fingerprint that matches nothing makes the peer fetch the key.
                let bait = self.gang.victims.choose(rng).map(|eid| (eid.key(), rng.random()));
                let holdings = match bait.filter(|_| way != Suppress) {
                    Some(bait) => Holdings::Keys(vec![bait]),
                    None => Holdings::Same,
                };
                let caught_up_at = Some(roster_version);
                Reply::Summary(Summary { roster_version, caught_up_at, holdings }.encode())
            }
            _ => return None,
        };
        Some(Deed::Reply(reply))
    }

    fn show(
        &mut self,
        way: Perjury,
        key: &Key,
        mut held: Vec<Entry>,
        (version, now_ms): (u32, u64),
        rng: &mut SmallRng,
    ) -> Option<Vec<Entry>> {
        match way {
            Perjury::Suppress => held.clear(),
            Perjury::Forge => {
                let gang = &self.gang;
                let victim = *gang.victims.iter().find(|victim| victim.key() == *key)?;
                let certify = |evidence| gang.certify(evidence, version, now_ms);
                let invent = || gang.slander(victim, now_ms).map(certify);
                held.extend(
                    self.slanders.entry(victim).or_insert_with(invent).choose(rng).cloned(),
                );
            }
            Perjury::Backdate => {
                let entry = held.pop()?;
                held.push(self.backdated(entry.evidence, version, now_ms));
            }
            Perjury::DoubleCount => {
                held.retain(|entry| matches!(entry.evidence, Evidence::Offence(_)));
                let Evidence::Offence(first) = &held.first()?.evidence else { return None };
                let slash = Slash { eid: first.eid(), generations: vec![first.generation()] };
                held = held.iter().cycle().take(3 * held.len().min(4)).cloned().collect();
                held.push(self.backdated(Evidence::Slash(slash), version, now_ms));
            }
            Perjury::TwoFaced => {
                held.retain(|_| rng.random());
                held.iter_mut().for_each(|entry| _ = entry.certificate.take_if(|_| rng.random()));
            }
            Perjury::Silent | Perjury::Equivocate | Perjury::FullFilter => return None,
        }
        Some(held)
    }

    fn backdated(&mut self, evidence: Evidence, version: u32, now_ms: u64) -> Entry {
        let known = self.backdated.entry(evidence.hash());
        known.or_insert_with(|| self.gang.certify(evidence, version, now_ms)).clone()
    }
}
