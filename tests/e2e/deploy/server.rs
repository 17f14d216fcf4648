//! A throwaway Debian server: systemd as process 1 of new namespaces, on a layer in memory over
//! this host's root. It has no route out, and the checkout is hidden from it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;
use tempfile::TempDir;

use super::{CHECKOUT, run};
use crate::harness::*;

pub const ADDRESS: &str = "198.18.0.1";

/// The test build, packed once.
pub fn package() -> &'static str {
    static PACKAGE: OnceLock<String> = OnceLock::new();
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/debian");
    let build = [
        "DPKG_DEB_COMPRESSOR_TYPE=none",
        "deploy/debian/build",
        env!("CARGO_BIN_EXE_iacp"),
        folder,
    ];
    PACKAGE.get_or_init(|| run("env", &build))
}

pub struct Server {
    /// Process 1 ends with it, and all others with that.
    unshare: Option<Process>,
    init: String,
    cgroup: PathBuf,
    _mount_point: TempDir,
}

impl Server {
    /// It has an `eth0` with two queues, whose other end is its own too. That end sends on one,
    /// since XDP on a veth needs a queue for each of the sender's.
    pub fn with_package() -> Self {
        let server = Self::boot();
        fs::copy(package(), server.path("/tmp/iacp.deb")).unwrap();
        server.sh(&format!(
            "dpkg -i /tmp/iacp.deb
             ip link set lo up
             ip link add eth0 up numrxqueues 2 numtxqueues 2 type veth peer name wire0
             ip link set wire0 up
             ethtool -L wire0 tx 1
             ip address add {ADDRESS}/24 dev eth0"
        ));
        server
    }

    fn boot() -> Self {
        let mount_point = TempDir::new().unwrap();
        let mount =
            run("findmnt", &["--noheadings", "--first-only", "-t", "cgroup2", "-o", "TARGET"]);
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
        let cgroup = PathBuf::from(format!("{mount}{own}/iacp-test-{}", rand::random::<u32>()));
        fs::create_dir(&cgroup).expect("making a cgroup needs root");
        let mut command = Command::new("sh");
        command.args(["-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#]).arg(&cgroup);
        command.args("setpriv --pdeathsig KILL unshare --kill-child".split(' '));
        command.args("--mount --pid --net --uts --ipc --cgroup".split(' '));
        command
            .arg(format!("{CHECKOUT}/tests/e2e/deploy/boot"))
            .arg(mount_point.path())
            .arg(CHECKOUT);
        let unshare = Process::spawn(command);
        let parent = unshare.pid().to_string();
        let mut server =
            Self { unshare: Some(unshare), init: String::new(), cgroup, _mount_point: mount_point };
        // Not before it is systemd, since until then its root is the host's.
        server.init = wait_for("systemd", || {
            let init = fs::read_to_string(server.cgroup.join("init.scope/cgroup.procs")).ok()?;
            init.lines().find(|&pid| pid != parent && pid != "0").map(str::to_owned)
        });
        let is_up = || server.try_sh("systemctl is-active default.target").status.success();
        wait_until("the server to boot", is_up);
        server
    }

    /// Where the test finds a file of the server.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init).into()
    }

    /// A shell script, for root.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.args(["--target", &self.init, "--mount", "--pid", "--net", "--uts", "--ipc"]);
        command.args(["--root", "--wd", "sh", "-ec", script]);
        command
    }

    pub fn try_sh(&self, script: &str) -> Ended {
        Process::spawn(self.command(script)).wait()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn iacp(&self, arguments: &str) -> Value {
        self.try_sh(&format!("iacp --json {arguments}")).ok()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.init.is_empty() {
            eprintln!("journal:\n{}", self.try_sh("journalctl").stdout);
        }
        self.unshare = None;
        wait_until("the server's processes to end", || remove_cgroup(&self.cgroup));
    }
}

fn remove_cgroup(cgroup: &Path) -> bool {
    let mut groups = fs::read_dir(cgroup).unwrap().flatten().filter(|entry| entry.path().is_dir());
    groups.all(|group| remove_cgroup(&group.path())) && fs::remove_dir(cgroup).is_ok()
}
