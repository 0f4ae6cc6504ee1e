//! The manager watches key files, so that jobs need not.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::Arc;
use std::time::Duration;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::KeyShape;

use super::*;
use crate::keys::{CircuitHandle, KeyOrigin, ProvingKey};

/// A key file on a disk that can hang, and whose hashing can take as long as a test likes.
#[derive(Clone)]
struct Disk {
    file: PathBuf,
    hangs: Arc<AtomicBool>,
    is_hashing: Arc<AtomicBool>,
}

fn block_while(flag: &AtomicBool) {
    while flag.load(SeqCst) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl KeyOrigin for Disk {
    fn paths(&self) -> [PathBuf; 2] {
        block_while(&self.hangs);
        [self.file.clone(), self.file.clone()]
    }

    fn verifying_key(&self) -> Result<VerifyingKey<Bls12>, Error> {
        crate::keys::KeyFile::open(&self.file)?.verifying_key()
    }

    fn open(&self, _: Option<Arc<KeyShape>>) -> Result<ProvingKey, Error> {
        block_while(&self.is_hashing);
        harness::open_key(&self.file)
    }
}

fn watch(harness: &Harness, name: &str) -> (CircuitHandle, Disk) {
    let disk = Disk {
        file: harness.copy_of_key(name),
        hangs: Arc::default(),
        is_hashing: Arc::default(),
    };
    let keys = &harness.engine.scheduler.keys;
    (keys.watched(name.into(), Normal, || disk.clone()), disk)
}

/// Does what a Filecoin request does once it is checked.
async fn prove(harness: &Harness, handle: &CircuitHandle) -> Result<(), Error> {
    let stock = match handle.stock_key_if_serving() {
        Some(stock) => stock,
        None => handle.look().await?,
    };
    (harness.prove_with(Default::default(), handle, &stock, &[circuit(1)])).await
}

#[tokio::test]
async fn a_loaded_key_proves_while_its_disk_hangs_and_the_stall_is_reported() {
    let mut config = Config::default();
    config.intervals.stall = Duration::from_millis(200);
    let harness = Harness::new(1, config).await;
    let (handle, disk) = watch(&harness, "post");
    let is_stalled = |harness: &Harness| harness.engine.status().circuits[0].stalled_for.is_some();
    prove(&harness, &handle).await.unwrap();
    disk.hangs.store(true, SeqCst);
    harness.until(is_stalled).await;
    prove(&harness, &handle).await.unwrap();
    disk.hangs.store(false, SeqCst);
    harness.until(|harness| !is_stalled(harness)).await;
}

#[tokio::test]
async fn other_circuits_go_on_while_several_keys_are_hashed() {
    let harness = Harness::new(1, Config::default()).await;
    let [first, second, other] = ["first", "second", "other"].map(|name| watch(&harness, name));
    first.1.is_hashing.store(true, SeqCst);
    second.1.is_hashing.store(true, SeqCst);
    let meanwhile = async {
        prove(&harness, &other.0).await?;
        assert_eq!(harness.devices[0].loads.load(SeqCst), 1);
        first.1.is_hashing.store(false, SeqCst);
        second.1.is_hashing.store(false, SeqCst);
        Ok(())
    };
    let slow = [&first, &first, &second, &second].map(|(handle, _)| prove(&harness, handle));
    tokio::try_join!(futures_util::future::try_join_all(slow), meanwhile).unwrap();
}

#[tokio::test]
async fn after_a_failure_and_a_good_proof_the_loaded_key_outlives_its_file_again() {
    let harness = Harness::new(1, Config::default()).await;
    let (handle, disk) = watch(&harness, "post");
    harness.devices[0].bit_flips.store(6, SeqCst);
    assert!(matches!(
        prove(&harness, &handle).await,
        Err(Error::Rejected { .. })
    ));
    assert!(handle.stock_key_if_serving().is_none());
    prove(&harness, &handle).await.unwrap();

    std::fs::remove_file(&disk.file).unwrap();
    handle.look().await.unwrap();
    assert!(harness.engine.status().circuits[0].problem.is_some());
    prove(&harness, &handle).await.unwrap();
}

#[tokio::test]
async fn a_kept_key_is_loaded_when_its_file_comes() {
    let harness = Harness::new(1, Config::default()).await;
    let (handle, disk) = watch(&harness, "post");
    std::fs::remove_file(&disk.file).unwrap();
    handle.keep();
    assert!(matches!(handle.look().await, Err(Error::Key { .. })));
    std::fs::rename(harness.copy_of_key("download"), &disk.file).unwrap();
    harness
        .until(|harness| harness.engine.status().keys.len() == 1)
        .await;
    assert_eq!(harness.engine.status().circuits[0].problem, None);
}
