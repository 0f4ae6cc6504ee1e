//! Really sealed sectors, proved on a GPU. The stock crates read their settings once per process,
//! so each device has a test program of its own.

mod sealed;

#[tokio::test]
#[ignore = "needs a GPU"]
async fn the_stock_verifiers_accept_every_kind_and_variant() {
    let keys = tempfile::tempdir().unwrap();
    sealed::prove_everything(cuzk_core::DeviceChoice::Cuda(0), keys.path()).await;
}
