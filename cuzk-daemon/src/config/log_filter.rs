//! Which lines the log has: a level, `module=level` pairs, or both.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Directive;

use super::values::nearest;

pub const DEFAULT: &str = "info";
const LEVELS: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

/// Reads a setting or a flag. Modules that it does not name log at the default level.
pub fn parse(text: &str) -> Result<String, String> {
    over(DEFAULT, text)
}

/// Applies the value of `RUST_LOG`. Other programs read that too, so a bad one only gives a warning.
pub fn with_variable(configured: &str, variable: Option<String>) -> (String, Option<String>) {
    let text = variable.unwrap_or_default();
    match over(configured, &text) {
        Ok(filter) => (filter, None),
        Err(problem) => {
            let warning = format!("RUST_LOG={text:?} is ignored: {problem}");
            (configured.into(), Some(warning))
        }
    }
}

/// The filter of `text`, in which `base` goes on counting unless it has a level for all modules. A word
/// that is no level is refused, because it would be taken for a module and silence all others.
fn over(base: &str, text: &str) -> Result<String, String> {
    let parts = text.split(',').map(str::trim);
    let mut parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    for part in &parts {
        let level = part.rsplit('=').next().unwrap_or(part);
        if level.is_empty() || level.parse::<LevelFilter>().is_err() {
            let word = level.trim_matches(['"', '\'']).split([' ', '#']).next();
            let nearest = nearest(word.unwrap_or(level), LEVELS.iter());
            return Err(format!(
                "{level:?} is not a level; the nearest is {nearest:?}"
            ));
        }
        if part.parse::<Directive>().is_err() {
            return Err(format!("{part:?} is not like module=level"));
        }
    }
    if parts.iter().all(|part| part.contains('=')) {
        parts.insert(0, base);
    }
    Ok(parts.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_configured_level_stays_unless_the_variable_has_one() {
        let filter = |text: &str| with_variable("warn", Some(text.into()));
        assert_eq!(filter("debug, h2=info,"), ("debug,h2=info".into(), None));
        assert_eq!(
            filter("bellperson=debug"),
            ("warn,bellperson=debug".into(), None)
        );
        assert_eq!(filter(""), ("warn".into(), None));
        for (bad, meant) in [
            ("info # comment", "info"),
            ("warning", "warn"),
            ("\"info\"", "info"),
        ] {
            let (filter, warning) = filter(bad);
            assert_eq!(filter, "warn");
            assert!(warning
                .unwrap()
                .ends_with(&format!("the nearest is {meant:?}")));
        }
        assert_eq!(parse("h2=debug").unwrap(), "info,h2=debug");
    }
}
