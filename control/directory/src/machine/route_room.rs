//! Shares `route_limit` among relays, since no route is ever forgotten.
//!
//! A relay may take more only while it has less than is still free. So one relay gets at most half,
//! the next half of the rest, and no quota needs to be guessed.

use iacp_planes::Origin;
use iacp_proto::routes::{Routes, Usage};

pub(super) struct RouteRoom {
    /// In the table.
    pub held: Usage,
    /// What the commit that gathers will add, and the one under way.
    reserved: [Usage; 2],
}

impl RouteRoom {
    pub fn new(held: Usage) -> Self {
        Self { held, reserved: Default::default() }
    }

    /// Whether an account's routes may change like this. What takes no more room always may.
    pub fn reserve(&mut self, limit: usize, origin: Origin, old: &Routes, new: &Routes) -> bool {
        let growth = new.kib().saturating_sub(old.kib());
        let newcomer = new.all().iter().find(|route| !old.all().contains(route));
        let Some(newcomer) = newcomer.filter(|_| growth > 0) else { return true };
        let relay = newcomer.route().terms().relay_id;
        let all = || self.reserved.iter().chain([&self.held]);
        let free = limit.saturating_sub(all().map(Usage::kib).sum());
        let has_room = match origin {
            Origin::Submitted(_) => {
                growth <= free && all().map(|usage| usage.kib_of(relay)).sum::<usize>() < free
            }
            // The others may have acknowledged it, and this replica must not stay behind them.
            Origin::Fetched(_) => growth <= free || !old.is_empty(),
        };
        if has_room {
            self.reserved[0].charge(relay, growth);
        }
        has_room
    }

    pub fn begin_commit(&mut self) {
        self.reserved.swap(0, 1);
    }

    pub fn end_commit(&mut self) {
        self.reserved[1] = Usage::default();
    }
}
