use alloc::string::String;
use alloc::sync::Arc;
use core::borrow::Borrow;
use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A string that is cheap to clone.
#[derive(Clone, Default, Eq, Serialize, Deserialize)]
pub struct Name(Arc<str>);

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Deref for Name {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl PartialEq<str> for Name {
    fn eq(&self, other: &str) -> bool {
        *self.0 == *other
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        *self.0 == **other
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An object's UID. A name can be reused; a UID cannot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uid(Form);

impl Serialize for Uid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Uid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| text.as_str().into())
    }
}

impl Hash for Uid {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Form::Uuid(high, low) => state.write_u64(high ^ low),
            Form::Text(text) => text.hash(state),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    /// The form that an API server issues. As numbers it needs no allocation and compares quickly.
    Uuid(u64, u64),
    Text(Name),
}

impl Uid {
    /// The UUID with this number, for objects that no API server made.
    pub const fn numbered(number: u64) -> Self {
        Self(Form::Uuid(0, number))
    }

    pub const fn from_uuid(uuid: u128) -> Self {
        Self(Form::Uuid((uuid >> 64) as u64, uuid as u64))
    }

    /// The UID as a number if it is a UUID, and otherwise its text.
    pub fn as_uuid(&self) -> Result<u128, &str> {
        match &self.0 {
            Form::Uuid(high, low) => Ok(u128::from(*high) << 64 | u128::from(*low)),
            Form::Text(text) => Err(text),
        }
    }
}

impl Default for Uid {
    fn default() -> Self {
        Self::numbered(0)
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let uuid = text.bytes().enumerate().try_fold(0u128, |sum, (at, byte)| match (at, byte) {
            (8 | 13 | 18 | 23, b'-') => Some(sum),
            (8 | 13 | 18 | 23, _) => None,
            (_, b'0'..=b'9') => Some(sum << 4 | u128::from(byte - b'0')),
            (_, b'a'..=b'f') => Some(sum << 4 | u128::from(byte - b'a' + 10)),
            _ => None,
        });
        match uuid {
            Some(uuid) if text.len() == 36 => Self::from_uuid(uuid),
            _ => Self(Form::Text(text.into())),
        }
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Text(text) => text.fmt(f),
            Form::Uuid(high, low) => write!(
                f,
                "{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
                high >> 32,
                (high >> 16) & 0xffff,
                high & 0xffff,
                low >> 48,
                low & 0xffff_ffff_ffff
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::string::ToString;

    #[test]
    fn a_uid_prints_as_it_was_written() {
        for text in [
            "13d5cabd-04c0-42d9-a046-1637b3f3ecc5",
            "13D5CABD-04C0-42D9-A046-1637B3F3ECC5",
            "13d5cabd",
            "",
        ] {
            assert_eq!(Uid::from(text).to_string(), text);
        }
    }
}
