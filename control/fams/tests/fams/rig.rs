//! One gateway, `m`, whose peers the test plays: `a`, with a smaller id, and `z`.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use iacp_fams::message::{Code, Message};
use iacp_fams::*;
use iacp_proto::Now;
use rand::SeedableRng;
use rand::rngs::StdRng;

/// The wall clock at the start, in seconds.
pub const T0: u64 = 1_800_000_000;
pub const START: Now = Now { uptime: Duration::ZERO, unix_ms: T0 * 1000 };
pub const SECOND: Duration = Duration::from_secs(1);

fn pair(name: &str) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(blake3::hash(name.as_bytes()).as_bytes()).unwrap()
}

pub fn signing_key(name: &str) -> SigningKey {
    SigningKey::from_der(pair(name).to_pkcs8v1().unwrap().as_ref()).unwrap()
}

pub fn public_key(name: &str) -> PublicKey {
    PublicKey::from_der(pair(name).public_key().as_der().unwrap().as_ref()).unwrap()
}

pub fn credentials(name: &str) -> Credentials {
    Credentials { ids: vec![name.into()], key: public_key(name) }
}

pub fn patterns(all: &[&str]) -> Vec<Pattern> {
    all.iter().map(|it| Pattern(it.to_string())).collect()
}

pub fn peer(name: &str) -> PeerConfig {
    PeerConfig { gateway_id: name.parse().unwrap(), export: patterns(&["*"]), ..Default::default() }
}

pub fn agent(id: &str) -> Agent {
    let endpoints = vec![format!("https://example.net/{id}")];
    Agent { id: id.into(), kind: "agent".into(), endpoints, ..Agent::default() }
}

pub fn signed(origin: &str, agent: &Agent, timestamp: u64, flag: Flag) -> Record {
    Record::sign(agent, origin, Version { timestamp, ttl: 100, flag }, &signing_key(origin))
}

pub fn announce(origin: &str, id: &str, timestamp: u64) -> Record {
    signed(origin, &agent(id), timestamp, Flag::Announce)
}

pub fn withdraw(origin: &str, id: &str, timestamp: u64) -> Record {
    signed(origin, &agent(id), timestamp, Flag::Withdraw)
}

pub fn many(origin: &str, count: usize) -> Vec<Record> {
    (0..count).map(|n| announce(origin, &format!("agent-{n}"), T0)).collect()
}

/// Sorted.
pub fn ids_in(gateway: &Gateway, now: Now) -> Vec<String> {
    let (mut ids, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let page = gateway.search(now, &Query { from, ..Query::default() }).unwrap();
        ids.extend(page.agents.into_iter().map(|it| it.agent.id));
        next = page.next;
    }
    ids.sort();
    ids
}

pub fn messages(mut bytes: &[u8]) -> Vec<Message<'_>> {
    let all = std::iter::from_fn(|| Message::take(&mut bytes).unwrap()).collect();
    assert_eq!(bytes, b"");
    all
}

pub struct Rig {
    pub gateway: Gateway,
    pub now: Now,
    pub dials: Vec<LinkId>,
    closed: BTreeMap<LinkId, Vec<u8>>,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    /// It also has the key of `far`, which is no peer.
    pub fn with(change: impl FnOnce(&mut Config)) -> Self {
        let (gateway_id, peer) = ("m".parse().unwrap(), vec![peer("a"), peer("z")]);
        let mut config = Config { gateway_id, peer, ..Config::default() };
        change(&mut config);
        config.validate().unwrap();
        let gateway = Self::boot(START, config);
        let mut rig = Self { gateway, now: START, dials: Vec::new(), closed: BTreeMap::new() };
        rig.settle();
        rig
    }

    fn boot(now: Now, config: Config) -> Gateway {
        let keys = Keys::from([("far".into(), vec![public_key("far")])]);
        Gateway::new(now, config, signing_key("m"), keys, StdRng::seed_from_u64(1))
    }

    /// Only the rows survive.
    pub fn restart(&mut self) {
        let rows = self.gateway.take_unsaved(usize::MAX);
        self.gateway = Self::boot(self.now, self.gateway.config().clone());
        rows.into_iter().for_each(|(slot, row)| self.gateway.restore(slot, &row.unwrap()).unwrap());
        self.closed.clear();
    }

    pub fn settle(&mut self) {
        while self.gateway.advance(self.now) {}
        while let Some(action) = self.gateway.poll_action() {
            match action {
                Action::Dial { link, .. } => self.dials.push(link),
                Action::Close { link, farewell } => _ = self.closed.insert(link, farewell),
            }
        }
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = self.now.after(time);
        self.settle();
    }

    pub fn add(&mut self, agent: Agent) {
        self.gateway.put_agent(agent);
        self.settle();
    }

    /// An incoming connection, in OpenSent.
    pub fn call(&mut self, name: &str) -> LinkId {
        let link = self.gateway.accept(self.now, [192, 0, 2, 1].into()).unwrap();
        self.gateway.secured(self.now, link, credentials(name));
        link
    }

    pub fn open(&mut self, link: LinkId, name: &str, hold_time: u16) {
        self.send(link, Message::Open { hold_time, gateway_id: name });
    }

    pub fn establish(&mut self, name: &str) -> LinkId {
        let link = self.call(name);
        self.open(link, name, 300);
        self.send(link, Message::Keepalive);
        link
    }

    /// Established, with the peer's full sync done.
    pub fn synced(&mut self, name: &str, records: &[Record]) -> LinkId {
        let link = self.establish(name);
        records.chunks(100).for_each(|records| self.segment(link, records, true));
        self.segment(link, &[], false);
        link
    }

    pub fn segment(&mut self, link: LinkId, records: &[Record], more: bool) {
        let records = Vec::from_iter(records.iter().flat_map(Record::bytes).copied());
        self.send(link, Message::FullSync { more, records: &records });
    }

    pub fn update(&mut self, link: LinkId, record: &Record) {
        self.send(link, Message::Update(record.bytes()));
    }

    pub fn send(&mut self, link: LinkId, message: Message<'_>) {
        let mut bytes = Vec::new();
        message.write(&mut bytes);
        self.send_bytes(link, &bytes);
    }

    pub fn send_bytes(&mut self, link: LinkId, bytes: &[u8]) {
        self.gateway.receive(self.now, link, bytes);
        self.settle();
    }

    /// All that the gateway has to send.
    pub fn drain(&mut self, link: LinkId) -> Vec<u8> {
        let lots = std::iter::repeat_with(|| self.gateway.transmit(self.now, link));
        lots.take_while(|bytes| !bytes.is_empty()).flatten().collect()
    }

    /// The records among that.
    pub fn exported(&mut self, link: LinkId) -> Vec<Record> {
        let mut all = Vec::new();
        for message in messages(&self.drain(link)) {
            if let Message::FullSync { records: mut bytes, .. } | Message::Update(mut bytes) =
                message
            {
                while !bytes.is_empty() {
                    all.push(Record::take(&mut bytes).unwrap());
                }
            }
        }
        all
    }

    pub fn exported_ids(&mut self, link: LinkId) -> Vec<String> {
        self.exported(link).iter().map(|record| record.id().to_owned()).collect()
    }

    pub fn is_open(&self, link: LinkId) -> bool {
        !self.closed.contains_key(&link)
    }

    /// The NOTIFICATION with which it was closed, if there was one.
    #[track_caller]
    pub fn notified(&self, link: LinkId) -> Option<Code> {
        match messages(self.closed.get(&link).expect("the link is open")).pop() {
            Some(Message::Notification(notification)) => Some(notification.code),
            _ => None,
        }
    }

    pub fn ids(&self) -> Vec<String> {
        ids_in(&self.gateway, self.now)
    }

    pub fn status(&self, name: &str) -> PeerStatus {
        self.gateway.status(self.now).sessions.into_iter().find(|it| it.gateway_id == name).unwrap()
    }

    pub fn count(&self, name: &str, count: Count) -> u64 {
        self.status(name).counts[&count]
    }
}
