//! Gives the verify threads their rules for Meshline routes, if the config has that section.

use std::sync::Arc;

use anyhow::Context;
use iacp_control::RouteRules;
use iacp_neo::{Config, ListedRelays, RegisteredRelays};
use iacp_proto::routes::Relays;

use super::crew::Crew;
use crate::cores::CpuList;

enum Source {
    Registry(Arc<RegisteredRelays>),
    Files(Arc<ListedRelays>),
}

/// Reads files, and contacts nobody.
fn load(config: &Config) -> anyhow::Result<Source> {
    Ok(match &config.rpc_url {
        Some(url) => {
            Source::Registry(RegisteredRelays::new(config, url).context("meshline.ca_file")?.into())
        }
        None => Source::Files(ListedRelays::load(config).context("meshline.descriptors")?.into()),
    })
}

pub fn check(config: Option<&Config>) -> anyhow::Result<()> {
    config.into_iter().try_for_each(|config| load(config).map(drop))
}

pub fn start(
    crew: &mut Crew,
    config: Option<&Config>,
    cpus: &CpuList,
) -> anyhow::Result<Option<Arc<RouteRules>>> {
    let Some(config) = config else { return Ok(None) };
    let relays: Arc<dyn Relays> = match load(config)? {
        Source::Registry(relays) => {
            let reader = relays.clone();
            crew.detach("meshline", cpus, move || reader.read_for_ever())?;
            for index in 0..RegisteredRelays::FETCHERS {
                let fetcher = relays.clone();
                crew.detach(&format!("descriptors-{index}"), cpus, move || {
                    fetcher.fetch_for_ever()
                })?;
            }
            relays
        }
        Source::Files(relays) => {
            let reader = relays.clone();
            crew.detach("meshline", cpus, move || reader.read_for_ever())?;
            relays
        }
    };
    let wants_passes = config.rpc_url.is_some();
    Ok(Some(Arc::new(RouteRules::new(config.context, config.clock_skew, relays, wants_passes))))
}
