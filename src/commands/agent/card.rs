//! Takes the minimum that discovery needs from an A2A agent card, of version 0.2 to 1.0.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Context;
use iacp_fams::Agent;
use iacp_proto::files;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Card {
    url: Option<String>,
    supported_interfaces: Vec<Interface>,
    additional_interfaces: Vec<Interface>,
    skills: Vec<Skill>,
    security_schemes: Map<String, Value>,
    provider: Option<Provider>,
}

#[derive(Deserialize)]
struct Interface {
    url: String,
}

#[derive(Deserialize)]
struct Skill {
    id: String,
    #[serde(default)]
    tags: Vec<String>,
}

#[derive(Deserialize)]
struct Provider {
    organization: String,
}

/// What `agent` has already comes first.
pub fn fill(agent: &mut Agent, path: &Path) -> anyhow::Result<()> {
    let card: Card = serde_json::from_slice(&files::read(path)?)
        .with_context(|| format!("{} is not an A2A agent card", path.display()))?;
    let interfaces = card.supported_interfaces.into_iter().chain(card.additional_interfaces);
    merge(&mut agent.endpoints, card.url.into_iter().chain(interfaces.map(|it| it.url)));
    merge(
        &mut agent.capabilities,
        card.skills.into_iter().flat_map(|it| [it.id].into_iter().chain(it.tags)),
    );
    merge(&mut agent.authentication, card.security_schemes.into_iter().map(|(name, _)| name));
    agent.provenance = agent.provenance.take().or(card.provider.map(|it| it.organization));
    Ok(())
}

fn merge(list: &mut Vec<String>, more: impl Iterator<Item = String>) {
    let mut seen = HashSet::<_>::from_iter(list.iter().cloned());
    list.extend(more.filter(|item| seen.insert(item.clone())));
}
