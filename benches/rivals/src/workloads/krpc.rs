//! The messages of BitTorrent's DHT (BEP 5) and its signed items (BEP 44).

use bendy::decoding::{Decoder, DictDecoder, Error, Object};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};

use super::join;

pub type NodeId = [u8; 20];

/// An id, an IPv4 address and a port.
pub const CONTACT_BYTES: usize = 26;
const VALUE_BYTES: usize = 100;

/// A well-spread id that depends only on `seed`.
pub fn node_id(seed: u64) -> NodeId {
    sha1(&seed.to_be_bytes())
}

fn sha1(bytes: &[u8]) -> NodeId {
    sha1_smol::Sha1::from(bytes).digest().bytes()
}

/// A signed item with sequence number 1 and no salt.
pub struct Item {
    pub target: NodeId,
    key: [u8; 32],
    signature: [u8; 64],
    value: [u8; VALUE_BYTES],
}

impl Item {
    /// The item of a key that depends only on `seed`.
    pub fn new(seed: u64) -> Self {
        let mut secret = [0; 32];
        join(&mut secret, &[&seed.to_be_bytes()]);
        let signer = SigningKey::from_bytes(&secret);
        let key = signer.verifying_key().to_bytes();
        let value = [key[0]; VALUE_BYTES];
        let signature = signer.sign(&signed_bytes(&value)).to_bytes();
        Self { target: sha1(&key), key, signature, value }
    }
}

fn signed_bytes(value: &[u8]) -> Vec<u8> {
    [format!("3:seqi1e1:v{}:", value.len()).as_bytes(), value].concat()
}

pub enum Query<'a> {
    FindNode(NodeId),
    Get(NodeId),
    Put { item: &'a Item, token: &'a [u8] },
}

impl Query<'_> {
    /// Writes the query with `ro=1`, which keeps its sender out of the server's routing table.
    pub fn write(&self, transaction: u32, buffer: &mut [u8]) -> usize {
        let mut length = join(buffer, &[b"d1:ad2:id20:", b"iacp-rivals generato"]);
        let mut append = |parts: &[&[u8]]| length += join(&mut buffer[length..], parts);
        match self {
            Self::FindNode(target) => append(&[b"6:target20:", target, b"e1:q9:find_node"]),
            Self::Get(target) => append(&[b"6:target20:", target, b"e1:q3:get"]),
            Self::Put { item, token } => {
                append(&[b"1:k32:", &item.key, b"3:seqi1e3:sig64:", &item.signature]);
                // BEP 44 has no target here, but mainline requires one.
                append(&[b"6:target20:", &item.target]);
                append(&[format!("5:token{}:", token.len()).as_bytes(), token]);
                append(&[format!("1:v{VALUE_BYTES}:").as_bytes(), &item.value, b"e1:q3:put"]);
            }
        }
        append(&[b"2:roi1e1:t4:", &transaction.to_be_bytes(), b"1:y1:qe"]);
        length
    }
}

/// An answer that suits any query from a node that knows no others.
pub fn empty_response(responder: &NodeId, transaction: &[u8]) -> Vec<u8> {
    let key = format!("5:nodes0:e1:t{}:", transaction.len());
    [b"d1:rd2:id20:", &responder[..], key.as_bytes(), transaction, b"1:y1:re"].concat()
}

/// The byte strings of a message that we look at. Absent ones are empty.
#[derive(Default)]
pub struct Message<'a> {
    pub transaction: &'a [u8],
    kind: &'a [u8],
    pub nodes: &'a [u8],
    pub token: &'a [u8],
    pub value: &'a [u8],
    key: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(datagram: &'a [u8]) -> Option<Self> {
        let mut decoder = Decoder::new(datagram).with_max_depth(4);
        let mut message = Self::default();
        let Ok(Some(Object::Dict(fields))) = decoder.next_object() else { return None };
        message.read(fields, false).ok().map(|()| message)
    }

    fn read(&mut self, mut fields: DictDecoder<'_, 'a>, in_response: bool) -> Result<(), Error> {
        while let Some(pair) = fields.next_pair()? {
            match (in_response, pair) {
                (false, (b"r", Object::Dict(response))) => self.read(response, true)?,
                (false, (b"t", Object::Bytes(bytes))) => self.transaction = bytes,
                (false, (b"y", Object::Bytes(bytes))) => self.kind = bytes,
                (true, (b"nodes", Object::Bytes(bytes))) => self.nodes = bytes,
                (true, (b"token", Object::Bytes(bytes))) => self.token = bytes,
                (true, (b"v", Object::Bytes(bytes))) => self.value = bytes,
                (true, (b"k", Object::Bytes(bytes))) => self.key = bytes,
                (true, (b"sig", Object::Bytes(bytes))) => self.signature = bytes,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn is_query(&self) -> bool {
        self.kind == b"q"
    }

    pub fn is_response(&self) -> bool {
        self.kind == b"r"
    }

    /// The transaction, if it has the form of ours.
    pub fn id(&self) -> Option<u32> {
        self.transaction.try_into().ok().map(u32::from_be_bytes)
    }

    pub fn holds_signed_item(&self, target: &NodeId) -> bool {
        let verify = || {
            let signature = Signature::from_slice(self.signature)?;
            VerifyingKey::try_from(self.key)?.verify_strict(&signed_bytes(self.value), &signature)
        };
        sha1(self.key) == *target && verify().is_ok()
    }
}
