//! The product, built from this checkout, with all its threads on the server's core.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use iacp_workloads::{Fixture, Population, Target};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use super::{Server, Site, cargo};
use crate::command::run;

pub const IACP_IO_URING: Server = iacp("iacp, io_uring", |site| command("io-uring", site));
pub const IACP_AF_XDP: Server = iacp("iacp, AF_XDP", |site| command("af-xdp", site));

const fn iacp(name: &'static str, command: fn(&Site) -> Result<Command>) -> Server {
    Server {
        name,
        version: env!("CARGO_PKG_VERSION"),
        supply: super::Supply::Built(build),
        command,
        needs_swarm: false,
    }
}

fn build(cache: &Path, records: usize) -> Result<()> {
    built_program()?;
    population(cache, records).map(drop)
}

pub fn built_program() -> Result<PathBuf> {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    run(cargo()
        .args(["build", "--quiet", "--package", "iacp", "--profile", profile])
        .current_dir(env!("CARGO_MANIFEST_DIR")))?;
    program()
}

fn program() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("iacp"))
}

/// Contenders with the same number of records share them.
pub fn population(cache: &Path, records: usize) -> Result<Arc<Population>> {
    static LOADED: Mutex<BTreeMap<usize, Arc<Population>>> = Mutex::new(BTreeMap::new());
    let mut loaded = LOADED.lock().expect("nothing panics under it");
    if let Some(population) = loaded.get(&records) {
        return Ok(population.clone());
    }
    eprintln!("loading {records} records, which are signed on the first run");
    let population = Arc::new(Population::cached(&cache.join("records"), records)?);
    Ok(loaded.entry(records).or_insert(population).clone())
}

pub fn target(site: &Site) -> Result<Target> {
    Fixture::at(&site.scratch).target()
}

pub fn ensure_on_disk(folder: &Path) -> Result<()> {
    ensure!(
        statfs(folder)?.filesystem_type() != TMPFS_MAGIC,
        "{} is in memory, where a commit costs nothing",
        folder.display()
    );
    Ok(())
}

fn command(backend: &str, site: &Site) -> Result<Command> {
    ensure_on_disk(&site.scratch)?;
    let fixture = Fixture::at(&site.scratch);
    fixture.create(site.address, &*population(&site.installed, site.records)?)?;
    let mut command = Command::new(program()?);
    command
        .args(["bench-node", "--set", &format!("dataplane.backend={backend}"), "-c"])
        .arg(fixture.config_path());
    Ok(command)
}
