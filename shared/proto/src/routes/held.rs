//! Which of an account's routes count. Merging gives the same result in any order.

use std::cmp::Ordering;

use iacp_meshline::{PublicKey, Route};

use super::{MAX_SKEW, encode_context, parse_document, read_context};
use crate::Key;
use crate::record::Verdict;
use crate::wire::{Malformed, Reader};

/// A route with all that its signatures need. Two are equal if they say the same.
#[derive(Clone, Debug)]
pub struct Proven {
    route: Route,
    relay_key: PublicKey,
    key: Key,
}

impl Proven {
    pub fn new(route: Route, relay_key: PublicKey) -> Self {
        Self { key: Key(route.contents().key()), route, relay_key }
    }

    /// No signature is checked.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(bytes);
        let (context, relay_key) = (read_context(reader)?, PublicKey(reader.array()?));
        Ok(Self::new(parse_document(reader.rest(), &context)?, relay_key))
    }

    pub fn encode(&self) -> Vec<u8> {
        let context = encode_context(&self.route.contents().context);
        [&context[..], &self.relay_key.0, self.route.document().as_bytes()].concat()
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn key(&self) -> Key {
        self.key
    }

    /// What it counts for against a limit: its document's size, rounded up.
    pub fn kib(&self) -> usize {
        self.route.document().len().div_ceil(1024)
    }

    pub fn is_authentic(&self) -> bool {
        self.relay_key.checker().is_some_and(|relay| self.route.check_signatures(&relay).is_ok())
    }

    fn digest(&self) -> &[u8] {
        self.route.contents().digest()
    }
}

impl PartialEq for Proven {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Proven {}

/// The routes of the highest revision ever seen, expired or not: one, or two that prove a conflict.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes(Vec<Proven>);

impl Routes {
    pub fn all(&self) -> &[Proven] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_conflict(&self) -> bool {
        self.0.len() > 1
    }

    pub fn key(&self) -> Option<Key> {
        self.0.first().map(Proven::key)
    }

    pub fn kib(&self) -> usize {
        self.0.iter().map(Proven::kib).sum()
    }

    /// The floor.
    pub fn revision(&self) -> Option<u64> {
        self.0.first().map(|held| held.route.terms().revision)
    }

    /// Whether no honest node would have taken one of them by now.
    pub fn are_from_the_future(&self, now_ms: u64) -> bool {
        self.0.iter().any(|held| held.route.terms().updated_at > now_ms / 1000 + MAX_SKEW.as_secs())
    }

    /// Takes in authentic routes of the same account, and says whether that changed anything.
    pub fn merge(&mut self, other: &Self) -> bool {
        other.0.iter().fold(false, |has_changed, proven| self.add(proven) | has_changed)
    }

    /// Of two spellings of one route, the first to come stays.
    fn add(&mut self, proven: &Proven) -> bool {
        match Some(proven.route.terms().revision).cmp(&self.revision()) {
            Ordering::Less => return false,
            Ordering::Greater => self.0.clear(),
            Ordering::Equal => {}
        }
        // All replicas keep the same two, however many an account has signed.
        let Err(at @ (0 | 1)) = self.0.binary_search_by_key(&proven.digest(), Proven::digest)
        else {
            return false;
        };
        self.0.insert(at, proven.clone());
        self.0.truncate(2);
        true
    }

    /// What replicas must agree on.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        self.0.iter().for_each(|held| _ = hasher.update(held.digest()));
        hasher.finalize().into()
    }

    /// What became of a route of `revision` that has been merged.
    pub fn verdict(&self, revision: u64) -> Verdict {
        Verdict::of(self.revision() > Some(revision), self.is_conflict())
    }
}

impl FromIterator<Proven> for Routes {
    fn from_iter<I: IntoIterator<Item = Proven>>(all: I) -> Self {
        let mut routes = Self::default();
        all.into_iter().for_each(|proven| _ = routes.add(&proven));
        routes
    }
}
