//! Meshline's strict JSON, and its canonical form: RFC 8785 over safe integers.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

pub use data_encoding::BASE64URL_NOPAD as BASE64URL;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use crate::{Context, Invalid};

pub const MAX_INTEGER: u64 = (1 << 53) - 1;
/// The root is at depth zero.
const MAX_DEPTH: usize = 16;
const CONTEXT: &str = "$context";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    Object(Object<'a>),
}

/// Members with distinct names, in canonical order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

fn order(a: &str, b: &str) -> Ordering {
    a.encode_utf16().cmp(b.encode_utf16())
}

impl Json<'_> {
    fn has_null(&self) -> bool {
        match self {
            Self::Null => true,
            Self::List(items) => items.iter().any(Self::has_null),
            Self::Object(object) => object.has_null(),
            _ => false,
        }
    }
}

impl From<String> for Json<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

/// A number beyond the safe range stays beyond it, so that parsing refuses it.
impl From<u64> for Json<'_> {
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl<'a> Object<'a> {
    /// Applies the rules of the syntax alone.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        let mut parser = serde_json::Deserializer::from_slice(bytes);
        match Depth(0).deserialize(&mut parser).and_then(|root| parser.end().map(|()| root)) {
            Ok(Json::Object(object)) => Ok(object),
            Ok(_) => Err(Invalid::Json("expected an object".into())),
            Err(error) => Err(Invalid::Json(error.to_string())),
        }
    }

    /// For a document that someone else has made.
    pub fn received(bytes: &'a [u8]) -> Result<Self, Invalid> {
        match Self::parse(bytes)? {
            object if object.get(CONTEXT).is_some() => Err(Invalid::CarriesContext),
            object if object.has_null() => Err(Invalid::Null),
            object => Ok(object),
        }
    }

    fn has_null(&self) -> bool {
        self.0.iter().any(|(_, value)| value.has_null())
    }

    pub fn get(&self, name: &str) -> Option<&Json<'a>> {
        self.0.iter().find(|(held, _)| held == name).map(|(_, value)| value)
    }

    pub fn set(&mut self, name: &'a str, value: impl Into<Json<'a>>) {
        match self.0.binary_search_by(|(held, _)| order(held, name)) {
            Ok(at) => self.0[at].1 = value.into(),
            Err(at) => self.0.insert(at, (name.into(), value.into())),
        }
    }

    pub fn text(&self, name: &'static str) -> Result<&str, Invalid> {
        match self.get(name).ok_or(Invalid::Missing(name))? {
            Json::Text(text) => Ok(text),
            _ => Err(Invalid::Member(name, "a string")),
        }
    }

    pub fn natural(&self, name: &'static str) -> Result<u64, Invalid> {
        match self.get(name).ok_or(Invalid::Missing(name))? {
            Json::Integer(number @ 0..) => Ok(number.unsigned_abs()),
            _ => Err(Invalid::Member(name, "an integer that is not negative")),
        }
    }

    pub fn bytes<const N: usize>(&self, name: &'static str) -> Result<[u8; N], Invalid> {
        let bytes = BASE64URL.decode(self.text(name)?.as_bytes()).ok();
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or(Invalid::Member(name, "unpadded base64url of the right length"))
    }

    pub fn require_type(&self, wanted: &'static str) -> Result<(), Invalid> {
        (self.text("$type")? == wanted).then_some(()).ok_or(Invalid::Member("$type", wanted))
    }

    pub fn canonical(&self) -> Vec<u8> {
        emit(self.0.iter().map(|(name, value)| (&**name, value)))
    }

    /// What is signed or hashed: the canonical form with the context, and without `omitted`.
    pub fn bound(&self, context: &Context, omitted: &[&str]) -> Result<Vec<u8>, Invalid> {
        let context = Json::from(context.to_string());
        if self.get(CONTEXT).is_some_and(|named| *named != context) {
            return Err(Invalid::OtherContext);
        }
        let members = self.0.iter().map(|(name, value)| (&**name, value));
        let kept = members.filter(|(name, _)| *name != CONTEXT && !omitted.contains(name));
        let precedes = |(name, _): &(&str, _)| order(name, CONTEXT).is_lt();
        let before = kept.clone().take_while(precedes);
        Ok(emit(before.chain([(CONTEXT, &context)]).chain(kept.skip_while(precedes))))
    }
}

/// `serde_json` escapes exactly what RFC 8785 does, and spells it the same.
fn emit<'a>(members: impl Iterator<Item = (&'a str, &'a Json<'a>)>) -> Vec<u8> {
    let mut out = Vec::with_capacity(640);
    serde_json::Serializer::new(&mut out).collect_map(members).expect("names are strings");
    out
}

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// Reads one value at this depth.
#[derive(Clone, Copy)]
struct Depth(usize);

impl<'a> DeserializeSeed<'a> for Depth {
    type Value = Json<'a>;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Json<'a>, D::Error> {
        if self.0 > MAX_DEPTH {
            return Err(de::Error::custom("nested deeper than 16"));
        }
        parser.deserialize_any(self)
    }
}

fn unsafe_number<E: de::Error>() -> E {
    E::custom("a number must be a plain integer of magnitude below 2^53")
}

impl<'a> Visitor<'a> for Depth {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Json<'a>, E> {
        (value.unsigned_abs() <= MAX_INTEGER)
            .then_some(Json::Integer(value))
            .ok_or_else(unsafe_number)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Json<'a>, E> {
        self.visit_i64(value.try_into().unwrap_or(i64::MAX))
    }

    /// `-0` comes here too.
    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Json<'a>, E> {
        Err(unsafe_number())
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        Ok(text.to_owned().into())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Json<'a>, A::Error> {
        let items = std::iter::from_fn(|| list.next_element_seed(Self(self.0 + 1)).transpose());
        items.collect::<Result<_, _>>().map(Json::List)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Json<'a>, A::Error> {
        let mut members = Vec::new();
        while let Some((Json::Text(name), value)) = map.next_entry_seed(self, Self(self.0 + 1))? {
            members.push((name, value));
        }
        members.sort_by(|(a, _), (b, _)| order(a, b));
        match members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(de::Error::custom(format_args!("{:?} is there twice", pair[0].0))),
            None => Ok(Json::Object(Object(members))),
        }
    }
}
