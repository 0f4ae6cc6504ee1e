//! With the `peers` feature, compiles sppark's and ec-gpu-gen's kernels.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    #[cfg(feature = "peers")]
    peers::build();
}

#[cfg(feature = "peers")]
mod peers {
    use std::path::PathBuf;

    use blstrs::{Fp, G1Affine, Scalar};
    use ec_gpu::GpuName;

    fn exported(name: &str) -> PathBuf {
        std::env::var_os(name).expect("cargo sets this").into()
    }

    fn compile(source: &str, library: &str, nvcc: &mut cc::Build) {
        println!("cargo:rerun-if-changed={source}");
        nvcc.cuda(true).warnings(false).flag("-arch=sm_80");
        nvcc.file(source).compile(library);
    }

    pub fn build() {
        let with_sppark = |curves| {
            let mut nvcc = cc::Build::new();
            nvcc.includes(["DEP_SPPARK_ROOT", curves].map(exported));
            nvcc
        };
        compile(
            "src/peer/pallas.cu",
            "sppark_pallas",
            &mut with_sppark("DEP_SEMOLINA_C_INCLUDE"),
        );
        compile(
            "src/peer_kernels/bls.cu",
            "sppark_bls",
            &mut with_sppark("DEP_BLST_C_SRC"),
        );

        let source = ec_gpu_gen::SourceBuilder::new().add_fft::<Scalar>();
        let source = source.add_multiexp::<G1Affine, Fp>().build_32_bit_limbs();
        std::fs::write(exported("OUT_DIR").join("ec_gpu_gen.cuh"), source)
            .expect("OUT_DIR is writable");
        let mut generated = cc::Build::new();
        generated
            .flag("--disable-warnings")
            .include(exported("OUT_DIR"))
            .define("POINT_NAME", &*G1Affine::name())
            .define("SCALAR_NAME", &*Scalar::name());
        compile("src/peer_kernels/generated.cu", "generated", &mut generated);
    }
}
