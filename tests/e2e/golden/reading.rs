//! Reads a copy of a golden folder: what expires through the library, as of the day that it was
//! written, and what stays through real nodes.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::Path;

use iacp_client::{Error, Fault, Form, Identity, Network, Standing, Target};
use iacp_control::{Note, Store};
use iacp_planes::RecordTable;
use iacp_proto::trust::Dossier;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde_json::json;

use super::*;

pub fn read_back(folder: &Path) {
    let mut overlay = planned();
    // The stores name their old peers at IPv4 ports, which may now be anyone's.
    overlay.nodes.iter_mut().for_each(|node| node.address.set_ip(Ipv6Addr::LOCALHOST.into()));
    introduce(&mut overlay);
    overlay.save();
    for place in ["", "library"] {
        copy(folder, &overlay.site.path(place));
    }
    stores(&overlay.site);
    overlay.start_as_saved(overlay.all());
    overlay.await_peers(overlay.all(), NODES - 1);
    overlay.await_caught_up(overlay.all());
    notes_and_agents(&overlay);
    evidence(&overlay);
    names_and_routes(&overlay);
}

/// All of a store's keys, and its notes.
fn load(data_dir: &Path) -> (BTreeMap<iacp_client::Key, Dossier>, Vec<Note>) {
    let (table, mut dossiers) = (RecordTable::new(0), BTreeMap::new());
    let saved = Store::open(data_dir, &Network::default()).unwrap().load(&table).unwrap();
    for shard in 0..RecordTable::SHARDS {
        table.scan(shard, |key, held| {
            _ = dossiers.insert(*key, Dossier::decode(held.items).unwrap())
        });
    }
    (dossiers, saved.notes.into_keys().collect())
}

fn stores(site: &Site) {
    let folders = ["node-0", "node-1", "node-2", "newborn/data"];
    let stores = folders.map(|name| load(&site.path("library").join(name)));
    let has = |is_wanted: fn(&Note) -> bool| stores.iter().flat_map(|it| &it.1).any(is_wanted);
    assert!(has(|it| matches!(it, Note::Newborn)) && has(|it| matches!(it, Note::Restored)));
    assert!(has(|it| matches!(it, Note::Roster(1))) && has(|it| matches!(it, Note::Roster(2))));
    assert!(has(|it| matches!(it, Note::CaughtUp)) && has(|it| matches!(it, Note::Peers)));
    assert!(has(|it| *it == Note::Barred(identity("ousted").eid())));
    assert!(has(|it| *it == Note::Liabilities(identity("host").eid())));
    assert!(has(|it| matches!(it, Note::Conflict(_))) && has(|it| matches!(it, Note::Votes(_))));
    Identity::load(site.path("newborn/data/node.key")).unwrap();

    let then_ms = site.read("written-ms").trim().parse().unwrap();
    let held = |name| {
        let key = identity(name).eid().key();
        let dossier = stores.iter().find_map(|(dossiers, _)| dossiers.get(&key)).expect(name);
        assert!(dossier.versions.records().iter().all(|it| it.is_authentic(&Network::default())));
        dossier
    };
    let live = |name| held(name).record(then_ms).expect(name);
    assert_eq!(live("plain").content(), at(HERE).with_endpoint(ENDPOINT));
    assert_eq!((live("moved").form(), live("moved").content()), (Form::Migration, at(THERE)));
    let evolved = live("evolved");
    assert_eq!((evolved.form(), evolved.content().app_digest), (Form::Evolve, Some(APP_DIGEST)));
    assert_eq!(evolved.host(), Some(identity("host").eid()));
    assert!(held("gone").versions.generation().is_some() && held("gone").record(then_ms).is_none());
    assert_eq!(held("torn").standing(then_ms), Standing::Conflict);
    assert_eq!(held("torn").ledger.offences().len(), 1);
    assert_eq!(held("revoked").ledger.successor(then_ms), Some(identity("heir").eid()));

    site.write("fresh.toml", "data_dir = 'fresh'");
    site.cli("restore node-0.backup --alone -c fresh.toml").ok();
    assert!(load(&site.path("fresh")).0.keys().eq(stores[0].0.keys()));
    assert_eq!(
        Identity::load(site.path("fresh/node.key")).unwrap().eid(),
        identity("node-0").eid()
    );

    // They have expired, but a node that cannot read one does not start.
    for folder in ["fresh", "library/node-0"] {
        let database = Database::open(site.path(folder).join("federation.redb")).unwrap();
        let tombstones = TableDefinition::<u32, &[u8]>::new("tombstones");
        let table = database.begin_read().unwrap().open_table(tombstones).unwrap();
        let mut rows = table.iter().unwrap().map(|row| row.unwrap().1);
        assert!(rows.any(|row| row.value().ends_with(TOMBSTONE_END)), "{folder}");
    }
}

fn notes_and_agents(overlay: &Overlay) {
    for node in overlay.all() {
        assert_eq!(overlay.status(node)["eid"], json!(overlay.nodes[node].eid));
        assert_eq!(overlay.count(node, "/roster/version"), 2);
    }
    let admin = |command: &str| overlay.site.cli(&format!("{command} -c node-0.toml")).ok();
    assert_mentions(&admin("conflicts").to_string(), &["cut-off"]);
    let listed = || admin("agent list")["agents"].as_array().cloned().filter(|it| !it.is_empty());
    let [agent] = &wait_for("the local agents", listed)[..] else { panic!("one agent is left") };
    assert_fields(agent, json!({ "id": "kept", "endpoints": [ENDPOINT], "capabilities": ["pay"] }));
}

fn evidence(overlay: &Overlay) {
    let counted = "offence counted";
    for (key, standing, expected) in [
        ("revoked", "revoked", &["revocation in-force"][..]),
        ("ousted", "revoked", &["revocation in-force"]),
        ("reinstated", "nominal", &["revocation reversed", "reversal in-force"]),
        ("slashed", "slashed", &[counted, counted, counted, "slash in-force"]),
    ] {
        let ledger = overlay.cli(0, &format!("ledger {}", identity(key).eid())).ok();
        assert_eq!(ledger["standing"], standing, "{key}");
        assert_eq!(crate::trust::entries(&ledger), expected, "{key}");
        let entries = ledger["entries"].as_array().unwrap();
        assert!(entries.iter().all(|entry| entry["votes"][0].is_object()), "{ledger}");
    }
    overlay.cli(0, "revoke --record plain.cert").ok();
}

fn names_and_routes(overlay: &Overlay) {
    let mut client = publisher(overlay);
    let mut resolve = |name: &str| client.resolve_name(&name.parse().unwrap()).unwrap();
    let keys = Vec::from_iter(resolve(TILL).chain.0.iter().map(|link| link.key));
    assert_eq!(keys, ["owner", "manager", "plain"].map(|name| identity(name).eid()));
    assert_eq!(resolve("org.example.unbound").target, Target::Unbound);
    let closed = resolve("org.example.closed.till").target;
    assert!(matches!(&closed, Target::Broken(it) if it.fault == Fault::Withdrawn), "{closed:?}");
    let mut claim = |name: &str| client.register(&identity("rival"), name.parse().unwrap(), |_| {});
    assert!(matches!(claim("org"), Err(Error::NameTaken { .. })));
    // One builds on an old decision, and the other on old votes.
    claim("org.other").unwrap();
    claim(&format!("{UNDECIDED}s")).unwrap();

    for (account, revision, is_conflict) in [("ann", 7, false), ("bob", 3, true)] {
        let found = client.read_routes(&meshline::context(), &meshline::account(account)).unwrap();
        assert_eq!(
            (found.routes.revision(), found.routes.is_conflict()),
            (Some(revision), is_conflict)
        );
    }
}
