//! `iacp agent`: the local agents, and the federated directory.

mod card;

use std::path::PathBuf;

use iacp_client::Eid;
use iacp_fams::{Agent, Listing, Page, Query};
use serde_json::json;

use super::federation::ask;
use crate::config::ConfigSource;
use crate::node::federation::Request;
use crate::output::{Exit, Failure, Output, headed_table, row};

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Add or replace a local agent. Each peer's `export` says who sees it
    Add(Box<Add>),
    /// Withdraw a local agent
    Remove {
        /// The name that it was added under
        id: String,
        #[command(flatten)]
        source: ConfigSource,
    },
    /// Search the federated directory
    List(List),
}

#[derive(clap::Args)]
pub struct Add {
    /// The agent's name in the federation, such as urn:example:translator
    id: String,
    /// Where partners reach it; repeatable
    #[arg(long = "endpoint", value_name = "URI", required_unless_present_any = ["card", "eid"])]
    endpoints: Vec<String>,
    /// What it can do; repeatable
    #[arg(long = "capability", value_name = "LABEL")]
    capabilities: Vec<String>,
    /// What kind of entity it is
    #[arg(long = "type", value_name = "TYPE", default_value = "agent")]
    kind: String,
    /// Take endpoints, capabilities, authentication and provenance from an A2A agent card
    #[arg(long, value_name = "FILE")]
    card: Option<PathBuf>,
    /// Follow this key in the overlay: export its endpoints, and withdraw it when it is revoked or slashed
    #[arg(long, value_name = "EID")]
    eid: Option<Eid>,
    /// Let peers pass the record on
    #[arg(long)]
    relay: bool,
    /// An authentication scheme that it supports; repeatable
    #[arg(long = "auth", value_name = "SCHEME")]
    authentication: Vec<String>,
    /// Where its certificate or attestation is
    #[arg(long, value_name = "URI")]
    trust_reference: Option<String>,
    /// Who answers for it
    #[arg(long, value_name = "TEXT")]
    provenance: Option<String>,
    /// Where its full card is served
    #[arg(long, value_name = "HTTPS_URI")]
    card_uri: Option<String>,
    #[command(flatten)]
    source: ConfigSource,
}

#[derive(clap::Args)]
pub struct List {
    /// Only agents with this capability; repeat it to require several
    #[arg(long = "capability", value_name = "LABEL")]
    capabilities: Vec<String>,
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only the agents of this gateway
    #[arg(long, value_name = "GATEWAY_ID")]
    origin: Option<String>,
    #[command(flatten)]
    source: ConfigSource,
}

impl AgentCommand {
    pub fn run(self, output: Output) -> Result<(), Failure> {
        match self {
            Self::Add(add) => add.run(output),
            Self::List(list) => list.run(output),
            Self::Remove { id, source } => {
                if !ask::<bool>(&source.load()?, Request::Remove(id.clone()))? {
                    return Err(Failure::new(
                        Exit::Absent,
                        format!("there is no local agent {id:?}"),
                    ));
                }
                output.print(&json!({ "id": id, "removed": true }), format!("removed {id}"));
                Ok(())
            }
        }
    }
}

impl Add {
    fn run(self, output: Output) -> Result<(), Failure> {
        let mut agent = Agent {
            id: self.id.clone(),
            kind: self.kind,
            endpoints: self.endpoints,
            capabilities: self.capabilities,
            authentication: self.authentication,
            trust_reference: self.trust_reference,
            provenance: self.provenance,
            card_uri: self.card_uri,
            relay: self.relay,
            eid: self.eid,
        };
        self.card
            .iter()
            .try_for_each(|path| card::fill(&mut agent, path))
            .map_err(Failure::usage)?;
        let config = self.source.load()?;
        let internal = config.federation.as_ref().map_or(&[][..], |it| &it.internal_domains);
        agent.check(internal).map_err(Failure::usage)?;
        let redacted: Vec<String> = ask(&config, Request::Add(agent.into()))?;
        let notes: String =
            redacted.iter().map(|it| format!("\nprivate, so not exported: {it}")).collect();
        output.print(
            &json!({ "id": self.id, "redacted": redacted }),
            format!("added {}{notes}", self.id),
        );
        Ok(())
    }
}

impl List {
    fn run(self, output: Output) -> Result<(), Failure> {
        let Self { capabilities, kind, origin, source } = self;
        let (config, query) = (source.load()?, Query { capabilities, kind, origin, from: 0 });
        let (mut agents, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let page: Page = ask(&config, Request::Search(Query { from, ..query.clone() }))?;
            agents.extend(page.agents);
            next = page.next;
        }
        agents.sort_by(|a, b| (&a.origin, &a.agent.id).cmp(&(&b.origin, &b.agent.id)));
        let rows = agents.iter().map(|Listing { agent, origin, .. }| {
            let cells = row![
                agent.id,
                origin,
                agent.kind,
                agent.capabilities.join(","),
                agent.endpoints.join(" ")
            ];
            // Partners wrote these, and must not command the terminal.
            cells.map(|cell| cell.replace(char::is_control, "\u{fffd}"))
        });
        let text = headed_table(["id", "origin", "type", "capabilities", "endpoints"], rows);
        output.print(&Agents { agents }, text);
        Ok(())
    }
}

#[derive(serde::Serialize)]
struct Agents {
    agents: Vec<Listing>,
}
