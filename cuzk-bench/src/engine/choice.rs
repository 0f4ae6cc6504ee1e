//! Shows that timing turns the choice of kernels.
//!
//! The competing kernels get a few of the GPU's multiprocessors. A neighbouring kernel has all the others,
//! and first idles, then takes the memory's time, and then idles again.

use anyhow::Result;
use cuzk_bench::table::Table;

#[derive(clap::Args)]
pub struct Arguments {
    /// The multiprocessors that the neighbour leaves [default: a sixth]
    #[arg(long, value_parser = crate::support::harness::positive)]
    multiprocessors: Option<usize>,
}

#[cfg(not(feature = "cuda"))]
pub fn run(_: &Arguments) -> Result<Table> {
    anyhow::bail!("this needs a GPU, and a program that was built with the `cuda` feature")
}

#[cfg(feature = "cuda")]
pub fn run(arguments: &Arguments) -> Result<Table> {
    use cuzk_gpu::{examples, BaseForm, Demand, Kernels, Machine, MachinePlan, PlannedKey};

    let kernels = Kernels::new(0)?;
    let all = kernels.info.multiprocessors as usize;
    let own = arguments
        .multiprocessors
        .unwrap_or(all.div_ceil(6))
        .min(all);
    let mut table = Table::new(format!("the choice of kernels on {}", kernels.info.name));
    table.add("multiprocessors that the neighbour leaves", own as f64, "");
    let key = [PlannedKey {
        name: "porep-32g".into(),
        dimensions: examples::key("porep-32g, derived").into(),
        host_bytes_per_copy: 0,
        file_bytes_per_second: f64::MAX,
        demand: Demand::Throughput { share: 1.0 },
        is_needed: true,
    }];
    for (neighbour, takes_bandwidth) in [("idle", false), ("busy", true), ("idle again", false)] {
        let limits = kernels.time_beside(own, takes_bandwidth)?;
        crate::support::card::add_timing(&format!("{neighbour}: "), limits.timing(), &mut table);
        let machine = Machine {
            devices: vec![Some(examples::card(limits, 23 << 30))],
            leaves_room: true,
            host_bytes: 48 << 30,
            loan_bytes: 0,
        };
        let plan = MachinePlan::new(&machine, &key).keys.remove(0).remove(0);
        let form = plan
            .map_err(cuzk_gpu::DeviceError::from)?
            .forecast
            .base_form;
        let share = f64::from(u8::from(form == BaseForm::Hessian)) * 100.0;
        table.add(format!("{neighbour}: PoRep takes Hessian sums"), share, "%");
    }
    Ok(table)
}
