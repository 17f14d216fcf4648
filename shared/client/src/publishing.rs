//! Publishing: choosing a generation, signing, and submitting.

use std::collections::HashSet;
use std::time::Duration;

use iacp_proto::call::Published;
use iacp_proto::record::{Content, Policy, Record};
use iacp_proto::{Identity, Now};

use crate::{Client, Error, Journal};

/// The longest that a record may live. Refresh it well before then.
pub const DEFAULT_TTL: Duration = Policy::MAX_TTL;

/// The expiry, in Unix milliseconds, of a record that is signed now.
pub fn expiry_after(ttl: Duration) -> Result<u64, Error> {
    if ttl.is_zero() || ttl > Policy::MAX_TTL {
        return Err(Error::Ttl(ttl));
    }
    Ok(Now::read().after(ttl).unix_ms)
}

/// One agent's part in [`Client::publish_all`].
#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    pub agent: &'a Identity,
    pub content: &'a Content,
    pub ttl: Duration,
}

impl Client {
    /// Signs a new generation and returns once enough replicas have it on disk.
    ///
    /// It first asks the replicas for the highest generation. If too few answer, nothing is
    /// written and the error is [`Error::Unavailable`].
    pub fn publish(
        &mut self,
        agent: &Identity,
        content: &Content,
        ttl: Duration,
    ) -> Result<Published, Error> {
        self.publish_all(&[Publication { agent, content, ttl }]).remove(0)
    }

    /// Takes the agent's locator and endpoints away, and keeps its identity.
    pub fn unpublish(&mut self, agent: &Identity) -> Result<Published, Error> {
        self.publish(agent, &Content::default(), DEFAULT_TTL)
    }

    /// [`Client::publish`] for each, pipelined. Results come in order. If an agent comes twice, the
    /// later entry wins.
    ///
    /// ```no_run
    /// use iacp_client::{Client, Config, Content, DEFAULT_TTL, Identity, Publication};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// // A key that the roster lists as a publisher: its records need no work stamps.
    /// let identity = Some(Identity::load("platform.key")?);
    /// let mut client = Client::connect(Config { identity, ..Config::default() })?;
    ///
    /// let agents: Vec<_> = (0..10_000).map(|_| Identity::generate()).collect();
    /// let content = &Content::default().with_endpoint("https://fleet.example/a2a");
    /// let fleet: Vec<_> = agents.iter().map(|agent| Publication { agent, content, ttl: DEFAULT_TTL }).collect();
    /// let failures = client.publish_all(&fleet).into_iter().filter(Result::is_err).count();
    /// # Ok(())
    /// # }
    /// ```
    pub fn publish_all(
        &mut self,
        publications: &[Publication<'_>],
    ) -> Vec<Result<Published, Error>> {
        let mut results = Vec::with_capacity(publications.len());
        while results.len() < publications.len() {
            // One round shares one generation, so no agent may be in it twice.
            let rest = &publications[results.len()..];
            let mut agents = HashSet::new();
            let round = rest
                .iter()
                .take(self.round_size())
                .take_while(|one| agents.insert(one.agent.eid()))
                .count();
            results.extend(self.publish_round(&rest[..round]));
        }
        results
    }

    /// Extends a published record's life. It keeps its generation, so it never overtakes a newer one.
    pub fn refresh(
        &mut self,
        agent: &Identity,
        record: &Record,
        ttl: Duration,
    ) -> Result<Published, Error> {
        let network = &self.config.network;
        // Any other content under this generation would be an offence.
        if record.eid() != agent.eid() || !record.is_authentic(network) {
            return Err(Error::NotAuthentic(network.clone()));
        }
        let renewed = Record::sign(
            network,
            agent,
            record.generation(),
            expiry_after(ttl)?,
            &record.content(),
        );
        self.store_each([renewed.map_err(Error::from)]).remove(0)
    }

    /// Submits a record that was signed elsewhere, and stamps it if it needs that.
    pub fn store(&mut self, record: Record) -> Result<Published, Error> {
        self.store_all(&[record]).remove(0)
    }

    /// [`Client::store`] for each, pipelined. Results come in order.
    pub fn store_all(&mut self, records: &[Record]) -> Vec<Result<Published, Error>> {
        let network = self.config.network.clone();
        let mut results = Vec::with_capacity(records.len());
        for round in records.chunks(self.round_size()) {
            let checked = round.iter().zip(Record::check_all(round, &network)).map(
                |(record, is_authentic)| {
                    is_authentic
                        .then(|| record.clone())
                        .ok_or_else(|| Error::NotAuthentic(network.clone()))
                },
            );
            results.extend(self.store_each(checked));
        }
        results
    }

    /// Long enough to keep the pipeline full, and short enough that no record ages on the way.
    fn round_size(&self) -> usize {
        if self.directory.work_bits() == 0 { 8192 } else { 256 }
    }

    fn publish_round(&mut self, round: &[Publication<'_>]) -> Vec<Result<Published, Error>> {
        let resolutions = self.resolve_all(round.iter().map(|one| one.agent.eid()));
        let seen: Vec<_> =
            resolutions.map(|found| Ok(found?.versions.generation().unwrap_or(0))).collect();
        let highest = seen.iter().flatten().copied().max().unwrap_or(0);
        let generation = Journal::new(self.config.state_dir.as_deref())
            .and_then(|journal| journal.next(highest));
        let network = self.config.network.clone();
        self.store_each(round.iter().zip(seen).map(|(one, seen): (_, Result<_, Error>)| {
            seen?;
            Ok(Record::sign(
                &network,
                one.agent,
                generation.clone()?,
                expiry_after(one.ttl)?,
                one.content,
            )?)
        }))
    }
}
