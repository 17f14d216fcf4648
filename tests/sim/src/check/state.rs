//! What the nodes hold, seen from outside.

use std::collections::BTreeMap;
use std::net::IpAddr;

use iacp_proto::record::Versions;
use iacp_proto::{DEFAULT_REPLICAS, Eid, Placement, Roster};

use super::{History, Rule, Verdict};
use crate::world::World;

/// Each key is on the closest running members and on no other, so a member that is down has a
/// stand-in. All of them vouch, and agree on a record no older than the last acknowledged one.
pub fn converged(world: &World, history: &History, roster: Option<&Roster>) -> Verdict {
    let is_member = |eid: &Eid| roster.is_none_or(|roster| roster.member(eid).is_some());
    let members = world.running().into_iter().map(|index| (index, &world.nodes[index]));
    let members: Vec<_> = members.filter(|(_, node)| is_member(&node.eid)).collect();
    for (index, node) in &members {
        let version = node.view().map_or(0, |view| view.membership.version());
        Rule::Converges.require(version == roster.map_or(0, Roster::version), || {
            format!("node {index} is still at roster version {version}")
        })?;
        Rule::Converges.require(node.is_caught_up(), || format!("node {index} is catching up"))?;
        let is_signed = |row| Versions::decode(row).is_ok_and(|held| history.are_signed(&held));
        Rule::Authentic
            .require(node.disk.rows().all(is_signed), || format!("node {index} holds a forgery"))?;
    }
    let ids = members.iter().map(|(_, node)| (node.eid.key(), node.eid));
    let holders = Placement::new(ids, DEFAULT_REPLICAS);
    for (eid, acknowledged) in history.agents() {
        let key = eid.key();
        let held: Vec<_> = members.iter().map(|(_, node)| node.held(&key)).collect();
        let best = held.iter().flatten().max_by_key(|versions| versions.generation());
        Rule::Durable.require(best.and_then(Versions::generation) >= acknowledged, || {
            format!("no member holds generation {acknowledged:?} of {eid:.8}")
        })?;
        for ((index, node), held) in members.iter().zip(&held) {
            let due = best.filter(|_| holders.is_replica(&node.eid, &key));
            Rule::Converges.require(held.as_ref() == due, || {
                let [held, due] = [held.as_ref(), due].map(|of| of.and_then(Versions::generation));
                format!("node {index} holds {held:?} of {eid:.8}, and should hold {due:?}")
            })?;
        }
    }
    history.contest.converged(&members, &holders)?;
    history.conduct.converged(&members, &holders, roster.is_some(), world)
}

/// For an open overlay.
pub fn subnets_are_limited(world: &World) -> Verdict {
    let routing = world.settings.routing;
    for (index, node) in world.nodes.iter().enumerate() {
        let Some(view) = node.view() else { continue };
        let mut depths = BTreeMap::<_, Vec<_>>::new();
        for contact in view.contacts.all() {
            let IpAddr::V6(ip) = contact.address.ip() else { continue };
            let depth = node.eid.key().shared_prefix(&contact.eid.key());
            depths.entry(ip.to_bits() >> 80).or_default().push(depth);
        }
        for mut depths in depths.into_values() {
            depths.sort_unstable();
            let fits = depths.len() <= routing.subnet_per_table
                && depths.chunk_by(PartialEq::eq).all(|run| run.len() <= routing.subnet_per_bucket);
            Rule::Wary.require(fits, || format!("node {index} has one subnet at {depths:?}"))?;
        }
    }
    Ok(())
}
