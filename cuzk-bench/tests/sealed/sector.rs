//! Seals 2 KiB sectors with the stock crates, and writes their requests as Curio does.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use base64::engine::general_purpose::STANDARD;
use base64::Engine;
use cuzk_core::filecoin::{Kind, Request};
use filecoin_proofs_api::seal::{self, SealPreCommitPhase2Output};
use filecoin_proofs_api::{
    post, update, ApiFeature, PieceInfo, PrivateReplicaInfo, RegisteredPoStProof,
    RegisteredSealProof, RegisteredUpdateProof, SectorId, UnpaddedBytesAmount,
};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

const MINER: u64 = 1000;
pub const PROVER: [u8; 32] = {
    let mut id = [0; 32];
    (id[0], id[1]) = (0xe8, 0x07);
    id
};
pub const TICKET: [u8; 32] = [1; 32];
/// Seeds are not field elements.
pub const SEED: [u8; 32] = [0xfe; 32];
pub const RANDOMNESS: [u8; 32] = [3; 32];

pub struct Sector {
    pub number: u64,
    pub sealed: SealPreCommitPhase2Output,
    pub directory: PathBuf,
    piece: PieceInfo,
}

/// A non-interactive PoRep is for empty sectors only. The others get random data.
fn stage(seal: RegisteredSealProof, path: &Path, seed: u64) -> PieceInfo {
    let mut data = [0; 2032];
    if !seal.feature_enabled(ApiFeature::NonInteractivePoRep) {
        ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut data);
    }
    let size = UnpaddedBytesAmount(data.len() as u64);
    seal::write_and_preprocess(seal, &data[..], File::create(path).unwrap(), size)
        .unwrap()
        .0
}

fn request(kind: Kind, registered_proof: u64) -> Request {
    let mut request = Request::new(kind, registered_proof);
    request.miner_id = MINER;
    request
}

impl Sector {
    pub fn seal(root: &Path, seal: RegisteredSealProof, number: u64) -> Self {
        let directory = root.join(format!("sector {number}"));
        fs::create_dir(&directory).unwrap();
        let staged = directory.join("staged");
        let replica = directory.join("replica");
        let pieces = [stage(seal, &staged, number)];
        File::create(&replica).unwrap();
        let id = number.into();
        let labels = seal::seal_pre_commit_phase1(
            seal, &directory, &staged, &replica, PROVER, id, TICKET, &pieces,
        );
        let sealed = seal::seal_pre_commit_phase2(labels.unwrap(), &directory, &replica).unwrap();
        if seal.feature_enabled(ApiFeature::SyntheticPoRep) {
            seal::generate_synth_proofs(
                &directory,
                &replica,
                PROVER,
                id,
                TICKET,
                sealed.clone(),
                &pieces,
            )
            .unwrap();
        }
        let [piece] = pieces;
        Self {
            number,
            sealed,
            directory,
            piece,
        }
    }

    pub fn replica(&self) -> PathBuf {
        self.directory.join("replica")
    }

    pub fn porep_request(&self) -> Request {
        let id = self.number.into();
        let sealed = self.sealed.clone();
        let pieces = [self.piece.clone()];
        let output = seal::seal_commit_phase1(
            &self.directory,
            &self.replica(),
            PROVER,
            id,
            TICKET,
            SEED,
            sealed,
            &pieces,
        );
        let envelope = serde_json::json!({
            "SectorNum": self.number,
            "Phase1Out": STANDARD.encode(serde_json::to_vec(&output.unwrap()).unwrap()),
            "SectorSize": 2048,
        });
        let mut request = request(Kind::PoRep, self.sealed.registered_proof as u64);
        request.sector_number = self.number;
        request.vanilla_proof = envelope.to_string().into_bytes();
        request
    }

    /// The request, and the commitments old, new and of the data.
    pub fn snap_request(&self) -> (Request, [[u8; 32]; 3]) {
        let registered = RegisteredUpdateProof::StackedDrg2KiBV1;
        let cache = self.directory.join("update");
        fs::create_dir(&cache).unwrap();
        let staged = cache.join("staged");
        let replica = cache.join("replica");
        let pieces = [stage(self.sealed.registered_proof, &staged, 99)];
        fs::write(&replica, [0; 2048]).unwrap();
        let key = self.replica();
        let key_cache = &self.directory;
        let encoded = update::empty_sector_update_encode_into(
            registered, &replica, &cache, &key, key_cache, &staged, &pieces,
        )
        .unwrap();
        let commitments @ [old, new, data] =
            [self.sealed.comm_r, encoded.comm_r_new, encoded.comm_d_new];
        let proofs = update::generate_partition_proofs(
            registered, old, new, data, &key, key_cache, &replica, &cache,
        );

        let mut request = request(Kind::Snap, registered as u64);
        request.vanilla_proofs = proofs.unwrap().into_iter().map(|proof| proof.0).collect();
        [request.comm_r_old, request.comm_r_new, request.comm_d_new] = commitments.map(Vec::from);
        (request, commitments)
    }

    /// The sector with the files and the CommR of its update.
    #[allow(dead_code)]
    pub fn snapped(mut self) -> Self {
        let (_, [_, comm_r, _]) = self.snap_request();
        self.sealed.comm_r = comm_r;
        self.directory.push("update");
        self
    }

    pub fn vanilla_proof(&self, registered: RegisteredPoStProof, challenges: &[u64]) -> Vec<u8> {
        let (comm_r, cache) = (self.sealed.comm_r, self.directory.clone());
        let info = PrivateReplicaInfo::new(registered, comm_r, cache, self.replica());
        post::generate_single_vanilla_proof(registered, self.number.into(), &info, challenges)
            .unwrap()
    }
}

pub fn challenges(
    registered: RegisteredPoStProof,
    sectors: &[Sector],
) -> BTreeMap<SectorId, Vec<u64>> {
    let ids: Vec<_> = sectors.iter().map(|sector| sector.number.into()).collect();
    post::generate_fallback_sector_challenges(registered, &RANDOMNESS, &ids, PROVER).unwrap()
}

/// One request for each partition of a PoSt over `sectors`.
pub fn post_requests(
    kind: Kind,
    registered: RegisteredPoStProof,
    sectors: &[Sector],
) -> Vec<Request> {
    let challenges = challenges(registered, sectors);
    let vanilla =
        |sector: &Sector| sector.vanilla_proof(registered, &challenges[&sector.number.into()]);
    let partition = |(index, sectors): (u32, &[Sector])| {
        let mut request = request(kind, registered as u64);
        request.randomness = RANDOMNESS.into();
        request.partition_index = index;
        request.vanilla_proofs = sectors.iter().map(vanilla).collect();
        request
    };
    (0..)
        .zip(sectors.chunks(registered.sector_count()))
        .map(partition)
        .collect()
}
