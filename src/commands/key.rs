//! `iacp key`.

use std::path::PathBuf;

use iacp_client::Identity;
use serde_json::json;

use crate::output::{Exit, Failure, Output};

#[derive(clap::Subcommand)]
pub enum Key {
    /// Write a new private key, and print its EID
    New { file: PathBuf },
    /// Print the EID of a private key
    Show { file: PathBuf },
}

impl Key {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let identity = match self {
            Self::New { file } => {
                let identity = Identity::generate();
                identity.save(file).map_err(|error| Failure::new(Exit::Failed, error))?;
                identity
            }
            Self::Show { file } => Identity::load(file).map_err(Failure::usage)?,
        };
        output.print(&json!({ "eid": identity.eid() }), identity.eid());
        Ok(())
    }
}
