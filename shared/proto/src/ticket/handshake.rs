//! The Noise handshake that yields a ticket: NK for an anonymous caller, IK for one with an EID.
//!
//! The static keys are the EIDs themselves, mapped to X25519, so there is nothing to certify.

use std::time::Duration;

use snow::{Builder, HandshakeState};

use super::TicketKeys;
use crate::lagrix::Credential;
use crate::{Eid, Identity, Network, Primitives};

const ANONYMOUS: u8 = 0;
const IDENTIFIED: u8 = 1;
/// Above the longest handshake message.
pub const HANDSHAKE_BYTES: usize = 296;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the handshake failed")]
pub struct HandshakeFailed;

impl From<snow::Error> for HandshakeFailed {
    fn from(_: snow::Error) -> Self {
        Self
    }
}

/// The calling side, waiting for its answer.
#[derive(Debug)]
pub struct Initiator(Box<HandshakeState>);

impl Initiator {
    /// Also gives the body of the HANDSHAKE request.
    pub fn start(
        network: &Network,
        caller: Option<&Identity>,
        node: &Eid,
    ) -> Result<(Self, Vec<u8>), HandshakeFailed> {
        let payload = caller.map(|caller| caller.eid().0);
        Self::begin(network, caller, payload.as_ref().map_or(&[], |eid| eid), node)
    }

    /// For a super-node, which shows its credential in place of its EID.
    pub fn start_with(
        network: &Network,
        caller: &Identity,
        credential: &Credential,
        node: &Eid,
    ) -> Result<(Self, Vec<u8>), HandshakeFailed> {
        Self::begin(network, Some(caller), &credential.encode(), node)
    }

    fn begin(
        network: &Network,
        caller: Option<&Identity>,
        payload: &[u8],
        node: &Eid,
    ) -> Result<(Self, Vec<u8>), HandshakeFailed> {
        let pattern = if caller.is_some() { IDENTIFIED } else { ANONYMOUS };
        let (prologue, node_key) =
            (prologue(network, node), (network.primitives().exchange_key)(node));
        let node_key = node_key.ok_or(HandshakeFailed)?;
        let builder = builder(pattern, network.primitives())?
            .prologue(&prologue)?
            .remote_public_key(&node_key)?;
        let mut state = match caller {
            Some(caller) => {
                builder.local_private_key(&caller.exchange_secret())?.build_initiator()?
            }
            None => builder.build_initiator()?,
        };
        let noise = write(&mut state, payload)?;
        Ok((Self(Box::new(state)), [&[pattern], &noise[..]].concat()))
    }

    /// The keys and how long the node will honour them. After a failure it can take another answer.
    pub fn finish(&mut self, noise: &[u8]) -> Result<(TicketKeys, Duration), HandshakeFailed> {
        let mut lifetime_ms = [0; 4];
        if self.0.read_message(noise, &mut lifetime_ms)? != lifetime_ms.len() {
            return Err(HandshakeFailed);
        }
        let (to_node, from_node) = self.0.dangerously_get_raw_split();
        let lifetime = Duration::from_millis(u32::from_be_bytes(lifetime_ms).into());
        Ok((TicketKeys::new(&to_node, &from_node), lifetime))
    }
}

/// The node's side.
pub struct Responder {
    secret: [u8; 32],
    prologue: Vec<u8>,
    primitives: &'static Primitives,
    lifetime: Duration,
}

/// A ticket that lacks only its id, which the worker that will own it chooses.
#[derive(Debug)]
pub struct Granted {
    pub keys: TicketKeys,
    pub holder: Option<Eid>,
    /// The key that was proved, where the holder is a NodeID.
    pub node_key: Option<Box<Eid>>,
    pub lifetime: Duration,
    /// The second handshake message.
    pub noise: Vec<u8>,
}

impl Responder {
    pub fn new(network: &Network, node: &Identity, lifetime: Duration) -> Self {
        Self {
            secret: node.exchange_secret(),
            prologue: prologue(network, &node.eid()),
            primitives: network.primitives(),
            lifetime,
        }
    }

    pub fn respond(&self, request: &[u8]) -> Result<Granted, HandshakeFailed> {
        self.respond_to_any(request).map(|(granted, _)| granted)
    }

    /// Also gives the credential that a super-node has shown. The caller has proved its node key,
    /// and its wallet's signature is still unchecked.
    pub fn respond_to_any(
        &self,
        request: &[u8],
    ) -> Result<(Granted, Option<Credential>), HandshakeFailed> {
        let (&pattern, noise) = request.split_first().ok_or(HandshakeFailed)?;
        let builder = builder(pattern, self.primitives)?
            .prologue(&self.prologue)?
            .local_private_key(&self.secret)?;
        let mut state = builder.build_responder()?;
        let mut payload = [0; Credential::BYTES];
        let length = state.read_message(noise, &mut payload)?;
        let credential = Credential::parse(&payload[..length]).ok();
        let claimed = (credential.map(|credential| credential.node_key))
            .or_else(|| payload[..length].try_into().ok().map(Eid));
        let holder = match (claimed, state.get_remote_static()) {
            (None, None) if length == 0 => None,
            (Some(claimed), Some(proven))
                if (self.primitives.exchange_key)(&claimed).is_some_and(|key| key == proven) =>
            {
                Some(claimed)
            }
            _ => return Err(HandshakeFailed),
        };
        let lifetime_ms = u32::try_from(self.lifetime.as_millis()).unwrap_or(u32::MAX);
        let noise = write(&mut state, &lifetime_ms.to_be_bytes())?;
        let (to_node, from_node) = state.dangerously_get_raw_split();
        let keys = TicketKeys::new(&from_node, &to_node);
        Ok((Granted { keys, holder, node_key: None, lifetime: self.lifetime, noise }, credential))
    }
}

fn builder<'a>(pattern: u8, primitives: &Primitives) -> Result<Builder<'a>, HandshakeFailed> {
    let name = match pattern {
        ANONYMOUS => "Noise_NK_25519_AESGCM_SHA256",
        IDENTIFIED => "Noise_IK_25519_AESGCM_SHA256",
        _ => return Err(HandshakeFailed),
    };
    Ok(Builder::with_resolver(name.parse()?, (primitives.resolver)()))
}

/// The EID itself is bound, because two EIDs map to each X25519 key.
fn prologue(network: &Network, node: &Eid) -> Vec<u8> {
    network.bind("handshake", &node.0)
}

fn write(state: &mut HandshakeState, payload: &[u8]) -> Result<Vec<u8>, HandshakeFailed> {
    let mut message = [0; HANDSHAKE_BYTES];
    let length = state.write_message(payload, &mut message)?;
    Ok(message[..length].to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(600);

    fn parties() -> (Network, Identity, Identity, Responder) {
        let (network, node) = (Network::default(), Identity::from_seed([1; 32]));
        let responder = Responder::new(&network, &node, LIFETIME);
        (network, node, Identity::from_seed([2; 32]), responder)
    }

    #[test]
    fn the_node_learns_who_calls_and_a_forged_answer_spoils_nothing() {
        let (network, node, caller, responder) = parties();
        for caller in [None, Some(&caller)] {
            let (mut initiator, request) = Initiator::start(&network, caller, &node.eid()).unwrap();
            let granted = responder.respond(&request).unwrap();
            assert_eq!(granted.holder, caller.map(Identity::eid));
            assert!(initiator.finish(&vec![9; granted.noise.len()]).is_err());
            assert_eq!(initiator.finish(&granted.noise).unwrap().1, LIFETIME);
        }
    }

    #[test]
    fn another_node_or_network_cannot_answer() {
        let (network, node, other, responder) = parties();
        for (network, eid) in [(network, other.eid()), ("staging".parse().unwrap(), node.eid())] {
            let (_, request) = Initiator::start(&network, None, &eid).unwrap();
            assert_eq!(responder.respond(&request).unwrap_err(), HandshakeFailed);
        }
    }

    #[test]
    fn a_caller_cannot_claim_another_eid() {
        let (network, node, caller, responder) = parties();
        let (prologue, key) = (prologue(&network, &node.eid()), node.eid().exchange_key().unwrap());
        let secret = caller.exchange_secret();
        let builder =
            builder(IDENTIFIED, network.primitives()).unwrap().prologue(&prologue).unwrap();
        let builder = builder.remote_public_key(&key).unwrap().local_private_key(&secret).unwrap();
        let victim = Identity::from_seed([3; 32]).eid();
        let noise = write(&mut builder.build_initiator().unwrap(), &victim.0).unwrap();
        assert!(responder.respond(&[&[IDENTIFIED], &noise[..]].concat()).is_err());
    }
}
