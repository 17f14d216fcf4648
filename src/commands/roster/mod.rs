//! `iacp roster`.

mod edit;
mod member;
mod push;
mod report;

use std::path::PathBuf;

use iacp_proto::{Network, Roster};

use crate::output::{Failure, Output};

#[derive(clap::Subcommand)]
pub enum RosterCommand {
    /// Sign the first version of a roster
    New(edit::New),
    /// Sign a version that adds a member, changes its addresses, or adds a publisher
    Add(edit::Add),
    /// Sign a version without a member or a publisher
    Remove(edit::Remove),
    /// Print a roster's members, publishers and history
    Show(RosterFile),
    /// Hand the versions that it lacks to a running overlay; needs no key
    Push(push::Push),
}

#[derive(clap::Args)]
pub struct RosterFile {
    /// The roster, with all its versions
    file: PathBuf,
    /// The overlay's name, which all its nodes and clients share
    #[arg(long, env = "IACP_NETWORK", value_name = "NAME", default_value = "default")]
    network: Network,
}

impl RosterFile {
    /// Oldest first.
    fn load(&self) -> Result<Vec<Roster>, Failure> {
        Roster::load_versions(&self.file, &self.network).map_err(Failure::usage)
    }
}

impl RosterCommand {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::New(new) => new.run(output),
            Self::Add(add) => add.run(output),
            Self::Remove(remove) => remove.run(output),
            Self::Show(file) => file.load().map(|versions| report::show(&versions, output)),
            Self::Push(push) => push.run(output),
        }
    }
}
