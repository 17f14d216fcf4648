//! A running `iacp`, and what it said by its end.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{assert_mentions, wait_for};

/// Dropping it kills the process, and shows its log if the test is failing.
pub struct Process {
    child: Child,
    arguments: String,
    // Files, unlike pipes, never fill up and stall the process.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::null());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let arguments = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Self { child: command.spawn().unwrap(), arguments, stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits until stdout holds `text`, and gives all of it.
    #[track_caller]
    pub fn await_output(&mut self, text: &str) -> String {
        wait_for(text, || {
            let (status, stdout) = (self.child.try_wait().unwrap(), self.stdout());
            assert!(status.is_none(), "{} has ended with {status:?}: {stdout}", self.arguments);
            stdout.contains(text).then_some(stdout)
        })
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} has ended", self.arguments);
        kill(self.pid(), signal).unwrap();
    }

    /// Writes at or past this offset of any file fail, as they do on a full disk.
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        self.limit(Resource::Fsize, bytes);
    }

    /// An allocation past this total fails, which ends the process.
    pub fn limit_memory(&self, bytes: u64) {
        self.limit(Resource::Data, Some(bytes));
    }

    fn limit(&self, resource: Resource, current: Option<u64>) {
        let limit = Rlimit { current, ..getrlimit(resource) };
        prlimit(Some(rustix::process::Pid::from_child(&self.child)), resource, limit).unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        let status = wait_for(&self.arguments, || self.child.try_wait().unwrap());
        let arguments = self.arguments.clone();
        Ended { arguments, status, stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    pub fn stop(mut self, signal: Signal) -> Ended {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.stderr).unwrap_or_default();
            eprintln!("stderr of {}:\n{log}", self.arguments);
        }
    }
}

#[derive(Debug)]
pub struct Ended {
    arguments: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let Self { arguments, status, stdout, stderr } = &self;
        assert_eq!(status.code(), Some(code), "{arguments} said:\n{stdout}{stderr}");
        self
    }

    /// The result of a `--json` command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> Value {
        let object = self.exits(0).object();
        assert_eq!(object.get("error"), None);
        object
    }

    /// The result of a `--json` command that must have failed, with all `phrases` in its `error`.
    #[track_caller]
    pub fn fails(self, code: i32, phrases: &[&str]) -> Value {
        let object = self.exits(code).object();
        assert_mentions(object["error"].as_str().expect("a failure has an error"), phrases);
        object
    }

    #[track_caller]
    fn object(&self) -> Value {
        assert_eq!(self.stdout.lines().count(), 1, "{self:?}");
        Value::Object(serde_json::from_str(&self.stdout).expect("stdout is one JSON object"))
    }
}
