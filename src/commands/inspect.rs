//! `iacp check`, `status`, `peers` and `conflicts`.

use std::time::Duration;

use iacp_planes::ClockState;
use serde_json::json;

use crate::config::ConfigSource;
use crate::node::admin::{self, Request};
use crate::node::{Conflicts, Peers, Plan, Status};
use crate::output::{Failure, Output, headed_table, nonzero, row, table, timestamp};

pub fn check(source: &ConfigSource, output: Output) -> Result<(), Failure> {
    let plan = Plan::load(source)?;
    let (evm, place) = super::supernode::check(&plan)?;
    let Plan { cores, backend, .. } = plan;
    let roles = cores.roles().map(|(role, cpus)| row![role, cpus]);
    output.print(
        &json!({ "valid": true, "backend": backend.kind, "backend_reason": backend.reason, "cores": cores, "evm": evm }),
        format!(
            "the config is valid\n{place}back end {}: {}\n\n{}",
            backend.kind,
            backend.reason,
            headed_table(["role", "cpus"], roles)
        ),
    );
    Ok(())
}

pub fn status(source: &ConfigSource, output: Output) -> Result<(), Failure> {
    let status: Status = admin::ask(&source.load()?.data_dir, &Request::Status)?;
    let threads =
        status.threads.iter().map(|thread| row![thread.name, thread.role, thread.tid, thread.cpus]);
    let sockets = status.sockets.iter().map(|socket| {
        let drops = socket.kernel_drops.map_or("unknown".to_owned(), |drops| drops.to_string());
        row![socket.address, socket.receive_buffer_bytes, socket.send_buffer_bytes, drops]
    });
    let text = [
        summary(&status),
        headed_table(["thread", "role", "tid", "cpus"], threads),
        headed_table(["socket", "receive buffer", "send buffer", "kernel drops"], sockets),
    ];
    output.print(&status, text.join("\n"));
    Ok(())
}

fn summary(status: &Status) -> String {
    let refusals = status.queues.iter().map(|queue| (queue.name.clone(), queue.refused)).collect();
    table([
        row!["eid", status.eid],
        row!["network", status.network],
        row![
            "process",
            format!(
                "{}, version {}, up {}",
                status.pid,
                status.version,
                humantime::format_duration(Duration::from_secs(status.uptime_s))
            )
        ],
        row!["backend", format!("{} ({})", status.backend, status.backend_reason)],
        row!["http", status.api.map_or("off".to_owned(), |address| address.to_string())],
        row!["admission", status.admission()],
        row!["state", status.state()],
        row!["peers", status.peers],
        row!["records", status.records],
        row!["barred keys", status.barred_keys],
        row![
            "sessions",
            status.sessions.map_or("off".to_owned(), |it| format!(
                "{} with {} agents on {} gateways; {} callers denied, {} messages undelivered",
                it.sessions, it.agents, it.gateways, it.denied, it.undelivered
            ))
        ],
        row![
            "clock",
            match status.clock {
                ClockState::Sound => "ok",
                ClockState::Unsynchronised =>
                    "UNSYNCHRONISED: the node does not vote; run a time daemon",
                ClockState::Recovering => "right again: the node votes once it has stayed so",
            }
        ],
        row![
            "storage",
            if status.storage_failing { "FAILING: writes are refused; see the log" } else { "ok" }
        ],
        row!["packets", nonzero(&status.packets)],
        row!["incidents", nonzero(&status.incidents)],
        row!["full queues", nonzero(&refusals)],
    ])
}

pub fn peers(source: &ConfigSource, output: Output) -> Result<(), Failure> {
    let peers: Peers = admin::ask(&source.load()?.data_dir, &Request::Peers)?;
    if !peers.super_nodes.is_empty() {
        output.print(&peers, super::supernode::peer_table(&peers));
        return Ok(());
    }
    let rows =
        peers.contacts.iter().map(|contact| row![contact.eid, contact.address, contact.generation]);
    output.print(&peers, headed_table(["eid", "address", "generation"], rows));
    Ok(())
}

pub fn conflicts(source: &ConfigSource, output: Output) -> Result<(), Failure> {
    let log: Conflicts = admin::ask(&source.load()?.data_dir, &Request::Conflicts)?;
    let rows = log.conflicts.iter().map(|line| {
        let unreachable: Vec<_> = line.unreachable.iter().map(|eid| format!("{eid:.8}")).collect();
        let target = line.target.map_or("-".to_owned(), String::from);
        row![
            timestamp(line.unix_ms),
            line.event,
            target,
            line.reachable.len(),
            unreachable.join(" ")
        ]
    });
    let heading = ["time", "event", "about", "peers reached", "not reached"];
    output.print(&log, headed_table(heading, rows));
    Ok(())
}
