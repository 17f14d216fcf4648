//! A route on its way to the replicas, with the proof that a relay sends it.

use iacp_meshline::{Checker, Context, PublicKey, Route, Signature, SigningKey};

use super::{CONTEXT_BYTES, MAX_DOCUMENT_BYTES, encode_context, parse_document, read_context};
use crate::wire::{Malformed, Reader};
use crate::{Eid, Network};

/// A relay's word that tickets of one EID are its own. It is of no use to anyone without that key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    pub relay: PublicKey,
    pub expires_s: u64,
    signature: Signature,
}

impl Pass {
    const BYTES: usize = 33 + 8 + 64;
    /// Nodes refuse a pass that lasts longer.
    pub const MAX_LIFETIME_S: u64 = 24 * 3600;

    pub fn sign(
        network: &Network,
        context: &Context,
        relay: &SigningKey,
        holder: Eid,
        expires_s: u64,
    ) -> Self {
        let signature = relay.sign(&Self::message(network, context, holder, expires_s));
        Self { relay: relay.public(), expires_s, signature }
    }

    fn message(network: &Network, context: &Context, holder: Eid, expires_s: u64) -> Vec<u8> {
        let fields = [&encode_context(context)[..], &holder.0, &expires_s.to_be_bytes()];
        network.bind("relay pass", &fields.concat())
    }

    pub fn is_current(&self, now_s: u64) -> bool {
        (1..=Self::MAX_LIFETIME_S).contains(&self.expires_s.saturating_sub(now_s))
    }

    pub fn is_for(&self, holder: Eid, network: &Network, context: &Context, by: &Checker) -> bool {
        by.accepts(&Self::message(network, context, holder, self.expires_s), &self.signature)
    }
}

#[derive(Clone, Debug)]
pub struct Submission {
    /// In at most [`MAX_DOCUMENT_BYTES`].
    pub route: Route,
    pub pass: Option<Pass>,
}

impl Submission {
    /// No other request about routes is longer.
    pub const MAX_BYTES: usize = CONTEXT_BYTES + 1 + Pass::BYTES + MAX_DOCUMENT_BYTES;

    pub fn encode(&self) -> Vec<u8> {
        let mut out = encode_context(&self.route.contents().context);
        out.push(self.pass.is_some().into());
        if let Some(pass) = &self.pass {
            out.extend(pass.relay.0);
            out.extend(pass.expires_s.to_be_bytes());
            out.extend(pass.signature);
        }
        out.extend_from_slice(self.route.document().as_bytes());
        out
    }

    /// No signature is checked.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(bytes);
        let context = read_context(reader)?;
        let pass = match reader.u8()? {
            0 => None,
            1 => Some(Pass {
                relay: PublicKey(reader.array()?),
                expires_s: reader.u64()?,
                signature: reader.array()?,
            }),
            _ => return Err(Malformed),
        };
        Ok(Self { route: parse_document(reader.rest(), &context)?, pass })
    }
}
