//! `cuzk preload` and `cuzk evict`.

use bytesize::ByteSize;
use cuzk_client::wire::{EvictSrsRequest, PreloadSrsRequest};
use cuzk_client::{Client, ClientError};
use cuzk_core::filecoin::CircuitId;
use serde_json::{json, Value};

use super::text::printable;
use crate::cli::report::Report;
use crate::failure::Failure;

pub async fn preload(client: &Client, circuits: &[CircuitId]) -> Report {
    for_each(circuits, async |circuit_id| {
        let call = PreloadSrsRequest { circuit_id };
        let reply = client.engine().preload_srs(call).await;
        let reply = reply.map_err(|status| client.error(status))?.into_inner();
        let text = match reply.already_loaded {
            true => "was already loaded".into(),
            false => format!("loaded in {:.1} s", reply.load_time_ms as f64 / 1e3),
        };
        let json = json!({
            "already_loaded": reply.already_loaded,
            "load_time_ms": reply.load_time_ms,
        });
        Ok((text, json))
    })
    .await
}

pub async fn evict(client: &Client, circuits: &[CircuitId]) -> Report {
    for_each(circuits, async |circuit_id| {
        let call = EvictSrsRequest {
            circuit_id: circuit_id.clone(),
        };
        let reply = client.engine().evict_srs(call).await;
        let reply = reply.map_err(|status| client.error(status))?.into_inner();
        let keys = client.snapshot().await?.keys;
        let still_loaded = keys.iter().any(|key| key.circuit == circuit_id);
        let text = match (reply.was_loaded, still_loaded) {
            (_, true) => "is in use, and stays until its room is needed".into(),
            (true, _) => format!("unloaded, which freed {}", ByteSize(reply.freed_bytes)),
            (false, _) => "was not loaded".into(),
        };
        let json = json!({
            "was_loaded": reply.was_loaded,
            "still_loaded": still_loaded,
            "freed_bytes": reply.freed_bytes,
        });
        Ok((text, json))
    })
    .await
}

/// Reports on each circuit. A failure does not keep the later ones from being tried.
async fn for_each(
    circuits: &[CircuitId],
    call: impl AsyncFn(String) -> Result<(String, Value), ClientError>,
) -> Report {
    let mut lines = Vec::new();
    let mut entries = Vec::new();
    let mut problems = Vec::new();
    for circuit in circuits {
        let mut entry = match call(circuit.to_string()).await {
            Ok((text, entry)) => {
                lines.push(format!("{circuit} {text}"));
                entry
            }
            Err(error) => {
                problems.push(format!("{circuit}: {error}"));
                json!({ "error": error.to_string() })
            }
        };
        entry["circuit"] = circuit.to_string().into();
        entries.push(entry);
    }
    Report {
        text: printable(&lines),
        json: json!({ "circuits": entries }),
        failure: (!problems.is_empty()).then(|| Failure::Other(problems.join("; "))),
    }
}
