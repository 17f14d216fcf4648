//! The workloads must write what the specifications say, and notice a wrong answer.

use iacp_load::{Check, MAX_REQUEST_BYTES, Reply, Request, Workload};

use super::krpc::{Message, Query};
use super::{Announce, FindNode, Get};

const REQUEST: Request = Request { source: 0, id: u32::from_be_bytes(*b"abcd") };

fn response(fields: &[&[u8]]) -> Vec<u8> {
    [b"d1:rd", &fields.concat()[..], b"e1:t4:abcd1:y1:re"].concat()
}

fn verdicts(workload: &mut dyn Workload, datagram: &[u8]) -> [bool; 2] {
    [Check::Cheap, Check::Full]
        .map(|check| workload.reply(0, &mut datagram.to_vec(), check) == Reply::Answer(REQUEST.id))
}

#[test]
fn find_node_is_written_as_in_bep_5() {
    let mut buffer = [0; MAX_REQUEST_BYTES];
    let length = Query::FindNode(*b"mnopqrstuvwxyz123456").write(REQUEST.id, &mut buffer);
    let expected = "d1:ad2:id20:iacp-rivals generato6:target20:mnopqrstuvwxyz123456e\
                    1:q9:find_node2:roi1e1:t4:abcd1:y1:qe";
    assert_eq!(&buffer[..length], expected.as_bytes());
    assert!(Message::parse(&buffer[..length]).unwrap().is_query());
}

#[test]
fn find_node_wants_enough_real_contacts() {
    let workload = &mut FindNode::new(1);
    let contact = crate::swarm::contacts().next().unwrap();
    assert_eq!(verdicts(workload, &response(&[b"5:nodes26:", &contact])), [true, true]);
    assert_eq!(verdicts(workload, &response(&[b"5:nodes26:", &[7; 26]])), [true, false]);
    assert_eq!(verdicts(workload, &response(&[b"5:nodes0:"])), [false, false]);
    assert_eq!(verdicts(workload, b"d1:eli203e3:bade1:t4:abcd1:y1:ee"), [false, false]);
}

#[test]
fn get_wants_the_signed_item() {
    let workload = &mut Get::new(1);
    let mut token = *b"d1:rd5:token1:xe1:t4:\0\0\0\x001:y1:re";
    assert_eq!(workload.preload_reply(0, &mut token), Some(0));
    // The fields of the put that follows are those of a correct answer.
    let mut put = [0; MAX_REQUEST_BYTES];
    let length = workload.preload_request(0, 0, &mut put).unwrap();
    let fields = &put[b"d1:ad".len()..length - b"e1:q3:put2:roi1e1:t4:....1:y1:qe".len()];
    assert_eq!(verdicts(workload, &response(&[fields])), [true, true]);

    let mut tampered = fields.to_vec();
    *tampered.last_mut().unwrap() ^= 1;
    assert_eq!(verdicts(workload, &response(&[&tampered])), [true, false]);
    assert_eq!(verdicts(workload, &response(&[b"5:nodes0:"])), [false, false]);
}

#[test]
fn announce_wants_two_hundred_distinct_peers() {
    let reply = |peers: Vec<u8>| {
        let peers = peers.into_iter().flat_map(|host| [10, 0, 0, host, 0x1a, 0xe1]);
        b"\0\0\0\x01abcd".iter().copied().chain([0; 12]).chain(peers).collect::<Vec<u8>>()
    };
    let workload = &mut Announce::new(1);
    assert_eq!(verdicts(workload, &reply((0..200).collect())), [true, true]);
    assert_eq!(verdicts(workload, &reply(vec![1; 200])), [true, false]);
    assert_eq!(verdicts(workload, &reply((0..30).collect())), [false, false]);
}
