//! The log's line for each request that has ended.

use cuzk_client::history::Record;

/// Tells in one line all that the history has of a request. Texts are passed as they are, since both
/// formats quote and escape them.
pub fn log_outcome(record: &Record) {
    let devices: Vec<_> = record.devices.iter().map(usize::to_string).collect();
    let cause = record.cause.as_deref();
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                job = record.job.as_deref(),
                request_id = record.request_id,
                circuit = record.circuit.as_deref(),
                miner = record.miner,
                sector = record.sector,
                caller = record.caller,
                received = record.received,
                queue_wait_ms = record.queue_wait_ms,
                srs_load_ms = record.srs_load_ms,
                total_ms = record.total_ms,
                devices = devices.join(","),
                outcome = %record.outcome,
                late = record.late,
                cause,
                "{}",
                record.outcome
            )
        };
    }
    match record.went_wrong() {
        true => log!(warn),
        false => log!(info),
    }
}
