//! AVX-512's tiles and bf16 pairs, on processors and under tools that cannot run the real ones.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tensor_core::{
    Cpu, DType, Device, Element, Float, Isa, Result, Scratch, Tensor, View, bf16, f16,
};
use tensor_testkit::cases;

use super::{IMITATE_AVX512, on_every_kernel};
use crate::serial::{self, Matrix};
use crate::{Activation, Matmul, PackedWeights, Weights};

/// Each is the most of `[m, k, n]`, and how many products to try. Between them they take every path.
const SIZES: [([usize; 3], usize); 8] = [
    ([6, 6, 6], 100),
    ([20, 40, 80], 400),
    ([7, 70, 1200], 50),
    ([300, 150, 5], 30),
    ([16, 1300, 72], 20),
    ([5, 9000, 9], 6),
    ([1100, 550, 20], 4),
    ([50, 600, 620], 4),
];

/// The last sizes take several blocks of rows or columns, and are too slow under an emulator.
const LARGE: usize = 2;

/// Small whole numbers times `2^power`, and now and then a NaN or an infinity.
fn numbers<T: Float>(
    device: &Device,
    shape: [usize; 2],
    power: i32,
    rng: &mut StdRng,
) -> Result<Tensor<T>> {
    let odd_one = rng.random_range(0..=8 * shape[0] * shape[1]);
    let values = (0..shape[0] * shape[1]).map(|i| match i == odd_one {
        true => *[f64::NAN, f64::INFINITY].choose(rng).unwrap(),
        false => f64::from(rng.random_range(-3..=3)) * 2f64.powi(power),
    });
    Tensor::from_iter(device, shape, values.map(Element::cast))
}

/// The same matrix, or its elements read with other strides.
fn any_strides<'a, T: Float>(x: &'a Tensor<T>, rng: &mut StdRng) -> Result<View<'a, T>> {
    match rng.random_range(0..6) {
        0 | 1 => Ok(x.view().reshape([x.shape()[1], x.shape()[0]])?.t()),
        2 => x.view().flip(rng.random_range(0..2)),
        _ => Ok(x.view()),
    }
}

/// Every sum of these operands is exact in any order, so all kernels owe the same result. The operands
/// are scaled by one of the pairs of `powers` of two, which the product's scale takes out again.
fn compare<A: Float, B: Float>(powers: &[[i32; 2]]) -> Result<()> {
    let portable = |threads| Cpu::builder().max_isa(Isa::Portable).threads(threads).build();
    let (devices, rng) =
        ([portable(1)?, portable(2)?, portable(5)?], &mut StdRng::seed_from_u64(0));
    let skipped = if std::env::var_os("TENSOR_TEST_SMALL").is_some() { LARGE } else { 0 };
    for most in SIZES
        .into_iter()
        .take(SIZES.len() - skipped)
        .flat_map(|(most, count)| [most].repeat(cases(count)))
    {
        let [m, k, n] = most
            .map(|most| *[rng.random_range(0..=most), most, most - most % 64].choose(rng).unwrap());
        let (device, [left, right]) = (devices.choose(rng).unwrap(), *powers.choose(rng).unwrap());
        let (a, b) =
            (numbers::<A>(device, [m, k], left, rng)?, numbers::<B>(device, [k, n], right, rng)?);
        let (a, b) = (any_strides(&a, rng)?, any_strides(&b, rng)?);
        let (addend, scale) = (numbers::<A>(device, [m, n], 0, rng)?, 2f64.powi(-left - right));
        let (is_layer, accumulates, turned) =
            (rng.random(), left == 0 && rng.random(), rng.random());
        let how = Run { a, addend: &addend, scale, is_layer, accumulates, turned };
        let want = how.result(b)?;
        // Either set of kernels may pack the weights, and either may read them.
        IMITATE_AVX512.set(rng.random());
        let packed = PackedWeights::new(b)?;
        let mut results = vec![how.result(&packed)?];
        IMITATE_AVX512.set(true);
        results.extend([how.result(&packed)?, how.result(b)?]);
        IMITATE_AVX512.set(false);
        for got in results {
            let wrong =
                got.iter().zip(&want).position(|(x, y)| x != y && !(x.is_nan() && y.is_nan()));
            assert_eq!(
                wrong,
                None,
                "{} by {}, {m} x {k} x {n}, scale {scale:e}",
                A::DTYPE,
                B::DTYPE
            );
        }
    }
    Ok(())
}

/// All of a product but its right operand.
struct Run<'a, A: Float> {
    a: View<'a, A>,
    /// The bias, the residual and the first contents of the destination.
    addend: &'a Tensor<A>,
    scale: f64,
    is_layer: bool,
    accumulates: bool,
    /// Whether the destination's columns run backwards.
    turned: bool,
}

impl<A: Float> Run<'_, A> {
    fn result(&self, b: impl Weights) -> Result<Vec<f64>> {
        let (mut product, mut c) = (Matmul::new(self.a, b).scale(self.scale), self.addend.clone());
        if self.is_layer {
            product = product.bias(self.addend).activation(Activation::Relu).residual(self.addend);
        }
        let to = if self.turned { c.view_mut().flip(1)? } else { c.view_mut() };
        if self.accumulates { product.accumulate_into(to) } else { product.run_into(to) }?;
        // The next product then gets fresh scratch of exactly its size.
        c.device().trim();
        Ok(c.to_vec()?.into_iter().map(Element::cast).collect())
    }
}

#[test]
fn imitated_tiles_agree_with_the_portable_ones() -> Result<()> {
    compare::<f32, f32>(&[[0, 0], [0, 0], [0, 0], [63, 63], [100, 100]])?;
    compare::<f64, f64>(&[[0, 0]])?;
    compare::<f16, f16>(&[[0, 0]])?;
    compare::<f32, f16>(&[[0, 0]])?;
    compare::<f32, bf16>(&[[0, 0]])
}

#[test]
fn imitated_pairs_agree_with_the_portable_tiles_on_denormals_too() -> Result<()> {
    compare::<bf16, bf16>(&[
        [0, 0],
        [0, 0],
        [0, 0],
        [63, 63],
        [-128, 100],
        [100, -128],
        [-63, -64],
        [-70, -70],
    ])
}

/// One denormal moves a block from the dot product to the tiles that widen. Threads cut a product into
/// other blocks, so the two must give the same f32 sums, which only `serial` shows.
#[test]
fn a_denormal_bf16_changes_no_bit_of_the_other_rows() {
    on_every_kernel(&[1], |device, rng| {
        let (isa, sizes @ [m, k, n]) = (device.as_cpu().unwrap().isa(), [16, 101, 50]);
        let mut number =
            |_| (rng.random_range(-9.0..9.0) * 2f32.powi(rng.random_range(-8..8))).cast();
        let [mut a, mut b]: [Vec<bf16>; 2] =
            [m * k, k * n].map(|len| (0..len).map(&mut number).collect());
        let mut scratch =
            Scratch::new(device, serial::scratch_bytes(isa, sizes, DType::Bf16)).unwrap();
        let [plain, with_denormal] = [bf16::ONE, bf16::from_bits(1)].map(|first| {
            let mut c = vec![0f32; m * n];
            let rows = |ptr, dtype, len: usize| Matrix { ptr, dtype, strides: [len as isize, 1] };
            a[0] = first;
            let a = rows(a.as_mut_ptr().cast(), DType::Bf16, k);
            let b = rows(b.as_mut_ptr().cast(), DType::Bf16, n);
            let sums = rows(c.as_mut_ptr().cast(), DType::F32, n);
            // SAFETY: the matrices have these sizes and types, and the scratch is as big as asked.
            unsafe { serial::multiply(isa, sizes, 1.0, a, b, sums, scratch.as_mut_ptr()) };
            c
        });
        assert_eq!(plain[n..], with_denormal[n..], "{device:?}");
    });
}
