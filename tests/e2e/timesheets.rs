//! Each thread's time and each worker's latency, as `status` gives them.

use iacp_proto::wire::Request;
use serde_json::Value;

use crate::harness::*;

fn times(status: &Value, name: &str) -> [u64; 3] {
    let threads = status["threads"].as_array().unwrap();
    let thread = threads.iter().find(|thread| thread["name"] == name).expect(name);
    ["busy_us", "idle_us", "blocked_us"].map(|field| thread[field].as_u64().expect(field))
}

fn total<'a>(counts: impl IntoIterator<Item = &'a Value>) -> u64 {
    counts.into_iter().map(|count| count.as_u64().unwrap()).sum()
}

#[test]
fn every_packet_is_timed_once_and_no_thread_s_times_go_back() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let before = overlay.status(0);
    overlay.store_all(0, &fleet(0..50, 1));
    (0..50).for_each(|_| _ = overlay.ask(0, Request::Ping).unwrap());
    let after = wait_for("the last batch to be timed", || {
        let status = overlay.status(0);
        let workers = status["workers"].as_array().unwrap();
        let timed =
            total(workers.iter().flat_map(|it| it["latency"]["counts"].as_array().unwrap()));
        let taken = total(status["packets"].as_object().unwrap().values());
        (timed == taken && taken >= 100).then_some(status)
    });
    for name in ["worker-0", "verify-0", "control", "disk"] {
        let ([busy, idle, blocked], earlier) = (times(&after, name), times(&before, name));
        assert!(busy > 0 && idle > 0, "{name}: {after}");
        assert!(busy >= earlier[0] && idle >= earlier[1] && blocked >= earlier[2], "{name}");
    }
}
