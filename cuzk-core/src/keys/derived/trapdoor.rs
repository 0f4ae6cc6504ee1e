//! The derived key of a generated key, whose points are known multiples of the generator.
//!
//! The steps are those of the true derivation, on scalars. At most four vectors exist at a time.

use blstrs::Scalar;
use cuzk_gpu::{Device, KeyShape, Query, Reference};
use cuzk_synth::Side;
use ff::{Field, PrimeField};
use rayon::prelude::*;

use super::file;
use super::header::Header;
use super::matrix::add_scalar_product;
use super::scalars::{derivative, from_reference, ntt, times_index, transposed_derivative};
use crate::keys::{KeyFile, NewFile, Trapdoor};
use crate::{Config, Direction, Error};

/// Generates a stock key into `stock_file`, and into `derived_file` the key that a [`super::Derivation`]
/// would derive from it. Returns the verifying key's bytes. The caller finishes both files.
#[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
pub(crate) fn generate_with_stock_key(
    config: &Config,
    device: &dyn Device,
    shape: &KeyShape,
    reference: &Reference,
    stock_file: &NewFile,
    derived_file: &NewFile,
) -> Result<Vec<u8>, Error> {
    let circuit = shape.circuit();
    let n = circuit.domain_size();
    let trapdoor = Trapdoor::random();
    let mut l = vec![Scalar::ZERO; circuit.columns()];
    let verifying = trapdoor.write_key(config, device, shape, stock_file, Some(&mut l))?;
    let stock = KeyFile::open(stock_file.partial_path())?;
    let header = Header::new(&stock, shape, reference)?;
    let task = config.task("generating the derived key", (n + l.len()) as u64);
    task.advance(0);

    let over_n = Scalar::TWO_INV.pow_vartime([u64::from(n.ilog2())]);
    let h = |scale: Scalar| trapdoor.padded_h(n, scale);
    let minus_w = ntt(device, times_index(h(-over_n)), Direction::Inverse)?;
    add_scalar_product(circuit, Side::C, &mut l, &minus_w);
    drop(minus_w);

    let g = ntt(device, h(over_n), Direction::Inverse)?;
    for (side, other_side) in [(Side::A, Side::B), (Side::B, Side::A)] {
        if reference.is_zero(other_side) {
            continue;
        }
        let weights = row_weights(device, &reference.on_domain(circuit, other_side), &g)?;
        add_scalar_product(circuit, side, &mut l, &weights);
        if side == Side::A {
            let terms = weights.par_iter().zip(reference.on_domain(circuit, side));
            let terms = terms.map(|(weight, alpha)| weight * Reference::scalar(alpha));
            l[0] -= terms.sum::<Scalar>();
        }
    }

    let generator = device.fixed_base(n + l.len())?;
    file::write(derived_file, &header, reference, |query, range| {
        let scalars = if query == Query::H { &g } else { &l };
        let bytes = generator.multiply(query, &scalars[range.clone()])?;
        task.advance(range.len() as u64);
        Ok(bytes)
    })?;
    Ok(verifying)
}

/// `Dρ∘g + Dᵀ(ρ∘g)`, which is U for the reference ρ = β and V for ρ = α.
fn row_weights(device: &dyn Device, reference: &[i8], g: &[Scalar]) -> Result<Vec<Scalar>, Error> {
    let mut products = from_reference(reference);
    (products.par_iter_mut().zip(g)).for_each(|(product, g)| *product *= g);
    let mut weights = transposed_derivative(device, products)?;
    let slopes = derivative(device, from_reference(reference))?;
    let terms = weights.par_iter_mut().zip(slopes).zip(g);
    terms.for_each(|((weight, slope), g)| *weight += slope * g);
    Ok(weights)
}
