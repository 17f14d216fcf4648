//! What one process knows of the registry. Any thread reads it without waiting. Questions for the
//! chain leave through a bounded queue, and whoever empties that writes the answers back.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;

use super::{Credential, Registry, RoutingRecord};
use crate::routing::prefix_of;
use crate::wire::{Items, Kind};
use crate::{Eid, Network};

/// Wallets that wait for the chain's word. Others are told to try again.
const MAX_APPLICANTS: usize = 256;
/// The queue is served in order, so this gives each /24 or /48 an equal share of the chain.
const MAX_APPLICANTS_PER_PREFIX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    Active,
    /// Forged, for another registry, replaced by a later credential, or of an inactive wallet.
    Refused,
    /// The chain has not said yet.
    Pending,
}

#[derive(Clone, Debug)]
struct Member {
    credential: Credential,
    /// With the body of the VALUE that serves it.
    record: Option<(RoutingRecord, Vec<u8>)>,
    is_in_use: Arc<AtomicBool>,
}

#[derive(Clone, Debug, Default)]
struct Known {
    members: HashMap<Eid, Arc<Member>>,
    refused: HashSet<Eid>,
    /// Rises whenever a member comes, goes or changes its key.
    epoch: u64,
}

#[derive(Debug)]
pub struct SuperNodes {
    network: Network,
    registry: Registry,
    /// A node's NodeID and encoded credential. A client has none.
    own: Option<(Eid, Credential, Vec<u8>)>,
    known: ArcSwap<Known>,
    /// The prefix from which each applicant came.
    waiting: Mutex<HashMap<Eid, (bool, u64)>>,
    applicants: SyncSender<Credential>,
    queue: Mutex<Option<Receiver<Credential>>>,
}

impl SuperNodes {
    /// `own` is a member until it is refused.
    pub fn new(network: Network, registry: Registry, own: Option<Credential>) -> Arc<Self> {
        let (applicants, queue) = sync_channel(MAX_APPLICANTS);
        let (known, waiting) = Default::default();
        let own = own.map(|own| (own.node_id(), own, own.encode()));
        let book = Self {
            network,
            registry,
            own,
            known,
            waiting,
            applicants,
            queue: Mutex::new(Some(queue)),
        };
        book.own().into_iter().for_each(|own| book.admit(*own));
        Arc::new(book)
    }

    /// Once only: the authentic credentials of unknown wallets, as they turn up. Answer each with
    /// [`Self::admit`], [`Self::refuse`] or [`Self::dismiss`].
    pub fn take_applicants(&self) -> Option<Receiver<Credential>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn registry(&self) -> Registry {
        self.registry
    }

    pub fn own(&self) -> Option<&Credential> {
        self.own.as_ref().map(|(_, credential, _)| credential)
    }

    pub fn own_id(&self) -> Option<Eid> {
        self.own.as_ref().map(|(id, ..)| *id)
    }

    pub fn own_encoded(&self) -> Option<&[u8]> {
        self.own.as_ref().map(|(.., bytes)| &bytes[..])
    }

    pub fn is_active(&self, node: &Eid) -> bool {
        self.known.load().members.contains_key(node)
    }

    pub fn is_refused(&self, node: &Eid) -> bool {
        self.known.load().refused.contains(node)
    }

    /// Whether this node's own wallet is no longer active.
    pub fn has_lapsed(&self) -> bool {
        self.own_id().is_some_and(|own| self.is_refused(&own))
    }

    pub fn credential_of(&self, node: &Eid) -> Option<Credential> {
        self.known.load().members.get(node).map(|member| member.credential)
    }

    pub fn members(&self) -> Vec<Credential> {
        self.known.load().members.values().map(|member| member.credential).collect()
    }

    pub fn epoch(&self) -> u64 {
        self.known.load().epoch
    }

    /// Judges a credential that the proven address `source` has shown, and never waits.
    pub fn judge(&self, credential: &Credential, source: IpAddr) -> Judgement {
        let node = credential.node_id();
        if credential.registry != self.registry || self.is_refused(&node) {
            return Judgement::Refused;
        }
        let Some(held) = self.credential_of(&node) else {
            return self.apply(node, credential, source);
        };
        if held.node_key != credential.node_key {
            if credential.serial <= held.serial || !credential.is_authentic(&self.network) {
                return Judgement::Refused;
            }
            // Not `admit`, which would undo a lapse that has come in the meantime.
            self.change(|known| known.rekey(node, *credential));
        }
        self.note_use(&node);
        Judgement::Active
    }

    fn apply(&self, node: Eid, credential: &Credential, source: IpAddr) -> Judgement {
        let prefix = prefix_of(source);
        let has_room = |waiting: &HashMap<_, _>| {
            waiting.len() < MAX_APPLICANTS
                && !waiting.contains_key(&node)
                && waiting.values().filter(|it| **it == prefix).count() < MAX_APPLICANTS_PER_PREFIX
        };
        // A flood costs no signature check, and none is made under the lock.
        if !self.waiting.try_lock().is_ok_and(|waiting| has_room(&waiting)) {
            return Judgement::Pending;
        }
        if !credential.is_authentic(&self.network) {
            return Judgement::Refused;
        }
        if let Ok(mut waiting) = self.waiting.try_lock()
            && has_room(&waiting)
            && self.applicants.try_send(*credential).is_ok()
        {
            waiting.insert(node, prefix);
        }
        Judgement::Pending
    }

    /// Takes an authentic credential of a wallet that is active.
    pub fn admit(&self, credential: Credential) {
        let node = credential.node_id();
        self.change(|known| {
            known.refused.remove(&node);
            known.rekey(node, credential);
            known.members.entry(node).or_insert_with(|| {
                known.epoch += 1;
                Arc::new(Member { credential, record: None, is_in_use: Arc::new(true.into()) })
            });
        });
        self.dismiss(&node);
    }

    /// For a wallet that is not active. It is turned away until [`Self::forget`].
    pub fn refuse(&self, node: Eid) {
        self.change(|known| {
            known.remove(&node);
            known.refused.insert(node);
        });
        self.dismiss(&node);
    }

    /// Makes them unknown again, be they members or refused.
    pub fn forget(&self, nodes: &[Eid]) {
        self.change(|known| nodes.iter().for_each(|node| known.remove(node)));
    }

    /// Frees an applicant's place in the queue without a verdict.
    pub fn dismiss(&self, node: &Eid) {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).remove(node);
    }

    /// Says that a member is still worth checking on.
    pub fn note_use(&self, node: &Eid) {
        if let Some(member) = self.known.load().members.get(node) {
            member.is_in_use.store(true, Ordering::Relaxed);
        }
    }

    /// Whether it has been used since this was last asked.
    pub fn take_use(&self, node: &Eid) -> bool {
        let known = self.known.load();
        known.members.get(node).is_some_and(|it| it.is_in_use.swap(false, Ordering::Relaxed))
    }

    /// Keeps a member's authentic record for as long as it stays one, unless a later one is held.
    pub fn keep_record(&self, record: RoutingRecord) {
        let node = record.credential.node_id();
        let items = Items::encode([(Kind::SuperNode, &record.encode()[..])]);
        self.change(|known| {
            if let Some(member) = known.members.get_mut(&node)
                && member.credential.node_key == record.credential.node_key
                && member.record.as_ref().is_none_or(|(held, _)| held.rank() < record.rank())
            {
                Arc::make_mut(member).record = Some((record, items.clone()));
            }
        });
    }

    /// Shows `read` the [`Items`] that are held about a node. Allocates nothing.
    pub fn read_record<T>(&self, node: &Eid, now_ms: u64, read: impl FnOnce(&[u8]) -> T) -> T {
        let known = self.known.load();
        let held = known.members.get(node).and_then(|member| member.record.as_ref());
        let live = held.filter(|(record, _)| now_ms < record.expires_ms);
        read(live.map_or(Items::EMPTY.as_bytes(), |(_, items)| items))
    }

    /// How many live routing records are held.
    pub fn records(&self, now_ms: u64) -> usize {
        let known = self.known.load();
        let held = known.members.values().filter_map(|member| member.record.as_ref());
        held.filter(|(record, _)| now_ms < record.expires_ms).count()
    }

    fn change(&self, change: impl Fn(&mut Known)) {
        self.known.rcu(|known| {
            let mut known = Known::clone(known);
            change(&mut known);
            known
        });
    }
}

impl Known {
    fn remove(&mut self, node: &Eid) {
        self.refused.remove(node);
        self.epoch += u64::from(self.members.remove(node).is_some());
    }

    fn rekey(&mut self, node: Eid, credential: Credential) {
        if let Some(member) = self.members.get_mut(&node)
            && member.credential.serial < credential.serial
        {
            let is_in_use = member.is_in_use.clone();
            *member = Arc::new(Member { credential, record: None, is_in_use });
            self.epoch += 1;
        }
    }
}
