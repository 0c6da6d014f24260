//! Operands near the ends of their type's range, and very deep products, on the CPU's own kernels.

use rand::RngExt;
use tensor_blas::{Matmul, axpy, dot, matmul};
use tensor_core::DType::{Bf16, F32, F64};
use tensor_core::{DType, Device, Element, Float, Result, Tensor, View, bf16, with_float};
use tensor_fill::full;

use super::product::Pair;
use super::random::{any_product, check_many, size};
use crate::compare::doubles;
use crate::placed::{Rng, pick, seeded};
use crate::target::Target;

cases! {
    EachIsa => [
        sums_that_overflow_before_they_are_scaled for [Pair(F32, F32), Pair(Bf16, Bf16)],
        denormal_bf16_inputs_and_sums_count,
        one_denormal_bf16_counts_wherever_it_lies,
        a_row_of_bf16_is_the_same_among_any_number_of_rows,
        large_terms_that_cancel_leave_the_exact_answer for [F32, Bf16, F64],
        a_scale_brings_back_a_sum_that_f64_cannot_hold,
        axpy_takes_a_scale_that_f32_cannot_hold,
        a_very_deep_product_keeps_its_small_terms,
    ];
}

/// Sizes that between them take every path.
fn sizes(rng: &mut Rng) -> [usize; 3] {
    match rng.random_range(0..8) {
        0 => [rng.random_range(1..=6), size(rng, 30), 520 + size(rng, 40)],
        1 => [size(rng, 16), 500 + size(rng, 100), size(rng, 8)],
        _ => [size(rng, 30), size(rng, 70), size(rng, 70)],
    }
}

fn sums_that_overflow_before_they_are_scaled(target: Target, pair: Pair) -> Result<()> {
    check_many(target, pair, 64, &|rng| {
        let (sizes, powers) = (sizes(rng), pick(rng, &[[63, 63], [63, 63], [126, 0], [100, 100]]));
        let mut product = any_product(rng, sizes).shifted(powers);
        // Sums that go straight into the destination are not done again.
        product.accumulate &= pair.0 == Bf16;
        product
    })
}

/// The bf16 dot product, which takes products of more than 12 rows, would flush all of these.
fn denormal_bf16_inputs_and_sums_count(target: Target) -> Result<()> {
    [[-127, 100], [100, -127], [-62, -62], [-70, -70]].into_iter().try_for_each(|powers| {
        check_many(target, Pair(Bf16, Bf16), 10, &|rng| {
            let sizes = [12 + size(rng, 30), size(rng, 70), size(rng, 70)];
            any_product(rng, sizes).shifted(powers)
        })
    })
}

fn one_denormal_bf16_counts_wherever_it_lies(target: Target) -> Result<()> {
    let (device, rng, tiny, huge) =
        (target.open()?, &mut seeded(0), 2f64.powi(-130), 2f64.powi(120));
    for _ in 0..tensor_testkit::cases(40) {
        let [m, k, n] = [12 + size(rng, 20), 1 + size(rng, 600), 12 + size(rng, 70)];
        let at = [m, k].map(|len| rng.random_range(0..len));
        let one = |i: &[usize]| if i == at { tiny.cast() } else { bf16::ZERO };
        let (sparse, dense) =
            (Tensor::from_fn(&device, [m, k], one)?, full(&device, [k, n], huge.cast::<bf16>())?);
        let left = matmul(&sparse, &dense)?.get([at[0], n - 1])?;
        let right = matmul(dense.t(), sparse.t())?.get([n - 1, at[0]])?;
        assert_eq!([left, right].map(f64::from), [tiny * huge; 2], "{at:?} of {m} x {k} x {n}");
    }
    Ok(())
}

/// Each pair of exponents lies at or near where the dot product starts to flush an input, a product or
/// a sum. The two terms differ in their last bits, so their sum is far smaller than either.
fn a_row_of_bf16_is_the_same_among_any_number_of_rows(target: Target) -> Result<()> {
    let (device, step) = (target.open()?, 2f64.powi(-7));
    let edges =
        (-60..=-54).map(|power| [-57, power]).chain([[-126, 100], [-127, 100], [100, -127]]);
    for [left, right] in edges.map(|powers| powers.map(|power| 2f64.powi(power))) {
        let [x, y] = [[1.0 + step, 1.0], [1.0 + step, -1.0 - 2.0 * step]];
        let b = Tensor::from_fn(&device, [2, 64], |i| (y[i[0]] * right).cast::<bf16>())?;
        for rows in [1, 12, 13, 64] {
            let a = Tensor::from_fn(&device, [rows, 2], |i| (x[i[1]] * left).cast::<bf16>())?;
            let term = |i| Result::<_>::Ok(f64::from(a.get([0, i])?) * f64::from(b.get([i, 0])?));
            let want = (term(0)? + term(1)?).cast::<bf16>();
            assert_ne!(want, bf16::ZERO);
            assert_eq!(
                matmul(&a, &b)?.to_vec()?,
                vec![want; rows * 64],
                "{rows} rows of {left:e} by {right:e}"
            );
        }
    }
    Ok(())
}

fn large_terms_that_cancel_leave_the_exact_answer(target: Target, dtype: DType) -> Result<()> {
    /// Every result of products whose rows hold the terms `x` and whose columns hold `y`, with zeros
    /// between them.
    fn results<T: Float>(
        device: &Device,
        [x, y]: [[f64; 3]; 2],
        [m, k, n]: [usize; 3],
    ) -> Result<Vec<f64>> {
        let term = |terms: [f64; 3], i: usize| {
            if i.is_multiple_of(k / 2) { terms[i / (k / 2)] } else { 0.0 }.cast::<T>()
        };
        let a = Tensor::from_fn(device, [m, k], |i| term(x, i[1]))?;
        let b = Tensor::from_fn(device, [k, n], |i| term(y, i[0]))?;
        let by_columns = Tensor::from_fn(device, [n, k], |i| term(y, i[1]))?;
        let dot = dot(a.select(0, 0)?, by_columns.select(0, 0)?)?.cast();
        Ok([doubles(matmul(&a, &b)?)?, doubles(matmul(&a, by_columns.t())?)?, vec![dot]].concat())
    }
    let (device, largest) = (target.open()?, 2f64.powi(if dtype == F64 { 1023 } else { 127 }));
    let root = largest.powf(0.75).log2().floor().exp2();
    let sums = [
        ([[largest, largest, -largest], [1.0; 3]], largest),
        ([[root, root, 3.0], [root, -root, 1.0]], 3.0),
        ([[largest, largest, 0.0], [-1.0; 3]], f64::NEG_INFINITY),
    ];
    for (terms, want) in sums {
        // The terms lie in one vector, in one block, or each in a block.
        for sizes in [[1, 3, 1], [5, 3, 16], [2, 129, 600], [14, 601, 9], [2, 18_001, 2]] {
            let got = with_float!(dtype, T => results::<T>(&device, terms, sizes))?;
            assert_eq!(got.into_iter().find(|&x| x != want), None, "{terms:?} in {sizes:?}");
        }
    }
    Ok(())
}

fn a_scale_brings_back_a_sum_that_f64_cannot_hold(target: Target) -> Result<()> {
    for (power, scale, want) in [(1000, -1000, 1001), (520, -1022, 19), (1020, -1022, 1019)] {
        let x = full(&target.open()?, [2], 2f64.powi(power))?;
        assert_eq!(Matmul::new(&x, &x).scale(2f64.powi(scale)).run()?.to_vec()?, [2f64.powi(want)]);
    }
    Ok(())
}

fn axpy_takes_a_scale_that_f32_cannot_hold(target: Target) -> Result<()> {
    for (scale, x, want) in [(140, -120, 20), (-160, 120, -40)] {
        let mut y = Tensor::from_slice(&target.open()?, [2], &[0.0f32, 1.0])?;
        axpy(2f64.powi(scale), View::from_slice([2], &[2f32.powi(x), 0.0])?, &mut y)?;
        assert_eq!(y.to_vec()?, [2f32.powi(want), 1.0]);
    }
    Ok(())
}

fn a_very_deep_product_keeps_its_small_terms(target: Target) -> Result<()> {
    // A sum in f32 that starts with this would stay there.
    const FIRST: f32 = (1u64 << 35) as f32;
    let device = target.open()?;
    for ([m, k, n], most_lost) in [([2, 70_000, 530], 0.5), ([7, 900_000, 5], 0.35)] {
        let a = Tensor::from_fn(&device, [m, k], |i| if i == [0, 0] { FIRST } else { 1.0 })?;
        // Each row of `b` starts one element after the last, which takes little memory.
        let line = Vec::from_iter((0..k + n).map(|i| (1 + i % 3) as f32));
        // SAFETY: the last element of the view is number `k + n - 2` of the line.
        let b = unsafe { View::from_raw_parts(&device, line.as_ptr(), &[k, n], &[1, 1]) }?;
        let got = matmul(&a, b)?;
        for column in [0, 1, n - 1] {
            let rest = line[column + 1..column + k].iter().map(|&x| f64::from(x)).sum::<f64>();
            assert_eq!(f64::from(got.get([m - 1, column])?), f64::from(line[column]) + rest);
            let lost = f64::from(FIRST * line[column]) + rest - f64::from(got.get([0, column])?);
            assert!(lost.abs() < most_lost * rest, "{lost} of {rest} in {m} x {k} x {n}");
        }
    }
    Ok(())
}
