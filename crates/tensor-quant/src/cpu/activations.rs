//! The left operand of a product, quantised to bytes in blocks as long as the weights'.

use tensor_simd::{ByteDot, Simd, Vector, VectorF32, VectorU32};

use crate::format::{Format, Scales};
use crate::panels::{CHUNK, GROUP, GROUPS, STEPS};

/// One group of one row. The scratch holds those of a chunk together, row after row, and then the next chunk's.
///
/// Where products are [in pairs](super::group), a group has two. The values of the first are its even elements in 16
/// bits each, and those of the second its odd ones.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(super) struct Activations {
    /// Each element over the scale, rounded, as a byte from -127 to 127.
    pub values: [u32; STEPS],
    /// The block's largest magnitude over 127, which is NaN if an element is.
    pub scale: f32,
    /// The sum of the rounded elements, which a weight's offset multiplies.
    pub total: f32,
    /// What a lane's sums start from, to take the middle of their range off the unsigned weights. The second is for the
    /// second half of a group of Q6_K, or in pairs for Winograd's form.
    pub starts: [u32; 2],
}

/// Adding this leaves a small float's nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// The [`Activations`] of one group.
pub(super) const fn records<D: ByteDot>(bits: usize) -> usize {
    if D::NARROW && bits == 8 { 2 } else { 1 }
}

/// Quantises one of `rows` rows, whose `k` elements are at `from` with this step between them.
///
/// # Safety
/// The elements are written, and are whole blocks. `to` is the row's first group in scratch that has whole chunks for
/// all the rows, and no other thread uses the row's groups.
pub(super) unsafe fn quantize<D: ByteDot>(
    format: Format,
    (from, step): (*const f32, isize),
    [rows, k]: [usize; 2],
    mut to: *mut Activations,
) {
    D::vectorize(
        #[inline(always)]
        // SAFETY: each chunk is within the row, and its place is within the scratch.
        move || unsafe {
            let (records, mut gathered) = (records::<D>(format.bits()), [0.0; CHUNK]);
            for depth in (0..k).step_by(CHUNK) {
                let (first, len) = (from.offset(depth as isize * step), CHUNK.min(k - depth));
                let chunk = if step == 1 {
                    std::slice::from_raw_parts(first, len)
                } else {
                    (0..len).for_each(|i| gathered[i] = first.offset(i as isize * step).read());
                    &gathered[..len]
                };
                let (groups, mut tops) = (chunk.as_chunks::<GROUP>().0, [0; GROUPS]);
                for (top, x) in tops.iter_mut().zip(groups) {
                    // As integers, the magnitudes keep their order, and NaN is the largest.
                    *top = x.iter().fold(0, |top, x| x.abs().to_bits().max(top));
                }
                if format.block_len() == CHUNK {
                    tops = [tops.into_iter().fold(0, u32::max); GROUPS];
                }
                for (group, (x, top)) in groups.iter().zip(tops).enumerate() {
                    let (top, to) = (f32::from_bits(top), to.add(group * records));
                    let rounded = rounded::<D::Simd>(x, top);
                    match records {
                        1 => to.write(as_bytes::<D>(format, &rounded, top / 127.0)),
                        _ => to.cast::<[Activations; 2]>().write(as_pairs(&rounded, top / 127.0)),
                    }
                }
                to = to.wrapping_add(rows * GROUPS * records);
            }
        },
    )
}

/// `127 x / top`, rounded. Beside an element that is not finite, the results mean nothing.
#[inline(always)]
fn rounded<S: Simd>(x: &[f32; GROUP], top: f32) -> [i16; GROUP] {
    // A division cannot overflow where the inverse of a tiny magnitude would.
    let (divisor, mut rounded) = (S::F32::splat(if top == 0.0 { 1.0 } else { top }), [0; GROUP]);
    for at in (0..GROUP).step_by(S::F32::LANES) {
        // SAFETY: a group is a whole number of vectors.
        unsafe {
            let unit = S::F32::load(x.as_ptr().add(at)) / divisor;
            let word = (unit * Vector::splat(127.0) + Vector::splat(ROUNDER)).to_bits();
            (word & S::U32::splat(0xffff)).store_u16(rounded.as_mut_ptr().add(at).cast());
        }
    }
    rounded
}

#[inline(always)]
fn as_bytes<D: ByteDot>(format: Format, x: &[i16; GROUP], scale: f32) -> Activations {
    let mut bytes = [0; GROUP];
    for (byte, &x) in bytes.iter_mut().zip(x) {
        *byte = x as u8;
    }
    // The sums of the elements that a lane has in each of its four bytes, for each half of the group.
    let mut sums = [[0i16; 4]; 2];
    for (sums, half) in sums.iter_mut().zip(x.as_chunks::<16>().0) {
        for (i, sum) in sums.iter_mut().enumerate() {
            *sum = half[i]
                .wrapping_add(half[i + 8])
                .wrapping_add(half[i + 4].wrapping_add(half[i + 12]));
        }
    }
    let [first, second] =
        sums.map(|x| [x[0].wrapping_add(x[1]), x[2].wrapping_add(x[3])].map(i32::from));
    let whole = [first[0] + second[0], first[1] + second[1]];
    // A signed set reads bytes with the middle taken off.
    let middle = if D::SIGNED && format.bits() == 8 { 0 } else { format.middle() };
    let start = |[low, high]: [i32; 2]| match D::NARROW {
        true => (-middle * low) as u32 & 0xffff | ((-middle * high) as u32) << 16,
        false => (-middle * (low + high)) as u32,
    };
    Activations {
        values: std::array::from_fn(|i| u32::from_le_bytes(bytes.as_chunks().0[i])),
        scale,
        total: scale * (whole[0] + whole[1]) as f32,
        starts: [start(if format.scales() == Scales::Byte { first } else { whole }), start(second)],
    }
}

#[inline(always)]
fn as_pairs(x: &[i16; GROUP], scale: f32) -> [Activations; 2] {
    let (mut values, mut sum, mut own) = ([[0; STEPS]; 2], 0i32, 0i32);
    for (i, four) in x.as_chunks::<4>().0.iter().enumerate() {
        for (half, values) in values.iter_mut().enumerate() {
            values[i] = u32::from(four[half] as u16) | u32::from(four[half + 2] as u16) << 16;
        }
    }
    for &[even, odd] in x.as_chunks().0 {
        let (even, odd) = (i32::from(even), i32::from(odd));
        (sum, own) = (sum + even + odd, own.wrapping_add(even * odd));
    }
    let starts = [-128 * sum, (-128 * sum).wrapping_sub(own)].map(|start| start as u32);
    values.map(|values| Activations { values, scale, total: 0.0, starts })
}
