//! Adding agents to a gateway's directory, and searching it. `iacp-federation-bench` times peering.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::web::Web;
use super::{Stage, word};
use crate::timed;

const CONFIG: &str = "-c gateway/iacp.toml";
/// For each unit of scale. One in ten has the capability that is sought.
const AGENTS: usize = 10;
const START_TRIES: usize = 200;

pub fn survey(stage: &mut Stage) -> Result<()> {
    let (floor, folder) = (stage.floor, stage.overlay.folder().join("gateway"));
    let [node, api, peers] = [1, 2, 3]
        .map(|step| SocketAddr::new(stage.overlay.api.ip(), stage.overlay.api.port() + step));
    std::fs::create_dir(&folder)?;
    std::fs::write(
        folder.join("iacp.toml"),
        format!("listen = ['{node}']\napi.listen = '{api}'\n"),
    )?;
    stage.overlay.run(&format!("federation init a.example --listen {peers} {CONFIG}"))?;
    let _node = stage.overlay.stream(&format!("run {CONFIG} --set log.level=error"))?;
    let is_up = |_| {
        std::thread::sleep(Duration::from_millis(50));
        stage.overlay.run(&format!("federation status {CONFIG}")).is_ok()
    };
    ensure!((0..START_TRIES).any(is_up), "the gateway does not start");

    let add = |capability: &str| {
        let (id, host) = (word(30), word(20));
        format!(
            "agent add {id} --endpoint https://{host}.example --capability {capability} {CONFIG}"
        )
    };
    for number in 0..AGENTS * stage.scale {
        stage.overlay.run(&add(&format!("skill-{}", number % 10)))?;
    }
    let (ask, mut web) = (floor.process + floor.stream_hop, Web::connect(api)?);
    let title = format!("find {} federated agents", stage.scale);
    stage.one_by_one([&title, "HTTP"], floor.stream_hop, |_| {
        timed(|| web.get("/v1/agents?capability=skill-0"))
    })?;
    stage.command(&title, ask, |_| Ok(format!("agent list --capability skill-0 {CONFIG}")))?;
    stage.command("add a federated agent", ask + floor.sign + floor.flush, |_| Ok(add(&word(20))))
}
