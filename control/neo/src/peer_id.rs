//! libp2p Peer IDs, as far as a descriptor needs them.

const MAX_VARINT_BYTES: usize = 9;
const MAX_DIGEST_BYTES: u64 = 64;
/// CID version 1, of a libp2p key.
const CID_PREFIX: [u8; 2] = [0x01, 0x72];

/// Takes a minimal unsigned varint from the front.
pub fn read_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (value, rest) = unsigned_varint::decode::u64(bytes).ok()?;
    (bytes.len() - rest.len() <= MAX_VARINT_BYTES).then_some((value, rest))
}

/// The multihash that a Peer ID spells, in base58 or as a CID.
pub fn multihash(text: &str) -> Option<Vec<u8>> {
    // Base58 takes quadratic time.
    (text.len() <= 256).then_some(())?;
    let bytes = if text.starts_with('1') || text.starts_with("Qm") {
        bs58::decode(text).into_vec().ok()?
    } else {
        multibase::decode(text).ok()?.1.strip_prefix(&CID_PREFIX)?.to_vec()
    };
    let (length, digest) = read_varint(read_varint(&bytes)?.1)?;
    ((1..=MAX_DIGEST_BYTES).contains(&length) && digest.len() as u64 == length).then_some(bytes)
}
