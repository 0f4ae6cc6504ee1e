//! The soak's daemon: the program itself, with devices that fail now and then.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cuzk_gpu::faults::{Fault, FaultyDevice, Rates};

/// Files in the daemon's working directory: a line for each fault, and the heap's size in bytes.
const FAULTS: &str = "faults";
const HEAP: &str = "heap";
const HEAP_INTERVAL: Duration = Duration::from_millis(200);

/// Runs `cuzk` with these arguments. Each load and each proof has each fault with probability `rate`.
pub fn serve(rate: f64, arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let rates = Rates {
        bit_flip: rate,
        out_of_memory: rate,
    };
    let record = |fault| {
        let file = File::options().create(true).append(true).open(FAULTS);
        let _ = file.and_then(|mut file| file.write_all(format!("{fault:?}\n").as_bytes()));
    };
    cuzk_daemon::main(arguments, &|config| {
        // This is started here, because the daemon changes its environment while it has one thread.
        std::thread::spawn(report_heap);
        config.wrap_devices(move |device| {
            Arc::new(FaultyDevice::new(device, rand::random(), rates).on_fault(record))
        })
    })
}

fn report_heap() {
    while let Some(bytes) = crate::support::heap::allocated_bytes() {
        let _ = cuzk_bench::table::replace(HEAP.as_ref(), &bytes.to_string());
        std::thread::sleep(HEAP_INTERVAL);
    }
}

/// How often the daemons in this directory have had a fault.
pub fn count(directory: &Path, fault: Fault) -> usize {
    let lines = fs::read_to_string(directory.join(FAULTS)).unwrap_or_default();
    lines.matches(&format!("{fault:?}")).count()
}

/// The bytes that the daemon in this directory has allocated and not freed, where that is known.
pub async fn heap_bytes(directory: &Path) -> Result<Option<u64>> {
    tokio::time::sleep(3 * HEAP_INTERVAL).await;
    let text = fs::read_to_string(directory.join(HEAP)).ok();
    Ok(text.map(|text| text.parse()).transpose()?)
}
