//! Lookups, gets and puts for BitTorrent's DHT.

use std::collections::HashSet;
use std::time::Duration;

use iacp_load::{Check, Reply, Request, Workload};

use super::krpc::{CONTACT_BYTES, Item, Message, Query, node_id};
use crate::swarm;

fn classify(datagram: &[u8], correct: impl FnOnce(u32, &Message<'_>) -> bool) -> Reply {
    let Some(message) = Message::parse(datagram) else { return Reply::Unreadable };
    match message.id() {
        _ if message.is_query() => Reply::Other,
        Some(id) => Reply::judged(id, message.is_response() && correct(id, &message)),
        None => Reply::Unreadable,
    }
}

/// `find_node` for random targets.
pub struct FindNode {
    contacts_per_reply: usize,
    swarm: HashSet<[u8; CONTACT_BYTES]>,
}

impl FindNode {
    pub fn new(contacts_per_reply: usize) -> Self {
        Self { contacts_per_reply, swarm: swarm::contacts().collect() }
    }
}

impl Workload for FindNode {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        Some(Query::FindNode(node_id(request.scatter())).write(request.id, buffer))
    }

    fn reply(&mut self, _source: usize, datagram: &mut [u8], check: Check) -> Reply {
        classify(datagram, |_, message| {
            let mut contacts = message.nodes.chunks(CONTACT_BYTES);
            contacts.len() == self.contacts_per_reply
                && (check == Check::Cheap || contacts.all(|contact| self.swarm.contains(contact)))
        })
    }
}

enum Loading {
    NeedsToken,
    HasToken(Vec<u8>),
    Stored,
}

/// `get` for signed items, at random among those that it stores beforehand.
pub struct Get {
    items: Vec<(Item, Loading)>,
}

impl Get {
    pub fn new(items: u64) -> Self {
        Self { items: (0..items).map(|seed| (Item::new(seed), Loading::NeedsToken)).collect() }
    }

    fn item(&self, request: Request) -> &Item {
        &self.items[request.scatter() as usize % self.items.len()].0
    }
}

impl Workload for Get {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        Some(Query::Get(self.item(request).target).write(request.id, buffer))
    }

    fn reply(&mut self, source: usize, datagram: &mut [u8], check: Check) -> Reply {
        classify(datagram, |id, message| match check {
            Check::Cheap => !message.value.is_empty(),
            Check::Full => message.holds_signed_item(&self.item(Request { source, id }).target),
        })
    }

    fn preload_items(&self) -> usize {
        self.items.len()
    }

    fn preload_request(
        &mut self,
        index: usize,
        _source: usize,
        buffer: &mut [u8],
    ) -> Option<usize> {
        // libtorrent ties a write token to the target, so each put needs a get of its own.
        let query = match &self.items[index] {
            (item, Loading::NeedsToken) => Query::Get(item.target),
            (item, Loading::HasToken(token)) => Query::Put { item, token },
            (_, Loading::Stored) => return None,
        };
        Some(query.write(index as u32, buffer))
    }

    fn preload_reply(&mut self, _source: usize, datagram: &mut [u8]) -> Option<usize> {
        let message = Message::parse(datagram).filter(Message::is_response)?;
        let index = message.id()? as usize;
        let (_, loading) = self.items.get_mut(index)?;
        *loading = match (&loading, message.token) {
            (Loading::NeedsToken, token @ [_, ..]) => Loading::HasToken(token.to_vec()),
            (Loading::HasToken(_), []) => Loading::Stored,
            _ => return None,
        };
        Some(index)
    }
}

/// `put` of signed items under new keys, for servers that tie a write token to the address alone.
#[derive(Default)]
pub struct Put {
    tokens: Vec<Vec<u8>>,
    stock: Vec<Item>,
    signed: u64,
}

/// Well above what one core can verify one by one. A run that uses it all up says so.
const STOCK_PER_S: f64 = 60_000.0;

impl Workload for Put {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        let put = Query::Put { item: &self.stock.pop()?, token: &self.tokens[request.source] };
        Some(put.write(request.id, buffer))
    }

    fn reply(&mut self, _source: usize, datagram: &mut [u8], _check: Check) -> Reply {
        classify(datagram, |_, _| true)
    }

    fn stock_up(&mut self, duration: Duration) {
        while (self.stock.len() as f64) < STOCK_PER_S * duration.as_secs_f64() {
            self.stock.push(Item::new(self.signed));
            self.signed += 1;
        }
    }

    fn begin_setup(&mut self, sources: usize) {
        self.tokens = vec![Vec::new(); sources];
    }

    fn setup_request(&mut self, source: usize, buffer: &mut [u8]) -> Option<usize> {
        self.tokens[source].is_empty().then(|| Query::Get(node_id(0)).write(0, buffer))
    }

    fn setup_reply(&mut self, source: usize, datagram: &mut [u8]) -> bool {
        let message = Message::parse(datagram).filter(|message| !message.token.is_empty());
        message.map(|message| self.tokens[source] = message.token.to_vec()).is_some()
    }

    fn setup_lifetime(&self) -> Option<Duration> {
        Some(Duration::from_secs(300))
    }
}
