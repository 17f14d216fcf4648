//! `iacp supernode`.

mod init;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use iacp_lagrix::{Checker, Keystore, Url, Wallet};
use iacp_proto::files::read_text;
use iacp_proto::lagrix::{Credential, Registry, SuperNodes};
use iacp_proto::{Eid, EidError, Network, Now};
use serde_json::{Value, json};

pub use self::init::{InitFlags, init_steps};
use super::connection::Connection;
use crate::node::lagrix::{SuperNode, check_place};
use crate::node::{Peers, Plan};
use crate::output::{Exit, Failure, Output, headed_table, row, table, timestamp};

const PASSWORD_VARIABLE: &str = "IACP_KEYSTORE_PASSWORD";

#[derive(clap::Subcommand)]
pub enum SuperNodeCommand {
    /// Print a wallet's address and NodeID
    Show {
        /// The wallet's JSON keystore file
        keystore: PathBuf,
        #[command(flatten)]
        password: Password,
    },
    /// Have a wallet name its node's key, in place of any earlier one; uses no network
    Sign {
        /// The wallet's JSON keystore file
        keystore: PathBuf,
        #[command(flatten)]
        password: Password,
        /// The node's key, as `iacp init` or `iacp key show` prints it
        #[arg(long, value_name = "EID")]
        node_key: Eid,
        /// The registry contract
        #[arg(long, value_name = "eip155:CHAIN_ID:0xADDRESS")]
        registry: Registry,
        /// The overlay's name
        #[arg(long, env = "IACP_NETWORK", value_name = "NAME", default_value = "default")]
        network: Network,
        /// Where to write the credential
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Read a super-node's routing record from the 20 nodes closest to it
    Find {
        /// 64 hex digits, with or without 0x
        #[arg(value_parser = node_id)]
        node_id: Eid,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct Password {
    /// A file whose first line is the keystore's password [default: $IACP_KEYSTORE_PASSWORD, or ask]
    #[arg(long, value_name = "FILE", requires = "keystore")]
    password_file: Option<PathBuf>,
}

impl Password {
    pub fn unlock(&self, keystore: &Path) -> anyhow::Result<Wallet> {
        let keystore = Keystore::load(keystore)?;
        Ok(keystore.unlock(self.read()?.as_bytes())?)
    }

    fn read(&self) -> anyhow::Result<String> {
        if let Some(path) = &self.password_file {
            return Ok(read_text(path)?.lines().next().unwrap_or("").to_owned());
        }
        if let Ok(password) = std::env::var(PASSWORD_VARIABLE) {
            return Ok(password);
        }
        ensure!(
            std::io::stdin().is_terminal(),
            "the keystore needs its password: give --password-file, or set {PASSWORD_VARIABLE}"
        );
        rpassword::prompt_password("Keystore password: ").context("cannot read the password")
    }
}

/// Signs and saves a credential that outranks the one in `file`, even if the clock has gone back.
pub fn write_credential(
    wallet: &Wallet,
    network: &Network,
    registry: Registry,
    node_key: Eid,
    file: &Path,
) -> anyhow::Result<SuperNode> {
    let earlier = Credential::load_all(file).unwrap_or_default();
    let serial =
        earlier.iter().map(|it| it.serial.saturating_add(1)).fold(Now::read().unix_ms, u64::max);
    let credential = wallet.sign(network, registry, node_key, serial);
    Credential::save_all(&[credential], file)?;
    Ok((&credential).into())
}

pub fn rows(node: &SuperNode) -> [[String; 2]; 4] {
    [
        row!["node id", node.node_id],
        row!["wallet", node.wallet],
        row!["node key", node.node_key],
        row!["registry", node.registry],
    ]
}

impl SuperNodeCommand {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::Show { keystore, password } => {
                let wallet = password.unlock(&keystore).map_err(Failure::usage)?;
                let (node_id, address) = (wallet.key().node_id(), wallet.address().to_string());
                let text = table([row!["node id", node_id], row!["wallet", address]]);
                output.print(&json!({ "node_id": node_id, "wallet": address }), text);
            }
            Self::Sign { keystore, password, node_key, registry, network, output: file } => {
                if node_key.exchange_key().is_none() {
                    return Err(Failure::usage(format!("--node-key {node_key} is no Ed25519 key")));
                }
                let wallet = password.unlock(&keystore).map_err(Failure::usage)?;
                let node = write_credential(&wallet, &network, registry, node_key, &file)?;
                output.print(&node, table(rows(&node)));
            }
            Self::Find { node_id, connection } => {
                let Some((record, replicas)) =
                    connection.connect(None)?.find_super_node(node_id)?
                else {
                    let cause = format!("no super-node {node_id} has a routing record");
                    return Err(Failure::new(Exit::Absent, cause));
                };
                let (node, expires) =
                    (SuperNode::from(&record.credential), timestamp(record.expires_ms));
                let mut fields = json!(node);
                fields["address"] = json!(record.address);
                fields["expires"] = json!(expires.to_string());
                fields["replicas"] = json!(replicas);
                let more = [
                    row!["address", record.address],
                    row!["expires", expires],
                    row!["replicas", replicas],
                ];
                output.print(&fields, table(rows(&node).into_iter().chain(more)));
            }
        }
        Ok(())
    }
}

/// What `iacp check` has to say about the node's place, as JSON and as text. An outage is no fault
/// of the config, and does not keep a node from starting.
pub fn check(plan: &Plan) -> Result<(Value, String), Failure> {
    let Some((evm, own)) = plan.config.admission.evm.as_ref().zip(plan.credential()) else {
        return Ok(Default::default());
    };
    let outage = check_place(evm, &own).map_err(Failure::usage)?.map(|error| error.to_string());
    let node = SuperNode::from(&own);
    let mut fields = json!(node);
    fields["active"] = json!(outage.is_none().then_some(true));
    fields["chain_error"] = json!(outage);
    let place = outage.map_or("active".into(), |error| format!("UNKNOWN: {error}"));
    Ok((fields, table(rows(&node).into_iter().chain([row!["place", place]]))))
}

pub fn peer_table(peers: &Peers) -> String {
    let rows = peers.contacts.iter().map(|contact| {
        let node = peers.super_nodes.iter().find(|node| node.node_id == contact.eid);
        row![contact.eid, node.map_or("-", |it| &it.wallet), contact.address, contact.generation]
    });
    headed_table(["node id", "wallet", "address", "generation"], rows)
}

/// A registry that a thread of this process reads from the chain, for as long as it is held.
pub fn read_registry(network: &Network, registry: Registry, rpc_url: Url) -> Arc<SuperNodes> {
    let book = SuperNodes::new(network.clone(), registry, None);
    let checker = Checker::new(&iacp_lagrix::Config::new(registry, rpc_url), book.clone());
    let checker = checker.expect("only a CA file can be at fault, and there is none");
    std::thread::spawn(|| {
        checker.run(|outage| outage.into_iter().for_each(|error| eprintln!("iacp: {error}")))
    });
    book
}

fn node_id(text: &str) -> Result<Eid, EidError> {
    text.trim().trim_start_matches("0x").parse()
}
