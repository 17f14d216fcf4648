//! What an operator does to a running node.

use std::time::Duration;

use anyhow::Result;

use super::web::Web;
use super::{Stage, word};
use crate::timed;

const CONFIG: &str = "-c nodes/node-0/iacp.toml";
/// A worker looks for new settings no more often.
const RELOAD_GAP: Duration = Duration::from_millis(100);

pub fn survey(stage: &mut Stage) -> Result<()> {
    let (floor, mut web) = (stage.floor, Web::connect(stage.overlay.api)?);
    let ask = floor.process + floor.stream_hop;
    for command in ["status", "peers"] {
        stage.command(command, ask, |_| Ok(format!("{command} {CONFIG}")))?;
    }
    stage.command("reload", ask, |_| {
        std::thread::sleep(RELOAD_GAP);
        Ok(format!("reload {CONFIG}"))
    })?;
    let cluster = floor.connected_process(false) + floor.round;
    stage
        .command("status of the cluster", cluster, |_| Ok(format!("status --cluster {CONFIG}")))?;
    stage.one_by_one(["metrics", "HTTP"], floor.stream_hop, |_| timed(|| web.get("/metrics")))?;
    stage.command("key new", floor.process + floor.load_key + floor.flush, |_| {
        Ok(format!("key new {}.key", word(20)))
    })?;

    let (file, backup) = (stage.overlay.folder().join("backup"), format!("backup backup {CONFIG}"));
    stage.overlay.run(&backup)?;
    let bytes = std::fs::metadata(&file)?.len() as f64;
    let (size, check) = (format!("{:.1} MB", bytes / 1e6), floor.process + bytes * floor.hash_byte);
    let write = check + bytes * floor.write_byte + floor.flush;
    stage.command(&format!("back up {size}"), write, |_| {
        Ok(std::fs::remove_file(&file).map(|()| backup.clone())?)
    })?;
    stage.command(&format!("check a backup of {size}"), check, |_| {
        Ok("restore backup --check".into())
    })
}
