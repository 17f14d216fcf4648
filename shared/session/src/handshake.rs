//! INIT and NEG are the two messages of Noise IX. The node proves its own key and shows the agent's
//! [`Grant`]; the caller's key is proven by its first sealed frame, as a rule the ACK.

use std::time::Duration;

use iacp_proto::wire::{Malformed, Reader, Token};
use iacp_proto::{Eid, Identity, Network};
use snow::{Builder, HandshakeState};
use zeroize::Zeroizing;

use crate::stream::Field;
use crate::{Channel, FORWARDED, FrameType, Grant, Header, SessionId};

const PATTERN: &str = "Noise_IX_25519_AESGCM_SHA256";
/// Above the longest handshake message.
const MESSAGE_BYTES: usize = 320;

/// What an INIT says. None of it is proven yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Init {
    pub cookie: u64,
    pub flags: u8,
    pub agent: Eid,
    pub caller: Eid,
    noise: [u8; 64],
}

impl Init {
    pub fn parse(header: &Header, datagram: &[u8]) -> Result<(Self, Token), Malformed> {
        let mut reader = Reader::new(datagram);
        reader.bytes(Header::BYTES)?;
        let token = Token(reader.array()?);
        let (agent, caller, noise) = (reader.eid()?, reader.eid()?, reader.array()?);
        Ok((Self { cookie: header.id.caller, flags: header.flags, agent, caller, noise }, token))
    }

    /// For an answer that opens no session.
    pub fn header(&self, frame_type: FrameType, network: &Network) -> Header {
        Header::open(frame_type, network.tag(), SessionId { caller: self.cookie, host: 0 })
    }

    fn prologue(&self, network: &Network) -> Vec<u8> {
        let Self { cookie, flags, agent, caller, .. } = self;
        network
            .bind("session", &[&cookie.to_be_bytes()[..], &[*flags], &agent.0, &caller.0].concat())
    }
}

impl Field<'_> for Init {
    fn put(&self, out: &mut Vec<u8>) {
        self.cookie.put(out);
        self.flags.put(out);
        self.agent.put(out);
        self.caller.put(out);
        out.extend_from_slice(&self.noise);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            cookie: reader.u64()?,
            flags: reader.u8()?,
            agent: reader.eid()?,
            caller: reader.eid()?,
            noise: reader.array()?,
        })
    }
}

/// What a NEG carries under its encryption.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub cookie: u64,
    /// The node forgets a session whose caller is silent for this long.
    pub idle: Duration,
    pub grant: Grant,
}

impl Terms {
    fn header(&self, init: &Init, network: &Network) -> Header {
        let flags = if self.grant.agent == init.agent { 0 } else { FORWARDED };
        let id = SessionId { caller: init.cookie, host: self.cookie };
        Header { flags, ..Header::open(FrameType::Neg, network.tag(), id) }
    }
}

/// The calling side, waiting for its NEG.
#[derive(Debug)]
pub struct Initiator {
    network: Network,
    init: Init,
    /// Whose grant the node must show.
    answerer: Eid,
    state: Box<HandshakeState>,
}

impl Initiator {
    /// With a `successor`, that alone may answer for `agent`. `cookie` must be unpredictable.
    pub fn new(
        network: &Network,
        caller: &Identity,
        agent: Eid,
        successor: Option<Eid>,
        cookie: u64,
    ) -> Self {
        let flags = successor.map_or(0, |_| FORWARDED);
        let mut init = Init { cookie, flags, agent, caller: caller.eid(), noise: [0; 64] };
        let secret = Zeroizing::new(caller.exchange_secret());
        let mut message = [0; MESSAGE_BYTES];
        let state = start(&init.prologue(network), &secret, |it| it.build_initiator())
            .and_then(|mut state| state.write_message(&[], &mut message).map(|_| Box::new(state)))
            .expect("the first message depends on no input");
        init.noise.copy_from_slice(&message[..64]);
        Self { network: network.clone(), init, answerer: successor.unwrap_or(agent), state }
    }

    pub fn init(&self) -> &Init {
        &self.init
    }

    /// The INIT, which may be sent any number of times.
    pub fn frame(&self, token: Token) -> Vec<u8> {
        let Init { flags, agent, caller, noise, .. } = self.init;
        let header = Header { flags, ..self.init.header(FrameType::Init, &self.network) };
        header.with_body(&[&token.0[..], &agent.0, &caller.0, &noise].concat())
    }

    /// `None` unless this NEG comes from a node that holds the agent's grant.
    pub fn finish(&mut self, now_ms: u64, datagram: &[u8]) -> Option<(Channel, Terms)> {
        let mut payload = [0; MESSAGE_BYTES];
        let length = self.state.read_message(datagram.get(Header::BYTES..)?, &mut payload).ok()?;
        let mut reader = Reader::new(&payload[..length]);
        let (cookie, idle) = (reader.u64().ok()?, Duration::from_millis(reader.u32().ok()?.into()));
        let terms = Terms { cookie, idle, grant: Grant::take(&mut reader).ok()? };
        let is_host = terms.grant.agent == self.answerer
            && self.state.get_remote_static()? == terms.grant.node.exchange_key()?
            && terms.grant.is_valid(&self.network, now_ms);
        let (to_node, from_node) = self.state.dangerously_get_raw_split();
        is_host.then(|| {
            (Channel::new(&terms.header(&self.init, &self.network), to_node, from_node), terms)
        })
    }
}

/// The node's side.
pub struct Responder {
    network: Network,
    secret: Zeroizing<[u8; 32]>,
}

impl Responder {
    pub fn new(network: &Network, node: &Identity) -> Self {
        Self { network: network.clone(), secret: node.exchange_secret().into() }
    }

    /// The node's end of the session, and the NEG.
    pub fn respond(&self, init: &Init, terms: &Terms) -> Option<(Channel, Vec<u8>)> {
        let mut state =
            start(&init.prologue(&self.network), &self.secret, |it| it.build_responder()).ok()?;
        state.read_message(&init.noise, &mut []).ok()?;
        if state.get_remote_static()? != init.caller.exchange_key()? {
            return None;
        }
        let (mut payload, mut message) = (Vec::new(), [0; MESSAGE_BYTES]);
        terms.cookie.put(&mut payload);
        payload.extend(u32::try_from(terms.idle.as_millis()).unwrap_or(u32::MAX).to_be_bytes());
        terms.grant.put(&mut payload);
        let length = state.write_message(&payload, &mut message).ok()?;
        let ((to_node, from_node), header) =
            (state.dangerously_get_raw_split(), terms.header(init, &self.network));
        Some((Channel::new(&header, from_node, to_node), header.with_body(&message[..length])))
    }
}

fn start(
    prologue: &[u8],
    secret: &[u8; 32],
    build: impl FnOnce(Builder<'_>) -> Result<HandshakeState, snow::Error>,
) -> Result<HandshakeState, snow::Error> {
    let builder = Builder::with_resolver(PATTERN.parse()?, iacp_proto::noise_resolver());
    build(builder.prologue(prologue)?.local_private_key(secret)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: u64 = 1_000_000;

    fn key(number: u8) -> Identity {
        Identity::from_seed([number; 32])
    }

    /// Caller 1 asks node 2 for agent 3.
    fn opens(grant: Grant, change: impl FnOnce(&mut Init)) -> bool {
        let network = Network::default();
        let mut initiator = Initiator::new(&network, &key(1), key(3).eid(), None, 7);
        let mut init = *initiator.init();
        change(&mut init);
        let terms = Terms { cookie: 8, idle: Duration::from_secs(1), grant };
        let Some((_, neg)) = Responder::new(&network, &key(2)).respond(&init, &terms) else {
            return false;
        };
        assert!(initiator.finish(NOW_MS, &vec![9; neg.len()]).is_none(), "and it spoils nothing");
        initiator.finish(NOW_MS, &neg).is_some()
    }

    #[test]
    fn only_the_agents_own_host_and_the_true_caller_get_a_session() {
        let grant = |agent, node, expires_ms| {
            Grant::sign(&Network::default(), &key(agent), key(node).eid(), expires_ms)
        };
        let good = grant(3, 2, NOW_MS + 1);
        assert!(opens(good, |_| ()));
        assert!(!opens(good, |init| init.caller = key(4).eid()));
        assert!(!opens(good, |init| init.flags = FORWARDED));
        let mut forged = grant(4, 2, NOW_MS + 1);
        forged.agent = good.agent;
        let elsewhere = Grant::sign(&"staging".parse().unwrap(), &key(3), good.node, NOW_MS + 1);
        let (expired, endless) = (grant(3, 2, NOW_MS), grant(3, 2, u64::MAX));
        for bad in
            [grant(4, 2, NOW_MS + 1), grant(3, 4, NOW_MS + 1), forged, elsewhere, expired, endless]
        {
            assert!(!opens(bad, |_| ()), "{bad:?}");
        }
    }
}
