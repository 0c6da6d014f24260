//! The slow attention of one query, in f64 and in such an order that nothing overflows.

use tensor_core::Element;
use tensor_simd::Lanes;

use super::block::{Block, Checked, element};

/// The columns of the result that are summed at a time.
const COLUMNS: usize = 64;
/// Queries and keys are scaled to below two to this power, so that any sum of their products fits.
const LARGEST_POWER: i32 = 480;

/// Computes a row again if it may have overflowed: if its result is not finite, or if it is
/// `weightless` though it has a key. A query or a key that is itself not finite leaves it as it is, and
/// so does a bias of NaN or `+inf`.
///
/// # Safety
/// The block is [valid](Block). Its results are written, and the row is one of its own.
#[cold]
pub(super) unsafe fn mend<T: Lanes + Element>(block: &Block<'_>, row: usize, weightless: bool) {
    let (d, dv) = (block.plan.d, block.plan.dv);
    let (rows, all_keys) = (block.rows(), block.plan.keys);
    let sizes = [
        (block.q, rows, d),
        (block.k, all_keys, d),
        (block.v, all_keys, dv),
        (block.out, rows, dv),
    ];
    // SAFETY: these are the sizes of a valid block's matrices, which are all written by now.
    let [q, k, v, out] = sizes.map(|(x, rows, columns)| unsafe { Checked::new(x, rows, columns) });
    let at = |x: Checked<'_, T>, i, j| x.get(i, j).cast::<f64>();
    // SAFETY: the bias of a valid block has an element for each of its rows and keys.
    let bias = block.bias.map(|bias| unsafe { Checked::new(bias, rows, all_keys) });
    let bias = |key| bias.map_or(0.0, |bias| at(bias, row, key));
    let keys = || (0..block.reach(row)).filter(|&key| block.attends(row, key));
    let is_finite = |column| at(out, row, column).is_finite();
    let weighed = || keys().filter(|&key| bias(key) != f64::NEG_INFINITY);
    if !weightless && (0..dv).all(is_finite)
        || weighed().next().is_none()
        || weighed().any(|key| !bias(key).is_finite())
    {
        return;
    }
    let Some(q_scale) = shrinking((0..d).map(|i| at(q, row, i))) else { return };
    let all_keys = keys().flat_map(|key| (0..d).map(move |i| at(k, key, i)));
    let Some(k_scale) = shrinking(all_keys) else { return };

    let dot = |key| {
        let term = |i| (at(q, row, i) * q_scale) * (at(k, key, i) * k_scale);
        (0..d).map(term).sum::<f64>() * block.scale.signum()
    };
    let best = weighed().map(dot).fold(f64::NEG_INFINITY, f64::max);
    // Each score is less a constant, which makes it finite for the key with the best dot product.
    let score =
        |key| (dot(key) - best).min(0.0) * block.scale.abs() / q_scale / k_scale + bias(key);
    let top = weighed().map(score).fold(f64::NEG_INFINITY, f64::max);
    let weight = |key| (score(key) - top).exp();
    let total: f64 = keys().map(weight).sum();
    for first in (0..dv).step_by(COLUMNS) {
        // Halves of the results, which rounding cannot carry past the largest float.
        let halves = &mut [0.0; COLUMNS][..COLUMNS.min(dv - first)];
        for key in keys() {
            let share = 0.5 * weight(key) / total;
            (first..).zip(&mut *halves).for_each(|(i, half)| *half += share * at(v, key, i));
        }
        for (column, &half) in (first..).zip(&*halves) {
            let result =
                if half.is_finite() { (2.0 * half).clamp(f64::MIN, f64::MAX) } else { half };
            // SAFETY: the row is the block's own, and the column is below `dv`.
            unsafe { element::<T>(block.out, row, column).write(result.cast()) };
        }
    }
}

/// The power of two that brings `values` below [`LARGEST_POWER`], unless one of them is not finite.
fn shrinking(mut values: impl Iterator<Item = f64>) -> Option<f64> {
    let top = values.try_fold(0.0, |top, x| x.is_finite().then(|| x.abs().max(top)))?;
    Some(libm::scalbn(1.0, (LARGEST_POWER - libm::frexp(top).1).min(0)))
}
