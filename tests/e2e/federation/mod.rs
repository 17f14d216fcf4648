//! Federation gateways as real processes.

mod agents;
mod commands;
mod mesh;
mod others;
mod upkeep;

use std::net::SocketAddr;

use serde_json::Value;

use crate::harness::*;

/// Organisation `i` has `i.toml`, a node of its own and the gateway `gwi.example`.
pub struct Partners {
    pub site: Site,
    /// What `init` printed for each.
    stanzas: Vec<String>,
}

impl Partners {
    pub fn new(size: usize) -> Self {
        let mut partners = Self { site: Site::new(Backend::Auto), stanzas: Vec::new() };
        for i in 0..size {
            let (site, listen) = (&partners.site, partners.address(i));
            let node = format!("data_dir = 'data-{i}'\nlisten = ['{}']\n", site.address(i));
            site.write(&format!("{i}.toml"), &format!("{node}[records]\nwork_bits = 0\n"));
            let made =
                partners.cli(i, &format!("federation init gw{i}.example --listen {listen}")).ok();
            partners.stanzas.push(made["stanza"].as_str().unwrap().to_owned());
            partners.append(
                i,
                "connect_retry = '200ms'\nbackoff = '200ms'\nfollow_interval = '100ms'\n",
            );
        }
        partners
    }

    /// Two that export everything to each other.
    pub fn pair() -> Self {
        let partners = Self::new(2);
        (0..2).for_each(|i| partners.append(i, &partners.stanza(1 - i, "'*'")));
        partners
    }

    fn address(&self, i: usize) -> SocketAddr {
        self.site.address(50 + i)
    }

    fn stanza(&self, of: usize, export: &str) -> String {
        self.stanzas[of].replace("export = []", &format!("export = [{export}]"))
    }

    fn edit(&self, i: usize, change: impl FnOnce(String) -> String) {
        let file = format!("{i}.toml");
        self.site.write(&file, &change(self.site.read(&file)));
    }

    pub fn append(&self, i: usize, text: &str) {
        self.edit(i, |config| config + text);
    }

    pub fn start(&self, i: usize) -> Process {
        let run = format!("run --json --stop-with {} -c {i}.toml", std::process::id());
        let mut process = self.site.spawn_node(&run);
        process.await_output("\n");
        process
    }

    fn cli(&self, i: usize, command: &str) -> Ended {
        self.site.cli(&format!("{command} -c {i}.toml"))
    }

    fn add(&self, i: usize, id: &str, flags: &str) {
        self.cli(i, &format!("agent add {id} --endpoint https://example.net/{id} {flags}")).ok();
    }

    fn status(&self, i: usize) -> Value {
        self.cli(i, "federation status").ok()
    }

    pub fn agents(&self, i: usize, flags: &str) -> Vec<Value> {
        self.cli(i, &format!("agent list {flags}")).ok()["agents"].as_array().unwrap().clone()
    }

    /// Sorted.
    fn ids(&self, i: usize, flags: &str) -> Vec<String> {
        let mut ids = Vec::from_iter(
            self.agents(i, flags).iter().map(|it| it["id"].as_str().unwrap().to_owned()),
        );
        ids.sort();
        ids
    }

    #[track_caller]
    pub fn await_ids(&self, i: usize, ids: &[impl AsRef<str>]) {
        let ids = Vec::from_iter(ids.iter().map(AsRef::as_ref));
        wait_until(&format!("gateway {i} to list {ids:?}"), || self.ids(i, "") == ids);
    }
}
