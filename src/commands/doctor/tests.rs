//! Each check on a large machine's tree. Mends that write files are run against that tree.

use std::process::Command;
use std::time::Duration;

use super::patient::{Card, Queues};
use super::*;
use crate::cores::machines::{Machine, Numbering};
use crate::cores::{CoreMap, Nic};

const CONFIG: &str = "/srv/my node/iacp.toml";
const THP: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
const CLOCKS: &str = "/sys/devices/system/clocksource/clocksource0";

fn configure(machine: &Machine, text: &str) {
    machine.write(CONFIG, &format!("listen = ['0.0.0.0:4700']\n{text}"));
}

/// Two sockets, as a distribution leaves them: 32 workers on CPU 32-63 with siblings 96-127.
fn untuned() -> Machine {
    let machine = Machine::two_sockets();
    configure(&machine, "");
    for (path, text) in [
        ("/proc/sys/kernel/osrelease", "6.12.9-amd64"),
        ("/proc/sys/net/core/rmem_max", "212992"),
        ("/proc/sys/net/core/wmem_max", "8388608"),
        ("/proc/self/status", "PPid:\t77\nCapEff:\t0000000000000000\nSeccomp:\t0"),
        ("/proc/self/limits", "Max locked memory         8388608     8388608      bytes"),
        (THP, "always madvise [never]"),
        (&format!("{CLOCKS}/current_clocksource"), "hpet"),
        (&format!("{CLOCKS}/available_clocksource"), "tsc hpet acpi_pm "),
    ] {
        machine.write(path, text);
    }
    for cpu in 0..128 {
        let file = format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor");
        machine.write(&file, "schedutil");
    }
    machine
}

fn patient(machine: &Machine) -> Patient {
    let source = ConfigSource { file: Some(machine.place(CONFIG)), settings: Vec::new() };
    let (config, host) = (source.load().unwrap(), machine.host());
    let planned = CoreMap::plan(&config, &host).unwrap();
    let queues = Some(Queues { current: 32, most: 63, kind: "combined" });
    Patient {
        cards: Vec::from_iter(
            Nic::serving(&config, &host.tree).into_iter().map(|nic| Card { nic, queues }),
        ),
        config,
        config_file: source.file,
        host,
        cores: planned.clone(),
        planned,
        node_pid: None,
        ring_failure: None,
        clock_error: Some(Duration::from_millis(20)),
        ruleset: None,
    }
}

#[track_caller]
fn expect(patient: &Patient, check: &str, verdict: Verdict, phrase: &str) -> Vec<String> {
    let finding = examine(patient).into_iter().find(|it| it.check == check).unwrap();
    let said = format!("{} {}", finding.detail, finding.mend.join("\n"));
    assert!(finding.verdict == verdict && said.contains(phrase), "{finding:#?}");
    assert_eq!(finding.mend.is_empty(), matches!(verdict, Verdict::Ok | Verdict::Skip));
    finding.mend
}

fn warnings(patient: &Patient) -> Vec<&'static str> {
    examine(patient).iter().filter(|it| !it.mend.is_empty()).map(|it| it.check).collect()
}

/// Runs commands against the machine's tree. Only `sed` is there to call, and the shell's own.
fn run(machine: &Machine, script: &str) -> String {
    let root = machine.tree().0.display().to_string();
    let script = script.replace("> /sys/", "> sys/").replace("> /proc/", "> proc/");
    let stand_ins = ["sysctl", "systemctl", "ethtool", "nft"]
        .map(|name| format!("{name}() {{ echo {name} \"$@\"; }}\n"));
    let ended =
        Command::new("sh").arg("-ec").arg(stand_ins.concat() + &script).current_dir(root).output();
    let ended = ended.unwrap();
    assert!(ended.status.success(), "{script}\n{ended:?}");
    String::from_utf8(ended.stdout).unwrap()
}

#[test]
fn the_script_mends_an_untuned_machine_and_leaves_lasting_changes_to_people() {
    let machine = untuned();
    machine.write("/proc/811/comm", "irqbalance");
    let before = patient(&machine);
    assert_eq!(
        warnings(&before),
        ["buffers", "irqbalance", "interrupts", "governor", "huge-pages", "clocksource"]
    );
    let script = script(&examine(&before));
    assert!(script.contains("\n# systemctl disable --now irqbalance\n"), "{script}");
    assert_eq!(run(&machine, &script), "sysctl -w net.core.rmem_max=4194304\n");

    let after = patient(&machine);
    assert_eq!(warnings(&after), ["buffers", "irqbalance"]);
    expect(&after, "interrupts", Verdict::Ok, "pinned to CPU 96-127");
    expect(&after, "clocksource", Verdict::Ok, "tsc");
    // Neither the link's interrupt nor one of a queue that is off has been touched.
    for number in [100, 133] {
        let file = format!("/proc/irq/{number}/smp_affinity_list");
        assert_eq!(machine.tree().text(&file).unwrap(), "0-127");
    }
}

#[test]
fn an_operators_own_placement_of_interrupts_stands_unless_it_is_unsound() {
    let machine = untuned();
    let place = |queue: usize, cpu: usize| {
        machine.write(&format!("/proc/irq/{}/smp_affinity_list", 101 + queue), &cpu.to_string())
    };
    (0..32).for_each(|queue| place(queue, 63 - queue));
    expect(&patient(&machine), "interrupts", Verdict::Ok, "32-63");
    place(0, 5);
    expect(&patient(&machine), "interrupts", Verdict::Warn, "1 of 32");
    place(0, 62);
    expect(&patient(&machine), "interrupts", Verdict::Warn, "2 of 32");
    place(0, 127);
    configure(&machine, "cores.workers = '32-63'\ncores.control = '127'");
    expect(&patient(&machine), "interrupts", Verdict::Warn, "1 of 32");
}

#[test]
fn a_core_map_that_ignores_the_topology_is_handed_back_to_auto() {
    for (cores, check, phrase) in [
        ("[cores]\r\nworkers = '40-41,104'\r\n", "siblings", "CPU 40,104 share"),
        ("cores.workers = '40'\ncores.verify = '104'", "siblings", "CPU 40 share"),
        (
            "cores = { workers = '30-33' }",
            "numa",
            "CPU 30-31 are not on the socket of eth0 (node 1)",
        ),
    ] {
        let machine = untuned();
        configure(&machine, &format!("{cores}\n[dataplane]\ncontrol_stall = '9s'"));
        run(&machine, &expect(&patient(&machine), check, Verdict::Warn, phrase).join("\n"));
        let after = patient(&machine);
        expect(&after, check, Verdict::Ok, "");
        assert_eq!(after.config.dataplane.control_stall, Duration::from_secs(9));
    }
}

#[test]
fn a_machine_too_small_to_do_better_is_not_nagged() {
    let machine = Machine::new([1, 1, 1, 2], Numbering::Pairs, 0);
    configure(&machine, "");
    expect(&patient(&machine), "siblings", Verdict::Skip, "no better choice");
}

#[test]
fn idle_isolated_cpus_are_offered_to_the_workers() {
    let machine = untuned();
    machine.write("/sys/devices/system/cpu/isolated", "48-63,112-127");
    configure(&machine, "[cores]\nworkers = 'auto'");
    run(&machine, &expect(&patient(&machine), "isolated", Verdict::Warn, "48-63").join("\n"));
    expect(&patient(&machine), "isolated", Verdict::Ok, "CPU 48-63 are isolated");
}

#[test]
fn queues_are_matched_to_workers_as_far_as_the_card_goes() {
    let machine = untuned();
    let with = |current, most| {
        let mut patient = patient(&machine);
        patient.cards[0].queues = Some(Queues { current, most, kind: "combined" });
        patient
    };
    expect(&with(63, 63), "queues", Verdict::Warn, "ethtool -L eth0 combined 32");
    expect(&with(4, 8), "queues", Verdict::Warn, "ethtool -L eth0 combined 8");
    expect(&with(8, 8), "queues", Verdict::Ok, "8 of 8");

    configure(&machine, "dataplane.backend = 'af-xdp'");
    let running = Patient { node_pid: Some(9), ..with(4, 8) };
    expect(&running, "queues", Verdict::Warn, "systemctl stop iacp\nethtool");
    run(&machine, &expect(&with(8, 8), "queues", Verdict::Warn, "only 8 of them").join("\n"));
    expect(&with(8, 8), "queues", Verdict::Ok, "workers: 8");

    configure(&machine, "dataplane = { backend = 'af-xdp', queues = [2, 9] }");
    expect(&with(8, 16), "queues", Verdict::Fail, "combined 10");
}

#[test]
fn a_blocked_ring_is_traced_to_its_cause_and_is_fatal_only_if_it_was_asked_for() {
    let machine = untuned();
    let blocked =
        || Patient { ring_failure: Some("it is unavailable".into()), ..patient(&machine) };
    machine.write("/proc/self/status", "Seccomp:\t2");
    expect(&blocked(), "io-uring", Verdict::Warn, "SystemCallFilter=@aio");
    machine.write("/.dockerenv", "");
    expect(&blocked(), "io-uring", Verdict::Warn, "seccomp=unconfined");
    machine.write("/proc/sys/kernel/osrelease", "5.15.0-91-generic");
    expect(&blocked(), "kernel", Verdict::Warn, "io_uring needs 6.1");
    expect(&patient(&machine), "kernel", Verdict::Ok, "5.15");
    machine.write("/proc/sys/kernel/io_uring_disabled", "2");
    configure(&machine, "dataplane.backend = 'io-uring'");
    expect(&blocked(), "io-uring", Verdict::Fail, "kernel.io_uring_disabled=0");
    configure(&machine, "dataplane.backend = 'mio'");
    expect(&blocked(), "io-uring", Verdict::Skip, "mio");
    configure(&machine, "dataplane.backend = 'af-xdp'");
    expect(&blocked(), "kernel", Verdict::Ok, "5.15");
    machine.write("/proc/sys/kernel/osrelease", "5.4.0");
    expect(&blocked(), "kernel", Verdict::Fail, "AF_XDP needs 5.9");
}

#[test]
#[cfg(target_os = "linux")]
fn limits_and_capabilities_are_the_running_nodes_if_there_is_one() {
    let machine = untuned();
    configure(&machine, "dataplane.backend = 'af-xdp'");
    let stopped = patient(&machine);
    expect(&stopped, "capabilities", Verdict::Fail, "CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF");
    expect(&stopped, "memlock", Verdict::Fail, "prlimit --pid 77 --memlock=201326592");

    machine.write("/proc/9/status", "CapEff:\t0000008000003000");
    machine.write("/proc/9/limits", "Max locked memory  65536  unlimited  bytes");
    machine.write("/proc/9/cgroup", "0::/system.slice/iacp.service");
    let running = Patient { node_pid: Some(9), ..patient(&machine) };
    expect(&running, "capabilities", Verdict::Ok, "the running node");
    expect(&running, "memlock", Verdict::Fail, "LimitMEMLOCK=201326592");
    machine.write("/proc/9/status", "CapEff:\t0000008000007000");
    expect(&running, "memlock", Verdict::Ok, "no limit");

    machine.write("/proc/self/status", "CapEff:\t000001ffffffffff");
    machine.write("/lib/systemd/system/iacp.service", "");
    expect(&stopped, "capabilities", Verdict::Warn, "af-xdp.conf");
}

#[test]
fn tracking_needs_an_exemption_both_ways_for_the_very_port() {
    let machine = untuned();
    let with = |rules: &str| Patient { ruleset: Some(rules.into()), ..patient(&machine) };
    expect(&with(""), "conntrack", Verdict::Ok, "no connections");
    expect(&with("ct state established accept"), "conntrack", Verdict::Warn, "{ 4700 } notrack");
    machine.write("/proc/sys/net/netfilter/nf_conntrack_count", "12");
    expect(&patient(&machine), "conntrack", Verdict::Warn, "only root");
    for (back, verdict) in [("47000", Verdict::Warn), ("{ 53, 4700 }", Verdict::Ok)] {
        let rules = format!("udp dport 4700 notrack\nudp sport {back} notrack");
        expect(&with(&rules), "conntrack", verdict, "port 4700");
    }
}

#[test]
fn the_clock_is_held_to_the_configured_skew() {
    let machine = untuned();
    let off = |ms: Option<u64>| Patient {
        clock_error: ms.map(Duration::from_millis),
        ..patient(&machine)
    };
    expect(&off(Some(900)), "clock", Verdict::Ok, "900 ms");
    expect(&off(None), "clock", Verdict::Warn, "install chrony");
    configure(&machine, "records.clock_skew = '500ms'");
    expect(&off(Some(900)), "clock", Verdict::Warn, "makestep");
}

#[test]
fn names_from_the_config_stay_text_in_the_script() {
    let machine = untuned();
    configure(&machine, r#"dataplane.interface = "a b\necho $HOME""#);
    let mut patient = patient(&machine);
    patient.cards[0].queues = Some(Queues { current: 1, most: 2, kind: "rx" });
    let ran = run(&machine, &script(&examine(&patient)));
    assert_eq!(ran, "sysctl -w net.core.rmem_max=4194304\nethtool -L a b\necho $HOME rx 2\n");
}
