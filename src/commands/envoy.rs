//! `iacp envoy`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use iacp_client::{Eid, Subject, Watcher};
use iacp_xds::{Config, Server, Tunnel};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::connection::{Connection, load_key};
use crate::logging::{self, LogConfig};
use crate::output::{Failure, Output};

#[derive(clap::Subcommand)]
pub enum Envoy {
    /// Watch agents, and serve their addresses and pins to a local Envoy over xDS
    Serve(Box<Serve>),
    /// Write a TLS certificate for an agent's key, and print its pin
    Certificate {
        /// The agent's private key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// Where to write it; only another certificate is overwritten
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Print the pin of a key, for Envoy's verify_certificate_spki
    Pin {
        /// The key, as 64 hex digits
        eid: Eid,
    },
}

#[derive(clap::Args)]
pub struct Serve {
    /// Each becomes a cluster of that name
    #[arg(value_name = "EID|NAME", required_unless_present = "tunnel")]
    agents: Vec<Subject>,
    /// Have Envoy take plain TCP at this address for one agent; repeat it for more
    #[arg(long, value_name = "IP:PORT=AGENT")]
    tunnel: Vec<Tunnel>,
    /// The PEM certificate that Envoy shows to agents, at the path where Envoy finds it
    #[arg(long, value_name = "FILE")]
    certificate: PathBuf,
    /// Its private key, at the path where Envoy finds it
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Where Envoy reaches this server, which speaks no TLS and lets anyone in
    #[arg(long, value_name = "IP:PORT", default_value_t = Config::default_listen())]
    listen: SocketAddr,
    #[command(flatten)]
    connection: Connection,
}

impl Envoy {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        let eid = match self {
            Self::Serve(serve) => return serve.run(output),
            Self::Pin { eid } => eid,
            Self::Certificate { key, output: file } => {
                let agent = load_key(&key)?;
                iacp_proto::files::save_certificate(&file, &iacp_xds::certificate(&agent)?)
                    .map_err(Failure::failed)?;
                agent.eid()
            }
        };
        let pin = iacp_xds::pin(eid);
        output.print(&json!({ "eid": eid, "pin": pin }), &pin);
        Ok(())
    }
}

impl Serve {
    fn run(self, output: Output) -> Result<(), Failure> {
        let Self { agents, tunnel: tunnels, certificate, key, listen, connection } = self;
        let mut config = Config { listen, certificate, key, agents, tunnels };
        config.settle(Path::new(""));
        config.validate().map_err(Failure::usage)?;
        logging::start(LogConfig::default(), None)?;
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot catch signals")?;
        let server = Server::bind(&config, &Watcher::start(connection.config(None))?)?;
        let (listen, agents) = (server.address(), config.subjects().len());
        output.print(
            &json!({ "ready": true, "listen": listen, "agents": agents }),
            format!("ready: xDS on {listen}; agents: {agents}"),
        );
        let waiting = signals.handle();
        let serving = std::thread::spawn(move || {
            let result = server.run();
            waiting.close();
            result
        });
        match signals.forever().next() {
            Some(_) => Ok(()),
            None => Ok(serving.join().expect("it has returned")?),
        }
    }
}
