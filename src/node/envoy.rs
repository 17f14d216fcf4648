//! Starts the xDS server on a housekeeping thread.

use anyhow::Context;
use iacp_client::Watcher;
use iacp_xds::{Config, Server};

use super::crew::Crew;
use crate::cores::CpuList;

pub(super) fn start(
    crew: &mut Crew,
    section: Option<&Config>,
    cpus: &CpuList,
    watcher: &Watcher,
) -> anyhow::Result<()> {
    let Some(section) = section else { return Ok(()) };
    let server = Server::bind(section, watcher).context("envoy.listen")?;
    tracing::info!("xDS on {}; agents: {}", server.address(), section.subjects().len());
    crew.detach("xds", cpus, || server.run().expect("the xDS server's socket can be polled"))
}
