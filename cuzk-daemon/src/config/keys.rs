//! Every key of the configuration file.

use toml_edit::Value;

use super::values::*;
use super::{log_filter, Settings};

pub struct SettingKey {
    pub name: &'static str,
    pub set: fn(&mut Settings, &Value) -> Parsed<()>,
    /// Whether two settings have the same value for this key.
    pub is_same: fn(&Settings, &Settings) -> bool,
    /// Gives the first settings the value that the second have.
    pub copy: fn(&mut Settings, &Settings),
}

macro_rules! keys {
    ($($name:literal => $($field:ident).+ = $parse:expr;)*) => {
        [$(SettingKey {
            name: $name,
            set: |settings, value| {
                let parse: fn(&Value) -> Parsed<_> = $parse;
                settings.$($field).+ = parse(value)?;
                Ok(())
            },
            is_same: |one, other| one.$($field).+ == other.$($field).+,
            copy: |to, from| to.$($field).+.clone_from(&from.$($field).+),
        }),*]
    };
}

pub const KEYS: &[SettingKey] = &keys! {
    "daemon.listen" => listen = addresses;
    "daemon.status_listen" => status_listen = address_or_off;
    "daemon.status_hosts" => status_hosts = |v| list(v, host_name);
    "daemon.allow_from" => allow_from = |v| list_or_auto(v, network);
    "daemon.state_directory" => state_directory = path;
    "limits.queued_jobs" => limits.queued_jobs = |v| count(v, 1..=100_000);
    "limits.queued_bytes" => limits.queued_bytes = |v| Ok(size(v)?.0);
    "limits.connections" => limits.connections = |v| count(v, 1..=100_000);
    "limits.stall" => limits.stall = |v| match duration(v)? {
        time if time.is_zero() => Err("expected more than zero".into()),
        time => Ok(time),
    };
    "limits.keep_results" => limits.keep_results = duration;
    "limits.kept_results" => limits.kept_results = |v| count(v, 0..=1_000_000);
    "srs.param_cache" => params = path;
    "srs.preload" => preload = |v| list_or_auto(v, circuit);
    "srs.derived_cache" => derived = path;
    "srs.derive" => derive = |v| list_or_auto(v, circuit);
    "srs.insecure_params" => insecure_params = switch;
    "memory.total_budget" => memory.host_memory = size_or_auto;
    "memory.device_budget" => memory.device_memory = size_or_auto;
    "memory.device_reserve" => memory.device_reserve = size_zero_or_auto;
    "memory.eviction_min_idle" => key_idle = duration;
    "memory.reuse_buffers" => contention.reuse_buffers = switch;
    "memory.reaper" => contention.reaper = switch;
    "gpus.devices" => devices = |v| list(v, device);
    "gpus.gpu_workers_per_device" => workers = |v| count(v, 1..=64);
    "gpus.g2_on_cpu" => contention.g2_on_cpu = switch;
    "gpus.gpu_threads" => contention.g2_threads = |v| count(v, 0..=MOST_THREADS);
    "gpus.pin_gpu_threads" => contention.pin_g2_threads = switch;
    "gpus.yield_to_gpu_threads" => contention.yield_to_g2 = switch;
    "synthesis.threads" => threads = |v| count(v, 0..=MOST_THREADS);
    "logging.level" => log_filter = |v| log_filter::parse(text(v, "a level")?);
    "logging.format" => json_logs = |v| Ok(choice(v, &["text", "json", "pretty", "compact"])? == "json");
    "tls.listen" => tls.listen = address_or_off;
    "tls.certificate" => tls.certificate = path;
    "tls.key" => tls.key = path;
    "tls.client_ca" => tls.client_ca = path;
};

/// The keys of Curio's cuzk that have no meaning here.
pub const IGNORED: &[&str] = &[
    "memory.safety_margin",
    "memory.pinned_budget",
    "memory.working_memory_budget",
    "scheduler.max_batch_size",
    "scheduler.max_batch_wait_ms",
    "scheduler.sort_by_type",
    "synthesis.partition_workers",
    "pipeline.enabled",
    "pipeline.synthesis_lookahead",
    "pipeline.synthesis_concurrency",
    "pipeline.max_parallel_synthesis",
    "pipeline.slot_size",
    "pipeline.max_gpu_queue_depth",
];
