//! `iacp top`, in a real pseudo-terminal and as a stream.

mod picture;
mod terminal;

use std::io::Read;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use self::terminal::Terminal;
use crate::harness::*;

const TOP: &str = "top -c node-0.toml --interval 100ms";
const HEADING: &str = "thread cpus busy wait pkt/s drop/s p50 p99 queued";

/// Runs `test` while node 0 gets reads, and datagrams that are too short.
fn under_load(overlay: &Overlay, test: impl FnOnce()) {
    let (node, mut client) = (overlay.nodes[0].address, overlay.client(0));
    let (socket, records) = (overlay.site.socket_toward(node), fleet(0..64, 1));
    overlay.store_all(0, &records);
    std::thread::scope(|scope| {
        let (_testing, end) = mpsc::channel::<()>();
        scope.spawn(move || {
            while end.try_recv() == Err(TryRecvError::Empty) {
                socket.send_to(&[1], node).unwrap();
                assert!(client.resolve_all(records.iter().map(|it| it.eid())).all(|it| it.is_ok()));
            }
        });
        test();
    });
}

#[test]
fn all_of_it_fits_80_by_24_and_more_room_shows_more() {
    let (mut overlay, [a, b]) = (Overlay::planned(Backend::Auto, 4), two_cpus());
    overlay.nodes[0].set("cores.workers", format!("{a},{b}"));
    overlay.start_all();
    under_load(&overlay, || {
        let terminal = Terminal::run(&overlay.site, TOP, 80, 24);
        terminal.shows(&[
            "64 records",
            "3 peers; 3 of 4 replicas needed; roster 1 has 4 members",
            "federation off",
            HEADING,
            &format!("worker-0 {a} "),
            &format!("worker-1 {b} "),
            "control",
            "find_value",
            "malformed",
            "all: queues",
            "/512",
            "q: quit",
        ]);
        terminal.press("\x1b[B\x1b[B");
        terminal.shows(&["worker-1: drops/s", "│handshakes "]);
        terminal.press("\x1b[H");
        terminal.shows(&["all: drops/s"]);
        terminal.resize(132, 43);
        terminal.shows(&["all: drops/s", "queued most dropped", "packets/s, peak"]);

        // With too few rows for the threads, the list follows the selection.
        terminal.press("\x1b[B");
        terminal.shows(&["worker-0: drops/s"]);
        terminal.press("\x1b[F");
        terminal.shows(&["all: drops/s"]);
        terminal.resize(80, 18);
        wait_until("the list to scroll", || {
            !terminal.shows(&[HEADING, "q: quit"]).contents().contains("verify-0")
        });
        terminal.resize(9, 2);
        terminal.shows(&["node"]);
    });
}

/// With `IACP_PICTURE=docs/top.svg`, it takes the picture for the docs.
#[test]
fn a_gateways_partners_are_shown() {
    let mut overlay = Overlay::planned(Backend::Auto, 7);
    let [a, b] = two_cpus();
    overlay.nodes[0].set("cores.workers", format!("{a},{b}"));
    overlay.start(1..7);
    let site = &overlay.site;
    site.write(
        "partner.toml",
        &format!("data_dir = 'partner'\nlisten = ['{}']\n", site.address(10)),
    );
    let init = |config: &str, id: &str, place: usize| {
        let listen = site.address(place);
        let made = site.cli(&format!("federation init {id} --listen {listen} -c {config}")).ok();
        made["stanza"].as_str().unwrap().to_owned()
    };
    let (own, partners) =
        (init("node-0.toml", "a.example", 50), init("partner.toml", "b.example", 51));
    site.write("node-0.toml", &(site.read("node-0.toml") + &partners));
    site.write("partner.toml", &(site.read("partner.toml") + &own));
    let mut node = overlay.spawn_run("-c node-0.toml");
    node.await_output("\n");
    let terminal = Terminal::run(site, "top -c node-0.toml --interval 200ms", 112, 36);
    terminal.shows(&["federation 0 of 1 up", "b.example"]);
    let _partner = overlay.spawn_run("-c partner.toml");
    let established = ["federation 1 of 1 up", "b.example"];
    terminal.shows(&established);

    if let Some(path) = std::env::var_os("IACP_PICTURE") {
        under_load(&overlay, || {
            let history_is_full = Instant::now() + Duration::from_secs(25);
            wait_until("a history", || Instant::now() > history_is_full);
            std::fs::write(path, picture::svg(&terminal.shows(&established))).unwrap();
        });
    }
}

#[test]
fn every_way_out_restores_the_terminal() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let keys = ["q", "\x1b", "\x03"].map(Ok);
    let signals = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT].map(Err);
    for way in keys.into_iter().chain(signals) {
        let mut terminal = Terminal::run(&overlay.site, TOP, 80, 24);
        terminal.shows(&[HEADING]);
        assert!(!terminal.is_ordinary());
        way.map_or_else(|signal| terminal.signal(signal), |key| terminal.press(key));
        assert!(terminal.ends_restored().success(), "{way:?}");
    }
    let counted = format!("{TOP} --count 2");
    assert!(Terminal::run(&overlay.site, &counted, 80, 24).ends_restored().success());
}

#[test]
fn it_ends_when_its_terminal_is_closed() {
    let overlay = Overlay::running(Backend::Auto, 1);
    let (mut child, mut pty, _) = terminal::spawn(&overlay.site, TOP, 80, 24);
    pty.read_exact(&mut [0; 200]).unwrap();
    drop(pty);
    let status = wait_for("top to end", || child.try_wait().unwrap());
    assert!(matches!(status.code(), Some(0 | exit::FAILED)), "{status}");
}

#[test]
fn it_needs_a_node_to_start_and_outlasts_a_restart() {
    let mut overlay = Overlay::planned(Backend::Auto, 3);
    overlay.save();
    let mut early = Terminal::run(&overlay.site, TOP, 80, 24);
    assert_eq!(early.ends_restored().code(), Some(exit::FAILED));
    early.shows(&["no node is running"]);

    overlay.start(0..1);
    let terminal = Terminal::run(&overlay.site, TOP, 80, 24);
    terminal.shows(&["too few peers for a quorum"]);
    overlay.stop(0..1, Signal::SIGKILL);
    terminal.shows(&["NO ANSWER"]);
    overlay.start_all();
    terminal.shows(&["2 peers", "0 records"]);
}

#[test]
fn the_stream_adds_up_to_what_was_sent() {
    let overlay = Overlay::running(Backend::Auto, 1);
    assert_mentions(
        &overlay.site.plain_cli(TOP).exits(exit::USAGE).stderr,
        &["terminal", "--json"],
    );
    let mut top = overlay.site.spawn_client(&format!("{TOP} --json"), &[]);
    top.await_output("\n");
    let node = overlay.nodes[0].address;
    let socket = overlay.site.socket_toward(node);
    (0..20).for_each(|_| _ = socket.send_to(&[1], node).unwrap());

    let frames = || json_lines(top.stdout().rsplit_once('\n').unwrap().0);
    let dropped = |frames: &[Value], pointer: &str| {
        let count = |frame: &Value| {
            Some((frame.pointer(pointer)?.as_f64()? * frame["interval_ms"].as_f64()? / 1e3).round())
        };
        frames.iter().filter_map(count).sum::<f64>()
    };
    let frames = wait_for("the drops", || {
        Some(frames()).filter(|it| dropped(it, "/total/drops/malformed") >= 20.0)
    });
    for pointer in ["/total/drops_per_s", "/total/packets_per_s", "/threads/0/drops/malformed"] {
        assert_eq!(dropped(&frames, pointer), 20.0, "{pointer}");
    }
    let quorum = json!({ "roster_version": 1, "members": 1, "replicas": 1, "needed": 1 });
    assert_fields(&frames[0], json!({ "peers": 0, "quorum": quorum, "federation": null }));
    assert!(frames.iter().any(|frame| frame["threads"][0]["p99_us"].is_u64()));
}
