//! What is measured and what is compared. A new contender or ratio is a few lines here.

use anyhow::Result;
use iacp_load::Workload;
use serde::Serialize;

use crate::servers::{
    AQUATIC, ECHO_AF_XDP, ECHO_IO_URING, ECHO_MMSG, KNOT, LIBTORRENT, MAINLINE, Server, Site,
};
use crate::workloads::{Announce, Echo, FindNode, Get, Put, TxtQuery};

/// A server under one workload, with namespaces and a process of its own. Its peak rate is
/// measured under its name, whose part before the slash groups it in the chart.
pub struct Contender {
    pub name: &'static str,
    pub server: Server,
    pub client: Client,
    /// Called once the server process has been started, though it may not be answering yet.
    pub workload: fn(&Site) -> Result<Box<dyn Workload>>,
}

#[derive(Clone, Copy)]
pub struct Client {
    /// One source is a pipelining socket. More are addresses of the AF_XDP generator.
    pub sources: usize,
    pub window: usize,
}

/// The window stays under the 256 slots of a veth ring.
const MANY: Client = Client { sources: 4096, window: 192 };
/// For servers that keep the system's default socket buffer, which a deeper window overflows.
const MANY_SHALLOW: Client = Client { window: 128, ..MANY };
const PIPELINING: Client = Client { sources: 1, ..MANY };

const STORED_ITEMS: u64 = 4096;

pub const CONTENDERS: &[Contender] = &[
    Contender {
        name: "lookup/libtorrent",
        server: LIBTORRENT,
        client: MANY,
        workload: |_| Ok(Box::new(FindNode::new(8))),
    },
    Contender {
        name: "lookup/mainline",
        server: MAINLINE,
        client: MANY_SHALLOW,
        workload: |_| Ok(Box::new(FindNode::new(20))),
    },
    Contender {
        name: "lookup/aquatic",
        server: AQUATIC,
        client: MANY,
        workload: |site| Ok(Box::new(Announce::new(site.sources))),
    },
    Contender {
        name: "lookup/knot",
        server: KNOT,
        client: MANY_SHALLOW,
        workload: |_| Ok(Box::new(TxtQuery::new()?)),
    },
    echo("lookup/echo-mmsg", ECHO_MMSG),
    echo("lookup/echo-io-uring", ECHO_IO_URING),
    echo("lookup/echo-af-xdp", ECHO_AF_XDP),
    Contender {
        name: "get/libtorrent",
        server: LIBTORRENT,
        client: MANY,
        workload: |_| Ok(Box::new(Get::new(STORED_ITEMS))),
    },
    Contender {
        name: "pipelined-get/libtorrent",
        server: LIBTORRENT,
        client: PIPELINING,
        workload: |_| Ok(Box::new(Get::new(STORED_ITEMS))),
    },
    Contender {
        name: "put/mainline",
        server: MAINLINE,
        client: MANY_SHALLOW,
        workload: |_| Ok(Box::new(Put::default())),
    },
];

const fn echo(name: &'static str, server: Server) -> Contender {
    Contender { name, server, client: MANY, workload: |_| Ok(Box::new(Echo)) }
}

/// An open-loop run of a contender, at a share of some contender's peak in the same round.
pub struct Paced {
    pub name: &'static str,
    pub contender: &'static str,
    pub share: f64,
    pub of_peak: &'static str,
    /// What the chart shows of it.
    pub metric: Metric,
}

pub const PACED: &[Paced] = &[
    latency("latency/aquatic", "lookup/aquatic"),
    latency("latency/knot", "lookup/knot"),
    latency("latency/echo-io-uring", "lookup/echo-io-uring"),
    latency("latency/echo-af-xdp", "lookup/echo-af-xdp"),
    overload("overload/libtorrent", "lookup/libtorrent"),
    overload("overload/mainline", "lookup/mainline"),
    overload("overload/aquatic", "lookup/aquatic"),
    overload("overload/knot", "lookup/knot"),
    overload("overload/echo-io-uring", "lookup/echo-io-uring"),
    overload("overload/echo-af-xdp", "lookup/echo-af-xdp"),
];

const fn latency(name: &'static str, contender: &'static str) -> Paced {
    Paced { name, contender, share: 0.5, of_peak: "lookup/aquatic", metric: Metric::P99Us }
}

const fn overload(name: &'static str, contender: &'static str) -> Paced {
    Paced { name, contender, share: 2.0, of_peak: contender, metric: Metric::RepliesPerS }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    RepliesPerS,
    P99Us,
}

/// One case's median over the best median of some others. It is left out of a run that lacks any.
#[derive(Clone, Copy, Serialize)]
pub struct Ratio {
    pub metric: Metric,
    pub case: &'static str,
    pub over: &'static [&'static str],
    /// Printed beside the result, such as "at least 2.7".
    pub goal: Option<&'static str>,
}

const FASTEST_UDP_SERVER: &[&str] = &["lookup/aquatic", "lookup/knot"];

pub const RATIOS: &[Ratio] = &[
    rate("lookup/echo-io-uring", &["lookup/libtorrent"]),
    rate("lookup/echo-io-uring", FASTEST_UDP_SERVER),
    rate("lookup/echo-io-uring", &["lookup/echo-mmsg"]),
    rate("lookup/echo-af-xdp", &["lookup/libtorrent"]),
    rate("lookup/echo-af-xdp", FASTEST_UDP_SERVER),
    Ratio { metric: Metric::P99Us, ..rate("latency/echo-io-uring", &["latency/aquatic"]) },
    rate("overload/libtorrent", &["lookup/libtorrent"]),
    rate("overload/mainline", &["lookup/mainline"]),
    rate("overload/aquatic", &["lookup/aquatic"]),
    rate("overload/knot", &["lookup/knot"]),
    rate("overload/echo-io-uring", &["lookup/echo-io-uring"]),
    rate("overload/echo-af-xdp", &["lookup/echo-af-xdp"]),
];

const fn rate(case: &'static str, over: &'static [&'static str]) -> Ratio {
    Ratio { metric: Metric::RepliesPerS, case, over, goal: None }
}

/// The cases that `wanted` accepts by name, and the contenders that those depend on.
pub fn select(wanted: impl Fn(&str) -> bool) -> (Vec<&'static Contender>, Vec<&'static Paced>) {
    let paced: Vec<_> = PACED.iter().filter(|case| wanted(case.name)).collect();
    let needed = |name| paced.iter().any(|case| [case.contender, case.of_peak].contains(&name));
    (CONTENDERS.iter().filter(|it| wanted(it.name) || needed(it.name)).collect(), paced)
}

/// Every case in the order of the tables above, with the figure that matters for it.
pub fn cases() -> impl Iterator<Item = (&'static str, Metric)> {
    let peaks = CONTENDERS.iter().map(|contender| (contender.name, Metric::RepliesPerS));
    peaks.chain(PACED.iter().map(|case| (case.name, case.metric)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_refers_to_one_case() {
        let in_ratios = RATIOS.iter().flat_map(|ratio| ratio.over.iter().chain([&ratio.case]));
        for name in in_ratios.copied().chain(cases().map(|(name, _)| name)) {
            assert_eq!(cases().filter(|case| case.0 == name).count(), 1, "{name}");
        }
        for name in PACED.iter().flat_map(|case| [case.contender, case.of_peak]) {
            assert!(CONTENDERS.iter().any(|contender| contender.name == name), "{name}");
        }
    }

    #[test]
    fn a_paced_case_brings_in_what_it_needs() {
        let (contenders, paced) = select(|name| name == "latency/knot");
        let names: Vec<_> = contenders.iter().map(|contender| contender.name).collect();
        assert_eq!((names, paced.len()), (vec!["lookup/aquatic", "lookup/knot"], 1));
    }
}
