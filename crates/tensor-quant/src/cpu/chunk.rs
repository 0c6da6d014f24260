//! Reading one chunk of a [panel](crate::panels), a vector of columns at a time.

use tensor_simd::{Simd, Vector, VectorF32, VectorU32};

use crate::format::{Format, Scales};
use crate::panels::{GROUPS, LINE, PANEL};

/// A chunk's scales and offsets in f32, by group and column. Q6_K has two scales for each group.
#[repr(align(64))]
pub(super) struct Factors {
    pub scales: [[f32; PANEL]; 2 * GROUPS],
    pub offsets: [[f32; PANEL]; GROUPS],
}

impl Factors {
    pub const ZERO: Factors =
        Factors { scales: [[0.0; PANEL]; 2 * GROUPS], offsets: [[0.0; PANEL]; GROUPS] };

    /// Reads those of a chunk with this many groups. Every product here is exact.
    ///
    /// # Safety
    /// `chunk` is the start of such a chunk in this format.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(&mut self, format: Format, chunk: *const u8, groups: usize) {
        let int = S::U32::splat;
        for column in (0..PANEL).step_by(S::F32::LANES) {
            // SAFETY: each arm reads only the lines that its kind of scales has, and a vector from `column` on is
            // within a line, and within a row of factors.
            unsafe {
                let (halves, words) = (chunk.add(2 * column), chunk.add(4 * column));
                match format.scales() {
                    Scales::Half => {
                        for group in 0..groups {
                            put::<S>(half::<S>(halves, group), &mut self.scales[group], column);
                        }
                    }
                    Scales::HalfWithOffset => {
                        for group in 0..groups {
                            put::<S>(half::<S>(halves, 2 * group), &mut self.scales[group], column);
                            put::<S>(
                                half::<S>(halves, 2 * group + 1),
                                &mut self.offsets[group],
                                column,
                            );
                        }
                    }
                    Scales::SixBitWithOffset => {
                        let factors =
                            [half::<S>(halves, 6), half::<S>(halves, 7) * Vector::splat(-1.0)];
                        let rows = [&mut self.scales[..GROUPS], &mut self.offsets];
                        for (kind, rows) in rows.into_iter().enumerate() {
                            // The last four of each kind are half a byte of the third line, under the spare bits of
                            // the first four.
                            let (first, rest) = (line::<S>(words, kind), line::<S>(words, 2));
                            let last = rest.shr(4 * kind as u32) & int(0x0f0f_0f0f)
                                | first.shr(2) & int(0x3030_3030);
                            for (group, row) in rows.iter_mut().enumerate() {
                                let four = if group < 4 { first } else { last };
                                let value =
                                    S::F32::from_i32(four.shr(group as u32 % 4 * 8) & int(63));
                                put::<S>(value * factors[kind], row, column);
                            }
                        }
                    }
                    Scales::Byte => {
                        // Each byte is read at the top of its word, where its sign counts.
                        let factor = half::<S>(halves, 8) * Vector::splat(1.0 / 16_777_216.0);
                        for (index, row) in self.scales.iter_mut().enumerate() {
                            let top = line::<S>(words, index / 4).shl(24 - index as u32 % 4 * 8);
                            put::<S>(
                                S::F32::from_i32(top & int(0xff00_0000)) * factor,
                                row,
                                column,
                            );
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
/// The row has a vector from `column` on.
#[inline(always)]
unsafe fn put<S: Simd>(x: S::F32, row: &mut [f32; PANEL], column: usize) {
    // SAFETY: the vector is within the row.
    unsafe { x.store(row.as_mut_ptr().add(column)) }
}

/// # Safety
/// There is a vector of f16 this many half lines after `first`.
#[inline(always)]
unsafe fn half<S: Simd>(first: *const u8, index: usize) -> S::F32 {
    // SAFETY: the vector is there, and half lines are aligned.
    unsafe { S::F32::load_f16(first.add(index * LINE / 2).cast()) }
}

/// # Safety
/// There is a vector of words this many lines after `first`.
#[inline(always)]
unsafe fn line<S: Simd>(first: *const u8, index: usize) -> S::U32 {
    // SAFETY: the vector is there.
    unsafe { S::U32::load(first.add(index * LINE).cast()) }
}

/// One step of a group whose integers take this many bits.
///
/// # Safety
/// `first` is a column's word in the first line of such a group, and a vector from there is within the line.
#[inline(always)]
pub(super) unsafe fn step<S: Simd>(bits: usize, first: *const u8, step: usize) -> S::U32 {
    // SAFETY: the group has as many lines as bits.
    unsafe {
        if bits == 8 {
            return line::<S>(first, step);
        }
        let low = line::<S>(first, step / 2).shr(step as u32 % 2 * 4) & S::U32::splat(0x0f0f_0f0f);
        if bits == 4 {
            return low;
        }
        let place = step * (bits - 4);
        let (top, shift) = (line::<S>(first, 4 + place / 8), place as u32 % 8);
        let moved = if shift < 4 { top.shl(4 - shift) } else { top.shr(shift - 4) };
        low | moved & S::U32::splat(if bits == 5 { 0x1010_1010 } else { 0x3030_3030 })
    }
}
