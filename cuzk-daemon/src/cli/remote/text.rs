//! Shows what a daemon reports as text, and nothing more.

/// Joins lines that come from the daemon and its clients, which must not control the terminal.
pub fn printable(lines: &[String]) -> String {
    let lines = lines
        .iter()
        .map(|line| line.replace(char::is_control, "\u{fffd}"));
    lines.collect::<Vec<_>>().join("\n")
}
