//! Draws by weight. The weights become integers, whose running totals are the same in any order of addition.

use tensor_core::Element;

use crate::backend::CategoricalArgs;
use crate::philox::{block, join};

/// Draws for the row with this number, whose weights start at `offset`. Gives false if they are not valid.
///
/// # Safety
/// The weights are written `T`s on the host, and nothing else uses this row of `args.out`. `totals` is aligned and
/// writable for a word for each class.
pub(super) unsafe fn draw<T: Element>(
    args: &CategoricalArgs<'_>,
    number: usize,
    offset: isize,
    totals: *mut u64,
) -> bool {
    let CategoricalArgs { seed, stream, block: first_block, weights, out } = *args;
    let ((classes, step), count) = (args.classes(), out.shape()[out.shape().len() - 1]);
    let weight = |class: usize| {
        // SAFETY: each class is below the length of the row.
        unsafe { weights.ptr().cast::<T>().offset(offset + class as isize * step).read() }
            .cast::<f64>()
    };
    // The bits of a finite number that is not negative are in its order, and all others are above them.
    let top =
        f64::from_bits((0..classes).map(|class| (weight(class) + 0.0).to_bits()).fold(0, u64::max));
    if !(top > 0.0 && top.is_finite()) {
        return false;
    }
    let (unit, mut total) = (args.unit(), 0);
    // SAFETY: there is a word for each class, and all are written before they are read.
    let totals = unsafe {
        for class in 0..classes {
            total += (weight(class) / top * unit) as i64 as u64;
            totals.add(class).write(total);
        }
        std::slice::from_raw_parts(totals, classes)
    };
    let mut words = [0; 4];
    for element in number * count..(number + 1) * count {
        if element % 2 == 0 || element == number * count {
            words = block(seed, stream, first_block + element as u64 / 2);
        }
        let random = join(words[element % 2 * 2], words[element % 2 * 2 + 1]);
        let target = ((u128::from(random) * u128::from(total)) >> 64) as u64;
        // SAFETY: the element is in this row of the packed result.
        unsafe {
            out.ptr()
                .cast::<i64>()
                .add(element)
                .write(totals.partition_point(|&sum| sum <= target) as i64)
        };
    }
    true
}
