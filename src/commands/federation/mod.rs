//! `iacp federation`.

mod init;
mod status;

use serde::de::DeserializeOwned;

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
}

impl Federation {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::Init(init) => init.run(output),
            Self::Status(source) => status::show(&ask(&source.load()?, Request::Status)?, output),
        }
    }
}

pub fn ask<R: DeserializeOwned>(config: &Config, request: Request) -> anyhow::Result<R> {
    admin::try_ask(&config.data_dir, &admin::Request::Federation(request))
}
