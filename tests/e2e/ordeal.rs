//! Thirty nodes on a lossy network meet one fault after another, while clients keep score.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use iacp_client::{Client, Completion, Config, Eid, Record};
use iacp_proto::Change;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::harness::*;

const MEMBERS: usize = 30;
/// The node that is added later.
const NEWCOMER: usize = MEMBERS;
/// The host of a reader that the partition parts from the writer.
const OUTPOST: usize = MEMBERS + 1;
/// Agents that are written and read in every round.
const BUSY: usize = 60;
/// Agents that each round writes once. Nothing reads them until the end, so no read repairs them.
const QUIET_PER_ROUND: usize = 20;

struct Score {
    /// Each busy agent with its highest acknowledged generation.
    acknowledged: Vec<(Eid, AtomicU64)>,
    /// Of the writer and the two readers: the rounds in which some operation succeeded.
    rounds: [AtomicUsize; 3],
    is_over: AtomicBool,
}

/// Ends the clients however the test ends.
struct Whistle<'a>(&'a Score);

impl Drop for Whistle<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

impl Score {
    /// Gives the quiet records that were acknowledged.
    fn write(&self, mut client: Client) -> Vec<Record> {
        let mut quiet = Vec::new();
        for round in (1..).take_while(|_| !self.is_over.load(SeqCst)) {
            let first = BUSY + round * QUIET_PER_ROUND;
            let records = [fleet(0..BUSY, round as u64), fleet(first..first + QUIET_PER_ROUND, 1)];
            let mut begun = HashMap::new();
            for (at, record) in records.concat().into_iter().enumerate() {
                begun.insert(client.begin_store(record), at);
            }
            let mut has_succeeded = false;
            // Each is scored as it ends, which leaves the readers no slack.
            while !begun.is_empty() {
                let (id, completion) = client.next_completion(PATIENCE).unwrap().unwrap();
                let at = begun.remove(&id).unwrap();
                let Completion::Stored(Ok(published)) = completion else { continue };
                match self.acknowledged.get(at) {
                    Some((_, generation)) => generation.store(round as u64, SeqCst),
                    None => quiet.push(published.record),
                }
                has_succeeded = true;
            }
            self.rounds[0].fetch_add(has_succeeded.into(), SeqCst);
        }
        quiet
    }

    /// Gives how many answers were confirmed.
    fn read_once(&self, client: &mut Client) -> usize {
        let floors: Vec<_> = self.acknowledged.iter().map(|(_, at)| at.load(SeqCst)).collect();
        let answers = client.resolve_all(self.acknowledged.iter().map(|(eid, _)| *eid));
        let mut confirmed = 0;
        for (answer, floor) in answers.zip(floors) {
            match answer {
                Ok(found) => {
                    let generation = found.versions.generation().unwrap_or(0);
                    assert!(generation >= floor, "{floor} was acknowledged before {found:?}");
                    confirmed += 1;
                }
                Err(error) => assert!(error.is_unavailable(), "{error}"),
            }
        }
        confirmed
    }

    fn read(&self, number: usize, mut client: Client) {
        while !self.is_over.load(SeqCst) {
            self.rounds[number].fetch_add((self.read_once(&mut client) > 0).into(), SeqCst);
        }
    }

    /// Every client completes a whole round under the present conditions.
    fn endure(&self, fault: &str, readers: &[ScopedJoinHandle<()>]) {
        let (started, before) = (Instant::now(), self.rounds.each_ref().map(|n| n.load(SeqCst)));
        wait_until(fault, || {
            assert!(!readers.iter().any(ScopedJoinHandle::is_finished), "a reader failed: {fault}");
            self.rounds.iter().zip(before).all(|(rounds, before)| rounds.load(SeqCst) >= before + 3)
        });
        eprintln!("{fault}: {:.1?}", started.elapsed());
    }
}

/// A table in the switch whose `rules` see each datagram once.
fn filter(overlay: &Overlay, table: &str, rules: &[String]) {
    let mut commands = format!("add table bridge {table}");
    for hook in ["prerouting", "output"] {
        commands +=
            &format!("; add chain bridge {table} {hook} {{ type filter hook {hook} priority 0; }}");
        for rule in rules {
            commands +=
                &format!("; add rule bridge {table} {hook} meta l4proto udp {rule} counter drop");
        }
    }
    overlay.site.lan().switch.namespace.nft(&commands);
}

fn lift(overlay: &Overlay, table: &str) {
    let switch = &overlay.site.lan().switch.namespace;
    let listing = switch.nft(&format!("list table bridge {table}"));
    let mut counters = listing.split("counter packets ").skip(1);
    assert!(counters.any(|count| !count.starts_with('0')), "nothing was dropped: {listing}");
    switch.nft(&format!("delete table bridge {table}"));
}

/// Cuts off the outpost and about half of the nodes. Each side keeps all replicas of one busy
/// agent, so that every client can go on; most other replica sets are split.
fn partition(overlay: &Overlay, score: &Score) {
    let roster = overlay.roster();
    let replicas_of = |(agent, _): &(Eid, _)| -> BTreeSet<_> {
        overlay
            .all()
            .filter(|&node| roster.is_replica(&overlay.nodes[node].eid, &agent.key()))
            .collect()
    };
    let sets = || score.acknowledged.iter().map(replicas_of);
    let kept = sets().find(|set| set.contains(&0)).unwrap();
    let mut far = sets().find(|set| set.is_disjoint(&kept)).unwrap();
    far.extend(overlay.all().filter(|node| node % 2 == 1 && !kept.contains(node)).chain([OUTPOST]));
    let far = far.iter().map(|&host| overlay.site.lan().hosts[host].ipv4().to_string());
    let far = format!("{{ {} }}", far.collect::<Vec<_>>().join(", "));
    let rules =
        [format!("ip saddr {far} ip daddr != {far}"), format!("ip saddr != {far} ip daddr {far}")];
    filter(overlay, "partition", &rules);
}

#[test]
#[ignore = "needs root: creates network namespaces"]
fn thirty_nodes_lose_nothing_and_confirm_nothing_stale_through_every_fault() {
    let site = Site::on(Lan::new(OUTPOST + 1, 1), Backend::Auto);
    let mut overlay = Overlay::planned_at(site, MEMBERS + 1);
    overlay.draft = Overlay::draft_of(&overlay.nodes[..MEMBERS]);
    overlay.waive_stamps();
    overlay.set("repair.heartbeat_interval", "1s");
    overlay.set("repair.sync_interval", "3s");
    overlay.set("repair.stand_in_after", "2s");
    filter(&overlay, "loss", &["numgen random mod 10 == 0".to_owned()]);
    overlay.start(0..MEMBERS);
    overlay.await_caught_up(0..MEMBERS);

    let config = Config { timeout: Duration::from_millis(1500), ..overlay.client_config(0) };
    let connect = || wait_for("a connection", || overlay.site.connect(config.clone()).ok());
    let (writer, near) = (connect(), connect());
    let far = overlay.site.lan().hosts[OUTPOST].namespace.inside(connect);
    let score = &Score {
        acknowledged: fleet(0..BUSY, 1).iter().map(|record| (record.eid(), 0.into())).collect(),
        rounds: Default::default(),
        is_over: false.into(),
    };
    let quiet = thread::scope(|scope| {
        let whistle = Whistle(score);
        let writer = scope.spawn(|| score.write(writer));
        let readers =
            [(1, near), (2, far)].map(|(n, client)| scope.spawn(move || score.read(n, client)));
        let endure = |fault| score.endure(fault, &readers);
        endure("loss alone");
        overlay.stop(3..5, SIGKILL);
        endure("two killed");
        overlay.start(3..5);
        overlay.wipe(7);
        endure("one wiped");

        overlay.amend(0, &Change::SetMember(overlay.nodes[NEWCOMER].member()));
        overlay.start(NEWCOMER..NEWCOMER + 1);
        endure("one added");
        overlay.amend(0, &Change::RemoveMember(overlay.nodes[1].eid));
        overlay.stop(1..2, SIGKILL);
        endure("one removed");

        partition(&overlay, score);
        endure("a partition");
        // Only the writer's side hears of this.
        overlay.amend(0, &Change::RemoveMember(overlay.nodes[2].eid));
        overlay.restart(10..12, SIGKILL);
        endure("a roster change and restarts in the partition");
        lift(&overlay, "partition");
        endure("healing");
        overlay.await_roster(3..NEWCOMER + 1);
        overlay.await_caught_up(3..NEWCOMER + 1);
        overlay.stop(2..3, SIGTERM);
        drop(whistle);
        writer.join().unwrap()
    });

    assert!(score.acknowledged.iter().all(|(_, generation)| generation.load(SeqCst) > 0));
    assert_eq!(score.read_once(&mut overlay.client(0)), BUSY);
    assert!(quiet.len() > 10 * QUIET_PER_ROUND, "{}", quiet.len());
    overlay.assert_resolves(0, &quiet);
    lift(&overlay, "loss");
    eprintln!("{} quiet records kept; rounds {:?}", quiet.len(), score.rounds);
}
