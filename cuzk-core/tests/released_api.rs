//! A program written against the releases since commit 5cc1123, which must go on compiling.
//!
//! It uses each public item with its exact signature, and each trait that a type implemented, so the
//! compiler makes most of the assertions. Additions pass, except those that would break a user: a
//! variant of an exhaustive enum, or a field of a variant. Never change a line to make it compile.

// The functions are there to be type-checked, and spell out the types that they check.
#![allow(dead_code, clippy::type_complexity)]

use std::fmt::{Debug, Display};
use std::future::Future;
use std::hash::Hash;
use std::io;
use std::ops::AddAssign;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use bellpepper_core::{Circuit, SynthesisError};
use bellperson::groth16::{Parameters, Proof, VerifyingKey};
use blstrs::{Bls12, G1Affine, G2Affine, Scalar};
use cuzk_core::{
    Config, Contention, DeviceChoice, DeviceError, DeviceMemory, DeviceStatus, Direction, Engine,
    Error, ErrorKind, Event, Forecast, Group, Key, KeyForm, KeyProblem, KeyStatus, Placement,
    Priority, Progress, Prover, ScalarField, SkippedDevice, Stage, StageTimes, Status, SynthError,
    Timings,
};
use ff::PrimeField;
use group::prime::PrimeCurveAffine;
use pasta_curves::{pallas, vesta};

/// Asserts that each of the types meets the bounds.
macro_rules! implement {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: () = {
            fn check<T: $($bounds)+>() {}
            $(let _ = check::<$type>;)+
        };
    };
}

/// Asserts that a struct has these public fields, of exactly these types.
macro_rules! fields {
    ($owner:ty { $($field:ident: $type:ty),+ $(,)? }) => {
        $(const _: fn($owner) -> $type = |value| value.$field;)+
    };
}

/// Asserts that an enum has these variants, which can be made from exactly these fields.
macro_rules! variants {
    ($owner:ident { $($variant:ident $(($item:ty))? $({ $($field:ident: $type:ty),+ })?),+ $(,)? }) => {
        $(const _: fn($($item)? $($($type),+)?) -> $owner =
            variants!(@make $owner $variant $(($item))? $({ $($field),+ })?);)+
    };
    (@make $owner:ident $variant:ident) => { || $owner::$variant };
    (@make $owner:ident $variant:ident ($item:ty)) => { $owner::$variant };
    (@make $owner:ident $variant:ident { $($field:ident),+ }) => {
        |$($field),+| $owner::$variant { $($field),+ }
    };
}

/// A future of `T` that can be spawned.
fn spawnable<T>(_: impl Future<Output = T> + Send) {}

/// The bounds of an error that can be boxed and sent to another thread.
fn is_error(_: &(impl std::error::Error + Send + Sync + 'static)) {}

implement!(Config, Engine, Prover => Clone + Debug + Send + Sync + Unpin);
implement!(Config => Default);
implement!(Error, DeviceError, KeyProblem, SynthError => std::error::Error + Send + Sync + Unpin);
implement!(
    Contention, DeviceChoice, DeviceMemory, DeviceStatus, Direction, ErrorKind, Event, KeyStatus,
    Placement, Priority, Progress<'static>, Stage, StageTimes, Status, Timings
    => Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe
);
implement!(Contention, DeviceChoice, Placement, Priority => Copy + Default + Eq);
implement!(DeviceMemory, Direction, ErrorKind, Stage => Copy + Eq);
implement!(StageTimes, Timings => Copy + Default + AddAssign);
implement!(Event, Progress<'static> => Copy);
implement!(Forecast, KeyForm => Copy + Debug + Default + Eq + Send + Sync);
implement!(KeyForm => Display);
implement!(SkippedDevice => Clone + Debug + Eq + Send + Sync);
implement!(Key => Debug + Send + Sync + From<PathBuf> + for<'a> From<&'a Path>);
implement!(Key => for<'a> From<&'a [u8]> + for<'a> From<&'a Parameters<Bls12>>);
implement!(Priority => Hash + Ord);
implement!(Stage => Hash);
implement!(DeviceChoice => FromStr<Err = DeviceError>);
implement!(Error => From<SynthError> + From<DeviceError> + From<tokio::task::JoinError>);
implement!(DeviceError => From<io::Error> + From<SynthError>);
implement!(KeyProblem => From<io::Error>);
implement!(SynthError => From<SynthesisError>);
implement!(G1Affine, G2Affine, pallas::Affine, vesta::Affine => Group);
implement!(Scalar, pallas::Scalar, vesta::Scalar => ScalarField);

fields!(Contention {
    reuse_buffers: bool,
    reaper: bool,
    g2_on_cpu: bool,
    g2_threads: usize,
    pin_g2_threads: bool,
    yield_to_g2: bool,
});
fields!(DeviceMemory {
    ordinal: u32,
    total: u64,
    budget: u64,
    used: u64
});
fields!(DeviceStatus {
    description: String,
    fault: Option<String>,
    poisoned: bool,
    memory: Option<DeviceMemory>,
});
fields!(Event {
    at: Instant,
    is_end: bool,
    stage: Stage,
    job: u64,
    priority: Priority,
    partition: Option<usize>,
    worker: Option<usize>,
    device: Option<usize>,
    kernel_time: Option<Duration>,
});
fields!(Forecast {
    placement: Placement,
    working_device_bytes: u64,
    working_host_bytes: u64,
    bus_bytes_per_partition: u64,
    bus_bytes_per_second: u64,
    time_per_partition: Option<Duration>,
});
fields!(KeyStatus {
    name: String,
    form: KeyForm,
    device: usize,
    placement: Placement,
    in_use: bool,
    idle: Duration,
    kept: bool,
});
fields!(Placement {
    device: u64,
    host: u64,
    file: u64
});
fields!(Progress<'static> { task: &'static str, done: u64, total: u64 });
fields!(SkippedDevice {
    ordinal: u32,
    reason: String
});
fields!(StageTimes {
    rows: Duration,
    ntt: Duration,
    msm_h: Duration,
    msm_witness: Duration
});
fields!(Status {
    devices: Vec<DeviceStatus>,
    skipped_devices: Vec<SkippedDevice>,
    keys: Vec<KeyStatus>,
    jobs: usize,
    host_memory_used: u64,
    host_memory_budget: u64,
});
fields!(Timings {
    check: Duration,
    witness: Duration,
    device: StageTimes,
    finish: Duration
});

variants!(DeviceChoice { Auto, Cpu, Cuda(u32) });
variants!(DeviceError {
    UnknownDevice(String),
    Unavailable { ordinal: u32, reason: String },
    OutOfMemory { memory: &'static str, needed: usize, free: usize, total: usize },
    Cancelled,
    Read(io::Error),
    LengthMismatch { bases: usize, scalars: usize },
    TransformSize(usize),
    TileShape { points: usize, rows: usize },
    Witness(SynthError),
});
variants!(Error {
    Circuit(SynthError),
    Unsatisfied { row: usize },
    Unconstrained { index: usize },
    Key { path: PathBuf, problem: KeyProblem },
    Write { path: PathBuf, cause: io::Error },
    Rejected { key: PathBuf },
    Device(DeviceError),
    NoDevice,
    QueueFull { limit: usize },
    ShuttingDown,
    Aborted(String),
    DiskFull { path: PathBuf, needed: u64, free: u64 },
    WrongDerivation { path: PathBuf },
    NoDerivedDirectory,
    MemoryTaken(DeviceError),
});
variants!(ErrorKind {
    BadInput,
    Busy,
    BrokenDevice,
    Other
});
variants!(KeyForm { Stock, Derived });
variants!(KeyProblem {
    Missing,
    MissingSrs,
    Empty,
    Short { found: u64, needed: u64 },
    Damaged(String),
    OtherCircuit { section: String, found: usize, needed: usize },
    Unpaired,
    Unofficial { found: String, official: String },
    Exists,
    Unreadable(io::Error),
    NotDerived,
    Version { found: u32, supported: u32 },
    StaleCircuit,
    OtherStockKey { stock: PathBuf },
    BeingDerived,
    DanglingLink { target: PathBuf },
    Mismatched,
});
variants!(Stage {
    Job,
    Check,
    Compile,
    LoadKey,
    Witness,
    Device,
    Finish,
    SelfTest
});
variants!(SynthError {
    Synthesis(SynthesisError),
    TooLarge { what: &'static str, count: usize, limit: usize },
    UnknownVariable { kind: &'static str, index: usize, allocated: usize },
    NoSuchNamespace(String),
    WitnessShape { inputs: usize, aux: usize, expected_inputs: usize, expected_aux: usize },
});

/// These variants hold types that cuzk-core does not export, which a program has only by inference.
fn variants_with_unnamed_types(error: DeviceError) {
    fn is_label(_: impl Copy + Debug + Display + Eq + Send + Sync) {}
    match error {
        DeviceError::BadPoint { query, index } => {
            let _: [usize; 2] = [index, query.point_bytes()];
            is_label(query);
        }
        DeviceError::Cuda(cause) => {
            is_error(&cause);
            let _ = DeviceError::from(cause);
        }
        _ => {}
    }
}

#[test]
fn exhaustive_enums_keep_their_variants_and_numbers() {
    use Direction::{Forward, Inverse};
    use Priority::{Critical, High, Low, Normal};

    // Patterns without a wildcard stop compiling when a variant is added.
    let _ = |(Forward | Inverse): Direction, (Low | Normal | High | Critical): Priority| ();
    assert_eq!([Forward, Inverse].map(|way| way as u8), [0, 1]);
    let priorities = [Low, Normal, High, Critical];
    assert_eq!(priorities.map(|priority| priority as u8), [0, 1, 2, 3]);
    assert!(priorities.is_sorted());
}

const _: fn(Config, DeviceChoice) -> Config = Config::device;
const _: fn(Config, u64) -> Config = Config::device_memory;
const _: fn(Config, u64) -> Config = Config::device_memory_reserve;
const _: fn(Config, u64) -> Config = Config::host_memory;
const _: fn(Config, usize) -> Config = Config::queue_limit;
const _: fn(Config, usize) -> Config = Config::workers_per_device;
const _: fn(Config, Contention) -> Config = Config::contention;
const _: fn(Config, Duration) -> Config = Config::evict_keys_after;
const _: fn(Config) -> Result<Engine, Error> = Engine::new;
const _: fn(&Engine) -> String = Engine::device;
const _: fn(&Engine) -> Option<u64> = Engine::device_memory_in_use;
const _: fn(&Engine) -> Status = Engine::status;
const _: fn(&Error) -> ErrorKind = Error::kind;
const _: fn(&Prover, Priority) -> Prover = Prover::with_priority;
const _: fn(&Prover) -> &VerifyingKey<Bls12> = Prover::verifying_key;
const _: fn(&StageTimes) -> Duration = StageTimes::total;

// Generic methods are called with no more than the bounds that the release asked for.

fn observers(
    timeline: impl Fn(Event) + Send + Sync + 'static,
    progress: impl Fn(Progress<'_>) + Send + Sync + 'static,
) {
    let _: Config = Config::default().timeline(timeline).progress(progress);
}

async fn circuits<C: Circuit<Scalar> + Send + 'static, P: AsRef<Path>>(
    engine: &Engine,
    prover: &Prover,
    circuit: fn() -> C,
    path: fn() -> P,
) {
    let _: Result<(), Error> = engine.generate_insecure_key(circuit(), path()).await;
    let _: Result<Prover, Error> = engine.register(circuit(), path()).await;
    spawnable(engine.generate_insecure_key::<C>(circuit(), "key"));
    spawnable(engine.register::<C>(circuit(), "key"));
    spawnable::<Result<Proof<Bls12>, Error>>(prover.prove::<C>(circuit()));
    spawnable::<()>(engine.shutdown());
}

async fn keys_and_batches<C: Circuit<Scalar> + Send + 'static, K: Into<Key>>(
    engine: &Engine,
    prover: &Prover,
    circuit: fn() -> C,
    key: K,
) {
    let _: Result<Prover, Error> = engine.register_key::<C>(circuit(), key).await;
    spawnable(engine.register_key::<C>(circuit(), PathBuf::new()));
    spawnable::<Result<Vec<Result<Proof<Bls12>, Error>>, Error>>(
        prover.prove_many::<C>([circuit()]),
    );
    spawnable::<Result<(), Error>>(engine.derive_key::<C>(
        circuit(),
        Some(circuit()),
        "key",
        "derived",
    ));
}

/// The circuits of the blocking calls may borrow, and only a batch's must be `Send`.
fn blocking_calls<C: Circuit<Scalar>, B: Circuit<Scalar> + Send>(
    engine: &Engine,
    prover: &Prover,
    circuit: fn() -> C,
    batch: impl IntoIterator<Item = B>,
    key: impl Into<Key>,
) {
    let _: Result<Prover, Error> = engine.register_blocking(circuit(), key);
    let _: Result<Proof<Bls12>, Error> = prover.prove_blocking(circuit());
    let _: Result<Vec<Result<Proof<Bls12>, Error>>, Error> = prover.prove_many_blocking::<B>(batch);
}

fn derived_keys(directory: impl Into<PathBuf>) {
    let _: Config = Config::default().derived_keys(directory);
}

fn primitives<G: Group, F: ScalarField>() {
    fn supertraits<G: PrimeCurveAffine, F: PrimeField>() {}
    supertraits::<G, F>();
    let _: fn(&Engine, &[G], &[G::Scalar]) -> Result<G::Curve, Error> = Engine::msm::<G>;
    let _: fn(&Engine, &mut [F], Direction) -> Result<(), Error> = Engine::ntt::<F>;
}

#[cfg(feature = "filecoin")]
mod filecoin {
    use cuzk_core::filecoin::{
        priority, sufficient_host_memory, CircuitId, Fault, FilecoinProof, JobQueue, Kind,
        ParamsDir, QueueSlot, Request, RequestError, UnknownCircuit,
    };

    use super::*;

    implement!(
        CircuitId, Fault, FilecoinProof, Kind, ParamsDir, Request, RequestError, UnknownCircuit
        => Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe
    );
    implement!(CircuitId, Kind => Copy + Display + Hash + Ord);
    implement!(Fault, FilecoinProof, ParamsDir, Request => Clone);
    implement!(Fault, RequestError, UnknownCircuit => std::error::Error);
    implement!(CircuitId => FromStr<Err = UnknownCircuit>);
    implement!(JobQueue, QueueSlot => Debug + Send + Sync);
    implement!(ParamsDir => Default);
    implement!(Request => Eq);
    implement!(RequestError => From<Fault>);
    implement!(Error => From<RequestError>);

    fields!(FilecoinProof { bytes: Vec<u8>, key_form: KeyForm, timings: Timings });
    fields!(Request {
        request_id: String,
        kind: Kind,
        sector_size: u64,
        registered_proof: u64,
        priority: u32,
        vanilla_proof: Vec<u8>,
        vanilla_proofs: Vec<Vec<u8>>,
        sector_number: u64,
        miner_id: u64,
        randomness: Vec<u8>,
        partition_index: u32,
        comm_r_old: Vec<u8>,
        comm_r_new: Vec<u8>,
        comm_d_new: Vec<u8>,
    });

    variants!(Error { Request(RequestError) });
    variants!(RequestError {
        TooLarge { limit: usize },
        NotARequest(String),
        MinerNeeded,
        UnknownProofType { kind: Kind, number: u64, first: u64, last: u64 },
        TypeMismatch { number: u64, evidence: String },
        NoSectors,
        DuplicateSector(u64),
        Randomness,
        BadSectors(Vec<(u64, Fault)>),
        Field(Fault),
    });
    variants!(Kind {
        PoRep,
        Snap,
        WindowPoSt,
        WinningPoSt
    });

    const _: fn(&Request) -> Priority = priority;
    const _: fn(&Error) -> Option<u64> = sufficient_host_memory;
    const _: fn(CircuitId) -> Kind = CircuitId::kind;
    const _: fn(CircuitId) -> u64 = CircuitId::sector_size;
    const _: fn(Config, ParamsDir) -> Config = Config::params;
    const _: fn(&Config, CircuitId) -> Result<(), Error> = Config::check_params;
    const _: fn(&Config, CircuitId) -> Result<(), Error> = Config::check_verifying_key;
    const _: fn(&Config) -> Result<(), Error> = Config::check_aggregation_srs;
    const _: fn(&Config, CircuitId) -> Result<(), Error> = Config::check_derived_key;
    const _: fn(&Config, CircuitId) -> Result<Vec<Result<Forecast, Error>>, Error> =
        Config::forecast;
    const _: fn(&Engine, usize) -> JobQueue = JobQueue::new;
    const _: fn(&JobQueue, usize) = JobQueue::set_limit;
    const _: fn(ParamsDir, bool) -> ParamsDir = ParamsDir::insecure;
    const _: fn(&ParamsDir) -> &Path = ParamsDir::path;
    const _: fn(&ParamsDir, CircuitId) -> PathBuf = ParamsDir::proving_key;
    const _: fn(&ParamsDir, CircuitId) -> PathBuf = ParamsDir::verifying_key;
    const _: fn(&ParamsDir) -> PathBuf = ParamsDir::aggregation_srs;
    const _: usize = Request::MAX_JSON_BYTES;
    const _: fn(&[u8], Option<u64>) -> Result<Request, RequestError> = Request::from_json;
    const _: fn(&Request) -> Vec<u8> = Request::to_json;
    const _: fn(Kind, u64) -> Request = Request::new;
    const _: fn(CircuitId, u64) -> Request = Request::sample;
    const _: fn(&Request) -> Result<CircuitId, RequestError> = Request::circuit;

    fn generic_functions(path: impl Into<PathBuf>) {
        let _: ParamsDir = ParamsDir::new(path);
        let _: Vec<CircuitId> = CircuitId::all().collect();
    }

    fn proving(engine: &Engine, circuit: CircuitId, request: Request) {
        spawnable::<Result<(), Error>>(engine.preload(circuit));
        spawnable::<Result<(), Error>>(engine.keep(circuit));
        spawnable::<Result<bool, Error>>(engine.evict(circuit));
        spawnable::<Result<(), Error>>(engine.generate_insecure_params(circuit));
        spawnable::<Result<FilecoinProof, Error>>(engine.prove_filecoin(request));
        spawnable::<Result<(), Error>>(engine.derive_params(circuit));
    }

    fn queues(queue: JobQueue, request: Request) -> Result<(), Error> {
        let (_slot, proof): (QueueSlot, _) = queue.submit(request)?;
        let drained = queue.close();
        drop(queue);
        spawnable::<Result<FilecoinProof, Error>>(proof);
        spawnable::<()>(drained);
        Ok(())
    }

    // The rest return types that cuzk-core does not export, whose methods a program can still call.

    fn key_files(circuit: CircuitId) {
        fn is_value(_: impl Clone + Debug + Eq + Send + Sync) {}
        for file in [circuit.proving_key(), circuit.verifying_key()] {
            let _: &str = file.name();
            let _: Option<&'static str> = file.official_digest();
            is_value(file);
        }
    }

    fn claims(request: &Request, proof: &[u8]) -> Result<(), RequestError> {
        fn is_shareable(_: impl Debug + Send + Sync + 'static) {}
        let claim = Request::check(request)?;
        let _: CircuitId = claim.circuit();
        let _: usize = claim.partitions();
        let _: Result<Vec<Scalar>, RequestError> = claim.public_inputs(0usize);
        let _: Result<_, RequestError> = claim.witness_in(0usize, Some(claim.witness(0usize)?));
        let _: Option<[u8; 32]> = claim.aggregation_transcript();
        let _: Result<bool, _> = claim.verify_with_stock(proof).inspect_err(is_error);
        is_shareable(claim);
        Ok(())
    }

    fn compiled_circuits(id: CircuitId, request: &Request, progress: &(dyn Fn(usize) + Sync)) {
        let compiled: Result<_, SynthError> = id.compile();
        let circuit = compiled.unwrap();
        let witness = request.check().unwrap().witness(0).unwrap();
        let _: [usize; 3] = [circuit.inputs(), circuit.aux(), circuit.columns()];
        let _: [usize; 2] = [circuit.rows(), circuit.domain_size()];
        let _: [usize; 2] = [circuit.blocks().len(), circuit.instances().len()];
        let _: Result<(), SynthError> = circuit.check_shape(&witness);
        let _: Result<Option<usize>, SynthError> = circuit.first_unsatisfied_row(&witness);
        let conforms = request.check_conformance(&circuit, 0usize, progress);
        let _: Result<(), _> = conforms.inspect_err(is_error);
    }
}
