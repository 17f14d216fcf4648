//! The XDP program: redirect what matches the filter, and pass everything else to the kernel.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::RawFd;

use super::Filter;
use super::assembler::Condition::{Above, AtLeast, Below, Equal, NotEqual, SharesBits};
use super::assembler::{Assembler, Label, Register, Width};
use crate::frame::layout::{ethernet, ipv4, ipv6, udp};
use crate::route::MacAddr;
use crate::sys::MAX_RX_FRAME_BYTES;
use crate::sys::bpf::Instruction;

const RESULT: Register = Register(0);
const ARGUMENTS: [Register; 3] = [Register(1), Register(2), Register(3)];
const SCRATCH: Register = Register(4);
const ETHER_TYPE: Register = Register(5);
const CONTEXT: Register = Register(6);
/// The start of the header being read.
const CURSOR: Register = Register(7);
const FRAME_END: Register = Register(8);

// Offsets in `struct xdp_md`.
const CONTEXT_DATA: usize = 0;
const CONTEXT_DATA_END: usize = 4;
const CONTEXT_RX_QUEUE: usize = 16;

const XDP_PASS: i32 = 2;
const HELPER_REDIRECT_MAP: i32 = 51;

pub(super) fn assemble(filter: &Filter, mac: MacAddr, socket_map: RawFd) -> Vec<Instruction> {
    let mut code = Assembler::default();
    let (pass, redirect, not_ipv4) = (code.label(), code.label(), code.label());
    let mut program = Writer { code, pass, redirect };

    program.enter();
    program.ethernet(mac);
    program.code.jump_if(ETHER_TYPE, NotEqual, ethernet::IPV4, not_ipv4);
    program.ipv4(filter);
    program.code.place(not_ipv4);
    program.code.jump_if(ETHER_TYPE, NotEqual, ethernet::IPV6, pass);
    program.ipv6(filter);
    program.verdicts(socket_map);
    program.code.finish()
}

struct Writer {
    code: Assembler,
    pass: Label,
    redirect: Label,
}

impl Writer {
    fn enter(&mut self) {
        self.code.copy(CONTEXT, ARGUMENTS[0]);
        self.code.load(Width::U32, CURSOR, CONTEXT, CONTEXT_DATA);
        self.code.load(Width::U32, FRAME_END, CONTEXT, CONTEXT_DATA_END);
        // Redirecting a frame that overflows a chunk would drop it.
        self.code.copy(SCRATCH, CURSOR);
        self.code.add(SCRATCH, MAX_RX_FRAME_BYTES);
        self.code.jump_if_pointer(SCRATCH, Below, FRAME_END, self.pass);
    }

    /// Leaves the cursor at the IP header, and its type in `ETHER_TYPE`.
    fn ethernet(&mut self, mac: MacAddr) {
        self.require_bytes(ethernet::HEADER_BYTES);
        // This rules out broadcast, multicast, and what a promiscuous NIC overhears.
        self.unless_bytes_equal(ethernet::DESTINATION, &mac.0, self.pass);
        self.code.load_word(ETHER_TYPE, CURSOR, ethernet::ETHER_TYPE);
        let past_tags = self.code.label();
        for _outer_then_inner in 0..2 {
            let tagged = self.code.label();
            self.code.jump_if(ETHER_TYPE, Equal, ethernet::CUSTOMER_TAG, tagged);
            self.code.jump_if(ETHER_TYPE, NotEqual, ethernet::SERVICE_TAG, past_tags);
            self.code.place(tagged);
            self.code.add(CURSOR, ethernet::TAG_BYTES);
            self.require_bytes(ethernet::HEADER_BYTES);
            self.code.load_word(ETHER_TYPE, CURSOR, ethernet::ETHER_TYPE);
        }
        self.code.place(past_tags);
        self.code.add(CURSOR, ethernet::HEADER_BYTES);
    }

    fn ipv4(&mut self, filter: &Filter) {
        self.require_bytes(ipv4::HEADER_BYTES + udp::HEADER_BYTES);
        self.require_byte(0, ipv4::VERSION_AND_LENGTH);
        self.require_byte(ipv4::PROTOCOL, udp::PROTOCOL);
        self.code.load_word(SCRATCH, CURSOR, ipv4::FRAGMENTATION);
        self.code.jump_if(SCRATCH, SharesBits, ipv4::FRAGMENT_MASK, self.pass);
        // Multicast starts at 224.0.0.0, and broadcast lies above it.
        self.code.load(Width::U8, SCRATCH, CURSOR, ipv4::DESTINATION);
        self.code.jump_if(SCRATCH, AtLeast, 224_u8, self.pass);
        self.apply(filter, IpAddr::is_ipv4, ipv4::HEADER_BYTES);
    }

    fn ipv6(&mut self, filter: &Filter) {
        self.require_bytes(ipv6::HEADER_BYTES + udp::HEADER_BYTES);
        self.code.load(Width::U8, SCRATCH, CURSOR, 0);
        self.code.mask(SCRATCH, 0xf0);
        self.code.jump_if(SCRATCH, NotEqual, ipv6::VERSION << 4, self.pass);
        self.require_byte(ipv6::NEXT_HEADER, udp::PROTOCOL);
        // Multicast is ff00::/8.
        self.code.load(Width::U8, SCRATCH, CURSOR, ipv6::DESTINATION);
        self.code.jump_if(SCRATCH, Equal, 0xff_u8, self.pass);
        self.apply(filter, IpAddr::is_ipv6, ipv6::HEADER_BYTES);
    }

    /// Ends in a jump to one of the verdicts.
    fn apply(&mut self, filter: &Filter, is_this_version: fn(&IpAddr) -> bool, udp_start: usize) {
        match filter {
            Filter::Listen(addresses) => {
                for address in addresses {
                    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
                    if is_this_version(&address.ip()) {
                        self.redirect_if_sent_to(address, udp_start);
                    }
                }
                self.code.jump(self.pass);
            }
            Filter::Ports { source, destination } => {
                self.require_port(udp_start + udp::SOURCE_PORT, source);
                self.require_port(udp_start + udp::DESTINATION_PORT, destination);
                self.code.jump(self.redirect);
            }
        }
    }

    fn redirect_if_sent_to(&mut self, address: SocketAddr, udp_start: usize) {
        let mismatch = self.code.label();
        let port = address.port().to_be_bytes();
        self.unless_bytes_equal(udp_start + udp::DESTINATION_PORT, &port, mismatch);
        match address.ip() {
            wildcard if wildcard.is_unspecified() => {}
            IpAddr::V4(ip) => self.unless_bytes_equal(ipv4::DESTINATION, &ip.octets(), mismatch),
            IpAddr::V6(ip) => self.unless_bytes_equal(ipv6::DESTINATION, &ip.octets(), mismatch),
        }
        self.code.jump(self.redirect);
        self.code.place(mismatch);
    }

    fn verdicts(&mut self, socket_map: RawFd) {
        let [map, key, verdict_without_socket] = ARGUMENTS;
        self.code.place(self.redirect);
        self.code.set_to_map(map, socket_map);
        self.code.load(Width::U32, key, CONTEXT, CONTEXT_RX_QUEUE);
        self.code.set(verdict_without_socket, XDP_PASS);
        self.code.call(HELPER_REDIRECT_MAP);
        self.code.exit();

        self.code.place(self.pass);
        self.code.set(RESULT, XDP_PASS);
        self.code.exit();
    }

    fn require_bytes(&mut self, count: usize) {
        self.code.copy(SCRATCH, CURSOR);
        self.code.add(SCRATCH, count);
        self.code.jump_if_pointer(SCRATCH, Above, FRAME_END, self.pass);
    }

    fn require_byte(&mut self, offset: usize, value: u8) {
        self.code.load(Width::U8, SCRATCH, CURSOR, offset);
        self.code.jump_if(SCRATCH, NotEqual, value, self.pass);
    }

    fn require_port(&mut self, offset: usize, range: &RangeInclusive<u16>) {
        self.code.load_word(SCRATCH, CURSOR, offset);
        self.code.jump_if(SCRATCH, Below, *range.start(), self.pass);
        self.code.jump_if(SCRATCH, Above, *range.end(), self.pass);
    }

    /// Compares an even number of bytes, four at a time where it can.
    fn unless_bytes_equal(&mut self, offset: usize, expected: &[u8], mismatch: Label) {
        for (index, piece) in expected.chunks(4).enumerate() {
            let (width, value) = match *piece {
                [a, b, c, d] => (Width::U32, u32::from_ne_bytes([a, b, c, d])),
                [a, b] => (Width::U16, u16::from_ne_bytes([a, b]).into()),
                _ => unreachable!("ports and addresses have even lengths"),
            };
            self.code.load(width, SCRATCH, CURSOR, offset + 4 * index);
            self.code.jump_if(SCRATCH, NotEqual, value, mismatch);
        }
    }
}
