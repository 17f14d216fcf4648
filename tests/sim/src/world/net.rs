//! What becomes of a datagram. Addresses are from the documentation range, and no socket is opened.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use iacp_proto::wire::MessageType;
use rand::RngExt;
use rand::rngs::SmallRng;

use crate::millis;

const NODE_PORT: u16 = 4700;
const CLIENT_PORT: u16 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Node(usize),
    Client(usize),
}

impl Host {
    /// A public address in the `subnet`-th /48.
    pub(super) fn address(self, subnet: u16) -> SocketAddr {
        let (index, port) = match self {
            Self::Node(index) => (index, NODE_PORT),
            Self::Client(index) => (index, CLIENT_PORT),
        };
        let bits = 0x2001_0db8 << 96 | u128::from(subnet) << 80 | index as u128;
        (Ipv6Addr::from_bits(bits), port).into()
    }

    pub(super) fn at(address: SocketAddr) -> Option<Self> {
        match (address.ip(), address.port()) {
            (IpAddr::V6(ip), NODE_PORT) => Some(Self::Node(ip.to_bits() as u32 as usize)),
            (IpAddr::V6(ip), CLIENT_PORT) => Some(Self::Client(ip.to_bits() as u32 as usize)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    /// One way, drawn for each datagram, so that they overtake each other.
    pub delay: Range<Duration>,
    /// The share of datagrams that take up to three seconds more.
    pub stragglers: f64,
}

impl Default for Weather {
    fn default() -> Self {
        Self { loss: 0.0, duplication: 0.0, delay: millis(5)..millis(40), stragglers: 0.0 }
    }
}

impl Weather {
    /// One for each copy that arrives.
    pub(super) fn delays(&self, rng: &mut SmallRng) -> impl Iterator<Item = Duration> {
        let is_lost = rng.random_bool(self.loss);
        let copies = if is_lost { 0 } else { 1 + u32::from(rng.random_bool(self.duplication)) };
        (0..copies).map(|_| {
            let extra =
                if rng.random_bool(self.stragglers) { rng.random_range(0..3000) } else { 0 };
            rng.random_range(self.delay.clone()) + millis(extra)
        })
    }
}

#[derive(Clone, Debug)]
pub struct Partition {
    /// Nothing that these send reaches the rest.
    pub island: BTreeSet<Host>,
    /// If so, the island still hears the rest.
    pub is_one_way: bool,
}

impl Partition {
    pub(super) fn stops(&self, from: Host, to: Host) -> bool {
        match (self.island.contains(&from), self.island.contains(&to)) {
            (true, false) => true,
            (false, true) => !self.is_one_way,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub datagrams: u64,
    pub bytes: u64,
}

/// All that has been sent, by message type.
#[derive(Clone, Debug)]
pub struct Traffic([Volume; 256]);

impl Default for Traffic {
    fn default() -> Self {
        Self([Volume::default(); 256])
    }
}

impl Traffic {
    pub(super) fn count(&mut self, datagram: &[u8]) {
        let volume = &mut self.0[usize::from(datagram[1])];
        volume.datagrams += 1;
        volume.bytes += datagram.len() as u64;
    }

    pub fn of(&self, message_type: MessageType) -> Volume {
        self.0[message_type as usize]
    }

    pub fn datagrams(&self) -> u64 {
        self.0.iter().map(|volume| volume.datagrams).sum()
    }
}

/// The share of each type that makes up a hundredth of the datagrams or more.
impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.datagrams();
        write!(f, "{all} datagrams")?;
        let mut common = (0..=u8::MAX)
            .filter_map(MessageType::from_repr)
            .map(|kind| (kind, self.of(kind).datagrams * 100 / all.max(1)))
            .filter(|(_, share)| *share > 0);
        common.try_for_each(|(kind, share)| write!(f, ", {share}% {kind:?}"))
    }
}
