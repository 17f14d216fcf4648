//! Locators, through the library, the command line and HTTP.

use std::collections::HashMap;

use iacp_client::Completion;
use serde_json::json;

use super::reading::{read, read_records};
use super::{Role, SECOND, Stage, busy_agents, content, locator, serial_in};
use crate::harness::*;
use crate::soak::history::{Failure, Feature, Kind, Outcome};

/// Each is left alone for many rounds, and read only before it is written again.
const QUIET_AGENTS: u64 = 400;
const QUIET_PER_ROUND: u64 = 10;

/// Pipelines its writes and notes each as it ends, which leaves the readers no slack.
pub fn writer(stage: &Stage) -> Role<'_> {
    let (history, mut client) = (&stage.history, stage.client());
    Role::new(SECOND / 2, move |round| {
        let numbers = (0..QUIET_PER_ROUND).map(|n| (round * QUIET_PER_ROUND + n) % QUIET_AGENTS);
        let quiet = Vec::from_iter(numbers.map(|number| format!("quiet-{number}")));
        read_records(history, &mut client, Feature::Audit, &quiet);
        let (began, mut begun) = (history.now(), HashMap::new());
        for name in busy_agents().chain(quiet) {
            let signed = record(&identity(&name), round, &content(round));
            begun.insert(client.begin_store(signed), Kind::Record.of(&name));
        }
        while !begun.is_empty() {
            let Some((id, Completion::Stored(result))) = client.next_completion(PATIENCE).unwrap()
            else {
                panic!("a store has not ended")
            };
            let outcome = result.map(drop).map_err(|error| iacp_client::Error::from(error).into());
            history.wrote(Feature::Store, begun.remove(&id).unwrap(), Some(round), began, outcome);
        }
    })
}

pub fn mover(stage: &Stage) -> Role<'_> {
    let (history, mut client, agent) = (&stage.history, stage.client(), identity("mover"));
    Role::new(SECOND, move |round| {
        let subject = Kind::Record.of("mover");
        if round % 3 == 0 {
            history.write(Feature::Unpublish, subject.clone(), None, || client.unpublish(&agent));
        } else {
            let publish = || client.publish(&agent, &content(round), HOUR);
            history.write(Feature::Publish, subject.clone(), Some(round), publish);
        }
        read(history, &mut client, Feature::Resolve, subject);
    })
}

pub fn command_line(stage: &Stage) -> Role<'_> {
    let (history, fleet) = (&stage.history, Vec::from_iter((0..8).map(|n| format!("fleet-{n}"))));
    fleet.iter().map(String::as_str).chain(["typist"]).for_each(|name| _ = stage.site.key(name));
    Role::new(2 * SECOND, move |round| {
        let place = locator(round);
        let publish = || stage.cli(&format!("publish --key typist.key --locator {place}"));
        history.write(Feature::CliPublish, Kind::Record.of("typist"), Some(round), publish);

        let line = |name| json!({ "key": format!("{name}.key"), "locator": place }).to_string();
        stage.site.write("fleet.jsonl", &Vec::from_iter(fleet.iter().map(line)).join("\n"));
        let began = history.now();
        let mut outcome = stage.cli("publish --manifest fleet.jsonl").map(drop);
        let is_published = outcome.is_ok();
        for name in &fleet {
            history.wrote(Feature::Fleet, Kind::Record.of(name), Some(round), began, outcome);
            outcome = if is_published { Ok(()) } else { Err(Failure::Unavailable) };
        }

        for name in ["typist", "mover", &fleet[round as usize % fleet.len()]] {
            let began = history.now();
            let answer = stage.cli(&format!("resolve {}", identity(name).eid()));
            let value = answer.map(|lines| lines[0]["locator"].as_str().and_then(serial_in));
            history.saw(Feature::CliResolve, Kind::Record.of(name), began, value);
        }
    })
}

pub fn over_http(stage: &Stage, http: Http) -> Role<'_> {
    let history = &stage.history;
    Role::new(SECOND, move |round| {
        let signed = record(&identity("poster"), round, &content(round));
        let post = || body_of(http.post("/v1/records", signed.as_bytes()));
        history.write(Feature::HttpPublish, Kind::Record.of("poster"), Some(round), post);
        for name in ["poster", "mover", "busy-1"] {
            let began = history.now();
            let answer = body_of(http.get(&format!("/v1/resolve/{}", identity(name).eid())));
            let value = answer.map(|body| body["locator"].as_str().and_then(serial_in));
            history.saw(Feature::HttpResolve, Kind::Record.of(name), began, value);
        }
    })
}

fn body_of(response: Response) -> Outcome<serde_json::Value> {
    let status = response.status;
    let body = response.json(status);
    match status {
        200 | 404 => Ok(body),
        503 => Err(Failure::Unavailable),
        _ => Err(Failure::Other(body.to_string())),
    }
}
