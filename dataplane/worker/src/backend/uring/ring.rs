//! One thread's ring: keeps the receives armed, and sends batches that are over before it returns.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use iacp_proto::wire::Transmit;
use iacp_udp::in_family_of;
use io_uring::types::{CancelBuilder, Fixed, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use super::buffers::{self, BufferPool, Filled};
use super::failed;
use super::framing::{CONTROL_BYTES, NAME_BYTES, write_control, write_name};
use crate::BackendError;

const SEND_SLOTS: usize = 256;
const SUBMISSIONS: u32 = 2 * SEND_SLOTS as u32;
/// Every buffer, send and file has at most one completion waiting, so this never overflows.
const COMPLETIONS: u32 = 2 * SUBMISSIONS;
/// Set in the user data of a send, beside its slot. A receive carries the index of its file.
const SEND: u64 = 1 << 32;

pub struct Sending<'a> {
    /// Comes back in a [`SendFailure`].
    pub tag: usize,
    pub socket: usize,
    pub local: SocketAddr,
    pub transmit: Transmit<'a>,
}

pub struct SendFailure {
    pub tag: usize,
    pub datagrams: usize,
    pub errno: i32,
}

/// What the kernel reads while it makes one send.
#[repr(C)]
struct SendSlot {
    header: libc::msghdr,
    data: libc::iovec,
    name: [u8; NAME_BYTES],
    control: [u8; CONTROL_BYTES],
    tag: usize,
    datagrams: usize,
}

pub struct Ring {
    ring: IoUring,
    pool: BufferPool,
    /// Tells each receive how much room to leave for the name and the control messages.
    receive_layout: Box<libc::msghdr>,
    slots: Box<[SendSlot]>,
    sends_in_flight: usize,
    filled: VecDeque<Filled>,
    /// For each socket and last for the doorbell: whether its multishot request is alive.
    armed: Vec<bool>,
    rearms: u64,
    wait_flags: EnterFlags,
}

impl Ring {
    pub fn new(sockets: &[RawFd], bell: BorrowedFd<'_>) -> Result<Self, BackendError> {
        // Deferred task work runs only inside this thread's own calls: on its core, in batches, and
        // with no kernel thread to pin.
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)
            .map_err(failed("io_uring_setup"))?;
        let files = [sockets, &[bell.as_raw_fd()]].concat();
        ring.submitter().register_files(&files).map_err(failed("registering the sockets"))?;
        // SAFETY: `drop` cancels every receive before the pool goes.
        let pool =
            unsafe { BufferPool::register(&ring) }.map_err(failed("registering the buffers"))?;
        // SAFETY: all zeros is a valid `SendSlot`: null pointers and empty lengths.
        let empty_slot = || unsafe { std::mem::zeroed::<SendSlot>() };
        let mut receive_layout = Box::new(empty_slot().header);
        (receive_layout.msg_namelen, receive_layout.msg_controllen) =
            (NAME_BYTES as _, CONTROL_BYTES as _);
        let idle_is_not_iowait = ring.params().is_feature_no_iowait();
        Ok(Self {
            ring,
            pool,
            receive_layout,
            slots: (0..SEND_SLOTS).map(|_| empty_slot()).collect(),
            sends_in_flight: 0,
            filled: VecDeque::with_capacity(buffers::COUNT.into()),
            armed: vec![false; files.len()],
            rearms: 0,
            wait_flags: if idle_is_not_iowait {
                EnterFlags::NO_IOWAIT
            } else {
                EnterFlags::empty()
            },
        })
    }

    pub fn filled(&self) -> usize {
        self.filled.len()
    }

    pub fn take_filled(&mut self) -> Option<Filled> {
        self.filled.pop_front()
    }

    #[inline]
    pub fn bytes(&mut self, filled: &Filled) -> &mut [u8] {
        self.pool.bytes(filled)
    }

    pub fn recycle(&mut self, filled: Filled) {
        self.pool.recycle(filled);
    }

    /// How often a receive has ended, mostly for want of buffers, since the last call.
    pub fn take_rearms(&mut self) -> u64 {
        std::mem::take(&mut self.rearms)
    }

    pub fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let timeout = Some(timeout).filter(|timeout| !timeout.is_zero() && self.filled.is_empty());
        self.arm();
        tolerate_interruption(self.enter(timeout))?;
        self.reap(&mut |_| {})
    }

    /// Makes all `sendings`, and collects what has arrived meanwhile.
    pub fn send<'a>(
        &mut self,
        mut sendings: impl Iterator<Item = Sending<'a>>,
        mut on_failure: impl FnMut(SendFailure),
    ) -> io::Result<()> {
        loop {
            sendings.by_ref().take(SEND_SLOTS).for_each(|sending| self.queue(&sending));
            let is_last = self.sends_in_flight < SEND_SLOTS;
            self.arm();
            let mut reaped = Ok(());
            loop {
                if let Err(error) = tolerate_interruption(self.enter(None)) {
                    // Returning would leave the kernel with pointers into the caller's bytes.
                    tracing::error!("io_uring_enter failed with sends queued: {error}");
                    std::process::abort();
                }
                reaped = reaped.and(self.reap(&mut on_failure));
                if self.sends_in_flight == 0 {
                    break;
                }
            }
            if is_last || reaped.is_err() {
                return reaped;
            }
        }
    }

    #[inline]
    fn queue(&mut self, &Sending { tag, socket, local, transmit }: &Sending<'_>) {
        let (index, file, bytes) = (self.sends_in_flight, Fixed(socket as u32), transmit.bytes);
        let slot = &mut self.slots[index];
        let name_bytes = write_name(&mut slot.name, local, transmit.path.peer) as libc::socklen_t;
        let segment_bytes = transmit.is_segmented().then_some(transmit.segment_bytes as u16);
        let source = transmit.path.local_ip.map(|ip| in_family_of(local, ip));
        (slot.tag, slot.datagrams) = (tag, segment_bytes.map_or(1, |_| transmit.datagrams().len()));
        // MSG_DONTWAIT: a full socket buffer drops a reply, and never holds up the batch.
        let entry = if source.is_none() && segment_bytes.is_none() {
            let send = opcode::Send::new(file, bytes.as_ptr(), bytes.len() as u32);
            send.dest_addr(slot.name.as_ptr().cast())
                .dest_addr_len(name_bytes)
                .flags(libc::MSG_DONTWAIT)
                .build()
        } else {
            slot.data =
                libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
            slot.header.msg_controllen =
                write_control(&mut slot.control, source, segment_bytes) as _;
            slot.header.msg_control = slot.control.as_mut_ptr().cast();
            (slot.header.msg_name, slot.header.msg_namelen) =
                (slot.name.as_mut_ptr().cast(), name_bytes);
            (slot.header.msg_iov, slot.header.msg_iovlen) = (&raw mut slot.data, 1);
            opcode::SendMsg::new(file, &raw const slot.header)
                .flags(libc::MSG_DONTWAIT as u32)
                .build()
        };
        // SAFETY: `send` neither returns nor reuses the slot until this entry has completed, so the
        // slot and the borrowed bytes outlive it.
        unsafe { self.push(&entry.user_data(SEND | index as u64)) };
        self.sends_in_flight += 1;
    }

    /// A multishot request ends when the buffers run out, and may end for no reason at all.
    fn arm(&mut self) {
        let bell = self.armed.len() - 1;
        let has_buffers = self.filled.len() < buffers::COUNT.into();
        for index in 0..=bell {
            if self.armed[index] || !has_buffers {
                continue;
            }
            let file = Fixed(index as u32);
            let entry = if index == bell {
                opcode::PollAdd::new(file, libc::POLLIN as u32).multi(true).build()
            } else {
                opcode::RecvMsgMulti::new(file, &raw const *self.receive_layout, buffers::GROUP)
                    .build()
            };
            // SAFETY: the layout and the pool live until `drop` has cancelled this request.
            unsafe { self.push(&entry.user_data(index as u64)) };
            self.armed[index] = true;
        }
    }

    /// # Safety
    /// Whatever `entry` points to must stay valid until it completes.
    #[inline]
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the caller's promise is the one that is needed.
        unsafe { self.ring.submission().push(entry) }
            .expect("there is an entry for each slot and file");
    }

    /// Submits, runs the deferred receives, and with a `timeout` waits for a completion.
    fn enter(&mut self, timeout: Option<Duration>) -> io::Result<usize> {
        if let Some(timeout) = timeout.map(Timespec::from) {
            let arguments = SubmitArgs::new().timespec(&timeout);
            return self.ring.submitter().submit_with_args_and_flags(
                1,
                &arguments,
                self.wait_flags,
            );
        }
        let queued = self.ring.submission().len() as u32;
        // SAFETY: no argument is passed, and `push` vouches for the queued entries.
        unsafe {
            self.ring.submitter().enter::<libc::sigset_t>(
                queued,
                0,
                EnterFlags::GETEVENTS.bits(),
                None,
            )
        }
    }

    fn reap(&mut self, on_failure: &mut impl FnMut(SendFailure)) -> io::Result<()> {
        let mut outcome = Ok(());
        for completion in self.ring.completion() {
            let (result, flags) = (completion.result(), completion.flags());
            let index = completion.user_data() as u32 as usize;
            if completion.user_data() & SEND != 0 {
                self.sends_in_flight -= 1;
                if result < 0 {
                    let SendSlot { tag, datagrams, .. } = self.slots[index];
                    on_failure(SendFailure { tag, datagrams, errno: -result });
                }
                continue;
            }
            if let Some(id) = cqueue::buffer_select(flags) {
                // SAFETY: this completion names the buffer, and is seen once.
                self.filled
                    .push_back(unsafe { Filled::new(index as u8, id, result.max(0) as usize) });
            }
            if !cqueue::more(flags) {
                self.armed[index] = false;
                self.rearms += 1;
            }
            // Arming again cannot mend these, and would spin.
            if matches!(
                -result,
                libc::EINVAL | libc::EBADF | libc::EFAULT | libc::EOPNOTSUPP | libc::EACCES
            ) {
                outcome = Err(io::Error::from_raw_os_error(-result));
            }
        }
        outcome
    }
}

impl Drop for Ring {
    /// Pending requests would keep writing to the buffers, and keep the port bound.
    fn drop(&mut self) {
        _ = self.ring.submitter().register_sync_cancel(None, CancelBuilder::any());
        _ = self.enter(None);
        _ = self.ring.submitter().unregister_buf_ring(buffers::GROUP);
        _ = self.ring.submitter().unregister_files();
    }
}

/// A signal, a timeout or a passing lack of kernel memory: the next call carries on.
fn tolerate_interruption(entered: io::Result<usize>) -> io::Result<()> {
    match entered.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::EINTR | libc::ETIME | libc::EBUSY | libc::EAGAIN | libc::ENOMEM)) => Ok(()),
        _ => entered.map(drop),
    }
}

/// Sets "don't fragment" on IPv4 and ignores forged ICMP. It also spares the kernel choosing an IP id.
pub fn forbid_fragmentation(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mode = libc::IP_PMTUDISC_PROBE;
    let (value, length) = ((&raw const mode).cast(), size_of_val(&mode) as libc::socklen_t);
    // SAFETY: the option takes an int, and `value` points to one.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, value, length)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
