//! A set of one-line statements about the programs' interface.

use std::collections::BTreeSet;

use serde_json::Value;

#[derive(Default)]
pub struct Facts(BTreeSet<String>);

impl Facts {
    pub fn add(&mut self, fact: String) {
        self.0.insert(fact);
    }

    /// Adds the path and type of each field. A null has no type, so any type keeps its promise.
    pub fn add_json(&mut self, source: &str, value: &Value) {
        self.add_fields(format!("json {source}: "), value);
    }

    fn add_fields(&mut self, path: String, value: &Value) {
        let kind = match value {
            Value::Null => "",
            Value::Bool(_) => " boolean",
            Value::Number(number) if number.is_f64() => " float",
            Value::Number(_) => " integer",
            Value::String(_) => " string",
            Value::Array(items) => {
                for item in items {
                    self.add_fields(format!("{path}[]"), item);
                }
                " array"
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.add_fields(format!("{path}.{name}"), field);
                }
                return;
            }
        };
        self.add(path + kind);
    }

    /// Removes the facts that end like this.
    pub fn forget(&mut self, ending: &str) {
        self.0.retain(|fact| !fact.ends_with(ending));
    }

    /// Whether a fact is `line`, or goes on from it with further words.
    fn implies(&self, line: &str) -> bool {
        let continued = format!("{line} ");
        self.0.contains(line) || self.0.iter().any(|fact| fact.starts_with(&continued))
    }

    /// The lines of `listing` that were not observed.
    pub fn missing<'a>(&self, listing: &'a str) -> Vec<&'a str> {
        listing.lines().filter(|line| !self.implies(line)).collect()
    }

    pub fn listing(&self) -> String {
        self.0.iter().map(|fact| format!("{fact}\n")).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn facts(value: Value) -> Facts {
        let mut facts = Facts::default();
        facts.add_json("report", &value);
        facts
    }

    #[test]
    fn fields_may_be_added_but_not_removed_renamed_or_retyped() {
        let released = facts(json!({ "keys": [{ "bytes": 1, "fault": null }] })).listing();
        let missing = |key| facts(json!({ "keys": [key] })).missing(&released);

        assert!(missing(json!({ "bytes": 2, "fault": "lost", "new": true })).is_empty());
        assert_eq!(
            missing(json!({ "bytes": 1 })),
            ["json report: .keys[].fault"]
        );
        assert_eq!(
            missing(json!({ "bytes": 1, "faults": null })),
            ["json report: .keys[].fault"]
        );
        assert_eq!(
            missing(json!({ "bytes": 1.5, "fault": null })),
            ["json report: .keys[].bytes integer"]
        );
    }
}
