//! What a node tells its service manager, read from a real datagram socket.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use super::stop_cleanly;
use crate::harness::*;

const TIMEOUT: Duration = Duration::from_millis(200);

struct Manager(UnixDatagram);

impl Manager {
    /// Gives the launcher that makes a node report here.
    fn at(site: &Site) -> (Self, String) {
        let socket = site.path("notify");
        let launcher = format!("env NOTIFY_SOCKET={}", socket.display());
        (Self(UnixDatagram::bind(socket).unwrap()), launcher)
    }

    fn hear(&self, patience: Duration) -> Option<String> {
        let mut buffer = [0; 256];
        self.0.set_read_timeout(Some(patience)).unwrap();
        let length = self.0.recv(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).trim().to_owned())
    }

    fn await_word(&self, word: &str) {
        wait_until(word, || self.hear(PATIENCE).expect(word) == word);
    }
}

#[test]
fn the_watchdog_is_fed_only_while_control_beats() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    overlay.save();
    let (manager, launcher) = Manager::at(&overlay.site);
    let launcher = format!("{launcher} WATCHDOG_USEC={}", TIMEOUT.as_micros());
    let node = overlay.spawn_run_on(0, &launcher, "-c node-0.toml");
    manager.await_word("READY=1");
    // At once, and not after waiting: ready means that it answers.
    overlay.status(0);
    manager.await_word("WATCHDOG=1");

    let stalls = || node.stderr().matches("the watchdog is not fed").count();
    let frozen = overlay.freeze(0, "control");
    // On a crowded host control can miss a beat by itself, so let this stall outlast any such.
    wait_until("the feeding to stop", || manager.hear(TIMEOUT * 5).is_none() && stalls() > 0);
    assert_eq!(manager.hear(TIMEOUT * 5), None);
    overlay.status(0);

    drop(frozen);
    manager.await_word("WATCHDOG=1");
    std::thread::scope(|scope| {
        scope.spawn(|| manager.await_word("STOPPING=1"));
        stop_cleanly(node);
    });
}

#[test]
fn a_node_that_cannot_start_is_never_ready_and_one_without_a_watchdog_feeds_none() {
    let overlay = Overlay::planned(Backend::Auto, 1);
    overlay.save();
    let (manager, launcher) = Manager::at(&overlay.site);
    let run = || overlay.spawn_run_on(0, &launcher, "-c node-0.toml");
    let occupied = overlay.site.occupy(0);
    run().wait().fails(exit::FAILED, &["already in use"]);
    assert_eq!(manager.hear(TIMEOUT), None);

    drop(occupied);
    let node = run();
    assert_eq!(manager.hear(PATIENCE).unwrap(), "READY=1");
    stop_cleanly(node);
    assert_eq!(manager.hear(PATIENCE).unwrap(), "STOPPING=1");
}
