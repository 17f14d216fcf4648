//! What is measured and what is compared. A new contender or ratio is a few lines here.

use anyhow::Result;
use iacp_load::Workload;
use iacp_workloads::{self as ours, Question, Recipe};
use serde::Serialize;

use crate::clusters::Access;
use crate::conditions::Condition;
use crate::servers::iacp::{IACP_AF_XDP, IACP_IO_URING, population, target};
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
    /// How many records the server has when it starts.
    pub records: usize,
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

/// A commit and a batch of signatures each take milliseconds, which only depth can fill.
const MANY_DEEP: Client = Client { window: 2048, ..MANY };

const STORED_ITEMS: u64 = 4096;
const MILLION: usize = 1_000_000;

pub const CONTENDERS: &[Contender] = &[
    find_node("lookup/iacp-io-uring", IACP_IO_URING),
    find_node("lookup/iacp-af-xdp", IACP_AF_XDP),
    Contender {
        name: "lookup/libtorrent",
        server: LIBTORRENT,
        client: MANY,
        records: 0,
        workload: |_| Ok(Box::new(FindNode::new(8))),
    },
    Contender {
        name: "lookup/mainline",
        server: MAINLINE,
        client: MANY_SHALLOW,
        records: 0,
        workload: |_| Ok(Box::new(FindNode::new(20))),
    },
    Contender {
        name: "lookup/aquatic",
        server: AQUATIC,
        client: MANY,
        records: 0,
        workload: |site| Ok(Box::new(Announce::new(site.sources))),
    },
    Contender {
        name: "lookup/knot",
        server: KNOT,
        client: MANY_SHALLOW,
        records: 0,
        workload: |_| Ok(Box::new(TxtQuery::new()?)),
    },
    echo("lookup/echo-mmsg", ECHO_MMSG),
    echo("lookup/echo-io-uring", ECHO_IO_URING),
    echo("lookup/echo-af-xdp", ECHO_AF_XDP),
    find_value("get/iacp-io-uring", IACP_IO_URING, MANY, MILLION),
    find_value("get/iacp-af-xdp", IACP_AF_XDP, MANY, MILLION),
    Contender {
        name: "get/libtorrent",
        server: LIBTORRENT,
        client: MANY,
        records: 0,
        workload: |_| Ok(Box::new(Get::new(STORED_ITEMS))),
    },
    find_value("pipelined-get/iacp-io-uring", IACP_IO_URING, PIPELINING, MILLION),
    Contender {
        name: "pipelined-get/libtorrent",
        server: LIBTORRENT,
        client: PIPELINING,
        records: 0,
        workload: |_| Ok(Box::new(Get::new(STORED_ITEMS))),
    },
    store("put/iacp-io-uring", MANY_DEEP),
    store("put/iacp-window-128", MANY_SHALLOW),
    Contender {
        name: "put/mainline",
        server: MAINLINE,
        client: MANY_SHALLOW,
        records: 0,
        workload: |_| Ok(Box::new(Put::default())),
    },
    find_value("scale/io-uring-10k", IACP_IO_URING, MANY, 10_000),
    find_value("scale/io-uring-10m", IACP_IO_URING, MANY, 10 * MILLION),
    find_value("scale/af-xdp-10k", IACP_AF_XDP, MANY, 10_000),
    find_value("scale/af-xdp-10m", IACP_AF_XDP, MANY, 10 * MILLION),
    find_value("scale/pipelined-10k", IACP_IO_URING, PIPELINING, 10_000),
    find_value("scale/pipelined-10m", IACP_IO_URING, PIPELINING, 10 * MILLION),
];

/// These take 12 GB of memory and minutes of signing, so they run only when they are named.
pub const ON_REQUEST: &str = "scale/";

const fn store(name: &'static str, client: Client) -> Contender {
    let workload = |site: &Site| Ok(ours::Store::new(Recipe::default()).aimed_at(target(site)?));
    Contender { name, server: IACP_IO_URING, client, records: 0, workload }
}

const fn find_node(name: &'static str, server: Server) -> Contender {
    let workload = |site: &Site| {
        target(site).map(|target| ours::FindNode::synthetic(target.node).aimed_at(target))
    };
    Contender { name, server, client: MANY, records: 0, workload }
}

const fn find_value(
    name: &'static str,
    server: Server,
    client: Client,
    records: usize,
) -> Contender {
    let workload = |site: &Site| {
        Ok(ours::FindValue(population(&site.installed, site.records)?).aimed_at(target(site)?))
    };
    Contender { name, server, client, records, workload }
}

const fn echo(name: &'static str, server: Server) -> Contender {
    Contender { name, server, client: MANY, records: 0, workload: |_| Ok(Box::new(Echo)) }
}

/// A further run of a contender: in an open loop, or under some condition.
pub struct Paced {
    pub name: &'static str,
    pub contender: &'static str,
    /// The rate to offer, as a share of `of_peak` in the same round. `None` is a closed loop.
    pub share: Option<f64>,
    pub of_peak: &'static str,
    pub condition: Condition,
    /// What the chart shows of it.
    pub metric: Metric,
}

pub const PACED: &[Paced] = &[
    latency("latency/iacp-io-uring", "lookup/iacp-io-uring"),
    latency("latency/iacp-af-xdp", "lookup/iacp-af-xdp"),
    latency("latency/aquatic", "lookup/aquatic"),
    latency("latency/knot", "lookup/knot"),
    overload("overload/iacp-io-uring", "lookup/iacp-io-uring"),
    overload("overload/iacp-af-xdp", "lookup/iacp-af-xdp"),
    overload("overload/aquatic", "lookup/aquatic"),
    overload("overload/knot", "lookup/knot"),
    Paced { share: None, ..tuned_overload("tuned-peak/iacp-io-uring", "lookup/iacp-io-uring") },
    Paced { share: None, ..tuned_overload("tuned-peak/iacp-af-xdp", "lookup/iacp-af-xdp") },
    tuned_overload("tuned-overload/iacp-io-uring", "lookup/iacp-io-uring"),
    tuned_overload("tuned-overload/iacp-af-xdp", "lookup/iacp-af-xdp"),
    tuned_overload("tuned-overload/aquatic", "lookup/aquatic"),
    Paced {
        share: None,
        condition: Condition::DiskStalled,
        ..overload("stalled-disk-get/iacp-io-uring", "get/iacp-io-uring")
    },
];

const fn latency(name: &'static str, contender: &'static str) -> Paced {
    Paced {
        name,
        contender,
        share: Some(0.5),
        condition: Condition::Ordinary,
        of_peak: "lookup/aquatic",
        metric: Metric::P99Us,
    }
}

const fn tuned_overload(name: &'static str, contender: &'static str) -> Paced {
    Paced { condition: Condition::ReceiverYields, ..overload(name, contender) }
}

const fn overload(name: &'static str, contender: &'static str) -> Paced {
    Paced {
        name,
        contender,
        share: Some(2.0),
        condition: Condition::Ordinary,
        of_peak: contender,
        metric: Metric::RepliesPerS,
    }
}

/// One workload on both clusters, which are always measured together.
pub struct Duel {
    /// Ours, then etcd's.
    pub cases: [&'static str; 2],
    pub access: Access,
    /// So few that our client remembers every signature.
    pub few_keys: bool,
}

pub const DUELS: &[Duel] = &[
    Duel {
        cases: ["cluster-read/iacp", "cluster-read/etcd"],
        access: Access::Read,
        few_keys: false,
    },
    Duel {
        cases: ["cluster-read/iacp-few-keys", "cluster-read/etcd-few-keys"],
        access: Access::Read,
        few_keys: true,
    },
    Duel {
        cases: ["cluster-write/iacp", "cluster-write/etcd"],
        access: Access::Write,
        few_keys: false,
    },
];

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
    rate("lookup/iacp-io-uring", &["lookup/libtorrent"], "at least 2.7"),
    rate("lookup/iacp-io-uring", FASTEST_UDP_SERVER, "at least 1.1"),
    rate("lookup/iacp-io-uring", &["lookup/echo-io-uring", "lookup/echo-mmsg"], "at least 0.85"),
    rate("lookup/iacp-af-xdp", &["lookup/libtorrent"], "at least 6"),
    rate("lookup/iacp-af-xdp", FASTEST_UDP_SERVER, "at least 2.5"),
    rate("lookup/iacp-af-xdp", &["lookup/echo-af-xdp"], "at least 0.7"),
    rate("get/iacp-io-uring", &["get/libtorrent"], "at least 3"),
    rate("get/iacp-af-xdp", &["get/libtorrent"], "at least 6"),
    rate("pipelined-get/iacp-io-uring", &["pipelined-get/libtorrent"], "at least 15"),
    rate("put/iacp-io-uring", &["put/mainline"], "at least 1.5"),
    rate("put/iacp-window-128", &["put/mainline"], "none, but the same window"),
    Ratio {
        metric: Metric::P99Us,
        ..rate("latency/iacp-io-uring", &["latency/aquatic"], "at most 1")
    },
    rate("overload/iacp-io-uring", &["lookup/iacp-io-uring"], "at least 0.9"),
    rate("overload/iacp-af-xdp", &["lookup/iacp-af-xdp"], "at least 0.9"),
    rate(
        "tuned-overload/iacp-io-uring",
        &["lookup/iacp-io-uring", "tuned-peak/iacp-io-uring"],
        "at least 0.9",
    ),
    rate(
        "tuned-overload/iacp-af-xdp",
        &["lookup/iacp-af-xdp", "tuned-peak/iacp-af-xdp"],
        "at least 0.9",
    ),
    rate("stalled-disk-get/iacp-io-uring", &["get/iacp-io-uring"], "at least 0.9"),
    rate("scale/io-uring-10m", &["scale/io-uring-10k"], "at least 0.7"),
    rate("scale/af-xdp-10m", &["scale/af-xdp-10k"], "at least 0.7"),
    rate("scale/pipelined-10m", &["scale/pipelined-10k"], "at least 0.7"),
    rate("cluster-read/iacp", &["cluster-read/etcd"], "at least 2"),
    rate("cluster-read/iacp-few-keys", &["cluster-read/etcd-few-keys"], "at least 2"),
    rate("cluster-write/iacp", &["cluster-write/etcd"], "at least 1"),
];

const fn rate(case: &'static str, over: &'static [&'static str], goal: &'static str) -> Ratio {
    Ratio { metric: Metric::RepliesPerS, case, over, goal: Some(goal) }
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
    let duels = DUELS.iter().flat_map(|duel| duel.cases).map(|name| (name, Metric::RepliesPerS));
    peaks.chain(PACED.iter().map(|case| (case.name, case.metric))).chain(duels)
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
