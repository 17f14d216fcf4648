//! Publishing: choosing a generation, signing, and submitting.

use std::collections::HashSet;
use std::time::Duration;

use iacp_proto::call::{Published, Resolution};
use iacp_proto::record::{Content, Form, Policy, Record, Versions};
use iacp_proto::{Identity, Now};

use crate::{Client, Config, Error, Journal, SavedCache, parallel};

/// The longest that a record may live. Refresh it well before then.
pub const DEFAULT_TTL: Duration = Policy::MAX_TTL;

/// Replicas remember its generation long after, so it need only outlast clock skew and the journey.
const UNPUBLISH_TTL: Duration = Duration::from_secs(60);
/// A generation this far ahead of the clock fails its own agent, and not the whole round.
const PLAUSIBLE_LEAD: Duration = Duration::from_secs(10);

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

impl Publication<'_> {
    /// Without a stamp. Its life starts now.
    pub(crate) fn sign(
        &self,
        Config { network, host, .. }: &Config,
        form: Form,
        generation: u64,
    ) -> Result<Record, Error> {
        let expires_ms = expiry_after(self.ttl)?;
        Ok(Record::sign_as(
            form,
            host.as_ref(),
            network,
            self.agent,
            generation,
            expires_ms,
            self.content,
        )?)
    }

    /// A move is announced as the draft's MIGRATION_VECTOR.
    fn form_after(&self, predecessors: &Versions) -> Form {
        let Content { locator, endpoints, .. } = self.content;
        let was_elsewhere = |record: &Record| {
            let was = record.content();
            record.is_reachable() && (&was.locator, &was.endpoints) != (locator, endpoints)
        };
        let is_reachable = locator.is_some() || !endpoints.is_empty();
        if is_reachable && predecessors.records().iter().any(was_elsewhere) {
            Form::Migration
        } else {
            Form::of(self.content)
        }
    }
}

/// A key, and what to publish under it.
#[derive(Clone, Debug)]
pub struct Agent {
    pub identity: Identity,
    pub content: Content,
}

impl Agent {
    pub fn publication(&self, ttl: Duration) -> Publication<'_> {
        Publication { agent: &self.identity, content: &self.content, ttl }
    }
}

/// A write that failed may still spread, so what was sent matters beside the result.
pub(crate) struct Attempt {
    pub sent: Option<Record>,
    pub result: Result<Published, Error>,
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
        self.publish(agent, &Content::default(), UNPUBLISH_TTL)
    }

    /// [`Client::publish`] for each, pipelined, and signed and stamped on all cores. Results come
    /// in order. If an agent comes twice, the later entry wins.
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
        self.attempt_all(publications).into_iter().map(|attempt| attempt.result).collect()
    }

    /// The record that announces a move: signed, stamped and not yet sent. It is for [`Client::store`].
    pub fn sign_forwarding_ticket(&mut self, to: Publication<'_>) -> Result<Record, Error> {
        let seen = plausible(unbarred(self.resolve(to.agent.eid())?)?)?.generation();
        let generation = Journal::new(self.config.state_dir.as_deref())?.next(seen.unwrap_or(0))?;
        let ticket = to.sign(&self.config, Form::Migration, generation)?;
        Ok(ticket.stamped(&self.config.network, self.work_bits()))
    }

    /// Extends a published record's life. It keeps its form and its generation, so it never
    /// overtakes a newer one.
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
        if record
            .host()
            .is_some_and(|host| self.config.host.as_ref().map(Identity::eid) != Some(host))
        {
            return Err(Error::CoSigned);
        }
        let publication = Publication { agent, content: &record.content(), ttl };
        self.renew_all(&[(publication, record)]).remove(0).result
    }

    /// Submits a record that was signed elsewhere, and stamps it if it needs that.
    pub fn store(&mut self, record: Record) -> Result<Published, Error> {
        self.store_all(&[record]).remove(0)
    }

    /// [`Client::store`] for each, pipelined. Results come in order.
    pub fn store_all(&mut self, records: &[Record]) -> Vec<Result<Published, Error>> {
        let mut results = Vec::with_capacity(records.len());
        for round in records.chunks(self.round_size()) {
            let checked: Vec<_> =
                round.iter().zip(Record::check_all(round, &self.config.network)).collect();
            let attempts =
                self.submit(&checked, |Config { network, .. }, &(record, is_authentic)| {
                    is_authentic
                        .then(|| record.clone())
                        .ok_or_else(|| Error::NotAuthentic(network.clone()))
                });
            results.extend(attempts.into_iter().map(|attempt| attempt.result));
        }
        results
    }

    /// How many agents [`Client::publish_all`] takes on at once: enough to keep the pipeline full,
    /// and few enough that no record ages on the way. A stream is best cut into rounds of this size.
    pub fn round_size(&self) -> usize {
        if self.directory.work_bits() == 0 { 8192 } else { 256 }
    }

    pub(crate) fn attempt_all(&mut self, publications: &[Publication<'_>]) -> Vec<Attempt> {
        let mut attempts = Vec::with_capacity(publications.len());
        while attempts.len() < publications.len() {
            // One round shares one generation, so no agent may be in it twice.
            let rest = &publications[attempts.len()..];
            let mut agents = HashSet::new();
            let round = rest
                .iter()
                .take(self.round_size())
                .take_while(|one| agents.insert(one.agent.eid()))
                .count();
            attempts.extend(self.publish_round(&rest[..round]));
        }
        attempts
    }

    /// Each record must be the one that was signed for its publication.
    pub(crate) fn renew_all(&mut self, renewals: &[(Publication<'_>, &Record)]) -> Vec<Attempt> {
        self.submit(renewals, |config, (one, record)| {
            one.sign(config, record.form(), record.generation())
        })
    }

    fn publish_round(&mut self, round: &[Publication<'_>]) -> Vec<Attempt> {
        let resolutions = self.resolve_all(round.iter().map(|one| one.agent.eid()));
        let seen: Vec<_> =
            round.iter().zip(resolutions.map(|found| plausible(unbarred(found?)?))).collect();
        let highest = seen.iter().filter_map(|(_, seen)| seen.as_ref().ok()?.generation()).max();
        let generation = Journal::new(self.config.state_dir.as_deref())
            .and_then(|journal| journal.next(highest.unwrap_or(0)));
        self.submit(&seen, |config, (one, seen)| {
            let form = one.form_after(seen.as_ref().map_err(Error::clone)?);
            one.sign(config, form, generation.clone()?)
        })
    }

    /// Other threads make and stamp the records, while this one stores those that are ready.
    fn submit<T: Sync>(
        &mut self,
        inputs: &[T],
        make: impl Fn(&Config, &T) -> Result<Record, Error> + Sync,
    ) -> Vec<Attempt> {
        let (config, bits) = (self.config.clone(), self.work_bits());
        let stamp = |input: &T| Ok(make(&config, input)?.stamped(&config.network, bits));
        let mut attempts = Vec::with_capacity(inputs.len());
        parallel::map_in_runs(inputs, stamp, |run: Vec<Result<Record, Error>>| {
            let sent: Vec<_> = run.iter().map(|record| record.as_ref().ok().cloned()).collect();
            let results = self.store_each(run);
            sent.iter().flatten().for_each(|record| self.witness(record));
            // A cache that cannot be opened serves no hits either.
            _ = SavedCache::new(&self.config).witness(sent.iter().flatten());
            attempts.extend(
                sent.into_iter().zip(results).map(|(sent, result)| Attempt { sent, result }),
            );
        });
        attempts
    }
}

/// The records of an agent that may still publish.
pub(crate) fn unbarred(
    Resolution { eid, standing, versions, .. }: Resolution,
) -> Result<Versions, Error> {
    if standing.is_barred() { Err(Error::Barred(eid, standing)) } else { Ok(versions) }
}

fn plausible(versions: Versions) -> Result<Versions, Error> {
    let generation = versions.generation().unwrap_or(0);
    let ahead = Duration::from_millis(generation.saturating_sub(Now::read().unix_ms));
    if ahead > PLAUSIBLE_LEAD {
        Err(Error::ClockBehind { generation, ahead })
    } else {
        Ok(versions)
    }
}
