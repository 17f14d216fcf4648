//! One member's rules. Whole sittings are tested in the simulator.

mod forgetting;
mod locks;

use iacp_proto::names::RootClaim;
use iacp_proto::{Identity, Network};

fn key(number: u8) -> Identity {
    Identity::from_seed([number; 32])
}

fn claim(owner: u8) -> RootClaim {
    RootClaim::sign(&Network::default(), &key(owner), "org".parse().unwrap())
}
