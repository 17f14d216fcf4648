//! The checks between a request's header and the [`Service`](super::Service), open and ticketed.

use iacp_planes::{Incident, Outcome};
use iacp_proto::Now;
use iacp_proto::wire::{
    Envelope, Header, Kind, MAX_DATAGRAM_BYTES, MessageType, Outbox, Reason, Reassembled, Refusal,
    Reply, Request, Sealing, Token,
};

use super::guard::Denial;
use super::service::{Asker, Reaction, Response};
use super::{Pipeline, Read};

impl Pipeline {
    pub(super) fn open_request(
        &mut self,
        now: Now,
        mut envelope: Envelope,
        header: &Header,
        datagram: &[u8],
        outbox: &mut Outbox,
    ) -> Outcome {
        let (peer, tokens) = (envelope.path.peer, &self.service.node.tokens);
        let check = || tokens.check(now.uptime, peer, header.token);
        // A request that shows no token and is dropped costs no hash.
        let checked = (header.token != Token::NONE).then(check);
        let is_proven = checked.is_some_and(|(_, is_valid)| is_valid);
        let (admitted, allowance) = if is_proven {
            (self.guard.admit_proven(now, peer, header.message_type), MAX_DATAGRAM_BYTES)
        } else {
            (self.guard.admit_unproven(now, peer), datagram.len())
        };
        if let Err(Denial { outcome, refusal }) = admitted {
            let Some(refusal) = refusal else { return outcome };
            if !self.guard.may_refuse(now, is_proven, outcome) {
                return self.withhold(outcome);
            }
            envelope.token = checked.unwrap_or_else(check).0;
            refuse(&envelope, refusal, allowance, outbox);
            return outcome;
        }
        envelope.token = checked.unwrap_or_else(check).0;

        let asker = Asker { envelope: &envelope, ticket: None, holder: None, is_proven };
        let Response { outcome, reply } = self.service.serve(
            now,
            &asker,
            header.message_type,
            &datagram[Header::OPEN_BYTES..],
            &mut self.body,
        );
        let reply = match reply {
            Reaction::Now(reply) => reply,
            Reaction::Read(wanted) => self.service.write_value(&wanted, &mut self.body),
            Reaction::Later => return outcome,
        };
        let reply_bytes = Header::OPEN_BYTES + self.body.len();
        let (outcome, instead) = if reply_bytes <= allowance {
            (outcome, None)
        } else if reply_bytes <= MAX_DATAGRAM_BYTES {
            (Outcome::Unproven, Some(Reason::TokenRequired))
        } else {
            (Outcome::TicketRequired, Some(Reason::TicketRequired))
        };
        // An unproven address has paid for its reply already.
        let is_error = reply == MessageType::Error || instead.is_some();
        if is_error && is_proven && !self.guard.may_refuse(now, true, outcome) {
            return self.withhold(outcome);
        }
        match instead {
            Some(reason) => refuse(&envelope, reason.into(), allowance, outbox),
            None => {
                outbox.push_open(&envelope, reply, allowance, |out| {
                    out.extend_from_slice(&self.body)
                });
            }
        }
        outcome
    }

    pub(super) fn sealed_request(
        &mut self,
        now: Now,
        mut envelope: Envelope,
        header: &Header,
        sealing: Sealing,
        datagram: &mut [u8],
        outbox: &mut Outbox,
    ) -> Outcome {
        let Some(issued) = self.tickets.get(now.uptime, sealing.ticket) else {
            let cause = (Outcome::UnknownTicket, Reason::UnknownTicket);
            return self.turn_away(now, &envelope, header.token, datagram, cause, outbox);
        };
        if issued.is_barred(&self.service.node.tables.barred)
            || issued.node_key.as_ref().is_some_and(|key| self.service.is_void(issued.holder, key))
        {
            self.tickets.remove(sealing.ticket);
            let cause = (Outcome::Barred, Reason::UnknownTicket);
            return self.turn_away(now, &envelope, header.token, datagram, cause, outbox);
        }
        if !issued.window.is_fresh(sealing.counter) {
            return Outcome::Replayed;
        }
        // A ticket proves who is asking, not where: its holder could forge a victim's address.
        // A member is kept in fresh tokens, so that no forged flood can stop it renewing its ticket.
        let peer = envelope.path.peer;
        if issued.proven != peer || issued.account.is_member {
            let is_proven;
            (envelope.token, is_proven) =
                self.service.node.tokens.check(now.uptime, peer, header.token);
            if !is_proven && issued.proven != peer {
                let cause = (Outcome::Unproven, Reason::TokenRequired);
                return self.turn_away(now, &envelope, Token::NONE, datagram, cause, outbox);
            }
        }
        let Some(part) = issued.ticket.open(sealing.counter, datagram) else {
            return Outcome::Forged;
        };
        issued.window.mark(sealing.counter);
        (issued.proven, issued.was_used) = (peer, true);

        let (message_type, holder) = (header.message_type, issued.holder.as_ref());
        let account = &mut issued.account;
        let served =
            self.guard.admit_ticketed(now, account, message_type, sealing.part).and_then(|()| {
                let request = match self.parts.add(now.uptime, header, part) {
                    Reassembled::Whole(request) => request,
                    Reassembled::Incomplete => return Ok(unanswered(Outcome::Part)),
                    Reassembled::TooLong => return Ok(unanswered(Outcome::Malformed)),
                };
                // Reads are most of the traffic, and are parsed only once.
                let is_read =
                    matches!(message_type, MessageType::FindValue | MessageType::FindNode);
                match (!is_read).then(|| Request::parse(message_type, request).ok()).flatten() {
                    // Only a roster's members are trusted with a COPY.
                    Some(Request::Copy(..)) if !self.service.is_open() => {}
                    Some(
                        Request::Store(Kind::Locator, record)
                        | Request::Copy(Kind::Locator, record),
                    ) => {
                        let queue = &self.service.lanes().stores;
                        self.guard.admit_store(now, peer, holder, account, record, queue)?;
                    }
                    Some(
                        Request::Submit(_)
                        | Request::Commit(_)
                        | Request::SubmitDeed(_)
                        | Request::Post(_)
                        | Request::Store(Kind::Route, _)
                        | Request::AskMeshline(_)
                        | Request::Copy(..),
                    ) => {
                        self.guard.admit_evidence(now, peer, holder, account)?;
                    }
                    _ => {}
                }
                let ticket = Some(sealing.ticket);
                let asker = Asker { envelope: &envelope, ticket, holder, is_proven: true };
                Ok(self.service.serve(now, &asker, message_type, request, &mut self.body))
            });
        let Response { outcome, reply } =
            served.unwrap_or_else(|denial| denied(denial, &mut self.body));
        match reply {
            Reaction::Now(MessageType::Error)
                if !account.is_member && !self.guard.may_refuse(now, true, outcome) =>
            {
                return self.withhold(outcome);
            }
            Reaction::Now(reply) => {
                outbox.push_sealed(&envelope, reply, &mut issued.ticket, &self.body)
            }
            Reaction::Read(wanted) => {
                self.delay_read(now, Read { envelope, ticket: sealing.ticket, wanted }, outbox)
            }
            Reaction::Later => {}
        }
        outcome
    }

    /// Refuses a request that cannot be opened, with no more bytes than it brought.
    pub(super) fn turn_away(
        &mut self,
        now: Now,
        envelope: &Envelope,
        showed: Token,
        datagram: &[u8],
        (outcome, reason): (Outcome, Reason),
        outbox: &mut Outbox,
    ) -> Outcome {
        let (peer, tokens) = (envelope.path.peer, &self.service.node.tokens);
        let is_proven = showed != Token::NONE && tokens.check(now.uptime, peer, showed).1;
        let is_affordable = is_proven && self.guard.may_refuse(now, true, outcome)
            || self.guard.admit_unproven(now, peer).is_ok();
        if !is_affordable {
            return self.withhold(outcome);
        }
        refuse(envelope, reason.into(), datagram.len(), outbox);
        outcome
    }

    fn withhold(&self, outcome: Outcome) -> Outcome {
        self.lanes().counters.incident(Incident::ErrorWithheld).add(1);
        outcome
    }
}

/// An open ERROR, or nothing if even that is more than `allowance`.
fn refuse(envelope: &Envelope, refusal: Refusal, allowance: usize, outbox: &mut Outbox) {
    outbox.push_open(envelope, MessageType::Error, allowance, |out| {
        Reply::<&[u8]>::Error(refusal).write(out)
    });
}

fn denied(Denial { outcome, refusal }: Denial, body: &mut Vec<u8>) -> Response {
    let Some(refusal) = refusal else { return unanswered(outcome) };
    body.clear();
    Reply::<&[u8]>::Error(refusal).write(body);
    Response { outcome, reply: Reaction::Now(MessageType::Error) }
}

fn unanswered(outcome: Outcome) -> Response {
    Response { outcome, reply: Reaction::Later }
}
