//! Each model is a few steps on two or three threads, which loom runs in every order that matters.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Wake;

use loom::cell::Cell;
use loom::thread::{self, Thread};

use crate::atomic::{AtomicBool, Ordering};
use crate::barred::{Barred, BarredWriter};
use crate::change_log::ChangeLog;
use crate::doorbell::Doorbell;
use crate::mapping::Word;
use crate::ring::{Consumer, Producer, Ring};
use crate::{Eid, Held, Key, RecordTable};

pub const ALL: [(&str, fn()); 6] = [
    ("records", a_reader_sees_whole_records),
    ("rebuild", a_reader_misses_no_key_while_its_shard_grows),
    ("changes", a_page_of_changes_is_right_or_refused),
    ("barred", a_counted_addition_is_barred),
    ("doorbell", no_work_is_slept_through),
    ("ring", a_frame_has_one_owner),
];

/// Runs `other` on a thread of its own and `own` on this one.
fn race<T: 'static>(shared: T, other: fn(&T), own: fn(&T)) {
    let shared = Arc::new(shared);
    let lent = shared.clone();
    let other = thread::spawn(move || other(&lent));
    own(&shared);
    other.join().unwrap();
}

/// All in one shard.
fn key(number: u8) -> Key {
    Key(std::array::from_fn(|at| if at == 0 { number } else { 0 }))
}

/// Loom does not see plain memory, so a cell that is set just before each entry stands for it.
struct Witnessed {
    table: RecordTable,
    rows: [Cell<bool>; 4],
}

impl Witnessed {
    fn new() -> Self {
        Self { table: RecordTable::new(1), rows: Default::default() }
    }

    fn put(&self, number: u8, row: u8) {
        self.rows[usize::from(row)].set(true);
        self.table.put(key(number), Held { row: row.into(), items: &[row; 8] });
    }

    fn read(&self, number: u8) -> Option<u64> {
        self.table.read(&key(number), |held| {
            thread::yield_now();
            assert!(self.rows[held.row as usize].get() && held.items == [held.row as u8; 8]);
            held.row
        })
    }
}

fn a_reader_sees_whole_records() {
    let shared = Witnessed::new();
    shared.put(0, 0);
    race(
        shared,
        |it| assert!(it.read(0).is_some() && matches!(it.read(1), None | Some(2))),
        |it| {
            it.put(0, 1);
            it.put(1, 2);
            it.table.remove(&key(1));
        },
    );
}

fn a_reader_misses_no_key_while_its_shard_grows() {
    let shared = Witnessed::new();
    (0..3).for_each(|number| shared.put(number, number));
    race(shared, |it| assert_eq!(it.read(2), Some(2)), |it| it.put(3, 3));
}

/// The writer laps the ring. Whoever reads of a change also sees the record that changed.
fn a_page_of_changes_is_right_or_refused() {
    race(
        (ChangeLog::default(), Cell::new(false)),
        |(log, record)| {
            let mut hints = Vec::new();
            if log.read(0, |hint| hints.push(hint.0)) {
                assert!([1, 2].starts_with(&hints), "{hints:?}");
                assert!(hints.is_empty() || record.get());
            }
        },
        |(log, record)| {
            record.set(true);
            (1..=ChangeLog::CAPACITY as u8 + 1).for_each(|number| log.append(&key(number)));
        },
    );
}

/// A worker looks a key up again only when the count has moved, so a miss then would last.
fn a_counted_addition_is_barred() {
    const THIEF: Eid = Eid([7; 32]);
    race(
        Barred::new(RecordTable::new(1).sibling()),
        |barred| assert!(barred.additions() == 0 || barred.contains(&THIEF)),
        |barred| assert!(BarredWriter::default().set(barred, &THIEF, true)),
    );
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A lost wake-up leaves the owner parked, which loom reports as a deadlock.
fn no_work_is_slept_through() {
    let shared = Arc::new((Doorbell::default(), <[AtomicBool; 2]>::default()));
    let produce = |which: usize| {
        let shared = shared.clone();
        move || {
            shared.1[which].store(true, Ordering::Relaxed);
            shared.0.ring();
        }
    };
    let (first, second) = (produce(0), produce(1));
    let owner = thread::spawn(move || {
        let (bell, work) = &*shared;
        bell.wire(Arc::new(Unpark(thread::current())).into());
        let has_all = || work.iter().all(|it| it.load(Ordering::Relaxed));
        while bell.sleep_unless(has_all, thread::park).is_some() {}
    });
    let other = thread::spawn(first);
    second();
    [other, owner].into_iter().for_each(|it| it.join().unwrap());
}

/// What an AF_XDP ring's mapping holds, and the frames that its entries name.
#[derive(Default)]
struct Shared {
    words: [Word; 3],
    entries: [std::cell::Cell<u32>; SLOTS as usize],
    frames: [Cell<u32>; SLOTS as usize],
}

const SLOTS: u32 = 2;

impl Shared {
    fn map(&self) -> Ring<u32> {
        let word = |at| (offset_of!(Self, words) + at * size_of::<Word>()) as u64;
        let desc = offset_of!(Self, entries) as u64;
        let layout =
            libc::xdp_ring_offset { producer: word(0), consumer: word(1), flags: word(2), desc };
        let address = std::ptr::from_ref(self).expose_provenance() as u64;
        Ring::map(std::io::stdin().as_fd(), address, &layout, SLOTS).unwrap()
    }
}

/// Each end plays the kernel for the other. One frame goes round twice.
fn a_frame_has_one_owner() {
    race(
        Shared::default(),
        |shared| {
            let mut consumer = Consumer::new(shared.map());
            for number in 0..=SLOTS {
                while consumer.refresh() == 0 {
                    thread::yield_now();
                }
                assert_eq!(shared.frames[consumer.peek(0) as usize].get(), number);
                consumer.release(1);
            }
        },
        |shared| {
            let mut producer = Producer::new(shared.map());
            for number in 0..=SLOTS {
                while producer.backlog() == SLOTS {
                    thread::yield_now();
                }
                shared.frames[(number % SLOTS) as usize].set(number);
                // SAFETY: the consumer has released this frame, and there is one for each slot.
                unsafe { producer.push(number % SLOTS) };
                producer.publish();
            }
            assert!(!producer.needs_wakeup());
        },
    );
}
