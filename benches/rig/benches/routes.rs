//! All that a verify thread does with a submitted Meshline route, beside its two signatures alone.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, ParsedPublicKey, UnparsedPublicKey};
use criterion::{Criterion, criterion_group, criterion_main};
use iacp_control::RouteRules;
use iacp_meshline::json::Object;
use iacp_meshline::{Checker, Context, Draft, RelayId, Route, SigningKey, Terms};
use iacp_proto::Network;
use iacp_proto::routes::{Pass, Relay, Relays, Submission};
use iacp_rig::samples::identity;

const NOW_S: u64 = 1_800_000_000;
/// Each route has an account of its own.
const ROUTES: usize = 256;

struct OneRelay(Arc<Checker>);

impl Relays for OneRelay {
    fn look_up(&self, _: RelayId, _: u64) -> Option<Relay> {
        Some(Ok(self.0.clone()))
    }

    fn is_registered(&self, _: RelayId) -> Option<bool> {
        Some(true)
    }
}

/// A signature's input and its bytes.
type Signed = (Vec<u8>, [u8; 64]);

/// The account's key, and both signatures.
fn bare(route: &Route) -> ([u8; 33], [Signed; 2]) {
    let object = Object::parse(route.document().as_bytes()).expect("a route");
    let check = |name| {
        let input = object.bound(&route.contents().context, &[name, "relay_signature"]);
        (input.expect("no context"), object.bytes(name).expect("a signature"))
    };
    let key = object.bytes("account_public_key").expect("a key");
    (key, ["account_signature", "relay_signature"].map(check))
}

fn routes(c: &mut Criterion) {
    let (relay, network, holder) = (SigningKey::generate(), Network::default(), identity(0).eid());
    let (relay_key, relay_id) = (relay.public(), relay.public().relay_id());
    let context = Context { magic: 860_833_102, registry: relay_id };
    let pass = Some(Pass::sign(&network, &context, &relay, holder, NOW_S + 60));
    let relays = Arc::new(OneRelay(Arc::new(relay_key.checker().expect("a point"))));
    let rules = RouteRules::new(context, Duration::ZERO, relays, true);
    let terms =
        Terms { revision: NOW_S * 1000, relay_id, updated_at: NOW_S, expires_at: NOW_S + 60 };
    let parsed = |key| ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, key).expect("a point");

    for (size, members) in [("plain", "{}".into()), ("4k", format!(r#"{{"x":"{:3570}"}}"#, ""))] {
        let sign = |_| {
            let members = Object::parse(members.as_bytes())?;
            Draft::sign(&context, &SigningKey::generate(), terms, members)?.countersign(&relay)
        };
        let routes = (0..ROUTES).map(sign).collect::<Result<Vec<_>, _>>().expect("routes");
        let mut group = c.benchmark_group(format!("route/{size}"));

        let submit = |route: &Route| Submission { route: route.clone(), pass }.encode();
        let submissions = Vec::from_iter(routes.iter().map(submit));
        let mut submissions = submissions.iter().cycle();
        group.bench_function("validation", |b| {
            b.iter(|| {
                let submission = black_box(submissions.next().expect("a cycle"));
                rules.admit(NOW_S, &network, Some(holder), submission, |_| Ok(())).expect("valid")
            });
        });

        // As in a node, the relay's key is at hand and the account's comes compressed.
        let (checks, relay) = (Vec::from_iter(routes.iter().map(bare)), parsed(relay_key.0));
        let mut cycle = checks.iter().cycle();
        group.bench_function("two_bare_checks", |b| {
            b.iter(|| {
                let (key, [first, second]) = black_box(cycle.next().expect("a cycle"));
                let account = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, key);
                account.verify(&first.0, &first.1).expect("valid");
                relay.verify_sig(&second.0, &second.1).expect("valid");
            });
        });

        let ready = Vec::from_iter(checks.iter().map(|(key, checks)| (parsed(*key), checks)));
        let mut cycle = ready.iter().cycle();
        group.bench_function("two_bare_checks_with_decoded_keys", |b| {
            b.iter(|| {
                let (account, [first, second]) = black_box(cycle.next().expect("a cycle"));
                account.verify_sig(&first.0, &first.1).expect("valid");
                relay.verify_sig(&second.0, &second.1).expect("valid");
            });
        });
    }
}

criterion_group!(all, routes);
criterion_main!(all);
