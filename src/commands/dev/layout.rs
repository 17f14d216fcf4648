//! The files of a local overlay: a folder for each node, the roster and its keys.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use iacp_proto::{Eid, Identity, Member, Roster, RosterDraft};
use toml::{Table, toml};

use super::Dev;
use crate::config::{AdmissionMode, Config, ConfigSource, FILE_NAME, Setting};
use crate::cores::{CoreMap, Host};
use crate::node::{DataDir, load_or_create_node_key};
use crate::output::Failure;

/// Only node 0 serves HTTP, since nodes cannot share a port.
const API_KEY: &str = "api.listen";
const API_OFFSET: u16 = 80;

pub struct NodeFiles {
    pub dir: PathBuf,
    pub config: Config,
    table: Table,
}

impl NodeFiles {
    pub fn config_path(&self) -> PathBuf {
        self.dir.join(FILE_NAME)
    }
}

pub struct Layout {
    pub dir: PathBuf,
    pub nodes: Vec<NodeFiles>,
    /// `None` in an open overlay.
    pub admin: Option<Eid>,
    pub sample: Identity,
}

impl Layout {
    /// A folder that was used before keeps its keys, records and settings.
    pub fn prepare(dev: &Dev, dir: &Path) -> Result<Self, Failure> {
        let host = Host::read();
        let nodes = (0..dev.nodes).map(|index| plan_node(dev, dir, index, &host));
        let nodes = nodes.collect::<anyhow::Result<Vec<_>>>().map_err(Failure::usage)?;
        let (admin, sample) = (
            load_or_create_key(&dir.join("admin.key"))?,
            load_or_create_key(&dir.join("sample.key"))?,
        );
        let has_roster = nodes[0].config.admission.mode == AdmissionMode::Roster;
        let layout =
            Self { dir: dir.to_owned(), nodes, admin: has_roster.then_some(admin.eid()), sample };
        if has_roster {
            layout.write_roster(dev, &admin).map_err(Failure::usage)?;
        }
        for node in &layout.nodes {
            DataDir::create(&node.dir).with_context(|| node.dir.display().to_string())?;
            std::fs::write(node.config_path(), node.table.to_string())
                .with_context(|| node.config_path().display().to_string())?;
        }
        Ok(layout)
    }

    fn write_roster(&self, dev: &Dev, admin: &Identity) -> anyhow::Result<()> {
        let (path, network) = (self.dir.join("roster.pem"), &self.nodes[0].config.network);
        let member = |node: &NodeFiles| {
            let eid = load_or_create_node_key(&node.config)?.eid();
            Ok(Member { eid, addresses: vec![node.config.listen[0]] })
        };
        let mut draft =
            RosterDraft::new(self.nodes.iter().map(member).collect::<anyhow::Result<_>>()?);
        if !dev.publishers.is_empty() {
            draft.publishers = [&dev.publishers[..], &[self.sample.eid()]].concat();
        }
        let roster = draft.sign(admin, network)?;
        if !path.exists() {
            return Ok(roster.save(path)?);
        }
        let saved = Roster::load(&path, network)?;
        ensure!(
            saved.members() == roster.members()
                && (dev.publishers.is_empty() || saved.publishers() == roster.publishers()),
            "{} holds an overlay of {} nodes with other --nodes, --port or --publisher; give the same ones, or another --dir",
            self.dir.display(),
            saved.members().len(),
        );
        Ok(())
    }
}

fn plan_node(dev: &Dev, dir: &Path, index: u16, host: &Host) -> anyhow::Result<NodeFiles> {
    let dir = dir.join(format!("node-{index}"));
    let port = dev.port.checked_add(index).context("--port plus --nodes goes past port 65535")?;
    let address = SocketAddr::from(([127, 0, 0, 1], port)).to_string();
    // Each node gets one CPU for all its roles, so that no worker spins on a crowded machine.
    let cpu = host
        .inherited
        .iter()
        .nth(usize::from(index) % host.inherited.len().max(1))
        .unwrap_or(0)
        .to_string();
    let mut table = match dir.join(FILE_NAME) {
        path if path.exists() => ConfigSource::read_table(&path)?,
        _ => toml! {
            data_dir = "data"
            [cores]
            workers = (cpu.clone())
            verify = (cpu.clone())
            control = (cpu.clone())
            housekeeping = (cpu.clone())
            [admission]
            roster = "../roster.pem"
        },
    };
    table.insert("listen".into(), vec![address].into());
    let is_for_it = |setting: &&Setting| index == 0 || setting.key() != API_KEY;
    dev.settings.iter().filter(is_for_it).try_for_each(|setting| setting.apply(&mut table))?;
    if index == 0 && table.get("api").is_none_or(|api| api.get("listen").is_none()) {
        let port = dev
            .port
            .checked_add(API_OFFSET)
            .context("--port plus 80, for HTTP, goes past port 65535")?;
        let setting: Setting =
            format!("{API_KEY}=127.0.0.1:{port}").parse().map_err(anyhow::Error::msg)?;
        setting.apply(&mut table)?;
    }
    if let Some(admission) = table.get_mut("admission").and_then(toml::Value::as_table_mut)
        && admission.get("mode").and_then(toml::Value::as_str) == Some("pow")
    {
        ensure!(dev.publishers.is_empty(), "--publisher needs a roster");
        admission.remove("roster");
        table.insert(
            "bootstrap".into(),
            Vec::from_iter((index > 0).then(|| format!("127.0.0.1:{}", dev.port))).into(),
        );
    }
    let config = ConfigSource::interpret(table.clone(), &dir)?;
    CoreMap::plan(&config, host)?;
    Ok(NodeFiles { dir, config, table })
}

fn load_or_create_key(path: &Path) -> anyhow::Result<Identity> {
    if !path.exists() {
        Identity::generate().save(path)?;
    }
    Ok(Identity::load(path)?)
}
