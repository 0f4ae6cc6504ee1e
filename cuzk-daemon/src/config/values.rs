//! Values as people type them. An error says what was expected.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk_client::Address;
use cuzk_core::filecoin::CircuitId;
use cuzk_core::DeviceChoice;
use ipnet::IpNet;
use toml_edit::Value;

use super::circuits;

pub const MOST_THREADS: usize = 4096;
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub type Parsed<T> = Result<T, String>;

/// The candidate that is most like `text`.
pub fn nearest<S: AsRef<str>>(text: &str, candidates: impl Iterator<Item = S>) -> String {
    let distance =
        |candidate: &S| strsim::damerau_levenshtein(&text.to_lowercase(), candidate.as_ref());
    candidates
        .min_by_key(distance)
        .map(|best| best.as_ref().into())
        .unwrap_or_default()
}

pub fn text<'a>(value: &'a Value, expected: &str) -> Parsed<&'a str> {
    value
        .as_str()
        .map(str::trim)
        .ok_or_else(|| format!("expected {expected}, in quotes"))
}

/// Text, or a number as if it were quoted.
fn text_or_number(value: &Value) -> String {
    match value {
        Value::String(text) => text.value().trim().into(),
        Value::Integer(number) => number.value().to_string(),
        Value::Float(number) => number.value().to_string(),
        _ => String::new(),
    }
}

pub fn switch(value: &Value) -> Parsed<bool> {
    value
        .as_bool()
        .ok_or_else(|| "expected true or false, without quotes".into())
}

pub fn count(value: &Value, range: RangeInclusive<usize>) -> Parsed<usize> {
    let number = text_or_number(value)
        .parse()
        .ok()
        .filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!(
            "expected a whole number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

/// A GPU, by its CUDA ordinal or its PCI address, or the CPU.
pub fn device(value: &Value) -> Parsed<DeviceChoice> {
    match text_or_number(value).parse() {
        Ok(choice @ (DeviceChoice::Pci(_) | DeviceChoice::Cpu)) => Ok(choice),
        _ => count(value, 0..=1023)
            .map(|ordinal| DeviceChoice::Cuda(ordinal as u32))
            .map_err(|problem| {
                format!(r#"{problem}, a PCI address like "0000:3B:00.0", or "cpu""#)
            }),
    }
}

pub fn size(value: &Value) -> Parsed<ByteSize> {
    let size = text_or_number(value).parse::<ByteSize>().ok();
    // A smaller size is most likely a number whose unit was forgotten.
    let size = size.filter(|size| (ByteSize::mib(1)..=ByteSize::pib(1)).contains(size));
    size.ok_or_else(|| r#"expected a size from 1 MiB, like "64GiB", "64 GB" or "1.5TiB""#.into())
}

pub fn size_or_auto(value: &Value) -> Parsed<Option<ByteSize>> {
    match text_or_number(value).eq_ignore_ascii_case("auto") {
        true => Ok(None),
        false => size(value)
            .map(Some)
            .map_err(|problem| format!(r#"{problem}, or "auto""#)),
    }
}

pub fn size_zero_or_auto(value: &Value) -> Parsed<Option<ByteSize>> {
    match text_or_number(value).parse() {
        Ok(ByteSize(0)) => Ok(Some(ByteSize(0))),
        _ => size_or_auto(value).map_err(|problem| format!("{problem}, or 0")),
    }
}

pub fn list_or_auto<T>(value: &Value, element: fn(&Value) -> Parsed<T>) -> Parsed<Option<Vec<T>>> {
    match value
        .as_str()
        .is_some_and(|text| text.eq_ignore_ascii_case("auto"))
    {
        true => Ok(None),
        false => list(value, element).map(Some),
    }
}

pub fn duration(value: &Value) -> Parsed<Duration> {
    let text = text_or_number(value);
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(&text).ok());
    let duration = duration.filter(|&duration| duration <= LONGEST);
    duration.ok_or_else(|| r#"expected a duration, like "90s", "5m" or "1h 30m""#.into())
}

/// Refuses a path that only a shell would expand. The daemon's user, home and variables need not be those
/// of whoever runs a command, so expanding it here could give the two different directories.
pub fn expanded_path(text: &str) -> Parsed<PathBuf> {
    match text.starts_with('~') || text.split('/').any(|part| part.starts_with('$')) {
        true => Err(format!(
            "{text:?} has a ~ or a variable, which only a shell expands; write the whole path"
        )),
        false => Ok(text.into()),
    }
}

pub fn path(value: &Value) -> Parsed<Option<PathBuf>> {
    let given = Some(text(value, "a path")?).filter(|path| !path.is_empty());
    given.map(expanded_path).transpose()
}

/// An address to listen on.
pub fn listening_address(text: &str) -> Parsed<Address> {
    let address = Address::from_str(text).map_err(|error| error.to_string())?;
    if let Address::Unix(path) = &address {
        expanded_path(&path.to_string_lossy())?;
    }
    Ok(address)
}

fn address(value: &Value) -> Parsed<Address> {
    listening_address(text(value, "an address")?)
}

/// One address, or a list of at least one.
pub fn addresses(value: &Value) -> Parsed<Vec<Address>> {
    match value.as_array() {
        None => Ok(vec![address(value)?]),
        Some(all) if all.is_empty() => Err("expected at least one address".into()),
        Some(_) => list(value, address),
    }
}

pub fn address_or_off(value: &Value) -> Parsed<Option<Address>> {
    (!text(value, "an address")?.is_empty())
        .then(|| address(value))
        .transpose()
}

pub fn network(value: &Value) -> Parsed<IpNet> {
    let text = text(value, "a network")?;
    let network = text
        .parse()
        .ok()
        .or(text.parse::<IpAddr>().ok().map(IpNet::from));
    network
        .ok_or_else(|| format!(r#"{text:?} is neither an address nor a network like "10.0.0.0/8""#))
}

pub fn host_name(value: &Value) -> Parsed<String> {
    let name = text(value, "a host's name")?.trim_end_matches('.');
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
    match !name.is_empty() && name.chars().all(is_allowed) {
        true => Ok(name.to_ascii_lowercase()),
        false => Err(format!(
            r#"{name:?} is not a host's name like "prover.example", which has no scheme and no port"#
        )),
    }
}

pub fn circuit(value: &Value) -> Parsed<CircuitId> {
    circuits::circuit(text(value, "a circuit")?)
}

pub fn choice(value: &Value, names: &[&str]) -> Parsed<String> {
    let text = text(value, &names.join(" or "))?.to_lowercase();
    match names.contains(&&*text) {
        true => Ok(text),
        false => Err(format!(
            "the nearest valid value is {:?}",
            nearest(&text, names.iter())
        )),
    }
}

pub fn list<T>(value: &Value, element: impl Fn(&Value) -> Parsed<T>) -> Parsed<Vec<T>> {
    value
        .as_array()
        .ok_or("expected a list in brackets")?
        .iter()
        .map(element)
        .collect()
}
