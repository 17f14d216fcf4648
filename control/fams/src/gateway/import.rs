//! Records on their way in: policy, the clock (7.4), the signature (9.2) and staging (7.1).

use foldhash::HashSet;
use iacp_proto::Now;

use super::links::Link;
use super::{Count, ENTRIES_A_TURN, Gateway, seconds};
use crate::agent::MAX_LIST_ITEMS;
use crate::config::Pattern;
use crate::directory::{PeerId, Verdict, Via};
use crate::message::{Code, Notification};
use crate::record::{Digest, Flag, Record};
use crate::session::End;

/// Authentic records that wait for the end of a full sync.
#[derive(Default)]
pub(super) struct Stage {
    records: Vec<(Digest, Record, Via)>,
    keys: HashSet<Digest>,
    pub bytes: usize,
}

/// A complete full sync that is entering the directory. It outlives its session.
pub(super) struct Merge {
    pub peer: PeerId,
    records: std::vec::IntoIter<(Digest, Record, Via)>,
    is_over_limit: bool,
}

impl Gateway {
    pub(super) fn full_sync(
        &mut self,
        now: Now,
        peer: PeerId,
        link: &mut Link,
        mut records: &[u8],
        more: bool,
    ) -> Result<(), End> {
        if link.stage.is_none() && !link.resyncs.take(now.uptime) {
            return Err(self.bar(now, peer, "more than one full sync a second".into()));
        }
        link.stage.get_or_insert_default();
        while !records.is_empty() {
            let record = Record::take(&mut records).map_err(Notification::from)?;
            self.import(now, peer, link, record, Via::FullSync(peer))?;
        }
        let Some(Stage { records, keys, .. }) = link.stage.take_if(|_| !more) else {
            return Ok(());
        };
        let (name, relayed) = (&self.peers[&peer].config.gateway_id, &self.keys);
        self.directory.retain_from(peer, |it| it == &**name || relayed.contains_key(it), &keys);
        let mut merge = Merge { peer, records: records.into_iter(), is_over_limit: false };
        self.merge_slice(now, &mut merge).unwrap_or_else(|| {
            self.merges.push_back(merge);
            Ok(())
        })
    }

    /// One that comes before the end of the full sync waits for it (7.4).
    pub(super) fn update(
        &mut self,
        now: Now,
        peer: PeerId,
        link: &mut Link,
        bytes: &[u8],
    ) -> Result<(), End> {
        let record = Record::parse(bytes).map_err(Notification::from)?;
        let is_withdrawal = record.version().flag == Flag::Withdraw;
        self.count(peer, if is_withdrawal { Count::Withdrawals } else { Count::Updates });
        self.import(now, peer, link, record, Via::Update(peer))
    }

    fn import(
        &mut self,
        now: Now,
        peer: PeerId,
        link: &mut Link,
        record: Record,
        via: Via,
    ) -> Result<(), End> {
        let key = record.key();
        let record = match self.screen(now, peer, link, &key, record) {
            Ok(record) => record,
            Err(count) => {
                self.count(peer, count);
                link.bad_signatures += u32::from(count == Count::SignatureFailures);
                if link.bad_signatures >= self.config.signature_failures {
                    let reason = format!("{} in this session", link.bad_signatures);
                    return Err(Code::SIGNATURE_FAILURE.because(reason).into());
                }
                return Ok(());
            }
        };
        let Some(stage) = &mut link.stage else {
            let is_over_limit = self.apply(now, peer, key, record, via);
            return self.enforce_limit(now, peer, is_over_limit);
        };
        stage.bytes += record.bytes().len();
        if stage.bytes > self.config.staged_bytes {
            let reason = format!("a full sync of more than {} bytes", self.config.staged_bytes);
            return Err(self.bar(now, peer, reason));
        }
        stage.keys.insert(key);
        stage.records.push((key, record, via));
        Ok(())
    }

    /// The checks that need no change to the directory, cheapest first.
    fn screen(
        &mut self,
        now: Now,
        peer: PeerId,
        link: &Link,
        key: &Digest,
        record: Record,
    ) -> Result<Record, Count> {
        let peer = self.peers.get_mut(&peer).expect("a link's peer exists");
        let (origin, patterns) = (record.origin(), peer.config.import.as_deref());
        let is_first_hand = origin == &*peer.config.gateway_id;
        if !(is_first_hand || record.may_be_relayed())
            || patterns.is_some_and(|patterns| !Pattern::any(patterns, record.id()))
            || record.capabilities().count() > MAX_LIST_ITEMS
        {
            return Err(Count::PolicyRejections);
        }
        // Our own id has no key here, so nobody else can speak for our agents.
        let configured = self.keys.get(origin).map_or(&[][..], Vec::as_slice);
        let mut keys = link.key.iter().filter(|_| is_first_hand).chain(configured).peekable();
        if keys.peek().is_none() {
            return Err(Count::UnknownOrigins);
        }
        if record.version().timestamp > seconds(now) + self.config.clock_skew.as_secs() {
            return Err(Count::Future);
        }
        // These very octets have been verified before.
        let held = self.directory.find(key).and_then(|entry| entry.record.as_ref());
        if let Some(held) = held.filter(|held| **held == record) {
            return Ok(held.clone());
        }
        peer.counts.add(Count::SignatureChecks);
        if keys.any(|key| record.is_signed_by(key)) {
            Ok(record)
        } else {
            Err(Count::SignatureFailures)
        }
    }

    /// Says whether the peer has more records of its own than it may.
    fn apply(&mut self, now: Now, peer: PeerId, key: Digest, record: Record, via: Via) -> bool {
        let is_first_hand = record.origin() == &*self.peers[&peer].config.gateway_id;
        let verdict = self.directory.offer(seconds(now), key, record, via, &self.config);
        let count = match verdict {
            Verdict::Accepted(slot) => {
                self.spread(now, slot);
                Count::Accepted
            }
            Verdict::Duplicate => Count::Duplicates,
            Verdict::Conflict => Count::Conflicts,
            Verdict::Stale => Count::Stale,
            Verdict::Expired => Count::Expired,
            Verdict::OriginFull | Verdict::DirectoryFull => Count::OverLimit,
        };
        self.count(peer, count);
        is_first_hand && verdict == Verdict::OriginFull
    }

    fn enforce_limit(&mut self, now: Now, peer: PeerId, is_over_limit: bool) -> Result<(), End> {
        if !is_over_limit {
            return Ok(());
        }
        let (records, bytes) = (self.config.records_per_origin, self.config.bytes_per_origin);
        Err(self.bar(
            now,
            peer,
            format!("an origin may have {records} records, of {bytes} bytes in all"),
        ))
    }

    /// Goes on with the oldest merge, and after its last slice with the messages that waited.
    pub(super) fn merge(&mut self, now: Now) {
        let Some(mut merge) = self.merges.pop_front() else { return };
        match (self.merge_slice(now, &mut merge), self.peers[&merge.peer].session) {
            (None, _) => self.merges.push_front(merge),
            (Some(Ok(())), Some(link)) => self.receive(now, link, &[]),
            (Some(Err(end)), Some(link)) => self.close(now, link, end),
            (Some(_), None) => {}
        }
    }

    /// `None` if there is more to do.
    fn merge_slice(&mut self, now: Now, merge: &mut Merge) -> Option<Result<(), End>> {
        for (key, record, via) in merge.records.by_ref().take(ENTRIES_A_TURN) {
            merge.is_over_limit |= self.apply(now, merge.peer, key, record, via);
        }
        (merge.records.len() == 0).then(|| {
            self.count(merge.peer, Count::FullSyncs);
            self.peer_mut(merge.peer).has_ever_synced = true;
            self.enforce_limit(now, merge.peer, merge.is_over_limit)
        })
    }

    fn count(&mut self, peer: PeerId, count: Count) {
        self.peer_mut(peer).counts.add(count);
    }
}
