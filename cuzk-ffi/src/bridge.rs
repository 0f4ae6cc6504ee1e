//! The declarations shared with `cuda-src/bridge.h`.

#[cxx::bridge(namespace = "cuzk")]
pub(crate) mod ffi {
    /// A group that kernels exist for.
    #[derive(Debug)]
    enum Curve {
        /// BLS12-381's first group.
        G1,
        /// The same with its bases in twisted Hessian coordinates. Results have the usual form.
        HessianG1,
        /// BLS12-381's second group.
        G2,
        /// Pallas.
        Pallas,
        /// Vesta.
        Vesta,
    }

    /// See `crate::CudaErrorKind`, which also exists without CUDA.
    enum CudaErrorKind {
        OutOfMemory,
        Poisoned,
        WrongCall,
        Unavailable,
        DriverMismatch,
    }

    /// A device's properties.
    #[derive(Clone, Debug)]
    struct DeviceInfo {
        /// The product name.
        name: String,
        /// The compute capability, as 90 for 9.0.
        architecture: u32,
        /// The newest CUDA version of the driver, as 13000 for 13.0.
        driver: i32,
        /// Its multiprocessors.
        multiprocessors: i32,
        /// The most threads that one of them holds.
        resident_threads: i32,
        /// The most shared memory that one block can have.
        shared_bytes: usize,
        /// The multiprocessors' highest clock rate.
        kilohertz: i32,
        /// The peak speed of its memory, by its clock and its bus's width.
        memory_bytes_per_second: f64,
        /// Whether this build has code that the device runs.
        supported: bool,
        /// Memory that no process has taken.
        free_bytes: usize,
        /// All memory.
        total_bytes: usize,
    }

    #[derive(Clone, Copy, Debug, Default)]
    struct Region {
        address: usize,
        bytes: usize,
    }

    #[derive(Clone, Copy)]
    struct SetRegions {
        words: Region,
        ranks: Region,
    }

    struct WitnessRegions {
        ones: Region,
        wide: SetRegions,
        values: Region,
        linked_values: u32,
        omitted_values: u32,
    }

    struct BlockRegions {
        starts: Region,
        terms: Region,
        coefficients: Region,
        small_coefficients: Region,
        long_rows: Region,
        short_limit: u32,
        instances: Region,
        instance_words: u32,
        reference: Region,
        byte_values: Region,
        factor: Region,
    }

    struct ColumnRange {
        density: SetRegions,
        first_word: usize,
        end_word: usize,
        first_base: usize,
    }

    /// A part of a multiplication's scratch memory.
    #[derive(Clone, Copy, Debug)]
    struct Extent {
        /// Its distance from the start of that memory.
        offset: usize,
        /// Its length.
        bytes: usize,
    }

    /// The dimensions of a multi-scalar multiplication, and the parts of its scratch memory in the
    /// order in which they lie there. `cuda-src/kernels` explains each part.
    #[derive(Clone, Copy, Debug)]
    struct MsmLayout {
        /// The group.
        curve: Curve,
        /// 0 if the terms have scalars. Otherwise they have a bit in each of this many witnesses.
        witnesses: u32,
        /// The windows that a scalar is cut into.
        windows: u32,
        /// The separate sums that it computes.
        outputs: u32,
        /// If the bases are those that `gather_bases` wrote, the room of each output's, and otherwise 0.
        output_bases: u32,
        /// The logarithm of the number of projective buckets that one thread reduces.
        log_strip: u32,
        /// The most terms that are recoded at a time.
        step_terms: usize,
        /// The kernels that fill buckets have a block for each.
        multiprocessors: u32,
        /// The threads in each block that sums runs, or 0 if the buckets are projective.
        run_threads: u32,
        /// The number of listed terms, that of live runs, and those of 32 levels of merges, in 32 bits
        /// each.
        counters: Extent,
        /// The recoded scalars.
        planes: Extent,
        /// The base of each listed term.
        listed_bases: Extent,
        /// Two buffers of keys and values.
        entries: Extent,
        /// The sort's own memory.
        sort: Extent,
        /// Where the sorted entries of each bucket of a batch end.
        bucket_ends: Extent,
        /// The sum with which each segment continues a bucket.
        head_sums: Extent,
        /// That bucket.
        head_keys: Extent,
        /// The buckets of all windows.
        buckets: Extent,
        /// The plain and the weighted sum of each strip of buckets.
        strip_sums: Extent,
        /// For each bucket of a batch, its part of the run that it ends in.
        tails: Extent,
        /// The sum of each run.
        run_sums: Extent,
        /// For each run or pair, its slope's numerator over a common denominator.
        numerators: Extent,
    }

    /// Windows that are sorted and added together.
    #[derive(Clone, Copy, Debug)]
    struct WindowBatch {
        /// The first window.
        first: u32,
        /// The number of windows.
        count: u32,
        /// The terms that were recoded.
        terms: usize,
        /// Whether their bases were listed. Otherwise term i has base i.
        is_listed: bool,
    }

    /// How sorted entries are added to their buckets.
    #[derive(Clone, Copy, Debug)]
    struct Accumulation {
        /// For affine buckets, the runs that the entries are cut into.
        runs: u32,
        /// The entries in each run.
        run_length: u32,
        /// For projective buckets, the threads that share the entries.
        segments: u32,
        /// The entries for each thread of a tile of the counting sort, which serves only digits, or 0
        /// for the radix sort.
        sort_tile: u32,
        /// Whether an earlier step has added to these buckets.
        has_content: bool,
    }

    // SAFETY: the signatures are checked against the header at compile time. The functions reach
    // host memory only through the slices given, and are done with those when they return.
    unsafe extern "C++" {
        include!("bridge.h");

        type Stream;
        type Event;
        type Memory;
        type PinnedMemory;

        fn take_error_kind() -> CudaErrorKind;
        fn device_count() -> Result<i32>;
        fn device_info(device: i32) -> Result<DeviceInfo>;
        fn free_memory(device: i32) -> Result<usize>;
        fn reserve_stacks(device: i32, bytes: usize) -> Result<()>;
        fn pci_address(device: i32) -> Result<String>;
        fn has_context(device: i32) -> bool;
        fn end_context(device: i32) -> Result<()>;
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
        fn copy_on_device(stream: &Stream, to: Region, from: Region) -> Result<()>;
        fn upload(stream: &Stream, to: Region, from: &[u8]) -> Result<()>;
        fn download(stream: &Stream, to: &mut [u8], from: Region) -> Result<()>;

        fn imitate_shared_memory(device: i32, bytes: usize) -> Result<()>;

        fn scramble(stream: &Stream, region: Region) -> Result<()>;
        fn occupy(
            stream: &Stream,
            multiprocessors: u32,
            stop: Region,
            memory: Region,
        ) -> Result<()>;

        fn evaluate_rows(
            stream: &Stream,
            out: Region,
            block: &BlockRegions,
            witness: &WitnessRegions,
        ) -> Result<()>;
        fn evaluate_sum_of_rows(
            stream: &Stream,
            out: Region,
            first: &BlockRegions,
            second: &BlockRegions,
            witness: &WitnessRegions,
        ) -> Result<()>;

        fn ntt(
            stream: &Stream,
            curve: Curve,
            data: Region,
            roots: Region,
            inverse: bool,
        ) -> Result<()>;
        fn reorder(stream: &Stream, curve: Curve, data: Region, scale: &[u8]) -> Result<()>;
        fn interpolate(
            stream: &Stream,
            out: Region,
            values: Region,
            factor: Region,
            roots: Region,
            coset: bool,
        ) -> Result<()>;
        fn convolve_plainly(
            stream: &Stream,
            data: Region,
            roots: Region,
            coset: bool,
        ) -> Result<()>;
        #[allow(clippy::too_many_arguments)]
        fn quotient(
            stream: &Stream,
            out: Region,
            d: Region,
            c: Region,
            log_n: u32,
            roots: Region,
            d_scale: &[u8],
            c_scale: &[u8],
        ) -> Result<()>;
        fn pointwise(
            stream: &Stream,
            out: Region,
            left: Region,
            right: Region,
            add: bool,
        ) -> Result<()>;

        fn twiddle_matrices_bytes() -> usize;
        fn write_twiddle_matrices(stream: &Stream, matrices: Region, roots: Region) -> Result<()>;
        fn convolve(
            stream: &Stream,
            vector: Region,
            roots: Region,
            matrices: Region,
            multiprocessors: u32,
            differentiates: bool,
        ) -> Result<()>;
        fn interpolate_by_matrices(
            stream: &Stream,
            vector: Region,
            roots: Region,
            matrices: Region,
            multiprocessors: u32,
            coset: bool,
        ) -> Result<()>;

        fn pack(
            stream: &Stream,
            index: Region,
            values: Region,
            count: Region,
            input: Region,
        ) -> Result<()>;
        fn add_packed(stream: &Stream, out: Region, index: Region, values: Region) -> Result<()>;

        fn recode(
            stream: &Stream,
            layout: &MsmLayout,
            scratch: Region,
            scalars: Region,
            first: usize,
            count: usize,
            reversed_bits: u32,
        ) -> Result<()>;
        fn recode_nonzero(
            stream: &Stream,
            layout: &MsmLayout,
            scratch: Region,
            scalars: Region,
            scale: &[u8],
        ) -> Result<()>;
        fn recode_witness(
            stream: &Stream,
            layout: &MsmLayout,
            scratch: Region,
            witness: &WitnessRegions,
            columns: &ColumnRange,
            bases: usize,
            output: u32,
        ) -> Result<()>;
        fn add_windows(
            stream: &Stream,
            layout: &MsmLayout,
            scratch: Region,
            bases: Region,
            batch: &WindowBatch,
            accumulation: &Accumulation,
        ) -> Result<()>;
        fn add_patterns(
            stream: &Stream,
            layout: &MsmLayout,
            scratch: Region,
            bases: Region,
            columns: &ColumnRange,
            ones: Region,
            accumulation: &Accumulation,
        ) -> Result<()>;
        fn reduce_buckets(
            stream: &Stream,
            layout: &MsmLayout,
            scratch: Region,
            out: Region,
        ) -> Result<()>;
        fn gather_bases(
            stream: &Stream,
            curve: Curve,
            out: Region,
            bases: Region,
            columns: &ColumnRange,
            wide: SetRegions,
        ) -> Result<()>;
        fn bit_sum(
            stream: &Stream,
            curve: Curve,
            out: Region,
            bases: Region,
            columns: &ColumnRange,
            ones: Region,
            block_sums: Region,
        ) -> Result<()>;

        fn decode_points(
            stream: &Stream,
            curve: Curve,
            points: Region,
            admits_identity: bool,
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

        fn g1_ntt(
            stream: &Stream,
            points: Region,
            factors: Region,
            twiddles: Region,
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
