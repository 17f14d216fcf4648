//! The store on disk: its limits, its marks, and a disk that is full.

use std::fs;
use std::path::PathBuf;

use iacp_client::{Content, Network, Record, expiry_after};
use iacp_proto::wire::Reason;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use redb::{Database, DatabaseError, ReadOnlyDatabase, TableDefinition};

use crate::harness::*;

/// Room for the log, and for none of the store's pages that hold records.
const FULL_DISK_BYTES: u64 = 16 << 10;

fn holding(agents: usize) -> (Overlay, Vec<Record>) {
    let (mut overlay, records) = (Overlay::brisk(1), fleet(0..agents, 1));
    overlay.start_all();
    overlay.store_all(0, &records);
    (overlay, records)
}

fn store_path(overlay: &Overlay) -> PathBuf {
    overlay.site.path("node-0/store.redb")
}

/// Gives all that the node has acknowledged by the end.
fn assert_refuses_serves_and_heals(overlay: &Overlay, mut held: Vec<Record>) -> Vec<Record> {
    let more = fleet(held.len()..held.len() + 200, 1);
    assert!(overlay.client(0).store_all(&more).iter().all(Result::is_err));
    assert_eq!(overlay.offer(0, &more[0]), Err(Reason::StorageFailed));
    assert_eq!(overlay.status(0)["storage_failing"], true);
    assert_mentions(&overlay.site.plain_cli("status -c node-0.toml").stdout, &["FAILING"]);
    assert_eq!(overlay.held_by(0, more[0].eid()), []);
    overlay.assert_resolves(0, &held);
    let process = overlay.nodes[0].process();
    wait_until("the log", || process.stderr().contains("writes are refused"));
    assert_eq!(process.stderr().matches("writes are refused").count(), 1);

    process.limit_file_size(None);
    wait_until("the store to heal", || overlay.offer(0, &more[0]).is_ok());
    overlay.store_all(0, &more);
    assert_eq!(overlay.status(0)["storage_failing"], false);
    held.extend(more);
    held
}

#[test]
fn a_full_disk_withholds_acknowledgements_shows_and_heals_without_a_restart() {
    let (mut overlay, held) = holding(500);
    overlay.nodes[0].process().limit_file_size(Some(FULL_DISK_BYTES));
    let held = assert_refuses_serves_and_heals(&overlay, held);
    overlay.restart(0..1, SIGKILL);
    overlay.assert_resolves(0, &held);
}

#[test]
fn a_node_starts_and_serves_on_a_full_disk() {
    for signal in [SIGTERM, SIGKILL] {
        let (mut overlay, held) = holding(500);
        overlay.nodes[0].process().limit_file_size(Some(FULL_DISK_BYTES));
        assert!(overlay.client(0).store_all(&fleet(0..200, 2)).iter().all(Result::is_err));
        overlay.stop(0..1, signal);
        overlay.start_with_file_size_limit(0, FULL_DISK_BYTES);
        let held = assert_refuses_serves_and_heals(&overlay, held);
        overlay.restart(0..1, SIGKILL);
        overlay.assert_resolves(0, &held);
    }
}

#[test]
fn a_full_table_refuses_new_keys_and_updates_old_ones() {
    let mut overlay = Overlay::brisk(1);
    overlay.set("records.limit", 50);
    overlay.start_all();
    // All at once, so that keys on their way to the disk must be counted too.
    let results = overlay.client(0).store_all(&fleet(0..80, 1));
    let (held, refused): (Vec<_>, Vec<_>) = (0..80).partition(|&n| results[n].is_ok());
    assert_eq!((held.len(), overlay.copies()), (50, 50));
    assert_mentions(&results[refused[0]].as_ref().unwrap_err().to_string(), &["table is full"]);

    overlay.restart(0..1, SIGKILL);
    let newer = fleet(0..80, 2);
    assert_eq!(overlay.offer(0, &newer[refused[0]]), Err(Reason::Full));
    let updates: Vec<_> = held.iter().map(|&n| newer[n].clone()).collect();
    overlay.store_all(0, &updates);
    overlay.assert_resolves(0, &updates);
}

#[test]
fn a_store_of_another_network_or_format_is_refused_and_left_as_it_is() {
    let (mut overlay, held) = holding(10);
    overlay.stop(0..1, SIGTERM);
    let mark_format = |overlay: &Overlay, format: &str| {
        let database = Database::open(store_path(overlay)).unwrap();
        let transaction = database.begin_write().unwrap();
        let meta = TableDefinition::<&str, &str>::new("meta");
        let mut table = transaction.open_table(meta).unwrap();
        let previous = table.insert("format", format).unwrap().unwrap().value().to_owned();
        drop(table);
        transaction.commit().unwrap();
        previous
    };
    let own_format = mark_format(&overlay, "99");
    let reads = format!("reads format {own_format}");
    overlay.refusal("").fails(exit::FAILED, &["store.redb", "has format 99", &reads]);
    mark_format(&overlay, &own_format);

    overlay.nodes[0].unset("admission.roster");
    let belongs = format!("belongs to network \"{}\", not \"staging\"", Network::default());
    overlay.refusal("--set network=staging").fails(exit::FAILED, &["store.redb", &belongs]);
    overlay.nodes[0].set("admission.roster", "roster.pem");
    overlay.start_all();
    overlay.assert_resolves(0, &held);
}

#[test]
fn a_signal_closes_the_store_so_that_the_next_start_repairs_nothing() {
    let (mut overlay, _) = holding(10);
    let open = |overlay: &Overlay| ReadOnlyDatabase::open(store_path(overlay)).map(drop);
    overlay.stop(0..1, SIGKILL);
    assert!(matches!(open(&overlay), Err(DatabaseError::RepairAborted)));
    overlay.start(0..1);
    overlay.stop(0..1, SIGTERM);
    open(&overlay).unwrap();
}

#[test]
fn endless_refreshes_do_not_balloon_the_file() {
    let (overlay, _) = holding(0);
    let agents: Vec<_> = (0..100).map(|n| identity(&format!("agent-{n}"))).collect();
    let long = format!("https://agent.example/{}", "a".repeat(200));
    let content = (0..4).fold(Content::default(), |all, n| all.with_endpoint(format!("{long}{n}")));
    let (mut client, first_expiry) = (overlay.client(0), expiry_after(HOUR).unwrap());
    let mut written = 0;
    for round in 0..100 {
        let sign =
            |agent| Record::sign(&Network::default(), agent, 1, first_expiry + round, &content);
        let records: Vec<_> = agents.iter().map(|agent| sign(agent).unwrap()).collect();
        assert!(client.store_all(&records).iter().all(Result::is_ok));
        assert!(overlay.holds(0, &records[0]));
        written += records.iter().map(|record| record.as_bytes().len() as u64).sum::<u64>();
    }
    let size = fs::metadata(store_path(&overlay)).unwrap().len();
    assert!(size < written / 4, "{size} bytes after {written} were written");
}

#[test]
fn a_signer_whose_clock_is_ahead_is_told_so_and_locks_nobody_out() {
    let (overlay, held) = holding(1);
    let ahead = fleet(0..1, expiry_after(HOUR).unwrap()).remove(0);
    assert_mentions(&overlay.client(0).store(ahead).unwrap_err().to_string(), &["clock"]);
    overlay.assert_resolves(0, &held);
}
