//! Reads what callers send in a small multiple of its own size, whatever it holds.

use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Enough for any name or label. Everything else in a request is base64 or numbers.
const UNUSUAL_BYTES: usize = 64 << 10;
const LINE_BYTES: usize = 400;

/// Parses JSON. The error is one line, and starts with the path of the field at fault if there is one.
pub fn from_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    check_is_plain(bytes)?;
    serde_json::from_slice(bytes)
        .map_err(one_line)
        .map_err(|error| {
            // Tracking the path is slow, so only a failed parse is repeated with it.
            let mut json = serde_json::Deserializer::from_slice(bytes);
            let located = serde_path_to_error::deserialize::<_, T>(&mut json);
            located.err().map_or(error, one_line)
        })
}

/// serde_json's errors quote a whole string, and write up to six bytes for each escape and for each byte
/// beyond printable ASCII. So only a small share of a long text may be such bytes. Some encoders escape
/// one character of base64 in 64.
fn check_is_plain(text: &[u8]) -> Result<(), String> {
    let is_unusual = |&byte: &u8| u8::from(byte >= 0x7f) | u8::from(byte == b'\\');
    // Sums that fit a byte are vectorised best.
    let count = |chunk: &[u8]| usize::from(chunk.iter().map(is_unusual).fold(0, u8::wrapping_add));
    let unusual: usize = text.chunks(128).map(count).sum();
    if unusual <= UNUSUAL_BYTES + text.len() / 16 {
        return Ok(());
    }
    Err(format!(
        "{unusual} of its {} bytes are escapes or are not printable ASCII, but a request consists of \
         base64 and numbers",
        text.len()
    ))
}

/// Makes a message safe to print on one line. Parsers quote their input, which may be long or hold
/// control characters. What is cut off is never written.
pub fn one_line(text: impl fmt::Display) -> String {
    struct Line(String);

    impl Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for c in text.chars() {
                match c {
                    _ if self.0.len() > LINE_BYTES => return Err(fmt::Error),
                    '"' | '\'' | '\\' => self.0.push(c),
                    _ => self.0.extend(c.escape_debug()),
                }
            }
            Ok(())
        }
    }

    let mut line = Line(String::new());
    match write!(line, "{text}") {
        Ok(()) => line.0,
        Err(fmt::Error) => line.0 + "…",
    }
}

/// At most `MAX` entries. It grows with the entries read, never by a length that the input claims.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct List<T, const MAX: usize>(pub Vec<T>);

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
                // Many short lists would otherwise take several times their size on the wire.
                entries.shrink_to_fit();
                Ok(List(entries))
            }
        }

        match deserializer.is_human_readable() {
            true => deserializer.deserialize_any(Entries(PhantomData)),
            false => deserializer.deserialize_seq(Entries(PhantomData)),
        }
    }
}
