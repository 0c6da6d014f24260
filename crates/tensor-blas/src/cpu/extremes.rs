//! The slow path for sums that leave their type's range on the way to a result inside it.
//!
//! The kernels only note that some finished sum is not finite. Those sums alone are done again here, one
//! at a time, so the result does not depend on how the product was divided.

use tensor_core::DType;

use super::product::{Matrix, Part, Product, pieces};

/// Whether sums of type `real` can be multiplied by `scale` once it is rounded to that type.
#[inline]
pub(crate) fn scale_fits(scale: f64, real: DType) -> bool {
    (scale as f32).is_normal() || real == DType::F64 || scale == 0.0 || !scale.is_finite()
}

/// `scale` times the sum of the pairs' products, with no overflow before the result's own.
pub fn sum_of_products(pairs: impl Iterator<Item = (f64, f64)>, scale: f64) -> f64 {
    let power = |exponent: i32| f64::from_bits(((1023 + exponent) as u64) << 52);
    // No number of terms below `large` can overflow. The others are summed in units of `up` squared.
    let (large, up, down) = (power(950), power(550), power(-550));
    let (mut small_terms, mut large_terms) = (0.0, 0.0);
    for (x, y) in pairs {
        if (x * y).abs() < large {
            small_terms += x * y;
        } else {
            large_terms += (x * down) * (y * down);
        }
    }
    let sum = large_terms * up * up + small_terms;
    if sum.is_finite() {
        return sum * scale;
    }
    // Shifting part of the way first keeps a tiny scale from rounding the sum away.
    let shifted = large_terms + small_terms * down * down;
    if (shifted * up).is_finite() { shifted * up * scale * up } else { shifted * scale * up * up }
}

/// Computes again each of the scaled sums that is not finite although its operands are, or all of them
/// if the scale does not [fit](scale_fits).
///
/// # Safety
/// The product's operands are written. `sums` holds those rows and columns of it, and is exclusive.
#[cold]
pub(super) unsafe fn mend(product: &Product, Part { rows, columns }: Part, sums: Matrix) {
    const STRIP: usize = 256;
    let (all, k) = (!scale_fits(product.scale, sums.dtype), product.sizes[1]);
    // SAFETY: the row is one of the product's, and `i` is below its depth.
    let row_of_a = |row| (0..k).map(move |i| unsafe { product.a.at(row, i).read() });
    // SAFETY: the column is one of the product's, and `i` is below its depth.
    let column_of_b = |column| (0..k).map(move |i| unsafe { product.b_at(i, column).read() });
    for strip in pieces(columns.clone(), STRIP) {
        // Remembering these keeps operands that are full of NaN from costing a sum for each element.
        let mut finite_columns = [None; STRIP];
        for row in rows.clone() {
            let mut finite_row = None;
            for (column, finite_column) in strip.clone().zip(&mut finite_columns) {
                let sum = sums.at(row - rows.start, column - columns.start);
                // SAFETY: the element is one of `sums`.
                let overflowed = !unsafe { sum.read() }.is_finite()
                    && *finite_row.get_or_insert_with(|| row_of_a(row).all(f64::is_finite))
                    && *finite_column
                        .get_or_insert_with(|| column_of_b(column).all(f64::is_finite));
                if all || overflowed {
                    let pairs = row_of_a(row).zip(column_of_b(column));
                    // SAFETY: the element is one of `sums`, which are exclusive.
                    unsafe { sum.write(sum_of_products(pairs, product.scale)) };
                }
            }
        }
    }
}
