//! Records, names and times on the command line.

use serde_json::json;

use super::*;

#[test]
fn the_largest_record_is_published_and_comes_back_whole() {
    let overlay = start_capped(Overlay::planned(Backend::Auto, 1));
    let agent = overlay.site.key("agent");
    let bare = record(&identity("agent"), 1, &at(HERE)).as_bytes().len();
    type Endpoints<'a> = &'a dyn Fn(usize) -> Vec<String>;
    let cases: [(usize, Endpoints<'_>); 2] = [
        (1152, &|bytes| vec![filled("https://a.example/", bytes - bare - 2)]),
        (16, &|count| (0..count).map(|n| format!("https://a.example/{n}")).collect()),
    ];
    for (limit, endpoints) in cases {
        on_both_sides(limit, |size| {
            let flags = endpoints(size).join(" --endpoint ");
            via(&overlay, &format!("publish --key agent.key --locator {HERE} --endpoint {flags}"))
        });
        let resolved = via(&overlay, &format!("resolve {agent}")).ok();
        assert_eq!(resolved["endpoints"], json!(endpoints(limit)));
    }
}

#[test]
fn the_longest_names_are_bound_and_resolved() {
    let mut overlay = Overlay::planned(Backend::Auto, 1);
    overlay.set("quorum.claim_bits", 0);
    let overlay = start_capped(overlay);
    let agent = overlay.site.key("agent");
    overlay.publish(0, "agent", HERE).ok();
    via(&overlay, "name register org --key agent.key").ok();
    type Name = fn(usize) -> String;
    let cases: [(usize, Name); 3] = [
        (63, |bytes| format!("org.{}", filled("", bytes))),
        (16, |labels| format!("org{}", ".a".repeat(labels - 1))),
        (253, |bytes| filled(&format!("org.{0}.{0}.{0}.", filled("", 63)), bytes)),
    ];
    for (limit, name) in cases {
        on_both_sides(limit, |size| {
            via(&overlay, &format!("name bind {} --key agent.key --to {agent}", name(size)))
        });
        let resolved =
            on_both_sides(limit, |size| via(&overlay, &format!("resolve {}", name(size))));
        assert_fields(&resolved, json!({ "name": name(limit), "eid": agent }));
    }
}

#[test]
fn each_time_that_a_flag_takes_has_a_longest() {
    let overlay = start_capped(Overlay::planned(Backend::Auto, 1));
    let (site, address) = (&overlay.site, overlay.nodes[0].address);
    let agent = site.key("agent");
    let relay = site.cli("route key --new relay.pem").ok()["relay_id"].take();
    let (relay, context) = (relay.as_str().unwrap(), crate::meshline::CONTEXT);
    let route = format!("route sign --key relay.pem --relay-id {relay} --context {context}");
    for (command, longest, shown) in [
        (
            format!("publish --key agent.key --locator {HERE} --via {address} --timeout 30s --ttl"),
            "48h",
            "48h",
        ),
        (format!("resolve {agent} --via {address} --timeout"), "7d", "168h"),
        (
            format!("name delegate org --key agent.key --to {agent} -o deed --ttl"),
            "100y",
            "100 years",
        ),
        (format!("{route} --offline -o draft.json --ttl"), "3650d", "87600h"),
    ] {
        capped(site, &format!("{command} {longest}1ms")).fails(exit::USAGE, &[shown]);
        capped(site, &format!("{command} {longest}")).ok();
    }
}
