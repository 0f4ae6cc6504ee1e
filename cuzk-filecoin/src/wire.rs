//! Decoding of untrusted bytes: bounded lists, field elements and base64.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use base64::Engine;
use bincode::Options;
use blstrs::Scalar;
use serde::de::{DeserializeOwned, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{ensure_count, one_line};
use crate::Fault;

/// A field element, sent as 32 little-endian bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element(pub Scalar);

const NOT_AN_ELEMENT: &str = "not a field element";

impl Element {
    /// Reads a field that the request carries as raw bytes.
    pub fn parse(field: &str, bytes: &[u8]) -> Result<Scalar, Fault> {
        let value = Scalar::from_bytes_le(&bytes32(field, bytes)?);
        Option::from(value).ok_or_else(|| Fault::new(field, NOT_AN_ELEMENT))
    }
}

pub(crate) fn bytes32(field: &str, bytes: &[u8]) -> Result<[u8; 32], Fault> {
    ensure_count(field, bytes.len(), 32)?;
    Ok(std::array::from_fn(|i| bytes[i]))
}

impl<'de> Deserialize<'de> for Element {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Scalar::from_bytes_le(&Deserialize::deserialize(deserializer)?);
        Option::from(value.map(Self)).ok_or_else(|| Error::custom(NOT_AN_ELEMENT))
    }
}

impl Serialize for Element {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.to_bytes_le().serialize(serializer)
    }
}

/// At most `MAX` entries. It grows with the entries read, never by a length that the input claims.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub(crate) struct List<T, const MAX: usize>(pub Vec<T>);

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> Deref for List<T, MAX> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const MAX: usize> FromIterator<T> for List<T, MAX> {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T, const MAX: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Entries<T, MAX> {
            type Value = List<T, MAX>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "a list of at most {MAX} entries")
            }

            // Go writes an absent list as null.
            fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
                Ok(List::default())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
                let too_long = || Error::custom(format_args!("a list has more than {MAX} entries"));
                if seq.size_hint().is_some_and(|claimed| claimed > MAX) {
                    return Err(too_long());
                }
                let mut entries = Vec::new();
                while let Some(entry) = seq.next_element()? {
                    if entries.len() == MAX {
                        return Err(too_long());
                    }
                    entries.push(entry);
                }
                Ok(List(entries))
            }
        }

        match deserializer.is_human_readable() {
            true => deserializer.deserialize_any(Entries(PhantomData)),
            false => deserializer.deserialize_seq(Entries(PhantomData)),
        }
    }
}

/// Bytes as a base64 string in either alphabet, padded or not, as protobuf's JSON allows.
#[derive(Debug, Default)]
pub(crate) struct Base64(pub Vec<u8>);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl Visitor<'_> for Text {
            type Value = Base64;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a base64 string")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Base64, E> {
                let text = text.trim_end_matches('=');
                let bytes = STANDARD_NO_PAD.decode(text);
                bytes
                    .or_else(|error| URL_SAFE_NO_PAD.decode(text).map_err(|_| error))
                    .map(Base64)
                    .map_err(|error| E::custom(format_args!("bad base64 ({error})")))
            }
        }

        deserializer.deserialize_str(Text)
    }
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

/// Parses JSON. The error starts with the path of the field at fault, if there is one.
pub(crate) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|error| {
        // Tracking the path is slow, so only a failed parse is repeated with it.
        let mut json = serde_json::Deserializer::from_slice(bytes);
        match serde_path_to_error::deserialize::<_, T>(&mut json) {
            Err(located) => one_line(located),
            Ok(_) => one_line(error),
        }
    })
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("our wire types have only string keys")
}

fn bincode_options() -> impl Options {
    bincode::options().with_fixint_encoding()
}

/// Parses entry `index` of a request's `vanilla_proofs`.
pub(crate) fn from_bincode<T: DeserializeOwned>(index: usize, bytes: &[u8]) -> Result<T, Fault> {
    bincode_options().deserialize(bytes).map_err(|error| {
        let problem = match *error {
            bincode::ErrorKind::Io(_) => format!("cut short after {} bytes", bytes.len()),
            other => format!("not a vanilla proof of this kind: {other}"),
        };
        Fault::new(format_args!("vanilla_proofs[{index}]"), problem)
    })
}

pub(crate) fn to_bincode(value: &impl Serialize) -> Vec<u8> {
    let bytes = bincode_options().serialize(value);
    bytes.expect("our wire types have only lists of known length")
}
