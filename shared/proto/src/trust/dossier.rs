//! All that is held under one key: an agent's records and ledger, a page about names, or a Meshline
//! account's routes. One read brings all of it.

use super::{Entry, Evidence, Ledger, Offence, Standing};
use crate::names::{Line, Page};
use crate::record::{Record, RecordError, Versions};
use crate::routes::{Proven, Routes};
use crate::wire::{Items, Kind, Malformed, Reader};
use crate::{Eid, Key};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dossier {
    pub versions: Versions,
    pub ledger: Ledger,
    /// Empty for an agent.
    pub page: Page,
    /// Empty unless it is about a Meshline account.
    pub routes: Routes,
}

impl Dossier {
    /// Reads an [`Items`] list that all belongs under one key. No signature is checked.
    pub fn decode(items: &[u8]) -> Result<Self, RecordError> {
        let list = Items::read(&mut Reader::new(items))?;
        let dossier = Self {
            versions: Versions::decode(items)?,
            ledger: list.of_kind(Kind::Evidence).map(Entry::parse).collect::<Result<_, _>>()?,
            page: list.of_kind(Kind::Name).map(Line::parse).collect::<Result<_, _>>()?,
            routes: list.of_kind(Kind::Route).map(Proven::parse).collect::<Result<_, _>>()?,
        };
        if dossier.ledger.entries().any(|entry| Some(entry.evidence.eid()) != dossier.eid())
            || dossier.page.lines().iter().any(|line| Some(line.key()) != dossier.key())
            || dossier.routes.all().iter().any(|route| Some(route.key()) != dossier.key())
        {
            return Err(Malformed.into());
        }
        Ok(dossier)
    }

    pub fn encode(&self) -> Vec<u8> {
        let attachments: Vec<_> = self.attachments().collect();
        let records = self.versions.records().iter();
        let records = records.map(|record| (Kind::Locator, record.as_bytes()));
        Items::encode(records.chain(attachments.iter().map(|(kind, bytes)| (*kind, &bytes[..]))))
    }

    /// Every item but the records.
    pub fn attachments(&self) -> impl Iterator<Item = (Kind, Vec<u8>)> {
        let entries = self.ledger.entries().map(|entry| (Kind::Evidence, entry.encode()));
        let lines = self.page.lines().iter().map(|line| (Kind::Name, line.encode()));
        let routes = self.routes.all().iter().map(|route| (Kind::Route, route.encode()));
        entries.chain(lines).chain(routes)
    }

    /// `None` if it is empty.
    pub fn key(&self) -> Option<Key> {
        self.eid().map(|eid| eid.key()).or_else(|| self.page.key()).or_else(|| self.routes.key())
    }

    /// `None` unless it is about an agent.
    pub fn eid(&self) -> Option<Eid> {
        self.versions.records().first().map(Record::eid).or_else(|| self.ledger.eid())
    }

    pub fn is_empty(&self) -> bool {
        self.versions.records().is_empty()
            && self.ledger.is_empty()
            && self.page.is_empty()
            && self.routes.is_empty()
    }

    /// Whether it is evidence about a key that has published nothing here.
    pub fn is_about_a_stranger(&self) -> bool {
        self.versions.records().is_empty() && !self.ledger.is_empty()
    }

    /// Takes in all of `other`, and says whether that changed anything.
    pub fn merge_all(&mut self, other: &Self) -> bool {
        self.versions.merge_all(&other.versions)
            | self.ledger.merge(other.ledger.entries())
            | self.page.merge(other.page.lines())
            | self.routes.merge(&other.routes)
    }

    /// What a replica does with a record: a conflict goes on the ledger as soon as it is seen.
    pub fn take_record(&mut self, record: &Record) -> bool {
        let rival = |held: &Record| Offence::new(held.clone(), record.clone()).ok();
        let offence = self.versions.records().iter().find_map(rival);
        let entry = offence.map(|offence| Entry::from(Evidence::Offence(offence)));
        self.versions.merge(record) | entry.is_some_and(|entry| self.ledger.merge([&entry]))
    }

    pub fn standing(&self, now_ms: u64) -> Standing {
        let is_live = |record: &Record| now_ms < record.expires_ms();
        let is_in_conflict =
            self.versions.is_conflict() && self.versions.records().iter().any(is_live);
        let by_records = if is_in_conflict { Standing::Conflict } else { Standing::Nominal };
        self.ledger.standing(now_ms).max(by_records)
    }

    /// Where the agent is, unless it is absent or not to be trusted.
    pub fn record(&self, now_ms: u64) -> Option<&Record> {
        let [only] = self.versions.records() else { return None };
        let is_trusted = !self.ledger.standing(now_ms).is_barred();
        (now_ms < only.expires_ms() && only.is_reachable() && is_trusted).then_some(only)
    }
}

impl From<Page> for Dossier {
    fn from(page: Page) -> Self {
        Self { page, ..Self::default() }
    }
}
