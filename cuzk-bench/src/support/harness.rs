//! The engine, keys and requests that benchmarks share.

use std::ffi::OsString;
use std::future::Future;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure, Result};
use cuzk_bench::table::Table;
use cuzk_client::snapshot::Process;
use cuzk_core::filecoin::{CircuitId, Kind, ParamsDir, Request};
use cuzk_core::{Config, DeviceChoice, Engine, KeyForm};
use cuzk_daemon::engine::limits::MemoryLimits;
use cuzk_daemon::engine::preload;
use cuzk_filecoin::{sample_with_data, SectorData};
use rayon::prelude::*;

use super::card::CardOptions;
use super::key_directory::KeyDirectory;
use super::memory_holder::{self, ImitatedCard, MemoryLeft};
use super::programs;
use super::target::{CompletedProof, LocalEngine, RequestJson};
use crate::engine::conformance::check_key_size;

#[derive(clap::Args)]
pub struct Options {
    /// Use the keys here, and keep those that must be generated in DIR/throw-away [default: temporary keys]
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// Use the derived keys here. Keys that are generated get theirs in DIR/throw-away
    #[arg(long, value_name = "DIR", requires = "params")]
    derived: Option<PathBuf>,
    /// What the sectors of PoRep samples hold, which matters only with a derived key
    #[arg(long, value_enum, default_value_t = Sector::Data)]
    sector: Sector,
    /// Keep waiting jobs from sharing a pass over the key, to see what that gains
    #[arg(long)]
    no_shared_passes: bool,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
    #[command(flatten)]
    memory: MemoryLimits,
    #[command(flatten)]
    card: CardOptions,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Sector {
    /// Random data along every opened path
    Data,
    /// Zeros, as committed capacity has
    Empty,
}

pub fn positive(text: &str) -> Result<usize> {
    Ok(text.parse::<std::num::NonZeroUsize>()?.get())
}

pub struct Harness {
    pub config: Config,
    pub params: ParamsDir,
    pub runtime: tokio::runtime::Runtime,
    pub device: String,
    pub device_choice: DeviceChoice,
    pub card_options: CardOptions,
    keys: KeyDirectory,
    derived: Option<KeyDirectory>,
    sector: Sector,
    memory: MemoryLimits,
    card: Option<ImitatedCard>,
}

/// What was done before an engine was opened.
pub struct Preparation {
    /// The keys that were missing, and the seconds that generating each took.
    generated: Vec<(CircuitId, f64)>,
    card: Option<MemoryLeft>,
}

impl Preparation {
    pub fn add_to(self, table: &mut Table) {
        for (circuit, seconds) in self.generated {
            table.add(format!("generating the {circuit} key"), seconds, "s");
        }
        if let Some(left) = self.card {
            table.add_size("imitated card: free before cuzk starts", left.free_bytes);
        }
    }
}

/// Sample requests that are being generated on other threads.
pub struct PendingSamples(JoinHandle<Vec<RequestJson>>);

impl PendingSamples {
    pub fn wait(self) -> Result<Vec<RequestJson>> {
        (self.0.join()).map_err(|_| anyhow!("generating the sample requests failed"))
    }
}

impl Harness {
    pub fn new(options: &Options) -> Result<Self> {
        let keys = KeyDirectory::new(options.params.as_deref())?;
        let derived = options
            .derived
            .as_deref()
            .map(|named| KeyDirectory::new(Some(named)));
        let derived = derived.transpose()?;
        let params = ParamsDir::new(keys.path()).insecure(true);
        // The stock verifier finds its keys through this variable.
        std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", params.path());
        let device_choice = options.device.parse()?;
        let card = (options.card.free_bytes()).map(|bytes| ImitatedCard::new(device_choice, bytes));
        let mut config = Config::default()
            .device(device_choice)
            .params(params.clone());
        if let Some(directory) = &derived {
            config = config.derived_keys(directory.path());
        }
        if let Some(imitation) = options.card.imitation() {
            memory_holder::only_gpu(device_choice, "imitating a card")?;
            config = config.imitate(imitation);
        }
        if options.no_shared_passes {
            config = config.without_shared_passes();
        }
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        Ok(Self {
            config: options.memory.apply(config),
            params,
            runtime: runtime.worker_threads(2).enable_all().build()?,
            device: options.device.clone(),
            device_choice,
            card_options: options.card,
            keys,
            derived,
            sector: options.sector,
            memory: options.memory,
            card: card.transpose()?,
        })
    }

    /// The options that give `cuzk serve` the same keys, device and budgets.
    pub fn program_options(&self) -> Vec<OsString> {
        self.program_options_with(self.keys.path())
    }

    /// The same with another key directory. The daemon takes the CPU only by name.
    pub fn program_options_with(&self, keys: &Path) -> Vec<OsString> {
        let device = if self.on_gpu() { &self.device } else { "cpu" };
        let mut options = vec!["--insecure-params".into(), "--device".into(), device.into()];
        options.extend(["--params".into(), keys.into()]);
        for (flag, size) in [
            ("--host-memory", self.memory.host_memory),
            ("--device-memory", self.memory.device_memory),
            ("--device-reserve", self.memory.device_reserve),
        ] {
            options.extend(size.map(|size| format!("{flag}={}", size.0).into()));
        }
        if let Some(derived) = &self.derived {
            options.extend(["--derived".into(), derived.path().into()]);
        }
        options
    }

    /// This opens no engine, whose CUDA context would then not count towards an imitated card.
    pub fn on_gpu(&self) -> bool {
        self.device_choice != DeviceChoice::Cpu && memory_holder::gpu_count() > 0
    }

    pub fn imitates_card(&self) -> bool {
        self.card.is_some() || self.card_options.imitation().is_some()
    }

    /// The named circuit, or else the largest PoRep that suits the device.
    pub fn circuit(&self, named: Option<CircuitId>) -> Result<CircuitId> {
        match named {
            Some(circuit) => Ok(circuit),
            None if self.on_gpu() => Ok("porep-32g".parse()?),
            None => Ok("porep-2k".parse()?),
        }
    }

    /// Starts to generate different requests, so that a key can be loaded meanwhile.
    pub fn start_samples(&self, circuit: CircuitId, count: usize) -> PendingSamples {
        self.start_short_samples(circuit, count, None)
    }

    /// Like [`Self::start_samples`], but a PoSt request keeps at most `sectors` of its sectors.
    pub fn start_short_samples(
        &self,
        circuit: CircuitId,
        count: usize,
        sectors: Option<usize>,
    ) -> PendingSamples {
        let data = match self.sector {
            Sector::Data => SectorData::Random,
            Sector::Empty => SectorData::Empty,
        };
        let sample = move |seed| {
            let mut request = sample_with_data(circuit, seed, data);
            if let Some(sectors) = sectors {
                request.vanilla_proofs.truncate(sectors);
            }
            Arc::new(request.to_json())
        };
        // Seed 0 gives the sample that a derived key's reference is taken from, and would be too fast.
        let samples = move || (1..=count as u64).into_par_iter().map(sample).collect();
        PendingSamples(std::thread::spawn(samples))
    }

    /// Generates those of the circuits' keys that are missing, and then imitates a card if one was
    /// asked for. This comes before an engine is opened.
    pub fn prepare(&self, circuits: &[CircuitId]) -> Result<Preparation> {
        let is_missing = |circuit: &CircuitId| {
            self.params
                .proving_key(*circuit)
                .symlink_metadata()
                .is_err()
        };
        let mut generated = Vec::new();
        if circuits.iter().any(is_missing) {
            if let Some(card) = &self.card {
                card.release()?;
            }
            for circuit in circuits.iter().copied().filter(is_missing) {
                let seconds = programs::generate_key(
                    circuit,
                    &self.keys.for_new_keys(),
                    self.derived
                        .as_ref()
                        .map(KeyDirectory::for_new_keys)
                        .as_deref(),
                    &self.device,
                )?;
                self.keys.link()?;
                self.derived.iter().try_for_each(KeyDirectory::link)?;
                generated.push((circuit, seconds));
            }
        }
        let card = self.card.as_ref().map(ImitatedCard::imitate).transpose()?;
        Ok(Preparation { generated, card })
    }

    /// Prepares for the circuits, opens an engine, and starts its table.
    pub fn open(
        &self,
        config: Config,
        circuits: &[CircuitId],
        subject: String,
    ) -> Result<(LocalEngine, Table)> {
        let preparation = self.prepare(circuits)?;
        let local = LocalEngine::new(config)?;
        let mut table = Table::new(format!("{subject} on {}", local.engine.device()));
        preparation.add_to(&mut table);
        Ok((local, table))
    }

    /// Loads a circuit's key.
    pub fn load(&self, engine: &Engine, circuit: CircuitId, table: &mut Table) -> Result<()> {
        self.time_loading(engine, circuit, engine.preload(circuit), table)
    }

    /// Loads a key as the daemon's `srs.preload` does, which keeps PoSt keys from eviction.
    pub fn load_as_daemon(
        &self,
        engine: &Engine,
        circuit: CircuitId,
        table: &mut Table,
    ) -> Result<()> {
        self.time_loading(engine, circuit, preload::load_key(engine, circuit), table)
    }

    fn time_loading(
        &self,
        engine: &Engine,
        circuit: CircuitId,
        loading: impl Future<Output = Result<(), cuzk_core::Error>>,
        table: &mut Table,
    ) -> Result<()> {
        check_key_size(circuit, self.params.proving_key(circuit).metadata()?.len())?;
        let start = Instant::now();
        self.runtime.block_on(loading)?;
        table.add(
            format!("compiling and loading {circuit}"),
            start.elapsed().as_secs_f64(),
            "s",
        );
        add_placement(engine, circuit, "  ", table);
        self.add_sector_kind(circuit, table);
        Ok(())
    }

    /// Says what the sectors of a circuit's samples hold, where that matters.
    pub fn add_sector_kind(&self, circuit: CircuitId, table: &mut Table) {
        if circuit.kind() == Kind::PoRep {
            let sectors = match self.sector {
                Sector::Data => "sectors with random data",
                Sector::Empty => "empty sectors",
            };
            table.context.sector = Some(sectors.into());
            table.add(format!("{circuit} samples: {sectors}"), 100.0, "%");
        }
    }

    /// A device's working memory only grows while its keys stay where they are, so its current use
    /// stands for its peak. What an imitated card does not have is left out.
    pub fn add_peak_memory(&self, engine: &Engine, table: &mut Table) {
        table.add_size(
            "peak host memory of this run so far",
            Process::own().peak_resident_bytes,
        );
        let at_start = self.card.as_ref().and_then(|card| card.at_start());
        let not_ours = at_start.map_or(0, |left| left.taken_bytes);
        if let Some(bytes) = engine.device_memory_in_use() {
            table.add_size("peak device memory", bytes.saturating_sub(not_ours));
            if let Some(left) = at_start {
                let all = left.free_bytes + left.taken_bytes;
                table.add_size("left free on the imitated card", all.saturating_sub(bytes));
            }
        }
    }

    /// Deletes a key if it is temporary, to free its disk space.
    pub fn discard(&self, circuit: CircuitId) -> Result<()> {
        if self.keys.is_temporary() {
            std::fs::remove_file(self.params.proving_key(circuit))?;
            std::fs::remove_file(self.params.verifying_key(circuit))?;
        }
        Ok(())
    }
}

/// Adds where a circuit's key lies now. Each row's name starts with `prefix`.
pub fn add_placement(engine: &Engine, circuit: CircuitId, prefix: &str, table: &mut Table) {
    let keys = engine.status().keys;
    for key in keys.iter().filter(|key| key.name == circuit.to_string()) {
        for (place, bytes) in [
            ("on the device", key.placement.device),
            ("in host memory", key.placement.host),
            ("in its file", key.placement.file),
        ] {
            if bytes > 0 {
                table.add_size(format!("{prefix}{place}"), bytes);
            }
        }
    }
}

/// Waits until the engine has no work left, including that of cancelled jobs.
pub async fn idle(engine: &Engine) {
    while engine.status().jobs > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Fails unless the stock verifier accepts every proof.
pub fn verify_all(proofs: &[CompletedProof], table: &mut Table) -> Result<()> {
    // The verifier holds a lock while it uses the global pool, so only the checks are parallel.
    for some in proofs.chunks(rayon::current_num_threads()) {
        let claims = some
            .par_iter()
            .map(|proof| Request::from_json(&proof.request, None)?.check());
        for (claim, proof) in claims.collect::<Result<Vec<_>, _>>()?.iter().zip(some) {
            ensure!(
                claim.verify_with_stock(&proof.bytes)?,
                "the stock verifier rejects {claim:?}"
            );
        }
    }
    table.add(
        "proofs that the stock verifier accepted",
        proofs.len() as f64,
        "",
    );
    let mut forms = Vec::new();
    for form in [KeyForm::Stock, KeyForm::Derived] {
        if let count @ 1.. = proofs.iter().filter(|proof| proof.key_form == form).count() {
            forms.push(form.to_string());
            table.context.key = Some(forms.join(" and "));
            table.add(format!("  made with a {form} key"), count as f64, "");
        }
    }
    Ok(())
}
