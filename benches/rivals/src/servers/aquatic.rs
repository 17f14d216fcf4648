//! `aquatic_udp`, a BitTorrent tracker, on io_uring.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Server, Site, cargo_install};
use crate::command::run;
use crate::workloads::PEERS_PER_REPLY;

pub const AQUATIC: Server = Server {
    name: "aquatic_udp",
    version: "0.9.0",
    supply: super::Supply::Installed(install),
    command,
    needs_swarm: false,
};

fn install(folder: &Path) -> Result<()> {
    let package = [AQUATIC.name, "--version", AQUATIC.version];
    let features = ["--no-default-features", "--features", "io-uring,mimalloc"];
    run(cargo_install(folder).args(package).args(features)).map(drop)
}

fn command(site: &Site) -> Result<Command> {
    let address = site.address;
    let config = site.scratch.join("aquatic.toml");
    let settings = format!(
        r#"socket_workers = 1
[network]
address = "{address}"
use_io_uring = true
[protocol]
max_response_peers = {PEERS_PER_REPLY}
"#
    );
    fs::write(&config, settings)?;
    let mut command = Command::new(site.installed.join("bin/aquatic_udp"));
    command.arg("--config-file").arg(config);
    Ok(command)
}
