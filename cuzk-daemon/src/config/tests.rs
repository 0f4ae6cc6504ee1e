use bytesize::ByteSize;

use std::time::Duration;

use cuzk_core::DeviceChoice;

use super::*;

const EXAMPLE: &str = include_str!("../../cuzk.example.toml");

fn parse(text: &str) -> Result<Settings, String> {
    file::parse(text, "f")
}

#[test]
fn the_example_loads_and_shows_every_key_with_its_default() {
    let as_shipped = parse(EXAMPLE).unwrap();
    assert!(as_shipped.warnings.is_empty() && as_shipped.preload.is_none());
    let is_setting = |line: &&str| line.starts_with(|c: char| c.is_ascii_lowercase());
    let lines = EXAMPLE
        .lines()
        .map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line));
    let lines: Vec<_> = lines.collect();
    assert_eq!(
        lines.iter().copied().filter(is_setting).count(),
        keys::KEYS.len()
    );
    let mut uncommented = parse(&lines.join("\n")).unwrap();
    assert!(std::mem::take(&mut uncommented.tls).listen.is_some());
    assert_eq!(format!("{uncommented:?}"), format!("{as_shipped:?}"));
}

#[test]
fn the_predecessors_file_is_accepted_with_one_warning_for_each_idle_key() {
    let settings = parse(
        r#"
        [daemon]
        listen = "0.0.0.0:9820"
        status_listen = ""
        [memory]
        total_budget = "auto"
        safety_margin = "5GiB"
        eviction_min_idle = "300"
        pinned_budget = "50GiB"
        working_memory_budget = "80GiB"
        [gpus]
        devices = [0, 2]
        gpu_threads = 32
        gpu_workers_per_device = 3
        [scheduler]
        max_batch_size = 1
        max_batch_wait_ms = 10000
        sort_by_type = true
        [synthesis]
        threads = 0
        partition_workers = 12
        [pipeline]
        enabled = true
        synthesis_lookahead = 1
        synthesis_concurrency = 1
        max_parallel_synthesis = 18
        slot_size = 0
        max_gpu_queue_depth = 0
        [srs]
        param_cache = "/data/zk/params"
        preload = ["porep-32g"]
        [logging]
        level = "info"
        "#,
    )
    .unwrap();
    assert_eq!(settings.warnings.len(), keys::IGNORED.len());
    assert_eq!(
        settings.warnings[0],
        "f, line 7: memory.safety_margin has no meaning here, and is ignored"
    );
    assert_eq!(settings.devices, [0, 2].map(DeviceChoice::Cuda));
    assert_eq!((settings.workers, settings.contention.g2_threads), (3, 32));
    assert_eq!(
        (settings.key_idle.as_secs(), settings.status_listen),
        (300, None)
    );
}

#[test]
fn sizes_and_durations_read_as_people_type_them() {
    for (text, bytes) in [
        ("'64GiB'", 64 << 30),
        ("'64 GB'", 64_000_000_000),
        ("'1.5TiB'", 3 << 39),
        ("' 512mib '", 512 << 20),
        ("'2097152'", 2 << 20),
        ("2097152", 2 << 20),
    ] {
        let settings = parse(&format!("memory.total_budget = {text}")).unwrap();
        assert_eq!(settings.memory.host_memory, Some(ByteSize(bytes)), "{text}");
    }
    for text in ["'90s'", "'90'", "90", "'1m 30s'", "'1.5m'", "'90 seconds'"] {
        let settings = parse(&format!("memory = {{ eviction_min_idle = {text} }}")).unwrap();
        assert_eq!(settings.key_idle, Duration::from_secs(90), "{text}");
    }
}

#[test]
fn mistakes_get_their_line_and_the_nearest_valid_name() {
    for (text, expected) in [
        (
            "[memory]\n\ntotal_budgit = 1",
            "line 3: unknown key \"memory.total_budgit\"; the nearest is memory.total_budget",
        ),
        ("[gpus]\nthreads = 1", "the nearest is synthesis.threads"),
        ("preload = []", "the nearest is srs.preload"),
        (
            "\n[deamon]",
            "line 2: \"deamon\" is not a section; the nearest is [daemon]",
        ),
        (
            "[memory]\ntotal_budget = '64 GiG'",
            "line 2: bad value for memory.total_budget: expected a size",
        ),
        ("memory.total_budget = 64", "expected a size"),
        ("memory.total_budget = '-1GiB'", "expected a size"),
        (
            "memory.eviction_min_idle = '5 mins ago'",
            "expected a duration",
        ),
        ("memory.device_reserve = 12", "expected a size from 1 MiB"),
        ("srs.derive = ['snap-32']", "the nearest is \"snap-32g\""),
        ("limits.stall = 1e30", "expected a duration"),
        (
            "srs.preload = ['porep-32gb']",
            "the nearest is \"porep-32g\"",
        ),
        ("logging.level = 'inof'", "the nearest is \"info\""),
        (
            "logging.format = 'jsno'",
            "the nearest valid value is \"json\"",
        ),
        (
            "daemon.allow_from = ['10.0.0.0/33']",
            "neither an address nor a network",
        ),
        ("gpus.gpu_workers_per_device = 0", "from 1 to 64"),
        ("[daemon.listen]", "not a table"),
        ("daemon.listen = []", "at least one address"),
        (
            "srs.preload = ['window-32g']",
            "the nearest is \"wpost-32g\"",
        ),
        ("srs.param_cache = '~/params'", "write the whole path"),
        (
            "srs.derived_cache = '$HOME/derived'",
            "write the whole path",
        ),
        (
            "daemon.state_directory = '/var/${USER}'",
            "write the whole path",
        ),
        (
            "daemon.listen = 'unix://~/cuzk.sock'",
            "write the whole path",
        ),
        ("\n[tls]\nkey = 'k'", "line 2: [tls] needs"),
        ("\n\n[daemon", "line 3: this is not TOML"),
        ("# a\r[daemon]", "not TOML: a character is out of place"),
        ("daemon.\"a\\nb\" = 1", "\"daemon.a\\nb\""),
    ] {
        let error = parse(text).unwrap_err();
        assert!(
            error.starts_with("f, line ") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn the_environment_beats_the_file() {
    let mut settings = parse("gpus.gpu_threads = 4\nlogging.level = 'warn'").unwrap();
    let with = |threads: &'static str| {
        move |name: &str| match name {
            "RUST_LOG" => Some("debug".into()),
            "CUZK_GPU_THREADS" => Some(threads.into()),
            "CUZK_DISABLE_PCE" => Some("1".into()),
            _ => None,
        }
    };
    settings.apply_environment(with("32")).unwrap();
    assert_eq!(
        (&*settings.log_filter, settings.contention.g2_threads),
        ("debug", 32)
    );
    assert_eq!(
        settings.warnings,
        ["CUZK_DISABLE_PCE has no meaning here, and is ignored"]
    );
    let error = settings
        .apply_environment(with("many"))
        .unwrap_err()
        .to_string();
    assert_eq!(
        error,
        "CUZK_GPU_THREADS=\"many\": expected a number of threads"
    );
}

#[test]
fn the_lines_that_the_manual_gives_to_paste_load() {
    for page in [
        include_str!("../../../docs/gpus.md"),
        include_str!("../../../docs/operating.md"),
    ] {
        let blocks: Vec<_> = page.split("```toml\n").skip(1).collect();
        assert!(!blocks.is_empty());
        for block in blocks {
            let settings = parse(block.split("```").next().unwrap()).unwrap();
            assert!(settings.warnings.is_empty());
        }
    }
}

#[test]
fn a_character_that_only_looks_right_is_named() {
    for (text, cause) in [
        ("srs.preload =\u{a0}[]", "U+00A0"),
        ("logging.level = \u{201c}info\u{201d}", "U+201C"),
        ("[srs]\rpreload = []\r", "carriage returns"),
    ] {
        let message = parse(text).err().unwrap();
        assert!(message.contains(cause), "{message}");
    }
}
