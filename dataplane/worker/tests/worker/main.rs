//! The pipeline in memory, and then each back end on loopback sockets.

mod allocation;
#[cfg(target_os = "linux")]
mod backends;
mod guards;
mod hostile;
mod lanes;
mod reads;
mod tickets;
mod trust;

use iacp_proto::Key;
use iacp_proto::wire::{Kind, Request};
use iacp_rig::Question;

fn find_value(key: Key) -> Question<'static> {
    Request::FindValue(Kind::Locator, key)
}

fn store(record: &iacp_proto::record::Record) -> Question<'_> {
    Request::Store(Kind::Locator, record.as_bytes())
}
