//! Names, through the command line and the library.

mod chains;
mod curators;
mod roots;

use iacp_client::Eid;
use serde_json::Value;

use crate::harness::*;

const ROOT: &str = "org.example";
const SHOP: &str = "org.example.shop";
const TILL: &str = "org.example.shop.till";

/// Cheap to make, yet still checked.
const CLAIM_BITS: u8 = 10;

fn planned(size: usize) -> Overlay {
    let mut overlay = Overlay::planned(Backend::Auto, size);
    overlay.set("quorum.claim_bits", CLAIM_BITS);
    overlay
}

fn running(size: usize) -> Overlay {
    let mut overlay = planned(size);
    overlay.start_all();
    overlay
}

/// `owner` has [`ROOT`] and has delegated [`SHOP`] to `manager`, who has bound [`TILL`] to `agent`.
struct Zone {
    overlay: Overlay,
    owner: Eid,
    manager: Eid,
    agent: Eid,
}

impl Zone {
    fn on(overlay: Overlay) -> Self {
        let [owner, manager, agent] =
            ["owner", "manager", "agent"].map(|name| overlay.site.key(name));
        let zone = Self { overlay, owner, manager, agent };
        zone.overlay.publish(0, "agent", HERE).ok();
        zone.name(&format!("register {ROOT} --key owner.key")).ok();
        zone.name(&format!("delegate {SHOP} --key owner.key --to {manager}")).ok();
        zone.bind(TILL, "manager", agent).ok();
        zone
    }

    fn name(&self, arguments: &str) -> Ended {
        self.overlay.cli(0, &format!("name {arguments}"))
    }

    fn bind(&self, name: &str, curator: &str, to: Eid) -> Ended {
        self.name(&format!("bind {name} --key {curator}.key --to {to}"))
    }

    fn resolve(&self, name: &str) -> Ended {
        self.overlay.cli(0, &format!("resolve {name}"))
    }

    /// The link at which [`TILL`] fails.
    #[track_caller]
    fn broken(&self, phrases: &[&str]) -> Value {
        self.resolve(TILL).fails(exit::UNTRUSTED, phrases)["broken"].clone()
    }
}
