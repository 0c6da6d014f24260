//! The products that every thread runs, in one seeded order.

use std::collections::HashSet;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tensor_core::DType::{self, Bf16, F16, F32, F64};

/// The most elements of A, and of B.
pub const OPERAND: usize = 1 << 21;
/// The most elements of C.
pub const RESULT: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub sizes: [usize; 3],
    /// Whether A, and whether B, is column-major.
    pub transposed: [bool; 2],
    /// The types of A and of B.
    pub dtypes: [DType; 2],
}

/// No two have the same sizes. Most are small, to keep the run short, and one in a hundred is large.
pub fn first(count: usize) -> Vec<Shape> {
    const DTYPES: [[DType; 2]; 6] =
        [[F32, F32], [F32, F32], [F64, F64], [F16, F16], [Bf16, Bf16], [F32, F16]];
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let (mut shapes, mut seen) = (Vec::with_capacity(count), HashSet::with_capacity(count));
    while shapes.len() < count {
        let sizes @ [m, k, n] = [(); 3].map(|()| rng.random_range(0.0..11.0f64).exp2() as usize);
        let work = if shapes.len() % 100 == 99 { 1 << 25..1 << 27 } else { 1 << 15..1 << 22 };
        let fits = m.max(n) * k <= OPERAND && m * n <= RESULT;
        if fits && work.contains(&(m * k * n)) && seen.insert(sizes) {
            let dtypes = DTYPES[rng.random_range(0..DTYPES.len())];
            shapes.push(Shape { sizes, transposed: rng.random(), dtypes });
        }
    }
    shapes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shapes_all_differ_and_cover_every_type_in_every_layout() {
        let shapes = first(10_000);
        assert_eq!(HashSet::<_>::from_iter(shapes.iter().map(|shape| shape.sizes)).len(), 10_000);
        let kinds = first(1_000).into_iter().map(|shape| (shape.dtypes, shape.transposed));
        assert_eq!(HashSet::<_>::from_iter(kinds).len(), 5 * 4);
    }
}
