//! The plan that an engine would follow for some of Filecoin's circuits, without loading any of them.

use std::sync::Arc;

use cuzk_filecoin::CircuitId;
use cuzk_gpu::{Device, JobToken, KeyShape, Machine, MachinePlan, PlannedKey};

use super::priorities::default_priority;
use super::prove::witness_copies;
use super::{circuits, key_checks};
use crate::job::discovery::open_devices;
use crate::job::host_memory::HostMemory;
use crate::keys::derived::Derivation;
use crate::keys::{first_demand, plan_inputs, ProvingKey};
use crate::prove::group_bytes;
use crate::{default_host_memory, Config, DeviceError, Error, Forecast, GpuProfile, KeyForm};

/// What errors call the host's budget as a whole.
const WHOLE_BUDGET: &str = "host memory";
/// The speed that is assumed for a key whose file is not there yet: that of a modest SSD.
const USUAL_FILE_BYTES_PER_SECOND: f64 = 500e6;

/// What an engine would do with several circuits that are all loaded, and all in use.
#[derive(Debug)]
#[non_exhaustive]
pub struct MachineForecast {
    /// In the order in which they were named.
    pub circuits: Vec<CircuitForecast>,
    /// For each device, what the plan assumes of it; `None` for the CPU.
    pub profiles: Vec<Option<GpuProfile>>,
    /// For each device, the bytes of its own memory that the engine would take.
    pub device_bytes: Vec<u64>,
    /// The host memory for pinned chunks of keys and for spilled vectors.
    pub host_bytes: u64,
}

/// One of the circuits of a [`MachineForecast`].
#[derive(Debug)]
#[non_exhaustive]
pub struct CircuitForecast {
    /// The derived key if there is a good one, and otherwise the stock key.
    pub form: KeyForm,
    /// The speed at which its file is read, if it is there.
    pub file_bytes_per_second: Option<f64>,
    /// For each device, what proving would take there, or why the device could not prove it. The
    /// errors are those of [`Config::forecast`].
    pub devices: Vec<Result<Forecast, Error>>,
    /// Whether its key could be loaded only while some of the others are not. Its forecasts are then
    /// those for that time.
    pub takes_turns: bool,
    /// Why the memory for deriving its key could not be borrowed beside the other keys, if it could not.
    pub derivation_shortage: Option<Error>,
}

impl Config {
    /// What proving a circuit would take on each device of a new engine, or why that device could
    /// not prove it. This is for the derived key if there is a good one, and needs no key file
    /// otherwise. Blocks the thread while the circuit is compiled and the GPUs' kernels are timed.
    ///
    /// A lack of memory is a [`DeviceError::OutOfMemory`](crate::DeviceError::OutOfMemory). Its
    /// `memory` is `"host memory"` or `"device memory"`, and its `needed` is a value for
    /// [`Self::host_memory`] or [`Self::device_memory`] that would do.
    pub fn forecast(&self, circuit: CircuitId) -> Result<Vec<Result<Forecast, Error>>, Error> {
        let mut forecast = self.forecast_machine(&[circuit], None)?;
        Ok(forecast.circuits.remove(0).devices)
    }

    /// The same for several circuits together, from the plan that an engine would follow for them.
    ///
    /// If `gpus` are given, the plan is for those and no device is opened. They may come from the
    /// [status](crate::DeviceStatus::profile) of an engine that has the devices now.
    pub fn forecast_machine(
        &self,
        circuits: &[CircuitId],
        gpus: Option<&[GpuProfile]>,
    ) -> Result<MachineForecast, Error> {
        let (devices, profiles) = match gpus {
            Some(gpus) => (Vec::new(), gpus.iter().copied().map(Some).collect()),
            None => {
                let devices = open_devices(self)?.devices;
                // A GPU that has no room for a timing is planned for by its data sheet.
                let profiles =
                    devices
                        .iter()
                        .map(|device| match device.time_kernels(&JobToken::default()) {
                            Ok(_) | Err(DeviceError::OutOfMemory { .. }) => device.profile(),
                            Err(error) => Err(error),
                        });
                let profiles = profiles.collect::<Result<_, _>>()?;
                (devices, profiles)
            }
        };
        let candidates = circuits
            .iter()
            .map(|&id| Candidate::new(self, id, &devices));
        let forecaster = Forecaster {
            config: self,
            profiles,
            budget: self
                .host_memory
                .unwrap_or_else(|| default_host_memory() as usize),
            candidates: candidates.collect::<Result<_, _>>()?,
        };
        let plan = MachinePlan::new(&forecaster.machine(0), &forecaster.all_keys());
        Ok(MachineForecast {
            circuits: (0..circuits.len())
                .map(|index| forecaster.circuit(&plan, index))
                .collect(),
            device_bytes: plan
                .device_bytes
                .iter()
                .map(|&bytes| bytes as u64)
                .collect(),
            host_bytes: plan.host_bytes as u64,
            profiles: forecaster.profiles,
        })
    }
}

/// A circuit as numbers.
struct Candidate {
    key: PlannedKey,
    token: JobToken,
    form: KeyForm,
    has_file: bool,
    one_witness_bytes: usize,
    derivation_bytes: usize,
}

impl Candidate {
    fn new(config: &Config, id: CircuitId, devices: &[Arc<dyn Device>]) -> Result<Self, Error> {
        let stock_shape = Arc::new(circuits::compile(config, id)?);
        let g2_on_host = circuits::has_g2_on_host(config, &stock_shape);
        let stock = key_checks::open_proving_key(config, id)
            .and_then(|file| ProvingKey::stock(file, stock_shape.clone(), g2_on_host));
        let key = stock.ok().map(|stock| {
            let derived = config
                .derived_params_path(id)
                .and_then(|path| stock.open_derived(&path));
            derived.unwrap_or(stock)
        });
        let shape: &KeyShape = key.as_ref().map_or(&stock_shape, |key| &key.shape);
        let (dimensions, host_bytes_per_copy) = plan_inputs(shape, g2_on_host);
        let priority = default_priority(id.kind());
        let devices = devices.iter().map(|device| &**device);
        Ok(Self {
            key: PlannedKey {
                name: id.to_string(),
                dimensions,
                host_bytes_per_copy,
                file_bytes_per_second: (key.as_ref())
                    .map_or(USUAL_FILE_BYTES_PER_SECOND, |key| key.file_bytes_per_second),
                demand: first_demand(priority),
                is_needed: true,
            },
            token: JobToken::new(priority),
            form: shape.form(),
            has_file: key.is_some(),
            one_witness_bytes: group_bytes(shape, 1, witness_copies(id), 1, devices),
            derivation_bytes: Derivation::host_bytes(shape),
        })
    }
}

struct Forecaster<'a> {
    config: &'a Config,
    profiles: Vec<Option<GpuProfile>>,
    budget: usize,
    candidates: Vec<Candidate>,
}

impl Forecaster<'_> {
    fn memory(&self, budget: usize) -> HostMemory {
        let gpus = self.profiles.iter().flatten().count();
        HostMemory::new(budget, self.config.contention, gpus)
    }

    fn machine(&self, loan_bytes: usize) -> Machine {
        Machine {
            devices: self.profiles.clone(),
            leaves_room: self.config.leaves_room(),
            host_bytes: self.memory(self.budget).keys.total(),
            loan_bytes,
        }
    }

    fn all_keys(&self) -> Vec<PlannedKey> {
        let keys = self.candidates.iter().map(|candidate| &candidate.key);
        keys.cloned().collect()
    }

    fn circuit(&self, together: &MachinePlan, index: usize) -> CircuitForecast {
        let candidate = &self.candidates[index];
        let mut plans = together.keys[index].clone();
        let is_displaced = plans.iter().all(Result::is_err);
        if is_displaced {
            let alone = std::slice::from_ref(&candidate.key);
            plans = MachinePlan::new(&self.machine(0), alone).keys.remove(0);
        }
        let witness_fits = |budget| {
            let memory = self.memory(budget).witnesses;
            memory
                .check_possible(candidate.one_witness_bytes, &candidate.token)
                .is_ok()
        };
        let on_device = |device: usize| match &plans[device] {
            Err(shortage) if !shortage.is_of_host() => Err(Error::Device((*shortage).into())),
            Ok(plan) if witness_fits(self.budget) => Ok(plan.forecast),
            plan => {
                let key_bytes = plan.as_ref().err().map_or(0, |shortage| shortage.needed());
                let is_enough =
                    |budget| witness_fits(budget) && self.memory(budget).keys.total() >= key_bytes;
                Err(self.lack_of_budget(HostMemory::least_budget(is_enough)))
            }
        };
        CircuitForecast {
            form: candidate.form,
            file_bytes_per_second: candidate
                .has_file
                .then_some(candidate.key.file_bytes_per_second),
            devices: (0..plans.len()).map(on_device).collect(),
            takes_turns: is_displaced && plans.iter().any(Result::is_ok),
            derivation_shortage: self.derivation_shortage(candidate),
        }
    }

    fn derivation_shortage(&self, candidate: &Candidate) -> Option<Error> {
        let machine = self.machine(candidate.derivation_bytes);
        let shortage = MachinePlan::loan_shortage(&machine, &self.all_keys())?;
        Some(Error::Device(shortage.into()))
    }

    fn lack_of_budget(&self, needed: usize) -> Error {
        Error::Device(DeviceError::OutOfMemory {
            memory: WHOLE_BUDGET,
            needed,
            free: self.budget,
            total: self.budget,
        })
    }
}

/// If an error is a lack of host memory, a value for [`Config::host_memory`] with which the part of the
/// budget that it names would have been large enough.
pub fn sufficient_host_memory(error: &Error) -> Option<u64> {
    let &Error::Device(DeviceError::OutOfMemory {
        memory,
        needed,
        free,
        total,
    }) = error
    else {
        return None;
    };
    match memory {
        WHOLE_BUDGET => Some(needed as u64),
        part => HostMemory::budget_for(part, needed, total.saturating_sub(free))
            .map(|bytes| bytes as u64),
    }
}
