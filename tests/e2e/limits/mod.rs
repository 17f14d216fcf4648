//! The limits of `docs/limits.md`, tried at the limit and one past it through the real interfaces.
//! Every process has a cap on its memory, and [`PATIENCE`] to answer.

mod admin;
mod commands;
mod config;
mod envoy;
mod federation;
mod files;
mod gateway;
mod http;
mod page;
mod rosters;
mod udp;

use crate::harness::*;

const MEMORY_BYTES: u64 = 512 << 20;
/// Of a file that is read whole.
const FILE_BYTES: usize = 2 << 20;

/// Runs a command with `--json` to its end.
fn capped(site: &Site, arguments: &str) -> Ended {
    let launcher = format!("prlimit --data={MEMORY_BYTES}");
    site.spawn_on(0, &launcher, &format!("--json {arguments}")).wait()
}

fn start_capped(mut overlay: Overlay) -> Overlay {
    overlay.start_all();
    overlay.nodes.iter().for_each(|node| node.process().limit_memory(MEMORY_BYTES));
    overlay
}

/// Runs a client command through node 0.
fn via(overlay: &Overlay, arguments: &str) -> Ended {
    capped(&overlay.site, &format!("{arguments} --via {} --timeout 30s", overlay.nodes[0].address))
}

/// One past `limit` must be refused with an error that gives the limit, and then `limit` must work.
#[track_caller]
fn on_both_sides(limit: usize, mut attempt: impl FnMut(usize) -> Ended) -> serde_json::Value {
    attempt(limit + 1).fails(exit::USAGE, &[&limit.to_string()]);
    attempt(limit).ok()
}

/// `text` comes last, so that a reader that stops early misses it.
fn padded(text: &str, bytes: usize) -> String {
    format!("{}\n{text}", " ".repeat(bytes - text.len() - 1))
}

/// `start`, and then as many letters as it takes.
fn filled(start: &str, bytes: usize) -> String {
    format!("{start:x<bytes$}")
}
