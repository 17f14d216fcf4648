//! Moves time on, and does for each host what its I/O loops would.

use std::net::SocketAddr;
use std::time::Duration;

use iacp_proto::routing::Scope;
use iacp_proto::wire::MessageType;

use super::liar::{Deed, intercept};
use super::{Host, Mishap, World};

/// Turns at one instant, after which a host is taken to be spinning.
const MAX_TURNS: usize = 10_000;
const COMMITS: [u8; 2] = [MessageType::PomUpdate as u8, MessageType::SlashCommit as u8];

pub(super) enum Event {
    Arrival { from: Host, to: Host, datagram: Box<[u8]> },
    Alarm(Host),
    CommitEnds(usize),
}

impl World {
    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some((at, event)) = self.agenda.next_until(end) {
            self.now = at;
            match event {
                Event::Arrival { from, to, mut datagram } => self.arrive(from, to, &mut datagram),
                Event::Alarm(host) => self.ring(host),
                Event::CommitEnds(node) => self.end_commit(node),
            }
        }
        self.now = end;
    }

    fn address_of(&self, host: Host) -> SocketAddr {
        match host {
            Host::Node(node) => self.nodes[node].address,
            Host::Client(client) => host.address(!(client as u16)),
        }
    }

    fn arrive(&mut self, from: Host, to: Host, datagram: &mut [u8]) {
        let is_unplugged = from != to && [from, to].iter().any(|it| self.unplugged.contains(it));
        if is_unplugged || self.partition.as_ref().is_some_and(|it| it.stops(from, to)) {
            return;
        }
        let from = self.address_of(from);
        match to {
            Host::Node(index) => {
                let now = self.clock_of(index);
                let (node, out) = (&mut self.nodes[index], &mut self.outbox);
                let Some(process) = &mut node.process else { return };
                let (tables, rng) = (&*process.tables, &mut self.rng);
                let lie = match (&mut node.liar, &mut node.perjurer, &node.turncoat) {
                    (Some(liar), ..) => intercept(from, datagram, out, |request| {
                        liar.answer(request, tables, rng).map(Deed::Reply)
                    }),
                    (_, Some(perjurer), _) => intercept(from, datagram, out, |request| {
                        perjurer.answer(request, now.unix_ms, tables, rng)
                    }),
                    (.., Some(turncoat)) => {
                        intercept(from, datagram, out, |request| turncoat.answer(request, tables))
                    }
                    _ => None,
                };
                if lie.is_none() {
                    process.receive(now, from, datagram, out);
                }
                self.drive_node(index, false);
            }
            Host::Client(index) => {
                let now = self.clock();
                self.clients[index].iter_mut().for_each(|c| c.receive(now, from, datagram));
                self.drive_client(index);
            }
        }
    }

    fn alarm_of(&mut self, host: Host) -> Option<&mut Duration> {
        Some(match host {
            Host::Node(node) => &mut self.nodes[node].process.as_mut()?.alarm,
            Host::Client(client) => &mut self.clients[client].as_mut()?.alarm,
        })
    }

    /// An alarm that is too early is left in the agenda, and sets the next when it rings.
    fn set_alarm(&mut self, host: Host, at: Duration) {
        if let Some(alarm) = self.alarm_of(host).filter(|alarm| at < **alarm) {
            *alarm = at;
            self.agenda.plan(at, Event::Alarm(host));
        }
    }

    fn ring(&mut self, host: Host) {
        let now = self.now;
        let Some(alarm) = self.alarm_of(host).filter(|alarm| **alarm == now) else { return };
        *alarm = Duration::MAX;
        match host {
            Host::Node(node) => self.drive_node(node, false),
            Host::Client(client) => self.drive_client(client),
        }
    }

    fn end_commit(&mut self, index: usize) {
        let now = self.clock_of(index);
        let node = &mut self.nodes[index];
        if let Some(process) = &mut node.process
            && process.commit_ends.take_if(|at| *at == self.now).is_some()
            && let Some((commit, is_durable)) = node.disk.finish(&mut self.rng)
        {
            process.control.committed(now, commit, is_durable);
            self.drive_node(index, true);
        }
    }

    pub(super) fn drive_node(&mut self, index: usize, mut is_woken: bool) {
        let (host, now) = (Host::Node(index), self.clock_of(index));
        for _ in 0..MAX_TURNS {
            self.send(host);
            let node = &mut self.nodes[index];
            let Some(process) = &mut node.process else { return };
            if process.control.has_left(now) {
                return self.crash(index);
            }
            let is_due = std::mem::take(&mut is_woken) || process.deadline <= now.uptime;
            match process.turn(now, is_due, &mut self.outbox) {
                Some(Some(commit)) => {
                    let ends = self.now + node.disk.begin(commit, &mut self.rng);
                    process.commit_ends = Some(ends);
                    self.agenda.plan(ends, Event::CommitEnds(index));
                }
                Some(None) => {}
                None => {
                    let at = process.started.saturating_add(process.deadline);
                    return self.set_alarm(host, at);
                }
            }
        }
        self.outbox.clear();
        self.mishap.get_or_insert(Mishap::BusyLoop(host));
        self.crash(index);
    }

    pub(super) fn drive_client(&mut self, index: usize) {
        let (host, now) = (Host::Client(index), self.clock());
        for _ in 0..MAX_TURNS {
            let Some(client) = &mut self.clients[index] else { return };
            let (rng, out) = (&mut self.rng, &mut self.outbox);
            let deadline = client.turn(now, &self.network, rng, out, &mut self.finished);
            self.send(host);
            match deadline {
                Some(at) if at <= self.now => {}
                Some(at) => return self.set_alarm(host, at),
                None => return,
            }
        }
        self.mishap.get_or_insert(Mishap::BusyLoop(host));
    }

    fn send(&mut self, from: Host) {
        let mut has_died = false;
        'sending: for transmit in self.outbox.transmits() {
            let address = transmit.path.peer;
            if Scope::of(address.ip()) != Scope::Public {
                self.mishap.get_or_insert(Mishap::SentToPrivate(from, address));
            }
            for datagram in transmit.datagrams() {
                if COMMITS.contains(&datagram[1])
                    && let Some(left) = self.fuses.get_mut(&from)
                {
                    has_died = *left == 0;
                    if has_died {
                        break 'sending;
                    }
                    *left -= 1;
                }
                self.traffic.count(datagram);
                if let Host::Node(node) = from {
                    self.wiretap.listen(&self.nodes[node], datagram);
                }
                self.trace.datagram(self.now, from, address, datagram);
                let Some(to) = Host::at(address) else { continue };
                for delay in self.weather.delays(&mut self.rng) {
                    let arrival = Event::Arrival { from, to, datagram: datagram.into() };
                    self.agenda.plan(self.now + delay, arrival);
                }
            }
        }
        self.outbox.clear();
        if has_died {
            self.log(format_args!("{from:?} dies between vote and commit"));
            self.fuses.remove(&from);
            self.blown_fuses += 1;
            match from {
                Host::Node(node) => self.crash(node),
                Host::Client(client) => self.remove_client(client),
            }
        }
    }
}
