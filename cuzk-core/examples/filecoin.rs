//! Proves a Filecoin request in this process, with a throw-away key:
//!
//! ```sh
//! cuzk params generate wpost-2k --params keys --insecure-params
//! cuzk request wpost-2k --output request.json
//! cargo run --release --example filecoin -- keys request.json proof
//! cuzk verify request.json proof --params keys --insecure-params
//! ```

use std::{env, fs};

use cuzk_core::filecoin::{ParamsDir, Request};
use cuzk_core::{Config, Engine};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [keys, request_file, proof_file] = &arguments[..] else {
        return Err("usage: filecoin KEY_DIRECTORY REQUEST PROOF".into());
    };

    // A real service leaves out `insecure`, and the engine then admits only Filecoin's official keys.
    let params = ParamsDir::new(keys).insecure(true);
    let engine = Engine::new(Config::default().params(params))?;

    // A service that seals calls `Request::porep` or its like, with filecoin-proofs-api's values.
    let request = Request::from_json(&fs::read(request_file)?, None)?;
    let circuit = request.circuit()?;
    let proof = engine.prove_filecoin(request).await?;

    fs::write(proof_file, proof.bytes)?;
    println!("proved {circuit} on {}", engine.device());
    Ok(())
}
