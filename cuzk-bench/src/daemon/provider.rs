//! A provider's daemon: the real `cuzk serve` beside a key directory, with a host budget and no other
//! setting, under sealing with PoSts amid it.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Result};
use cuzk_bench::table::Table;
use cuzk_client::snapshot::{DerivationState, Snapshot};
use cuzk_client::Client;
use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::KeyForm;

use super::process::{DaemonProcess, PATIENCE};
use crate::engine::proofs::IN_FLIGHT;
use crate::support::clients::Clients;
use crate::support::harness::{self, verify_all, Harness};
use crate::support::programs;
use crate::support::target::{CompletedProof, RequestJson, Target};
use crate::support::urgent::{UrgentClient, URGENT_PAUSE};

/// The different WinningPoSt requests, which are sent in rotation.
const WINNING_REQUESTS: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// The sealing circuit. The PoSts are those of its sector size [default: porep-32g on a GPU, else
    /// porep-2k]
    circuit: Option<CircuitId>,
    /// The number of different sealing requests that are timed
    #[arg(long, default_value_t = 4, value_parser = harness::positive)]
    proofs: usize,
    /// Leave out the daemon that has only the sealing key, which the other is compared with
    #[arg(long)]
    no_alone: bool,
    /// Instead, seal without a pause until the daemon has derived its key and proves with it
    #[arg(long, conflicts_with = "no_alone")]
    until_derived: bool,
    #[command(flatten)]
    options: harness::Options,
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let harness = Harness::new(&arguments.options)?;
    let sealing = harness.circuit(arguments.circuit)?;
    let post = |kind| {
        let is_it = |id: &CircuitId| id.kind() == kind && id.sector_size() == sealing.sector_size();
        CircuitId::all().find(is_it).unwrap_or(sealing)
    };
    let (winning, window) = (post(Kind::WinningPoSt), post(Kind::WindowPoSt));
    ensure!(
        ![winning, window].contains(&sealing),
        "name a circuit of PoRep or SnapDeals"
    );
    let samples = [
        (sealing, 1 + arguments.proofs.max(IN_FLIGHT)),
        (winning, WINNING_REQUESTS),
        (window, 1),
    ];
    let [requests, winning_requests, window_requests] =
        samples.map(|(circuit, count)| harness.start_samples(circuit, count));
    let preparation = harness.prepare(&[winning, window, sealing])?;
    let mut table = Table::new(format!("a provider's daemon: {sealing}"));
    preparation.add_to(&mut table);
    harness.add_sector_kind(sealing, &mut table);

    let mut run = Run {
        harness: &harness,
        sealing,
        requests: requests.wait()?,
        winning: UrgentClient::new(winning, winning_requests.wait()?),
        window: UrgentClient::new(window, window_requests.wait()?),
        proofs: Vec::new(),
        table,
    };
    harness.runtime.block_on(async {
        if arguments.until_derived {
            return run.until_derived().await;
        }
        let alone = match arguments.no_alone {
            true => None,
            false => Some(run.alone().await?),
        };
        let together = run.beside_posts().await?;
        if let Some(alone) = alone {
            run.table.add(
                "beside the PoSt keys, against its key alone",
                together / alone,
                "×",
            );
        }
        Ok(())
    })?;
    verify_all(&run.proofs, &mut run.table)?;
    Ok(run.table)
}

struct Run<'a> {
    harness: &'a Harness,
    sealing: CircuitId,
    /// The first is the one that has the key loaded.
    requests: Vec<RequestJson>,
    winning: UrgentClient,
    window: UrgentClient,
    proofs: Vec<CompletedProof>,
    table: Table,
}

/// A daemon, and the directory of links that is its key directory.
struct Provider {
    target: Target,
    client: Client,
    _process: DaemonProcess,
    _keys: tempfile::TempDir,
}

impl Run<'_> {
    /// Starts a daemon whose key directory has these circuits' keys, and waits until it serves.
    async fn start(&self, circuits: &[CircuitId]) -> Result<Provider> {
        let keys = tempfile::tempdir()?;
        let params = &self.harness.params;
        for &circuit in circuits {
            for file in [params.proving_key(circuit), params.verifying_key(circuit)] {
                symlink(
                    &file,
                    keys.path().join(file.file_name().unwrap_or_default()),
                )?;
            }
        }
        let process = DaemonProcess::start(self.command(keys.path())?, "").await?;
        let client = Client::connect(&process.address()).await?;
        Ok(Provider {
            target: Target::Remote(client.clone()),
            client,
            _process: process,
            _keys: keys,
        })
    }

    fn command(&self, keys: &Path) -> Result<Vec<OsString>> {
        let program = programs::sibling("cuzk")?.get_program().to_owned();
        Ok([
            vec![program, "serve".into()],
            self.harness.program_options_with(keys),
        ]
        .concat())
    }

    async fn first_request(&mut self, provider: &Provider, name: &str) -> Result<()> {
        let start = Instant::now();
        self.proofs
            .push(provider.target.prove(self.requests[0].clone()).await?);
        let name = format!("{name}: the first request, with its key's load");
        self.table.add(name, start.elapsed().as_secs_f64(), "s");
        Ok(())
    }

    /// Returns the seconds for each proof with no other key and no other work.
    async fn alone(&mut self) -> Result<f64> {
        let provider = self.start(&[self.sealing]).await?;
        self.first_request(&provider, "alone").await?;
        let (proofs, seconds) = seal(&provider.target, &self.requests[1..]).await?;
        self.table
            .add(format!("alone: {}, per proof", self.sealing), seconds, "s");
        self.proofs.extend(proofs);
        Ok(seconds)
    }

    async fn start_with_posts(&mut self) -> Result<Provider> {
        let start = Instant::now();
        let provider = self
            .start(&[self.winning.circuit, self.window.circuit, self.sealing])
            .await?;
        self.table.add(
            "until both PoSts are warm",
            start.elapsed().as_secs_f64(),
            "s",
        );
        let now = provider.client.snapshot().await?;
        ensure!(
            now.keys.len() >= 2,
            "the daemon has not loaded both PoSt keys: {:?}",
            now.key_files
        );
        let devices: Vec<_> = now
            .devices
            .into_iter()
            .map(|device| device.description)
            .collect();
        self.table.title += &format!(" on {}", devices.join(" and "));
        Ok(provider)
    }

    /// Returns the seconds for each proof while WinningPoSts come. A WindowPoSt comes only once in half
    /// an hour, so it is timed apart, amid further sealing.
    async fn beside_posts(&mut self) -> Result<f64> {
        let provider = self.start_with_posts().await?;
        self.first_request(&provider, "with PoSt").await?;
        let target = &provider.target;

        let sealing = seal(target, &self.requests[1..]);
        let (proofs, seconds) = amid(target, &mut self.winning, sealing).await?;
        self.table.add(
            format!("with PoSt: {}, per proof", self.sealing),
            seconds,
            "s",
        );
        self.table
            .add("  different requests", proofs.len() as f64, "");
        self.proofs.extend(proofs);
        self.proofs
            .extend(self.winning.report(" amid sealing", &mut self.table));

        let window_post = async {
            while !provider
                .client
                .snapshot()
                .await?
                .jobs
                .iter()
                .any(|job| job.has_started() && job.circuit == self.sealing.to_string())
            {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            self.window.prove_next(target).await
        };
        let sealing = seal(target, &self.requests[1..=IN_FLIGHT]);
        let both = async { tokio::try_join!(sealing, window_post) };
        let ((proofs, _), ()) = amid(target, &mut self.winning, both).await?;
        self.proofs.extend(proofs);
        self.proofs
            .extend(self.window.report(" amid sealing", &mut self.table));
        self.proofs
            .extend(self.winning.report(" amid both", &mut self.table));
        add_memory(&provider.client.snapshot().await?, &mut self.table);
        Ok(seconds)
    }

    /// Sends both PoSts all the while. The run fails if any request is refused.
    async fn until_derived(&mut self) -> Result<()> {
        let provider = self.start_with_posts().await?;
        let target = &provider.target;
        let start = Instant::now();
        let mut clients = Clients::new(target.clone(), &self.requests);
        clients.raise_to(IN_FLIGHT);
        let derived = async {
            loop {
                let derivations = provider.client.snapshot().await?.derivations;
                match derivations.first().map(|one| (one.state, &one.cause)) {
                    Some((DerivationState::Done, _)) => return Ok(()),
                    Some((_, Some(cause))) => bail!("the daemon cannot derive the key: {cause}"),
                    _ => ensure!(
                        start.elapsed() < 10 * PATIENCE,
                        "the daemon does not derive the key"
                    ),
                }
                tokio::time::sleep(URGENT_PAUSE).await;
            }
        };
        let (winning, window) = (&mut self.winning, &mut self.window);
        amid(target, winning, amid(target, window, derived)).await?;
        self.table.add(
            "until the derived key serves",
            start.elapsed().as_secs_f64(),
            "s",
        );
        self.proofs
            .extend(winning.report(" meanwhile", &mut self.table));
        self.proofs
            .extend(window.report(" meanwhile", &mut self.table));

        let sealing = clients.measure(IN_FLIGHT, Duration::ZERO, self.requests.len());
        let steady = amid(target, winning, amid(target, window, sealing)).await?;
        self.table.add(
            "sealing afterwards, per proof",
            steady.seconds_per_proof,
            "s",
        );
        self.proofs
            .extend(winning.report(" afterwards", &mut self.table));
        self.proofs
            .extend(window.report(" afterwards", &mut self.table));
        let proofs = clients.stop().await?;
        let last_form = proofs.last().map(|proof| proof.key_form);
        ensure!(
            last_form == Some(KeyForm::Derived),
            "the daemon has not switched to the derived key"
        );
        self.proofs.extend(proofs);
        Ok(())
    }
}

/// Proves each request once, two in flight. Returns the proofs and the seconds for each, by the wall
/// clock from idle to idle.
async fn seal(target: &Target, requests: &[RequestJson]) -> Result<(Vec<CompletedProof>, f64)> {
    let start = Instant::now();
    let mut clients = Clients::without_repeats(target.clone(), requests);
    clients.raise_to(IN_FLIGHT);
    let (proofs, _) = clients.finish().await?;
    let seconds = start.elapsed().as_secs_f64() / proofs.len() as f64;
    Ok((proofs, seconds))
}

/// Sends one PoSt after another, with pauses, for as long as `work` takes.
async fn amid<T>(
    target: &Target,
    posts: &mut UrgentClient,
    work: impl std::future::Future<Output = Result<T>>,
) -> Result<T> {
    let has_ended = Cell::new(false);
    let work = async { work.await.inspect(|_| has_ended.set(true)) };
    let send = async {
        while !has_ended.get() {
            posts.prove_next(target).await?;
            tokio::time::sleep(10 * URGENT_PAUSE).await;
        }
        Ok(())
    };
    Ok(tokio::try_join!(work, send)?.0)
}

fn add_memory(now: &Snapshot, table: &mut Table) {
    for key in &now.keys {
        let places = [
            ("on the device", key.device_bytes),
            ("in host memory", key.host_bytes),
            ("in its file", key.file_bytes),
        ];
        for (place, bytes) in places.into_iter().filter(|&(_, bytes)| bytes > 0) {
            table.add_size(format!("{} at the end, {place}", key.circuit), bytes);
        }
    }
    for device in now.devices.iter().filter(|device| device.ordinal.is_some()) {
        table.add_size(
            "device memory that the daemon has taken",
            device.memory_used,
        );
    }
    table.add_size(
        "the daemon's peak host memory",
        now.process.peak_resident_bytes,
    );
    let deriving = now
        .derivations
        .iter()
        .filter(|one| one.state == DerivationState::Deriving);
    if let count @ 1.. = deriving.count() {
        table.add(
            "keys that the daemon was deriving meanwhile",
            count as f64,
            "",
        );
    }
}
