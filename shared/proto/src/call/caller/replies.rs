//! Matches each datagram that arrives to its call, and acts on what it says.

use std::net::SocketAddr;
use std::time::Duration;

use super::gate::Inquiry;
use super::{Call, Caller, Purpose, SCAN_INTERVAL, link_of};
use crate::call::{Failure, Peer};
use crate::ticket::Ticket;
use crate::wire::{Header, Reason, Reassembled, Refusal, Reply, Token};

impl<T> Caller<T> {
    pub(super) fn on_datagram(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) {
        let Ok(header) = Header::parse(datagram) else { return };
        let Some(reply) = self.authentic_reply(now, from, &header, datagram) else { return };
        let sequence = header.request_id as u32;
        match (reply, &self.calls[&sequence]) {
            (Reply::Error(refusal), _) => self.on_refusal(now, sequence, refusal),
            (reply, &Call { purpose: Purpose::Handshake(_), peer, .. }) => {
                self.on_handshake_reply(now, sequence, peer, &reply);
            }
            (reply, &Call { purpose: Purpose::Inquiry(Inquiry::Credential(peer), _), .. }) => {
                self.on_credential(now, sequence, peer, &reply);
            }
            (reply, Call { purpose: Purpose::Ask(..) | Purpose::Inquiry(..), .. }) => {
                self.finish(sequence, Ok(reply))
            }
            (_, Call { purpose: Purpose::Connect(_), .. }) => {}
        }
    }

    /// The reply in `datagram`, once it is whole and comes from whom it must.
    fn authentic_reply(
        &mut self,
        now: Duration,
        from: SocketAddr,
        header: &Header,
        datagram: &mut [u8],
    ) -> Option<Reply<Vec<u8>>> {
        let call = self.calls.get(&(header.request_id as u32))?;
        let link = link_of(&mut self.links, &call.peer);
        if from != call.peer.address || header.request_id >> 32 != link.id_base >> 32 {
            return None;
        }
        let body = match header.sealing {
            Some(sealing) => link.open(sealing, datagram)?,
            None => &datagram[Header::OPEN_BYTES..],
        };
        let Reassembled::Whole(body) = self.parts.add(now, header, body) else { return None };
        let reply = Reply::parse(header.message_type, body).ok()?;
        let must_be_sealed =
            call.peer.eid.is_some() && !matches!(call.purpose, Purpose::Handshake(_));
        let may_be_open =
            matches!(reply, Reply::Error(refusal) if refusal.reason.precedes_ticket());
        if must_be_sealed && header.sealing.is_none() && !may_be_open {
            return None;
        }
        link.last_heard = Some(now);
        if header.token != Token::NONE {
            link.token = header.token;
        }
        // After a resend nobody knows which sending was answered.
        if let (1, Some(sending)) = (call.sends, call.last) {
            link.note_round_trip(now.saturating_sub(sending.at));
        }
        Some(reply)
    }

    pub(super) fn on_refusal(&mut self, now: Duration, sequence: u32, refusal: Refusal) {
        let Some(call) = self.calls.get_mut(&sequence) else { return };
        let link = link_of(&mut self.links, &call.peer);
        let Some(last) = call.last else { return };
        match refusal.reason {
            Reason::TokenRequired if last.token != link.token => self.resend(sequence),
            Reason::TokenRequired => {}
            Reason::UnknownTicket => {
                if last.ticket == link.ticket_id(now) {
                    link.drop_ticket();
                }
                self.resend(sequence);
            }
            reason if reason.is_passing() => {
                call.failure = Failure::Refused(refusal);
                if let Some(resend_at) = &mut call.resend_at {
                    let wait = Duration::from_millis(refusal.detail.into()).max(SCAN_INTERVAL);
                    *resend_at = now + wait * call.sends.min(8);
                    let at = *resend_at;
                    self.scan_by(at);
                }
            }
            _ => self.finish(sequence, Err(Failure::Refused(refusal))),
        }
    }

    fn on_handshake_reply(
        &mut self,
        now: Duration,
        sequence: u32,
        peer: Peer,
        reply: &Reply<Vec<u8>>,
    ) {
        let link = link_of(&mut self.links, &peer);
        if let (Reply::Ticket { id, noise }, Some(initiator)) = (reply, &mut link.handshake)
            && let Ok((keys, lifetime)) = initiator.finish(noise)
        {
            link.install(now, Ticket::new(*id, keys), lifetime);
            self.finish(sequence, Ok(Reply::Accepted));
        }
    }
}
