//! What `cuzk bench` measures: a running daemon, or an engine of its own with the daemon's settings.

use std::time::Duration;

use cuzk_client::snapshot::{Build, DerivationState, KeyFiles};
use cuzk_client::{Address, Client};
use cuzk_core::filecoin::{CircuitId, Request};
use cuzk_core::{Engine, KeyForm};
use serde::Serialize;

use crate::config::Settings;
use crate::engine::key_directory::circuits_with_keys;
use crate::engine::progress;
use crate::failure::Failure;
use crate::{serve, version};

/// What the ids of the benchmark's requests begin with.
pub const REQUEST_PREFIX: &str = "bench-";
const LISTING_INTERVAL: Duration = Duration::from_millis(100);
const LISTING_ATTEMPTS: usize = 100;

pub enum Prover<'a> {
    Daemon(Client),
    Own(Engine, &'a Settings),
}

#[derive(Serialize)]
pub struct Machine {
    #[serde(flatten)]
    pub build: Build,
    pub through_daemon: bool,
    pub devices: Vec<String>,
    /// It is known only of this machine.
    pub processor: Option<String>,
    pub host_memory_budget: u64,
}

/// Where a key lies on one device.
#[derive(Serialize)]
pub struct KeyPlacement {
    device_bytes: u64,
    host_bytes: u64,
    file_bytes: u64,
}

/// What a prover has and does at one moment.
#[derive(Default)]
pub struct Activity {
    /// Of the measured circuit's key.
    pub placements: Vec<KeyPlacement>,
    /// Whether a job of another caller waits or runs.
    pub has_other_jobs: bool,
    pub completed_jobs: u64,
    pub is_deriving: bool,
}

impl<'a> Prover<'a> {
    pub async fn connect(address: &Address) -> Result<Self, Failure> {
        Ok(Self::Daemon(Client::connect(address).await?))
    }

    pub fn open(settings: &'a Settings) -> Result<Self, Failure> {
        let config = settings.engine().progress(progress::observer());
        let engine = serve::open_engine(settings, config);
        let engine = engine.map_err(|error| serve::opening_failure(settings, error))?;
        Ok(Self::Own(engine, settings))
    }

    pub async fn machine(&self) -> Result<Machine, Failure> {
        let (build, devices, host_memory_budget) = match self {
            Self::Daemon(client) => {
                let now = client.snapshot().await?;
                let devices = now.devices.into_iter().map(|device| device.description);
                (now.build, devices.collect(), now.host_memory_budget)
            }
            Self::Own(engine, _) => {
                let now = engine.status();
                let devices = now.devices.into_iter().map(|device| device.description);
                (version::build(), devices.collect(), now.host_memory_budget)
            }
        };
        Ok(Machine {
            build,
            through_daemon: matches!(self, Self::Daemon(_)),
            devices,
            processor: None,
            host_memory_budget,
        })
    }

    pub async fn circuits_with_keys(&self) -> Result<Vec<CircuitId>, Failure> {
        Ok(match self {
            Self::Daemon(client) => {
                let files = key_files(client).await?;
                let present = files.iter().filter(|files| !files.missing);
                present
                    .filter_map(|files| files.circuit.parse().ok())
                    .collect()
            }
            Self::Own(_, settings) => circuits_with_keys(&settings.params_dir()),
        })
    }

    pub async fn prove(&self, request: Request) -> Result<(Vec<u8>, KeyForm), Failure> {
        match self {
            Self::Daemon(client) => {
                let proof = client.prove(request).await?;
                let form = match proof.used_derived_key {
                    true => KeyForm::Derived,
                    false => KeyForm::Stock,
                };
                Ok((proof.bytes, form))
            }
            Self::Own(engine, settings) => {
                let proof = engine.prove_filecoin(request).await;
                let proof = proof.map_err(|error| Failure::within(settings.memory, error))?;
                Ok((proof.bytes, proof.key_form))
            }
        }
    }

    pub async fn activity(&self, circuit: CircuitId) -> Result<Activity, Failure> {
        let name = circuit.to_string();
        let placement = |device_bytes, host_bytes, file_bytes| KeyPlacement {
            device_bytes,
            host_bytes,
            file_bytes,
        };
        Ok(match self {
            Self::Daemon(client) => {
                let now = client.snapshot().await?;
                let keys = now.keys.iter().filter(|key| key.circuit == name);
                let mut derivations = now.derivations.iter();
                Activity {
                    placements: keys
                        .map(|key| placement(key.device_bytes, key.host_bytes, key.file_bytes))
                        .collect(),
                    has_other_jobs: (now.jobs.iter())
                        .any(|job| !job.request_id.starts_with(REQUEST_PREFIX)),
                    completed_jobs: now.queues.iter().map(|queue| queue.completed).sum(),
                    is_deriving: derivations.any(|one| one.state == DerivationState::Deriving),
                }
            }
            Self::Own(engine, _) => {
                let keys = engine.status().keys.into_iter();
                let places = keys.filter(|key| key.name == name).map(|key| key.placement);
                Activity {
                    placements: places
                        .map(|bytes| placement(bytes.device, bytes.host, bytes.file))
                        .collect(),
                    ..Activity::default()
                }
            }
        })
    }
}

/// A daemon that this very call has started through systemd's socket has yet to read its key directory.
async fn key_files(client: &Client) -> Result<Vec<KeyFiles>, Failure> {
    for _ in 0..LISTING_ATTEMPTS {
        let files = client.snapshot().await?.key_files;
        if !files.is_empty() {
            return Ok(files);
        }
        tokio::time::sleep(LISTING_INTERVAL).await;
    }
    Err(Failure::Other(
        "the daemon's key directory does not answer".into(),
    ))
}
