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

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    /// Every SRV name has the targets `a.test` at the ports 1 to 9, in that order of preference.
    fn dns_answer(query: &[u8]) -> Vec<u8> {
        const A: u8 = 1;
        const SRV: u8 = 33;
        let name_bytes = query[12..].iter().position(|byte| *byte == 0).unwrap() + 1;
        let (question, kind) = (&query[12..][..name_bytes + 4], query[12 + name_bytes + 1]);
        let target = |port| [&[0, port, 0, 0, 0, port][..], b"\x01a\x04test\0"].concat();
        let records = match kind {
            A => vec![vec![127, 0, 0, 1]],
            SRV => (1..=9).map(target).collect(),
            _ => Vec::new(),
        };
        let header = [query[0], query[1], 0x85, 0x80, 0, 1, 0, records.len() as u8, 0, 0, 0, 0];
        let mut answer = [&header[..], question].concat();
        for data in records {
            // The question's name, the type, class IN, a minute to live, and the length.
            answer.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 60, 0, data.len() as u8]);
            answer.extend(data);
        }
        answer
    }

    #[test]
    fn a_peers_eight_most_preferred_srv_targets_are_tried() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let dns = Dns { server: Some(socket.local_addr().unwrap()) };
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, from)) = socket.recv_from(&mut query) {
                socket.send_to(&dns_answer(&query[..length]), from).unwrap();
            }
        });
        let found = addresses(&dns, &Address::Srv("partner.test".into())).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(SocketAddr::port)), Vec::from_iter(1..=8));
    }
}
