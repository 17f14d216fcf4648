//! The requests that only other nodes may make.

use iacp_planes::{ClockState, EvidenceStep, NameStep, Outcome, PeerRequest, RouteStep, Upkeep};
use iacp_proto::routing::Scope;
use iacp_proto::wire::{Contact, Health, Kind, Reason, Reply, Request};
use iacp_proto::{Eid, Now};

use super::{Asker, Response, Service, answer, busy, later, malformed, refuse, unavailable};

impl Service {
    pub(super) fn serve_member(
        &mut self,
        now: Now,
        asker: &Asker<'_>,
        request: Request<&[u8]>,
        body: &mut Vec<u8>,
    ) -> Response {
        let Some(&member) = asker.holder.filter(|holder| self.view.membership.admits(holder))
        else {
            return refuse(Outcome::Forbidden, Reason::NotMember, body);
        };
        let (outcome, request) = match request {
            Request::Hello(contact) => return self.hello(now, asker, member, contact, body),
            Request::Fetch(Kind::Locator, key) => return self.read(Outcome::Fetch, key),
            Request::Copy(Kind::Locator, record) => {
                return self.store(now, asker, record, true, body);
            }
            Request::Copy(Kind::Evidence, entry) => {
                return self.evidence(now, asker, EvidenceStep::Copy, entry, body);
            }
            Request::Copy(Kind::Name, line) => {
                return self.name_job(now, asker, NameStep::Post, line, body);
            }
            Request::Copy(Kind::Route, route) => {
                return self.route_job(now, asker, RouteStep::Copy, route, body);
            }
            Request::Deliberate(message) => {
                return self.name_job(now, asker, NameStep::Deliberate(member), message, body);
            }
            Request::Store(Kind::SuperNode, record) => {
                return self.store_routing_record(asker, member, record, body);
            }
            Request::GetFilter { offset } => return self.filter(offset, body),
            Request::GetHealth => {
                return answer(Outcome::GetHealth, &Reply::Health(self.health(now)), body);
            }
            Request::Announce { roster_version } => {
                return self.pass_on(
                    Outcome::Announce,
                    Upkeep::Announce(member, roster_version),
                    body,
                );
            }
            Request::Notice(eid) => {
                return self.pass_on(Outcome::Notice, Upkeep::Notice(eid), body);
            }
            Request::Sync { range, digest } => (Outcome::Sync, PeerRequest::Sync { range, digest }),
            Request::Leave => (Outcome::Leave, PeerRequest::Leave),
            _ => return malformed(body),
        };
        self.has_work_for_control = true;
        later(
            self.lanes().peer_requests.push((self.requester(asker), member, request)),
            outcome,
            body,
        )
    }

    fn health(&self, now: Now) -> Health {
        let (view, tables) = (&self.view, &self.node.tables);
        Health {
            version: Health::VERSION,
            roster_version: view.membership.version(),
            uptime_s: now.uptime.as_secs() as u32,
            peers: view.contacts.len() as u32,
            records: tables.records.len() as u64,
            is_catching_up: !view.duty.is_caught_up(),
            is_clock_unsynchronised: tables.clock() != ClockState::Sound,
            is_leaving: view.is_leaving,
            is_storage_failing: tables.is_storage_failing(),
            is_stalled: self.is_control_stalled(now),
            unknown_flags: 0,
        }
    }

    fn pass_on(&mut self, outcome: Outcome, news: Upkeep, body: &mut Vec<u8>) -> Response {
        if self.send_upkeep(news) { answer(outcome, &Reply::Accepted, body) } else { busy(body) }
    }

    fn hello(
        &mut self,
        now: Now,
        asker: &Asker<'_>,
        member: Eid,
        mut contact: Contact,
        body: &mut Vec<u8>,
    ) -> Response {
        let source = asker.envelope.path.peer.ip();
        if contact.eid != member {
            return refuse(Outcome::Forbidden, Reason::NotMember, body);
        }
        if self.view.is_leaving {
            return unavailable(body);
        }
        // A node behind NAT names its private address, and may well be reachable at its public one.
        if contact.address.ip().is_unspecified()
            || (self.view.membership.is_open() && !Scope::may_name(source, contact.address.ip()))
        {
            contact.address.set_ip(source);
        }
        if !self.send_upkeep(Upkeep::Hello(contact)) {
            return busy(body);
        }
        self.pong(Outcome::Hello, asker, Some(now.unix_ms), body)
    }
}
