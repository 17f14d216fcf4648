//! Resolving, watching and publishing.

use std::f64::consts::LN_2;
use std::fmt::Write;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use iacp_client::{DEFAULT_TTL, Eid, Record, Subject, Watcher, expiry_after};
use iacp_proto::record::stamp::DEFAULT_BITS;
use iacp_proto::wire::{Kind, Reply, Request};
use iacp_proto::{Identity, Network, Now};
use serde_json::json;

use super::web::Web;
use super::{Stage, content, fleet, publish};
use crate::timed;

const LIST_SUBJECTS: usize = 256;
const SHA_BLOCK_BYTES: f64 = 64.0;

pub fn survey(stage: &mut Stage) -> Result<()> {
    single_reads(stage)?;
    bulk_reads(stage)?;
    single_writes(stage)?;
    bulk_writes(stage)
}

fn single_reads(stage: &mut Stage) -> Result<()> {
    let (floor, mut web) = (stage.floor, Web::connect(stage.overlay.api)?);
    let node = stage.client.entrance().eid;
    stage.one_by_one(["FIND_VALUE of one node", "UDP"], floor.hop + floor.carry(1), |stage| {
        let request = Request::FindValue(Kind::Locator, stage.any_agent().key());
        timed(|| {
            let answers = stage.client.ask_members(&[node], &request)?;
            ensure!(matches!(answers[..], [(_, Ok(Reply::Value { .. }))]), "{answers:?}");
            Ok(())
        })
    })?;
    let read = floor.read(1.0);
    stage.one_by_one(["resolve", "library"], read, |stage| {
        let eid = stage.any_agent();
        timed(|| stage.client.resolve(eid)?.record.map(drop).context("no record"))
    })?;
    stage.one_by_one(["resolve", "HTTP"], read + floor.stream_hop, |stage| {
        timed(|| web.get(&format!("/v1/resolve/{}", stage.any_agent())))
    })?;
    let resolve = |stage: &mut Stage| Ok(format!("resolve {}", stage.any_agent()));
    stage.command("resolve", floor.connected_process(false) + read, resolve)?;
    stage.command("resolve from the cache", floor.process + floor.verify, |stage| {
        let cached = resolve(stage)? + " --cached";
        stage.overlay.run(&cached).map(|()| cached)
    })
}

fn bulk_reads(stage: &mut Stage) -> Result<()> {
    let (floor, eids) = (stage.floor, stage.published.clone());
    let read = floor.streamed_round() + floor.verify_in_batch / floor.cores;
    stage.in_bulk(["resolve", "library"], eids.len(), read, |stage| {
        let mut client = stage.fresh_client()?;
        let mut all = client.resolve_all(eids.iter().copied());
        timed(|| all.try_for_each(|it| it?.record.map(drop).context("no record")))
    })?;
    let count = eids.len() / 4;
    // New ones each time, since the node remembers the signatures that it has checked.
    let mut unseen = eids.chunks(count);
    stage.in_bulk(["resolve in lists", "HTTP"], count, read, |stage| {
        let mut lists = unseen.next().context("none left")?.chunks(LIST_SUBJECTS);
        let mut web = Web::connect(stage.overlay.api)?;
        timed(|| lists.try_for_each(|list| web.resolve(list)))
    })?;
    stage.in_bulk(["watch, to the first answer", "library"], eids.len(), read, |stage| {
        let (watcher, (sender, found)) =
            (Watcher::start(stage.overlay.config()?)?, mpsc::channel());
        let watch = |eid: &Eid| {
            let sender = sender.clone();
            watcher
                .watch(Subject::Agent(*eid), false, move |update| _ = sender.send(update.is_ok()))
        };
        let mut subscriptions = Vec::new();
        timed(|| {
            subscriptions = eids.iter().map(watch).collect::<Result<_, _>>()?;
            ensure!(found.iter().take(eids.len()).all(|is_ok| is_ok), "a watch has failed");
            Ok(())
        })
    })
}

fn single_writes(stage: &mut Stage) -> Result<()> {
    let (floor, mut web) = (stage.floor, Web::connect(stage.overlay.api)?);
    let store = floor.on_replicas(floor.verify) + floor.commit;
    let publish = floor.read(0.0) + floor.flush + floor.sign + store;
    stage.one_by_one(["publish", "library"], publish, |stage| {
        let (agent, content) = (Identity::generate(), content());
        timed(|| Ok(stage.client.publish(&agent, &content, DEFAULT_TTL).map(drop)?))
    })?;
    stage.one_by_one(["publish", "HTTP"], floor.stream_hop + store, |_| {
        let record = signed(&Identity::generate(), Now::read().unix_ms)?;
        timed(|| web.post("/v1/records", record.as_bytes()))
    })?;
    let command = floor.connected_process(true) + 2.0 * floor.load_key + publish;
    stage.command("publish", command, |stage| {
        Ok(format!("publish --key {}.key --locator {}", stage.new_key()?.eid(), crate::LOCATOR))
    })?;
    stage.command("unpublish", command + floor.verify, |stage| {
        Ok(format!("unpublish --key {}.key", stage.new_agent()?.eid()))
    })?;
    // Half of all stamps take fewer tries. The generation and the record are each flushed.
    let stamp = LN_2 * f64::from(1 << DEFAULT_BITS) * SHA_BLOCK_BYTES * floor.hash_byte;
    let sign = floor.process + floor.load_key + floor.sign + stamp + 2.0 * floor.flush;
    stage.command("sign", sign, |stage| {
        let eid = stage.new_key()?.eid();
        Ok(format!("sign --key {eid}.key --locator {}  -o {eid}.rec", crate::LOCATOR))
    })
}

fn bulk_writes(stage: &mut Stage) -> Result<()> {
    let (floor, count) = (stage.floor, 200 * stage.scale);
    let work = floor.sign / floor.cores + floor.on_replicas(floor.verify_in_batch);
    let once = floor.round + floor.flush + floor.commit;
    let each = work + 2.0 * floor.streamed_round() + once / count as f64;
    stage.in_bulk(["publish", "library"], count, each, |stage| {
        let agents = fleet(count);
        timed(|| publish(&mut stage.client, &agents).map(drop))
    })?;
    let each = each + floor.load_key / floor.cores + floor.connected_process(true) / count as f64;
    stage.in_bulk(["publish a manifest", "CLI"], count, each, |stage| {
        let mut manifest = String::new();
        for agent in fleet(count) {
            let (key, content) = (format!("{}.key", agent.identity.eid()), agent.content);
            std::fs::write(stage.overlay.folder().join(&key), agent.identity.to_pem())?;
            let line =
                json!({ "key": key, "locator": content.locator, "endpoints": content.endpoints });
            writeln!(manifest, "{line}")?;
        }
        std::fs::write(stage.overlay.folder().join("fleet.jsonl"), manifest)?;
        // Or the first commit would write all those files out.
        nix::unistd::sync();
        timed(|| stage.overlay.run("publish --manifest fleet.jsonl"))
    })
}

pub fn signed(agent: &Identity, generation: u64) -> Result<Record> {
    let expires_ms = expiry_after(DEFAULT_TTL)?;
    Ok(Record::sign(&Network::default(), agent, generation, expires_ms, &content())?)
}
