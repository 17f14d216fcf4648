//! Announces to a UDP BitTorrent tracker (BEP 15).

use std::collections::HashSet;
use std::time::Duration;

use iacp_load::{Check, Reply, Request, Workload};

use super::{join, u32_at};

/// Makes a reply of 1,220 bytes.
pub const PEERS_PER_REPLY: usize = 200;
/// Each source stays with one torrent, so that the tracker's tables do not grow during a run.
const PEERS_PER_TORRENT: usize = 256;
const PEER_BYTES: usize = 6;
const PEER_PORT: [u8; 2] = 6881_u16.to_be_bytes();
const REPLY_HEADER_BYTES: usize = 20;

const PROTOCOL_ID: u64 = 0x0417_2710_1980;
const CONNECT: u32 = 0;
const ANNOUNCE: u32 = 1;

#[derive(Default)]
pub struct Announce {
    connection_ids: Vec<Option<[u8; 8]>>,
    announced: Vec<bool>,
}

impl Announce {
    pub fn new(sources: usize) -> Self {
        Self { connection_ids: Vec::new(), announced: vec![false; sources] }
    }
}

impl Workload for Announce {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        let torrents = (self.announced.len() / PEERS_PER_TORRENT).max(1);
        let (mut info_hash, mut peer_id) = ([0; 20], [0; 20]);
        join(&mut info_hash, &[&(request.source % torrents).to_le_bytes()]);
        join(&mut peer_id, &[&request.source.to_le_bytes()]);
        let (downloaded, left, uploaded) = ([0; 8], 1_u64.to_be_bytes(), [0; 8]);
        let event_address_and_key = [0; 12];
        let parts: [&[u8]; _] = [
            &self.connection_ids[request.source]?,
            &ANNOUNCE.to_be_bytes(),
            &request.id.to_be_bytes(),
            &info_hash,
            &peer_id,
            &downloaded,
            &left,
            &uploaded,
            &event_address_and_key,
            &(PEERS_PER_REPLY as u32).to_be_bytes(),
            &PEER_PORT,
        ];
        Some(join(buffer, &parts))
    }

    fn reply(&mut self, _source: usize, datagram: &mut [u8], check: Check) -> Reply {
        let Some(id) = u32_at(datagram, 4) else { return Reply::Unreadable };
        let full_size = datagram.len() == REPLY_HEADER_BYTES + PEERS_PER_REPLY * PEER_BYTES;
        let distinct_peers_of_ours = || {
            let peers = datagram[REPLY_HEADER_BYTES..].chunks(PEER_BYTES);
            peers.filter(|peer| peer.ends_with(&PEER_PORT)).collect::<HashSet<_>>().len()
        };
        let correct = u32_at(datagram, 0) == Some(ANNOUNCE)
            && full_size
            && (check == Check::Cheap || distinct_peers_of_ours() == PEERS_PER_REPLY);
        Reply::judged(id, correct)
    }

    fn begin_setup(&mut self, sources: usize) {
        self.connection_ids = vec![None; sources];
    }

    fn setup_request(&mut self, source: usize, buffer: &mut [u8]) -> Option<usize> {
        let connect =
            || join(buffer, &[&PROTOCOL_ID.to_be_bytes(), &CONNECT.to_be_bytes(), &[0; 4]]);
        self.connection_ids[source].is_none().then(connect)
    }

    fn setup_reply(&mut self, source: usize, datagram: &mut [u8]) -> bool {
        let connected = datagram.len() == 16 && u32_at(datagram, 0) == Some(CONNECT);
        if connected {
            self.connection_ids[source] = datagram.last_chunk().copied();
        }
        connected
    }

    fn setup_lifetime(&self) -> Option<Duration> {
        Some(Duration::from_secs(60))
    }

    fn preload_items(&self) -> usize {
        self.announced.len()
    }

    fn preload_request(&mut self, item: usize, source: usize, buffer: &mut [u8]) -> Option<usize> {
        if self.announced[item] { None } else { self.request(Request { source, id: 0 }, buffer) }
    }

    fn preload_reply(&mut self, source: usize, datagram: &mut [u8]) -> Option<usize> {
        (u32_at(datagram, 0)? == ANNOUNCE).then(|| {
            self.announced[source] = true;
            source
        })
    }
}
