//! Tells the gateway what the overlay says about the agents that are tied to an EID.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use iacp_client::{Client, Config, Eid, Resolution};
use iacp_fams::Whereabouts;
use iacp_federation::Handle;

/// Ends when the gateway has stopped.
///
/// Silence is not "revoked", so an agent stays as it was. Nor is it "not revoked", so after
/// `patience` without a confirmed answer the gateway stops vouching for it.
pub(super) fn for_ever(
    gateway: &Handle,
    config: &Config,
    interval: Duration,
    patience: Duration,
) -> anyhow::Result<()> {
    let (mut client, mut confirmed) = (None, HashMap::<Eid, Instant>::new());
    loop {
        let followed = gateway.followed()?;
        let answers = resolve(&mut client, config, followed.iter().map(|(_, eid)| *eid).collect());
        let (before, mut news) = (std::mem::take(&mut confirmed), Vec::new());
        for ((id, eid), answer) in followed.into_iter().zip(answers) {
            let since =
                before.get(&eid).filter(|_| answer.is_err()).copied().unwrap_or_else(Instant::now);
            confirmed.insert(eid, since);
            match answer {
                Ok(whereabouts) => news.push((id, eid, whereabouts)),
                Err(why) if since.elapsed() > patience => {
                    news.push((id, eid, Whereabouts::Gone(why)))
                }
                Err(_) => {}
            }
        }
        gateway.locate(news)?;
        std::thread::sleep(interval);
    }
}

fn resolve(
    client: &mut Option<Client>,
    config: &Config,
    eids: Vec<Eid>,
) -> Vec<Result<Whereabouts, String>> {
    if eids.is_empty() {
        return Vec::new();
    }
    match client.take().map_or_else(|| Client::connect(config.clone()), Ok) {
        Err(error) => vec![Err(error.to_string()); eids.len()],
        Ok(connected) => {
            let answers = client.insert(connected).resolve_all(eids);
            answers.map(|it| it.map(whereabouts).map_err(|error| error.to_string())).collect()
        }
    }
}

fn whereabouts(Resolution { record, standing, .. }: Resolution) -> Whereabouts {
    let Some(content) = record.map(|record| record.content()) else {
        return Whereabouts::Gone(format!(
            "its key is {standing}, and has no record to be trusted"
        ));
    };
    let locator = content.locator.map(|address| format!("iacp://{address}"));
    Whereabouts::At(content.endpoints.into_iter().chain(locator).collect())
}
