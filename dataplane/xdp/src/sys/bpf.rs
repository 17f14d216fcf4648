//! The four bpf(2) commands that a redirect program needs.
//!
//! Each attribute structure is a prefix of its member of `union bpf_attr`, free of padding; the
//! kernel takes the rest as zero.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use super::check;

const BPF_MAP_CREATE: i32 = 0;
const BPF_MAP_UPDATE_ELEM: i32 = 2;
const BPF_PROG_LOAD: i32 = 5;
const BPF_LINK_CREATE: i32 = 28;
const BPF_MAP_TYPE_XSKMAP: u32 = 17;
const BPF_PROG_TYPE_XDP: u32 = 6;
const BPF_XDP: u32 = 37;

pub(crate) const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
pub(crate) const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;

/// `struct bpf_insn`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Instruction {
    pub opcode: u8,
    pub registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

/// A map from receive queue to socket. The kernel removes a socket when it closes.
#[derive(Debug)]
pub(crate) struct SocketMap(OwnedFd);

impl SocketMap {
    pub(crate) fn create(queues: u32) -> io::Result<Self> {
        let (key_bytes, value_bytes) = (4, 4);
        let attributes = [BPF_MAP_TYPE_XSKMAP, key_bytes, value_bytes, queues];
        // SAFETY: the attributes hold no pointer, and the command returns a descriptor.
        unsafe { create(BPF_MAP_CREATE, &attributes) }.map(Self)
    }

    pub(crate) fn insert(&self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        #[repr(C)]
        struct Attributes {
            map: RawFd,
            unused: u32,
            key: u64,
            value: u64,
        }
        let socket = socket.as_raw_fd();
        let attributes = Attributes {
            map: self.raw_fd(),
            unused: 0,
            key: address(&queue),
            value: address(&socket),
        };
        // SAFETY: key and value outlive the call, and have the sizes that the map was made with.
        unsafe { bpf(BPF_MAP_UPDATE_ELEM, &attributes) }.map(drop)
    }

    pub(crate) fn raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

pub(crate) fn load_xdp_program(instructions: &[Instruction]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Attributes {
        program_type: u32,
        instruction_count: u32,
        instructions: u64,
        license: u64,
        log_version_and_flags: [u32; 6],
        name: [u8; 16],
    }
    let attributes = Attributes {
        program_type: BPF_PROG_TYPE_XDP,
        instruction_count: instructions.len() as u32,
        instructions: address(instructions),
        license: address(c"MIT OR Apache-2.0"),
        log_version_and_flags: [0; 6],
        name: *b"iacp_redirect\0\0\0",
    };
    // SAFETY: the instructions and licence outlive the call, and the command returns a descriptor.
    unsafe { create(BPF_PROG_LOAD, &attributes) }
}

/// The program stays attached until the returned link closes, however the process ends.
pub(crate) fn link_xdp(program: &OwnedFd, interface_index: u32, flags: u32) -> io::Result<OwnedFd> {
    let attributes = [program.as_raw_fd() as u32, interface_index, BPF_XDP, flags];
    // SAFETY: the attributes hold no pointer, and the command returns a descriptor.
    unsafe { create(BPF_LINK_CREATE, &attributes) }
}

fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

/// # Safety
///
/// As for [`bpf`], and the command must return a new descriptor.
unsafe fn create<T>(command: i32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the attributes, and that nothing else owns the result.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
///
/// Every address in `attributes` must be valid for `command`, which must only read them.
unsafe fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    let pointer = std::ptr::from_ref(attributes);
    // SAFETY: the pointer and size describe `attributes`; the caller vouches for their contents.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, pointer, size_of::<T>()) } as i32)
}
