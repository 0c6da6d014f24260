//! The slow attention of one query, in f64 and in such an order that nothing overflows.

use tensor_blas::serial::Matrix;
use tensor_core::Element;

use super::block::{Checked, element};

/// The columns of the result that are summed at a time.
const COLUMNS: usize = 64;
/// Queries and keys are scaled to below two to this power, so that any sum of their products fits.
const LARGEST_POWER: i32 = 480;

/// One query, and the keys that it reaches. All its matrices but the keys and the values start at its row.
pub(super) struct Query {
    /// `[keys, d, dv]`.
    pub sizes: [usize; 3],
    pub q: Matrix,
    pub k: Matrix,
    pub v: Matrix,
    pub mask: Option<Matrix>,
    pub bias: Option<Matrix>,
    pub scale: f64,
    pub out: Matrix,
}

/// Computes a row again if it may have overflowed: if its result is not finite, or if it is
/// `weightless` though it has a key. A query or a key that is itself not finite leaves it as it is, and
/// so does a bias of NaN or `+inf`.
///
/// # Safety
/// The matrices have the query's sizes and are written, and no other thread uses its result. The keys and the values
/// are `C`s, the mask bools, and the rest `T`s.
#[cold]
pub(super) unsafe fn mend<T: Element, C: Element>(query: &Query, weightless: bool) {
    let [reach, d, dv] = query.sizes;
    // SAFETY: these are the types and the sizes of the query's matrices.
    let ([q, out], [k, v], bias, mask) = unsafe {
        (
            [(query.q, d), (query.out, dv)].map(|(x, width)| Checked::<T>::new(x, 1, width)),
            [(query.k, d), (query.v, dv)].map(|(x, width)| Checked::<C>::new(x, reach, width)),
            query.bias.map(|bias| Checked::<T>::new(bias, 1, reach)),
            query.mask.map(|mask| Checked::<bool>::new(mask, 1, reach)),
        )
    };
    let bias = |key| bias.map_or(0.0, |bias| at(bias, 0, key));
    let keys = || (0..reach).filter(|&key| mask.is_none_or(|mask| mask.get(0, key)));
    let is_finite = |column| at(out, 0, column).is_finite();
    let weighed = || keys().filter(|&key| bias(key) != f64::NEG_INFINITY);
    if !weightless && (0..dv).all(is_finite)
        || weighed().next().is_none()
        || weighed().any(|key| !bias(key).is_finite())
    {
        return;
    }
    let Some(q_scale) = shrinking((0..d).map(|i| at(q, 0, i))) else { return };
    let all_keys = keys().flat_map(|key| (0..d).map(move |i| at(k, key, i)));
    let Some(k_scale) = shrinking(all_keys) else { return };

    let dot = |key| {
        let term = |i| (at(q, 0, i) * q_scale) * (at(k, key, i) * k_scale);
        (0..d).map(term).sum::<f64>() * query.scale.signum()
    };
    let best = weighed().map(dot).fold(f64::NEG_INFINITY, f64::max);
    // Each score is less a constant, which makes it finite for the key with the best dot product.
    let score =
        |key| (dot(key) - best).min(0.0) * query.scale.abs() / q_scale / k_scale + bias(key);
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
            // SAFETY: the row is this thread's own, and the column is below `dv`.
            unsafe { element::<T>(query.out, 0, column).write(result.cast()) };
        }
    }
}

fn at<T: Element>(x: Checked<'_, T>, row: usize, column: usize) -> f64 {
    x.get(row, column).cast()
}

/// The power of two that brings `values` below [`LARGEST_POWER`], unless one of them is not finite.
fn shrinking(mut values: impl Iterator<Item = f64>) -> Option<f64> {
    let top = values.try_fold(0.0, |top, x| x.is_finite().then(|| x.abs().max(top)))?;
    Some(libm::scalbn(1.0, (LARGEST_POWER - libm::frexp(top).1).min(0)))
}
