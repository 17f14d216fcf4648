//! For each other holder of this node's keys, running sums over the records that it should have.
//!
//! Fingerprints are keyed by a secret of the pair, or a publisher could craft records whose sum
//! hides someone else's.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::sync::Arc;

use iacp_planes::{RecordTable, Tables};
use iacp_proto::record::Record;
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{Holdings, Items, KeyRange, Kind, Reader, Summary};
use iacp_proto::{Eid, Identity, Key, Network, Placement};
use siphasher::sip::SipHasher13;

/// Records that one step of a recount looks at, at least.
const RECOUNT_SLICE: usize = 2048;
/// Up to this many keys are listed, since that costs no more than going a level deeper.
const FEW_KEYS: usize = 28;
const SHARD_BITS: u32 = RecordTable::SHARDS.ilog2();
/// Far above the number of nodes that can share keys with one.
const MAX_SECRETS: usize = 1024;

#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    digest: u64,
    keys: usize,
}

impl Sum {
    fn add(&mut self, other: Self) {
        (self.digest, self.keys) =
            (self.digest.wrapping_add(other.digest), self.keys.wrapping_add(other.keys));
    }
}

pub(in crate::machine) struct Digests {
    identity: Identity,
    own: Eid,
    network: Network,
    tables: Arc<Tables>,
    holders: Arc<Placement>,
    /// Each with the peer's key that it comes from.
    secrets: BTreeMap<Eid, (Option<Eid>, SipHasher13)>,
    /// By peer and shard. A shard with no keys for a peer has no entry.
    sums: BTreeMap<Eid, BTreeMap<u16, Sum>>,
    /// The shards below this are in the sums.
    counted: usize,
    /// Shards that may have keys of which this node is no holder.
    pub stray_shards: BTreeSet<usize>,
}

impl Digests {
    pub fn new(identity: Identity, network: Network, tables: Arc<Tables>) -> Self {
        let view = tables.view();
        let (own, holders) =
            (view.membership.own_name(identity.eid()), view.duty.placement.clone());
        let (secrets, sums, stray_shards) = Default::default();
        Self { identity, own, network, tables, holders, secrets, sums, counted: 0, stray_shards }
    }

    /// The replicas, with a stand-in for each that is long down.
    pub fn holders(&self) -> &Arc<Placement> {
        &self.holders
    }

    pub fn is_holder(&self, key: &Key) -> bool {
        self.holders.is_replica(&self.own, key)
    }

    pub fn set_holders(&mut self, holders: Arc<Placement>) {
        (self.holders, self.counted) = (holders, 0);
        self.sums.clear();
        self.stray_shards.clear();
    }

    /// The peers whose wallets have signed another node key. Their sums are void until a recount.
    pub fn take_rekeyed(&mut self) -> Vec<Eid> {
        let view = self.tables.view();
        let replaced = self.secrets.extract_if(.., |peer, (key, _)| {
            view.membership.key_of(peer).is_some_and(|current| Some(current) != *key)
        });
        replaced.map(|(peer, _)| peer).collect()
    }

    pub fn is_ready(&self) -> bool {
        self.counted == RecordTable::SHARDS
    }

    /// Goes on with a recount, for a bounded time.
    pub fn recount(&mut self) {
        let (tables, mut seen) = (self.tables.clone(), 0);
        if tables.records.is_empty() {
            self.counted = RecordTable::SHARDS;
        }
        while !self.is_ready() && seen < RECOUNT_SLICE {
            self.counted += 1;
            tables.records.scan(self.counted - 1, |key, held| {
                seen += 1;
                self.change(key, None, Some(held.items));
            });
        }
    }

    /// Follows a change to the record table.
    pub fn change(&mut self, key: &Key, old: Option<&[u8]>, new: Option<&[u8]>) {
        let (shard, holders) = (RecordTable::shard_of(key), self.holders.clone());
        if shard >= self.counted {
            return;
        }
        let mut is_stray = new.is_some();
        let essences = LazyCell::new(|| [old, new].map(|items| items.map(Essence::of)));
        for &peer in holders.replicas(key) {
            if peer == self.own {
                is_stray = false;
                continue;
            }
            let secret = self.secret(peer);
            let [old, new] = essences.map(|items| {
                items.map_or(Sum::default(), |items| Sum {
                    digest: items.fingerprint(secret),
                    keys: 1,
                })
            });
            let shards = self.sums.entry(peer).or_default();
            let sum = shards.entry(shard as u16).or_default();
            sum.add(Sum {
                digest: new.digest.wrapping_sub(old.digest),
                keys: new.keys.wrapping_sub(old.keys),
            });
            if sum.keys == 0 {
                shards.remove(&(shard as u16));
            }
        }
        if is_stray {
            self.stray_shards.insert(shard);
        }
    }

    /// Of what is held under `key`, as `peer` would reckon it.
    pub fn fingerprint(&mut self, peer: Eid, key: &Key) -> Option<u64> {
        let secret = self.secret(peer);
        self.tables.records.read(key, |held| Essence::of(held.items).fingerprint(secret))
    }

    /// The digest of `range`, if that takes no scan.
    pub fn at_hand(&self, peer: Eid, range: KeyRange) -> Option<u64> {
        (range.bits() <= SHARD_BITS)
            .then(|| total(self.shards(peer, range).map(|(_, sum)| sum)).digest)
    }

    pub fn children(&mut self, peer: Eid, range: KeyRange) -> [u64; KeyRange::FAN_OUT] {
        self.split(peer, range).0.map(|sum| sum.digest)
    }

    /// The answer to `peer`, whose own digest of `range` is `theirs`.
    pub fn holdings(&mut self, peer: Eid, range: KeyRange, theirs: u64) -> Holdings {
        if self.at_hand(peer, range) == Some(theirs) {
            return Holdings::Same;
        }
        let (children, keys) = self.split(peer, range);
        // One that has nothing here needs every key anyway.
        let most = if theirs == 0 { Summary::MAX_KEYS } else { FEW_KEYS };
        match total(children) {
            all if all.digest == theirs => Holdings::Same,
            all if all.keys <= most => {
                Holdings::Keys(keys.unwrap_or_else(|| self.list(peer, range)))
            }
            _ => Holdings::Children(Box::new(children.map(|sum| sum.digest))),
        }
    }

    /// Also gives the keys, if they had to be listed for it.
    fn split(
        &mut self,
        peer: Eid,
        range: KeyRange,
    ) -> ([Sum; KeyRange::FAN_OUT], Option<Vec<(Key, u64)>>) {
        let mut children = [Sum::default(); KeyRange::FAN_OUT];
        let mut add = |suffix, sum| {
            range.child_of(suffix).into_iter().for_each(|child| children[child].add(sum))
        };
        let keys = (range.bits() >= SHARD_BITS).then(|| self.list(peer, range));
        match &keys {
            Some(keys) => keys.iter().for_each(|(key, digest)| {
                add(KeyRange::suffix_of(key), Sum { digest: *digest, keys: 1 })
            }),
            None => self.shards(peer, range).for_each(|(shard, sum)| add(shard.into(), sum)),
        }
        (children, keys)
    }

    /// The shards that overlap `range`.
    fn shards(&self, peer: Eid, range: KeyRange) -> impl Iterator<Item = (u16, Sum)> {
        let mask = (1 << range.bits().min(SHARD_BITS)) - 1;
        let shards = self.sums.get(&peer).into_iter().flatten().map(|(&shard, &sum)| (shard, sum));
        shards.filter(move |(shard, _)| u64::from(*shard) & mask == range.suffix() & mask)
    }

    fn list(&mut self, peer: Eid, range: KeyRange) -> Vec<(Key, u64)> {
        let mut keys = Vec::new();
        for (shard, _) in self.shards(peer, range).collect::<Vec<_>>() {
            let secret = self.secret(peer);
            self.tables.records.scan(shard.into(), |key, held| {
                if range.child_of(KeyRange::suffix_of(key)).is_some()
                    && self.holders.is_replica(&peer, key)
                {
                    keys.push((*key, Essence::of(held.items).fingerprint(secret)));
                }
            });
        }
        keys
    }

    fn secret(&mut self, peer: Eid) -> SipHasher13 {
        if self.secrets.len() >= MAX_SECRETS {
            self.secrets.clear();
        }
        let (_, secret) = self.secrets.entry(peer).or_insert_with(|| {
            // A key that yields no secret completes no handshake either, so nobody sees its sums.
            let key = self.tables.view().membership.key_of(&peer);
            let secret = key.and_then(|key| self.identity.secret_with(&key, &self.network));
            let secret = secret.unwrap_or_default();
            (key, SipHasher13::new_with_key(&std::array::from_fn(|i| secret[i])))
        });
        *secret
    }
}

fn total(sums: impl IntoIterator<Item = Sum>) -> Sum {
    let mut total = Sum::default();
    sums.into_iter().for_each(|sum| total.add(sum));
    total
}

/// What replicas must agree on. They may hold one record with different stamps, and one
/// certificate with different votes.
#[derive(Clone, Copy)]
struct Essence<'a> {
    items: Items<'a>,
    /// Of the ledger, the page or the routes.
    digest: Option<[u8; 32]>,
}

impl<'a> Essence<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        let items = Items::read(&mut Reader::new(bytes)).unwrap_or(Items::EMPTY);
        let is_attested = [Kind::Evidence, Kind::Name, Kind::Route].iter().any(|it| items.has(*it));
        let digest = |dossier: Dossier| match dossier {
            Dossier { routes, .. } if !routes.is_empty() => routes.digest(),
            Dossier { page, .. } if !page.is_empty() => page.digest(),
            Dossier { ledger, .. } => ledger.root(),
        };
        Self {
            items,
            digest: is_attested.then(|| Dossier::decode(bytes).ok()).flatten().map(digest),
        }
    }

    fn fingerprint(self, mut hasher: SipHasher13) -> u64 {
        let records = self.items.of_kind(Kind::Locator);
        records.for_each(|record| hasher.write(Record::signed_part_of(record)));
        self.digest.iter().for_each(|digest| hasher.write(digest));
        hasher.finish()
    }
}

#[cfg(test)]
mod tests {
    use iacp_planes::View;
    use iacp_proto::Membership;
    use iacp_proto::lagrix::{Credential, Registry, SuperNodes, WalletKey};

    use super::*;

    #[test]
    fn a_wallet_that_keeps_signing_new_keys_starts_no_recount() {
        let (network, own) = (Network::default(), Identity::from_seed([1; 32]));
        let (registry, wallet) = (Registry { chain_id: 1, contract: [1; 20] }, WalletKey([1; 64]));
        let book = SuperNodes::new(network.clone(), registry, None);
        let view = View::new(Membership::Evm(book.clone()), own.eid());
        let tables = Tables::new(view, RecordTable::new(rand::random()));
        let (mut digests, peer) = (Digests::new(own, network, tables.into()), wallet.node_id());
        digests.recount();
        let mut secrets = BTreeSet::new();
        for n in 2..5 {
            let (node_key, serial) = (Identity::from_seed([n; 32]).eid(), n.into());
            book.admit(Credential { registry, wallet, node_key, serial, signature: [0; 64] });
            assert_eq!(digests.take_rekeyed(), Vec::from_iter((n > 2).then_some(peer)));
            assert!(secrets.insert(digests.secret(peer).keys()) && digests.is_ready());
        }
    }
}
