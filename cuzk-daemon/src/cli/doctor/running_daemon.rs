//! Finds out whether a daemon, ours or Curio's, already listens where the settings say.

use std::time::Duration;

use cuzk_client::snapshot::Device;
use cuzk_client::wire::{GetStatusRequest, GpuStatus};
use cuzk_client::{Address, Client};
use tokio::time::timeout;

use super::findings::{Findings, Level};
use crate::cli::presence::{presence, Presence};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct RunningDaemon {
    /// Empty if it did not say.
    pub gpus: Vec<GpuStatus>,
    /// The same as our own daemon reports them, with what its plan assumes.
    pub devices: Vec<Device>,
}

impl RunningDaemon {
    /// Anything that may be listening counts, since it is safer to leave the GPUs alone.
    pub fn find(findings: &mut Findings, address: &Address) -> Option<Self> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().ok()?;
        let answer = runtime.block_on(async {
            match presence(address).await {
                Presence::Listens => Some(ask_for_gpus(address).await),
                Presence::Forbidden => Some(Err("this user may not connect to it".into())),
                Presence::Absent => None,
            }
        })?;
        match &answer {
            Ok(_) => findings.ok(
                "daemon",
                format!("one runs at {address}; the memory that it holds counts as free"),
            ),
            Err(cause) => {
                findings.add(
                    Level::Note,
                    "daemon",
                    format!("one may run at {address}, but {cause}"),
                    "run the doctor as the daemon's user; if another program has the address, \
                     change daemon.listen",
                );
            }
        }
        let snapshot = async { Client::connect(address).await.ok()?.snapshot().await.ok() };
        let snapshot = runtime.block_on(async { timeout(TIMEOUT, snapshot).await.ok().flatten() });
        Some(Self {
            devices: snapshot.map(|now| now.devices).unwrap_or_default(),
            gpus: answer.unwrap_or_default(),
        })
    }
}

/// Uses `GetStatus`, which Curio's daemon has too.
async fn ask_for_gpus(address: &Address) -> Result<Vec<GpuStatus>, String> {
    let call = async {
        let mut engine = Client::connect(address).await.ok()?.engine();
        let reply = engine.get_status(GetStatusRequest {}).await.ok()?;
        Some(reply.into_inner().gpus)
    };
    let gpus = timeout(TIMEOUT, call).await.ok().flatten();
    gpus.ok_or_else(|| "it does not answer GetStatus".into())
}
