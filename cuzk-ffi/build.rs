//! Gives Rust the kernels' constants. With the `cuda` feature, it also compiles `cuda-src` with nvcc
//! and links the runtime statically.

#[cfg(feature = "cuda")]
mod architectures;
mod geometry;
#[cfg(feature = "cuda")]
mod kernel_sources;

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let out_directory = std::env::var_os("OUT_DIR").expect("cargo sets this");
    if let Err(error) = geometry::translate(out_directory.as_ref()) {
        println!("cargo::error=cannot translate the kernels' constants: {error}");
    }
    #[cfg(feature = "cuda")]
    if let Err(error) = cuda::build() {
        println!("cargo::error={error}");
    }
}

#[cfg(feature = "cuda")]
mod cuda {
    use std::env;
    use std::error::Error;
    use std::path::{Path, PathBuf};

    use crate::architectures::Architectures;

    fn setting(name: &str) -> Option<String> {
        println!("cargo:rerun-if-env-changed={name}");
        env::var(name).ok().filter(|value| !value.is_empty())
    }

    pub fn build() -> Result<(), Box<dyn Error>> {
        let root = Path::new("../cuda-src");
        println!("cargo:rerun-if-changed={}", root.display());
        println!("cargo:rerun-if-changed=src/bridge.rs");
        let mut bridge = cxx_build::bridge("src/bridge.rs");

        let mut nvcc = compiler(root)?;
        let architectures = Architectures::choose(nvcc.get_compiler().path(), setting)?;
        for flag in architectures.flags() {
            nvcc.flag(flag);
        }
        let built: Vec<_> = architectures.native.iter().map(u32::to_string).collect();
        let built = built.join(",");
        println!("cargo:rustc-env=CUZK_BUILT_ARCHITECTURES={built}");
        let release = cuda_release(nvcc.get_compiler().path())?;
        println!("cargo:rustc-env=CUZK_BUILT_CUDA={release}");

        // Clippy links nothing, and cargo keeps its build of this script apart from the real one.
        if cfg!(clippy) {
            return Ok(());
        }
        bridge
            .include(root)
            .std("c++17")
            .try_compile("cuzk_bridge")?;
        let objects = compile_each(&nvcc, &crate::kernel_sources::find(root)?)?;
        Ok(nvcc.objects(objects).try_compile("cuzk_kernels")?)
    }

    /// The toolkit's version, like `12.9`.
    fn cuda_release(nvcc: &Path) -> Result<String, Box<dyn Error>> {
        let output = std::process::Command::new(nvcc).arg("--version").output()?;
        let text = String::from_utf8(output.stdout)?;
        let release = text.split_once("release ");
        let release = release.and_then(|(_, rest)| rest.split(',').next());
        Ok(release.ok_or("nvcc names no release of CUDA")?.into())
    }

    fn compiler(root: &Path) -> Result<cc::Build, Box<dyn Error>> {
        let exported = |name| PathBuf::from(env::var_os(name).expect("cargo sets this"));
        let ours = std::path::absolute(root)?;
        let own_headers = [
            ours.join("arith"),
            ours,
            exported("OUT_DIR").join("cxxbridge/include"),
        ];
        let foreign_headers = ["DEP_SPPARK_ROOT", "DEP_BLST_C_SRC"].map(exported);
        // `xtask` compiles the same sources with these directories.
        let all = env::join_paths(own_headers.iter().chain(&foreign_headers))?;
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
        if setting("CUZK_CUDA_UNOPTIMIZED").is_some() {
            nvcc.flag("--Ofast-compile=max");
        }
        Ok(nvcc)
    }

    /// Given several files at once, `cc` asks for relocatable device code, in which called
    /// functions ignore their kernels' register limits. So each file gets a build of its own.
    fn compile_each(nvcc: &cc::Build, sources: &[PathBuf]) -> Result<Vec<PathBuf>, cc::Error> {
        std::thread::scope(|scope| {
            let start = |source| {
                let mut one = nvcc.clone();
                one.file(source);
                scope.spawn(move || one.try_compile_intermediates())
            };
            let jobs: Vec<_> = sources.iter().map(start).collect();
            let mut objects = Vec::new();
            for job in jobs {
                objects.extend(job.join().expect("cc reports errors without a panic")?);
            }
            Ok(objects)
        })
    }
}
