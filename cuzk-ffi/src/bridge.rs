//! The declarations shared with `cuda-src/bridge.h`.

#[cxx::bridge(namespace = "cuzk")]
pub(crate) mod ffi {
    /// A group that kernels exist for.
    #[derive(Debug)]
    enum Curve {
        /// BLS12-381's first group.
        G1,
        /// BLS12-381's second group.
        G2,
        /// Pallas.
        Pallas,
        /// Vesta.
        Vesta,
    }

    /// A device's properties.
    #[derive(Clone, Debug)]
    struct DeviceInfo {
        /// The product name.
        name: String,
        /// The compute capability, as 90 for 9.0.
        architecture: i32,
        /// The newest CUDA version of the driver, as 13000 for 13.0.
        driver: i32,
        /// Its multiprocessors.
        multiprocessors: i32,
        /// Their highest clock rate.
        kilohertz: i32,
        /// Whether this build has code that the device runs.
        supported: bool,
        /// Memory that no process has taken.
        free_bytes: usize,
        /// All memory.
        total_bytes: usize,
    }

    /// What a multi-scalar multiplication needs and returns.
    #[derive(Debug)]
    struct MsmPlan {
        /// The scratch memory that it needs.
        scratch_bytes: usize,
        /// The parts in which each step is queued.
        batches: u32,
        /// It writes one Jacobian point per entry; the result is `Σ 2^shift · point`.
        shifts: Vec<u32>,
    }

    #[derive(Clone, Copy, Debug, Default)]
    struct Region {
        address: usize,
        bytes: usize,
    }

    #[derive(Clone, Copy)]
    struct SetSpans {
        words: Region,
        ranks: Region,
    }

    struct WitnessSpans {
        ones: Region,
        wide: SetSpans,
        values: Region,
    }

    struct BlockSpans {
        starts: Region,
        terms: Region,
        coefficients: Region,
        long_rows: Region,
        short_limit: u32,
        instances: Region,
        instance_words: u32,
    }

    /// The dimensions of a multi-scalar multiplication.
    #[derive(Clone, Copy, Debug)]
    struct MsmSize {
        /// The group.
        curve: Curve,
        /// The terms of all steps.
        total: usize,
        /// The most terms in one step; at least 1.
        step: usize,
        /// The most memory for buckets. Less means narrower windows.
        bucket_bytes: usize,
        /// The most memory for affine sums. Too little means slower additions.
        run_bytes: usize,
        /// 0 if the terms have scalars. Otherwise they have a bit in each of this many witnesses,
        /// at most 16, and the result is one point for each witness.
        witnesses: u32,
    }

    #[derive(Clone, Copy)]
    struct Bases {
        points: Region,
        first: usize,
    }

    struct MsmStep {
        bases: Bases,
        scalars: Region,
        listed: Region,
        first: usize,
        count: usize,
        reversed_bits: u32,
        batch: u32,
        resume: bool,
    }

    struct PatternStep {
        bases: Bases,
        ones: Region,
        density: SetSpans,
        first_word: usize,
        end_word: usize,
        resume: bool,
    }

    // SAFETY: the signatures are checked against the header at compile time. The functions reach
    // host memory only through the slices given, and are done with those when they return.
    unsafe extern "C++" {
        include!("bridge.h");

        type Stream;
        type Event;
        type Memory;
        type PinnedMemory;

        fn device_count() -> Result<i32>;
        fn device_info(device: i32) -> Result<DeviceInfo>;
        fn new_stream(device: i32, urgent: bool) -> Result<UniquePtr<Stream>>;
        fn spin(self: &Stream) -> Result<()>;
        fn record_event(stream: &Stream) -> Result<UniquePtr<Event>>;
        fn wait(self: &Event) -> Result<()>;
        fn milliseconds_since(self: &Event, earlier: &Event) -> Result<f32>;
        fn allocate(device: i32, bytes: usize) -> Result<UniquePtr<Memory>>;
        fn address(self: &Memory) -> usize;
        fn allocate_pinned(device: i32, bytes: usize) -> Result<UniquePtr<PinnedMemory>>;
        fn bytes(self: &PinnedMemory) -> &[u8];
        fn bytes_mut(self: Pin<&mut PinnedMemory>) -> &mut [u8];
        fn fill(stream: &Stream, region: Region, byte: u8) -> Result<()>;
        fn upload(stream: &Stream, to: Region, from: &[u8]) -> Result<()>;
        fn download(stream: &Stream, to: &mut [u8], from: Region) -> Result<()>;

        fn evaluate_rows(
            stream: &Stream,
            out: Region,
            block: &BlockSpans,
            witness: &WitnessSpans,
        ) -> Result<()>;
        fn find_wide_bases(
            stream: &Stream,
            out: Region,
            wide: SetSpans,
            density: SetSpans,
        ) -> Result<()>;

        fn ntt(
            stream: &Stream,
            curve: Curve,
            data: Region,
            roots: Region,
            inverse: bool,
        ) -> Result<()>;
        fn reorder(stream: &Stream, curve: Curve, data: Region, scale: &[u8]) -> Result<()>;
        fn quotient(
            stream: &Stream,
            a: Region,
            b: Region,
            spare: Region,
            roots: Region,
            d_scale: &[u8],
            c_scale: &[u8],
        ) -> Result<()>;

        fn plan_msm(stream: &Stream, size: &MsmSize) -> Result<MsmPlan>;
        fn msm_step(stream: &Stream, size: &MsmSize, step: &MsmStep, scratch: Region)
            -> Result<()>;
        fn pattern_step(
            stream: &Stream,
            size: &MsmSize,
            step: &PatternStep,
            scratch: Region,
        ) -> Result<()>;
        fn gather_bases(
            stream: &Stream,
            curve: Curve,
            out: Region,
            bases: Bases,
            listed: Region,
        ) -> Result<()>;
        fn msm_finish(stream: &Stream, size: &MsmSize, out: Region, scratch: Region) -> Result<()>;
        fn bit_sum(
            stream: &Stream,
            curve: Curve,
            out: Region,
            bases: Bases,
            ones: Region,
            density: SetSpans,
            scratch: Region,
        ) -> Result<()>;

        fn decode_points(
            stream: &Stream,
            curve: Curve,
            points: Region,
            first_bad: Region,
        ) -> Result<()>;
        fn multiply_generator(
            stream: &Stream,
            curve: Curve,
            out: Region,
            scalars: Region,
            table: Region,
            scratch: Region,
        ) -> Result<()>;
    }
}

macro_rules! thread_safe {
    ($($handle:ty),*) => {$(
        // SAFETY: the CUDA runtime is thread-safe, each call first selects its handle's device for
        // the calling thread, and no handle changes after its construction.
        unsafe impl Send for $handle {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $handle {}
    )*};
}

thread_safe!(ffi::Stream, ffi::Event, ffi::Memory, ffi::PinnedMemory);
