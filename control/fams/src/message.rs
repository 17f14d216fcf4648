//! The five messages (5.2, 5.3) and the errors that end a session (5.7).

use std::fmt;

use crate::tlv::{self, Tlvs};

pub const HEADER_BYTES: usize = 8;
pub const MAX_BYTES: usize = 65_535;
pub const MAX_BODY_BYTES: usize = MAX_BYTES - HEADER_BYTES;
const VERSION: u8 = 1;
const MORE: u16 = 0x0001;
const FMR_FORMAT_VERSION: u8 = 1;
const FORMAT: u8 = 1;
const MAX_REASON_CHARS: usize = 256;

const OPEN: u8 = 1;
const FULL_SYNC: u8 = 2;
const UPDATE: u8 = 3;
const KEEPALIVE: u8 = 4;
const NOTIFICATION: u8 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Open { hold_time: u16, gateway_id: &'a str },
    FullSync { more: bool, records: &'a [u8] },
    Update(&'a [u8]),
    Keepalive,
    Notification(Notification),
}

impl<'a> Message<'a> {
    /// Takes one message off the front, if it is all there. A bad header fails without its body.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Option<Self>, Notification> {
        let Some(&[version, kind, f0, f1, length @ ..]) = bytes.first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        if version != VERSION {
            return Err(Code::UNSUPPORTED_VERSION.because(format!("version {version}")));
        }
        let body_bytes = match kind {
            OPEN | NOTIFICATION => 4..=MAX_BODY_BYTES,
            FULL_SYNC | UPDATE => 0..=MAX_BODY_BYTES,
            KEEPALIVE => 0..=0,
            _ => return Err(Code::UNKNOWN_MESSAGE_TYPE.because(format!("type {kind}"))),
        };
        let length = u32::from_be_bytes(length) as usize;
        if length.checked_sub(HEADER_BYTES).is_none_or(|body| !body_bytes.contains(&body)) {
            return Err(Code::BAD_MESSAGE_LENGTH.because(format!("{length} for type {kind}")));
        }
        let Some((whole, rest)) = bytes.split_at_checked(length) else { return Ok(None) };
        *bytes = rest;
        let body = &whole[HEADER_BYTES..];
        Ok(Some(match kind {
            OPEN => Self::open(body)?,
            FULL_SYNC => {
                Self::FullSync { more: u16::from_be_bytes([f0, f1]) & MORE != 0, records: body }
            }
            UPDATE => Self::Update(body),
            KEEPALIVE => Self::Keepalive,
            // An error in a NOTIFICATION cannot be answered with another.
            _ => {
                let reason = tlv::take_prefixed(&mut &body[2..]).unwrap_or_default();
                Self::Notification(Code(body[0], body[1]).because(String::from_utf8_lossy(reason)))
            }
        }))
    }

    fn open(body: &'a [u8]) -> Result<Self, Notification> {
        let (id, parameters) = body[4..]
            .split_at_checked(body[2].into())
            .filter(|(_, parameters)| Tlvs(parameters).are_whole())
            .ok_or_else(|| Code::BAD_MESSAGE_LENGTH.because("a field overruns the OPEN"))?;
        let mut formats = Tlvs(parameters).filter(|tlv| tlv.0 == FMR_FORMAT_VERSION).peekable();
        if formats.peek().is_some() && !formats.any(|(_, value)| value == [FORMAT]) {
            return Err(Code::UNSUPPORTED_FORMAT.because("only format 1 is spoken"));
        }
        let gateway_id = str::from_utf8(id)
            .map_err(|_| Code::CERTIFICATE_MISMATCH.because("the Gateway-ID is not text"))?;
        Ok(Self::Open { hold_time: u16::from_be_bytes([body[0], body[1]]), gateway_id })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let (kind, flags) = match self {
            Self::Open { .. } => (OPEN, 0),
            Self::FullSync { more, .. } => (FULL_SYNC, if *more { MORE } else { 0 }),
            Self::Update(_) => (UPDATE, 0),
            Self::Keepalive => (KEEPALIVE, 0),
            Self::Notification(_) => (NOTIFICATION, 0),
        };
        let (start, [f0, f1]) = (out.len(), flags.to_be_bytes());
        out.extend([VERSION, kind, f0, f1, 0, 0, 0, 0]);
        match self {
            Self::Open { hold_time, gateway_id } => {
                out.extend(hold_time.to_be_bytes());
                out.extend([gateway_id.len() as u8, 0]);
                out.extend(gateway_id.as_bytes());
                tlv::put(out, FMR_FORMAT_VERSION, &[FORMAT]);
            }
            Self::FullSync { records: body, .. } | Self::Update(body) => out.extend(*body),
            Self::Keepalive => {}
            Self::Notification(Notification { code, reason }) => {
                out.extend([code.0, code.1]);
                tlv::put_prefixed(out, reason.as_bytes());
            }
        }
        let length = (out.len() - start) as u32;
        out[start + 4..start + HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
    }
}

/// Error-Code and Error-Subcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u8, pub u8);

macro_rules! codes {
    ($($name:ident = $code:literal / $subcode:literal, $text:literal;)+) => {
        impl Code {
            $(pub const $name: Self = Self($code, $subcode);)+

            fn name(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)+
                    _ => "unknown error",
                }
            }
        }
    };
}

codes! {
    UNSUPPORTED_VERSION = 1 / 1, "unsupported version";
    BAD_MESSAGE_LENGTH = 1 / 2, "bad message length";
    UNKNOWN_MESSAGE_TYPE = 1 / 3, "unknown message type";
    UNSUPPORTED_FORMAT = 2 / 1, "unsupported record format";
    UNACCEPTABLE_HOLD_TIME = 2 / 2, "unacceptable hold time";
    CERTIFICATE_MISMATCH = 2 / 3, "gateway id and certificate do not match";
    HOLD_TIME_EXPIRED = 3 / 0, "hold time expired";
    ADMINISTRATIVE_SHUTDOWN = 4 / 0, "administrative shutdown";
    IMPORT_POLICY = 5 / 1, "import policy";
    EXPORT_POLICY = 5 / 2, "export policy";
    MALFORMED_TLV = 6 / 1, "malformed TLV";
    MISSING_TLV = 6 / 2, "missing mandatory TLV";
    SIGNATURE_FAILURE = 6 / 3, "signature verification failure";
    STALE_RECORD = 6 / 4, "stale or replayed record";
}

impl Code {
    /// The reason may be a stranger's and goes into logs, so it is made short and printable.
    pub fn because(self, reason: impl AsRef<str>) -> Notification {
        let printable = reason.as_ref().chars().filter(|c| !c.is_control());
        Notification { code: self, reason: printable.take(MAX_REASON_CHARS).collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub code: Code,
    reason: String,
}

impl fmt::Display for Notification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, reason } = self;
        write!(f, "{}/{} ({})", code.0, code.1, code.name())?;
        if reason.is_empty() { Ok(()) } else { write!(f, ": {reason}") }
    }
}
