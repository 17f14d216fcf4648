//! Sends spoiled copies ahead of each request. A server must drop them all before it can answer,
//! so a closed loop measures how fast it drops.

use std::io;

use super::{BATCH, Deliver, Outbox, Transport};

struct Spoiled {
    inner: Box<dyn Transport + Send>,
    copies: usize,
    is_timed: fn(&[u8]) -> bool,
    backlog: Outbox,
}

/// The last bit of each copy is flipped. Only a request that `is_timed` gets any: a server would
/// answer those of a handshake.
///
/// # Panics
/// Unless a request and its `copies` fit one [`BATCH`].
pub fn with_spoiled_copies(
    inner: Box<dyn Transport + Send>,
    copies: usize,
    is_timed: fn(&[u8]) -> bool,
) -> Box<dyn Transport + Send> {
    assert!(copies < BATCH);
    Box::new(Spoiled { inner, copies, is_timed, backlog: Outbox::default() })
}

impl Transport for Spoiled {
    fn sources(&self) -> usize {
        self.inner.sources()
    }

    fn describe(&self) -> String {
        format!("{}; {} spoiled copies ahead of each request", self.inner.describe(), self.copies)
    }

    fn send(&mut self, outbox: &Outbox) -> io::Result<usize> {
        let room = (BATCH - self.backlog.iter().len()) / (self.copies + 1);
        for (source, request) in outbox.iter().take(room) {
            let copies = if (self.is_timed)(request) { self.copies } else { 0 };
            for left in (0..=copies).rev() {
                self.backlog.push(source, |buffer| {
                    let copy = &mut buffer[..request.len()];
                    copy.copy_from_slice(request);
                    *copy.last_mut()? ^= u8::from(left > 0);
                    Some(copy.len())
                });
            }
        }
        self.backlog.flush(&mut *self.inner)?;
        Ok(room.min(outbox.iter().len()))
    }

    fn receive(&mut self, deliver: &mut Deliver<'_>) -> io::Result<()> {
        self.backlog.flush(&mut *self.inner)?;
        self.inner.receive(deliver)
    }

    fn idle(&mut self) {
        self.inner.idle();
    }
}
