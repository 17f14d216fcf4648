//! Moving an agent and its state from one node to another.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use iacp_session::gateway::Link;
use iacp_workloads::echo_gateway;
use serde_json::json;

use super::{Stage, content, print_row, word};
use crate::{median, timed};

/// For each unit of scale.
const STATE_BYTES: usize = 1_000_000;
/// As the product's.
const ZLIB_LEVEL: u32 = 6;
const LISTENER_START: Duration = Duration::from_millis(500);

pub fn survey(stage: &mut Stage) -> Result<()> {
    let (floor, mut state) = (stage.floor, Vec::new());
    while state.len() < STATE_BYTES * stage.scale {
        writeln!(state, "{}", json!({ "id": word(20), "seen": content().endpoints }))?;
    }
    std::fs::create_dir(stage.overlay.folder().join("old"))?;
    std::fs::write(stage.overlay.folder().join("old/memory"), &state)?;
    nix::unistd::sync();
    // The other side inflates and writes meanwhile, on another core.
    let mut zlib = ZlibEncoder::new(std::io::sink(), Compression::new(ZLIB_LEVEL));
    let deflate = timed(|| Ok(zlib.write_all(&state)?))?.as_secs_f64() * 1e6;
    let announce = floor.read(1.0) + floor.flush + floor.on_replicas(floor.verify) + floor.commit;
    let times = (0..3).map(|_| Ok(move_once(stage)?.as_secs_f64())).collect::<Result<Vec<_>>>()?;
    let floor = floor.connected_process(true) + deflate + 2.0 * floor.flush + announce;
    print_row([&format!("move an agent with {} MB", stage.scale), "CLI"], median(times), floor);
    Ok(())
}

fn move_once(stage: &mut Stage) -> Result<Duration> {
    let (key, backup, api) = (stage.new_agent()?, stage.new_key()?.eid(), stage.overlay.api);
    let socket = |node: u8| format!("nodes/node-{node}/gateway.sock");
    let link = Link::connect(&stage.overlay.folder().join(socket(0)), None)?;
    std::thread::spawn(echo_gateway(link, &key)?);
    let (agent, listen) = (key.eid(), SocketAddr::new(api.ip(), api.port() + 4));
    let mut locator = stage.client.entrance().address;
    locator.set_port(locator.port() + 1);
    let mut receiver = stage.overlay.stream(&format!(
        "migrate receive --key {backup}.key --agent {agent} --listen {listen} --socket {} \
         --locator {locator} --state {agent}",
        socket(1)
    ))?;
    std::thread::sleep(LISTENER_START);
    let send =
        format!("--key {agent}.key --to {backup}@{listen} --socket {} --state old", socket(0));
    let took = timed(|| stage.overlay.run(&format!("migrate send {send}")))?;
    receiver.expect(&agent.to_string()).map(|()| took)
}
