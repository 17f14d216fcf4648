//! Records on a byte stream, as between a node and its gateways, and between a node's threads.
//! Each is a `u32` length, a type byte and its fields. Any number travel in one write.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use iacp_proto::Eid;
pub use iacp_proto::wire::{Malformed, Reader};
use iacp_proto::wire::{Path, encode_address};

use crate::{Data, Reason};

/// Without its length.
pub const MAX_RECORD_BYTES: usize = 18 * 1024;
const LENGTH_BYTES: usize = 4;
const INBOX_BYTES: usize = 256 * 1024;

pub trait Field<'a>: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
}

/// Declares an enum of records, each with its type byte and its fields in wire order.
#[macro_export]
macro_rules! records {
    ($(#[$about:meta])* pub enum $name:ident<$a:lifetime> {
        $($(#[$doc:meta])* $variant:ident = $number:literal { $($field:ident: $kind:ty),* },)*
    }) => {
        $(#[$about])*
        #[derive(Debug)]
        #[allow(clippy::large_enum_variant, reason = "a box would make a worker allocate")]
        pub enum $name<$a> {
            $($(#[$doc])* $variant { $($field: $kind),* },)*
        }

        impl<$a> $crate::stream::Field<$a> for $name<$a> {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant { $($field),* } => {
                        out.push($number);
                        $($crate::stream::Field::put($field, out);)*
                    })*
                }
            }

            #[inline]
            fn take(reader: &mut $crate::stream::Reader<$a>) -> Result<Self, $crate::stream::Malformed> {
                match reader.u8()? {
                    $($number => Ok(Self::$variant { $($field: $crate::stream::Field::take(reader)?),* }),)*
                    _ => Err($crate::stream::Malformed),
                }
            }
        }
    };
}

/// Makes a field of an enum that has `from_repr`.
#[macro_export]
macro_rules! byte_field {
    ($name:ty) => {
        impl $crate::stream::Field<'_> for $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.push(*self as u8);
            }

            fn take(
                reader: &mut $crate::stream::Reader<'_>,
            ) -> Result<Self, $crate::stream::Malformed> {
                Self::from_repr(reader.u8()?).ok_or($crate::stream::Malformed)
            }
        }
    };
}

byte_field!(Reason);

macro_rules! plain_field {
    ($kind:ty, $take:ident, $bytes:expr) => {
        impl Field<'_> for $kind {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&$bytes(*self));
            }

            #[inline]
            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                reader.$take()
            }
        }
    };
}

plain_field!(u8, u8, u8::to_be_bytes);
plain_field!(u64, u64, u64::to_be_bytes);
plain_field!(Eid, eid, |eid: Eid| eid.0);
plain_field!(SocketAddr, address, encode_address);

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.len() as u16).to_be_bytes());
        out.extend_from_slice(self);
    }

    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.counted()
    }
}

impl<'a> Field<'a> for Data<'a> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.envelope().put(out);
        self.payload().put(out);
    }

    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Self::new(reader.counted()?, reader.counted()?).map_err(|_| Malformed)
    }
}

/// The local end travels as an address whose port is one more than the socket's number.
impl Field<'_> for Path {
    fn put(&self, out: &mut Vec<u8>) {
        self.peer.put(out);
        let ip = self.local_ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        SocketAddr::new(ip, self.socket.map_or(0, |socket| u16::from(socket) + 1)).put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (peer, local) = (reader.address()?, reader.address()?);
        let socket = local.port().checked_sub(1).map(|socket| socket as u8);
        let local_ip = Some(local.ip()).filter(|ip: &IpAddr| !ip.is_unspecified());
        Ok(Self { peer, socket, local_ip, frame: None })
    }
}

/// Records on their way in. It never allocates after it is made.
pub struct Inbox {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { bytes: vec![0; INBOX_BYTES].into(), start: 0, end: 0 }
    }
}

impl Inbox {
    /// One read, unless a whole record is waiting. The stream's end is an error.
    pub fn fill(&mut self, source: &mut impl Read) -> io::Result<()> {
        if self.has_record() {
            return Ok(());
        }
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        match source.read(&mut self.bytes[self.end..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => self.end += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    #[inline]
    fn length(&self) -> Option<usize> {
        let length = u32::from_be_bytes(*self.bytes[self.start..self.end].first_chunk()?) as usize;
        (length > MAX_RECORD_BYTES || LENGTH_BYTES + length <= self.end - self.start)
            .then_some(length)
    }

    /// Whether [`Inbox::pop`] has something to say.
    #[inline]
    pub fn has_record(&self) -> bool {
        self.length().is_some()
    }

    /// Bytes after a record's last known field are ignored. After an error the stream is of no use.
    #[inline]
    pub fn pop<'a, R: Field<'a>>(&'a mut self) -> Option<Result<R, Malformed>> {
        let length = self.length()?;
        if length > MAX_RECORD_BYTES {
            return Some(Err(Malformed));
        }
        self.start += LENGTH_BYTES + length;
        Some(R::take(&mut Reader::new(&self.bytes[self.start - length..self.start])))
    }
}

/// Records on their way out. Its owner bounds it.
#[derive(Default)]
pub struct Queue {
    bytes: Vec<u8>,
    sent: usize,
}

impl Queue {
    /// Never allocates again while [`Queue::len`] stays within `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        // What has been sent is let go once it is half of all.
        Self { bytes: Vec::with_capacity(2 * bytes), sent: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push<'a>(&mut self, record: &impl Field<'a>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; LENGTH_BYTES]);
        record.put(&mut self.bytes);
        let length = (self.bytes.len() - start - LENGTH_BYTES) as u32;
        self.bytes[start..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    }

    /// Writes until it is empty or `sink` would block, and says whether anything went.
    pub fn flush(&mut self, sink: &mut impl Write) -> io::Result<bool> {
        let before = self.len();
        while !self.is_empty() {
            match sink.write(&self.bytes[self.sent..]) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if self.sent >= self.len() {
            self.bytes.drain(..std::mem::take(&mut self.sent));
        }
        Ok(self.len() < before)
    }
}
