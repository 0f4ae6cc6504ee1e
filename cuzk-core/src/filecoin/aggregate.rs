//! Joins a non-interactive PoRep's partitions with bellperson's SnarkPack.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellperson::groth16::aggregate::{
    aggregate_proofs, setup_fake_srs, verify_aggregate_proof, AggregateVersion, GenericSRS,
};
use bellperson::groth16::{prepare_verifying_key, Proof, VerifyingKey};
use blstrs::{Bls12, Scalar};
use cuzk_filecoin::Claim;
use group::GroupEncoding;
use rand::rngs::OsRng;

use super::key_checks::check_official;
use crate::job::Scheduler;
use crate::keys::{FileReader, NewFile};
use crate::{Config, Error, KeyProblem};

/// The partitions of the largest non-interactive PoRep, padded to a power of two.
const MOST_PROOFS: usize = 128;

/// Reads as much of the reference string as any aggregate needs. The file holds four counted lists of
/// compressed points, of which only the starts are read.
pub(super) fn read_powers(config: &Config) -> Result<GenericSRS<Bls12>, Error> {
    let path = config.params.aggregation_srs();
    if !path.exists() && !path.is_symlink() {
        return Err(KeyProblem::MissingSrs.of(&path));
    }
    let file = FileReader::open(&path)?;
    let needed = 2 * MOST_PROOFS;
    let offset = &mut 0;
    let powers = GenericSRS {
        g_alpha_powers: read_list(&file, offset, needed)?,
        g_beta_powers: read_list(&file, offset, needed)?,
        h_alpha_powers: read_list(&file, offset, needed)?,
        h_beta_powers: read_list(&file, offset, needed)?,
    };
    file.check_reaches(*offset)?;
    let official = cuzk_filecoin::KeyFile::aggregation_srs().official_digest();
    check_official(config, &file, official, file.check_ends_at(*offset))?;
    Ok(powers)
}

/// The reference string, in memory.
pub(super) struct Srs {
    path: PathBuf,
    powers: Arc<GenericSRS<Bls12>>,
}

impl Srs {
    /// Only an engine's first aggregate reads the file, and the first one after a failure.
    pub fn of_engine(scheduler: &Scheduler) -> Result<Self, Error> {
        let known = scheduler.aggregation_powers.lock().clone();
        let powers = known.map_or_else(|| read_powers(&scheduler.config).map(Arc::new), Ok)?;
        *scheduler.aggregation_powers.lock() = Some(powers.clone());
        let path = scheduler.config.params.aggregation_srs();
        Ok(Self { path, powers })
    }

    /// Aggregates, and verifies the aggregate.
    pub fn aggregate(
        self,
        key: &VerifyingKey<Bls12>,
        claim: &Claim,
        mut proofs: Vec<Proof<Bls12>>,
    ) -> Result<Vec<u8>, Error> {
        let last = proofs.len() - 1;
        let padded = proofs.len().next_power_of_two();
        proofs.resize(padded, proofs[last].clone());
        let inputs = (0..padded).map(|partition| claim.public_inputs(partition.min(last)));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let transcript = claim.aggregation_transcript().unwrap_or_default();
        self.join(key, transcript, &inputs, &proofs)
    }

    /// The number of proofs is a power of two.
    fn join(
        self,
        key: &VerifyingKey<Bls12>,
        transcript: [u8; 32],
        inputs: &[Vec<Scalar>],
        proofs: &[Proof<Bls12>],
    ) -> Result<Vec<u8>, Error> {
        let version = AggregateVersion::V2;
        let (proving, verifying) = self.powers.specialize(proofs.len());
        let prepared = prepare_verifying_key(key);
        let aggregate = aggregate_proofs(&proving, &transcript, proofs, version)
            .ok()
            .filter(|aggregate| {
                verify_aggregate_proof(
                    &verifying,
                    &prepared,
                    OsRng,
                    inputs,
                    aggregate,
                    &transcript,
                    version,
                )
                .unwrap_or(false)
            });
        let mut bytes = Vec::new();
        match aggregate.map(|aggregate| aggregate.write(&mut bytes)) {
            Some(Ok(())) => Ok(bytes),
            // Every proof has been verified, and no device has a part in the aggregation.
            _ => {
                let problem = "valid proofs that are aggregated with it do not verify";
                Err(KeyProblem::Damaged(problem.into()).of(&self.path))
            }
        }
    }
}

fn read_list<G: GroupEncoding>(
    file: &FileReader,
    offset: &mut u64,
    needed: usize,
) -> Result<Vec<G>, Error> {
    let damaged = |problem: String| file.fault(KeyProblem::Damaged(problem));
    let mut encoding = G::Repr::default();
    let count = file.count_at(*offset)?;
    let size = encoding.as_ref().len();
    if count < needed {
        return Err(damaged(format!(
            "it has {count} powers, but {needed} are needed"
        )));
    }
    let bytes = file.bytes_at(*offset + 4, (needed * size) as u64)?;
    *offset += 4 + (count * size) as u64;
    let point = |bytes: &[u8]| {
        encoding.as_mut().copy_from_slice(bytes);
        Option::from(G::from_bytes(&encoding))
            .ok_or_else(|| damaged("a power is not in its group".into()))
    };
    bytes.chunks(size).map(point).collect()
}

/// Writes a throw-away reference string, unless there is one.
pub(super) fn ensure_insecure_srs(path: &Path) -> Result<(), Error> {
    let write = || {
        let file = NewFile::create(path)?;
        let mut bytes = Vec::new();
        let encoded = setup_fake_srs::<Bls12, _>(&mut OsRng, MOST_PROOFS).write(&mut bytes);
        encoded.map_err(|error| Error::Aborted(error.to_string()))?;
        file.write_at(0, &bytes)?;
        file.finish()
    };
    match write() {
        Err(Error::Key {
            problem: KeyProblem::Exists,
            ..
        }) => Ok(()),
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use blstrs::{G1Affine, G2Affine};
    use cuzk_filecoin::Request;
    use group::prime::PrimeCurveAffine;

    use super::*;
    use crate::ErrorKind;

    #[test]
    fn an_aggregate_that_does_not_verify_is_not_blamed_on_the_device() {
        let claim = Request::sample("wpost-2k".parse().unwrap(), 0)
            .check()
            .unwrap();
        let (g1, g2) = (G1Affine::generator(), G2Affine::generator());
        let key = VerifyingKey::<Bls12> {
            alpha_g1: g1,
            beta_g1: g1,
            beta_g2: g2,
            gamma_g2: g2,
            delta_g1: g1,
            delta_g2: g2,
            ic: vec![g1],
        };
        let srs = Srs {
            path: "srs".into(),
            powers: Arc::new(setup_fake_srs(&mut OsRng, 2)),
        };
        let proofs = vec![
            Proof {
                a: g1,
                b: g2,
                c: g1
            };
            2
        ];
        let inputs = vec![claim.public_inputs(0).unwrap(); 2];
        let error = srs.join(&key, [0; 32], &inputs, &proofs).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadInput);
        assert!(error
            .to_string()
            .starts_with("\"srs\": the file is damaged"));
    }
}
