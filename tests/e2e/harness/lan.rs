//! Hosts in network namespaces of their own, each with a veth to a bridge, and no route out.
//!
//! It needs root, iproute2 and util-linux. AF_XDP bypasses a host's firewall, so rules that must
//! hold on every back end belong in the switch, in the `bridge` family.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::namespace::Namespace;
use super::wait_until;

/// What every host calls its end of the veth.
pub const INTERFACE: &str = "eth0";
const BRIDGE: &str = "br0";
const SWITCH_NUMBER: u8 = 254;

pub struct Host {
    pub namespace: Namespace,
    number: u8,
}

// The addresses come from the ranges set aside for benchmarks.
impl Host {
    pub fn ipv4(&self) -> IpAddr {
        Ipv4Addr::new(198, 18, 0, self.number).into()
    }

    pub fn ipv6(&self) -> IpAddr {
        Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, self.number.into()).into()
    }

    pub fn mac(&self) -> String {
        format!("02:00:00:00:00:{:02x}", self.number)
    }

    /// The switch's end of this host's veth.
    pub fn switch_port(&self) -> String {
        format!("port{}", self.number)
    }

    pub fn has_xdp_program(&self) -> bool {
        self.namespace.run(&format!("ip link show {INTERFACE}")).contains("xdp")
    }

    fn new(number: u8) -> Self {
        Self { namespace: Namespace::new(), number }
    }

    fn bring_up(&self, interface: &str) {
        for arguments in [
            "link set lo up".to_owned(),
            format!("link set {interface} address {} up", self.mac()),
            format!("address add {}/24 dev {interface}", self.ipv4()),
            format!("address add {}/64 dev {interface} nodad", self.ipv6()),
        ] {
            self.namespace.run(&format!("ip {arguments}"));
        }
    }

    fn await_link(&self, interface: &str) {
        let show = format!("ip link show {interface}");
        wait_until("a link to come up", || self.namespace.run(&show).contains("state UP"));
    }
}

/// While it lives, the thread that made it is in the switch. So that is where clients run, and
/// nothing that a test sends can reach a real network.
pub struct Lan {
    pub hosts: Vec<Host>,
    pub switch: Host,
    home: Namespace,
}

impl Lan {
    /// Returns when every link carries traffic. Each has `queues` queues both ways.
    pub fn new(hosts: usize, queues: u32) -> Self {
        assert!(hosts < SWITCH_NUMBER.into());
        let lan = Self {
            hosts: (1..=hosts as u8).map(Host::new).collect(),
            switch: Host::new(SWITCH_NUMBER),
            home: Namespace::current(),
        };
        let switch = &lan.switch.namespace;
        switch.enter();
        switch.run(&format!("ip link add {BRIDGE} type bridge mcast_snooping 0"));
        lan.switch.bring_up(BRIDGE);
        let queues = format!("numrxqueues {queues} numtxqueues {queues}");
        for host in &lan.hosts {
            let (port, namespace) = (host.switch_port(), host.namespace.path());
            switch.run(&format!(
                "ip link add {port} up master {BRIDGE} {queues} \
                 type veth peer name {INTERFACE} netns {namespace} {queues}"
            ));
            host.bring_up(INTERFACE);
        }
        for host in &lan.hosts {
            host.await_link(INTERFACE);
            lan.switch.await_link(&host.switch_port());
        }
        lan.switch.await_link(BRIDGE);
        lan
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        self.home.enter();
    }
}
