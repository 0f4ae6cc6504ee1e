//! Chooses the GPU architectures that kernels are compiled for. The build script and `xtask` share
//! this file, whose tests run with `xtask`'s.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// The compute capabilities that a release has native code for: 75 is sm_75.
const RELEASE: [u32; 6] = [75, 80, 86, 89, 90, 120];

/// The virtual architectures that the kernels have code paths for. Turing lacks `cp.async` and the
/// wide `mma`, and every later card shares Ampere's path, so two translations to PTX serve all.
const TURING: u32 = 75;
const AMPERE: u32 = 80;

/// The cards to compile for, and the PTX that their code is made from.
#[derive(Debug)]
pub struct Architectures {
    /// The real architectures, of which there is at least one.
    pub native: BTreeSet<u32>,
    /// The virtual architecture of all cards but Turing.
    later_ptx: u32,
}

impl Architectures {
    /// Follows `CUZK_CUDA_ARCH` and `CUZK_CUDA_PTX`, whose values `setting` gives. Without them,
    /// takes those of a release that this `nvcc` knows.
    pub fn choose(nvcc: &Path, setting: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let listed = Command::new(nvcc)
            .arg("--list-gpu-code")
            .output()
            .map_err(|error| format!("cannot run {nvcc:?}: {error}; name your nvcc in NVCC"))?;
        let known: Vec<u32> = String::from_utf8_lossy(&listed.stdout)
            .lines()
            .filter_map(number)
            .collect();
        let setting = |name| setting(name).filter(|value| !value.is_empty());
        Self::among(
            &known,
            setting("CUZK_CUDA_ARCH").as_deref(),
            setting("CUZK_CUDA_PTX").as_deref(),
        )
    }

    fn among(known: &[u32], chosen: Option<&str>, ptx: Option<&str>) -> Result<Self, String> {
        let usable: Vec<u32> = known.iter().copied().filter(|&sm| sm >= TURING).collect();
        if !usable.contains(&AMPERE) {
            return Err(format!("nvcc does not know sm_{AMPERE}; use CUDA 12 or 13"));
        }
        let parse = |name| {
            number(name).filter(|sm| usable.contains(sm)).ok_or(format!(
                "CUZK_CUDA_ARCH names {name:?}, but with this nvcc it can name only {usable:?}"
            ))
        };
        let native = match chosen {
            Some(list) => list.split(',').map(parse).collect::<Result<_, _>>()?,
            None => RELEASE
                .into_iter()
                .filter(|sm| usable.contains(sm))
                .collect(),
        };
        let later_ptx = match ptx {
            Some(name) => number(name)
                .filter(|ptx| [TURING, AMPERE].contains(ptx))
                .ok_or(format!(
                    "CUZK_CUDA_PTX is {name:?}, but it can only be {TURING} or {AMPERE}"
                ))?,
            None => AMPERE,
        };
        Ok(Self { native, later_ptx })
    }

    /// The flags that make nvcc compile for these cards, and keep the newest PTX for later ones.
    pub fn flags(&self) -> Vec<String> {
        let ptx_of = |sm: u32| if sm < AMPERE { TURING } else { self.later_ptx };
        let flag = |ptx, code| format!("--generate-code=arch=compute_{ptx},code={code}");
        let native = self
            .native
            .iter()
            .map(|&sm| flag(ptx_of(sm), format!("sm_{sm}")));
        let kept = self.native.last().map(|&sm| ptx_of(sm));
        native
            .chain(kept.map(|ptx| flag(ptx, format!("compute_{ptx}"))))
            .collect()
    }
}

/// Reads "90", "sm_90" or "compute_90".
fn number(name: &str) -> Option<u32> {
    let digits = name.trim().trim_start_matches("sm_");
    digits.trim_start_matches("compute_").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CUDA_12_4: [u32; 8] = [50, 61, 70, 75, 80, 86, 89, 90];
    const CUDA_13: [u32; 7] = [75, 80, 86, 89, 90, 100, 120];

    fn targets(chosen: &str, ptx: Option<&str>) -> Vec<String> {
        let architectures = Architectures::among(&CUDA_13, Some(chosen), ptx).unwrap();
        let flags = architectures.flags().into_iter();
        flags
            .map(|flag| flag.replace("--generate-code=arch=", ""))
            .collect()
    }

    #[test]
    fn a_release_takes_the_architectures_that_nvcc_knows() {
        let native = |known| Architectures::among(known, None, None).unwrap().native;
        assert_eq!(native(&CUDA_12_4), [75, 80, 86, 89, 90].into());
        assert_eq!(native(&CUDA_13), [75, 80, 86, 89, 90, 120].into());
    }

    #[test]
    fn turing_has_its_own_ptx_and_the_newest_is_kept() {
        assert_eq!(
            targets("sm_120, 75", None),
            [
                "compute_75,code=sm_75",
                "compute_80,code=sm_120",
                "compute_80,code=compute_80"
            ]
        );
    }

    #[test]
    fn turings_path_can_be_compiled_for_a_later_card() {
        assert_eq!(
            targets("90", Some("75")),
            ["compute_75,code=sm_90", "compute_75,code=compute_75"]
        );
    }

    #[test]
    fn a_choice_that_cannot_be_built_is_refused_with_those_that_can() {
        for chosen in ["120", "70", "90,", "hopper"] {
            let refusal = Architectures::among(&CUDA_12_4, Some(chosen), None).unwrap_err();
            assert!(refusal.ends_with("[75, 80, 86, 89, 90]"), "{refusal}");
        }
        let refusal = Architectures::among(&CUDA_13, None, Some("90")).unwrap_err();
        assert!(refusal.ends_with("75 or 80"), "{refusal}");
        let refusal = Architectures::among(&[], None, None).unwrap_err();
        assert!(refusal.ends_with("use CUDA 12 or 13"), "{refusal}");
    }
}
