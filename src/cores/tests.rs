//! The `auto` core map on small and large machines.

use super::machines::{Machine, Numbering, config};
use super::*;
use crate::config::ConfigSource;

/// Workers, verify, control and housekeeping.
fn plan(cores: &str, host: &Host) -> Result<String, String> {
    show(&config(&format!("[cores]\n{cores}")), host)
}

fn show(config: &Config, host: &Host) -> Result<String, String> {
    let map = CoreMap::plan(config, host).map_err(|error| error.to_string())?;
    Ok(map.roles().map(|(_, cpus)| cpus.to_string()).join(" "))
}

fn flat() -> Machine {
    Machine::new([1, 1, 64, 1], Numbering::Blocks, 0)
}

#[test]
fn auto_gives_workers_their_own_cores_as_far_as_it_can() {
    let machine = flat();
    let plan = |cores, affinity| plan(cores, &machine.host_within(affinity)).unwrap();
    assert_eq!(plan("", "3"), "3 3 3 3");
    assert_eq!(plan("", "0-1"), "1 0 0 0");
    assert_eq!(plan("", "0-3"), "3 2 1 0");
    assert_eq!(plan("", "0-15"), "6-15 2-5 1 0");
    assert_eq!(plan("workers = 0", "0-1"), "0 1 1 1");
    assert_eq!(plan("workers = [0, 1]", "0-1"), "0-1 1 0 0");
    assert_eq!(show(&Config::default(), &machine.host_within("0-15")).unwrap(), "15 14 13 0-12");
}

#[test]
fn ids_are_the_kernels_and_isolated_cpus_may_be_named() {
    let machine = flat();
    machine.write("/sys/devices/system/cpu/isolated", "60-63");
    let host = machine.host_within("4-6");
    assert_eq!(plan("workers = '60-63'", &host).unwrap(), "60-63 6 5 4");
    assert!(plan("workers = '0'", &host).unwrap_err().contains("CPU 0 is forbidden"));
    assert!(plan("verify = '64'", &host).unwrap_err().contains("CPU 64 does not exist"));
}

#[test]
fn workers_get_whole_cores_on_the_cards_socket() {
    let machine = Machine::two_sockets();
    assert_eq!(plan("", &machine.host()).unwrap(), "32-63 1-30,65-94 31 0,64");
    machine.write("/sys/class/net/eth0/device/numa_node", "0");
    assert_eq!(plan("", &machine.host()).unwrap(), "1-31 32-62,96-126 63 0,64");
    // Firmware that does not say leaves only the siblings to go by.
    machine.write("/sys/class/net/eth0/device/numa_node", "-1");
    assert_eq!(plan("", &machine.host()).unwrap(), "18-63 1-16,65-80 17 0,64");
}

#[test]
fn the_numbering_of_cpus_does_not_mislead() {
    let alternate = Machine::new([2, 1, 4, 2], Numbering::AlternateSockets, 1);
    assert_eq!(plan("", &alternate.host()).unwrap(), "1,3,5,7 2,4,10,12 6 0,8");
    let guest = Machine::new([1, 1, 8, 2], Numbering::Pairs, 0);
    assert_eq!(plan("", &guest.host()).unwrap(), "8,10,12,14 2-5 6 0-1");
    assert_eq!(plan("", &guest.host_within("0-3")).unwrap(), "2 1 0 0");
    assert_eq!(plan("", &guest.host_within("0-1")).unwrap(), "1 0 0 0");
}

#[test]
fn on_a_socket_of_several_nodes_the_cards_own_is_filled_first() {
    let machine = Machine::new([1, 4, 16, 2], Numbering::Blocks, 1);
    assert_eq!(plan("", &machine.host()).unwrap(), "16-31,34-63 1-15,32,65-79,96 33 0,64");
}

#[test]
fn the_largest_machines_stay_within_the_limit_on_workers() {
    let machine = Machine::new([2, 1, 192, 2], Numbering::Blocks, 1);
    machine.write("/sys/class/net/eth0/device/numa_node", "-1");
    let map = CoreMap::plan(&config(""), &machine.host()).unwrap();
    assert_eq!(map.workers.to_string(), "128-383");
    assert_eq!(map.workers.len(), Fabric::MAX_WORKERS);
    plan("workers = '0-255'", &machine.host()).unwrap();
    assert!(plan("workers = '0-256'", &machine.host()).unwrap_err().contains("at most 256"));
}

#[test]
fn other_roles_keep_off_the_siblings_of_named_workers() {
    let host = Machine::new([1, 1, 8, 2], Numbering::Blocks, 0).host();
    assert_eq!(plan("workers = '4-7'", &host).unwrap(), "4-7 1-2,9-10 3 0,8");
    assert_eq!(plan("workers = '0-7'", &host).unwrap(), "0-7 10-15 9 8");
    assert_eq!(plan("control = '15'", &host).unwrap(), "3-6 1-2,9-10 15 0,7-8");
}

#[test]
fn isolated_cpus_are_taken_only_if_inherited_and_then_by_workers_first() {
    let machine = flat();
    machine.write("/sys/devices/system/cpu/isolated", "0,2-5");
    assert_eq!(plan("", &machine.host_within("1,6-8")).unwrap(), "8 7 6 1");
    assert_eq!(plan("", &machine.host_within("1-8")).unwrap(), "2-5 7-8 6 1");
}

#[test]
fn a_cpuset_bounds_isolated_cpus_under_both_versions_of_cgroups() {
    for (membership, file) in [
        ("0::/pods/one/node", "/sys/fs/cgroup/pods/one/cpuset.cpus.effective"),
        ("3:cpuset:/docker/1f\n0::/", "/sys/fs/cgroup/cpuset/cpuset.effective_cpus"),
    ] {
        let machine = Machine::two_sockets();
        machine.write("/sys/devices/system/cpu/isolated", "40-47");
        machine.write("/proc/self/cgroup", membership);
        machine.write(file, "0-3,40-41,64-67");
        // None of these is on the card's socket.
        let host = machine.host_within("0-3,64-67");
        assert_eq!(plan("", &host).unwrap(), "3 1,65 2 0,64");
        assert_eq!(plan("workers = '40-41'", &host).unwrap(), "40-41 1-2,65-66 3 0,64");
        assert!(plan("workers = '42'", &host).unwrap_err().contains("CPU 42 is forbidden"));
    }
}

#[test]
fn a_host_that_shows_no_topology_is_taken_as_flat() {
    let nothing = tempfile::tempdir().unwrap();
    let host = Host::read_from(Tree(nothing.path().into()), "0-15".parse().unwrap());
    assert_eq!(plan("", &host).unwrap(), "6-15 2-5 1 0");
}

#[test]
fn each_sample_config_is_valid_and_has_the_map_that_auto_finds_on_its_machine() {
    let samples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/configs");
    let machines = [
        ("16-cores.toml", Machine::new([1, 1, 16, 2], Numbering::Blocks, 0)),
        ("2-cores.toml", Machine::new([1, 1, 2, 1], Numbering::Blocks, 0)),
        ("64-cores.toml", Machine::two_sockets()),
    ];
    assert_eq!(Tree(samples.clone()).names(""), machines.each_ref().map(|(name, _)| *name));
    for (name, machine) in machines {
        let table = ConfigSource::read_table(&samples.join(name)).unwrap();
        let config = ConfigSource::interpret(table, &samples).unwrap();
        assert!(config.cores.roles().iter().all(|(_, choice)| choice.0.is_some()), "{name}");
        let automatic = Config { cores: CoresConfig::default(), ..config.clone() };
        let host = machine.host();
        assert_eq!(show(&config, &host).unwrap(), show(&automatic, &host).unwrap(), "{name}");
    }
}
