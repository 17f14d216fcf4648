//! `iacp federation status`.

use std::time::Duration;

use iacp_fams::PeerStatus;
use iacp_federation::Status;

use crate::output::{Failure, Output, headed_table, nonzero, row, table};

pub fn show(status: &Status, output: Output) -> Result<(), Failure> {
    let Status { gateway, listen, storage_failing, .. } = status;
    let mut summary = vec![
        row!["gateway", gateway.gateway_id],
        row!["listens", listen.map_or("nowhere".to_owned(), |address| address.to_string())],
        row!["sessions", format!("{} of {} established", gateway.peers, gateway.sessions.len())],
        row!["records", gateway.records],
        row!["local agents", gateway.local_agents],
        row!["storage", if *storage_failing { "FAILING: see the log" } else { "ok" }],
    ];
    summary.extend(
        gateway.withheld.iter().map(|(id, why)| row!["not exported", format!("{id}: {why}")]),
    );
    let refused = |last| format!("{} connections; the last, {last}", gateway.refused_connections);
    summary.extend(gateway.last_refusal.iter().map(|last| row!["refused", refused(last)]));

    let mut parts = vec![table(summary)];
    parts.extend(gateway.sessions.iter().map(session));
    let origins = gateway
        .origins
        .iter()
        .map(|it| row![it.gateway_id, it.records, it.tombstones, it.added, it.expired]);
    parts.push(headed_table(["origin", "records", "tombstones", "added", "expired"], origins));
    output.print(status, parts.join("\n"));
    Ok(())
}

fn session(peer: &PeerStatus) -> String {
    let span = |seconds| humantime::format_duration(Duration::from_secs(seconds));
    let state = match (peer.uptime_s, peer.retry_in_s) {
        (Some(uptime), _) => format!("{} for {}", peer.state, span(uptime)),
        (_, Some(wait)) => format!("{}; dials in {}", peer.state, span(wait)),
        _ => peer.state.to_string(),
    };
    table([
        row!["peer", peer.gateway_id],
        row!["state", state],
        row!["last error", peer.last_error.as_deref().unwrap_or("none")],
        row!["counts", nonzero(&peer.counts)],
    ])
}
