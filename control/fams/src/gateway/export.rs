//! Records on their way out: who gets which (7.6, 8), the full sync (7.1) and updates (7.2).
//!
//! A session queues slots, not messages, and each slot once. So a slow peer gets only the latest
//! version of each record, and its queue is never longer than the directory.

use std::collections::VecDeque;

use foldhash::HashSet;
use iacp_proto::Now;

use super::peers::MESSAGE_BURST;
use super::{Count, Gateway, LinkId, seconds};
use crate::config::{Pattern, PeerConfig};
use crate::directory::{Directory, PeerId, Slot};
use crate::message::{MAX_BODY_BYTES, MAX_BYTES, Message};
use crate::pace::Bucket;
use crate::record::{Flag, Record};
use crate::session::State;

pub(super) struct Feed {
    /// What is left of the full sync. `None` once its last segment has gone.
    sync: Option<VecDeque<Slot>>,
    updates: VecDeque<Slot>,
    queued: HashSet<Slot>,
    pace: Bucket,
}

impl Feed {
    pub fn is_empty(&self) -> bool {
        self.sync.is_none() && self.updates.is_empty()
    }

    pub fn len(&self) -> usize {
        self.sync.as_ref().map_or(0, VecDeque::len) + self.updates.len()
    }

    /// Well within what a peer with our own limit takes.
    pub fn pace(message_rate: u32) -> u32 {
        message_rate / 2
    }

    pub fn set_message_rate(&mut self, message_rate: u32) {
        self.pace.set_rate(Self::pace(message_rate));
    }

    fn push(&mut self, slot: Slot) {
        if self.queued.insert(slot) {
            self.updates.push_back(slot);
        }
    }

    /// Writes one FULL_SYNC, and says how many records it has.
    fn segment(&mut self, mut slots: VecDeque<Slot>, view: &View<'_>, out: &mut Vec<u8>) -> u64 {
        let (mut records, mut count) = (Vec::new(), 0);
        while let Some(&slot) = slots.front() {
            match view.get(slot) {
                Some(record) if record.version().flag == Flag::Withdraw => self.push(slot),
                Some(record) if records.len() + record.bytes().len() > MAX_BODY_BYTES => break,
                Some(record) => {
                    records.extend_from_slice(record.bytes());
                    count += 1;
                }
                None => {}
            }
            slots.pop_front();
        }
        self.sync = Some(slots).filter(|slots| !slots.is_empty());
        Message::FullSync { more: self.sync.is_some(), records: &records }.write(out);
        count
    }

    fn updates(&mut self, now: Now, view: &View<'_>, out: &mut Vec<u8>) -> u64 {
        let mut count = 0;
        while let Some(&slot) = self.updates.front() {
            if let Some(record) = view.get(slot) {
                if out.len() >= MAX_BYTES || !self.pace.take(now.uptime) {
                    break;
                }
                Message::Update(record.bytes()).write(out);
                count += 1;
            }
            self.queued.remove(&slot);
            self.updates.pop_front();
        }
        count
    }
}

/// The directory as one peer may see it. No record leaves by another way.
struct View<'a> {
    directory: &'a Directory,
    own_id: &'a str,
    peer: PeerId,
    policy: &'a PeerConfig,
    now: u64,
}

impl View<'_> {
    fn shows_origin(&self, origin: &str) -> bool {
        if origin == self.own_id {
            return !self.policy.export.is_empty();
        }
        origin != &*self.policy.gateway_id && Pattern::any(&self.policy.relay, origin)
    }

    fn get(&self, slot: Slot) -> Option<&Record> {
        let entry = self.directory.entry(slot)?;
        entry.current(self.now).filter(|record| match record.origin() {
            origin if origin == self.own_id => Pattern::any(&self.policy.export, record.id()),
            origin => {
                record.may_be_relayed()
                    && self.shows_origin(origin)
                    && !entry.sources.contains(self.peer)
            }
        })
    }
}

impl Gateway {
    /// Gives whole messages, about one segment's worth. Call it when the connection has sent the
    /// last lot, until it gives nothing.
    pub fn transmit(&mut self, now: Now, id: LinkId) -> Vec<u8> {
        let mut out = Vec::new();
        let Some(link) = self.links.get_mut(&id) else { return out };
        link.session.transmit(now.uptime, &mut self.rng, &mut out);
        let Some(peer) = link.peer.filter(|_| link.session.state == State::Established) else {
            return out;
        };
        if link.feed.is_none() && !self.knows_all_for(now, peer) {
            return out;
        }
        let (directory, policy) = (&self.directory, &self.peers[&peer].config);
        let view =
            View { directory, own_id: &self.config.gateway_id, peer, policy, now: seconds(now) };
        let link = self.links.get_mut(&id).expect("it was just there");
        let feed = link.feed.get_or_insert_with(|| Feed {
            sync: Some(directory.slots_of(|origin| view.shows_origin(origin)).into()),
            updates: VecDeque::new(),
            queued: HashSet::default(),
            pace: Bucket::new(Feed::pace(self.config.message_rate), MESSAGE_BURST),
        });
        let sent = match feed.sync.take() {
            Some(slots) => feed.segment(slots, &view, &mut out),
            None => feed.updates(now, &view, &mut out),
        };
        self.peer_mut(peer).counts.add_many(Count::RecordsSent, sent);
        out
    }

    /// A full sync replaces all that the peer has from us. So after a start it waits until the
    /// agents are signed and found, and until what is relayed has been learned again.
    fn knows_all_for(&self, now: Now, peer: PeerId) -> bool {
        let mut others = self.peers.iter().filter(|(other, _)| **other != peer);
        let has_relearned = self.origin.is_located()
            && (self.peers[&peer].config.relay.is_empty()
                || others.all(|(_, it)| it.has_ever_synced));
        let is_late = self.is_stopping || now.uptime >= self.started + self.config.restart_grace;
        self.origin.is_signed() && (has_relearned || is_late)
    }

    /// Queues a changed record for each session that may have it.
    pub(super) fn spread(&mut self, now: Now, slot: Slot) {
        let (directory, own_id, now) = (&self.directory, &*self.config.gateway_id, seconds(now));
        let record = directory.entry(slot).and_then(|entry| entry.current(now));
        if !record.is_some_and(|record| record.may_be_relayed() || record.origin() == own_id) {
            return;
        }
        for link in self.links.values_mut() {
            if let (Some(feed), Some(peer)) = (&mut link.feed, link.peer) {
                let view = View { directory, own_id, peer, policy: &self.peers[&peer].config, now };
                if view.get(slot).is_some() {
                    feed.push(slot);
                }
            }
        }
    }
}
