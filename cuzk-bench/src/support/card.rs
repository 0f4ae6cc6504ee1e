//! The options that have a GPU imitate a lesser card, and what a run then says about that card.

use anyhow::{Context, Result};
use bytesize::ByteSize;
use cuzk_bench::table::Table;
use cuzk_core::{BaseForm, DeviceLimits, Engine, Timing};
use cuzk_gpu::{cards, Imitation};

#[derive(Clone, Copy)]
struct Card {
    limits: DeviceLimits,
    free_bytes: u64,
}

fn card(text: &str) -> Result<Card> {
    let found = (cards::ALL.into_iter()).find(|(name, ..)| name.eq_ignore_ascii_case(text));
    let names = cards::ALL.map(|(name, ..)| name).join(", ");
    let (_, limits, gib) = found.with_context(|| format!("the cards are {names}"))?;
    Ok(Card {
        limits,
        free_bytes: (gib * f64::from(1 << 30)) as u64,
    })
}

#[derive(clap::Args, Clone, Copy)]
pub struct CardOptions {
    /// Imitate a card, like 4090: its memory, its shared memory, and the kernels that it would choose
    #[arg(long, global = true, value_name = "NAME", value_parser = card)]
    card: Option<Card>,
    /// Imitate only this much free memory, like 9.5GiB: another process takes the rest
    #[arg(long, global = true, value_name = "SIZE")]
    card_memory: Option<ByteSize>,
    /// Imitate only this much shared memory, like 99KiB, with the occupancy and the cache that follow
    #[arg(long, global = true, value_name = "SIZE", conflicts_with = "card")]
    shared_memory: Option<ByteSize>,
}

impl CardOptions {
    pub fn free_bytes(&self) -> Option<u64> {
        (self.card_memory.map(|size| size.0)).or(self.card.map(|card| card.free_bytes))
    }

    pub fn imitation(&self) -> Option<Imitation> {
        let shared = (self.shared_memory).map(|size| Imitation::SharedMemory(size.0 as usize));
        shared.or(self.card.map(|card| Imitation::Card(card.limits)))
    }

    /// Adds the kernels that an engine's first GPU chose for a key, and the traffic that its plan counts for
    /// a proof of so many partitions. For an imitated card, that gives an estimate of its own time.
    pub fn add_path(
        &self,
        engine: &Engine,
        key: &str,
        partitions: usize,
        kernel_seconds: f64,
        table: &mut Table,
    ) {
        let status = engine.status();
        let planned = status
            .keys
            .iter()
            .find(|known| known.name == key)
            .and_then(|known| {
                Some((
                    known.forecast?,
                    status.devices[known.device].profile?.limits,
                ))
            });
        let Some((forecast, limits)) = planned else {
            return;
        };
        if limits.slowdowns.is_some() {
            add_timing("timed: ", limits.timing(), table);
        }
        let is_hessian = forecast.base_form == BaseForm::Hessian;
        table.add(
            "chosen: Hessian sums",
            f64::from(u8::from(is_hessian)) * 100.0,
            "%",
        );
        let [memory_bytes, bus_bytes] = [
            forecast.memory_bytes_per_partition,
            forecast.bus_bytes_per_partition,
        ]
        .map(|bytes| bytes as f64 * partitions as f64);
        table.add(
            "by the plan's count: DRAM, per proof",
            memory_bytes / 1e9,
            "GB",
        );
        table.add("by the plan's count: bus, per proof", bus_bytes / 1e9, "GB");

        let Some(Card { limits: card, .. }) = self.card else {
            return;
        };
        let slowdown = limits.limb_products_per_second() / card.limb_products_per_second();
        let bounds = [
            (
                "its multipliers, from the kernels' time here",
                kernel_seconds * slowdown,
            ),
            ("its DRAM", memory_bytes / card.memory_bytes_per_second),
            ("its bus", bus_bytes / card.bus_bytes_per_second),
        ];
        let least = bounds
            .iter()
            .fold(0.0, |most: f64, (_, seconds)| most.max(*seconds));
        table.add("estimate: least time on that card, per proof", least, "s");
        for (bound, seconds) in bounds {
            table.add(format!("  by {bound}"), seconds, "s");
        }
    }
}

pub fn add_timing(prefix: &str, timing: Timing, table: &mut Table) {
    table.add(
        format!("{prefix}copying in DRAM"),
        timing.memory_bytes_per_second / 1e9,
        "GB/s",
    );
    for (kernel, seconds) in [
        ("MSM with affine sums", timing.seconds.affine),
        ("MSM with Hessian sums", timing.seconds.projective),
        ("convolution with plain NTTs", timing.seconds.plain_ntts),
        (
            "convolution on the tensor cores",
            timing.seconds.tensor_ntts,
        ),
    ] {
        table.add(format!("{prefix}{kernel}"), 1e3 * seconds, "ms");
    }
}
