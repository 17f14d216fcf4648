//! The AF_XDP transport, against an ordinary socket across a veth pair.
#![cfg(target_os = "linux")]

use std::net::{IpAddr, SocketAddr, UdpSocket};

use iacp_load::transport::{XdpConfig, af_xdp};
use iacp_xdp::testbed::{self, Testbed, TestbedConfig};

#[test]
#[ignore = "needs root, to make network namespaces"]
fn many_sources_over_both_ip_versions() {
    let cases: [(IpAddr, IpAddr, _, _); _] = [
        (
            testbed::SERVER_IPV4.into(),
            testbed::CLIENT_IPV4.into(),
            "198.19.0.0/16",
            "198.19.0.1:9000",
        ),
        (
            testbed::SERVER_IPV6.into(),
            testbed::CLIENT_IPV6.into(),
            "2001:2:0:1::/64",
            "[2001:2:0:1::1]:9000",
        ),
    ];
    for (server_ip, client_ip, subnet, first_source) in cases {
        let Testbed { server, client } = &Testbed::new(&TestbedConfig::default()).unwrap();
        server.ip(&format!("route add {subnet} via {client_ip}")).unwrap();
        let address = SocketAddr::new(server_ip, 7000);
        let socket = server.run(|| UdpSocket::bind(address)).unwrap().unwrap();
        let config = XdpConfig {
            interface: client.interface().into(),
            server: address,
            next_hop: server.mac(),
            first_source: first_source.parse().unwrap(),
            addresses: 100,
            sources: 300,
        };
        let transport = client.run(|| af_xdp(&config)).unwrap().unwrap();
        assert_eq!(crate::toy::sources_seen(socket, transport).len(), 300);
    }
}
