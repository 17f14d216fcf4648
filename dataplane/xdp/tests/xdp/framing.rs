//! Framing against literal bytes, and against a checksum computed the slow way.

use std::net::{IpAddr, SocketAddr};

use iacp_xdp::frame::PartialChecksums::{Accept, Refuse};
use iacp_xdp::frame::{emit, parse};
use iacp_xdp::{Datagram, FrameError, MacAddr, ParseMacError, Route, SendError, VlanTag};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

// "hello" from a client to a server: one line each for Ethernet, IP and UDP.
const IPV4: &str = "020000000001 020000000002 0800
    45000021000040004011b6c8 c0000202 c0000201
    23281b58000df97d 68656c6c6f";
const TAGGED_IPV6: &str = "020000000001 020000000002 88a80064 8100a00a 86dd
    60000000000d1140 20010db8000000000000000000000002 20010db8000000000000000000000001
    23281b58000d220d 68656c6c6f";
const IPV4_ENDS: (&str, &str) = ("192.0.2.2:9000", "192.0.2.1:7000");
const IPV6_ENDS: (&str, &str) = ("[2001:db8::2]:9000", "[2001:db8::1]:7000");
const IPV4_UDP_CHECKSUM: usize = 40;
const TAGGED_IPV6_UDP_CHECKSUM: usize = 68;

const CLIENT_ROUTE: Route =
    Route::untagged(MacAddr([2, 0, 0, 0, 0, 2]), MacAddr([2, 0, 0, 0, 0, 1]));
const TAGGED_CLIENT_ROUTE: Route = Route {
    vlan_tags: [Some(VlanTag::Service(100)), Some(VlanTag::Customer(0xa00a))],
    ..CLIENT_ROUTE
};

fn bytes(fixture: &str) -> Vec<u8> {
    hex::decode(fixture.split_whitespace().collect::<String>()).unwrap()
}

fn patched(fixture: &str, offset: usize, patch: &[u8]) -> Vec<u8> {
    let mut frame = bytes(fixture);
    frame[offset..][..patch.len()].copy_from_slice(patch);
    frame
}

fn emitted(route: &Route, (from, to): (&str, &str), payload: &[u8]) -> Result<Vec<u8>, SendError> {
    // Frames are reused, so nothing may depend on a zeroed buffer.
    let mut buffer = [0xaa; 2048];
    let length =
        emit(&mut buffer, 1500, route, from.parse().unwrap(), to.parse().unwrap(), payload)?;
    Ok(buffer[..length].to_vec())
}

fn refusal(mut frame: Vec<u8>) -> Option<FrameError> {
    parse(&mut frame, Refuse).err()
}

fn reversed(route: Route) -> Route {
    Route { local_mac: route.peer_mac, peer_mac: route.local_mac, ..route }
}

fn slow_sum(bytes: &[u8]) -> u16 {
    bytes.chunks(2).fold(0_u16, |sum, pair| {
        let word = u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

#[test]
fn fixtures_are_emitted_and_parsed_even_with_padding() {
    for (fixture, route, ends) in
        [(IPV4, CLIENT_ROUTE, IPV4_ENDS), (TAGGED_IPV6, TAGGED_CLIENT_ROUTE, IPV6_ENDS)]
    {
        assert_eq!(emitted(&route, ends, b"hello"), Ok(bytes(fixture)));
        let expected = Datagram {
            peer: ends.0.parse().unwrap(),
            local: ends.1.parse().unwrap(),
            route: reversed(route),
            payload: &mut b"hello".to_owned(),
        };
        let mut padded = [bytes(fixture), vec![0xee; 13]].concat();
        assert_eq!(parse(&mut padded, Refuse), Ok(expected));
    }
}

#[test]
fn every_truncation_is_refused() {
    for frame in [bytes(IPV4), bytes(TAGGED_IPV6)] {
        for length in 0..frame.len() {
            assert_eq!(refusal(frame[..length].to_vec()), Some(FrameError::Truncated), "{length}");
        }
    }
}

#[test]
fn each_defect_has_its_error() {
    use FrameError::*;
    for (defect, frame, error) in [
        ("ARP", patched(IPV4, 12, &[8, 6]), Unsupported),
        ("options", patched(IPV4, 14, &[0x46]), Unsupported),
        ("first fragment", patched(IPV4, 20, &[0x20, 0]), Unsupported),
        ("last fragment", patched(IPV4, 20, &[0, 1]), Unsupported),
        ("TCP", patched(IPV4, 23, &[6]), Unsupported),
        ("third tag", patched(TAGGED_IPV6, 20, &[0x81, 0]), Unsupported),
        ("IP version", patched(TAGGED_IPV6, 22, &[0x40]), Unsupported),
        ("extension header", patched(TAGGED_IPV6, 28, &[60]), Unsupported),
        ("changed TTL", patched(IPV4, 22, &[1]), IpChecksum),
        ("changed payload", patched(IPV4, 46, b"!"), UdpChecksum),
        ("changed address", patched(TAGGED_IPV6, 45, &[3]), UdpChecksum),
        ("UDP length below its header", patched(IPV4, 38, &[0, 7]), Truncated),
        ("UDP length beyond the packet", patched(TAGGED_IPV6, 26, &[0, 12]), Truncated),
        ("group source MAC", patched(IPV4, 6, &[1]), Martian),
    ] {
        assert_eq!(refusal(frame), Some(error), "{defect}");
    }
}

#[test]
fn martians_are_refused() {
    let (v4, v6) = (IPV4_ENDS.1, IPV6_ENDS.1);
    for ends in [
        ("127.0.0.1:1", v4),
        ("0.0.0.0:1", v4),
        ("224.0.0.1:1", v4),
        ("255.255.255.255:1", v4),
        ("192.0.2.2:0", v4),
        (v4, "127.0.0.1:1"),
        ("[::1]:1", v6),
        ("[ff02::1]:1", v6),
    ] {
        let frame = emitted(&CLIENT_ROUTE, ends, b"").unwrap();
        assert_eq!(refusal(frame), Some(FrameError::Martian), "{ends:?}");
    }
    // `emit` never writes a mapped address; adding 0xffff to a packet keeps its checksum.
    let mut mapped = emitted(&CLIENT_ROUTE, ("[::c000:202]:1", v6), b"").unwrap();
    mapped[32..34].fill(0xff);
    assert_eq!(refusal(mapped), Some(FrameError::Martian));
}

#[test]
fn only_ipv4_may_omit_the_checksum() {
    assert_eq!(refusal(patched(IPV4, IPV4_UDP_CHECKSUM, &[0, 0])), None);
    let frame = patched(TAGGED_IPV6, TAGGED_IPV6_UDP_CHECKSUM, &[0, 0]);
    assert_eq!(refusal(frame), Some(FrameError::UdpChecksum));
}

#[test]
fn a_checksum_of_zero_is_sent_as_all_ones() {
    let frame = |payload: &[u8]| emitted(&TAGGED_CLIENT_ROUTE, IPV6_ENDS, payload).unwrap();
    let checksum = |frame: &[u8]| frame[TAGGED_IPV6_UDP_CHECKSUM..][..2].to_vec();
    let cancelling = frame(&checksum(&frame(&[0, 0])));
    assert_eq!(checksum(&cancelling), [0xff, 0xff]);
    assert_eq!(refusal(cancelling), None);
}

#[test]
fn partial_checksums_are_accepted_on_request_and_must_be_exact() {
    let partial = slow_sum(&bytes("c0000202 c0000201 0011 000d"));
    let with = |checksum: u16| patched(IPV4, IPV4_UDP_CHECKSUM, &checksum.to_be_bytes());
    assert_eq!(parse(&mut with(partial), Accept).unwrap().payload, b"hello");
    assert_eq!(parse(&mut with(partial), Refuse), Err(FrameError::UdpChecksum));
    assert_eq!(parse(&mut with(partial + 1), Accept), Err(FrameError::UdpChecksum));
}

#[test]
fn emit_respects_the_mtu_the_buffer_and_ip_versions() {
    let length = |ends, size| emitted(&TAGGED_CLIENT_ROUTE, ends, &vec![0; size]).map(|f| f.len());
    assert_eq!(length(IPV4_ENDS, 1472), Ok(1522));
    assert_eq!(length(IPV4_ENDS, 1473), Err(SendError::TooLarge));
    assert_eq!(length(IPV6_ENDS, 1453), Err(SendError::TooLarge));
    assert_eq!(length((IPV4_ENDS.0, IPV6_ENDS.1), 0), Err(SendError::MixedFamilies));
    let mapped = ("[::ffff:192.0.2.2]:9000", IPV4_ENDS.1);
    assert_eq!(emitted(&CLIENT_ROUTE, mapped, b"hello"), Ok(bytes(IPV4)));
    let end = IPV4_ENDS.0.parse().unwrap();
    assert_eq!(emit(&mut [0; 41], 1500, &CLIENT_ROUTE, end, end, b""), Err(SendError::TooLarge));
}

#[test]
fn mac_addresses_are_read_and_printed() {
    let mac = MacAddr([2, 0, 0x5e, 0x10, 0, 0xff]);
    assert_eq!(mac.to_string(), "02:00:5e:10:00:ff");
    assert_eq!("02:00:5E:10:00:ff".parse(), Ok(mac));
    for bad in ["", "02:00:5e:10:00", "02:00:5e:10:00:ff:00", "+2:00:5e:10:00:ff"] {
        assert_eq!(bad.parse::<MacAddr>(), Err(ParseMacError), "{bad}");
    }
}

fn ends() -> impl Strategy<Value = [SocketAddr; 2]> {
    let v4 = any::<[u8; 3]>().prop_map(|[b, c, d]| IpAddr::from([10, b, c, d]));
    let v6 = any::<u128>().prop_map(|bits| IpAddr::V6((bits >> 8 | 0x20 << 120).into()));
    let addresses = prop_oneof![[v4.clone(), v4], [v6.clone(), v6]];
    (addresses, 1_u16.., 1_u16..).prop_map(|([a, b], p, q)| [(a, p).into(), (b, q).into()])
}

fn routes() -> impl Strategy<Value = Route> {
    let control = any::<u16>();
    let tag = prop_oneof![control.prop_map(VlanTag::Customer), control.prop_map(VlanTag::Service)];
    vec(tag, 0..=2)
        .prop_map(|tags| Route { vlan_tags: [0, 1].map(|i| tags.get(i).copied()), ..CLIENT_ROUTE })
}

fn payloads() -> impl Strategy<Value = Vec<u8>> {
    // All ones carries the most, and the longest payloads come closest to overflowing.
    prop_oneof![4 => vec(any::<u8>(), 0..1500), 1 => (64_000..=65_487_usize).prop_map(|n| vec![0xff; n])]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1024,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn emitted_frames_have_true_checksums_and_parse_back(
        [from, to] in ends(), route in routes(), mut payload in payloads(),
    ) {
        let mut frame = vec![0xaa; payload.len() + 70];
        let length = emit(&mut frame, u16::MAX, &route, from, to, &payload).unwrap();
        frame.truncate(length);

        let udp_length = 8 + payload.len();
        let address_bytes = if from.is_ipv4() { 8 } else { 32 };
        let addresses_and_udp = &frame[length - udp_length - address_bytes..];
        let covered = [&[0, 17], &(udp_length as u16).to_be_bytes(), addresses_and_udp].concat();
        prop_assert_eq!(slow_sum(&covered), 0xffff);

        let expected = Datagram { peer: from, local: to, route: reversed(route), payload: &mut payload };
        prop_assert_eq!(parse(&mut frame, Refuse), Ok(expected));
    }

    #[test]
    fn a_changed_byte_never_yields_another_payload(
        fixture in prop_oneof![Just(IPV4), Just(TAGGED_IPV6)],
        position in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let mut frame = bytes(fixture);
        *position.get_mut(&mut frame) = byte;
        let payload = parse(&mut frame, Refuse).map(|datagram| &*datagram.payload);
        prop_assert!(matches!(payload, Err(_) | Ok(b"hello")), "{payload:?}");
    }
}
