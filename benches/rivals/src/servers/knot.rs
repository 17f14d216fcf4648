//! Knot DNS, an authoritative name server, from Debian's packages.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::{Server, Site};
use crate::workloads::{ZONE, zone_file};

pub const KNOT: Server = Server {
    name: "knot",
    version: "3.2.6",
    supply: super::Supply::Installed(install),
    command,
    needs_swarm: false,
};

fn install(folder: &Path) -> Result<()> {
    super::unpack(&format!("knot={}-*", KNOT.version), folder)
}

fn command(site: &Site) -> Result<Command> {
    let (ip, port, folder) = (site.address.ip(), site.address.port(), site.scratch.display());
    let config = site.scratch.join("knot.conf");
    // A socket's path holds only 107 bytes, so it goes by way of the working directory.
    let settings = format!(
        r#"server:
  listen: {ip}@{port}
  rundir: "{folder}"
  udp-workers: 1
  tcp-workers: 1
  background-workers: 1
  udp-max-payload: 1400
control:
  listen: "/proc/self/cwd/knot.sock"
database:
  storage: "{folder}"
log:
  - target: stderr
    any: warning
zone:
  - domain: {ZONE}
    file: "{folder}/zone"
"#
    );
    fs::write(&config, settings)?;
    fs::write(site.scratch.join("zone"), zone_file())?;

    let library_folders = ["usr/lib", "lib"]
        .map(|parent| site.installed.join(parent).join(format!("{}-linux-gnu", env::consts::ARCH)));
    let mut command = Command::new(site.installed.join("usr/sbin/knotd"));
    command.env("LD_LIBRARY_PATH", env::join_paths(library_folders)?).arg("--config").arg(config);
    Ok(command)
}
