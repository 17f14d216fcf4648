//! Type-length-value entries (6.1), and the types of a record's (6.2).

pub const ENTITY_IDENTIFIER: u8 = 1;
pub const ENTITY_TYPE: u8 = 2;
pub const ENDPOINT: u8 = 3;
pub const ORIGIN_GW_ID: u8 = 4;
pub const PUBLICATION_TIMESTAMP: u8 = 5;
pub const TTL: u8 = 6;
pub const CAPABILITY_SUMMARY: u8 = 7;
pub const RECORD_FLAG: u8 = 8;
pub const SIGNATURE: u8 = 9;
pub const AUTHENTICATION_HINT: u8 = 10;
pub const TRUST_REFERENCE: u8 = 11;
pub const PROVENANCE: u8 = 12;
pub const CAPABILITY_CARD_URI: u8 = 13;
pub const REDISTRIBUTION_SCOPE: u8 = 14;

pub(crate) const HEADER_BYTES: usize = 3;

/// # Panics
/// If `value` is longer than 65,535 bytes.
pub fn put(out: &mut Vec<u8>, kind: u8, value: &[u8]) {
    out.push(kind);
    put_prefixed(out, value);
}

pub(crate) fn put_prefixed(out: &mut Vec<u8>, value: &[u8]) {
    out.extend(u16::try_from(value.len()).expect("the caller has checked").to_be_bytes());
    out.extend_from_slice(value);
}

/// Takes a value with a two-octet length off the front.
pub(crate) fn take_prefixed<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
    *bytes = rest;
    Some(value)
}

/// Yields types and values. It stops at one that is cut short, which stays in the field.
#[derive(Clone)]
pub struct Tlvs<'a>(pub &'a [u8]);

impl<'a> Iterator for Tlvs<'a> {
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (&kind, mut rest) = self.0.split_first()?;
        let value = take_prefixed(&mut rest)?;
        self.0 = rest;
        Some((kind, value))
    }
}

impl Tlvs<'_> {
    pub(crate) fn are_whole(mut self) -> bool {
        self.by_ref().for_each(drop);
        self.0.is_empty()
    }
}
