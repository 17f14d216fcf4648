//! Shorthand shared by the tests. Every wait is bounded, and panics when it runs out.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use iacp_xdp::testbed::{CLIENT_IPV4, CLIENT_IPV6, SERVER_IPV4, SERVER_IPV6};
use iacp_xdp::testbed::{Host, Testbed, TestbedConfig};
use iacp_xdp::{Filter, FrameError, Interface, Program, Route, SetupError, Socket, SocketConfig};
use iacp_xdp::{MacAddr, frame};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, Type};

pub const PATIENCE: Duration = Duration::from_secs(10);
pub const PORT: u16 = 7000;
pub const SERVER_V4: SocketAddr = SocketAddr::new(IpAddr::V4(SERVER_IPV4), PORT);
pub const SERVER_V6: SocketAddr = SocketAddr::new(IpAddr::V6(SERVER_IPV6), PORT);
pub const CLIENT_V4: SocketAddr = SocketAddr::new(IpAddr::V4(CLIENT_IPV4), 9000);
pub const CLIENT_V6: SocketAddr = SocketAddr::new(IpAddr::V6(CLIENT_IPV6), 9000);
pub const BOTH_VERSIONS: [(SocketAddr, SocketAddr); 2] =
    [(CLIENT_V4, SERVER_V4), (CLIENT_V6, SERVER_V6)];

#[derive(Debug, PartialEq)]
pub struct Received {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub route: Route,
    pub payload: Vec<u8>,
}

pub fn testbed() -> Testbed {
    Testbed::new(&TestbedConfig::default()).unwrap()
}

pub fn listen() -> Filter {
    Filter::Listen(vec![SERVER_V4, SERVER_V6])
}

pub fn interface(host: &Host) -> Interface {
    host.run(|| Interface::by_name(host.interface())).unwrap().unwrap()
}

pub fn attach(host: &Host, filter: &Filter) -> Result<Program, SetupError> {
    host.run(|| Program::attach(&interface(host), filter)).unwrap()
}

pub fn bind(
    host: &Host,
    program: &Program,
    queue: u32,
    config: &SocketConfig,
) -> Result<Socket, SetupError> {
    host.run(|| Socket::bind(program, queue, config)).unwrap()
}

pub fn xdp_socket(host: &Host, filter: &Filter) -> Socket {
    bind(host, &attach(host, filter).unwrap(), 0, &SocketConfig::default()).unwrap()
}

pub fn kernel_socket(host: &Host, address: SocketAddr) -> UdpSocket {
    let open = || socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None);
    let socket = host.run(open).unwrap().unwrap();
    // Until it execs, another test's child holds copies of sockets that we have closed.
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address.into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.into()
}

pub fn kernel_receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut buffer = [0; 8192];
    let (length, peer) = socket.recv_from(&mut buffer).expect("the kernel delivers a datagram");
    (buffer[..length].to_vec(), peer)
}

pub fn await_readable(socket: &Socket) {
    let mut descriptors = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
    let ready = poll(&mut descriptors, PollTimeout::try_from(PATIENCE).unwrap());
    assert_eq!(ready, Ok(1), "no frame reached the XDP socket");
}

pub fn xdp_receive(socket: &mut Socket) -> Result<Received, FrameError> {
    await_readable(socket);
    let mut batch = socket.rx.receive(1);
    let datagram = batch.datagrams().next().unwrap()?;
    let payload = datagram.payload.to_vec();
    Ok(Received { peer: datagram.peer, local: datagram.local, route: datagram.route, payload })
}

pub fn xdp_send(
    socket: &mut Socket,
    route: &Route,
    from: SocketAddr,
    to: SocketAddr,
    payload: &[u8],
) {
    socket.tx.send(route, from, to, payload).unwrap();
    assert_eq!(socket.tx.flush().unwrap(), Default::default());
}

/// Sends from an ordinary socket to the XDP socket and back.
pub fn assert_round_trip(client: &UdpSocket, server: &mut Socket, to: SocketAddr, payload: &[u8]) {
    client.send_to(payload, to).unwrap();
    let request = xdp_receive(server).unwrap();
    assert_eq!((request.peer, request.local), (client.local_addr().unwrap(), to));
    assert_eq!(request.payload, payload);
    xdp_send(server, &request.route, request.local, request.peer, payload);
    assert_eq!(kernel_receive(client), (payload.to_vec(), to));
}

pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index * 7 + length) as u8).collect()
}

/// Sends `body` as the payload of an IP packet of any protocol.
pub fn raw_send(host: &Host, protocol: i32, to: SocketAddr, body: &[u8]) {
    let open = || socket2::Socket::new(Domain::for_address(to), Type::RAW, Some(protocol.into()));
    let socket = host.run(open).unwrap().unwrap();
    socket.send_to(body, &SocketAddr::new(to.ip(), 0).into()).unwrap();
}

/// A UDP header with a true checksum, and its payload.
pub fn udp_bytes(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let route = Route::untagged(MacAddr([0; 6]), MacAddr([0; 6]));
    let mut frame = [0; 256];
    let end = frame::emit(&mut frame, 1500, &route, from, to, payload).unwrap();
    frame[end - payload.len() - 8..end].to_vec()
}
