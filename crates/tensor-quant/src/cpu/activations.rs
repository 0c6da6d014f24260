//! The left operand of a product, quantised to bytes a group at a time.

use tensor_simd::{ByteDot, Simd, Vector, VectorF32, VectorU32};

use crate::format::{Format, Scales};
use crate::panels::{GROUP, GROUPS};

/// One group of one row. The scratch holds those of a chunk together, row after row, and then the next chunk's.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(super) struct Activations {
    /// Each element over the scale, rounded, from -127 to 127.
    pub values: [i8; GROUP],
    /// The largest magnitude over 127, which is NaN if an element is.
    pub scale: f32,
    /// The sum of the rounded elements, which a weight's offset multiplies.
    pub total: f32,
    /// What a lane's sums start from, for each scale that the weights have in a group. It takes the middle of their
    /// range off the unsigned weights, which also keeps a narrow set's sums within 16 bits.
    pub starts: [u32; 2],
}

/// Adding this leaves a small float's nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// Quantises one of `rows` rows, whose `groups` groups are at `from` with this step between elements.
///
/// # Safety
/// The elements are written. `to` is the row's first group in scratch that has whole chunks for all the rows, and
/// no other thread uses the row's groups.
pub(super) unsafe fn quantize<D: ByteDot>(
    format: Format,
    (from, step): (*const f32, isize),
    [rows, groups]: [usize; 2],
    to: *mut Activations,
) {
    D::vectorize(
        #[inline(always)]
        // SAFETY: each group is within the row, and its place is within the scratch.
        move || unsafe {
            for group in 0..groups {
                let first = from.offset((group * GROUP) as isize * step);
                let x = match step {
                    1 => first.cast::<[f32; GROUP]>().read(),
                    _ => std::array::from_fn(|i| first.offset(i as isize * step).read()),
                };
                to.add(group / GROUPS * rows * GROUPS + group % GROUPS)
                    .write(rounded::<D>(format, &x));
            }
        },
    )
}

#[inline(always)]
fn rounded<D: ByteDot>(format: Format, x: &[f32; GROUP]) -> Activations {
    type Floats<D> = <<D as ByteDot>::Simd as Simd>::F32;
    // As integers, the magnitudes keep their order, and NaN is the largest.
    let top = f32::from_bits(x.iter().fold(0, |top, x| x.abs().to_bits().max(top)));
    // A division cannot overflow where the inverse of a tiny magnitude would.
    let divisor = Floats::<D>::splat(if top > 0.0 { top } else { 1.0 });
    let mut words = [0u32; GROUP];
    for at in (0..GROUP).step_by(Floats::<D>::LANES) {
        // SAFETY: a group is a whole number of vectors.
        unsafe {
            let unit = Floats::<D>::load(x.as_ptr().add(at)) / divisor;
            let word = (unit * Vector::splat(127.0) + Vector::splat(ROUNDER)).to_bits();
            word.store(words.as_mut_ptr().add(at));
        }
    }
    let mut values = [0; GROUP];
    for (value, word) in values.iter_mut().zip(words) {
        *value = word as i8;
    }
    // The sums of the elements that a lane has in each of its four bytes, for each half of the group.
    let mut sums = [[0i32; 4]; 2];
    for (sums, half) in sums.iter_mut().zip(words.as_chunks::<16>().0) {
        for (i, sum) in sums.iter_mut().enumerate() {
            let all = half[i]
                .wrapping_add(half[i + 4])
                .wrapping_add(half[i + 8].wrapping_add(half[i + 12]));
            *sum = i32::from(all as i16);
        }
    }
    let whole = [0, 1, 2, 3].map(|i| sums[0][i] + sums[1][i]);
    // A narrow set multiplies bytes a half at a time, and the middle is in the high half. A signed one reads them
    // with the middle taken off.
    let middle = match format.bits() {
        8 if D::NARROW => 8,
        8 if D::SIGNED => 0,
        _ => format.middle(),
    };
    let [first, second] = if format.scales() == Scales::Byte { sums } else { [whole; 2] };
    let (scale, starts) = (top / 127.0, [start::<D>(first, middle), start::<D>(second, middle)]);
    Activations { values, scale, total: scale * whole.iter().sum::<i32>() as f32, starts }
}

#[inline(always)]
fn start<D: ByteDot>(sums: [i32; 4], middle: i32) -> u32 {
    let (low, high) = (-middle * (sums[0] + sums[1]), -middle * (sums[2] + sums[3]));
    if D::NARROW { low as u32 & 0xffff | (high as u32) << 16 } else { (low + high) as u32 }
}
