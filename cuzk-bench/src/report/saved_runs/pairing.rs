//! Which figures of different runs measure the same thing.

use std::collections::{HashMap, HashSet};

use cuzk_bench::table::Figure;

/// Figures of different runs with the same key belong in one row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FigureKey<'a> {
    pub name: &'a str,
    /// Where a run repeats the name, as a sweep does for each point: the heading that it follows.
    heading: Option<&'a str>,
    /// The figures with the same name and heading before it.
    earlier: usize,
}

/// The figures of one run with their keys.
pub struct KeyedFigures<'a>(Vec<(FigureKey<'a>, &'a Figure)>);

impl<'a> KeyedFigures<'a> {
    /// A heading is a figure that has indented ones below it, and whose name no run repeats.
    pub fn of_runs(runs: &[&'a [Figure]]) -> Vec<Self> {
        let mut repeated = HashSet::new();
        for figures in runs {
            let mut seen = HashSet::new();
            let names = figures.iter().map(|figure| &*figure.name);
            repeated.extend(names.filter(|&name| !seen.insert(name)));
        }
        let is_indented = |figure: &Figure| figure.name.starts_with(' ');
        let of_run = |figures: &&'a [Figure]| {
            let mut last_heading = None;
            let mut counts = HashMap::new();
            let with_key = |(position, figure): (usize, &'a Figure)| {
                let name = &*figure.name;
                let heading = last_heading.filter(|_| repeated.contains(name));
                let has_details = figures.get(position + 1).is_some_and(is_indented);
                if has_details && !is_indented(figure) && !repeated.contains(name) {
                    last_heading = Some(name);
                }
                let count = counts.entry((name, heading)).or_insert(0);
                let earlier = *count;
                *count += 1;
                (
                    FigureKey {
                        name,
                        heading,
                        earlier,
                    },
                    figure,
                )
            };
            Self(figures.iter().enumerate().map(with_key).collect())
        };
        runs.iter().map(of_run).collect()
    }

    pub fn get(&self, key: FigureKey<'_>) -> Option<&'a Figure> {
        let found = self.0.iter().find(|(own, _)| *own == key);
        found.map(|&(_, figure)| figure)
    }
}

/// Every key of these runs once, in the order in which they first appear.
pub fn all_keys<'a>(runs: &[KeyedFigures<'a>]) -> Vec<FigureKey<'a>> {
    let mut keys = Vec::new();
    for &(key, _) in runs.iter().flat_map(|run| &run.0) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::saved_runs::run;

    #[test]
    fn the_details_of_a_point_stay_with_it_when_another_run_has_more_points() {
        let both = run(&[
            ("concurrency 1", 1.0, "s"),
            ("  busy", 2.0, "%"),
            ("CPU time", 3.0, "s"),
            ("concurrency 5", 4.0, "s"),
            ("  busy", 5.0, "%"),
            ("CPU time", 6.0, "s"),
        ]);
        let last = run(&[
            ("concurrency 5", 7.0, "s"),
            ("  busy", 8.0, "%"),
            ("CPU time", 9.0, "s"),
        ]);
        let runs = KeyedFigures::of_runs(&[&both[0].figures, &last[0].figures]);
        let value = |key| runs[1].get(key).and_then(|figure| figure.value);
        let column: Vec<_> = all_keys(&runs).into_iter().map(value).collect();
        assert_eq!(column, [None, None, None, Some(7.0), Some(8.0), Some(9.0)]);
    }
}
