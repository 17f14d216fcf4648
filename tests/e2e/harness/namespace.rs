//! A network namespace with no name, which the kernel removes with its last user. So even a test
//! that is killed leaves nothing behind.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::{panic, thread};

use nix::sched::{CloneFlags, setns, unshare};

pub struct Namespace(File);

impl Namespace {
    pub(super) fn new() -> Self {
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("making a network namespace needs root");
            Self::current()
        })
    }

    pub(super) fn current() -> Self {
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// Moves the calling thread here, with the sockets and processes that it makes from now on.
    pub(super) fn enter(&self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
    }

    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Sockets that `task` returns stay in the namespace.
    pub fn inside<T: Send>(&self, task: impl FnOnce() -> T + Send) -> T {
        on_new_thread(|| {
            self.enter();
            task()
        })
    }

    /// Runs a program to its successful end, and gives what it printed.
    #[track_caller]
    pub fn run(&self, command_line: &str) -> String {
        let mut words = command_line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        let output = self.inside(|| command.output()).expect(command_line);
        assert!(output.status.success(), "{command_line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs `nft` commands, separated by semicolons, as one transaction.
    #[track_caller]
    pub fn nft(&self, commands: &str) -> String {
        self.run(&format!("nft -- {commands}"))
    }

    /// How many datagrams ordinary sockets have read here, over both IP versions.
    pub fn socket_datagrams(&self) -> u64 {
        let read = |file| fs::read_to_string(format!("/proc/thread-self/net/{file}")).unwrap();
        let tables = self.inside(|| read("snmp") + &read("snmp6"));
        let count = |line: &str| {
            let rest = line.strip_prefix("Udp:").or(line.strip_prefix("Udp6InDatagrams"))?;
            rest.split_whitespace().next()?.parse::<u64>().ok()
        };
        let counts: Vec<_> = tables.lines().filter_map(count).collect();
        assert_eq!(counts.len(), 2, "{tables}");
        counts.iter().sum()
    }
}

fn on_new_thread<T: Send>(task: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(task).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}
