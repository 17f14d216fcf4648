//! Binding a socket to one queue of an interface.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use crate::error::{Cause, SetupError};
use crate::program::{AttachMode, Program};
use crate::receiver::Receiver;
use crate::sender::Sender;
use crate::sys::{CHUNK_BYTES, Xsk, XskFd};

const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// How frames get between the NIC and the socket's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyMode {
    ZeroCopy,
    Copy,
}

impl fmt::Display for CopyMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::ZeroCopy => "zero-copy",
            Self::Copy => "copy",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketConfig {
    /// A power of two from 64 to 65,536. With zero-copy it should exceed the NIC's ring size.
    pub rx_frames: u32,
    /// A power of two from 64 to 65,536.
    pub tx_frames: u32,
    /// `None` takes zero-copy where the driver has it.
    pub copy_mode: Option<CopyMode>,
    /// How long to wait for a busy queue: the kernel frees one some time after its socket closes.
    pub busy_timeout: Duration,
}

impl Default for SocketConfig {
    fn default() -> Self {
        Self {
            rx_frames: 2048,
            tx_frames: 1024,
            copy_mode: None,
            busy_timeout: Duration::from_secs(5),
        }
    }
}

impl SocketConfig {
    /// What one socket counts against `RLIMIT_MEMLOCK`.
    pub fn locked_bytes(&self) -> usize {
        (self.rx_frames as usize + self.tx_frames as usize) * CHUNK_BYTES
    }

    fn has_valid_sizes(&self) -> bool {
        let is_valid = |frames: u32| frames.is_power_of_two() && (64..=65_536).contains(&frames);
        is_valid(self.rx_frames) && is_valid(self.tx_frames)
    }
}

/// Frames that the kernel has dropped since the socket was bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelDrops {
    /// Arrivals that found no room, because the receiver fell behind.
    pub rx_overflow: u64,
    /// How often the driver wanted a receive frame and found none. With zero-copy this is the
    /// only sign of overflow here, since the NIC does the dropping.
    pub rx_starved: u64,
    /// Descriptors that the kernel rejected, which would be a bug in this crate.
    pub invalid_descriptors: u64,
}

/// An AF_XDP socket on one queue. Its halves are fields so that replies can be queued while a
/// batch of requests is borrowed; they may also be moved apart.
pub struct Socket {
    pub rx: Receiver,
    pub tx: Sender,
    xsk: Arc<Xsk>,
    copy_mode: CopyMode,
}

impl Socket {
    /// Starts diverting `queue`'s share of the program's traffic. The calling thread must be in
    /// the interface's network namespace; afterwards the socket works from any thread.
    pub fn bind(program: &Program, queue: u32, config: &SocketConfig) -> Result<Self, SetupError> {
        let interface = program.interface();
        let refuse = |cause| Err(SetupError::refusal(&interface.name, cause, libc::EINVAL));
        if !config.has_valid_sizes() {
            return refuse(Cause::InvalidSettings("frame counts are powers of two, 64 to 65536"));
        }
        if queue >= interface.rx_queues {
            return refuse(Cause::NoSuchQueue { queue, queues: interface.rx_queues });
        }
        // The kernel would bind a zero-copy socket, but a generic program cannot feed one.
        let wanted_mode = match (program.mode(), config.copy_mode) {
            (AttachMode::Generic, Some(CopyMode::ZeroCopy)) => return refuse(Cause::NoZeroCopy),
            (AttachMode::Generic, _) => Some(CopyMode::Copy),
            (AttachMode::Native, wanted_mode) => wanted_mode,
        };

        let explain = |step, error: io::Error| {
            let cause = match error.raw_os_error() {
                Some(libc::EPERM) => Cause::MissingCapability("CAP_NET_RAW"),
                Some(libc::EAFNOSUPPORT) => Cause::NoKernelSupport,
                Some(libc::ENOBUFS) => Cause::MemoryLock { bytes: config.locked_bytes() },
                Some(libc::ENODEV) => Cause::NoSuchInterface,
                Some(libc::EBUSY) => Cause::QueueBusy(queue),
                Some(libc::EOPNOTSUPP) if wanted_mode == Some(CopyMode::ZeroCopy) => {
                    Cause::NoZeroCopy
                }
                _ => Cause::Step(step),
            };
            SetupError::new(&interface.name, cause, error)
        };
        let (xsk, rx_frames, tx_frames) = XskFd::open()
            .and_then(|fd| fd.into_frames(config.rx_frames, config.tx_frames))
            .map_err(|error| explain("set up the socket's memory", error))?;
        let copy_mode = claim_queue(&xsk, interface.index, queue, wanted_mode, config.busy_timeout)
            .map_err(|error| explain("bind the socket", error))?;
        program.divert(queue, xsk.as_fd())?;

        let rx = Receiver::new(rx_frames, program);
        let tx = Sender::new(tx_frames, config.tx_frames, interface.mtu);
        Ok(Self { rx, tx, xsk, copy_mode })
    }

    pub fn copy_mode(&self) -> CopyMode {
        self.copy_mode
    }

    /// Costs a system call.
    pub fn kernel_drops(&self) -> io::Result<KernelDrops> {
        let counts = self.xsk.statistics()?;
        Ok(KernelDrops {
            rx_overflow: counts.rx_dropped + counts.rx_ring_full,
            rx_starved: counts.rx_fill_ring_empty_descs,
            invalid_descriptors: counts.rx_invalid_descs + counts.tx_invalid_descs,
        })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.xsk.as_fd()
    }
}

/// Returns the mode that the kernel granted.
fn claim_queue(
    xsk: &Xsk,
    interface_index: u32,
    queue: u32,
    wanted_mode: Option<CopyMode>,
    busy_timeout: Duration,
) -> io::Result<CopyMode> {
    let mode_flag = match wanted_mode {
        Some(CopyMode::ZeroCopy) => libc::XDP_ZEROCOPY,
        Some(CopyMode::Copy) => libc::XDP_COPY,
        // The kernel tries zero-copy, and falls back by itself.
        None => 0,
    };
    let started = Instant::now();
    while let Err(error) = xsk.bind(interface_index, queue, mode_flag | libc::XDP_USE_NEED_WAKEUP) {
        if error.raw_os_error() != Some(libc::EBUSY) || started.elapsed() >= busy_timeout {
            return Err(error);
        }
        thread::sleep(BUSY_RETRY_INTERVAL);
    }
    Ok(if xsk.is_zero_copy()? { CopyMode::ZeroCopy } else { CopyMode::Copy })
}
