//! `iacp key`.

use std::path::PathBuf;

use iacp_client::Identity;
use serde_json::json;

use super::connection::load_key;
use crate::output::{Failure, Output};

#[derive(clap::Subcommand)]
pub enum Key {
    /// Write a new private key, and print its EID
    New {
        /// Where to write it; a file that exists is never overwritten
        file: PathBuf,
        /// Make a key worth this many bits, for a node of an open overlay; each bit doubles the time
        #[arg(long, value_name = "BITS", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=32))]
        work: u8,
    },
    /// Print the EID of a private key
    Show {
        /// The private key
        file: PathBuf,
    },
}

impl Key {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let identity = match self {
            Self::New { file, work } => {
                let identity = Identity::generate_worth(work, &mut rand::rng());
                identity.save(file).map_err(Failure::failed)?;
                identity
            }
            Self::Show { file } => load_key(&file)?,
        };
        output.print(&json!({ "eid": identity.eid() }), identity.eid());
        Ok(())
    }
}
