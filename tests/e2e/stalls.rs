//! A node with one thread standing still.

use iacp_client::{Error, WriteError};
use iacp_proto::wire::{Reason, Reply, Request};

use crate::harness::*;

fn holding_one_record() -> (Overlay, iacp_client::Record) {
    let mut overlay = Overlay::brisk(1);
    overlay.set("dataplane.control_stall", "1s");
    overlay.start_all();
    let record = fleet(0..1, 1).remove(0);
    overlay.offer(0, &record).unwrap();
    (overlay, record)
}

#[test]
fn while_control_stands_still_the_node_is_unavailable_and_then_it_recovers() {
    let (overlay, record) = holding_one_record();
    let (frozen, newer) = (overlay.freeze(0, "control"), fleet(0..1, 2));
    wait_until("the worker to notice", || {
        overlay.glance(0, record.eid()) == Err(Reason::Unavailable)
    });
    assert_eq!(overlay.glance(0, identity("never published").eid()), Err(Reason::Unavailable));
    assert!(matches!(overlay.ask(0, Request::Ping), Ok(Reply::Pong(_))));
    assert_eq!(overlay.status(0)["stalled"], true);
    let frame = overlay.site.cli("top -c node-0.toml --count 1 --interval 100ms").ok();
    assert_mentions(&frame["warnings"].to_string(), &["control stands still"]);
    let mut client = overlay.hasty_client(0);
    assert!(matches!(client.resolve(record.eid()), Err(Error::Unavailable(_))));
    assert!(client.store(newer[0].clone()).unwrap_err().is_unavailable());

    drop(frozen);
    overlay.assert_resolves(0, &[record]);
    overlay.store_all(0, &newer);
    overlay.assert_resolves(0, &newer);
}

#[test]
fn while_the_disk_stands_still_reads_go_on_and_no_write_is_acknowledged_or_shown() {
    let (overlay, record) = holding_one_record();
    let (frozen, newer) = (overlay.freeze(0, "disk"), fleet(0..1, 2).remove(0));
    let mut client = overlay.hasty_client(0);
    // Together these outlast `control_stall`.
    for _ in 0..3 {
        let stored = client.store(newer.clone());
        assert!(matches!(stored, Err(Error::Write(WriteError::Unavailable(_)))), "{stored:?}");
    }
    assert_eq!(overlay.held_by(0, record.eid()), [record]);

    drop(frozen);
    overlay.offer(0, &newer).unwrap();
    assert_eq!(overlay.held_by(0, newer.eid()), [newer]);
}
