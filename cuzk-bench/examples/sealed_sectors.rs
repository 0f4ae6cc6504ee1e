//! Seals 2 KiB sectors with the stock crates, and prints their vanilla proofs of spacetime as JSON. The
//! stand-in for lotus-miner in `clients/go` serves them.

#[allow(dead_code)]
#[path = "../tests/sealed/sector.rs"]
mod sector;

use base64::prelude::{Engine, BASE64_STANDARD};
use filecoin_proofs_api::{RegisteredPoStProof as PoSt, RegisteredSealProof as Seal};
use serde_json::{json, Value};

use self::sector::{Sector, RANDOMNESS};

const SECTORS: u64 = 10;
const SNAPPED: u64 = 2;

fn describe(sector: &Sector) -> Value {
    // The challenges of these two types do not depend on the sector's position.
    let opening = |registered: PoSt| {
        let challenges = sector::challenges(registered, std::slice::from_ref(sector));
        let challenges = &challenges[&sector.number.into()];
        let proof = BASE64_STANDARD.encode(sector.vanilla_proof(registered, challenges));
        let opening = json!({ "Challenges": challenges, "Proof": proof });
        ((registered as u64).to_string(), opening)
    };
    let types = [
        PoSt::StackedDrgWindow2KiBV1_2,
        PoSt::StackedDrgWinning2KiBV1,
    ];
    json!({
        "Number": sector.number,
        "CommR": BASE64_STANDARD.encode(sector.sealed.comm_r),
        "Update": sector.number == SNAPPED,
        "Openings": Value::from_iter(types.map(opening)),
    })
}

fn main() -> std::io::Result<()> {
    let root = tempfile::tempdir()?;
    std::env::set_var("FIL_PROOFS_PARENT_CACHE", root.path().join("parents"));
    let seal = |number| {
        let sector = Sector::seal(root.path(), Seal::StackedDrg2KiBV1_1, number);
        describe(&if number == SNAPPED {
            sector.snapped()
        } else {
            sector
        })
    };
    let sectors: Vec<_> = (1..=SECTORS).map(seal).collect();
    let randomness = BASE64_STANDARD.encode(RANDOMNESS);
    println!(
        "{}",
        json!({ "Randomness": randomness, "Sectors": sectors })
    );
    Ok(())
}
