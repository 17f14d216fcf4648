//! The echo on io_uring: one multishot receive into provided buffers, each reply sent from the
//! buffer that its request came in, and one system call a batch.
#![allow(unsafe_code)]

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};
use std::{io, mem};

use io_uring::types::{BufRingEntry, Fixed};
use io_uring::{IoUring, cqueue, opcode, squeue};
use memmap2::MmapMut;

use super::{BODY_BYTE, REPLY_BYTES};

const BUFFERS: u16 = 256;
const GROUP: u16 = 0;
const SOCKET: Fixed = Fixed(0);
/// Marks the receive's completions. A send's carries its buffer's id.
const RECEIVE: u64 = u64::MAX;

/// The kernel fills a buffer with `io_uring_recvmsg_out`, the sender's address, then the payload.
const ADDRESS_OFFSET: usize = 16;
const ADDRESS_BYTES: usize = size_of::<libc::sockaddr_in>();
const PAYLOAD_OFFSET: usize = ADDRESS_OFFSET + ADDRESS_BYTES;
const BUFFER_BYTES: usize = (PAYLOAD_OFFSET + REPLY_BYTES).next_multiple_of(64);

/// The provided buffers. Their memory is never freed, because the kernel may use it even after
/// the ring is closed, and only the kernel reads or writes it.
struct Buffers {
    entries: *mut BufRingEntry,
    bytes: *mut u8,
    tail: u16,
}

impl Buffers {
    fn register(ring: &IoUring) -> io::Result<Self> {
        let count = usize::from(BUFFERS);
        let page_aligned = MmapMut::map_anon(count * size_of::<BufRingEntry>())?;
        let entries = Box::leak(Box::new(page_aligned)).as_mut_ptr().cast::<BufRingEntry>();
        let bytes = vec![BODY_BYTE; count * BUFFER_BYTES].leak().as_mut_ptr();
        // SAFETY: `entries` has room for `BUFFERS` entries and is never unmapped.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(entries as u64, BUFFERS, GROUP, 0)?
        };
        let mut buffers = Self { entries, bytes, tail: 0 };
        (0..BUFFERS).for_each(|id| buffers.provide(id));
        Ok(buffers)
    }

    fn address(&self, id: u16, offset: usize) -> *const u8 {
        self.bytes.wrapping_add(usize::from(id % BUFFERS) * BUFFER_BYTES + offset)
    }

    fn provide(&mut self, id: u16) {
        // SAFETY: the index is within the ring, and the kernel reads it only inside our system
        // calls, because the ring defers its work to them.
        let entry = unsafe { &mut *self.entries.add(usize::from(self.tail % BUFFERS)) };
        entry.set_addr(self.address(id, 0) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the ring's first entry, whose aligned last field is the tail.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }

    fn reply(&self, id: u16) -> squeue::Entry {
        opcode::Send::new(SOCKET, self.address(id, PAYLOAD_OFFSET), REPLY_BYTES as u32)
            .dest_addr(self.address(id, ADDRESS_OFFSET).cast())
            .dest_addr_len(ADDRESS_BYTES as _)
            .build()
            .user_data(id.into())
    }
}

pub(super) fn serve(socket: &UdpSocket) -> io::Result<()> {
    // The queue has room for a send from every buffer and for the receive.
    let mut ring: IoUring = IoUring::builder()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .build(2 * u32::from(BUFFERS))?;
    ring.submitter().register_files(&[socket.as_raw_fd()])?;
    let mut buffers = Buffers::register(&ring)?;
    // SAFETY: `msghdr` holds only integers and raw pointers, for which zero is valid.
    let layout: &mut libc::msghdr = Box::leak(Box::new(unsafe { mem::zeroed() }));
    layout.msg_namelen = ADDRESS_BYTES as _;
    let receive = opcode::RecvMsgMulti::new(SOCKET, layout, GROUP).build().user_data(RECEIVE);

    let mut receiving = false;
    loop {
        let (submitter, mut submissions, completions) = ring.split();
        let mut submit = |entry: &squeue::Entry| {
            // SAFETY: entries point only at `layout` and into `buffers`, which are never freed.
            unsafe { submissions.push(entry) }.map_err(io::Error::other)
        };
        let mut sends = 0;
        for completion in completions {
            if completion.user_data() != RECEIVE {
                buffers.provide(completion.user_data() as u16);
                continue;
            }
            receiving = cqueue::more(completion.flags());
            if let Some(id) = cqueue::buffer_select(completion.flags()) {
                submit(&buffers.reply(id))?;
                sends += 1;
            } else if completion.result() < 0 && completion.result() != -libc::ENOBUFS {
                return Err(io::Error::from_raw_os_error(-completion.result()));
            }
        }
        if !receiving {
            submit(&receive)?;
            receiving = true;
        }
        drop(submissions);
        // Sends complete at once, so waiting for one more completion sleeps until a request.
        match submitter.submit_and_wait(sends + 1) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}
