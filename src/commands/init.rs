//! `iacp init`.

use std::fs::Permissions;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use iacp_control::Store;
use iacp_lagrix::Wallet;
use iacp_proto::files::{Mode, write_durably};
use iacp_proto::wire::is_unicast;
use iacp_proto::{Eid, Membership, Network, Roster};
use serde_json::json;
use toml::Value;

use super::supernode::{init_steps, write_credential};
use crate::config::{AdmissionMode, Config, ConfigSource, FILE_NAME, Seed};
use crate::cores::Host;
use crate::node::restore::give_to_owner_of;
use crate::node::{DataDir, load_or_create_node_key};
use crate::output::{Failure, Output, quoted, row, table};

/// The one that deploy/systemd/iacp.service runs.
const SERVICE_CONFIG: &str = "/etc/iacp/iacp.toml";

#[derive(clap::Args)]
pub struct Init {
    /// The folder for the config and the data; it is made if need be
    dir: PathBuf,
    /// Keep the key and the records here instead; if root runs this, they go to the folder's owner
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to listen; repeatable [default: 127.0.0.1:4700, or every address at --advertise's port]
    #[arg(long, value_name = "IP:PORT")]
    listen: Vec<SocketAddr>,
    /// Where others reach this node, if not at the first --listen
    #[arg(long, value_name = "IP:PORT")]
    advertise: Option<SocketAddr>,
    /// Where the roster is, or will be [default: roster.pem in DIR]
    #[arg(long, value_name = "FILE")]
    roster: Option<PathBuf>,
    /// The overlay's name, which all its nodes and clients share
    #[arg(long, env = "IACP_NETWORK", value_name = "NAME", default_value = "default")]
    network: Network,
    /// A node to join through, or a domain whose SRV records name some; repeatable
    #[arg(long, value_name = "HOST:PORT|DOMAIN", value_delimiter = ',')]
    bootstrap: Vec<Seed>,
    /// Who may be a node: the members of a signed roster, any key with enough work, or a registry's wallets
    #[arg(long, value_name = "MODE", default_value = "roster")]
    admission: AdmissionMode,
    /// With --admission pow, what a node's key must be worth; each bit doubles the time [default: 16]
    #[arg(long, value_name = "BITS")]
    key_bits: Option<u8>,
    #[command(flatten)]
    evm: super::supernode::InitFlags,
}

impl Init {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let (text, config) = self.plan().map_err(Failure::usage)?;
        let path = self.dir.join(FILE_NAME);
        let wallet = self.evm.unlock().map_err(Failure::usage)?;
        let eid = self.write(&path, &text, &config, wallet.as_ref())?;
        let address = Some(config.advertise.unwrap_or(config.listen[0])).filter(is_unicast);
        let member = address.map_or(eid.to_string(), |address| format!("{eid}@{address}"));
        let (key, roster) = (config.key_path(), config.admission.roster.as_deref());
        let (node_id, address) =
            wallet.map(|it| (it.key().node_id(), it.address().to_string())).unzip();
        let facts = [row!["eid", eid], row!["config", path.display()], row!["key", key.display()]];
        let of_wallet =
            node_id.zip(address.as_ref()).map(|(id, it)| [row!["node id", id], row!["wallet", it]]);
        let facts = table(facts.into_iter().chain(of_wallet.into_iter().flatten()));
        let first_steps = init_steps(&path, &config, eid, node_id);
        output.print(
            &json!({
                "eid": eid, "member": member, "config": path.to_string_lossy(),
                "key": key.to_string_lossy(), "roster": roster.map(Path::to_string_lossy),
                "node_id": node_id, "wallet": address,
            }),
            format!("{facts}\n{first_steps}{}", next_steps(&path, &config, &member)),
        );
        Ok(())
    }

    /// The file's text, and what `iacp run` will make of it.
    fn plan(&self) -> anyhow::Result<(String, Config)> {
        let text = self.config_text()?;
        let config = ConfigSource::interpret(text.parse()?, &self.dir)?;
        if let Some(roster) = config.admission.roster.as_ref().filter(|path| path.exists()) {
            Roster::load(roster, &config.network)?;
        }
        Ok((text, config))
    }

    /// The config comes last, so an `init` that was interrupted can be repeated, and keeps its key.
    fn write(
        &self,
        path: &Path,
        text: &str,
        config: &Config,
        wallet: Option<&Wallet>,
    ) -> anyhow::Result<Eid> {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists, and is never overwritten",
            path.display()
        );
        std::fs::create_dir_all(&self.dir).with_context(|| self.dir.display().to_string())?;
        let _held = DataDir::lock(&config.data_dir)?;
        let eid = load_or_create_node_key(config)?.eid();
        if let Some((wallet, evm)) = wallet.zip(config.admission.evm.as_ref()) {
            write_credential(wallet, &config.network, evm.registry, eid, &evm.credential)?;
        }
        write_durably(path, text.as_bytes(), Mode::Secret)?;
        hand_over(path, config).context("cannot give the data to its folder's owner")?;
        Ok(eid)
    }

    fn listen(&self) -> Vec<SocketAddr> {
        let Some(address) = self.advertise.filter(|_| self.listen.is_empty()) else {
            return if self.listen.is_empty() {
                Config::default().listen
            } else {
                self.listen.clone()
            };
        };
        let ip: IpAddr = match address.ip() {
            ip if ip.is_loopback() => ip,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        vec![(ip, address.port()).into()]
    }

    fn config_text(&self) -> anyhow::Result<String> {
        let advertise = match self.advertise {
            Some(address) => format!("advertise = \"{address}\""),
            None => "# advertise = \"192.0.2.1:4700\"".to_owned(),
        };
        Ok(format!(
            r#"# One iacp node. Relative paths start at this file, and `iacp check -c FILE` validates it.

# All nodes and clients of an overlay use the same name.
network = "{network}"

# Holds the node's key and its records.
data_dir = {data_dir}

# UDP addresses. "0.0.0.0:4700" is every IPv4 address of this host.
listen = {listen}

# Where others reach this node, if not at the first listen address: behind NAT, say.
{advertise}

# Nodes to join through: "HOST:PORT", or a domain with _iacp-dht._udp SRV records.
# A roster that lists its members' addresses needs none.
bootstrap = {bootstrap}

[admission]
{admission}

[cores]
# Kernel CPU ids, such as "2-5". This host has {cpus}; `iacp check` shows what "auto" picks.
workers = "auto"
verify = "auto"
control = "auto"
housekeeping = "auto"

[dataplane]
# Or "io-uring", "af-xdp" or "mio".
backend = "auto"
"#,
            network = self.network,
            data_dir = path_value("--data-dir", self.data_dir.as_deref(), "data")?,
            listen = list(&self.listen()),
            bootstrap = list(&self.bootstrap),
            admission = self.admission_text()?,
            cpus = Host::read().online,
        ))
    }

    fn admission_text(&self) -> anyhow::Result<String> {
        if let Some(text) = self.evm.config_text(self.admission == AdmissionMode::Evm)? {
            ensure!(self.roster.is_none(), "--roster has no say under --admission evm");
            ensure!(self.key_bits.is_none(), "--key-bits needs --admission pow");
            return Ok(text);
        }
        if self.admission == AdmissionMode::Pow {
            ensure!(self.roster.is_none(), "--roster has no say under --admission pow");
            return Ok(format!(
                "# Any key that is worth key_bits of work may be a node. All nodes use the same number.\n\
                 mode = \"pow\"\nkey_bits = {}",
                self.key_bits.unwrap_or(Membership::DEFAULT_KEY_BITS)
            ));
        }
        ensure!(self.key_bits.is_none(), "--key-bits needs --admission pow");
        Ok(format!(
            "# Only the members of this signed roster are nodes. The file may grow old: the node\n\
             # learns newer versions from its peers, and keeps them in data_dir.\n\
             mode = \"roster\"\nroster = {}",
            path_value("--roster", self.roster.as_deref(), "roster.pem")?
        ))
    }
}

/// A path that was typed starts at the working directory, and one in the config at the config.
fn path_value(flag: &str, typed: Option<&Path>, default: &str) -> anyhow::Result<Value> {
    let path = typed.map_or(Ok(default.into()), std::path::absolute)?;
    Ok(path.to_str().with_context(|| format!("{flag} must be UTF-8"))?.into())
}

/// Root sets a node up for a service's user: the data becomes that user's, and the config stays
/// root's and becomes readable to that user's group.
fn hand_over(config_path: &Path, config: &Config) -> std::io::Result<()> {
    let (folder, owner) = (&config.data_dir, config.data_dir.metadata()?);
    if config_path.metadata()?.uid() != 0 || owner.uid() == 0 {
        return Ok(());
    }
    let files = [config.key_path(), folder.join(Store::FILE_NAME), folder.join(DataDir::LOCK)];
    files.iter().filter(|it| it.exists()).try_for_each(|it| give_to_owner_of(folder, it))?;
    lchown(config_path, None, Some(owner.gid()))?;
    std::fs::set_permissions(config_path, Permissions::from_mode(0o640))
}

fn list(items: &[impl ToString]) -> Value {
    Vec::from_iter(items.iter().map(ToString::to_string)).into()
}

fn next_steps(path: &Path, config: &Config, member: &str) -> String {
    let run = if path == Path::new(SERVICE_CONFIG) {
        "systemctl enable --now iacp".to_owned()
    } else {
        format!("iacp run -c {}", quoted(&path.to_string_lossy()))
    };
    let flags = match &config.network {
        network if *network == Network::default() => "--key admin.key".to_owned(),
        network => format!("--key admin.key --network {network}"),
    };
    let member = quoted(member);
    let mut text = match &config.admission.roster {
        Some(roster) => format!(
            "Next:\n\
             1. Where the admin key is, list this node in a new roster, with the other members:\n     \
                  iacp roster new roster.pem {flags} {member} ...\n   \
                or in the roster of a running overlay:\n     \
                  iacp roster add roster.pem {flags} {member}\n\
             2. Copy that file to {}\n\
             3. Start the node:\n     {run}\n\
             4. After `roster add`, tell the overlay with `iacp roster push`.\n",
            roster.display()
        ),
        None if config.bootstrap.is_empty() => {
            format!(
                "Next, start the first node of a new open overlay:\n  {run}\n\
                 Once there are others, add some of them to `bootstrap` in its config. Without that,\n\
                 it cannot find its way back once its saved peers have gone.\n"
            )
        }
        None => format!("Next, join the overlay:\n  {run}\n"),
    };
    if config.is_loopback_only() {
        text += "\nThe node listens on loopback only. To serve other hosts, change `listen`.\n";
    } else if !member.contains('@') {
        text += "\nThe node's address is not known here. Others need it: write EID@HOST:PORT.\n";
    }
    text
}
