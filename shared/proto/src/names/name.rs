//! A name's spelling, and the keys under which it is held.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Key;
use crate::wire::{Malformed, Reader};

/// Labels of ASCII letters, digits and hyphens, from the most general on. Kept in lower case.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(into = "String")]
pub struct Name(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a name has only ASCII letters, digits, '-' and '.', not {0:?}")]
    Character(char),
    #[error("the name is too long: it has {0} characters, and the limit is {max}", max = Name::MAX_BYTES)]
    TooLong(usize),
    #[error("the name has too many labels: {0}, and the limit is {max}", max = Name::MAX_LABELS)]
    TooManyLabels(usize),
    #[error("a label is too long: it has {0} characters, and the limit is {max}", max = Name::MAX_LABEL_BYTES)]
    LabelTooLong(usize),
    #[error("a name has no empty label: write it as org.example.shop, with no dot at either end")]
    EmptyLabel,
    #[error("a label neither begins nor ends with '-', as {0:?} does")]
    Hyphen(String),
    #[error("an EID is 64 hex digits, not {0}; and a name must not look like one")]
    LikeAnEid(usize),
}

impl Name {
    pub const MAX_BYTES: usize = 253;
    pub const MAX_LABEL_BYTES: usize = 63;
    pub const MAX_LABELS: usize = 16;
    /// So that an EID that has lost some digits is never taken for someone's name.
    const LEAST_EID_DIGITS: usize = 32;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// How many labels it has.
    pub fn depth(&self) -> usize {
        self.0.split('.').count()
    }

    /// From its first label to itself.
    pub fn prefixes(&self) -> impl DoubleEndedIterator<Item = Self> {
        let above = self.0.match_indices('.').map(|(at, _)| Self(self.0[..at].into()));
        above.chain([self.clone()])
    }

    pub fn first_label(&self) -> Self {
        self.prefixes().next().expect("a name is its own prefix")
    }

    /// Where its root, delegation and binding are held.
    pub fn key(&self) -> Key {
        self.key_in(1)
    }

    /// Where the roots at and below it are noted. A first label's also orders their claims.
    pub fn registry_key(&self) -> Key {
        self.key_in(2)
    }

    /// Of 33 bytes, so that no name has an EID's key.
    fn key_in(&self, space: u8) -> Key {
        Key::of(&[&[space], &Key::of(self.0.as_bytes()).0[..]].concat())
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.push(self.0.len() as u8);
        out.extend(self.0.as_bytes());
    }

    /// On the wire a name has one spelling.
    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let length = reader.u8()?;
        let text = str::from_utf8(reader.bytes(length.into())?).map_err(|_| Malformed)?;
        text.parse().ok().filter(|name: &Self| name.as_str() == text).ok_or(Malformed)
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let text = text.trim();
        if let Some(odd) = text.chars().find(|c| !c.is_ascii_alphanumeric() && !"-.".contains(*c)) {
            return Err(NameError::Character(odd));
        }
        if text.len() > Self::MAX_BYTES {
            return Err(NameError::TooLong(text.len()));
        }
        if text.len() >= Self::LEAST_EID_DIGITS && text.bytes().all(|b| b.is_ascii_hexdigit()) {
            return Err(NameError::LikeAnEid(text.len()));
        }
        for label in text.split('.') {
            if label.is_empty() {
                return Err(NameError::EmptyLabel);
            } else if label.len() > Self::MAX_LABEL_BYTES {
                return Err(NameError::LabelTooLong(label.len()));
            } else if label.starts_with('-') || label.ends_with('-') {
                return Err(NameError::Hyphen(label.to_owned()));
            }
        }
        let name = Self(text.to_ascii_lowercase().into());
        if name.depth() > Self::MAX_LABELS {
            Err(NameError::TooManyLabels(name.depth()))
        } else {
            Ok(name)
        }
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.as_str().to_owned()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
