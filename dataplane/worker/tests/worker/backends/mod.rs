//! Workers on threads and loopback sockets. Every test runs on each back end.

mod client;
mod rings;
mod server;
mod udp;

use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never saw that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            #[test]
            fn io_uring() {
                super::$test(iacp_dataplane::BackendKind::IoUring);
            }

            #[test]
            fn mio() {
                super::$test(iacp_dataplane::BackendKind::Mio);
            }
        })*
    };
}
use on_each_backend;
