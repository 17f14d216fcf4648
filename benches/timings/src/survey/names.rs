//! Claiming a root, binding names under it, and resolving them.

use anyhow::{Result, bail};
use iacp_client::{GrantDraft, Name, NameResolution, Target};

use super::floor::ENDORSEMENTS;
use super::web::Web;
use super::{Stage, word};
use crate::timed;

/// Of a quorum of seven.
const DECIDING_VOTES: f64 = 5.0;
/// A binding, and a root with its decision.
const BINDING_SIGNATURES: f64 = 1.0 + ENDORSEMENTS;
const ROOT_SIGNATURES: f64 = 1.0 + DECIDING_VOTES;

pub fn survey(stage: &mut Stage) -> Result<()> {
    let (floor, owner, root) = (stage.floor, stage.new_key()?, word(20));
    // Each member reads, then signs, keeps and checks a proposal, two votes and its lock.
    let step = floor.round + floor.sign + floor.check(DECIDING_VOTES);
    let decide = floor.on_replicas(floor.round + 4.0 * step) + 5.0 * floor.commit;
    stage.one_by_one(["register a root, less its work", "library"], decide, |stage| {
        let name = word(20).parse()?;
        timed(|| Ok(stage.client.register(&owner, name, |_| {}).map(drop)?))
    })?;
    stage.client.register(&owner, root.parse()?, |_| {})?;
    let names = bind(stage, &owner, &root)?;
    resolve(stage, &names)
}

fn bind(stage: &mut Stage, owner: &iacp_client::Identity, root: &str) -> Result<Vec<Name>> {
    let (floor, count, mut names) = (stage.floor, 100 * stage.scale, Vec::new());
    let draft = |stage: &Stage| {
        anyhow::Ok(GrantDraft::binding(
            format!("{root}.{}", word(30)).parse()?,
            Some(stage.any_agent()),
        ))
    };
    // Each replica reads the name's page, endorses the grant, and checks the endorsements.
    let on_each = floor.streamed_round() * floor.cores
        + floor.sign
        + BINDING_SIGNATURES * floor.verify_same_signer;
    let each = floor.on_replicas(on_each)
        + 3.0 * floor.streamed_round()
        + (floor.sign + ENDORSEMENTS * floor.verify_same_signer) / floor.cores;
    stage.in_bulk(["bind", "library"], count, each, |stage| {
        let drafts = (0..count).map(|_| draft(stage)).collect::<Result<Vec<_>>>()?;
        names.extend(drafts.iter().map(|draft| draft.name.clone()));
        timed(|| {
            stage.client.grant_all(owner, &drafts).into_iter().try_for_each(|it| Ok(it.map(drop)?))
        })
    })?;
    // The pages are read first, and then the keys on them.
    let chain = 2.0 * floor.round;
    let endorse = floor.on_replicas(floor.verify + chain + floor.sign) + floor.read(ENDORSEMENTS);
    let post = floor.on_replicas(floor.check(ENDORSEMENTS)) + floor.commit;
    let one = chain + floor.flush + floor.sign + endorse + post;
    stage.one_by_one(["bind", "library"], one, |stage| {
        let draft = draft(stage)?;
        timed(|| Ok(stage.client.grant(owner, draft).map(drop)?))
    })?;
    let command = floor.connected_process(true) + floor.check(ROOT_SIGNATURES) + one;
    stage.command("bind", command + 2.0 * floor.load_key, |stage| {
        let (name, agent) = (draft(stage)?.name, stage.any_agent());
        Ok(format!("name bind {name} --key {}.key --to {agent}", owner.eid()))
    })?;
    Ok(names)
}

fn resolve(stage: &mut Stage, names: &[Name]) -> Result<()> {
    let (floor, mut web, mut client) =
        (stage.floor, Web::connect(stage.overlay.api)?, stage.fresh_client()?);
    let (read, mut unseen) =
        (floor.read(BINDING_SIGNATURES) + floor.read(1.0), names.iter().cycle());
    let mut next = || unseen.next().expect("a cycle");
    stage.one_by_one(["resolve a name", "library"], read, |_| {
        timed(|| found(client.resolve_name(next())?))
    })?;
    stage.one_by_one(["resolve a name", "HTTP"], read + floor.stream_hop, |_| {
        timed(|| web.get(&format!("/v1/resolve/{}", next())))
    })?;
    let command = floor.connected_process(false) + read + ROOT_SIGNATURES * floor.verify_in_batch;
    stage.command("resolve a name", command, |_| Ok(format!("resolve {}", next())))?;
    let checks =
        (BINDING_SIGNATURES * floor.verify_same_signer + floor.verify_in_batch) / floor.cores;
    let each = 2.0 * floor.streamed_round() + checks;
    stage.in_bulk(["resolve a name", "library"], names.len(), each, |stage| {
        let mut client = stage.fresh_client()?;
        timed(|| client.resolve_names(names)?.into_iter().try_for_each(|it| found(it?)))
    })
}

fn found(NameResolution { name, target, .. }: NameResolution) -> Result<()> {
    match target {
        Target::Agent(agent) if agent.record.is_some() => Ok(()),
        other => bail!("{name} leads to {other:?}"),
    }
}
