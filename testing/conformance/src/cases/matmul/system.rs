//! The cases of a device whose products run on a system BLAS.

use rand::RngExt;
use tensor_core::{Isa, Result};

use super::general::{batches, every_epilogue, operands_of_every_form, vectors_and_empty_operands};
use super::product::{PAIRS, Pair, Product};
use super::random::{any_product, size};
use crate::placed::Placer;
use crate::target::Target;

cases! {
    Nothing => [
        operands_of_every_form for PAIRS,
        vectors_and_empty_operands for PAIRS,
        batches for PAIRS,
        every_epilogue for PAIRS,
        every_kind_of_product for PAIRS,
    ];
}

/// A few are larger than the blocks that go through scratch.
fn every_kind_of_product(target: Target, pair: Pair) -> Result<()> {
    let (mut placer, other) = (Placer::new(target.open()?, pair.0), target.open()?);
    for round in 0..600 {
        let rng = &mut placer.rng;
        let sizes = match round % 50 {
            0 => [(); 3].map(|()| if rng.random() { 385 + size(rng, 30) } else { size(rng, 9) }),
            1..10 => [(); 3].map(|()| rng.random_range(0..4)),
            _ => [size(rng, 20), size(rng, 40), size(rng, 150)],
        };
        let product = match (round % 5, any_product(rng, sizes)) {
            (3, product) => Product { poisoned: true, ..product },
            (4, product) => product.packed_for(Isa::best()),
            (_, product) => product,
        };
        product.check(&mut placer, pair.1, Some(&other))?;
    }
    Ok(())
}
