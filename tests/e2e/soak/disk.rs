//! A file system that is soon full.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};

/// Only the calling thread, and what it starts, will see its mounts, and they end with those.
pub fn keep_mounts_private() {
    unshare(CloneFlags::CLONE_NEWNS).expect("making a mount namespace needs root");
    assert!(Command::new("mount").args(["--make-rprivate", "/"]).status().unwrap().success());
}

pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        let arguments = ["-t", "tmpfs", "-o", "size=32m", "tmpfs"];
        assert!(Command::new("mount").args(arguments).arg(&path).status().unwrap().success());
        Self(path)
    }

    pub fn fill(&self) {
        let mut ballast = File::create(self.0.join("ballast")).unwrap();
        let error = io::copy(&mut io::repeat(0), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    pub fn make_room(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
