//! Starts the HTTP API on a housekeeping thread, and answers for the node there.

mod metrics;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use iacp_api::{Exposition, Finding, Health, Host, Server, Settings};
use iacp_client::{Eid, Error, Filed, Identity, Published, Subject, Update, Watcher};
use iacp_fams::{Page, Query};
use iacp_proto::Now;
use iacp_proto::record::Policy;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use super::crew::Crew;
use super::status::{Observatory, is_barred};
use crate::commands::{filed_json, stored_json, write_answer};
use crate::config::Config;
use crate::cores::CpuList;
use crate::output::Exit;

/// Files that HTTP clients can never take from the store, the workers and the peers.
const RESERVED_FILES: usize = 512;
/// A stall this many times as long as `dataplane.control_stall` is not expected to end.
const FATAL_STALLS: u32 = 5;

/// It has its port, so the node can no longer fail to start on its account.
pub(super) struct Bound {
    pub address: SocketAddr,
    server: Server,
    publisher: Option<Identity>,
}

pub(super) fn load_publisher(config: &Config) -> anyhow::Result<Option<Identity>> {
    config.api.publisher_key.as_ref().map(Identity::load).transpose().context("api.publisher_key")
}

/// `None` unless `api.listen` is set.
pub(super) fn bind(config: &Config) -> anyhow::Result<Option<Bound>> {
    let Some(wanted) = config.api.listen else { return Ok(None) };
    let server =
        Server::bind(wanted).with_context(|| format!("api.listen: cannot listen on {wanted}"))?;
    Ok(Some(Bound { address: server.address()?, server, publisher: load_publisher(config)? }))
}

impl Bound {
    pub fn start(
        self,
        crew: &mut Crew,
        config: &Config,
        cpus: &CpuList,
        (own_node, watcher): (iacp_client::Config, Watcher),
        observatory: Arc<Observatory>,
    ) -> anyhow::Result<()> {
        let host = Arc::new(Steward {
            observatory,
            store: config.data_dir.join(iacp_control::Store::FILE_NAME),
            settings: Settings::new(fit_to_open_files(&config.api)),
            policy: Mutex::new(config.records),
        });
        crew.dials.api = Some(host.clone());
        let client = iacp_client::Config { identity: self.publisher, ..own_node };
        tracing::info!("HTTP is served on {}", self.address);
        crew.detach("api", cpus, move || {
            self.server.run(host.settings.clone(), client, watcher, host)
        })
    }
}

/// Takes all the files that the process may have, and allows no more connections than those do.
fn fit_to_open_files(section: &iacp_api::Config) -> iacp_api::Config {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let Some(files) = getrlimit(Resource::Nofile).current else { return section.clone() };
    let room = (files as usize).saturating_sub(RESERVED_FILES + Server::OTHER_FILES).max(1);
    if room < section.connections {
        tracing::warn!(
            "api.connections is cut to {room}, for a limit of {files} open files: raise ulimit -n"
        );
    }
    iacp_api::Config { connections: room.min(section.connections), ..section.clone() }
}

pub(super) struct Steward {
    observatory: Arc<Observatory>,
    store: PathBuf,
    settings: Settings,
    policy: Mutex<Policy>,
}

impl Steward {
    pub fn tune(&self, config: &Config) {
        self.settings.set(fit_to_open_files(&config.api));
        *self.policy.lock().expect("a panic aborts") = config.records;
    }

    fn policy(&self) -> Policy {
        *self.policy.lock().expect("a panic aborts")
    }
}

impl Host for Steward {
    fn resolved(&self, subject: &Subject, answer: Update, json: &mut Vec<u8>) -> Finding {
        match write_answer(subject, answer, json) {
            None => Finding::Trusted,
            Some(Exit::Absent) => Finding::Absent,
            Some(Exit::Untrusted) => Finding::Untrusted,
            Some(Exit::Unavailable) => Finding::Unavailable,
            Some(Exit::Failed | Exit::Usage) => Finding::Refused,
        }
    }

    fn stored(&self, eid: Eid, result: Result<Published, Error>) -> Value {
        stored_json(eid, result)
    }

    fn filed(&self, eid: Eid, result: Result<Filed, Error>) -> Value {
        filed_json(eid, result)
    }

    fn terms(&self) -> Value {
        let facts = &self.observatory.facts;
        let membership = &facts.tables.view().membership;
        json!({
            "network": facts.network.name(),
            "node": facts.eid,
            "admin": membership.roster().map(|roster| roster.admin()),
            "work_bits": if membership.publishers().is_empty() { self.policy().work_bits } else { 0 },
            "max_ttl_ms": self.policy().max_ttl.as_millis() as u64,
            "now_ms": Now::read().unix_ms,
        })
    }

    fn health(&self) -> Health {
        let facts = &self.observatory.facts;
        let view = facts.tables.view();
        if self.observatory.has_stalled(FATAL_STALLS) {
            Health::Dead("stalled: the control thread has stood still for a long time")
        } else if self.observatory.has_stalled(1) {
            Health::Unready("stalled: the control thread stands still")
        } else if is_barred(&facts.tables, &facts.eid) {
            Health::Unready("barred: the node's key is revoked or slashed")
        } else if !view.membership.admits(&facts.eid) {
            Health::Unready("removed: the roster or the registry no longer lists this node")
        } else if !view.duty.is_caught_up() {
            Health::Unready("catching up: the node cannot vouch for all its keys yet")
        } else {
            Health::Ready
        }
    }

    fn agents(&self, query: &Query) -> Option<Result<Page, String>> {
        let gateway = self.observatory.federation.as_ref()?;
        Some(gateway.search(query).map_err(|error| format!("{error:#}")))
    }

    fn measure(&self, out: &mut Exposition) {
        metrics::of_node(&self.observatory.status(), out);
        if let Ok(file) = self.store.metadata() {
            out.gauge("store_bytes", "The size of the store's file.").is(file.len());
        }
        out.gauge("records_limit", "The most keys that the node holds.").is(self.policy().limit);
        out.gauge(
            "control_stalled",
            "Whether workers refuse to vouch because control stands still.",
        )
        .is(self.observatory.has_stalled(1));
        let gateway = self.observatory.federation.as_ref().and_then(|it| it.status().ok());
        gateway.iter().for_each(|gateway| metrics::of_federation(gateway, out));
    }
}
