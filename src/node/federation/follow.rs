//! Tells the gateway what the overlay says about the agents that are tied to an EID.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use iacp_client::{Eid, Resolution, Subject, Subscription, Update, Watcher};
use iacp_fams::Whereabouts;
use iacp_federation::Handle;

struct Followed {
    _subscription: Subscription,
    /// What is confirmed, or since when and why nothing is.
    latest: Option<Result<Whereabouts, (Instant, String)>>,
}

/// Ends when the gateway has stopped. Agents that are new there are taken up within `interval`.
///
/// Silence is not "revoked", so an agent stays as it was. Nor is it "not revoked", so after
/// `patience` without a confirmed answer the gateway stops vouching for it.
pub(super) fn for_ever(
    gateway: &Handle,
    watcher: &Watcher,
    interval: Duration,
    patience: Duration,
) -> anyhow::Result<()> {
    let ((sender, updates), mut keys) = (mpsc::channel(), HashMap::<Eid, Followed>::new());
    loop {
        let agents = gateway.followed()?;
        let wanted: HashSet<_> = agents.iter().map(|(_, eid)| *eid).collect();
        keys.retain(|eid, _| wanted.contains(eid));
        for eid in Vec::from_iter(wanted.into_iter().filter(|eid| !keys.contains_key(eid))) {
            let sender = sender.clone();
            let tell = move |update: &Update| _ = sender.send((eid, update.clone()));
            match watcher.watch(Subject::Agent(eid), false, tell) {
                Ok(it) => _ = keys.insert(eid, Followed { _subscription: it, latest: None }),
                Err(error) => tracing::warn!("the agent {eid} is not announced: {error}"),
            }
        }
        let first = updates.recv_timeout(interval);
        for (eid, update) in first.into_iter().chain(updates.try_iter()) {
            keys.entry(eid).and_modify(|followed| {
                followed.latest = match update {
                    Ok(answer) => answer.agent().map(whereabouts).map(Ok),
                    Err(error) => Some(Err((Instant::now(), error.to_string()))),
                }
            });
        }
        let news =
            agents.into_iter().filter_map(|(id, eid)| match keys.get(&eid)?.latest.clone()? {
                Ok(whereabouts) => Some((id, eid, whereabouts)),
                Err((since, why)) => {
                    (since.elapsed() > patience).then_some((id, eid, Whereabouts::Gone(why)))
                }
            });
        gateway.locate(news.collect())?;
    }
}

fn whereabouts(Resolution { record, standing, .. }: &Resolution) -> Whereabouts {
    let Some(content) = record.as_ref().map(|record| record.content()) else {
        return Whereabouts::Gone(format!(
            "its key is {standing}, and has no record to be trusted"
        ));
    };
    let locator = content.locator.map(|address| format!("iacp://{address}"));
    Whereabouts::At(content.endpoints.into_iter().chain(locator).collect())
}
