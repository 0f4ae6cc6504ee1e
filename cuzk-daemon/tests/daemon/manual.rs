//! The program has every command, flag, setting, route and metric that the manual shows.
//! `cargo xtask manual` runs the manual's examples.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::{cuzk, sample, Daemon, SLOW};

fn page(name: &str) -> String {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    fs::read_to_string(docs.join(name)).unwrap()
}

/// What a text shows as code: its spans, and the lines of its blocks.
fn code(text: &str) -> Vec<&str> {
    let parts = text.split("```").zip([false, true].into_iter().cycle());
    let snippets = parts.flat_map(|(part, is_block)| match is_block {
        true => Vec::from_iter(part.lines()),
        false => part.split('`').skip(1).step_by(2).collect(),
    });
    snippets.collect()
}

/// The code in the first column of a page's tables.
fn first_column(page: &str) -> Vec<&str> {
    let cells = page
        .lines()
        .filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    cells.flat_map(code).collect()
}

fn assert_has_flags(command: &[&str], shown: &str) {
    let help = cuzk().args(command).arg("--help").output().unwrap();
    assert!(help.status.success(), "`{shown}`: {help:?}");
    let help = String::from_utf8(help.stdout).unwrap();
    let flags = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        BTreeSet::from_iter(
            words
                .filter(|word| word.starts_with("--"))
                .map(String::from),
        )
    };
    let declarations = help
        .lines()
        .filter(|line| line.trim_start().starts_with('-'));
    let declared = flags(&declarations.collect::<String>());
    assert!(flags(shown).is_subset(&declared), "`{shown}`: {declared:?}");
}

#[test]
fn every_command_and_flag_exists() {
    let pages =
        "command-line curio gpus keys lotus moving-from-curio operating post provider venus";
    let pages = Vec::from_iter(pages.split(' ').map(|name| page(&format!("{name}.md"))));
    let mut commands = BTreeSet::new();
    for line in pages.iter().flat_map(|page| code(page)) {
        let Some(shown) = line
            .trim_start_matches("$ ")
            .trim_start_matches("sudo ")
            .strip_prefix("cuzk ")
        else {
            continue;
        };
        let mut words = shown
            .split(' ')
            .take_while(|word| word.starts_with(char::is_lowercase));
        let mut command = Vec::from_iter(words.next());
        command.extend(words.next().filter(|_| command == ["params"]));
        // A line like `cuzk history 1` begins a format, and is no command.
        if shown != format!("{} 1", command.join(" ")) {
            assert_has_flags(&command, shown);
            commands.insert(command);
        }
    }
    assert!(commands.len() >= 19, "{commands:?}");
    assert_has_flags(&["prove"], &first_column(&pages[0]).join(" "));
    for adapter in ["lotus-worker", "processor"] {
        assert_has_flags(&[adapter], &first_column(&page("post.md")).join(" "));
    }
}

/// TOML allows a table's heading only once, and every miner's configuration has this one.
#[test]
fn the_lines_for_the_miners_configuration_do_not_repeat_its_heading() {
    let page = page("lotus.md");
    assert!(page.contains("under the existing `[Storage]`") && !page.contains("\n[Storage]"));
}

#[test]
fn the_settings_are_those_of_the_example_which_has_every_key() {
    let mut section = "";
    let mut of_example = BTreeSet::new();
    for line in include_str!("../../cuzk.example.toml").lines() {
        section = line
            .strip_prefix('[')
            .map_or(section, |name| name.trim_end_matches(']'));
        let key = line.trim_start_matches('#').split(" = ").next().unwrap();
        if line.contains(" = ") && !key.contains(' ') {
            of_example.insert(format!("{section}.{key}"));
        }
    }
    let page = page("configuration.md");
    let shown = first_column(&page)
        .into_iter()
        .filter(|name| name.contains('.'));
    assert_eq!(BTreeSet::from_iter(shown.map(String::from)), of_example);
}

#[tokio::test]
async fn every_route_and_metric_is_served() {
    let request = sample("wpost-2k", 1);
    let daemon =
        Daemon::start(&["srs.derive = ['wpost-2k']", "srs.derived_cache = 'derived'"]).await;
    assert!(daemon.proves(&request).await);
    daemon
        .when(|now| !now.key_files.is_empty() && !now.derivations.is_empty())
        .await;
    let page = page("operating.md");
    let (_, watching) = page.split_once("## Watching").unwrap();
    let routes = first_column(watching)
        .into_iter()
        .filter(|path| path.starts_with('/'));
    assert_eq!(
        routes
            .inspect(|path| assert!(daemon.get(path).contains(" 200 "), "{path}"))
            .count(),
        6
    );

    let of_curios_cuzk =
        "cuzk_proofs_completed_total cuzk_proofs_failed_total cuzk_uptime_seconds \
                          cuzk_queue_depth cuzk_running_jobs cuzk_gpu_workers";
    let shown = Vec::from_iter(
        code(&page)
            .into_iter()
            .filter(|name| name.starts_with("cuzk_")),
    );
    assert!(shown.len() > 20);
    let metrics = daemon.get("/metrics");
    for name in shown.into_iter().chain(of_curios_cuzk.split_whitespace()) {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }
}

#[tokio::test]
async fn the_status_has_the_fields_of_curios_cuzk() {
    let request = sample("snap-2k", 1);
    let daemon = Daemon::start(&[SLOW]).await;
    daemon.submit(&request).await;
    daemon.when(|now| !now.keys.is_empty()).await;
    let reply = daemon.get("/status");
    let status: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    for (object, fields) in [
        ("", "uptime_secs allocations/pce"),
        ("/memory", "total_bytes used_bytes available_bytes"),
        ("/synthesis", "max_concurrent active"),
        (
            "/pipelines/0",
            "job_id proof_kind started_secs_ago total_partitions partitions_done",
        ),
        ("/pipelines/0/partitions/0", "index state synth_ms gpu_ms"),
        (
            "/gpu_workers/0",
            "worker_id gpu_ordinal state current_job current_partition busy_secs",
        ),
        (
            "/allocations/srs/0",
            "circuit_id bytes last_used_secs_ago evictable",
        ),
        (
            "/counters",
            "total_completed total_failed completed_by_kind failed_by_kind queue_depth",
        ),
        (
            "/buffers",
            "synth_in_flight provers_in_flight aux_in_flight shells_in_flight pending_handles",
        ),
    ] {
        for path in fields.split(' ').map(|field| format!("{object}/{field}")) {
            assert!(status.pointer(&path).is_some(), "{path}: {status}");
        }
    }
}
