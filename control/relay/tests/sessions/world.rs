use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use iacp_planes::sessions::{Exchange, Port};
use iacp_planes::{Outcome, Verdict};
use iacp_proto::wire::{Outbox, Path, Token};
use iacp_proto::{Eid, Identity, Network};
use iacp_relay::{GatewayId, Greeters, Host, HostSetup, SessionsConfig};
use iacp_rig::samples::{address, identity, rng};
use iacp_rig::{Rig, Sent, Setup};
use iacp_session::gateway::{Cause, Command, Event};
use iacp_session::stream::{Field, Inbox, Reader};
use iacp_session::{
    Channel, Data, FrameType, Grant, Header, Initiator, Reason, Rejection, Responder,
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

pub fn agent() -> Identity {
    identity(100)
}

/// An [`Event`] that owns its bytes, less what no test looks at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Told {
    Registered,
    Refused(Reason),
    Opened { session: u64, caller: Eid, addressed: Eid },
    Message { flags: u8, envelope: Vec<u8>, payload: Vec<u8> },
    Closed(u64, Cause),
    Pause,
    Resume,
    Moved,
    Exported(Vec<u8>),
    Frozen { has_moved: bool },
}

pub fn message(payload: &[u8]) -> Told {
    Told::Message { flags: 0, envelope: Vec::new(), payload: payload.to_vec() }
}

pub struct World {
    pub rig: Rig,
    pub host: Host,
    /// It hosts [`agent`].
    pub gateway: GatewayId,
    /// What control says of a key, unless that is `Good`.
    pub verdicts: HashMap<Eid, Verdict>,
    ports: Vec<Port>,
    greeters: Arc<Greeters>,
}

impl Default for World {
    fn default() -> Self {
        Self::new(SessionsConfig::default())
    }
}

impl World {
    /// With two workers.
    pub fn new(config: SessionsConfig) -> Self {
        let mut rig = Rig::new(Setup { workers: 2, ..Setup::default() });
        let (facts, network) = (rig.node.facts.clone(), Network::default());
        let (exchange, own, ports) = Exchange::new(config.limits(), &facts.tables, 2);
        for (pipeline, port) in rig.pipelines().iter_mut().zip(own) {
            pipeline.serve_sessions(exchange.clone(), port, 1);
        }
        let greeters = Arc::new(Greeters::new(Responder::new(&network, &identity(0)), 1));
        let (node, fabric, tables) = (facts.eid, facts.fabric, facts.tables);
        let mut host = Host::new(HostSetup {
            config,
            network,
            node,
            fabric,
            tables,
            exchange,
            greeters: greeters.clone(),
            rng: rng(1),
        });
        let gateway = host.connect().unwrap();
        let mut world = Self { rig, host, gateway, verdicts: HashMap::new(), ports, greeters };
        assert_eq!(world.register(gateway, &agent(), ""), [Told::Registered]);
        world
    }

    pub fn register(&mut self, gateway: GatewayId, agent: &Identity, name: &str) -> Vec<Told> {
        let expires_ms = self.rig.now.after(Grant::MAX_LIFETIME).unix_ms;
        let grant = Grant::sign(&Network::default(), agent, identity(0).eid(), expires_ms);
        self.command(gateway, Command::Register { grant, name: name.as_bytes() });
        self.told(gateway)
    }

    /// Gives what the workers send for it.
    pub fn command(&mut self, gateway: GatewayId, command: Command<'_>) -> Vec<Sent> {
        self.host.command(self.rig.now, gateway, command);
        self.settle()
    }

    pub fn import(&mut self, gateway: GatewayId, exported: &[u8]) {
        self.command(
            gateway,
            Command::Import { session: Field::take(&mut Reader::new(exported)).unwrap() },
        );
    }

    pub fn answer(&mut self, caller: &Caller, payload: &[u8]) -> Vec<Sent> {
        self.command(
            self.gateway,
            Command::Send { session: caller.id(), data: Data::new(&[], payload).unwrap() },
        )
    }

    /// Runs every thread until none has work.
    pub fn settle(&mut self) -> Vec<Sent> {
        let (mut sent, fabric) = (Vec::new(), self.host.fabric().clone());
        loop {
            self.host.step(self.rig.now, &mut self.ports);
            while self.greeters.work() {}
            while let Some(eid) = fabric.screenings.pop() {
                fabric
                    .verdicts
                    .push((eid, self.verdicts.get(&eid).copied().unwrap_or(Verdict::Good)));
            }
            sent.extend(self.rig.settle());
            self.rig.end_batch();
            if !self.host.has_work(&self.ports)
                && !self.rig.pipelines().iter().any(|it| it.has_input())
            {
                return sent;
            }
        }
    }

    /// Gives the host and the workers a turn, while control and the greeters lag.
    pub fn step_alone(&mut self) -> Vec<Sent> {
        self.rig.end_batch();
        self.host.step(self.rig.now, &mut self.ports);
        self.rig.settle()
    }

    pub fn pass(&mut self, time: Duration) -> Vec<Sent> {
        self.rig.pass(time);
        self.settle()
    }

    pub fn deliver(&mut self, from: SocketAddr, frame: &[u8]) -> (Outcome, Vec<Sent>) {
        let (outcome, at_once) = self.rig.deliver(from, frame);
        (outcome, [at_once, self.settle()].concat())
    }

    pub fn say(&mut self, caller: &mut Caller, payload: &[u8]) -> (Outcome, Vec<Sent>) {
        self.deliver(caller.address, &caller.data(payload))
    }

    /// What the gateway has not read yet.
    pub fn told(&mut self, gateway: GatewayId) -> Vec<Told> {
        let (mut bytes, mut inbox, mut told) = (Vec::new(), Inbox::default(), Vec::new());
        self.host.events(gateway).unwrap().flush(&mut bytes).unwrap();
        let mut stream = &bytes[..];
        while inbox.fill(&mut stream).is_ok() {
            let Some(event) = inbox.pop() else { continue };
            told.push(match event.unwrap() {
                Event::Hello { .. } | Event::Synced {} => continue,
                Event::Registered { .. } => Told::Registered,
                Event::Refused { reason, .. } => Told::Refused(reason),
                Event::Opened { session, caller, addressed, .. } => {
                    Told::Opened { session, caller, addressed }
                }
                Event::Message { flags, data, .. } => Told::Message {
                    flags,
                    envelope: data.envelope().into(),
                    payload: data.payload().into(),
                },
                Event::Closed { session, cause } => Told::Closed(session, cause),
                Event::Pause { .. } => Told::Pause,
                Event::Resume { .. } => Told::Resume,
                Event::Moved { .. } => Told::Moved,
                Event::Frozen { ticket, .. } => Told::Frozen { has_moved: !ticket.is_empty() },
                Event::Exported { session } => {
                    let mut bytes = Vec::new();
                    session.put(&mut bytes);
                    Told::Exported(bytes)
                }
            });
        }
        told
    }

    pub fn heard(&mut self) -> Vec<Told> {
        self.told(self.gateway)
    }

    /// What a proven INIT from `identity(number)` at `address(number)` draws.
    pub fn knock(
        &mut self,
        number: u32,
        agent: Eid,
        successor: Option<Eid>,
    ) -> (Initiator, Vec<Sent>) {
        let initiator =
            Initiator::new(&Network::default(), &identity(number), agent, successor, number.into());
        let token = token_in(&self.deliver(address(number), &initiator.frame(Token::NONE)).1);
        let sent = self.deliver(address(number), &initiator.frame(token)).1;
        (initiator, sent)
    }

    /// As far as the NEG. The error is `None` for silence.
    pub fn dial(
        &mut self,
        number: u32,
        agent: Eid,
        successor: Option<Eid>,
    ) -> Result<Caller, Option<Rejection>> {
        let (mut initiator, sent) = self.knock(number, agent, successor);
        let frame = &sent.first().ok_or(None)?.bytes;
        if FrameType::of(frame) == Some(FrameType::Reject) {
            return Err(Some(Rejection::parse(&frame[Header::BYTES..]).unwrap()));
        }
        let channel = initiator.finish(self.rig.now.unix_ms, frame).unwrap().0;
        Ok(Caller { address: address(number), channel })
    }

    pub fn refusal(&mut self, number: u32) -> Option<Reason> {
        self.dial(number, agent().eid(), None).unwrap_err().map(|rejection| rejection.reason)
    }

    /// A session with [`agent`], of which the gateway has read.
    pub fn open(&mut self, number: u32) -> Caller {
        let mut caller = self.dial(number, agent().eid(), None).unwrap();
        let sent = self.deliver(caller.address, &caller.frame(FrameType::Ack, &[0; 16])).1;
        assert_eq!(caller.read(&sent).0, FrameType::Ack);
        let opened = Told::Opened {
            session: caller.id(),
            caller: identity(number).eid(),
            addressed: agent().eid(),
        };
        assert_eq!(self.heard(), [opened]);
        caller
    }
}

#[track_caller]
pub fn token_in(sent: &[Sent]) -> Token {
    let [retry] = sent else { panic!("{sent:?}") };
    assert_eq!(FrameType::of(&retry.bytes), Some(FrameType::Retry));
    Token(retry.bytes[Header::BYTES..].try_into().unwrap())
}

#[derive(Debug)]
pub struct Caller {
    pub address: SocketAddr,
    pub channel: Channel,
}

impl Caller {
    pub fn id(&self) -> u64 {
        self.channel.id.host
    }

    pub fn frame(&mut self, frame_type: FrameType, body: &[u8]) -> Vec<u8> {
        let mut outbox = Outbox::default();
        self.channel.send(Path::to(self.address), frame_type, body, &mut outbox);
        outbox.transmits().next().unwrap().bytes.to_vec()
    }

    pub fn parts(&mut self, envelope: &[u8], payload: &[u8]) -> Vec<Vec<u8>> {
        let mut outbox = Outbox::default();
        self.channel.send_data(
            Path::to(self.address),
            Data::new(envelope, payload).unwrap(),
            &mut outbox,
        );
        outbox.transmits().flat_map(|run| run.datagrams()).map(Vec::from).collect()
    }

    pub fn data(&mut self, payload: &[u8]) -> Vec<u8> {
        self.parts(&[], payload).remove(0)
    }

    /// The type and sequence number of one authentic frame for this caller.
    #[track_caller]
    pub fn read(&mut self, sent: &[Sent]) -> (FrameType, u64) {
        let [Sent { to, bytes }] = sent else { panic!("{sent:?}") };
        let header = Header::parse(bytes).unwrap();
        assert!(*to == self.address && self.channel.open(&header, &mut bytes.clone()).is_some());
        (header.frame_type, header.sequence)
    }
}
