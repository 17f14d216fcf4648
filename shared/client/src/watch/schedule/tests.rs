//! The schedule among seven replicas, under a virtual clock.

use iacp_proto::Key;

use super::*;

const STEP: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq)]
enum Conduct {
    #[default]
    Honest,
    Dead,
    /// Answers, and shows no change.
    Withholding,
    /// Claims a restart in every answer.
    Alarming,
}

#[derive(Default)]
struct Replica {
    conduct: Conduct,
    epoch: u64,
    log: Vec<Hint>,
}

impl Replica {
    fn answer(&mut self, position: u64) -> Option<Changes<Vec<u8>>> {
        self.epoch += u64::from(self.conduct == Conduct::Alarming);
        let log = if self.conduct == Conduct::Withholding { &[][..] } else { &self.log };
        let (end, epoch) = (log.len() as u64, self.epoch);
        let first = position.min(end);
        let page = log[first as usize..].iter().take(Hint::PER_PAGE);
        let hints = page.flat_map(|hint| hint.0.to_be_bytes()).collect();
        (self.conduct != Conduct::Dead).then_some(Changes {
            roster_version: 1,
            epoch,
            first,
            end,
            hints,
        })
    }
}

#[derive(Default)]
struct World {
    schedule: Schedule,
    replicas: [Replica; 7],
    now: Duration,
    questions: usize,
}

fn source(number: u32) -> Source {
    Source::Page(Key::of(&number.to_be_bytes()))
}

impl World {
    /// Once the first reads, and the hints that they bring about, are over.
    fn watching(count: u32) -> Self {
        let mut world = Self::default();
        (0..count).for_each(|number| world.schedule.add(world.now, source(number)));
        world.run(HINT_LIFETIME + SECOND);
        world.questions = 0;
        world
    }

    /// Gives the reads that were made.
    fn run(&mut self, span: Duration) -> Vec<Source> {
        let (end, mut reads) = (self.now + span, Vec::new());
        let nodes = Vec::from_iter((0..7).map(|index| Eid([index; 32])));
        while self.now < end {
            self.now += STEP;
            while let Some(source) = self.schedule.next_read(self.now) {
                let live = self.replicas.iter().filter(|it| it.conduct != Conduct::Dead).count();
                self.schedule.on_read(self.now, source, &nodes, live >= 5, None);
                reads.push(source);
            }
            for (node, position) in self.schedule.questions(self.now) {
                let changes = self.replicas[usize::from(node.0[0])].answer(position);
                self.schedule.on_changes(self.now, node, changes.as_ref());
                self.questions += 1;
            }
        }
        reads
    }

    fn write(&mut self, number: u32, replicas: std::ops::Range<usize>) {
        let hint = Hint::of(&source(number).key());
        self.replicas[replicas].iter_mut().for_each(|replica| replica.log.push(hint));
    }

    fn set(&mut self, conduct: Conduct, replicas: std::ops::Range<usize>) {
        self.replicas[replicas].iter_mut().for_each(|replica| replica.conduct = conduct);
    }
}

#[test]
fn a_thousand_idle_sources_cost_the_questions_of_one_and_a_slow_sweep() {
    let (mut one, mut thousand) = (World::watching(1), World::watching(1000));
    let reads = [&mut one, &mut thousand].map(|world| world.run(SECOND * 600));
    assert_eq!((one.questions, thousand.questions), (7 * 5 * 600, 7 * 5 * 600));
    assert!(reads[1].len() <= 4 * 600, "{} reads", reads[1].len());
    assert_eq!(BTreeSet::from_iter(&reads[1]).len(), 1000);
}

#[test]
fn two_replicas_of_a_write_cannot_hide_it() {
    for conduct in [Conduct::Withholding, Conduct::Dead, Conduct::Alarming] {
        let mut world = World::watching(100);
        world.set(conduct, 0..2);
        world.write(42, 0..5);
        assert_eq!(world.run(ROUND + STEP), [source(42)]);
    }
}

#[test]
fn a_read_that_may_have_overtaken_the_write_is_made_again() {
    let mut world = World::watching(100);
    world.write(42, 0..3);
    assert_eq!(world.run(SECOND), [source(42)]);
    world.write(42, 3..4);
    assert_eq!(world.run(ROUND + STEP), [source(42)]);
}

#[test]
fn two_liars_cause_one_read_of_a_source_in_ten_seconds() {
    let mut world = World::watching(100);
    world.set(Conduct::Alarming, 0..2);
    assert_eq!(world.run(SECOND * 35).len(), 3 * 100);
}

#[test]
fn a_restart_that_loses_the_logs_hides_nothing() {
    let mut world = World::watching(10);
    world.write(4, 0..7);
    world.replicas = std::array::from_fn(|_| Replica { epoch: 1, ..Replica::default() });
    assert!(world.run(ROUND + STEP).contains(&source(4)));
}

#[test]
fn an_outage_is_noticed_and_backed_off_from_and_its_end_is_seen_at_once() {
    let mut world = World::watching(1);
    world.set(Conduct::Dead, 0..3);
    assert_eq!(world.run(ROUND + STEP).len(), 1);
    assert_eq!(world.run(SECOND * 50).len(), 6);
    world.set(Conduct::Honest, 0..1);
    assert_eq!(world.run(ROUND + STEP).len(), 1);
}

#[test]
fn a_busy_log_is_paged_through_for_many_sources_and_skipped_for_one() {
    for (count, pages) in [(100, 5), (1, 1)] {
        let mut world = World::watching(count);
        (1000..6000).chain([0]).for_each(|number| world.write(number, 0..7));
        assert_eq!(world.run(ROUND), [source(0)]);
        assert_eq!(world.questions, 7 * pages);
    }
}

#[test]
fn nothing_is_left_of_a_source_that_was_removed() {
    let mut world = World::watching(3);
    (0..3).for_each(|number| world.schedule.remove(source(number)));
    assert_eq!((world.schedule.deadline(true), world.schedule.by_hint.len()), (None, 0));
}
