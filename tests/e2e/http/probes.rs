//! `/healthz` and `/readyz`.

use nix::sys::signal::Signal;

use super::*;

#[test]
fn a_stalled_node_is_not_ready_and_in_the_end_not_alive() {
    let (overlay, http) = serving(1, &[("dataplane.control_stall", "1s".into())]);
    http.await_status("/readyz", 200);
    let frozen = overlay.freeze(0, "control");
    http.await_status("/readyz", 503);
    http.get("/readyz").fails(503, &["stalled"]);
    let metrics = http.metrics();
    assert_eq!([metrics["iacp_control_stalled"], metrics["iacp_ready"]], [1.0, 0.0]);
    http.await_status("/healthz", 503);
    http.get("/healthz").fails(503, &["stalled"]);
    drop(frozen);
    http.await_status("/readyz", 200);
    http.get("/readyz").json(200);
}

#[test]
fn a_wiped_node_is_alive_but_not_ready_until_it_has_caught_up() {
    let mut overlay = Overlay::brisk(4).with_http();
    overlay.start_all();
    overlay.store_all(0, &fleet(0..4, 1));
    overlay.stop(1..4, Signal::SIGKILL);
    overlay.wipe(0);
    let http = overlay.http(0);
    http.get("/readyz").fails(503, &["catching up"]);
    http.get("/healthz").json(200);
    overlay.start(1..4);
    http.await_status("/readyz", 200);
    assert_eq!(http.metrics()["iacp_catching_up"], 0.0);
}
