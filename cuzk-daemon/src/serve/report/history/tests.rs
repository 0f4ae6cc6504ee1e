use std::fs;

use super::*;

fn record(kind: &str, outcome: Outcome, request_id: &str) -> Record {
    Record {
        kind: Some(kind.into()),
        request_id: request_id.into(),
        outcome,
        ..Record::default()
    }
}

#[test]
fn a_flood_stays_within_the_bounds_and_leaves_the_failed_post() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/history");
    let history = History::open(Some(&path));
    history.add(&mut record("winning-post", Outcome::Failed, "last night"));
    for _ in 0..1500 {
        history.add(&mut record("porep-c2", Outcome::Completed, ""));
        history.add(&mut Record {
            cause: Some("x".repeat(5000)),
            ..record("porep-c2", Outcome::Refused, "")
        });
    }
    history.close();

    let all = history.all();
    let count = |outcome| all.iter().filter(|kept| kept.outcome == outcome).count();
    assert_eq!(count(Outcome::Completed), CATEGORY_RECORDS);
    assert!((300..CATEGORY_BYTES / MAX_CAUSE_CHARS).contains(&count(Outcome::Refused)));
    assert_eq!(history.summary(1).recent[0].request_id, "last night");
    assert!(path.metadata().unwrap().len() < 2 << 20);
    assert_eq!(History::open(Some(&path)).all(), all);
}

/// The format must stay readable, so this is a file as it was first written.
const VERSION_1: &str = concat!(
    "cuzk history 1\n",
    r#"cf3baa70 {"number":7,"request_id":"first","kind":"window-post","outcome":"running"}"#,
    "\n",
    r#"1f5b19c4 {"number":8,"request_id":"second","miner":1000,"outcome":"refused","cause":"full"}"#,
    "\n",
    r#"d4207ade {"number":7,"request_id":"first","kind":"window-post","outcome":"completed"}"#,
    "\n",
);

#[test]
fn a_damaged_or_torn_line_costs_only_its_own_record() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history");
    let read = |text: &str| {
        fs::write(&path, text).unwrap();
        let history = History::open(Some(&path));
        history.add(&mut record("porep-c2", Outcome::Failed, "new"));
        history.close();
        let all = history.all().into_iter();
        let told = all.map(|kept| format!("{} {} {}", kept.number, kept.request_id, kept.outcome));
        told.collect::<Vec<_>>().join(", ")
    };
    assert_eq!(
        read(VERSION_1),
        "7 first completed, 8 second refused, 9 new failed"
    );
    assert_eq!(
        read(&VERSION_1.replace("1000", "1001")),
        "7 first completed, 8 new failed"
    );
    assert_eq!(
        read(&VERSION_1[..VERSION_1.len() - 5]),
        "7 first running, 8 second refused, 9 new failed"
    );

    let later = VERSION_1.replace("history 1", "history 2");
    assert_eq!(read(&later), "1 new failed");
    assert_eq!(fs::read_to_string(&path).unwrap(), later);
}

#[test]
fn what_a_killed_daemon_was_writing_is_gone_after_the_next_start() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history");
    fs::write(&path, VERSION_1).unwrap();
    fs::write(path.with_extension("partial"), VERSION_1.repeat(9)).unwrap();
    History::open(Some(&path)).close();
    assert!(!path.with_extension("partial").exists());
    assert_eq!(fs::read_to_string(&path).unwrap().lines().count(), 3);
}

#[test]
fn a_daemon_that_starts_while_the_last_one_drains_lists_only_the_jobs_that_were_lost() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history");
    let draining = History::open(Some(&path));
    let mut finishing = record("window-post", Outcome::Running, "finishing");
    draining.add(&mut finishing);
    draining.add(&mut record("window-post", Outcome::Running, "lost"));
    while !fs::read_to_string(&path).is_ok_and(|text| text.contains("lost")) {
        std::thread::yield_now();
    }

    let next = History::open(Some(&path));
    assert_eq!(next.running(), []);
    next.add(&mut record("window-post", Outcome::Completed, "new"));
    finishing.outcome = Outcome::Completed;
    draining.add(&mut finishing);
    draining.close();
    next.close();
    let all = History::open(Some(&path)).all().into_iter();
    let told = Vec::from_iter(all.map(|kept| format!("{} {}", kept.request_id, kept.outcome)));
    assert_eq!(
        told,
        ["finishing completed", "lost failed", "new completed"]
    );
}
