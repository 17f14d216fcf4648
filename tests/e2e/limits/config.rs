//! The page's ranges of config keys, and the lengths of a config's lists.

use std::time::Duration;

use super::*;

/// With every section that has ranges.
const SECTIONS: &str = "
[admission]
mode = 'evm'
evm.registry = 'eip155:1:0x5FbDB2315678afecb367f032d93F642f64180aa3'
evm.rpc_url = 'https://rpc.example'
[meshline]
context = 'neo:860833102:0x5979ba79431672a38a18a32cdc48fd7317818b70'
descriptors = ['relay.json']
[federation]
gateway_id = 'a.example'
ttl = '5s'
";

struct Range {
    key: String,
    ends: [String; 2],
}

fn stated_ranges() -> Vec<Range> {
    let mut ranges = Vec::new();
    for row in page::rows(&page::halves().1) {
        let ends = [row[1], row[2]].map(|end| end.replace(',', ""));
        let keys = row[0].split('`').skip(1).step_by(2);
        ranges.extend(keys.map(|key| Range { key: key.into(), ends: ends.clone() }));
    }
    ranges
}

/// One or a millisecond away, unless that is below zero.
fn beside(end: &str, step: i64) -> Option<String> {
    if let Ok(number) = end.parse::<u64>() {
        return Some(number.checked_add_signed(step)?.to_string());
    }
    let ms = humantime::parse_duration(end).unwrap().as_millis() as u64;
    Some(format!("{}ms", ms.checked_add_signed(step)?))
}

/// `status` reads the config and, unlike `check`, asks nothing of the host or a chain.
fn load(site: &Site, flags: &str) -> Ended {
    capped(site, &format!("status -c node.toml {flags}"))
}

#[track_caller]
fn assert_valid(loaded: Ended) {
    loaded.fails(exit::FAILED, &["no node is running"]);
}

#[test]
fn each_key_takes_both_ends_of_its_range_and_nothing_beyond() {
    let (site, ranges) = (Site::new(Backend::Auto), stated_ranges());
    site.write("node.toml", SECTIONS);
    for (end, step) in [(0, -1), (1, 1)] {
        let all = ranges.iter().map(|range| format!(" --set {}={}", range.key, range.ends[end]));
        assert_valid(load(&site, &String::from_iter(all)));
        for Range { key, ends } in &ranges {
            if let Some(value) = beside(&ends[end], step) {
                load(&site, &format!("--set {key}={value}")).fails(exit::USAGE, &[key]);
            }
        }
    }
}

#[test]
fn each_number_and_time_in_the_config_has_its_range_on_the_page() {
    let reference = std::fs::read_to_string(page::root().join("docs/config.md")).unwrap();
    let mut keys = Vec::new();
    for section in reference.split("\n## `[").skip(1) {
        let name = section.split(']').next().unwrap();
        for row in page::rows(section) {
            let default = row[1].replace(['`', '"', '_'], "");
            let time: Result<Duration, _> = humantime::parse_duration(&default);
            if default.parse::<u64>().is_ok() || time.is_ok() {
                keys.push(format!("{name}.{}", row[0].trim_matches('`')));
            }
        }
    }
    assert!(keys.len() > 90);
    let ranges = stated_ranges();
    keys.retain(|key| ranges.iter().all(|range| range.key != *key));
    assert!(keys.is_empty(), "docs/limits.md gives no range for {keys:?}");
}

#[test]
fn a_config_s_lists_and_names_have_their_lengths() {
    fn list(key: &str, count: usize, item: fn(usize) -> String) -> String {
        format!("{key} = [{}]", Vec::from_iter((1..=count).map(item)).join(","))
    }
    fn gateway(n: usize) -> String {
        format!("{{ gateway_id = 'g{n}.example', certificate = 'g.pem' }}")
    }
    const ENVOY: &str = "[envoy]\ncertificate = 'a.pem'\nkey = 'a.key'\n";
    const FEDERATION: &str = "[federation]\ngateway_id = 'a.example'\n";
    type Lines = fn(usize) -> String;
    let cases: [(usize, &str, Lines); 10] = [
        (16, "", |count| list("listen", count, |n| format!("'127.0.0.1:{n}'"))),
        (64, "admission.mode = 'pow'\n", |count| {
            list("bootstrap", count, |n| format!("'s{n}.example'"))
        }),
        (238, "admission.mode = 'pow'\n", |bytes| {
            format!("bootstrap = ['{}']", filled(&"a.".repeat(100), bytes))
        }),
        (63, "", |bytes| format!("network = '{}'", filled("", bytes))),
        (8192, "", |count| format!("cores.workers = '{}'", count - 1)),
        (256, FEDERATION, |count| list("peer", count, gateway)),
        (1024, FEDERATION, |count| list("origin", count, gateway)),
        (255, "", |bytes| format!("federation.gateway_id = '{}'", filled("urn:", bytes))),
        (16_384, ENVOY, |count| list("agents", count, |n| format!("'{n:064x}'"))),
        (16_384, ENVOY, |count| list("tunnels", count, |n| format!("'127.0.0.2:{n}=org.a'"))),
    ];
    let site = Site::new(Backend::Auto);
    for (limit, start, lines) in cases {
        site.write("node.toml", &format!("{start}{}", lines(limit)));
        assert_valid(load(&site, ""));
        site.write("node.toml", &format!("{start}{}", lines(limit + 1)));
        load(&site, "").fails(exit::USAGE, &[&limit.to_string()]);
    }
}
