//! The plan that a daemon would follow for all circuits together, and what it would achieve.

use bytesize::ByteSize;
use cuzk_core::filecoin::{CircuitForecast, CircuitId, Kind, MachineForecast, Request};
use cuzk_core::{Error, Forecast};
use serde_json::json;

use super::findings::{Findings, Level};
use super::kernels;
use crate::config::Settings;
use crate::engine::key_directory::is_post;
use crate::engine::placement::describe_placement;

/// A WindowPoSt partition that takes longer leaves too little of the deadline's half hour.
const LONGEST_WINDOW_POST_SECONDS: f64 = 600.0;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// A device that the plan is for.
pub struct PlannedDevice {
    /// Like `cuda:0`.
    pub name: String,
    /// The memory that other programs leave of a GPU; `None` for the CPU.
    pub attainable_bytes: Option<u64>,
}

pub struct PlanCheck<'a> {
    pub settings: &'a Settings,
    pub devices: &'a [PlannedDevice],
    pub circuits: &'a [CircuitId],
}

impl PlanCheck<'_> {
    pub fn run(&self, findings: &mut Findings, forecast: &Result<MachineForecast, Error>) {
        let forecast = match forecast {
            Ok(forecast) => forecast,
            Err(error) => {
                findings.add(Level::Problem, "plan", error, &self.remedy(error));
                return;
            }
        };
        for (device, profile) in self.devices.iter().zip(&forecast.profiles) {
            if let Some(profile) = profile {
                kernels::report(findings, &device.name, profile.limits);
            }
        }
        let names: Vec<_> = self.circuits.iter().map(CircuitId::to_string).collect();
        let mut parts = vec![format!(
            "{} of host memory for keys",
            ByteSize(forecast.host_bytes)
        )];
        for (device, &bytes) in self.devices.iter().zip(&forecast.device_bytes) {
            parts.extend(device.attainable_bytes.map(|attainable| {
                let left = ByteSize(attainable.saturating_sub(bytes));
                format!(
                    "{} of {}, which leaves {left} to other programs",
                    ByteSize(bytes),
                    device.name
                )
            }));
        }
        let found = format!(
            "with {} in use, it takes {}",
            names.join(", "),
            parts.join("; ")
        );
        findings.add(Level::Ok, "plan", found, "").figures.extend([
            ("host_bytes".into(), json!(forecast.host_bytes)),
            ("device_bytes".into(), json!(forecast.device_bytes)),
        ]);
        for (&circuit, own) in self.circuits.iter().zip(&forecast.circuits) {
            self.check_circuit(findings, circuit, own);
        }
    }

    fn remedy(&self, error: &Error) -> String {
        let remedy = self.settings.memory.remedy(error);
        remedy.unwrap_or("check the GPU with `nvidia-smi`, and run the doctor again".into())
    }

    fn check_circuit(
        &self,
        findings: &mut Findings,
        circuit: CircuitId,
        forecast: &CircuitForecast,
    ) {
        let subject = format!("{circuit} plan");
        // A device that cannot prove the circuit is no problem while another can.
        let refusal_level = match forecast.devices.iter().any(Result::is_ok) {
            true => Level::Note,
            false => Level::Problem,
        };
        for (device, outcome) in self.devices.iter().zip(&forecast.devices) {
            match outcome {
                Ok(on_device) => add_plan(findings, circuit, &device.name, forecast, on_device),
                Err(error) => {
                    let found = format!("{} cannot prove it: {error}", device.name);
                    findings.add(refusal_level, &subject, found, &self.remedy(error));
                }
            }
        }
        if forecast.takes_turns {
            let level = if is_post(circuit) {
                Level::Problem
            } else {
                Level::Note
            };
            let found =
                "its key cannot be loaded beside all the others, so its jobs wait for loads";
            findings.add(
                level,
                &subject,
                found,
                "give cuzk more memory, or this machine fewer circuits",
            );
        }
        let seconds = forecast
            .devices
            .iter()
            .flatten()
            .filter_map(|one| seconds_per_proof(circuit, one));
        let per_day: f64 = seconds.map(|seconds| SECONDS_PER_DAY / seconds).sum();
        if per_day > 0.0 && !is_post(circuit) {
            let found =
                format!("an estimated {per_day:.0} sectors a day, if the GPUs prove nothing else");
            let finding = findings.add(Level::Ok, format!("{circuit} rate"), found, "");
            finding
                .figures
                .insert("sectors_per_day".into(), json!(per_day));
        }
    }
}

fn seconds_per_proof(circuit: CircuitId, forecast: &Forecast) -> Option<f64> {
    Some((forecast.time_per_partition? * usual_partitions(circuit)).as_secs_f64())
}

fn add_plan(
    findings: &mut Findings,
    circuit: CircuitId,
    device: &str,
    all: &CircuitForecast,
    forecast: &Forecast,
) {
    let (key, form) = (forecast.placement, all.form);
    let seconds = seconds_per_proof(circuit, forecast);
    let bus_bytes = forecast.bus_bytes_per_partition * u64::from(usual_partitions(circuit));

    let sums = kernels::sums_of(forecast.base_form);
    let mut place = describe_placement([key.device, key.host, key.file]);
    if let Some(speed) = all.file_bytes_per_second.filter(|_| key.file > 0) {
        place += &format!(" at {:.2} GB/s", speed / 1e9);
    }
    let mut parts = vec![place, format!("{form} key, on {device}")];
    parts.extend(seconds.map(|seconds| {
        format!(
            "an estimated {seconds:.2} s a proof with {sums}, and {} over a bus of {:.1} GB/s",
            ByteSize(bus_bytes),
            forecast.bus_bytes_per_second as f64 / 1e9
        )
    }));
    let level = match circuit.kind() {
        Kind::WindowPoSt if seconds > Some(LONGEST_WINDOW_POST_SECONDS) => Level::Problem,
        Kind::PoRep | Kind::Snap if key.file > 0 => Level::Note,
        _ => Level::Ok,
    };
    let fix = format!(
        "proofs are faster with up to {} more of host budget for keys: raise memory.total_budget, or \
         put the keys on a faster disk",
        ByteSize(key.file)
    );
    let figures = [
        ("key", json!(form.to_string())),
        ("device", json!(device)),
        ("key_device_bytes", json!(key.device)),
        ("key_host_bytes", json!(key.host)),
        ("key_file_bytes", json!(key.file)),
        ("host_bytes", json!(key.host + forecast.working_host_bytes)),
        ("bus_bytes_per_proof", json!(bus_bytes)),
        ("bus_bytes_per_second", json!(forecast.bus_bytes_per_second)),
        ("file_bytes_per_second", json!(all.file_bytes_per_second)),
        ("sums", json!(seconds.map(|_| sums))),
        ("estimated_seconds", json!(seconds)),
    ];
    let finding = findings.add(level, format!("{circuit} plan"), parts.join("; "), &fix);
    finding
        .figures
        .extend(figures.map(|(name, value)| (name.into(), value)));
}

/// The partitions of a whole proof. For a PoRep that is an interactive one, whose types come first.
fn usual_partitions(circuit: CircuitId) -> u32 {
    // Each kind numbers its types in runs of five sector sizes, and WindowPoSt's start at 5.
    let mut requests = (0..10).map(|number| Request::new(circuit.kind(), number));
    let request = requests.find(|request| request.circuit().is_ok_and(|found| found == circuit));
    let partitions = request.and_then(|request| cuzk_filecoin::partitions(&request).ok());
    partitions.unwrap_or(1) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_counts_every_partition_of_a_proof() {
        let circuits = [
            "porep-32g",
            "porep-64g",
            "snap-32g",
            "wpost-32g",
            "porep-2k",
        ];
        let partitions = circuits.map(|name| usual_partitions(name.parse().unwrap()));
        assert_eq!(partitions, [10, 10, 16, 1, 1]);
    }
}
