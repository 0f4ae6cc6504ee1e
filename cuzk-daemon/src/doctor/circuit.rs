//! The doctor's checks of one circuit: its keys, and how each device would prove it.

use bytesize::ByteSize;
use cuzk_core::filecoin::{CircuitId, Kind, Request};
use cuzk_core::{Config, DeviceStatus, Error, Forecast, KeyForm};
use serde_json::json;

use super::findings::{Findings, Level};
use crate::params::advice::{shell_word, Condition, Diagnosis};
use crate::remote::status;
use crate::settings::Settings;

pub struct CircuitCheck<'a> {
    pub settings: &'a Settings,
    pub config: &'a Config,
    /// The devices that a daemon would use, as far as the doctor has opened them.
    pub devices: &'a [DeviceStatus],
    pub has_gpu: bool,
    pub circuit: CircuitId,
}

impl CircuitCheck<'_> {
    pub fn run(&self, findings: &mut Findings) {
        let form = match self.check_stock_key(findings) {
            true => self.check_derived_key(findings),
            false => KeyForm::Stock,
        };
        if !self.devices.is_empty() {
            self.check_plans(findings, form);
        }
    }

    /// Returns whether the key is usable.
    fn check_stock_key(&self, findings: &mut Findings) -> bool {
        let subject = format!("{} key", self.circuit);
        let Err(error) = self.config.check_params(self.circuit) else {
            findings.ok(subject, "present, whole and admitted");
            return true;
        };
        let directory = self.settings.params_dir();
        let problem = Diagnosis::of_stock_key(&error, &self.circuit.to_string(), directory.path());
        let mut fix = problem.fix.unwrap_or_default();
        if problem.condition == Condition::Missing {
            fix += ", or set srs.param_cache to where `curio fetch-params` has put the keys";
        }
        findings.add(Level::Problem, subject, problem.cause, &fix);
        false
    }

    /// Returns the form of key that proofs would use.
    fn check_derived_key(&self, findings: &mut Findings) -> KeyForm {
        let circuit = self.circuit;
        let subject = format!("{circuit} derived key");
        let Err(error) = self.config.check_derived_key(circuit) else {
            findings.ok(subject, "present, whole and derived from the stock key");
            return KeyForm::Derived;
        };
        let pays = self.has_gpu && matches!(circuit.kind(), Kind::PoRep | Kind::Snap);
        let problem = Diagnosis::of_derived_key(&error);
        if !matches!(error, Error::NoDerivedDirectory) && problem.condition != Condition::Missing {
            let found = format!("the stock key serves, because {}", problem.cause);
            findings.add(
                Level::Note,
                subject,
                found,
                &problem.fix.unwrap_or_default(),
            );
        } else if self.settings.derive.contains(&circuit) {
            findings.ok(subject, "none yet; the daemon derives it once it serves");
        } else if pays {
            let directory = match self.settings.derived {
                Some(_) => "",
                None => "set srs.derived_cache to a directory, and ",
            };
            let fix = format!(
                "{directory}add \"{circuit}\" to srs.derive or run `cuzk params derive {circuit} \
                 --params {} --derived {}`",
                shell_word(self.settings.params_dir().path()),
                shell_word(self.settings.derived.as_deref().unwrap_or("DIR".as_ref())),
            );
            findings.add(
                Level::Note,
                subject,
                "none; it would make proofs faster",
                &fix,
            );
        }
        KeyForm::Stock
    }

    fn check_plans(&self, findings: &mut Findings, form: KeyForm) {
        let subject = format!("{} plan", self.circuit);
        let remedy = |error: &Error| {
            let remedy = self.settings.memory.remedy(error);
            remedy.unwrap_or("check the GPU with `nvidia-smi`, and run the doctor again".into())
        };
        let forecasts = match self.config.forecast(self.circuit) {
            Ok(forecasts) => forecasts,
            Err(error) => {
                findings.add(Level::Problem, subject, &error, &remedy(&error));
                return;
            }
        };
        // A device that cannot prove the circuit is no problem while another can.
        let refusal_level = match forecasts.iter().any(Result::is_ok) {
            true => Level::Note,
            false => Level::Problem,
        };
        for (device, forecast) in self.devices.iter().zip(forecasts) {
            let name = (device.memory).map_or("cpu".into(), |gpu| format!("cuda:{}", gpu.ordinal));
            match forecast {
                Ok(forecast) => self.add_plan(findings, &subject, &name, form, forecast),
                Err(error) => {
                    let found = format!("{name} cannot prove it: {error}");
                    findings.add(refusal_level, &subject, found, &remedy(&error));
                }
            }
        }
    }

    fn add_plan(
        &self,
        findings: &mut Findings,
        subject: &str,
        device: &str,
        form: KeyForm,
        forecast: Forecast,
    ) {
        let key = forecast.placement;
        let host_bytes = key.host + forecast.working_host_bytes;
        let partitions = usual_partitions(self.circuit);
        let seconds = (forecast.time_per_partition).map(|time| (time * partitions).as_secs_f64());
        let bus_bytes = forecast.bus_bytes_per_partition * u64::from(partitions);

        let mut parts = vec![
            status::describe_placement([key.device, key.host, key.file]),
            format!("{form} key, on {device}"),
            format!(
                "{} of host memory beside requests and witnesses",
                ByteSize(host_bytes)
            ),
        ];
        parts.extend(seconds.map(|seconds| {
            format!(
                "an estimated {seconds:.2} s a proof, with {} over a bus of {:.1} GB/s",
                ByteSize(bus_bytes),
                forecast.bus_bytes_per_second as f64 / 1e9
            )
        }));
        let level = if key.file > 0 { Level::Note } else { Level::Ok };
        let fix = format!(
            "proofs are faster with {} more of host budget for keys: raise memory.total_budget",
            ByteSize(key.file)
        );
        let figures = [
            ("key", json!(form.to_string())),
            ("device", json!(device)),
            ("key_device_bytes", json!(key.device)),
            ("key_host_bytes", json!(key.host)),
            ("key_file_bytes", json!(key.file)),
            ("host_bytes", json!(host_bytes)),
            ("bus_bytes_per_proof", json!(bus_bytes)),
            ("bus_bytes_per_second", json!(forecast.bus_bytes_per_second)),
            ("estimated_seconds", json!(seconds)),
        ];
        let finding = findings.add(level, subject, parts.join("; "), &fix);
        finding
            .figures
            .extend(figures.map(|(name, value)| (name.into(), value)));
    }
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
