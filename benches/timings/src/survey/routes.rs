//! Meshline's routes, through a relay that the nodes list.

use std::path::Path;

use anyhow::{Result, ensure};
use iacp_client::RouteState;
use iacp_client::meshline::json::Object;
use iacp_client::meshline::{Context, Draft, Route, SigningKey, Terms};
use iacp_neo::Descriptor;
use iacp_proto::Now;
use tempfile::NamedTempFile;

use super::Stage;
use crate::timed;

const CONTEXT: &str = "neo:860833102:0x5979ba79431672a38a18a32cdc48fd7317818b70";
const ENDPOINTS: [&str; 2] = [
    "https://relay.example/meshline/v1",
    "/dns/relay.example/tcp/4001/p2p/QmYyQSo1c1Ym7orWxLYvCrM2EmxFTANf8wXmmE7DWjhx5N",
];
const LIFETIME_S: u64 = 24 * 3600;
/// Of an application's own members, for each unit of scale. At 100 a route is near its limit.
const EXTRA_BYTES: usize = 35;

fn relay() -> SigningKey {
    SigningKey::from_scalar(&[7; 32]).expect("it is in range")
}

/// Its descriptor.
pub fn listed_relay() -> Result<NamedTempFile> {
    let (file, expires_at) = (NamedTempFile::new()?, Now::read().unix_ms / 1000 + LIFETIME_S);
    let document =
        Descriptor::sign(&CONTEXT.parse()?, &relay(), &ENDPOINTS.map(Into::into), expires_at)?;
    std::fs::write(&file, document)?;
    Ok(file)
}

pub fn flags(descriptor: &Path) -> String {
    format!("--set meshline.context={CONTEXT} --set meshline.descriptors=[{descriptor:?}]")
}

pub fn survey(stage: &mut Stage) -> Result<()> {
    let (floor, context, mut accounts) = (stage.floor, CONTEXT.parse()?, Vec::new());
    let mut new_route = |stage: &Stage| {
        let key = SigningKey::generate();
        accounts.push(key.public().account(&context));
        sign(&context, &key, stage.scale)
    };
    let store = floor.on_replicas(2.0 * floor.p256_verify) + floor.commit;
    stage.one_by_one(["publish a route", "library"], store, |stage| {
        let route = new_route(stage)?;
        timed(|| Ok(stage.client.publish_route(&route, None).map(drop)?))
    })?;
    stage.command(
        "publish a route",
        floor.connected_process(true) + floor.round + store,
        |stage| {
            std::fs::write(
                stage.overlay.folder().join("route.json"),
                new_route(stage)?.document(),
            )?;
            Ok("route publish route.json".into())
        },
    )?;
    let (read, mut accounts) = (floor.round + 2.0 * floor.p256_verify, accounts.iter().cycle());
    let mut next = || accounts.next().expect("a cycle");
    stage.one_by_one(["resolve a route", "library"], read, |stage| {
        timed(|| {
            let state = stage.client.resolve_route(&context, next())?.state;
            ensure!(matches!(state, RouteState::Usable(_)), "it is {state:?}");
            Ok(())
        })
    })?;
    // A new client must also ask for the context, and about the relay.
    let command = floor.connected_process(false) + 2.0 * floor.round + read;
    stage.command("resolve a route", command, |_| Ok(format!("route resolve {}", next())))
}

fn sign(context: &Context, account: &SigningKey, scale: usize) -> Result<Route> {
    let (relay, revision) = (relay(), Now::read().unix_ms);
    let (relay_id, updated_at) = (relay.public().relay_id(), revision / 1000);
    let terms = Terms { revision, relay_id, updated_at, expires_at: updated_at + LIFETIME_S };
    let members = format!(r#"{{"x":"{}"}}"#, "x".repeat(EXTRA_BYTES * scale));
    Ok(Draft::sign(context, account, terms, Object::parse(members.as_bytes())?)?
        .countersign(&relay)?)
}
