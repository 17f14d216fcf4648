//! Meshline's account routes.

mod floors;
mod registry;
mod signing;
mod validation;

use iacp_meshline::json::Object;
use iacp_meshline::{Account, Context, Draft, Route, SigningKey, Terms};
use iacp_neo::Descriptor;
use iacp_proto::call::Failure;
use iacp_proto::files::armour;
use iacp_proto::record::Verdict;
use iacp_proto::routes::{Routes, Submission};
use iacp_proto::trust::Dossier;
use iacp_proto::wire::{Kind, Reason, Reply, Request};
use iacp_proto::{Key, Now};

use crate::harness::*;

pub const CONTEXT: &str = "neo:860833102:0x5979ba79431672a38a18a32cdc48fd7317818b70";
const ENDPOINTS: [&str; 2] = [
    "https://relay.example/meshline/v1",
    "/dns/relay.example/tcp/4001/p2p/QmYyQSo1c1Ym7orWxLYvCrM2EmxFTANf8wXmmE7DWjhx5N",
];

pub fn context() -> Context {
    CONTEXT.parse().unwrap()
}

pub fn now_s() -> u64 {
    Now::read().unix_ms / 1000
}

/// The same name gives the same key in every run.
fn key(name: &str) -> SigningKey {
    SigningKey::from_scalar(&Key::of(name.as_bytes()).0).unwrap()
}

pub fn account(name: &str) -> Account {
    key(name).public().account(&context())
}

pub fn descriptor(relay: &str, expires_at: u64) -> String {
    let document =
        Descriptor::sign(&context(), &key(relay), &ENDPOINTS.map(Into::into), expires_at);
    String::from_utf8(document.unwrap()).unwrap()
}

pub fn terms(relay: &str, revision: u64) -> Terms {
    let relay_id = key(relay).public().relay_id();
    Terms { revision, relay_id, updated_at: now_s(), expires_at: now_s() + 3600 }
}

pub fn signed(account: &str, relay: &str, terms: Terms, members: &str) -> Route {
    let members = Object::parse(members.as_bytes()).unwrap();
    let draft = Draft::sign(&context(), &key(account), terms, members).unwrap();
    draft.countersign(&key(relay)).unwrap()
}

/// With the relay that closed overlays list.
pub fn route(account: &str, revision: u64) -> Route {
    signed(account, "relay", terms("relay", revision), "{}")
}

/// A route of exactly the largest size, whose contents depend on `fill`.
fn largest(account: &str, terms: Terms, fill: &str) -> Route {
    let room = 4096 - signed(account, "relay", terms, r#"{"x":""}"#).document().len();
    signed(account, "relay", terms, &format!(r#"{{"x":"{}"}}"#, fill.repeat(room)))
}

impl Overlay {
    /// Planned, with the one relay in `relay.json`.
    fn closed(size: usize) -> Self {
        let mut overlay = Self::planned(Backend::Auto, size);
        overlay.site.write("relay.json", &descriptor("relay", now_s() + 3600));
        overlay.set("meshline.context", CONTEXT);
        overlay.set("meshline.descriptors", vec!["relay.json"]);
        overlay
    }

    fn save_p256(&self, name: &str) {
        self.site.write(&format!("{name}.pem"), &armour("PRIVATE KEY", &key(name).to_pkcs8()));
    }

    fn publish_route(&self, route: &Route, flags: &str) -> Ended {
        self.site.write("route.json", route.document());
        self.cli(0, &format!("route publish route.json {flags}"))
    }

    fn resolve_route(&self, name: &str) -> Ended {
        self.cli(0, &format!("route resolve {}", account(name)))
    }

    /// To `node` alone, and past the client's own checks.
    fn submit_route(&self, node: usize, submission: &[u8]) -> Result<Verdict, Reason> {
        match self.ask(node, Request::Store(Kind::Route, submission.into())) {
            Ok(Reply::StoreAck(ack)) => Ok(ack.verdict),
            Err(Failure::Refused(refusal)) => Err(refusal.reason),
            other => panic!("node {node} answered {other:?}"),
        }
    }

    fn offer_route(&self, node: usize, route: &Route) -> Result<Verdict, Reason> {
        self.submit_route(node, &Submission { route: route.clone(), pass: None }.encode())
    }

    /// Asking repairs nothing.
    fn routes_at(&self, node: usize, name: &str) -> Routes {
        let key = Key(context().key_of(&account(name)));
        match self.ask(node, Request::FindValue(Kind::Route, key)) {
            Ok(Reply::Value { items, .. }) => Dossier::decode(&items).unwrap().routes,
            other => panic!("node {node} answered {other:?}"),
        }
    }
}
