//! Really sealed sectors, proved on the CPU. The stock crates read their settings once per process,
//! so each device has a test program of its own.

mod sealed;

#[tokio::test]
async fn the_stock_verifiers_accept_every_kind_and_variant() {
    // The CPU takes more than a minute to make the keys, so the daemon's tests use the same ones.
    let keys = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("test-keys");
    sealed::prove_everything(cuzk_core::DeviceChoice::Cpu, &keys).await;
}
