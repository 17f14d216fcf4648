//! A hash of all that happens, and on request a line for each thing.

use std::fmt::Arguments;
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::fast::FixedState;
use iacp_proto::wire::{Reply, Summary};

use super::{Host, primitives};

/// What is printed while a world runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Verbosity {
    #[default]
    Quiet,
    Events,
    Datagrams,
}

pub(super) struct Trace {
    pub hash: u64,
    pub verbosity: Verbosity,
}

impl Trace {
    pub fn event(&self, at: Duration, what: Arguments<'_>) {
        if self.verbosity >= Verbosity::Events {
            println!("{:10.3} {what}", at.as_secs_f64());
        }
    }

    pub fn datagram(&mut self, at: Duration, from: Host, to: SocketAddr, datagram: &[u8]) {
        self.hash = FixedState::with_seed(self.hash).hash_one((at, from, to, datagram));
        if self.verbosity < Verbosity::Datagrams {
            return;
        }
        let Some((header, body)) = primitives::read(datagram) else { return };
        let detail = match Reply::<&[u8]>::parse(header.message_type, &body) {
            Ok(Reply::Error(refusal)) => format!("{:?}", refusal.reason),
            Ok(Reply::StoreAck(ack)) => format!("{ack:?}"),
            Ok(Reply::Summary(bytes)) => format!("{:?}", Summary::parse(bytes)),
            _ => format!("{} bytes", body.len()),
        };
        let to = Host::at(to).map_or_else(|| to.to_string(), |host| format!("{host:?}"));
        self.event(at, format_args!("  {from:?} > {to} {:?} {detail:.120}", header.message_type));
    }
}
