//! Made-up agents, each with a key of its own and a really signed record.

use std::net::Ipv4Addr;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use iacp_proto::files::{Mode, write_durably};
use iacp_proto::record::{Content, Policy, Record};
use iacp_proto::{Eid, Identity, Key, Network, Now, Placement};

/// A locator and one HTTPS endpoint.
const RECORD_BYTES: usize = 181;

/// What a node asks of the records that it takes.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub network: Network,
    pub ttl: Duration,
    pub work_bits: u8,
    /// Only keys of which this member is a replica.
    pub held_by: Option<(Eid, Arc<Placement>)>,
}

impl Default for Recipe {
    fn default() -> Self {
        Self { network: Network::default(), ttl: Policy::MAX_TTL, work_bits: 0, held_by: None }
    }
}

impl Recipe {
    pub(crate) fn sign(&self, count: usize) -> Vec<Record> {
        sign_on_all_cpus(count, || self.sign_one())
    }

    fn sign_one(&self) -> Record {
        let is_held = |agent: &Identity| {
            self.held_by
                .as_ref()
                .is_none_or(|(node, placement)| placement.is_replica(node, &agent.eid().key()))
        };
        self.record_of(
            &std::iter::repeat_with(Identity::generate).find(is_held).expect("it is endless"),
        )
    }

    pub(crate) fn record_of(&self, agent: &Identity) -> Record {
        let (now, name) = (Now::read(), agent.eid().to_string());
        let content = Content::at((Ipv4Addr::new(192, 0, 2, 1), 443).into())
            .with_endpoint(format!("https://agent-{}.example.net/a2a", &name[..7]));
        Record::sign(&self.network, agent, now.unix_ms, now.after(self.ttl).unix_ms, &content)
            .expect("the content is valid")
            .stamped(&self.network, self.work_bits)
    }
}

/// On every one that the calling thread may use.
pub(crate) fn sign_on_all_cpus<T: Send>(count: usize, sign: impl Fn() -> T + Sync) -> Vec<T> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let share = |first| (first..count).step_by(threads).map(|_| sign()).collect();
    thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        shares
            .into_iter()
            .flat_map(|share| -> Vec<_> { share.join().expect("signing cannot fail") })
            .collect()
    })
}

/// Records side by side, so that ten million cost the generator no more than they must.
#[derive(Debug, Default)]
pub struct Population {
    records: Vec<u8>,
    keys: Vec<Key>,
}

impl Population {
    pub fn sign(recipe: &Recipe, count: usize) -> Self {
        const ROUND: usize = 1 << 16;
        let mut records = Vec::with_capacity(count * RECORD_BYTES);
        for done in (0..count).step_by(ROUND) {
            recipe
                .sign(ROUND.min(count - done))
                .iter()
                .for_each(|record| records.extend(record.as_bytes()));
        }
        Self::from_bytes(records).expect("they were just signed")
    }

    /// Takes what it can from `file`, and leaves there what it had to sign.
    pub fn cached(file: &Path, count: usize) -> Result<Self> {
        let recipe = Recipe::default();
        let is_fresh = |bytes: &Vec<u8>| {
            let first = bytes.get(..RECORD_BYTES).and_then(|first| Record::parse(first).ok());
            first
                .is_some_and(|first| Now::read().after(recipe.ttl / 8).unix_ms < first.expires_ms())
        };
        let mut records = fs::read(file).ok().filter(is_fresh).unwrap_or_default();
        let missing = count.saturating_sub(records.len() / RECORD_BYTES);
        if missing > 0 {
            records.extend(Self::sign(&recipe, missing).records);
            write_durably(file, &records, Mode::Replace)?;
        }
        records.truncate(count * RECORD_BYTES);
        records.shrink_to_fit();
        Self::from_bytes(records)
            .with_context(|| format!("{} is damaged; delete it", file.display()))
    }

    fn from_bytes(records: Vec<u8>) -> Result<Self> {
        let key = |bytes| Ok(Record::parse(bytes)?.eid().key());
        let keys = records.chunks(RECORD_BYTES).map(key).collect::<Result<_>>()?;
        Ok(Self { records, keys })
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn key(&self, index: usize) -> Key {
        self.keys[index]
    }

    pub fn bytes(&self, index: usize) -> &[u8] {
        &self.records[index * RECORD_BYTES..][..RECORD_BYTES]
    }

    pub fn record(&self, index: usize) -> Record {
        Record::parse(self.bytes(index)).expect("it was parsed when it was added")
    }

    /// The member that `request` is about, both when it is asked and when its answer is checked.
    pub(crate) fn pick(&self, request: iacp_load::Request) -> usize {
        ((u128::from(request.scatter()) * self.len() as u128) >> 64) as usize
    }
}
