//! AF_XDP, which bypasses the kernel's UDP stack and may send from any address.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use iacp_xdp::{Filter, Interface, MacAddr, Program, Route, SendError, Socket, SocketConfig};

use super::{BATCH, Deliver, Outbox, Transport, invalid_input};

/// Where an AF_XDP generator sends, and as whom.
#[derive(Clone, Debug)]
pub struct XdpConfig {
    pub interface: String,
    pub server: SocketAddr,
    /// The server's MAC address, or that of the router on the way to it.
    pub next_hop: MacAddr,
    /// Sources count up through `addresses` addresses from this one, then on to the next port.
    /// The server must route all those addresses back to `interface`.
    pub first_source: SocketAddr,
    pub addresses: usize,
    pub sources: usize,
}

/// Opens `config.interface` in the calling thread's network namespace. It needs root.
pub fn af_xdp(config: &XdpConfig) -> io::Result<Box<dyn Transport + Send>> {
    let sources = Sources::new(config)?;
    let interface = Interface::by_name(&config.interface).map_err(io::Error::other)?;
    let filter = Filter::Ports {
        source: config.server.port()..=config.server.port(),
        destination: config.first_source.port()..=sources.address(config.sources - 1).port(),
    };
    let program = Program::attach(&interface, &filter).map_err(io::Error::other)?;
    // The NIC spreads replies over all its queues.
    let sockets: Vec<_> = (0..interface.rx_queues)
        .map(|queue| Socket::bind(&program, queue, &SocketConfig::default()))
        .collect::<Result<_, _>>()
        .map_err(io::Error::other)?;
    let description = format!(
        "AF_XDP ({}, {}), {} sources on {} addresses",
        program.mode(),
        sockets[0].copy_mode(),
        sources.count,
        sources.addresses,
    );
    let route = Route::untagged(interface.mac, config.next_hop);
    Ok(Box::new(Xdp { sockets, route, server: config.server, sources, description }))
}

/// Maps source numbers to socket addresses and back.
struct Sources {
    first: SocketAddr,
    addresses: usize,
    count: usize,
}

fn to_bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl Sources {
    fn new(config: &XdpConfig) -> io::Result<Self> {
        let (first, count) = (config.first_source, config.sources);
        let addresses = config.addresses.min(count);
        if addresses == 0 {
            return Err(invalid_input("at least one source and one address are needed"));
        }
        if first.is_ipv4() != config.server.is_ipv4() {
            return Err(invalid_input("the sources and the server differ in IP version"));
        }
        let highest_ip = if first.is_ipv4() { u32::MAX.into() } else { u128::MAX };
        if addresses as u128 - 1 > highest_ip - to_bits(first.ip())
            || (count - 1) / addresses > usize::from(u16::MAX - first.port())
        {
            return Err(invalid_input(format!("{count} sources do not fit after {first}")));
        }
        Ok(Self { first, addresses, count })
    }

    fn address(&self, source: usize) -> SocketAddr {
        let bits = to_bits(self.first.ip()) + (source % self.addresses) as u128;
        let ip: IpAddr = match self.first {
            SocketAddr::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
            SocketAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
        };
        SocketAddr::new(ip, self.first.port() + (source / self.addresses) as u16)
    }

    fn source(&self, address: SocketAddr) -> Option<usize> {
        let column = to_bits(address.ip()).checked_sub(to_bits(self.first.ip()))?;
        let column = usize::try_from(column).ok().filter(|column| *column < self.addresses)?;
        let row = usize::from(address.port().checked_sub(self.first.port())?);
        row.checked_mul(self.addresses)?.checked_add(column).filter(|source| *source < self.count)
    }
}

struct Xdp {
    /// All receive; the first also sends.
    sockets: Vec<Socket>,
    route: Route,
    server: SocketAddr,
    sources: Sources,
    description: String,
}

impl Transport for Xdp {
    fn sources(&self) -> usize {
        self.sources.count
    }

    fn describe(&self) -> String {
        self.description.clone()
    }

    fn send(&mut self, outbox: &Outbox) -> io::Result<usize> {
        let tx = &mut self.sockets[0].tx;
        let mut sent = 0;
        for (source, payload) in outbox.iter() {
            match tx.send(&self.route, self.sources.address(source), self.server, payload) {
                Ok(()) => sent += 1,
                Err(SendError::Full) => break,
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        tx.flush()?;
        Ok(sent)
    }

    fn receive(&mut self, deliver: &mut Deliver<'_>) -> io::Result<()> {
        // Frames that the device had no room for would otherwise wait for the next request.
        self.sockets[0].tx.flush()?;
        for socket in &mut self.sockets {
            // Twice a batch of requests, so that reading catches up with sending.
            for datagram in socket.rx.receive(2 * BATCH).datagrams().flatten() {
                let source = self.sources.source(datagram.local);
                if let Some(source) = source.filter(|_| datagram.peer.ip() == self.server.ip()) {
                    deliver(source, datagram.payload);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sources(first: &str, addresses: usize, sources: usize) -> io::Result<Sources> {
        let first_source = first.parse().unwrap();
        let (interface, next_hop) = (String::new(), MacAddr([0; 6]));
        let server = first_source;
        Sources::new(&XdpConfig { interface, server, next_hop, first_source, addresses, sources })
    }

    #[test]
    fn sources_fill_addresses_and_then_ports() {
        for (first, last) in [("10.0.0.255:9", "10.0.1.0:11"), ("[fd00::ff]:9", "[fd00::100]:11")] {
            let sources = sources(first, 3, 8).unwrap();
            assert_eq!(sources.address(7), last.parse().unwrap());
            assert!((0..8).all(|source| sources.source(sources.address(source)) == Some(source)));
            assert_eq!(sources.source(sources.address(8)), None);
        }
    }

    #[test]
    fn sources_must_fit() {
        assert!(sources("10.0.0.1:65535", 2, 2).is_ok());
        assert!(sources("10.0.0.1:65535", 2, 3).is_err());
        assert!(sources("255.255.255.255:9", 2, 2).is_err());
        assert!(sources("10.0.0.1:9", 0, 2).is_err());
    }
}
