//! The stages, the envelope of a task, and the tasks and outputs of sealing.

use std::fmt;
use std::str::FromStr;

use cuzk_filecoin::{prover_id, Kind, Phase1Text, Request};
use filecoin_proofs_api::{RegisteredSealProof, RegisteredUpdateProof};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{json, Value};

use crate::requests::{self, read, unreadable, BadTask, PartitionProofs, MAX_TASK_BYTES};

/// What a processor proves. Nothing in a request names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// `c2` or `snap_prove`.
    Sealing(SealingStage),
    /// `window_post` or `winning_post`.
    Post(Kind),
}

/// A stage whose tasks bring their vanilla proofs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SealingStage {
    /// A PoRep, interactive or not.
    C2,
    /// A SnapDeals update.
    SnapProve,
}

const STAGES: [(&str, Stage); 4] = [
    ("c2", Stage::Sealing(SealingStage::C2)),
    ("snap_prove", Stage::Sealing(SealingStage::SnapProve)),
    ("window_post", Stage::Post(Kind::WindowPoSt)),
    ("winning_post", Stage::Post(Kind::WinningPoSt)),
];

/// Text that names no [`Stage`].
#[derive(Debug, thiserror::Error)]
#[error("cuzk serves the stages c2, snap_prove, window_post and winning_post")]
#[non_exhaustive]
pub struct UnknownStage;

impl FromStr for Stage {
    type Err = UnknownStage;

    fn from_str(text: &str) -> Result<Self, UnknownStage> {
        let found = STAGES.into_iter().find(|&(name, _)| name == text);
        found.map(|(_, stage)| stage).ok_or(UnknownStage)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = STAGES.iter().find(|(_, stage)| stage == self);
        f.write_str(found.map_or("", |&(name, _)| name))
    }
}

impl SealingStage {
    /// The daemon's request for a line from the parent.
    pub(super) fn request(self, id: u64, line: &[u8]) -> Result<Request, BadTask> {
        let mut request = match self {
            Self::C2 => task::<C2>(line)?.into_request()?,
            Self::SnapProve => task::<SnapProve>(line)?.into_request()?,
        };
        request.request_id = match self {
            Self::C2 => format!("damocles-c2-{}-{}", request.miner_id, request.sector_number),
            Self::SnapProve => format!("damocles-snap_prove-{id}"),
        };
        Ok(request)
    }

    /// The `output` of a successful answer.
    pub(super) fn output(self, proof: Vec<u8>) -> Value {
        match self {
            Self::C2 => json!({ "proof": proof }),
            Self::SnapProve => json!(proof),
        }
    }
}

fn without_byte_order_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

pub(super) fn task<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T, BadTask> {
    #[derive(Deserialize)]
    struct Line<T> {
        task: T,
    }
    if line.len() > MAX_TASK_BYTES {
        return Err(BadTask::new(format_args!(
            "the line has more than {MAX_TASK_BYTES} bytes"
        )));
    }
    read(without_byte_order_mark(line)).map(|Line { task }| task)
}

/// A line's id, even if what follows the id is cut short or is no JSON.
pub(super) fn request_id(line: &[u8]) -> Option<u64> {
    read_up_to_field(without_byte_order_mark(line), "id").ok()
}

#[derive(Deserialize)]
struct C2<'a> {
    #[serde(borrow)]
    c1out: &'a RawValue,
    prover_id: [u8; 32],
    sector_id: u64,
    miner_id: u64,
}

impl C2<'_> {
    fn into_request(self) -> Result<Request, BadTask> {
        let miner = self.miner_id;
        if self.prover_id != prover_id(miner) {
            return Err(BadTask::new(format_args!(
                "prover_id is not that of miner_id {miner}"
            )));
        }
        let output = self.c1out.get();
        let seal: RegisteredSealProof = read_up_to_field(output.as_bytes(), "registered_proof")?;
        requests::porep(seal as u64, miner, self.sector_id, Phase1Text::Json(output))
    }
}

#[derive(Deserialize)]
struct SnapProve {
    registered_proof: RegisteredUpdateProof,
    /// The misspelling is the protocol's.
    #[serde(rename = "vannilla_proofs")]
    vanilla_proofs: PartitionProofs<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
}

impl SnapProve {
    fn into_request(self) -> Result<Request, BadTask> {
        let commitments = [self.comm_r_old, self.comm_r_new, self.comm_d_new];
        let update_type = self.registered_proof as u64;
        requests::snap(update_type, commitments, self.vanilla_proofs.0)
    }
}

/// One field of a JSON object. Nothing after the field is read.
fn read_up_to_field<'a, T: Deserialize<'a>>(object: &'a [u8], name: &str) -> Result<T, BadTask> {
    struct FieldVisitor<'f, 'a> {
        name: &'f str,
        found: &'f mut Option<&'a RawValue>,
    }

    impl<'a> Visitor<'a> for FieldVisitor<'_, 'a> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some(key) = map.next_key::<String>()? {
                if key == self.name {
                    *self.found = Some(map.next_value()?);
                    break;
                }
                map.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut value = None;
    // The parser would quote anything else whole. It also calls it an error that the visitor leaves the
    // rest of the object unread.
    if object.trim_ascii_start().starts_with(b"{") {
        let found = &mut value;
        let _ = serde_json::Deserializer::from_slice(object)
            .deserialize_map(FieldVisitor { name, found });
    }
    let missing = || unreadable(format_args!("expected an object with the field `{name}`"));
    read(value.ok_or_else(missing)?.get().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_wherever_it_stands_and_whatever_follows() {
        for line in [
            &br#"{"id":7,"task":{}}"#[..],
            br#"{"task":{"id":1},"id":7}"#,
            br#" { "id" : 7, "task": {"c1o"#,
            b"\xef\xbb\xbf{\"id\":7,\"task\":\"\xff\"}\r",
        ] {
            assert_eq!(request_id(line), Some(7), "{}", line.escape_ascii());
        }
        for line in ["", "7", "[7]", "{}", r#"{"id":"7"}"#, r#"{"id":-7}"#] {
            assert_eq!(request_id(line.as_bytes()), None, "{line}");
        }
    }
}
