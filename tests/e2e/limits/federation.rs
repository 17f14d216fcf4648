//! The largest agents, on their way from one organisation to another.

use serde_json::json;

use super::*;
use crate::federation::Partners;

const ENDPOINT: &str = "https://example.net/a";

#[test]
fn the_largest_agents_reach_a_partner_whole() {
    let partners = Partners::pair();
    let nodes = [0, 1].map(|i| partners.start(i));
    nodes.iter().for_each(|node| node.limit_memory(MEMORY_BYTES));
    let site = &partners.site;
    let add =
        |rest: String| capped(site, &format!("agent add -c 0.toml --endpoint {ENDPOINT} {rest}"));
    let labels = |count| Vec::from_iter((0..count).map(|n: usize| format!("c{n}")));
    let text = |bytes| filled("", bytes - "textagent".len() - ENDPOINT.len());
    let card = |tags| json!({ "skills": [{ "id": "c0", "tags": labels(tags) }] }).to_string();

    on_both_sides(512, |bytes| add(filled("", bytes)));
    on_both_sides(256, |count| {
        add(format!("list --capability {}", labels(count).join(" --capability ")))
    });
    on_both_sides(16_384, |bytes| add(format!("text --provenance {}", text(bytes))));
    on_both_sides(FILE_BYTES, |bytes| {
        site.write("card.json", &padded(&card(2), bytes));
        add("card --card card.json".into())
    });
    add("card --card /dev/zero".into()).fails(exit::USAGE, &["2097152"]);
    site.write("card.json", &card(200_000));
    add("card --card card.json".into()).fails(exit::USAGE, &["lists of 256"]);

    partners.await_ids(1, &["card", "list", "text", &filled("", 512)]);
    let agents = partners.agents(1, "");
    assert_eq!(agents[0]["capabilities"], json!(labels(2)));
    assert_eq!(agents[1]["capabilities"], json!(labels(256)));
    assert_eq!(agents[2]["provenance"], text(16_384));
}

#[test]
fn a_gateway_has_as_many_local_agents_as_an_origin_may() {
    let partners = Partners::new(1);
    partners.append(0, "records_per_origin = 2\n");
    let node = partners.start(0);
    node.limit_memory(MEMORY_BYTES);
    let add =
        |id| capped(&partners.site, &format!("agent add {id} -c 0.toml --endpoint {ENDPOINT}"));
    add("a").ok();
    add("b").ok();
    add("c").fails(exit::FAILED, &["federation.records_per_origin"]);
    add("b").ok();
}
