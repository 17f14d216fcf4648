//! The session fast path, cheapest check first: header, session, revocation and deny list, replay
//! window, tag, rate. What passes goes to the relay unread. What fails gets no answer.

mod orders;
mod table;

use std::sync::Arc;

use arrayvec::ArrayVec;
use iacp_planes::sessions::{Exchange, Phase, Port, Report};
use iacp_planes::{Datagram, Outcome};
use iacp_proto::Now;
use iacp_proto::wire::{MAX_DATAGRAM_BYTES, MessageType, Outbox, Path, Reassembler, Token};
use iacp_session::gateway::Cause;
use iacp_session::stream::{MAX_RECORD_BYTES, Queue};
use iacp_session::{Data, FrameType, Header, Init};

use self::table::SessionTable;
use super::guard::{Guard, Nanos, Rate, nanos};
use super::{NodeFacts, REASSEMBLY_SLOTS, queued};

/// Of reports that wait for the ring. Messages and INITs may take half, so that under a flood
/// sessions can still open and end.
const REPORT_BYTES: usize = 512 * 1024;

pub struct Sessions {
    index: usize,
    node: NodeFacts,
    exchange: Arc<Exchange>,
    port: Port,
    reports: Queue,
    table: SessionTable,
    parts: Reassembler,
    rate: Rate,
    idle: Nanos,
    next_sweep: Nanos,
    /// Slots that the sweep has yet to visit.
    unswept: usize,
    has_handed_over: bool,
}

fn has_room(reports: &Queue) -> bool {
    reports.len() < REPORT_BYTES
}

fn offer(reports: &mut Queue, report: &Report<'_>, outcome: Outcome) -> Outcome {
    let has_room = reports.len() < REPORT_BYTES / 2;
    if has_room {
        reports.push(report);
    }
    queued(has_room, outcome)
}

impl Sessions {
    pub fn new(
        index: usize,
        node: NodeFacts,
        exchange: Arc<Exchange>,
        port: Port,
        seed: u64,
    ) -> Self {
        let limits = exchange.limits;
        // A thread's first look may allocate; better now than on a packet.
        exchange.denied.contains(&node.eid);
        Self {
            index,
            rate: Rate::new(limits.frame_rate.into(), node.limits.burst),
            idle: nanos(limits.idle),
            node,
            exchange,
            port,
            reports: Queue::with_capacity(REPORT_BYTES + 2 * MAX_RECORD_BYTES),
            table: SessionTable::new(limits.sessions, seed),
            parts: Data::reassembler(4 * REASSEMBLY_SLOTS),
            next_sweep: 0,
            unswept: 0,
            has_handed_over: false,
        }
    }

    pub fn set_rate(&mut self, frame_rate: u32, burst: std::time::Duration) {
        self.rate = Rate::new(frame_rate.into(), burst);
    }

    /// Adds at most one message to `outbox`.
    pub fn receive(
        &mut self,
        now: Now,
        path: Path,
        datagram: &mut [u8],
        guard: &mut Guard,
        outbox: &mut Outbox,
    ) -> Outcome {
        let Some(header) = Header::parse(datagram).ok().filter(|_| path.peer.port() != 0) else {
            return Outcome::Malformed;
        };
        if header.network != self.node.network.tag() {
            return Outcome::WrongNetwork;
        }
        if header.frame_type == FrameType::Init {
            return self.init(now, path, &header, datagram, guard, outbox);
        }
        if !header.frame_type.is_sealed() {
            return Outcome::Unsolicited;
        }
        let owner = self.exchange.owner_of(header.id.host);
        if owner == self.index {
            return self.sealed(now, path, &header, datagram, outbox);
        }
        self.has_handed_over = true;
        queued(
            self.exchange.handed_over[owner].push(Datagram::new(path, datagram)),
            Outcome::HandedOver,
        )
    }

    /// Keeps nothing, and passes nothing on, until the address is proven.
    fn init(
        &mut self,
        now: Now,
        path: Path,
        header: &Header,
        datagram: &[u8],
        guard: &mut Guard,
        outbox: &mut Outbox,
    ) -> Outcome {
        let Ok((init, showed)) = Init::parse(header, datagram) else { return Outcome::Malformed };
        let (token, is_proven) = self.node.tokens.check(now.uptime, path.peer, showed);
        let admitted = if is_proven {
            guard.admit_proven(now, path.peer, MessageType::Handshake)
        } else {
            guard.admit_unproven(now, path.peer)
        };
        if let Err(denial) = admitted {
            denial.outcome
        } else if !is_proven {
            retry(header, path, token, outbox);
            Outcome::Unproven
        } else if self.exchange.denied.contains(&init.caller) {
            Outcome::Denied
        } else {
            offer(&mut self.reports, &Report::Init { path, init }, Outcome::SessionInit)
        }
    }

    fn sealed(
        &mut self,
        now: Now,
        path: Path,
        header: &Header,
        datagram: &mut [u8],
        outbox: &mut Outbox,
    ) -> Outcome {
        let (id, time) = (header.id.host, nanos(now.uptime));
        let Some(session) =
            self.table.get(id).filter(|it| it.channel.id == header.id && time < it.expires_at)
        else {
            return Outcome::UnknownSession;
        };
        if !has_room(&self.reports) {
            return Outcome::QueueFull;
        }
        if let Some(cause) = session.objection(&self.node.tables.barred, &self.exchange.denied) {
            self.end_and_report(id, cause, outbox);
            return if cause == Cause::Denied { Outcome::Denied } else { Outcome::Barred };
        }
        if !session.channel.is_fresh(header) {
            return Outcome::Replayed;
        }
        let mut original = ArrayVec::<u8, MAX_DATAGRAM_BYTES>::new();
        if session.phase == Phase::Moved {
            original.extend(datagram.iter().copied());
        }
        let Some(body) = session.channel.open(header, datagram) else { return Outcome::Forged };
        session.expires_at = time + self.idle;
        if session.phase == Phase::HalfOpen {
            session.phase = Phase::Open;
            self.reports.push(&Report::Opened { session: id });
        }
        // After the tag, so that no forger can spend a session's allowance.
        if session.bucket.take(time, 1, self.rate).is_err() {
            return Outcome::SessionLimited;
        }
        let agent = session.agent;
        if session.phase == Phase::Moved {
            let stray = Report::Stray { agent, path: session.path, frame: &original };
            return offer(&mut self.reports, &stray, Outcome::Redirected);
        }
        // A key proves who sends, not from where. Answers follow only a token.
        let mut is_proven = path.peer == session.path.peer;
        if !is_proven {
            let showed = body.first_chunk().filter(|_| header.frame_type == FrameType::Ack);
            let token;
            (token, is_proven) = self.node.tokens.check(
                now.uptime,
                path.peer,
                showed.copied().map_or(Token::NONE, Token),
            );
            if !is_proven {
                retry(header, path, token, outbox);
            }
        }
        if is_proven {
            session.path = path.lasting();
        }
        match header.frame_type {
            FrameType::Data if session.phase == Phase::Frozen => Outcome::Frozen,
            FrameType::Data => match Data::join(&mut self.parts, now.uptime, header, body) {
                Ok(Some(data)) => {
                    let message =
                        Report::Message { agent, session: id, flags: session.channel.flags, data };
                    offer(&mut self.reports, &message, Outcome::SessionData)
                }
                Ok(None) => Outcome::Part,
                Err(_) => Outcome::Malformed,
            },
            FrameType::Ack => {
                if is_proven && !session.channel.send(path, FrameType::Ack, &[], outbox) {
                    self.end_and_report(id, Cause::Exhausted, outbox);
                }
                Outcome::SessionControl
            }
            ending => {
                if is_proven && ending == FrameType::Teardown {
                    session.channel.send(path, FrameType::TeardownAck, &[], outbox);
                }
                self.end_and_report(id, Cause::Caller, outbox);
                Outcome::SessionControl
            }
        }
    }

    fn end_and_report(&mut self, session: u64, cause: Cause, outbox: &mut Outbox) {
        self.end(session, cause, outbox);
        self.reports.push(&Report::Closed { session, cause });
    }

    fn end(&mut self, id: u64, cause: Cause, outbox: &mut Outbox) {
        let farewell = match cause {
            Cause::Gateway => Some(FrameType::Teardown),
            Cause::Barred => Some(FrameType::ForcedTeardown),
            _ => None,
        };
        if let Some((session, frame_type)) = self.table.get(id).zip(farewell) {
            session.channel.send(session.path, frame_type, &[], outbox);
        }
        self.table.remove(id);
    }
}

/// No longer than any frame that draws it.
fn retry(asking: &Header, path: Path, token: Token, outbox: &mut Outbox) {
    Header::open(FrameType::Retry, asking.network, asking.id).send(path, &token.0, outbox);
}
