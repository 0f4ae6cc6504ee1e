//! sppark's and ec-gpu-gen's kernels as contenders.

use std::iter::successors;
use std::time::Duration;

use anyhow::{ensure, Result};
use blstrs::{G1Projective, Scalar};
use cuzk_bench::kernels::gpu::Contender;
use cuzk_ffi::{device_info, DeviceBuffer, DeviceSlice, Stream};
use cuzk_gpu::root_of_unity;
use ff::{Field, PrimeField};
use group::Group;

// Each `usize` but a count is an address on the device.
extern "C" {
    fn sppark_g1_msm(out: *mut G1Projective, bases: usize, scalars: usize, count: usize) -> i32;
    fn sppark_ntt(data: usize, log_n: u32, times: u64) -> i32;
    fn generated_msm(
        results: usize,
        bases: usize,
        exponents: usize,
        buckets: usize,
        count: u32,
        groups: u32,
        windows: u32,
        width: u32,
    ) -> i32;
    fn generated_ntt(
        first: usize,
        second: usize,
        small_roots: usize,
        squared_roots: usize,
        log_n: u32,
        times: u64,
    ) -> i32;
}

fn succeeded(code: i32) -> Result<()> {
    ensure!(code == 0, "a peer failed with CUDA's code {code}");
    Ok(())
}

fn count(scalars: DeviceSlice<'_>) -> usize {
    scalars.bytes() / size_of::<Scalar>()
}

pub struct Sppark;

impl Contender for Sppark {
    fn name(&self) -> &'static str {
        "sppark"
    }

    fn msm(&self, bases: DeviceSlice<'_>, scalars: DeviceSlice<'_>) -> Result<G1Projective> {
        let mut sum = G1Projective::identity();
        // SAFETY: it writes one Jacobian point, in blst's layout, and otherwise only device memory.
        succeeded(unsafe {
            sppark_g1_msm(&mut sum, bases.address(), scalars.address(), count(scalars))
        })?;
        Ok(sum)
    }

    fn ntt<'a>(&self, [data, _]: [DeviceSlice<'a>; 2], times: u64) -> Result<DeviceSlice<'a>> {
        // SAFETY: it touches only device memory.
        succeeded(unsafe { sppark_ntt(data.address(), count(data).ilog2(), times) })?;
        Ok(data)
    }
}

/// The kernels that stock bellperson runs, with the dimensions that ec-gpu-gen gives them.
pub struct Generated {
    threads: usize,
    stream: Stream,
    buckets: DeviceBuffer,
    results: DeviceBuffer,
    roots: DeviceBuffer,
}

const WIDEST_WINDOW: u32 = 10;

impl Generated {
    pub fn new() -> Result<Self> {
        let info = device_info(0)?;
        let per_multiprocessor = if info.architecture / 10 == 8 {
            256
        } else {
            128
        };
        let threads = per_multiprocessor * info.multiprocessors as usize;
        Ok(Self {
            threads,
            stream: Stream::new(0)?,
            buckets: DeviceBuffer::new(0, (threads * size_of::<G1Projective>()) << WIDEST_WINDOW)?,
            results: DeviceBuffer::new(0, threads * size_of::<G1Projective>())?,
            roots: DeviceBuffer::new(0, (128 + 32) * size_of::<Scalar>())?,
        })
    }
}

impl Contender for Generated {
    fn name(&self) -> &'static str {
        "ec-gpu-gen"
    }

    fn patience(&self) -> Duration {
        Duration::from_millis(50)
    }

    fn msm(&self, bases: DeviceSlice<'_>, scalars: DeviceSlice<'_>) -> Result<G1Projective> {
        let width = (count(scalars).div_ceil(self.threads).ilog2() + 2).min(WIDEST_WINDOW);
        let windows = 256u32.div_ceil(width);
        let groups = self.threads as u32 / windows;
        let [results, buckets] =
            [&self.results, &self.buckets].map(|buffer| buffer.slice().address());
        let (bases, exponents, count) = (bases.address(), scalars.address(), count(scalars) as u32);
        // SAFETY: it touches only device memory.
        succeeded(unsafe {
            generated_msm(
                results, bases, exponents, buckets, count, groups, windows, width,
            )
        })?;

        let mut sums = vec![G1Projective::identity(); (groups * windows) as usize];
        // SAFETY: a point is limbs without padding, and any bytes are limbs.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(sums.as_mut_ptr().cast(), size_of_val(&sums[..]))
        };
        self.stream.download(bytes, self.results.slice())?;
        // Its windows start at the top bit, and the last may be narrow.
        let total = (0..windows).fold(G1Projective::identity(), |high, window| {
            let own = sums.iter().skip(window as usize).step_by(windows as usize);
            let shifted =
                (0..width.min(256 - window * width)).fold(high, |point, _| point.double());
            shifted + own.sum::<G1Projective>()
        });
        // It took Montgomery forms for plain numbers.
        Ok(total * Scalar::TWO_INV.pow_vartime([256]))
    }

    fn ntt<'a>(&self, buffers: [DeviceSlice<'a>; 2], times: u64) -> Result<DeviceSlice<'a>> {
        let log_n = count(buffers[0]).ilog2();
        let small: Scalar = root_of_unity(8);
        let powers = successors(Some(Scalar::ONE), |power| Some(power * small)).take(128);
        let squares = successors(Some(root_of_unity::<Scalar>(log_n)), |root| {
            Some(root.square())
        })
        .take(32);
        let montgomery = Scalar::from(2).pow_vartime([256]);
        let bytes: Vec<u8> = powers
            .chain(squares)
            .flat_map(|root| (root * montgomery).to_repr())
            .collect();
        self.stream.upload(self.roots.slice(), &bytes)?;
        let (powers, squares) = self.roots.slice().split_at(128 * size_of::<Scalar>())?;
        let [first, second] = buffers.map(DeviceSlice::address);
        // SAFETY: it touches only device memory.
        succeeded(unsafe {
            generated_ntt(
                first,
                second,
                powers.address(),
                squares.address(),
                log_n,
                times,
            )
        })?;
        Ok(buffers[log_n.div_ceil(8) as usize % 2])
    }

    fn reorders(&self) -> bool {
        true
    }
}
