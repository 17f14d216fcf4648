//! A private file that is in no folder until it is linked, and so goes with the process.

use std::fs::File;
use std::io;
use std::path::Path;

pub(crate) struct Unnamed(pub File);

#[cfg(target_os = "linux")]
impl Unnamed {
    /// `None` if the file system of `folder` has no such files, or `/proc` is not there to link one.
    pub fn create(folder: &Path) -> Option<Self> {
        use rustix::fs::{Mode, OFlags, open};
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = Self(open(folder, flags, Mode::RUSR | Mode::WUSR).ok()?.into());
        Path::new(&file.handle()).exists().then_some(file)
    }

    /// Fails if `path` exists.
    pub fn link(&self, path: &Path) -> io::Result<()> {
        use rustix::fs::{AtFlags, CWD, linkat};
        Ok(linkat(CWD, self.handle(), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// Linking by the descriptor itself takes a capability.
    fn handle(&self) -> String {
        format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.0))
    }
}

#[cfg(not(target_os = "linux"))]
impl Unnamed {
    pub fn create(_: &Path) -> Option<Self> {
        None
    }

    pub fn link(&self, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
