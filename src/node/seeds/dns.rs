//! Blocking DNS lookups.

use std::cmp::Reverse;
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::anyhow;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::RData;

pub trait Names {
    /// The `HOST:PORT` of each node that `domain` lists, the most preferred first.
    fn targets(&self, domain: &str) -> anyhow::Result<Vec<String>>;

    fn addresses(&self, host_and_port: &str) -> anyhow::Result<Vec<SocketAddr>>;
}

pub struct Dns {
    /// Asked instead of those in the system's configuration.
    pub server: Option<SocketAddr>,
}

impl Dns {
    /// The `HOST:PORT` of each SRV record of `name`, the most preferred first.
    pub fn services(&self, name: &str) -> anyhow::Result<Vec<String>> {
        let lookup = self.ask(async |resolver| resolver.srv_lookup(name).await)?;
        let services = lookup.answers().iter().filter_map(|record| match &record.data {
            // A target of "." says that there is no such service.
            RData::SRV(srv) if !srv.target.is_root() => Some((
                (srv.priority, Reverse(srv.weight)),
                format!("{}:{}", srv.target.to_ascii(), srv.port),
            )),
            _ => None,
        });
        let mut services: Vec<_> = services.collect();
        services.sort();
        Ok(services.into_iter().map(|(_, target)| target).collect())
    }

    /// Each lookup has a new resolver, so none remembers a failure or an outdated `resolv.conf`.
    fn ask<T>(
        &self,
        question: impl AsyncFnOnce(TokioResolver) -> Result<T, NetError>,
    ) -> anyhow::Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { question(self.resolver()?).await }).map_err(|error| {
            if error.is_no_records_found() { anyhow!("no such record") } else { anyhow!("{error}") }
        })
    }

    fn resolver(&self) -> Result<TokioResolver, NetError> {
        let mut builder = match self.server {
            None => TokioResolver::builder_tokio()?,
            Some(address) => {
                let mut server = NameServerConfig::udp_and_tcp(address.ip());
                server
                    .connections
                    .iter_mut()
                    .for_each(|connection| connection.port = address.port());
                let config = ResolverConfig::from_name_servers(vec![server]);
                let mut builder = TokioResolver::builder_with_config(config, Default::default());
                builder.options_mut().use_hosts_file = ResolveHosts::Never;
                builder
            }
        };
        // The next round is the retry, and the other names are waiting.
        builder.options_mut().attempts = 0;
        builder.build()
    }
}

impl Names for Dns {
    fn targets(&self, domain: &str) -> anyhow::Result<Vec<String>> {
        self.services(&format!("_iacp-dht._udp.{domain}."))
    }

    fn addresses(&self, host_and_port: &str) -> anyhow::Result<Vec<SocketAddr>> {
        let is_name = host_and_port.parse::<SocketAddr>().is_err();
        match host_and_port.rsplit_once(':') {
            Some((host, port)) if is_name && self.server.is_some() => {
                let port = port.parse()?;
                let ips = self.ask(async |resolver| resolver.lookup_ip(host).await)?;
                Ok(ips.iter().map(|ip| SocketAddr::new(ip, port)).collect())
            }
            _ => Ok(host_and_port.to_socket_addrs()?.collect()),
        }
    }
}
