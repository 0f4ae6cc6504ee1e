//! What the competing kernels take on a GPU, and which of them its plans choose.

use cuzk_core::{BaseForm, DeviceLimits, Timing};
use serde_json::json;

use super::findings::{Findings, Level};

/// How a key in this form has its points added.
pub fn sums_of(form: BaseForm) -> &'static str {
    match form {
        BaseForm::Weierstrass => "affine sums",
        BaseForm::Hessian => "Hessian sums",
    }
}

pub fn report(findings: &mut Findings, device: &str, limits: DeviceLimits) {
    let Timing {
        memory_bytes_per_second,
        seconds,
    } = limits.timing();
    let is_timed = limits.slowdowns.is_some();
    let tensor_seconds = limits
        .has_tensor_convolutions()
        .then_some(seconds.tensor_ntts);
    let figures = [
        ("device", json!(device)),
        ("is_timed", json!(is_timed)),
        ("memory_bytes_per_second", json!(memory_bytes_per_second)),
        ("affine_msm_seconds", json!(seconds.affine)),
        ("hessian_msm_seconds", json!(seconds.projective)),
        ("plain_convolution_seconds", json!(seconds.plain_ntts)),
        ("tensor_convolution_seconds", json!(tensor_seconds)),
    ];
    let finding = findings.add(Level::Ok, "kernels", describe(device, limits), "");
    (finding.figures).extend(figures.map(|(name, value)| (name.into(), value)));
}

fn describe(device: &str, limits: DeviceLimits) -> String {
    let timing = limits.timing();
    let milliseconds = |seconds: f64| format!("{:.0} ms", 1e3 * seconds);
    let source = match limits.slowdowns {
        Some(_) => "as timed",
        None => "by its data sheet, until a large key has it timed",
    };
    let [plain, tensor] = [timing.seconds.plain_ntts, timing.seconds.tensor_ntts].map(milliseconds);
    let convolution = match limits.convolves_on_tensor_cores(Timing::ROWS) {
        true => {
            format!("{tensor} on the tensor cores, which are chosen, and {plain} with plain NTTs")
        }
        false if limits.has_tensor_convolutions() => {
            format!("{plain} with plain NTTs, which are chosen, and {tensor} on the tensor cores")
        }
        false => format!("{plain} with plain NTTs"),
    };
    format!(
        "{device}, {source}: its memory moves {:.0} GB/s; an MSM takes {} with affine sums and {} with \
         Hessian sums; a convolution takes {convolution}",
        timing.memory_bytes_per_second / 1e9,
        milliseconds(timing.seconds.affine),
        milliseconds(timing.seconds.projective),
    )
}

#[cfg(test)]
mod tests {
    use cuzk_core::ByKernel;

    use super::*;

    #[test]
    fn what_was_timed_is_shown_with_what_it_chose() {
        let reported = json!({
            "multiprocessors": 128, "shared_bytes": 99 << 10, "hertz": 2.5e9, "bus_bytes_per_second": 25e9,
        });
        let limits: DeviceLimits = serde_json::from_value(reported).unwrap();
        assert!(describe("cuda:0", limits).contains("by its data sheet"));
        let timed = limits.corrected_by(Timing {
            memory_bytes_per_second: 910e9,
            seconds: ByKernel {
                affine: 0.088,
                projective: 0.041,
                plain_ntts: 0.059,
                tensor_ntts: 0.085,
            },
        });
        assert_eq!(
            describe("cuda:0", timed),
            "cuda:0, as timed: its memory moves 910 GB/s; an MSM takes 88 ms with affine sums and 41 ms with \
             Hessian sums; a convolution takes 59 ms with plain NTTs, which are chosen, and 85 ms on the tensor cores"
        );
    }
}
