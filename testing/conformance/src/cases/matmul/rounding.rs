//! A half product with a bias is rounded once, whichever algorithm its shape leads to.

use tensor_blas::Matmul;
use tensor_core::DType::{Bf16, F16};
use tensor_core::{DType, Device, Element, Float, Result, Tensor, with_float};

use crate::target::Target;

cases! {
    Nothing => [a_bias_is_added_before_the_one_rounding for [F16, Bf16]];
}

/// Each sum has this term, and the bias takes it away. Neither half type can hold it plus one.
const LARGE: i32 = 64 * 64;
/// The rows of the left operand repeat with this period, and so do the columns of the right.
const PERIOD: usize = 7;

fn a_bias_is_added_before_the_one_rounding(target: Target, dtype: DType) -> Result<()> {
    let (device, most) = (target.open()?, if target.is_gpu() { 1 << 31 } else { 1 << 17 });
    let mut wrong = Vec::new();
    for m in [1, 2, 7, 16, 128, 1000] {
        for k in [8, 33, 384, 4096] {
            for n in [1, 8, 50, 384, 1536].into_iter().filter(|n| m * k * n <= most) {
                wrong.extend(with_float!(dtype, T => wrong_layouts::<T>(&device, [m, k, n]))?);
            }
        }
    }
    assert!(wrong.is_empty(), "{} products were rounded twice: {wrong:#?}", wrong.len());
    Ok(())
}

/// Tries each operand by rows and by columns. Every sum is an integer that f32 holds.
fn wrong_layouts<T: Float>(device: &Device, [m, k, n]: [usize; 3]) -> Result<Vec<String>> {
    let factor = |line: usize, depth: usize, seed: usize| match depth {
        0 => 64,
        _ => ((line % PERIOD + seed) * (depth + seed) % 11 % 3) as i32 - 1,
    };
    let sum = |i, j| (0..k).map(|depth| factor(i, depth, 1) * factor(j, depth, 2)).sum::<i32>();
    let sums: [[T; PERIOD]; PERIOD] =
        std::array::from_fn(|i| std::array::from_fn(|j| (sum(i, j) - LARGE).cast()));
    let want = Vec::from_iter((0..m * n).map(|at| sums[at / n % PERIOD][at % n % PERIOD]));

    let lines = |count: usize, seed: usize| {
        let period = (0..PERIOD * k).map(|at| factor(at / k, at % k, seed).cast::<T>());
        let elements = Vec::from_iter(period).repeat(count.div_ceil(PERIOD));
        let along = Tensor::from_slice(device, [count, k], &elements[..count * k])?;
        Result::<_>::Ok((along.t().to_tensor()?, along))
    };
    let ((a_columns, a_rows), (b_rows, b_columns)) = (lines(m, 1)?, lines(n, 2)?);
    let bias = tensor_fill::full(device, [n], (-LARGE).cast::<T>())?;
    let mut wrong = Vec::new();
    for (a, left) in [(a_rows.view(), "rows"), (a_columns.t(), "columns")] {
        for (b, right) in [(b_rows.view(), "rows"), (b_columns.t(), "columns")] {
            if Matmul::new(&a, &b).bias(&bias).run()?.to_vec()? != want {
                wrong.push(format!("{m} x {k} x {n}, by {left} and {right}"));
            }
        }
    }
    Ok(wrong)
}
