//! A real DNS server.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use super::wait_until;

/// Serves the zone `test` on loopback, and forwards nothing.
pub struct Dnsmasq(Child);

impl Dnsmasq {
    /// `nodes` are the targets of the SRV name `service`.
    pub fn start(address: SocketAddr, service: &str, nodes: &[SocketAddr]) -> Self {
        let mut command = Command::new("dnsmasq");
        command.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]);
        command.args(["--bind-interfaces", "--local=/test/", "--host-record=seed.test,127.0.0.1"]);
        command.arg(format!("--listen-address={}", address.ip()));
        command.arg(format!("--port={}", address.port()));
        let record = |node: &SocketAddr| format!("--srv-host={service},seed.test,{}", node.port());
        command.args(nodes.iter().map(record)).stdin(Stdio::null()).stderr(Stdio::null());
        let mut server = Self(command.spawn().expect("dnsmasq is installed"));
        wait_until("dnsmasq to listen", || {
            assert_eq!(server.0.try_wait().unwrap(), None, "dnsmasq has ended");
            std::net::TcpStream::connect(address).is_ok()
        });
        server
    }
}

impl Drop for Dnsmasq {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
