//! The cache that each client holds.

use iacp_proto::Now;
use lru::LruCache;

use super::Resolved;
use super::rules::{Cache, Entry, Shelf};
use crate::{Client, Completion, Config, Eid, Error, Record};

pub(crate) type MemoryCache = Cache<LruCache<Eid, Entry>>;

impl Shelf for LruCache<Eid, Entry> {
    fn peek(&mut self, eid: Eid) -> Option<Entry> {
        LruCache::peek(self, &eid).cloned()
    }

    fn put(&mut self, entry: Entry) {
        LruCache::put(self, entry.record.eid(), entry);
    }
}

impl MemoryCache {
    pub fn in_memory(config: &Config) -> Self {
        Self::new(LruCache::new(config.cache.entries), config)
    }

    /// Sees the end of every operation, whichever call began it.
    pub fn observe(&mut self, completion: &Completion) {
        match completion {
            Completion::Resolved(Ok(resolution)) => self.update(Now::read().unix_ms, resolution),
            Completion::Stored(Ok(stored)) => self.witness(Now::read().unix_ms, &stored.record),
            _ => {}
        }
    }
}

impl Client {
    /// [`Client::resolve`], unless the replicas confirmed this agent's record less than
    /// [`CacheLimits::ttl`](crate::CacheLimits::ttl) ago and nothing has invalidated it since.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), iacp_client::Error> {
    /// # let mut client = iacp_client::Client::connect(Default::default())?;
    /// # let eid = iacp_client::Identity::generate().eid();
    /// let record = client.resolve_cached(eid)?.resolution.record;
    /// if let Some(locator) = record.and_then(|record| record.content().locator)
    ///     && std::net::TcpStream::connect(locator).is_err()
    /// {
    ///     client.report_unreachable(eid);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn resolve_cached(&mut self, eid: Eid) -> Result<Resolved, Error> {
        if let Some(hit) = self.cache.get(Now::read().unix_ms, eid) {
            return Ok(hit);
        }
        let resolution = self.resolve(eid)?;
        self.cache.admit(Now::read().unix_ms, &resolution);
        Ok(resolution.into())
    }

    /// Hands over a record that came some other way, such as a MIGRATION_VECTOR from the agent
    /// itself. If it is authentic and newer than the cached one, or conflicts with it, the next
    /// [`Client::resolve_cached`] asks the replicas.
    pub fn witness(&mut self, record: &Record) {
        self.cache.witness(Now::read().unix_ms, record);
    }

    /// The agent did not answer where the cache has it, so the next [`Client::resolve_cached`]
    /// asks the replicas.
    pub fn report_unreachable(&mut self, eid: Eid) {
        self.cache.invalidate(eid);
    }
}
