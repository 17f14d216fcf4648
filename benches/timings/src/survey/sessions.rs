//! Calling an agent behind a gateway that echoes.

use std::time::Duration;

use anyhow::{Result, ensure};
use iacp_client::{Content, DEFAULT_TTL};
use iacp_session::gateway::Link;
use iacp_workloads::echo_gateway;

use super::Stage;
use crate::timed;

/// For each unit of scale. At 100 a message is near its limit.
const PAYLOAD_BYTES: usize = 160;

pub fn survey(stage: &mut Stage) -> Result<()> {
    let (floor, agent, caller) = (stage.floor, stage.new_key()?, stage.new_key()?);
    let socket = stage.overlay.folder().join("nodes/node-0/gateway.sock");
    std::thread::spawn(echo_gateway(Link::connect(&socket, None)?, &agent)?);
    let place = Content::at(stage.client.entrance().address);
    stage.client.publish(&agent, &place, DEFAULT_TTL)?;
    // The caller reads the agent's standing and the node reads the caller's. Then come the address
    // token, the handshake and its confirmation.
    let open = 2.0 * floor.round + 3.0 * floor.hop + floor.handshake[1];
    stage.one_by_one(["open a session", "library"], open, |stage| {
        let caller = iacp_client::Identity::generate();
        timed(|| Ok(stage.client.open_session(&caller, agent.eid()).map(drop)?))
    })?;
    let payload = "x".repeat(PAYLOAD_BYTES * stage.scale);
    let exchange = floor.hop + floor.stream_hop + floor.carry(payload.len());
    let mut session = stage.client.open_session(&caller, agent.eid())?;
    stage.one_by_one(["a message and its answer", "gateway"], exchange, |_| {
        timed(|| {
            session.send(&[], payload.as_bytes())?;
            let answer = session.receive(Duration::from_secs(5))?;
            ensure!(answer.is_some_and(|it| it.payload == payload.as_bytes()), "no echo");
            Ok(())
        })
    })?;
    let command = floor.connected_process(false) + floor.load_key + floor.verify + open + exchange;
    stage.command("call", command, |stage| {
        Ok(format!("call {} {payload} --key {}.key", agent.eid(), stage.new_key()?.eid()))
    })
}
