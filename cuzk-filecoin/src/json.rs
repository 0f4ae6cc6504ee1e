//! Requests as files: protobuf's JSON form of `SubmitProofRequest`, or lotus-bench's `c1.json`.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, IgnoredAny, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::untrusted::{from_json, List};
use crate::wire::{to_json, Base64};
use crate::{porep, post, Fault, Kind, Request, RequestError};

const KINDS: [&str; 5] = [
    "PROOF_KIND_UNSPECIFIED",
    "POREP_SEAL_COMMIT",
    "SNAP_DEALS_UPDATE",
    "WINDOW_POST_PARTITION",
    "WINNING_POST",
];
const PRIORITIES: [&str; 5] = ["PRIORITY_UNSPECIFIED", "LOW", "NORMAL", "HIGH", "CRITICAL"];

/// A number or an enum value: protobuf's JSON writes either as a number or as a string.
#[derive(Debug, Serialize)]
#[serde(untagged)]
enum NumberOrString {
    Number(u64),
    Text(String),
}

impl<'de> Deserialize<'de> for NumberOrString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NumberOrStringVisitor;

        impl Visitor<'_> for NumberOrStringVisitor {
            type Value = NumberOrString;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an unsigned integer or a name")
            }

            fn visit_u64<E: Error>(self, number: u64) -> Result<NumberOrString, E> {
                Ok(NumberOrString::Number(number))
            }

            // Some encoders write every number with a point. Beyond 2^53 that has lost digits.
            fn visit_f64<E: Error>(self, number: f64) -> Result<NumberOrString, E> {
                match number.fract() == 0.0 && (0.0..2f64.powi(53)).contains(&number) {
                    true => Ok(NumberOrString::Number(number as u64)),
                    false => Err(E::invalid_value(Unexpected::Float(number), &self)),
                }
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<NumberOrString, E> {
                Ok(text.parse().map_or_else(
                    |_| NumberOrString::Text(text.into()),
                    NumberOrString::Number,
                ))
            }
        }

        deserializer.deserialize_any(NumberOrStringVisitor)
    }
}

fn number<T: TryFrom<u64>>(field: &str, token: Option<NumberOrString>) -> Result<T, Fault> {
    let out_of_range = |number| Fault::new(field, format_args!("{number} is out of range"));
    match token.unwrap_or(NumberOrString::Number(0)) {
        NumberOrString::Number(number) => number.try_into().map_err(|_| out_of_range(number)),
        NumberOrString::Text(text) => {
            Err(Fault::new(field, format_args!("{text:?} is not a number")))
        }
    }
}

/// One of `values`, which are numbered from 1, or `None` for the unspecified value 0.
fn variant<T: Copy>(
    field: &str,
    token: Option<NumberOrString>,
    names: [&str; 5],
    values: [T; 4],
) -> Result<Option<T>, Fault> {
    let position = match token.unwrap_or(NumberOrString::Number(0)) {
        NumberOrString::Number(number) => usize::try_from(number).ok().filter(|&n| n < names.len()),
        NumberOrString::Text(text) => names.iter().position(|name| *name == text),
    };
    let position = position.ok_or_else(|| not_one_of(field, names))?;
    Ok(position.checked_sub(1).map(|index| values[index]))
}

fn not_one_of(field: &str, names: [&str; 5]) -> Fault {
    Fault::new(
        field,
        format_args!("must be one of {}", names[1..].join(", ")),
    )
}

/// The fields of both formats, so that a file is parsed only once. A null counts as an absent field.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a JSON object")]
struct Fields {
    #[serde(alias = "requestId")]
    request_id: Option<String>,
    #[serde(alias = "proofKind")]
    proof_kind: Option<NumberOrString>,
    #[serde(alias = "sectorSize", alias = "SectorSize")]
    sector_size: Option<NumberOrString>,
    #[serde(alias = "registeredProof")]
    registered_proof: Option<NumberOrString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<NumberOrString>,
    #[serde(alias = "sectorNumber", alias = "SectorNum")]
    sector_number: Option<NumberOrString>,
    #[serde(alias = "minerId")]
    miner_id: Option<NumberOrString>,
    #[serde(alias = "partitionIndex")]
    partition_index: Option<NumberOrString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    randomness: Option<Base64>,
    #[serde(alias = "commROld", skip_serializing_if = "Option::is_none")]
    comm_r_old: Option<Base64>,
    #[serde(alias = "commRNew", skip_serializing_if = "Option::is_none")]
    comm_r_new: Option<Base64>,
    #[serde(alias = "commDNew", skip_serializing_if = "Option::is_none")]
    comm_d_new: Option<Base64>,
    #[serde(alias = "vanillaProof", skip_serializing_if = "Option::is_none")]
    vanilla_proof: Option<Base64>,
    #[serde(alias = "vanillaProofs", skip_serializing_if = "<[_]>::is_empty")]
    vanilla_proofs: List<Base64, { post::MAX_SECTORS }>,
    #[serde(rename = "Phase1Out", skip_serializing)]
    phase1_out: Option<IgnoredAny>,
}

/// Reads the message of `Prove`, which wraps a request, and names the other forms that people have.
/// `error` says why the text is no plain request.
fn read_other_form(text: &[u8], error: String) -> Result<Fields, String> {
    #[derive(Deserialize)]
    struct Marks {
        submit: Option<IgnoredAny>,
        replica_id: Option<IgnoredAny>,
        #[serde(rename = "Phase1Out")]
        phase1_out: Option<IgnoredAny>,
    }

    /// The forks of lotus-bench add fields of their own.
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct C1 {
        sector_num: NumberOrString,
        sector_size: Option<NumberOrString>,
    }

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wrapper {
        submit: Fields,
    }

    match from_json(text) {
        Ok(Marks {
            submit: Some(_), ..
        }) => from_json(text).map(|Wrapper { submit }| submit),
        Ok(Marks {
            phase1_out: Some(_),
            ..
        }) => from_json(text).map(|c1: C1| Fields {
            sector_number: Some(c1.sector_num),
            sector_size: c1.sector_size,
            phase1_out: Some(IgnoredAny),
            ..Fields::default()
        }),
        Ok(Marks {
            replica_id: Some(_),
            ..
        }) => Err(
            "this is the bare output of commit phase 1, which names no sector; write it as \
             {\"SectorNum\": NUMBER, \"Phase1Out\": \"THIS FILE IN BASE64\"}, and give the miner's number"
                .into(),
        ),
        _ if !text.trim_ascii_start().starts_with(b"{") => {
            let start = String::from_utf8_lossy(&text[..text.len().min(12)]);
            Err(format!(
                "it must be a JSON object, but begins with {start:?}"
            ))
        }
        _ => Err(error),
    }
}

impl Request {
    /// The most bytes that [`Self::from_json`] takes. A 64 GiB non-interactive PoRep fits.
    pub const MAX_JSON_BYTES: usize = 1 << 30;

    /// Reads protobuf's JSON form of a request, alone or as `{"submit": …}`, or lotus-bench's `c1.json`.
    ///
    /// The latter does not name its miner and needs `miner`; in the former, `miner` replaces it.
    pub fn from_json(bytes: &[u8], miner: Option<u64>) -> Result<Self, RequestError> {
        let limit = Self::MAX_JSON_BYTES;
        if bytes.len() > limit {
            return Err(RequestError::TooLarge { limit });
        }
        let text = without_byte_order_mark(bytes);
        let fields = from_json(&text).or_else(|error| read_other_form(&text, error));
        let fields: Fields = fields.map_err(RequestError::NotARequest)?;
        let raw = |field: Option<Base64>| field.unwrap_or_default().0;

        let mut request = if fields.phase1_out.is_some() {
            miner.ok_or(RequestError::MinerNeeded)?;
            let mut request = Self::new(Kind::PoRep, porep::labelled_type(&text)?);
            request.vanilla_proof = text.into_owned();
            request
        } else {
            let kind = variant("proof_kind", fields.proof_kind, KINDS, Kind::ALL)?;
            let kind = kind.ok_or_else(|| not_one_of("proof_kind", KINDS))?;
            let mut request = Self::new(kind, number("registered_proof", fields.registered_proof)?);
            request.vanilla_proof = raw(fields.vanilla_proof);
            request
        };
        request.priority =
            variant("priority", fields.priority, PRIORITIES, [1, 2, 3, 4])?.unwrap_or(0);
        request.request_id = fields.request_id.unwrap_or_default();
        request.sector_size = number("sector_size", fields.sector_size)?;
        request.sector_number = number("sector_number", fields.sector_number)?;
        request.miner_id = miner.unwrap_or(number("miner_id", fields.miner_id)?);
        request.partition_index = number("partition_index", fields.partition_index)?;
        request.vanilla_proofs = fields.vanilla_proofs.0.into_iter().map(|p| p.0).collect();
        request.randomness = raw(fields.randomness);
        request.comm_r_old = raw(fields.comm_r_old);
        request.comm_r_new = raw(fields.comm_r_new);
        request.comm_d_new = raw(fields.comm_d_new);
        Ok(request)
    }

    /// Writes protobuf's JSON form.
    pub fn to_json(&self) -> Vec<u8> {
        let number = |value: u64| Some(NumberOrString::Number(value));
        let name = |names: [&str; 5], index: usize| NumberOrString::Text(names[index + 1].into());
        let bytes = |field: &Vec<u8>| (!field.is_empty()).then(|| Base64(field.clone()));
        to_json(&Fields {
            request_id: Some(self.request_id.clone()),
            proof_kind: Some(name(KINDS, self.kind as usize)),
            sector_size: number(self.sector_size),
            registered_proof: number(self.registered_proof),
            priority: (1..=4)
                .contains(&self.priority)
                .then(|| name(PRIORITIES, self.priority as usize - 1)),
            sector_number: number(self.sector_number),
            miner_id: number(self.miner_id),
            partition_index: number(self.partition_index.into()),
            randomness: bytes(&self.randomness),
            comm_r_old: bytes(&self.comm_r_old),
            comm_r_new: bytes(&self.comm_r_new),
            comm_d_new: bytes(&self.comm_d_new),
            vanilla_proof: bytes(&self.vanilla_proof),
            vanilla_proofs: self.vanilla_proofs.iter().cloned().map(Base64).collect(),
            phase1_out: None,
        })
    }
}

/// The text as UTF-8. Some Windows tools write a byte-order mark, and some write UTF-16.
fn without_byte_order_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (rest, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => return rest.into(),
    };
    let units = rest.as_chunks().0.iter().copied().map(unit);
    let chars = char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER));
    chars.collect::<String>().into_bytes().into()
}
