//! `iacp federation`.

mod init;
mod status;

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::config::{Config, ConfigSource};
use crate::node::admin;
use crate::node::federation::Request;
use crate::output::{Failure, Output};

#[derive(clap::Subcommand)]
pub enum Federation {
    /// Write a certificate and the [federation] section, and print the stanza for partners
    Init(init::Init),
    /// Show each session, its last error and its counts
    Status(ConfigSource),
    /// Apply changed peers, origins and certificates, keeping the sessions that they do not touch
    Reload(ConfigSource),
}

impl Federation {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::Init(init) => init.run(output),
            Self::Status(source) => status::show(&ask(&source.load()?, Request::Status)?, output),
            Self::Reload(source) => reload(source, output),
        }
    }
}

fn reload(source: ConfigSource, output: Output) -> Result<(), Failure> {
    // The node may run in another folder.
    let file = source.file.map(std::path::absolute).transpose().map_err(Failure::usage)?;
    let config = ConfigSource { file, ..source }.load()?;
    let section = config.federation.clone().context("the config has no [federation] section");
    let section = section.map_err(Failure::usage)?;
    iacp_federation::Tls::load(&section).context("federation").map_err(Failure::usage)?;
    let peers = section.peer.len();
    let reloaded: bool = ask(&config, Request::Reload(section.into()))?;
    output.print(
        &json!({ "reloaded": reloaded, "peers": peers }),
        format!("reloaded; peers: {peers}"),
    );
    Ok(())
}

pub fn ask<R: DeserializeOwned>(config: &Config, request: Request) -> anyhow::Result<R> {
    let answer: Result<R, String> =
        admin::ask(&config.data_dir, &admin::Request::Federation(request))?;
    answer.map_err(|cause| anyhow!(cause))
}
