//! Starts, stops and questions real nodes. A [`Site`] is where one test's processes run, and an
//! [`Overlay`] is a roster of nodes there. A site is on loopback or on a [`Lan`].

mod backend;
mod churn;
mod dnsmasq;
mod http;
mod lan;
mod namespace;
mod openapi;
mod overlay;
mod process;
mod replica;
mod site;

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use iacp_client::{Content, Identity, Key, Network, Record, expiry_after};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::gettid;
use serde_json::Value;

pub use self::backend::Backend;
pub(crate) use self::backend::{on_af_xdp, on_each_backend};
pub use self::dnsmasq::Dnsmasq;
pub use self::http::{Http, Response};
pub use self::lan::{Host, INTERFACE, Lan};
pub use self::overlay::Overlay;
pub use self::process::{Ended, Process};
pub use self::site::Site;

/// Only a test that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

/// Locators for agents. Nothing is ever sent to them.
pub const HERE: &str = "192.0.2.1:443";
pub const THERE: &str = "[2001:db8::2]:8443";

/// The exit codes that scripts rely on.
pub mod exit {
    pub const FAILED: i32 = 1;
    pub const USAGE: i32 = 2;
    pub const ABSENT: i32 = 3;
    pub const UNTRUSTED: i32 = 4;
    pub const UNAVAILABLE: i32 = 5;
}

/// Tries until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, attempt)
}

#[track_caller]
pub fn wait_within<T>(patience: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Runs `test` on a thread that `restrict` has changed for good. The processes that it starts
/// inherit the restriction, and no other test does.
pub fn restricted(restrict: impl FnOnce() + Send, test: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            restrict();
            test();
        });
    });
}

pub fn two_cpus() -> [usize; 2] {
    let allowed = sched_getaffinity(gettid()).unwrap();
    let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
    [(); 2].map(|()| cpus.next().expect("this test needs two CPUs"))
}

/// The same name gives the same key in every run.
pub fn identity(name: &str) -> Identity {
    Identity::from_seed(Key::of(name.as_bytes()).0)
}

pub fn at(locator: &str) -> Content {
    Content::at(locator.parse::<SocketAddr>().unwrap())
}

/// A record for the default network, with no stamp yet.
pub fn record(agent: &Identity, generation: u64, content: &Content) -> Record {
    let expires_ms = expiry_after(HOUR).unwrap();
    Record::sign(&Network::default(), agent, generation, expires_ms, content).unwrap()
}

/// One record each for the agents with these numbers.
pub fn fleet(numbers: Range<usize>, generation: u64) -> Vec<Record> {
    numbers.map(|n| record(&identity(&format!("agent-{n}")), generation, &at(HERE))).collect()
}

/// `text` as Notepad saves it.
pub fn with_bom_and_crlf(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from {text:?}");
    }
}

/// `object` may have more fields than `expected`.
#[track_caller]
pub fn assert_fields(object: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(object.get(name), Some(value), "{name} in {object}");
    }
}

/// The objects of a `--json` stream.
pub fn json_lines(stdout: &str) -> Vec<Value> {
    stdout.lines().map(|line| serde_json::from_str(line).expect("one object a line")).collect()
}
