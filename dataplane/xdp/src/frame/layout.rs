//! Header sizes and field offsets, shared by the parser, the emitter and the XDP program.

pub(crate) mod ethernet {
    pub const DESTINATION: usize = 0;
    pub const SOURCE: usize = 6;
    pub const ETHER_TYPE: usize = 12;
    pub const HEADER_BYTES: usize = 14;
    pub const TAG_BYTES: usize = 4;

    pub const IPV4: u16 = 0x0800;
    pub const IPV6: u16 = 0x86dd;
    pub const CUSTOMER_TAG: u16 = 0x8100;
    pub const SERVICE_TAG: u16 = 0x88a8;
}

pub(crate) mod ipv4 {
    pub const TOTAL_LENGTH: usize = 2;
    pub const FRAGMENTATION: usize = 6;
    pub const TIME_TO_LIVE: usize = 8;
    pub const PROTOCOL: usize = 9;
    pub const CHECKSUM: usize = 10;
    pub const SOURCE: usize = 12;
    pub const DESTINATION: usize = 16;
    pub const HEADER_BYTES: usize = 20;

    /// The first byte of a header without options.
    pub const VERSION_AND_LENGTH: u8 = 0x45;
    pub const DONT_FRAGMENT: u16 = 0x4000;
    /// The "more fragments" flag and the fragment offset.
    pub const FRAGMENT_MASK: u16 = 0x3fff;
}

pub(crate) mod ipv6 {
    pub const PAYLOAD_LENGTH: usize = 4;
    pub const NEXT_HEADER: usize = 6;
    pub const HOP_LIMIT: usize = 7;
    pub const SOURCE: usize = 8;
    pub const DESTINATION: usize = 24;
    pub const HEADER_BYTES: usize = 40;

    pub const VERSION: u8 = 6;
}

pub(crate) mod udp {
    use crate::checksum::Sum;

    pub const SOURCE_PORT: usize = 0;
    pub const DESTINATION_PORT: usize = 2;
    pub const LENGTH: usize = 4;
    pub const CHECKSUM: usize = 6;
    pub const HEADER_BYTES: usize = 8;

    pub const PROTOCOL: u8 = 17;

    /// What the checksum covers besides the datagram itself, in either IP version.
    #[inline]
    pub fn pseudo_header(addresses: Sum, udp_length: u16) -> Sum {
        addresses + Sum::of_word(PROTOCOL.into()) + Sum::of_word(udp_length)
    }
}
