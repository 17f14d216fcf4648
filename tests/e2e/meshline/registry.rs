//! Nodes that read a registry. A local server plays the Neo node, and another the relay.

use std::sync::{Arc, Mutex, MutexGuard};

use data_encoding::BASE64;
use iacp_client::{Config, Network, WriteError};
use iacp_meshline::ScriptHash;
use iacp_proto::routes::{Pass, Question};
use iacp_rpc::mock::{Response, Server};
use serde_json::{Value, json};

use super::*;

const RELAYS: [&str; 3] = ["relay", "other", "impostor"];

struct Chain {
    magic: u32,
    is_down: bool,
    block_age_s: u64,
    allows_listing: bool,
    suspended: Option<&'static str>,
    lookups: usize,
    fetches: usize,
}

struct Neo {
    chain: Arc<Mutex<Chain>>,
    rpc: Server,
    relays: Server,
}

impl Chain {
    fn answer(&mut self, base: &str, method: &str, params: &Value) -> Result<Value, (i64, String)> {
        self.lookups += usize::from(params[1] == "getRelay");
        let bytes = |bytes: &[u8]| json!({"type": "ByteString", "value": BASE64.encode(bytes)});
        let entry = |name: &'static str| {
            let status = if self.suspended == Some(name) { "suspended" } else { "active" };
            json!({"type": "Array", "value": [
                bytes(&key(name).public().relay_id().0), bytes(format!("{base}{name}").as_bytes()),
                bytes(status.as_bytes()), {"type": "Integer", "value": "1"},
            ]})
        };
        let is_meant =
            |name: &&str| key(name).public().relay_id().to_string() == params[2][0]["value"];
        let item = match (method, params[1].as_str()) {
            _ if self.is_down => return Err((-32603, "Internal error".into())),
            ("getversion", _) => return Ok(json!({"protocol": {"network": self.magic}})),
            ("getblockcount", _) => return Ok(json!(8)),
            ("getblockheader", _) if *params == json!([7, true]) => {
                return Ok(json!({"index": 7, "time": (now_s() - self.block_age_s) * 1000}));
            }
            (_, Some("getRelay")) => {
                RELAYS.into_iter().find(is_meant).map_or(json!({"type": "Any"}), entry)
            }
            _ => json!({
                "type": "InteropInterface", "iterator": RELAYS.map(entry), "truncated": !self.allows_listing,
            }),
        };
        Ok(json!({"state": "HALT", "stack": [item]}))
    }
}

impl Neo {
    fn start(allows_listing: bool) -> Self {
        let magic = context().magic;
        let chain = Chain {
            magic,
            is_down: false,
            block_age_s: 0,
            allows_listing,
            suspended: None,
            lookups: 0,
            fetches: 0,
        };
        let chain = Arc::new(Mutex::new(chain));
        let shared = chain.clone();
        let relays = Server::https(move |request| {
            shared.lock().unwrap().fetches += 1;
            let name = request.path[1..].strip_suffix("/relay/descriptor").unwrap();
            Response::new(200, descriptor(&name.replace("impostor", "relay"), now_s() + 3600))
        });
        let (shared, base) = (chain.clone(), relays.url("/").reveal());
        let rpc = Server::http(move |request| {
            request.json_rpc(|method, params| shared.lock().unwrap().answer(&base, method, params))
        });
        Self { chain, rpc, relays }
    }

    fn chain(&self) -> MutexGuard<'_, Chain> {
        self.chain.lock().unwrap()
    }

    fn planned(&self, size: usize) -> Overlay {
        let mut overlay = Overlay::planned(Backend::Auto, size);
        overlay.site.write("ca.pem", self.relays.certificate_pem());
        overlay.set("meshline.context", CONTEXT);
        overlay.set("meshline.rpc_url", self.rpc.url("/secret-api-key").reveal());
        overlay.set("meshline.ca_file", "ca.pem");
        overlay.set("meshline.private_relays", true);
        for name in ["relay", "other", "stranger"] {
            overlay.save_p256(name);
        }
        overlay
    }
}

fn await_log(overlay: &Overlay, text: &str) {
    wait_until(text, || overlay.nodes[0].process().stderr().contains(text));
    assert!(!overlay.nodes[0].process().stderr().contains("secret-api-key"));
}

const AS_RELAY: &str = "--key relay.pem";

#[test]
fn only_an_active_relay_submits_and_only_its_routes_count() {
    let neo = Neo::start(false);
    let mut overlay = neo.planned(4);
    overlay.set("meshline.refresh", "500ms");
    overlay.start_all();
    let first = route("ann", 1);
    overlay.publish_route(&first, "").fails(exit::FAILED, &["only an active relay", "--key"]);
    overlay.publish_route(&first, "--key stranger.pem").fails(exit::FAILED, &["not registered"]);
    overlay.publish_route(&first, AS_RELAY).ok();
    overlay.publish_route(&first, "--key other.pem").ok();
    overlay.resolve_route("ann").ok();
    let through = |relay| signed("bob", relay, terms(relay, 1), "{}");
    overlay.publish_route(&through("stranger"), AS_RELAY).fails(exit::FAILED, &["not registered"]);
    overlay.publish_route(&through("impostor"), AS_RELAY).fails(exit::FAILED, &["descriptor"]);

    let (holder, network) = (identity("holder"), Network::default());
    let config = Config { identity: Some(holder.clone()), ..overlay.client_config(0) };
    let mut client = overlay.site.connect(config).unwrap();
    let pass =
        |holder, expires_s| Pass::sign(&network, &context(), &key("relay"), holder, expires_s);
    client.publish_route(&first, Some(pass(holder.eid(), now_s() + 600))).unwrap();
    for bad in [
        pass(identity("thief").eid(), now_s() + 600),
        pass(holder.eid(), now_s()),
        pass(holder.eid(), now_s() + 2 * Pass::MAX_LIFETIME_S),
    ] {
        let refused = WriteError::Refused(Reason::NotRelay.into());
        let result = client.publish_route(&first, Some(bad));
        assert!(
            matches!(result, Err(iacp_client::Error::Write(it)) if it == refused),
            "{result:?}"
        );
    }

    neo.chain().suspended = Some("relay");
    for node in overlay.all() {
        let question = Question::Relay(first.terms().relay_id);
        let ask = || overlay.ask(node, Request::AskMeshline(question.encode().into()));
        wait_until("the suspension", || ask() != Ok(Reply::Meshline(vec![0])));
    }
    overlay.resolve_route("ann").fails(exit::ABSENT, &["suspended"]);
    overlay.publish_route(&route("ann", 2), "--key other.pem").fails(exit::FAILED, &["suspended"]);
    overlay.publish_route(&through("other"), AS_RELAY).fails(exit::FAILED, &["suspended"]);
    overlay.publish_route(&through("other"), "--key other.pem").ok();
}

#[test]
fn an_outage_keeps_known_relays_and_confirms_no_others() {
    let neo = Neo::start(false);
    let mut overlay = neo.planned(1);
    overlay.set("meshline.refresh", "200ms");
    overlay.start_all();
    overlay.publish_route(&route("ann", 1), AS_RELAY).ok();
    neo.chain().is_down = true;
    await_log(&overlay, "the Meshline registry cannot be read");
    let newcomer = signed("bob", "other", terms("other", 1), "{}");
    let briefly = format!("{AS_RELAY} --timeout 1s --context {CONTEXT}");
    overlay.publish_route(&newcomer, &briefly).fails(exit::UNAVAILABLE, &["unavailable"]);
    overlay.publish_route(&route("ann", 2), AS_RELAY).ok();
    overlay.resolve_route("ann").ok();

    neo.chain().magic = 5;
    neo.chain().is_down = false;
    overlay.restart(0..1, nix::sys::signal::Signal::SIGTERM);
    await_log(&overlay, "Neo network 5");
    let lookups = neo.chain().lookups;
    let resolve = format!("route resolve {} --timeout 1s", account("ann"));
    overlay.cli(0, &resolve).fails(exit::UNAVAILABLE, &["unavailable"]);
    assert_eq!(neo.chain().lookups, lookups);

    neo.chain().magic = context().magic;
    overlay.publish_route(&newcomer, AS_RELAY).ok();
    overlay.resolve_route("ann").ok();
}

#[test]
fn routes_cost_no_registry_call_and_unknown_relays_share_a_budget() {
    let neo = Neo::start(true);
    let mut overlay = neo.planned(1);
    overlay.set("meshline.refresh", "10m");
    overlay.set("meshline.lookup_rate", 1);
    overlay.start_all();
    let config = Config { identity: Some(identity("holder")), ..overlay.client_config(0) };
    let mut client = overlay.site.connect(config.clone()).unwrap();
    let pass = client.relay_pass(&context(), &key("relay"));
    let started = std::time::Instant::now();
    for revision in 0..20 {
        client.publish_route(&route("ann", revision), pass).unwrap();
    }
    assert_eq!(neo.chain().lookups, 0);
    assert_eq!(neo.chain().fetches, 1);

    let timeout = std::time::Duration::from_millis(300);
    let mut asker =
        wait_for("a client", || overlay.site.connect(Config { timeout, ..config.clone() }).ok());
    let node = [overlay.nodes[0].eid];
    for unknown in 0..4 {
        let question = Question::Relay(ScriptHash([unknown; 20]));
        asker.ask_members(&node, &Request::AskMeshline(question.encode().into())).unwrap();
    }
    assert!(neo.chain().lookups as u64 <= started.elapsed().as_secs() + 1);
    client.publish_route(&route("ann", 20), pass).unwrap();
}

#[test]
fn a_relay_at_a_private_address_is_not_contacted_by_default() {
    let neo = Neo::start(true);
    let mut overlay = neo.planned(1);
    overlay.nodes[0].unset("meshline.private_relays");
    overlay.start_all();
    overlay.publish_route(&route("ann", 1), AS_RELAY).fails(exit::FAILED, &["descriptor"]);
    assert_eq!(neo.chain().fetches, 0);
    await_log(&overlay, "private_relays");
}

#[test]
fn the_grace_ends_with_the_outage_though_the_rpc_node_gives_no_list() {
    let neo = Neo::start(false);
    let mut overlay = neo.planned(1);
    overlay.set("meshline.refresh", "200ms");
    neo.chain().is_down = true;
    overlay.start_all();
    await_log(&overlay, "the Meshline registry cannot be read");
    neo.chain().is_down = false;
    await_log(&overlay, "the Meshline registry can be read again");
}

#[test]
fn an_rpc_node_that_is_behind_has_no_say() {
    let neo = Neo::start(true);
    let mut overlay = neo.planned(1);
    neo.chain().block_age_s = 3600;
    overlay.start_all();
    await_log(&overlay, "behind");
    let briefly = format!("{AS_RELAY} --timeout 1s --context {CONTEXT}");
    overlay.publish_route(&route("ann", 1), &briefly).fails(exit::UNAVAILABLE, &["unavailable"]);
    neo.chain().block_age_s = 0;
    overlay.publish_route(&route("ann", 1), AS_RELAY).ok();
}
