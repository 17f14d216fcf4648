//! A member as an operator writes it.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context, ensure};
use iacp_client::Via;
use iacp_proto::wire::is_unicast;
use iacp_proto::{Eid, Member, Roster};

const SYNTAX: &str = "EID[@HOST:PORT[,HOST:PORT]...]";

#[derive(Clone, Debug)]
pub struct MemberArg {
    pub eid: Eid,
    hosts: Vec<Via>,
}

impl FromStr for MemberArg {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        // `$(cat members.txt)` passes on the BOM of a file from Windows.
        let text = text.trim_start_matches('\u{feff}');
        let Some((eid, hosts)) = text.split_once('@') else {
            return Ok(Self { eid: text.parse()?, hosts: Vec::new() });
        };
        ensure!(!hosts.contains('@'), "expected {SYNTAX}, with spaces between members");
        let hosts = hosts.split(',').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { eid: eid.parse()?, hosts })
    }
}

impl MemberArg {
    /// A roster holds no names. The addresses are sorted, so that their order never makes a change.
    fn resolve(&self) -> anyhow::Result<Member> {
        let mut addresses = BTreeSet::new();
        for host in &self.hosts {
            addresses.extend(host.addresses().with_context(|| format!("cannot resolve {host}"))?);
        }
        for address in &addresses {
            ensure!(is_unicast(address), "{address} is not an address at which to reach a node");
        }
        let (eid, count, most) = (self.eid, addresses.len(), Roster::MAX_ADDRESSES);
        ensure!(count <= most, "{eid} has {count} addresses, and a member has at most {most}");
        Ok(Member { eid, addresses: addresses.into_iter().collect() })
    }
}

pub fn resolve_all(members: &[MemberArg]) -> anyhow::Result<Vec<Member>> {
    let mut seen = BTreeSet::new();
    for MemberArg { eid, .. } in members {
        ensure!(seen.insert(eid), "{eid} is given twice");
    }
    members.iter().map(MemberArg::resolve).collect()
}
