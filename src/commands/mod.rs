//! One module for each group of commands.

mod agent;
mod backup;
mod bench;
mod call;
mod connection;
mod dev;
mod doctor;
mod envoy;
mod federation;
mod init;
mod inspect;
mod key;
mod ledger;
mod manual;
mod migrate;
mod name;
mod publish;
mod reload;
mod resolve;
mod roster;
mod route;
mod run;
mod status;
mod supernode;
mod top;
mod trust;

pub use self::publish::stored_json;
pub use self::resolve::write_answer;
pub use self::trust::filed_json;
use crate::config::ConfigSource;
use crate::output::{Failure, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a local overlay of real node processes
    Dev(dev::Dev),
    /// Write a key and a config for a node on this host
    Init(init::Init),
    /// Keep the signed list of an overlay's nodes, and hand it to them
    #[command(subcommand)]
    Roster(roster::RosterCommand),
    /// Tie a node to an Ethereum wallet, for an overlay that admits by a Lagrix registry
    #[command(subcommand)]
    Supernode(supernode::SuperNodeCommand),
    /// Run one node
    Run(run::Run),
    /// Validate a config and print its core map
    Check(ConfigSource),
    /// Check this host against a config, and print the command that mends each finding
    Doctor(doctor::Doctor),
    /// Show a running node's state, threads and counters
    Status(status::Status),
    /// Apply changed limits, peers, policy and certificates to a running node, as SIGHUP does
    Reload(ConfigSource),
    /// Write a running node's key and stores to one file
    Backup(backup::Backup),
    /// Fill a stopped node's data directory from a backup
    Restore(backup::Restore),
    /// Show a running node's cores, packets, drops and queues, live
    Top(top::Top),
    /// List a running node's routing table
    Peers(ConfigSource),
    /// List a running node's partitions, and the evidence that they held up
    Conflicts(ConfigSource),
    /// Make or show an identity
    #[command(subcommand)]
    Key(key::Key),
    /// Tell the directory where an agent is
    Publish(publish::Publish),
    /// Sign a record without any network, for `publish --record`
    Sign(publish::Sign),
    /// Take an agent's locator away and keep its identity
    Unpublish(publish::Unpublish),
    /// Ask where an agent is and whether it can be trusted
    Resolve(resolve::Resolve),
    /// Open a session with an agent, send one message and print the answer
    Call(call::Call),
    /// Move a live agent to another node
    #[command(subcommand)]
    Migrate(migrate::Migrate),
    /// End a key for good, or sign a certificate that will
    Revoke(trust::Revoke),
    /// Take a revocation back, within the hour, with the successor's key
    Unrevoke(trust::Unrevoke),
    /// Prove that a key has signed two different records for one generation
    Accuse(trust::Accuse),
    /// Show the evidence about a key, with its votes
    Ledger(ledger::Ledger),
    /// Register, delegate and bind names such as org.example.shop.till
    #[command(subcommand)]
    Name(name::NameCommand),
    /// Sign, publish and resolve Meshline account routes
    #[command(subcommand)]
    Route(route::RouteCommand),
    /// Peer with other organisations' gateways
    #[command(subcommand)]
    Federation(federation::Federation),
    /// Offer agents to the federation, and find its agents
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// Hand agents to a local Envoy, which reaches them over pinned mutual TLS
    #[command(subcommand)]
    Envoy(envoy::Envoy),
    /// Measure a node's rate and latency
    Bench(bench::Bench),
    /// Print a completion script for a shell
    Completions(manual::Completions),
    /// Write a manual page for each command
    ManPages(manual::ManPages),
    #[command(hide = true)]
    BenchNode(run::Run),
}

impl Command {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::Dev(dev) => dev.run(output),
            Self::Init(init) => init.run(output),
            Self::Roster(roster) => roster.run(output),
            Self::Supernode(command) => command.run(output),
            Self::Run(run) => run.run(output),
            Self::Check(source) => inspect::check(&source, output),
            Self::Doctor(doctor) => doctor.run(output),
            Self::Status(status) => status.run(output),
            Self::Reload(source) => reload::run(&source, output),
            Self::Backup(backup) => backup.run(output),
            Self::Restore(restore) => restore.run(output),
            Self::Peers(source) => inspect::peers(&source, output),
            Self::Conflicts(source) => inspect::conflicts(&source, output),
            Self::Revoke(revoke) => revoke.run(output),
            Self::Unrevoke(unrevoke) => unrevoke.run(output),
            Self::Accuse(accuse) => accuse.run(output),
            Self::Ledger(ledger) => ledger.run(output),
            Self::Route(route) => route.run(output),
            Self::Name(name) => name.run(output),
            Self::Federation(federation) => federation.run(output),
            Self::Agent(agent) => agent.run(output),
            Self::Envoy(envoy) => envoy.run(output),
            Self::Top(top) => top.run(output),
            Self::Key(key) => key.run(output),
            Self::Publish(publish) => publish.run(output),
            Self::Sign(sign) => sign.run(output),
            Self::Unpublish(unpublish) => unpublish.run(output),
            Self::Resolve(resolve) => resolve.run(output),
            Self::Call(call) => call.run(output),
            Self::Migrate(migrate) => migrate.run(output),
            Self::Bench(bench) => bench.run(output),
            Self::Completions(completions) => completions.run(output),
            Self::ManPages(pages) => pages.run(output),
            Self::BenchNode(run) => bench::serve_filled(&run, output),
        }
    }
}
