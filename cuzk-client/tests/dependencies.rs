//! A service that only calls a daemon must not have to compile the engine or its kernels.

use std::collections::BTreeSet;
use std::process::Command;

#[test]
fn the_client_does_not_depend_on_the_engine() {
    let tree = Command::new(env!("CARGO"))
        .args("tree -p cuzk-client --all-features -e no-dev --prefix none --frozen".split(' '))
        .output()
        .unwrap();
    assert!(tree.status.success(), "{tree:?}");
    let tree = String::from_utf8(tree.stdout).unwrap();
    let names = tree.lines().filter_map(|line| line.split(' ').next());
    let ours = BTreeSet::from_iter(names.filter(|name| name.starts_with("cuzk")));
    assert_eq!(ours, ["cuzk-client", "cuzk-filecoin", "cuzk-synth"].into());
}
