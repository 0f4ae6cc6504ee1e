//! The names of circuits as people type them, in a file or on the command line.

use cuzk_core::filecoin::{CircuitId, Kind};

/// What Lotus, Curio and their users call each kind.
const OTHER_NAMES: [(Kind, &[&str]); 4] = [
    (Kind::PoRep, &["c2", "commit", "seal"]),
    (Kind::Snap, &["snapdeals", "update"]),
    (Kind::WindowPoSt, &["window", "windowpost", "wdpost"]),
    (Kind::WinningPoSt, &["winningpost", "winpost"]),
];

/// The error names the circuit that was most likely meant.
pub fn circuit(text: &str) -> Result<CircuitId, String> {
    let typed = text.to_lowercase();
    let distance = |circuit: &CircuitId| {
        let name = circuit.to_string();
        let size = name.rsplit('-').next().unwrap_or_default();
        let others = OTHER_NAMES
            .iter()
            .filter(|(kind, _)| *kind == circuit.kind());
        let others =
            others.flat_map(|(_, names)| names.iter().map(|kind| format!("{kind}-{size}")));
        let spellings = others.chain([name.clone()]);
        spellings
            .map(|name| strsim::damerau_levenshtein(&typed, &name))
            .min()
    };
    text.parse().map_err(|_| {
        let nearest = CircuitId::all().min_by_key(distance);
        let nearest = nearest
            .map(|circuit| circuit.to_string())
            .unwrap_or_default();
        format!("{text:?} is not a circuit; the nearest is {nearest:?}")
    })
}

/// One circuit, or all four of a sector size.
#[derive(Clone, Debug)]
pub struct Circuits(Vec<CircuitId>);

impl Circuits {
    /// As for Lotus and Curio, `32GiB`, `32GB` and `32G` all mean 2^35 bytes.
    pub fn parse(text: &str) -> Result<Self, String> {
        if !text.starts_with(|c: char| c.is_ascii_digit()) {
            return circuit(text).map(|circuit| Self(vec![circuit]));
        }
        let size = text.to_lowercase().replace(' ', "");
        let size = size.trim_end_matches(['i', 'b']);
        let has_size = |circuit: &CircuitId| {
            circuit.to_string().ends_with(&format!("-{size}"))
                || circuit.sector_size().to_string() == size
        };
        let circuits = Vec::from_iter(CircuitId::all().filter(has_size));
        match circuits.is_empty() {
            true => Err(format!(
                "{text:?} is not a sector size; those are 2KiB, 8MiB, 512MiB, 32GiB and 64GiB"
            )),
            false => Ok(Self(circuits)),
        }
    }

    /// The circuits of all these arguments, in their order.
    pub fn join(arguments: &[Self]) -> Vec<CircuitId> {
        let mut circuits = Vec::new();
        for &circuit in arguments.iter().flat_map(|argument| &argument.0) {
            if !circuits.contains(&circuit) {
                circuits.push(circuit);
            }
        }
        circuits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_name_for_a_kind_leads_to_its_circuit() {
        for (typed, meant) in [
            ("window-32g", "wpost-32g"),
            ("WindowPoSt-64GiB", "wpost-64g"),
            ("winpost-32g", "winning-32g"),
            ("update-32g", "snap-32g"),
            ("porep-32gb", "porep-32g"),
        ] {
            let error = circuit(typed).unwrap_err();
            assert!(error.ends_with(&format!("{meant:?}")), "{error}");
        }
    }

    #[test]
    fn a_sector_size_means_its_four_circuits() {
        for size in ["32GiB", "32GB", "32g", "32 GiB", "34359738368"] {
            let Circuits(circuits) = Circuits::parse(size).unwrap();
            let names = Vec::from_iter(circuits.iter().map(CircuitId::to_string));
            assert_eq!(names, ["porep-32g", "snap-32g", "wpost-32g", "winning-32g"]);
        }
        assert!(Circuits::parse("2GiB")
            .unwrap_err()
            .contains("not a sector size"));
    }
}
