//! Each host contention control, off and on, on the plans where it applies.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::Contention;
use nix::sys::resource::{getrusage, UsageWho};

use super::proofs::IN_FLIGHT;
use crate::support::clients::{Clients, FEWEST_PROOFS};
use crate::support::harness::{self, verify_all, Harness};
use crate::support::target::{LocalEngine, RequestJson};

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: porep-32g on a GPU, else porep-2k]
    circuit: Option<CircuitId>,
    /// How long each case is measured for, at least
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// The cap on a GPU's memory that brings about the streamed plan
    #[arg(long, value_name = "SIZE", default_value = "15GiB")]
    streamed_memory: ByteSize,
    #[command(flatten)]
    options: harness::Options,
}

type Control = (&'static str, fn(&mut Contention));

const BUFFER_CONTROLS: [Control; 3] = [
    ("all off", |_| ()),
    ("reuse_buffers", |c| c.reuse_buffers = true),
    ("reaper", |c| c.reaper = true),
];

/// Each of these is measured with `g2_on_cpu` set.
const G2_CONTROLS: [Control; 4] = [
    ("g2_on_cpu", |_| ()),
    ("g2_on_cpu, on half the CPUs", |c| {
        c.g2_threads = rayon::current_num_threads().div_ceil(2)
    }),
    ("g2_on_cpu, pinned", |c| {
        c.pin_g2_threads = true;
        c.g2_threads = rayon::current_num_threads();
    }),
    ("g2_on_cpu, yielded to", |c| c.yield_to_g2 = true),
];

pub fn run(arguments: &Arguments) -> Result<Vec<Table>> {
    let harness = Harness::new(&arguments.options)?;
    let circuit = harness.circuit(arguments.circuit)?;
    let requests = harness.start_samples(circuit, IN_FLIGHT + 3).wait()?;
    let streamed = harness
        .config
        .clone()
        .device_memory(arguments.streamed_memory.0);
    // A resident key has nothing to gain from the CPU's G2, and PoSt's is too large for it.
    let has_small_g2 = matches!(circuit.kind(), Kind::PoRep | Kind::Snap);
    let plans = match harness.on_gpu() {
        true => vec![
            ("resident", harness.config.clone(), false),
            ("streamed", streamed, has_small_g2),
        ],
        false => vec![("host", harness.config.clone(), has_small_g2)],
    };

    let mut tables = Vec::new();
    for (plan, config, with_g2) in plans {
        let g2_controls = G2_CONTROLS
            .iter()
            .filter(|_| with_g2)
            .map(|control| (control, true));
        for ((name, set), g2_on_cpu) in BUFFER_CONTROLS
            .iter()
            .map(|control| (control, false))
            .chain(g2_controls)
        {
            let mut controls = Contention::default();
            controls.g2_on_cpu = g2_on_cpu;
            set(&mut controls);
            let config = config.clone().contention(controls);
            let subject = format!("{circuit}, {plan}, {name},");
            let (local, mut table) = harness.open(config, &[circuit], subject)?;
            harness.load(&local.engine, circuit, &mut table)?;
            let time = Duration::from_secs(arguments.seconds);
            harness
                .runtime
                .block_on(measure(local, &requests, time, &mut table))?;
            tables.push(table);
        }
    }
    Ok(tables)
}

async fn measure(
    local: LocalEngine,
    requests: &[RequestJson],
    time: Duration,
    table: &mut Table,
) -> Result<()> {
    let mut clients = Clients::new(local.target(), requests);
    let before = counters();
    let steady = clients.measure(IN_FLIGHT, time, FEWEST_PROOFS).await?;
    steady.add_to(table, "steady state, per proof");
    for (name, (before, after)) in ["page faults", "TLB shootdowns, whole machine"]
        .iter()
        .zip(before.into_iter().zip(counters()))
    {
        if let Some((before, after)) = before.zip(after).filter(|&(_, after)| after > 0) {
            // The proof before the measured ones counts here too.
            table.add(
                format!("  {name}, per proof"),
                ((after - before) / (steady.proofs as u64 + 1)) as f64,
                "",
            );
        }
    }
    let proofs = clients.stop().await?;
    local.engine.shutdown().await;
    verify_all(&proofs, table)
}

/// Page faults and TLB shootdowns, where the kernel reports them.
fn counters() -> [Option<u64>; 2] {
    let usage = getrusage(UsageWho::RUSAGE_SELF).ok();
    let interrupts = std::fs::read_to_string("/proc/interrupts").unwrap_or_default();
    let line = interrupts
        .lines()
        .find_map(|line| line.trim().strip_prefix("TLB:"));
    [
        usage.map(|usage| (usage.minor_page_faults() + usage.major_page_faults()) as u64),
        line.map(|line| {
            line.split_whitespace()
                .map_while(|count| count.parse::<u64>().ok())
                .sum()
        }),
    ]
}
