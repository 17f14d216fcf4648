//! How each server is installed and started.

mod aquatic;
mod dht;
pub mod iacp;
mod knot;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::run;

pub use aquatic::AQUATIC;
pub use dht::{LIBTORRENT, MAINLINE};
pub use knot::KNOT;

pub struct Server {
    pub name: &'static str,
    pub version: &'static str,
    pub supply: Supply,
    /// Writes any configuration, and returns the command that serves until it is killed. The
    /// runner puts it in its namespace and keeps all its threads on the server's core.
    pub command: fn(&Site) -> Result<Command>,
    /// Whether it needs the nodes of [`crate::swarm`] to fill a routing table from.
    pub needs_swarm: bool,
}

pub enum Supply {
    /// It is this program.
    Itself,
    /// Put into an empty folder, which later runs reuse.
    Installed(fn(&Path) -> Result<()>),
    /// Brought up to date for each run, given the cache and the number of records to serve.
    Built(fn(&Path, usize) -> Result<()>),
}

/// Where one server process runs.
pub struct Site {
    /// The folder that [`Server::supply`] filled.
    pub installed: PathBuf,
    /// An empty folder on disk, removed afterwards.
    pub scratch: PathBuf,
    pub address: SocketAddr,
    pub interface: String,
    pub sources: usize,
    pub records: usize,
}

pub const ECHO_MMSG: Server = echo("echo, recvmmsg", |site| echo_command("mmsg", site));
pub const ECHO_IO_URING: Server = echo("echo, io_uring", |site| echo_command("io-uring", site));
pub const ECHO_AF_XDP: Server = echo("echo, AF_XDP", |site| echo_command("af-xdp", site));

const fn echo(name: &'static str, command: fn(&Site) -> Result<Command>) -> Server {
    Server {
        name,
        version: env!("CARGO_PKG_VERSION"),
        supply: Supply::Itself,
        command,
        needs_swarm: false,
    }
}

fn echo_command(backend: &str, site: &Site) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["echo", backend, &site.address.to_string(), &site.interface]);
    Ok(command)
}

impl Server {
    /// Installs the server unless the cache has it, and returns its folder.
    pub fn installed_in(&self, cache: &Path, records: usize) -> Result<PathBuf> {
        if let Supply::Built(build) = self.supply {
            return build(cache, records).map(|()| cache.to_owned());
        }
        let folder = cache.join(format!("{}-{}", self.name, self.version));
        if let Supply::Installed(install) = self.supply {
            install_once(&folder, install)?;
        }
        Ok(folder)
    }
}

/// Has `install` fill an empty `folder`, unless an earlier run did so to the end.
pub fn install_once(folder: &Path, install: fn(&Path) -> Result<()>) -> Result<()> {
    let complete = folder.join("installed");
    if !complete.exists() {
        eprintln!("installing {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(folder)?;
        install(folder).with_context(|| format!("installing {}", folder.display()))?;
        fs::write(complete, "")?;
    }
    Ok(())
}

/// Unpacks a Debian package and the libraries that the host lacks. Installing it would start a service.
pub fn unpack(package: &str, folder: &Path) -> Result<()> {
    let simulation = ["--simulate", "--reinstall", "--no-install-recommends", "install", package];
    let plan = run(Command::new("apt-get").args(simulation))?;
    let needed = plan.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
        let (version, _) = rest.split_once('(')?.1.split_once(' ')?;
        Some(format!("{name}={version}"))
    });
    let downloads = tempfile::tempdir_in(folder)?;
    run(Command::new("apt-get").arg("download").args(needed).current_dir(&downloads))?;
    for package in fs::read_dir(&downloads)? {
        run(Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(folder))?;
    }
    Ok(())
}

/// The programs of ours that wrap rivals which come only as libraries.
fn wrapper(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("servers").join(name)
}

fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

fn cargo_install(folder: &Path) -> Command {
    let mut command = cargo();
    command.args(["install", "--quiet", "--locked", "--root"]).arg(folder);
    command.arg("--target-dir").arg(folder.join("build"));
    command
}
