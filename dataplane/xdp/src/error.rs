//! Setup failures, worded for the operator who has to fix them.

use std::io;

/// A failure to inspect an interface, attach the program or bind a socket.
#[derive(Debug, thiserror::Error)]
#[error("AF_XDP on {interface}: {cause}: {os_error}")]
pub struct SetupError {
    pub interface: String,
    pub cause: Cause,
    /// The kernel's errno, or the closest one where this crate refused first.
    pub os_error: io::Error,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("there is no such interface in this network namespace")]
    NoSuchInterface,
    #[error("not an Ethernet interface")]
    NotEthernet,
    #[error("a bond has no queues to bind; use one of its members, or ordinary sockets")]
    Bond,
    #[error("the MTU ({0}), or that of a veth peer, is too large for the driver's XDP; lower it")]
    MtuTooLarge(u32),
    #[error("the process needs {0}")]
    MissingCapability(&'static str),
    #[error("cannot lock {bytes} bytes; raise the memlock limit or grant CAP_IPC_LOCK")]
    MemoryLock { bytes: usize },
    #[error("the kernel was built without CONFIG_XDP_SOCKETS, or a sandbox forbids AF_XDP")]
    NoKernelSupport,
    #[error("another XDP program is attached; is a second instance running?")]
    ProgramAttached,
    #[error("queue {queue} is not among the interface's {queues} receive queues")]
    NoSuchQueue { queue: u32, queues: u32 },
    #[error("another socket holds queue {0}")]
    QueueBusy(u32),
    #[error("the driver cannot do zero-copy here")]
    NoZeroCopy,
    #[error("invalid settings: {0}")]
    InvalidSettings(&'static str),
    /// A step that failed for a reason that only the errno tells.
    #[error("cannot {0}")]
    Step(&'static str),
}

impl SetupError {
    pub(crate) fn new(interface: &str, cause: Cause, os_error: io::Error) -> Self {
        Self { interface: interface.to_owned(), cause, os_error }
    }

    pub(crate) fn refusal(interface: &str, cause: Cause, errno: i32) -> Self {
        Self::new(interface, cause, io::Error::from_raw_os_error(errno))
    }
}
