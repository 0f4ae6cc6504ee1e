//! Proves a request on a running daemon, and tries again while that is busy or restarts:
//!
//! ```sh
//! cuzk request wpost-2k --output request.json
//! cargo run --example remote -- unix:///run/curio/cuzk.sock request.json proof
//! cargo run --example remote -- prover-1:9822 request.json proof ca.pem client.pem client.key
//! ```

use std::time::Duration;
use std::{env, fs};

use cuzk_client::{AtFault, Client, Request, Tls};

const TRIES: u32 = 3;
const USAGE: &str = "usage: remote ADDRESS REQUEST PROOF [AUTHORITY CERTIFICATE KEY]";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [address, request_file, proof_file, tls_files @ ..] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let client = match tls_files {
        [] => Client::connect(&address.parse()?).await?,
        [authority, certificate, key] => {
            let tls = Tls::from_files(authority, certificate, key)?;
            Client::connect_tls(&address.parse()?, &tls).await?
        }
        _ => return Err(USAGE.into()),
    };
    let client = client.with_timeout(Duration::from_secs(30 * 60));

    // A service that seals calls `Request::porep` or its like, with filecoin-proofs-api's values.
    let request = Request::from_json(&fs::read(request_file)?, None)?;
    let mut tries = 0;
    let proof = loop {
        tries += 1;
        match client.prove(request.clone()).await {
            Err(error) if error.at_fault() == AtFault::Moment && tries < TRIES => {
                eprintln!("trying again: {error}");
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
            outcome => break outcome?,
        }
    };

    fs::write(proof_file, proof.bytes)?;
    println!("job {} took {:.1?}", proof.job_id, proof.total_time);
    Ok(())
}
