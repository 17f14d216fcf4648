//! The part of `iacp init` that is about `--admission evm`.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use iacp_lagrix::{Url, Wallet};
use iacp_proto::Eid;
use iacp_proto::lagrix::Registry;

use super::Password;
use crate::config::Config;
use crate::node::lagrix::sign_command;
use crate::output::quoted;

#[derive(clap::Args)]
pub struct InitFlags {
    /// With --admission evm, the registry contract
    #[arg(long, value_name = "eip155:CHAIN_ID:0xADDRESS")]
    registry: Option<Registry>,
    /// With --admission evm, the Ethereum JSON-RPC endpoint from which it is read
    #[arg(long, value_name = "URL")]
    chain_rpc: Option<Url>,
    /// With --admission evm, the wallet that signs the node's key now; the node never reads it
    #[arg(long, value_name = "FILE")]
    keystore: Option<PathBuf>,
    #[command(flatten)]
    password: Password,
}

impl InitFlags {
    pub fn unlock(&self) -> anyhow::Result<Option<Wallet>> {
        self.keystore.as_deref().map(|keystore| self.password.unlock(keystore)).transpose()
    }

    /// What goes under `[admission]`, if the mode is `evm`.
    pub fn config_text(&self, is_evm: bool) -> anyhow::Result<Option<String>> {
        if !is_evm {
            ensure!(
                self.registry.is_none() && self.chain_rpc.is_none() && self.keystore.is_none(),
                "--registry, --chain-rpc and --keystore need --admission evm"
            );
            return Ok(None);
        }
        let Some((registry, url)) = self.registry.zip(self.chain_rpc.as_ref()) else {
            bail!("--admission evm needs --registry and --chain-rpc");
        };
        Ok(Some(format!(
            "# Only the wallets that the registry contract calls active are nodes.\n\
             mode = \"evm\"\n\n\
             [admission.evm]\n\
             registry = \"{registry}\"\n\
             # Logs and `iacp status` show only its host, so it may hold an API key.\n\
             rpc_url = {}\n\
             # The wallet's signature on this node's key, from `iacp supernode sign`.\n\
             credential = \"credential.pem\"",
            toml::Value::from(url.reveal())
        )))
    }
}

/// What comes before `iacp run`. `node_id` is known if the wallet has signed.
pub fn init_steps(path: &Path, config: &Config, node_key: Eid, node_id: Option<Eid>) -> String {
    let Some(evm) = &config.admission.evm else { return String::new() };
    let sign = match node_id {
        Some(_) => String::new(),
        None => format!(
            "Where the wallet is, sign this node's key, and copy the file here:\n  {}\n",
            sign_command(config, evm, &node_key.to_string())
        ),
    };
    format!(
        "{sign}The wallet must be registered in {}. This says whether it is:\n  iacp check -c {}\n",
        evm.registry,
        quoted(&path.to_string_lossy())
    )
}
