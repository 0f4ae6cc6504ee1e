//! The daemon's two outputs: its log on standard output, and the timeline on standard error.

use cuzk_client::history::{Outcome, Record};
use tracing_appender::non_blocking::NonBlocking;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload, EnvFilter, Registry};

use crate::settings::Settings;

/// Changes which lines the log has.
pub struct LogFilter(reload::Handle<EnvFilter, Registry>);

impl LogFilter {
    pub fn set(&self, filter: &str) {
        let _ = self.0.reload(EnvFilter::builder().parse_lossy(filter));
    }
}

pub fn start_log(settings: &Settings, writer: NonBlocking) -> LogFilter {
    let filter = EnvFilter::builder().parse_lossy(&settings.log_filter);
    let (filter, handle) = reload::Layer::new(filter);
    let registry = tracing_subscriber::registry().with(filter);
    let lines = fmt::layer().with_target(false).with_writer(writer);
    let _ = match settings.json_logs {
        true => registry.with(lines.json().flatten_event(true)).try_init(),
        false => registry.with(lines).try_init(),
    };
    LogFilter(handle)
}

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
                error = cause.filter(|_| record.outcome == Outcome::Failed),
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
