//! The encodings of requests: field elements, base64, JSON and bincode.

use std::fmt;

use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use base64::Engine;
use bincode::Options;
use blstrs::Scalar;
use serde::de::{DeserializeOwned, Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::ensure_count;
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

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("our wire types have only string keys")
}

fn bincode_options() -> impl Options {
    bincode::options().with_fixint_encoding()
}

/// Parses the request's field of this name.
pub(crate) fn from_bincode<T: DeserializeOwned>(
    field: impl fmt::Display,
    bytes: &[u8],
) -> Result<T, Fault> {
    bincode_options().deserialize(bytes).map_err(|error| {
        let problem = match *error {
            bincode::ErrorKind::Io(_) => format!("cut short after {} bytes", bytes.len()),
            other => format!("not a vanilla proof of this kind: {other}"),
        };
        Fault::new(field, problem)
    })
}

/// Parses entry `index` of a request's `vanilla_proofs`.
pub(crate) fn entry_from_bincode<T: DeserializeOwned>(
    index: usize,
    bytes: &[u8],
) -> Result<T, Fault> {
    from_bincode(format_args!("vanilla_proofs[{index}]"), bytes)
}

pub(crate) fn to_bincode(value: &impl Serialize) -> Vec<u8> {
    append_bincode(Vec::new(), value)
}

pub(crate) fn append_bincode(mut bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    const WRITABLE: &str = "our wire types have only lists of known length";
    bytes.reserve_exact(bincode_options().serialized_size(value).expect(WRITABLE) as usize);
    (bincode_options().serialize_into(&mut bytes, value)).expect(WRITABLE);
    bytes
}
