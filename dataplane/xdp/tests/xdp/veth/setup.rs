//! Attaching, binding, letting go, and the errors on the way.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use iacp_xdp::testbed::{Host, Testbed, TestbedConfig};
use iacp_xdp::{AttachMode, Cause, CopyMode, Filter, Interface, Program};
use iacp_xdp::{SetupError, Socket, SocketConfig};

use super::support::*;

const CHILD_MARKER: &str = "IACP_XDP_TEST_CHILD";

fn failure<T>(result: Result<T, SetupError>) -> (Cause, i32) {
    let error = result.err().expect("setup fails");
    (error.cause, error.os_error.raw_os_error().expect("errno is kept"))
}

fn has_program(host: &Host) -> bool {
    host.ip(&format!("link show {}", host.interface())).unwrap().contains("prog/xdp")
}

/// Runs the calling test again as a process in `host`, under the `wrapper` command line.
fn child(host: &Host, wrapper: &str) -> Command {
    let mut command = host.command("env");
    command.args(wrapper.split_whitespace()).arg(env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture", "--exact", thread::current().name().unwrap()]);
    command.env(CHILD_MARKER, "1");
    command
}

/// In a child, sets up a socket, reports how that went, and holds it until stdin closes.
fn served_as_child() -> bool {
    if env::var_os(CHILD_MARKER).is_none() {
        return false;
    }
    let socket = Program::attach(&Interface::by_name("server0").unwrap(), &listen())
        .and_then(|program| Socket::bind(&program, 0, &SocketConfig::default()));
    match &socket {
        Ok(_) => println!("child is ready"),
        Err(error) => println!("{error}"),
    }
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
    true
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn interfaces_are_described_from_inside_a_namespace() {
    let config = TestbedConfig { queues: 3, mtu: 1400, ..TestbedConfig::default() };
    let bed = Testbed::new(&config).unwrap();
    let found = interface(&bed.server);
    assert_eq!((found.mac, found.mtu, found.rx_queues), (bed.server.mac(), 1400, 3));
    assert_eq!(found.driver, "veth");
    assert!(bed.server.ip("link show server0").unwrap().starts_with(&format!("{}:", found.index)));
    assert!(found.strips_vlan_tags);
    bed.server.set_offloads("rxvlan off").unwrap();
    assert!(!interface(&bed.server).strips_vlan_tags);

    let look_up = |name| failure(bed.server.run(|| Interface::by_name(name)).unwrap());
    assert_eq!(look_up("client0"), (Cause::NoSuchInterface, libc::ENODEV));
    assert_eq!(look_up("lo").0, Cause::NotEthernet);
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn the_program_is_gone_after_sigkill() {
    if served_as_child() {
        return;
    }
    let bed = testbed();
    let mut command = child(&bed.server, "");
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    // The child's stdin stays open, so the wait must also end on its error message.
    let report = lines
        .by_ref()
        .map(Result::unwrap)
        .find(|line| line.contains("child is") || line.contains("AF_XDP"));
    let was_attached = has_program(&bed.server);
    process.kill().unwrap();
    process.wait().unwrap();

    assert!(was_attached, "{report:?}");
    assert!(!has_program(&bed.server));
    let mut successor = xdp_socket(&bed.server, &listen());
    assert_round_trip(&kernel_socket(&bed.client, CLIENT_V4), &mut successor, SERVER_V4, b"hello");
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn the_program_lives_as_long_as_its_sockets() {
    let bed = testbed();
    let socket = xdp_socket(&bed.server, &listen());
    assert!(has_program(&bed.server));
    assert_eq!(failure(attach(&bed.server, &listen())), (Cause::ProgramAttached, libc::EBUSY));
    drop(socket);
    // Another test's child may hold a copy of the link between its fork and its exec.
    let started = Instant::now();
    while has_program(&bed.server) {
        assert!(started.elapsed() < PATIENCE, "the program stayed attached");
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn binding_waits_for_a_busy_queue_but_not_for_ever() {
    let bed = testbed();
    let program = attach(&bed.server, &listen()).unwrap();
    let bind_within = |busy_timeout| {
        bind(&bed.server, &program, 0, &SocketConfig { busy_timeout, ..SocketConfig::default() })
    };
    let holder = bind_within(PATIENCE).unwrap();
    assert_eq!(failure(bind_within(Duration::from_millis(30))), (Cause::QueueBusy(0), libc::EBUSY));

    let mut successor = thread::scope(|scope| {
        let waiting = scope.spawn(|| bind_within(PATIENCE));
        thread::sleep(Duration::from_millis(200));
        drop(holder);
        waiting.join().unwrap().unwrap()
    });
    assert_round_trip(&kernel_socket(&bed.client, CLIENT_V4), &mut successor, SERVER_V4, b"hello");
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_driver_without_xdp_gets_the_generic_hook() {
    let bed = testbed();
    bed.server.ip("link add bridge0 type bridge").unwrap();
    let attach_to = |name| Program::attach(&Interface::by_name(name)?, &listen());
    let mode = |name| bed.server.run(|| attach_to(name)).unwrap().unwrap().mode();
    assert_eq!(mode("bridge0"), AttachMode::Generic);
    assert_eq!(mode("server0"), AttachMode::Native);
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn unusable_settings_are_named() {
    let bed = testbed();
    let mut bond = interface(&bed.server);
    bond.driver = "bonding".into();
    assert_eq!(
        failure(bed.server.run(|| Program::attach(&bond, &listen())).unwrap()).0,
        Cause::Bond
    );
    for count in [0, 65] {
        let refused = attach(&bed.server, &Filter::Listen(vec![SERVER_V6; count]));
        assert!(matches!(failure(refused).0, Cause::InvalidSettings(_)));
    }

    let most = (1..=64).map(|port| (SERVER_V6.ip(), port).into()).collect();
    let program = attach(&bed.server, &Filter::Listen(most)).unwrap();
    let refusal = |queue, config| failure(bind(&bed.server, &program, queue, &config));
    let default = SocketConfig::default;
    assert_eq!(refusal(1, default()).0, Cause::NoSuchQueue { queue: 1, queues: 1 });
    let odd_size = SocketConfig { rx_frames: 100, ..default() };
    assert!(matches!(refusal(0, odd_size).0, Cause::InvalidSettings(_)));
    let zero_copy = SocketConfig { copy_mode: Some(CopyMode::ZeroCopy), ..default() };
    assert_eq!(refusal(0, zero_copy), (Cause::NoZeroCopy, libc::EOPNOTSUPP));

    let jumbo = Testbed::new(&TestbedConfig { mtu: 9000, ..TestbedConfig::default() }).unwrap();
    assert_eq!(failure(attach(&jumbo.server, &listen())), (Cause::MtuTooLarge(9000), libc::ERANGE));
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn missing_privileges_are_named() {
    if served_as_child() {
        return;
    }
    for (wrapper, expected) in [
        ("setpriv --bounding-set -all", "needs CAP_BPF and CAP_NET_ADMIN"),
        ("setpriv --bounding-set -all,+bpf,+net_admin", "needs CAP_NET_RAW"),
        ("prlimit --memlock=65536 setpriv --bounding-set -ipc_lock", "cannot lock 6291456 bytes"),
        ("setpriv --bounding-set -all,+bpf,+net_admin,+net_raw,+ipc_lock", "child is ready"),
    ] {
        let bed = testbed();
        let output = child(&bed.server, wrapper).output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains(expected),
            "{wrapper}: {output:?}"
        );
    }
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn a_testbed_cleans_up() {
    let bed = testbed();
    let names = [&bed.server, &bed.client].map(|host| host.namespace().to_owned());
    let exist =
        || names.each_ref().map(|name| std::path::Path::new("/run/netns").join(name).exists());
    assert_eq!(exist(), [true, true]);
    drop(bed);
    assert_eq!(exist(), [false, false]);
}
