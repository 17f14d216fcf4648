//! The two BitTorrent DHT nodes: libtorrent, and the `mainline` crate.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Server, Site, cargo_install, wrapper};
use crate::command::run;
use crate::swarm;

pub const LIBTORRENT: Server = Server {
    name: "libtorrent",
    version: "2.1.1",
    supply: super::Supply::Installed(install_libtorrent),
    command: |site| {
        let mut python = Command::new(site.installed.join("bin/python"));
        python.arg(wrapper("libtorrent_server.py"));
        Ok(with_addresses(python, site))
    },
    needs_swarm: true,
};

pub const MAINLINE: Server = Server {
    name: "mainline",
    // As pinned in the wrapper's manifest.
    version: "8.0.1",
    supply: super::Supply::Installed(|folder| {
        run(cargo_install(folder).arg("--path").arg(wrapper("mainline"))).map(drop)
    }),
    command: |site| {
        Ok(with_addresses(Command::new(site.installed.join("bin/mainline-server")), site))
    },
    needs_swarm: true,
};

fn install_libtorrent(folder: &Path) -> Result<()> {
    run(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
    let package = format!("libtorrent=={}", LIBTORRENT.version);
    run(Command::new(folder.join("bin/pip")).args(["install", "--quiet", &package])).map(drop)
}

fn with_addresses(mut command: Command, site: &Site) -> Command {
    command.arg(site.address.to_string());
    command.args(swarm::addresses().map(|address| address.to_string()));
    command
}
