//! A toy protocol, a real server for it, and a simulated network with its own clock.

use std::collections::{HashSet, VecDeque};
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};
use std::{io, thread};

use iacp_load::transport::{Deliver, Outbox};
use iacp_load::{Check, Generator, Load, Plan, Reply, Request, Transport, Workload};

pub const ASK: u8 = 0;
pub const SETUP: u8 = 1;
pub const PRELOAD: u8 = 2;
pub const REFUSAL: u8 = 3;

/// A message is a kind, a number, and the source's low byte. A correct server echoes it.
#[derive(Default)]
pub struct Toy {
    pub stock: Option<u64>,
    pub id_bits: Option<u32>,
    pub setup_steps: u32,
    pub lifetime: Option<Duration>,
    pub steps_done: Vec<u32>,
    pub loaded: Vec<bool>,
}

fn write(buffer: &mut [u8], kind: u8, number: u32, source: usize) -> usize {
    buffer[0] = kind;
    buffer[1..5].copy_from_slice(&number.to_be_bytes());
    buffer[5] = source as u8;
    6
}

pub fn read(datagram: &[u8]) -> Option<(u8, u32)> {
    let &[kind, a, b, c, d, _] = datagram else { return None };
    Some((kind, u32::from_be_bytes([a, b, c, d])))
}

impl Workload for Toy {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        assert_eq!(self.steps_done[request.source], self.setup_steps, "the source is not set up");
        if let Some(stock) = &mut self.stock {
            *stock = stock.checked_sub(1)?;
        }
        let id = request.id & (u32::MAX >> (32 - self.id_bits()));
        Some(write(buffer, ASK, id, request.source))
    }

    fn reply(&mut self, source: usize, datagram: &mut [u8], check: Check) -> Reply {
        match read(datagram) {
            Some((ASK, id)) => {
                Reply::judged(id, check == Check::Cheap || datagram[5] == source as u8)
            }
            Some((REFUSAL, id)) => Reply::Wrong(id),
            Some(_) => Reply::Other,
            None => Reply::Unreadable,
        }
    }

    fn id_bits(&self) -> u32 {
        self.id_bits.unwrap_or(32)
    }

    fn begin_setup(&mut self, sources: usize) {
        self.steps_done = vec![0; sources];
    }

    fn setup_request(&mut self, source: usize, buffer: &mut [u8]) -> Option<usize> {
        let step = self.steps_done[source];
        (step < self.setup_steps).then(|| write(buffer, SETUP, step, source))
    }

    fn setup_reply(&mut self, source: usize, datagram: &mut [u8]) -> bool {
        let expected = read(datagram) == Some((SETUP, self.steps_done[source]));
        self.steps_done[source] += u32::from(expected);
        expected
    }

    fn setup_lifetime(&self) -> Option<Duration> {
        self.lifetime
    }

    fn preload_items(&self) -> usize {
        self.loaded.len()
    }

    fn preload_request(&mut self, item: usize, source: usize, buffer: &mut [u8]) -> Option<usize> {
        (!self.loaded[item]).then(|| write(buffer, PRELOAD, item as u32, source))
    }

    fn preload_reply(&mut self, _source: usize, datagram: &mut [u8]) -> Option<usize> {
        let (PRELOAD, item) = read(datagram)? else { return None };
        self.loaded[item as usize] = true;
        Some(item as usize)
    }
}

const REQUESTS: u64 = 2000;

/// Runs a fixed number of requests against a real echo server, and returns the sources that it saw.
pub fn sources_seen(server: UdpSocket, transport: Box<dyn Transport>) -> HashSet<SocketAddr> {
    let address = server.local_addr().unwrap();
    let stopper = server.try_clone().unwrap();
    let echo = thread::spawn(move || {
        let mut seen = HashSet::new();
        let mut buffer = [0; 64];
        while let (length @ 1.., from) = server.recv_from(&mut buffer).unwrap() {
            seen.insert(from);
            server.send_to(&buffer[..length], from).unwrap();
        }
        seen
    });

    let toy = Toy { stock: Some(REQUESTS), setup_steps: 2, ..Toy::default() };
    let mut generator = Generator::new(transport, Box::new(toy));
    // The stock ends the run; these limits only bound a failure.
    let limit = Duration::from_secs(30);
    let plan = Plan { load: Load::Window(48), duration: limit, timeout: limit, check_every: 1 };
    let outcome = generator.run(&plan).unwrap();
    assert_eq!((outcome.replies, outcome.lost, outcome.invalid), (REQUESTS, 0, 0));

    stopper.send_to(&[], address).unwrap();
    echo.join().unwrap()
}

/// What the simulated server sees of a request.
pub struct Arrival {
    /// Counts all datagrams, from one.
    pub nth: u64,
    pub at: Duration,
    pub source: usize,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Network {
    pub sources: usize,
    /// The server's time for one request.
    pub service: Duration,
    /// The round trip on the wire.
    pub delay: Duration,
    /// Requests that would wait longer than this for the server are dropped.
    pub queue: Duration,
    /// The generator's time to send one request.
    pub send_cost: Duration,
    /// Sending the nth datagram freezes the generator for this long.
    pub stall: Option<(u64, Duration)>,
    /// How many datagrams one call to `send` takes.
    pub send_room: usize,
}

/// A server that peaks at 100,000 replies a second, and a generator ten times as fast.
pub const NETWORK: Network = Network {
    sources: 7,
    service: Duration::from_micros(10),
    delay: Duration::ZERO,
    queue: Duration::from_millis(2),
    send_cost: Duration::from_micros(1),
    stall: None,
    send_room: usize::MAX,
};

impl Network {
    pub fn generator(
        self,
        toy: Toy,
        server: impl FnMut(Arrival) -> Vec<Vec<u8>> + 'static,
    ) -> Generator {
        let simulation = Simulation {
            network: self,
            server,
            epoch: Instant::now(),
            clock: Duration::ZERO,
            server_free_at: Duration::ZERO,
            datagrams: 0,
            replies: VecDeque::new(),
        };
        Generator::new(Box::new(simulation), Box::new(toy))
    }
}

pub fn echo(arrival: Arrival) -> Vec<Vec<u8>> {
    vec![arrival.bytes]
}

struct Simulation<S> {
    network: Network,
    server: S,
    epoch: Instant,
    clock: Duration,
    server_free_at: Duration,
    datagrams: u64,
    replies: VecDeque<(Duration, usize, Vec<u8>)>,
}

impl<S: FnMut(Arrival) -> Vec<Vec<u8>>> Transport for Simulation<S> {
    fn sources(&self) -> usize {
        self.network.sources
    }

    fn describe(&self) -> String {
        "simulated".into()
    }

    fn send(&mut self, outbox: &Outbox) -> io::Result<usize> {
        let Network { service, delay, queue, send_cost, stall, send_room, .. } = self.network;
        for (source, payload) in outbox.iter().take(send_room) {
            self.datagrams += 1;
            self.clock += send_cost;
            if self.server_free_at <= self.clock + queue {
                let at = self.server_free_at.max(self.clock) + service;
                self.server_free_at = at;
                let arrival = Arrival { nth: self.datagrams, at, source, bytes: payload.to_vec() };
                let replies = (self.server)(arrival);
                self.replies.extend(replies.into_iter().map(|reply| (at + delay, source, reply)));
            }
            if let Some((_, pause)) = stall.filter(|(nth, _)| *nth == self.datagrams) {
                self.clock += pause;
            }
        }
        Ok(outbox.iter().len().min(send_room))
    }

    fn receive(&mut self, deliver: &mut Deliver<'_>) -> io::Result<()> {
        while let Some((_, source, mut reply)) =
            self.replies.pop_front_if(|(at, ..)| *at <= self.clock)
        {
            deliver(source, &mut reply);
        }
        Ok(())
    }

    fn idle(&mut self) {
        self.clock += Duration::from_micros(5);
    }

    fn now(&self) -> Instant {
        self.epoch + self.clock
    }
}
