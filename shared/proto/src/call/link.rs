//! What a caller remembers about one peer: its token, its ticket and how fast it answers.

use std::time::Duration;

use super::OwnedRequest;
use crate::Eid;
use crate::ticket::{Initiator, Ticket};
use crate::wire::{
    Envelope, Header, MAX_DATAGRAM_BYTES, Outbox, Request, Sealing, TicketId, Token,
};

const FIRST_RESEND: Duration = Duration::from_millis(250);
const SHORTEST_RESEND: Duration = Duration::from_millis(150);
/// Room for a PONG.
const PADDED_PING_BYTES: usize = 96;
const PADDED_GET_CREDENTIAL_BYTES: usize = 256;

#[derive(Debug)]
struct Lease {
    ticket: Ticket,
    renew_at: Duration,
    expires_at: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Link {
    pub id_base: u64,
    pub token: Token,
    pub handshake: Option<Initiator>,
    /// Calls that wait for the next sending, or for a ticket.
    pub unsent: Vec<u32>,
    pub open_calls: usize,
    pub last_used: Duration,
    pub last_heard: Option<Duration>,
    /// Under `evm`, the key that its ticket was for, and whether the peer has disowned that since.
    pub node_key: Option<Eid>,
    pub is_key_in_doubt: bool,
    round_trip: Option<Duration>,
    lease: Option<Lease>,
    /// Opens the replies that were in flight when the ticket was renewed.
    previous: Option<Ticket>,
}

impl Link {
    pub fn new(id_base: u64, token: Token) -> Self {
        Self { id_base, token, ..Self::default() }
    }

    pub fn ticket_id(&self, now: Duration) -> Option<TicketId> {
        self.lease.as_ref().filter(|lease| now < lease.expires_at).map(|lease| lease.ticket.id())
    }

    pub fn wants_handshake(&self, now: Duration) -> bool {
        self.handshake.is_none() && self.lease.as_ref().is_none_or(|lease| lease.renew_at <= now)
    }

    /// Renews early, so that a busy caller never waits for a handshake.
    pub fn install(&mut self, now: Duration, ticket: Ticket, lifetime: Duration) {
        let lease = Lease { ticket, renew_at: now + lifetime * 3 / 4, expires_at: now + lifetime };
        self.previous = self.lease.replace(lease).map(|old| old.ticket);
    }

    pub fn drop_ticket(&mut self) {
        if let Some(lease) = self.lease.take() {
            self.previous = Some(lease.ticket);
        }
    }

    pub fn open<'a>(&self, sealing: Sealing, datagram: &'a mut [u8]) -> Option<&'a [u8]> {
        let mut tickets = self.lease.iter().map(|lease| &lease.ticket).chain(&self.previous);
        tickets.find(|ticket| ticket.id() == sealing.ticket)?.open(sealing.counter, datagram)
    }

    pub fn send_sealed(
        &mut self,
        envelope: &Envelope,
        request: &OwnedRequest,
        scratch: &mut Vec<u8>,
        outbox: &mut Outbox,
    ) {
        let Some(lease) = &mut self.lease else { return };
        scratch.clear();
        request.write(scratch);
        outbox.push_sealed(envelope, request.message_type(), &mut lease.ticket, scratch);
    }

    /// Without a token the request is padded, so that the node may answer it at once.
    pub fn send_open(&self, envelope: &Envelope, request: &OwnedRequest, outbox: &mut Outbox) {
        let least_bytes = match request {
            // With a token that has gone stale, a bare PING would be too short even for an error.
            Request::Ping => PADDED_PING_BYTES,
            _ if self.token != Token::NONE => 0,
            Request::Handshake(_) => 0,
            Request::GetCredential => PADDED_GET_CREDENTIAL_BYTES,
            _ => MAX_DATAGRAM_BYTES,
        };
        outbox.push_open(envelope, request.message_type(), MAX_DATAGRAM_BYTES, |out| {
            let start = out.len() - Header::OPEN_BYTES;
            request.write(out);
            out.resize(out.len().max(start + least_bytes), 0);
        });
    }

    pub fn note_round_trip(&mut self, sample: Duration) {
        self.round_trip = Some(self.round_trip.map_or(sample, |mean| (mean * 7 + sample) / 8));
    }

    /// How long to wait for an answer after the `sends`-th sending.
    pub fn resend_after(&self, sends: u32) -> Duration {
        let first = self.round_trip.map_or(FIRST_RESEND, |mean| (mean * 3).max(SHORTEST_RESEND));
        first + first / 2 * (sends - 1).min(8)
    }
}
