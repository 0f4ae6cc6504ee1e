//! With the `cuda` feature, compiles `cuda-src` with nvcc and links the runtime statically.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    cuda::build();
}

#[cfg(feature = "cuda")]
mod cuda {
    use std::env;
    use std::path::{Path, PathBuf};

    const SOURCES: [&str; 6] = ["msm", "key", "sort", "ntt", "rows", "runtime"];
    const RELEASE_ARCHITECTURES: &str = include_str!("../cuda-src/architectures");

    fn setting(name: &str) -> Option<String> {
        println!("cargo:rerun-if-env-changed={name}");
        env::var(name).ok().filter(|value| !value.is_empty())
    }

    pub fn build() {
        let root = Path::new("../cuda-src");
        println!("cargo:rerun-if-changed={}", root.display());
        println!("cargo:rerun-if-changed=src/bridge.rs");
        cxx_build::bridge("src/bridge.rs")
            .include(root)
            .std("c++17")
            .compile("cuzk_bridge");

        let exported = |name| PathBuf::from(env::var_os(name).expect("cargo sets this"));
        let ours = std::path::absolute(root).expect("the current directory exists");
        let own_headers = [
            ours.join("arith"),
            ours,
            exported("OUT_DIR").join("cxxbridge/include"),
        ];
        let foreign_headers = ["DEP_SPPARK_ROOT", "DEP_BLST_C_SRC"].map(exported);
        // For `cargo xtask kernels`.
        let all = env::join_paths(own_headers.iter().chain(&foreign_headers)).unwrap_or_default();
        println!("cargo:rustc-env=CUZK_INCLUDES={}", all.display());

        let mut nvcc = cc::Build::new();
        nvcc.cuda(true)
            .cudart("static")
            .debug(false)
            .opt_level(3)
            .flag("-std=c++17")
            .includes(own_headers);
        for headers in foreign_headers {
            nvcc.flag("-isystem").flag(headers);
        }
        if setting("CUZK_DENY_WARNINGS").is_some() {
            nvcc.flag("--Werror=all-warnings")
                .flag("-Xcompiler=-Werror");
        }

        let architectures =
            setting("CUZK_CUDA_ARCH").unwrap_or(RELEASE_ARCHITECTURES.trim().into());
        println!("cargo:rustc-env=CUZK_BUILT_ARCHITECTURES={architectures}");
        let numbers = architectures
            .split(',')
            .map(|name| name.trim().trim_start_matches("sm_"));
        // One translation to PTX, for the oldest architecture, serves all and is kept for new ones.
        let oldest = numbers
            .clone()
            .min_by_key(|number| number.parse::<u32>().ok());
        let oldest = oldest.expect("splitting yields a first part");
        let code: String = numbers.map(|number| format!("sm_{number},")).collect();
        nvcc.flag(format!("--gpu-architecture=compute_{oldest}"))
            .flag(format!("--gpu-code={code}compute_{oldest}"));

        // Given several files at once, `cc` asks for relocatable device code, in which called
        // functions ignore their kernels' register limits.
        let objects = std::thread::scope(|scope| {
            let jobs = SOURCES.map(|name| {
                let mut one = nvcc.clone();
                one.file(root.join(format!("launch/{name}.cu")));
                scope.spawn(move || one.compile_intermediates())
            });
            jobs.map(|job| job.join().expect("nvcc failed")).concat()
        });
        nvcc.objects(objects).compile("cuzk_kernels");
    }
}
