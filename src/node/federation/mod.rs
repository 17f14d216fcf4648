//! Starts the federation gateway on housekeeping threads, and answers the operator for it.

mod follow;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use iacp_fams::{Address, Agent, Query};
use iacp_federation::{Handle, Service};
use serde_json::{Value, to_value};

use super::crew::Crew;
use super::seeds::{Dns, Names};
use crate::config::Config;
use crate::cores::CpuList;

const MAX_SRV_TARGETS: usize = 8;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Status,
    Add(Box<Agent>),
    Remove(String),
    Search(Query),
}

/// `None` unless the config has the section.
pub(super) fn start(
    crew: &mut Crew,
    config: &Config,
    cpus: &CpuList,
    watcher: &iacp_client::Watcher,
) -> anyhow::Result<Option<Arc<Handle>>> {
    let Some(section) = config.federation.clone() else { return Ok(None) };
    let (dns, interval, patience) =
        (Dns { server: config.dns_server }, section.follow_interval, section.ttl);
    let lookup = Arc::new(move |address: &Address| addresses(&dns, address));
    let Service { handle, network, disk } =
        Service::open(section, &config.data_dir, lookup).context("federation")?;
    let handle = Arc::new(handle);
    crew.detach("federation", cpus, || network().expect("the federation's sockets can be polled"))?;
    crew.detach("federation-disk", cpus, disk)?;
    let (shared, watcher) = (handle.clone(), watcher.clone());
    crew.detach("follow", cpus, move || {
        _ = follow::for_ever(&shared, &watcher, interval, patience)
    })?;
    Ok(Some(handle))
}

fn addresses(dns: &Dns, address: &Address) -> anyhow::Result<Vec<SocketAddr>> {
    let Address::Srv(domain) = address else { return dns.addresses(&address.to_string()) };
    let targets = dns.services(&format!("_fams._tcp.{domain}."))?;
    // One target that is gone must not hide the others.
    Ok(targets.iter().take(MAX_SRV_TARGETS).flat_map(|it| dns.addresses(it)).flatten().collect())
}

pub(super) fn answer(handle: Option<&Handle>, request: Request) -> Result<Value, String> {
    let handle = handle.ok_or("the node runs without a [federation] section: add one with `iacp federation init`, and restart it")?;
    let answer = || {
        anyhow::Ok(match request {
            Request::Status => to_value(handle.status()?),
            Request::Add(agent) => to_value(handle.add(*agent)?),
            Request::Remove(id) => to_value(handle.remove(id)?),
            Request::Search(query) => to_value(handle.search(&query)?),
        }?)
    };
    answer().map_err(|error| format!("{error:#}"))
}
