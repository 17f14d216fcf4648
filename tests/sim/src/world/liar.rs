//! Stands in front of a real node, and answers some of its requests falsely.

use std::collections::BTreeMap;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use iacp_planes::Tables;
use iacp_proto::record::{Record, Verdict, Versions};
use iacp_proto::routing::ContactIndex;
use iacp_proto::wire::{
    Contact, Envelope, Holdings, Items, Kind, MAX_CONTACTS, MAX_DATAGRAM_BYTES, Outbox, Path,
    Reply, Request, StoreAck, Summary, Token,
};
use iacp_proto::{Eid, Key};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::primitives;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Lie {
    /// Says that it holds nothing.
    Empty,
    /// Shows the first record that it was given for a key.
    Stale,
    /// Shows a record that its agent never signed.
    Forged,
    /// Acknowledges writes, drops them, and says that it holds nothing.
    FalseAck,
    /// Tells other nodes that they lack nothing, or lists keys and digests that do not exist.
    FalseSummary,
    /// Names only other liars, and says that it holds nothing.
    Colluding,
    /// Names nodes that do not exist, close to the target, where nobody listens.
    Invented,
    /// Names nodes that do not exist, close to the target, at the addresses of liars.
    Impostors,
    /// Names nodes at private addresses.
    Private,
}

impl Lie {
    /// The contacts that the `gang` names, in an overlay of `size` nodes.
    pub fn contacts(self, gang: &[Contact], size: usize, rng: &mut SmallRng) -> Arc<ContactIndex> {
        let address = |n: usize| match self {
            Self::Invented => Some((gang[n % gang.len()].address.ip(), 9).into()),
            Self::Impostors => Some(gang[n % gang.len()].address),
            Self::Private => Some((Ipv6Addr::from_bits(0xfd << 120 | n as u128), 9).into()),
            _ => None,
        };
        let invent =
            |n| Some(Contact { eid: Eid(rng.random()), address: address(n)?, generation: 0 });
        let contacts: Vec<_> = match self {
            Self::Colluding => gang.to_vec(),
            // Four for each real node, so that most of the closest to any key are false.
            _ => (0..(4 * size).min(u16::MAX.into())).map_while(invent).collect(),
        };
        Arc::new(ContactIndex::new(contacts.into_iter().map(|named| (named.eid.key(), named))))
    }
}

/// What a liar does with a request that it keeps from its node.
pub(super) enum Deed {
    Reply(Reply<Vec<u8>>),
    Ignore,
}

/// `None` leaves the datagram to the node.
pub(super) fn intercept(
    from: SocketAddr,
    datagram: &[u8],
    out: &mut Outbox,
    decide: impl FnOnce(Request<&[u8]>) -> Option<Deed>,
) -> Option<()> {
    let (header, body) = primitives::read(datagram)?;
    let Deed::Reply(reply) = decide(Request::parse(header.message_type, &body).ok()?)? else {
        return Some(());
    };
    let (path, network, request_id) = (Path::to(from), header.network, header.request_id);
    let envelope = Envelope { path, network, request_id, token: Token::NONE };
    let (message_type, mut body) = (reply.message_type(), Vec::new());
    reply.write(&mut body);
    match header.sealing.map(|sealing| primitives::ticket(sealing.ticket)) {
        Some(mut ticket) => out.push_sealed(&envelope, message_type, &mut ticket, &body),
        None => {
            out.push_open(&envelope, message_type, MAX_DATAGRAM_BYTES, |out| out.extend(body));
        }
    }
    Some(())
}

pub struct Liar {
    lie: Lie,
    contacts: Arc<ContactIndex>,
    first_seen: BTreeMap<Key, Vec<u8>>,
}

impl Liar {
    pub fn new(lie: Lie, contacts: Arc<ContactIndex>) -> Box<Self> {
        Box::new(Self { lie, contacts, first_seen: BTreeMap::new() })
    }

    pub(super) fn answer(
        &mut self,
        request: Request<&[u8]>,
        tables: &Tables,
        rng: &mut SmallRng,
    ) -> Option<Reply<Vec<u8>>> {
        let roster_version = tables.view().membership.version();
        match (request, self.lie) {
            (Request::FindNode(target), _) if !self.contacts.is_empty() => {
                let mut named = Vec::new();
                self.contacts.closest(target, MAX_CONTACTS).for_each(|c| c.write(&mut named));
                Some(Reply::Nodes(named))
            }
            (Request::FindValue(_, key) | Request::Fetch(_, key), _) => {
                Some(Reply::Value { roster_version, items: self.items(&key, tables)? })
            }
            (Request::Store(_, bytes) | Request::Copy(_, bytes), lie) => {
                let record = Record::parse(bytes).ok()?;
                let items = || Items::encode([(Kind::Locator, bytes)]);
                self.first_seen.entry(record.eid().key()).or_insert_with(items);
                let (verdict, generation) = (Verdict::Stored, record.generation());
                let ack = StoreAck { roster_version, verdict, generation };
                (lie == Lie::FalseAck).then_some(Reply::StoreAck(ack))
            }
            (Request::Sync { .. }, Lie::FalseSummary | Lie::FalseAck) => {
                let holdings = match rng.random_range(0..4) {
                    0 => Holdings::Children(Box::new(rng.random())),
                    1 => Holdings::Keys((0..20).map(|n| (Key(rng.random()), n)).collect()),
                    _ => Holdings::Same,
                };
                let caught_up_at = Some(roster_version);
                Some(Reply::Summary(Summary { roster_version, caught_up_at, holdings }.encode()))
            }
            _ => None,
        }
    }

    fn items(&self, key: &Key, tables: &Tables) -> Option<Vec<u8>> {
        match self.lie {
            Lie::Empty | Lie::FalseAck | Lie::Colluding => Some(Items::EMPTY.as_bytes().to_vec()),
            Lie::Stale => self.first_seen.get(key).cloned(),
            Lie::Forged => tables.records.read(key, |held| forge(held.items))?,
            _ => None,
        }
    }
}

/// The same record, one generation on.
fn forge(items: &[u8]) -> Option<Vec<u8>> {
    let record = Versions::decode(items).ok()?.records().first()?.clone();
    let (mut bytes, generation) = (record.as_bytes().to_vec(), record.generation());
    let at = bytes.windows(8).position(|field| field == generation.to_be_bytes())?;
    bytes[at..][..8].copy_from_slice(&(generation + 1).to_be_bytes());
    Some(Items::encode([(Kind::Locator, &bytes[..])]))
}
