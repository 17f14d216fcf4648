//! The node's status as Prometheus metrics. Both come from the same readings, made when asked for.

use std::time::Duration;

use iacp_api::Exposition;
use iacp_fams::{Count, OriginStatus, PeerStatus, State};
use iacp_planes::{ClockState, Outcome};
use strum::IntoEnumIterator;

use crate::cores::Tree;
use crate::node::Status;

pub(super) fn of_node(status: &Status, out: &mut Exposition) {
    let (eid, backend) = (status.eid.to_string(), status.backend.to_string());
    out.gauge("node_info", "Always 1. The labels say what runs.").add(
        &[
            ("backend", &backend),
            ("eid", &eid),
            ("network", &status.network),
            ("version", &status.version),
        ],
        true,
    );
    out.gauge("uptime_seconds", "Time since the node started.").is(status.uptime_s);
    out.gauge("peers", "Nodes in the routing table.").is(status.peers);
    out.gauge("records", "Keys that the node holds.").is(status.records);
    out.gauge("barred_keys", "Keys known to be revoked or slashed.").is(status.barred_keys);
    out.gauge("catching_up", "Whether the node cannot vouch for all its keys yet.")
        .is(status.catching_up);
    out.gauge("excluded", "Whether the node is removed, revoked or slashed.")
        .is(status.removed || status.barred);
    out.gauge("storage_failing", "Whether the last commit failed.").is(status.storage_failing);
    out.gauge("clock_sound", "Whether the clock is fit for voting.")
        .is(status.clock == ClockState::Sound);
    out.gauge("chain_failing", "Whether admission needs a chain that does not answer.")
        .is(status.evm.as_ref().is_some_and(|evm| evm.report.chain_error.is_some()));
    if let Some(roster) = &status.roster {
        out.gauge("roster_version", "The roster in force.").is(u64::from(roster.version));
        out.gauge("roster_members", "Nodes that the roster lists.").is(roster.members);
        out.gauge("roster_replicas", "Nodes that hold each key.").is(roster.replicas);
        out.gauge("roster_needed", "Replicas that must answer.").is(roster.needed);
    }
    let mut lines = out.counter("log_lines", "Lines of the log, by what became of them.");
    lines.add(&[("result", "written")], status.log.written);
    lines.add(&[("result", "suppressed")], status.log.suppressed);
    lines.add(&[("result", "dropped")], status.log.dropped);
    of_workers(status, out);
    of_threads(status, out);
    of_queues(status, out);
    of_sessions(status, out);
    of_process(out);
}

fn of_workers(Status { workers, sockets, .. }: &Status, out: &mut Exposition) {
    let mut packets = out.counter("packets", "Datagrams that a worker took, by their one outcome.");
    for (worker, outcome) in workers.iter().flat_map(|it| Outcome::iter().map(move |of| (it, of))) {
        let (name, result) = (outcome.into(), if outcome.is_drop() { "dropped" } else { "served" });
        let labels = [("outcome", name), ("result", result), ("worker", &*worker.name)];
        packets.add(&labels, worker.packets[name]);
    }
    let mut incidents = out.counter("incidents", "What happened beside the datagrams' outcomes.");
    for worker in workers {
        for (name, count) in &worker.incidents {
            incidents.add(&[("incident", name), ("worker", &worker.name)], *count);
        }
    }
    let help = "Time from the start of a datagram's batch until the kernel had the replies.";
    let mut latency = out.histogram("packet_duration_seconds", help);
    workers.iter().for_each(|it| latency.add_times(&[("worker", &it.name)], &it.latency));
    out.counter("socket_drops", "Datagrams that the kernel dropped at a full receive buffer.")
        .is(sockets.iter().filter_map(|socket| socket.kernel_drops).sum::<u64>());
}

fn of_threads(status: &Status, out: &mut Exposition) {
    let mut seconds = out.counter("thread_seconds", "A thread's time: busy, idle or blocked.");
    for thread in &status.threads {
        let times = &thread.times;
        for (state, us) in
            [("busy", times.busy_us), ("idle", times.idle_us), ("blocked", times.blocked_us)]
        {
            let labels = [("role", &*thread.role), ("state", state), ("thread", &thread.name)];
            seconds.add(&labels, Duration::from_micros(us));
        }
    }
}

fn of_queues(Status { queues, .. }: &Status, out: &mut Exposition) {
    let mut depth = out.gauge("queue_depth", "Items that wait in a queue.");
    queues.iter().for_each(|it| depth.add(&[("queue", &it.name)], it.depth));
    let mut capacity = out.gauge("queue_capacity", "Items that a queue can hold.");
    queues.iter().for_each(|it| capacity.add(&[("queue", &it.name)], it.capacity));
    let mut refused = out.counter("queue_refused", "Items that found their queue full.");
    queues.iter().for_each(|it| refused.add(&[("queue", &it.name)], it.refused));
}

fn of_sessions(status: &Status, out: &mut Exposition) {
    let Some(tally) = status.sessions else { return };
    out.gauge("sessions", "Open sessions.").is(tally.sessions);
    out.gauge("session_agents", "Agents that take sessions here.").is(tally.agents);
    out.gauge("session_gateways", "Connected session gateways.").is(tally.gateways);
    out.gauge("session_denied_callers", "Callers that are shut out.").is(tally.denied);
    out.counter("session_rejections", "Sessions that were refused.").is(tally.rejected);
    out.counter("session_undelivered", "Messages that found their gateway away or behind.")
        .is(tally.undelivered);
}

/// Only Linux tells.
fn of_process(out: &mut Exposition) {
    if let Some(bytes) = Tree::live().resident_bytes("self") {
        out.gauge("resident_memory_bytes", "Memory that the process occupies.").is(bytes);
    }
}

pub(super) fn of_federation(status: &iacp_federation::Status, out: &mut Exposition) {
    let gateway = &status.gateway;
    out.gauge("federation_local_agents", "Agents that this gateway originates.")
        .is(gateway.local_agents);
    out.gauge("federation_storage_failing", "Whether the gateway's last commit failed.")
        .is(status.storage_failing);
    out.counter("federation_refused_connections", "Connections that proved to be no peer's.")
        .is(gateway.refused_connections);

    let mut by_peer = |name, help, figure: fn(&PeerStatus) -> u64| {
        let mut family = out.gauge(name, help);
        gateway.sessions.iter().for_each(|it| family.add(&[("peer", &it.gateway_id)], figure(it)));
    };
    by_peer("federation_session_up", "Whether a peer's session is established.", |it| {
        (it.state == State::Established).into()
    });
    by_peer("federation_session_uptime_seconds", "The age of a peer's session.", |it| {
        it.uptime_s.unwrap_or(0)
    });
    by_peer("federation_queued_records", "Records that wait for a peer.", |it| it.queued as u64);
    let help = "Sessions, messages, updates and withdrawals, and what became of each record.";
    let mut events = out.counter("federation_events", help);
    for peer in &gateway.sessions {
        for count in Count::iter() {
            let labels = [("event", &*count.to_string()), ("peer", &peer.gateway_id)];
            events.add(&labels, peer.counts.get(&count).copied().unwrap_or(0));
        }
    }

    let by_origin = |mut family: iacp_api::Family<'_>, figure: fn(&OriginStatus) -> u64| {
        gateway.origins.iter().for_each(|it| family.add(&[("origin", &it.gateway_id)], figure(it)));
    };
    let held = out.gauge("federation_records", "Records in the federated directory.");
    by_origin(held, |it| it.records as u64);
    by_origin(out.gauge("federation_record_bytes", "Their size."), |it| it.bytes as u64);
    let tombstones = out.gauge("federation_tombstones", "Withdrawals that are remembered.");
    by_origin(tombstones, |it| it.tombstones as u64);
    let added = out.counter("federation_records_added", "Records that were new to the directory.");
    by_origin(added, |it| it.added);
    let expired = out.counter("federation_records_expired", "Records whose TTL ran out.");
    by_origin(expired, |it| it.expired);
}
