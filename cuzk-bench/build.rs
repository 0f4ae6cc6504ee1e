//! With the `peers` feature, instantiates sppark's MSM for Pallas.

fn main() {
    println!("cargo:rerun-if-changed=src/peer/pallas.cu");
    #[cfg(feature = "peers")]
    {
        let exported = |name| std::env::var_os(name).expect("cargo sets this");
        let headers = ["DEP_SPPARK_ROOT", "DEP_SEMOLINA_C_INCLUDE"].map(exported);
        cc::Build::new()
            .cuda(true)
            .warnings(false)
            .flag("-arch=sm_80")
            .includes(headers)
            .file("src/peer/pallas.cu")
            .compile("sppark_pallas");
    }
}
