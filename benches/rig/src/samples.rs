//! Identities, records and junk that are the same in every run.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use iacp_proto::record::{Content, Record};
use iacp_proto::wire::Contact;
use iacp_proto::{Eid, Identity, Key, Network, Now};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Where a rig's clock starts.
pub const START: Now = Now { uptime: Duration::from_secs(1000), unix_ms: 1_800_000_000_000 };

pub fn rng(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

pub fn key(number: u32) -> Key {
    Key::of(&number.to_be_bytes())
}

pub fn identity(number: u32) -> Identity {
    Identity::from_seed(key(number).0)
}

/// In the range that is set aside for benchmarks. Nothing is ever sent there.
pub fn address(number: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + number), 4700).into()
}

/// Nobody has the key to its EID.
pub fn contact(number: u32) -> Contact {
    Contact { eid: Eid(key(number).0), address: address(number), generation: 1 }
}

/// Of a usual size, for `identity(agent)`.
pub fn record(agent: u32) -> Record {
    let endpoint = format!("https://agent-{agent}.example/a2a");
    sign(agent, &Content::at(address(agent)).with_endpoint(endpoint))
}

/// Of [`Record::MAX_BYTES`]. Two with different `filler` conflict.
pub fn largest_record(agent: u32, filler: char) -> Record {
    let padded = |bytes| {
        let endpoint = format!("https://agent.example/{}", filler.to_string().repeat(bytes));
        sign(agent, &Content::default().with_endpoint(endpoint))
    };
    padded(Record::MAX_BYTES - padded(0).as_bytes().len())
}

fn sign(agent: u32, content: &Content) -> Record {
    let (generation, expires_ms) = (START.unix_ms, START.unix_ms + 3_600_000);
    Record::sign(&Network::default(), &identity(agent), generation, expires_ms, content)
        .expect("the content is valid")
}

/// Up to `most` random bytes, and as often few as many.
pub fn junk(rng: &mut StdRng, most: usize) -> Vec<u8> {
    let most = if rng.random() { most } else { most.min(80) };
    (0..rng.random_range(0..=most)).map(|_| rng.random()).collect()
}

/// `original` after a few small changes. It always differs.
pub fn mutated(rng: &mut StdRng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    while bytes == original || rng.random_ratio(1, 3) {
        // Headers and lengths are at the front.
        let reach = if rng.random() { bytes.len() } else { bytes.len().min(56) };
        let at = rng.random_range(0..=reach);
        match (rng.random_range(0..6), bytes.get_mut(at)) {
            (0 | 1, Some(byte)) => *byte ^= 1 << rng.random_range(0..8),
            (2, Some(byte)) => *byte = [0, 1, 0x80, 0xff][rng.random_range(0..4)],
            (3, Some(byte)) => *byte = rng.random(),
            (4, _) => bytes.truncate(at),
            _ => bytes.extend(junk(rng, 1300)),
        }
    }
    bytes
}
