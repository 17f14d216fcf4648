//! Requests for the echo ceilings.

use iacp_load::{Check, Reply, Request, Workload};

use super::{join, u32_at};
use crate::echo::{BODY_BYTE, HEADER_BYTES, REPLY_BYTES, REQUEST_BYTES};

pub struct Echo;

fn header(request: Request) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    join(&mut header, &[&request.id.to_be_bytes(), &request.scatter().to_be_bytes()]);
    header
}

impl Workload for Echo {
    fn request(&mut self, request: Request, buffer: &mut [u8]) -> Option<usize> {
        Some(join(buffer, &[&header(request), &[BODY_BYTE; REQUEST_BYTES - HEADER_BYTES]]))
    }

    fn reply(&mut self, source: usize, datagram: &mut [u8], check: Check) -> Reply {
        let Some(id) = u32_at(datagram, 0) else { return Reply::Unreadable };
        let intact = || {
            datagram[..HEADER_BYTES] == header(Request { source, id })
                && datagram[HEADER_BYTES..].iter().all(|byte| *byte == BODY_BYTE)
        };
        Reply::judged(id, datagram.len() == REPLY_BYTES && (check == Check::Cheap || intact()))
    }
}
