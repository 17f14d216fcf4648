//! DNS queries for TXT records as large as a lookup's reply, and the zone that holds them.

use iacp_load::{Check, Reply, Request, Workload};
use simple_dns::rdata::{OPT, RData};
use simple_dns::{CLASS, Name, Packet, Question, TYPE};

use super::join;

pub const ZONE: &str = "bench";
/// Few enough to stay in the processor's cache, as a routing table does.
const NAMES: usize = 256;
const EDNS_BYTES: u16 = 1400;
/// The strings of each record, which make a reply of [`REPLY_BYTES`].
const STRING_BYTES: [usize; 5] = [255, 255, 255, 255, 153];
const REPLY_BYTES: usize = 1231;

fn name(index: usize) -> String {
    format!("n{index:05}.{ZONE}")
}

fn strings(index: usize) -> [String; 5] {
    STRING_BYTES.map(|width| format!("{index:x<width$}"))
}

pub fn zone_file() -> String {
    let apex = "$TTL 3600\n@ SOA ns admin 1 3600 600 86400 60\n@ NS ns\nns A 192.0.2.1\n";
    let records =
        (0..NAMES).map(|index| format!("{}. TXT {}\n", name(index), strings(index).join(" ")));
    format!("$ORIGIN {ZONE}.\n{apex}{}", records.collect::<String>())
}

pub struct TxtQuery {
    queries: Vec<Vec<u8>>,
}

impl TxtQuery {
    pub fn new() -> simple_dns::Result<Self> {
        let query = |index| {
            let name = name(index);
            let mut packet = Packet::new_query(0);
            let question =
                Question::new(Name::new(&name)?, TYPE::TXT.into(), CLASS::IN.into(), false);
            packet.questions.push(question);
            *packet.opt_mut() =
                Some(OPT { opt_codes: Vec::new(), udp_packet_size: EDNS_BYTES, version: 0 });
            packet.build_bytes_vec()
        };
        Ok(Self { queries: (0..NAMES).map(query).collect::<Result<_, _>>()? })
    }
}

/// Uses only the bits of the id that come back.
fn name_index(source: usize, id: u16) -> usize {
    Request { source, id: id.into() }.scatter() as usize % NAMES
}

fn holds_record(datagram: &[u8], index: usize) -> bool {
    let Ok(packet) = Packet::parse(datagram) else { return false };
    let [answer] = &packet.answers[..] else { return false };
    let RData::TXT(text) = &answer.rdata else { return false };
    answer.name.to_string() == name(index)
        && String::try_from(text.clone()).is_ok_and(|text| text == strings(index).concat())
}

impl Workload for TxtQuery {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        let id = request.id as u16;
        Some(join(buffer, &[&id.to_be_bytes(), &self.queries[name_index(request.source, id)][2..]]))
    }

    fn reply(&mut self, source: usize, datagram: &mut [u8], check: Check) -> Reply {
        let Some(id) = datagram.first_chunk().copied().map(u16::from_be_bytes) else {
            return Reply::Unreadable;
        };
        // Errors and truncated answers are all shorter.
        let correct = datagram.len() == REPLY_BYTES
            && (check == Check::Cheap || holds_record(datagram, name_index(source, id)));
        Reply::judged(id.into(), correct)
    }

    fn id_bits(&self) -> u32 {
        u16::BITS
    }
}
