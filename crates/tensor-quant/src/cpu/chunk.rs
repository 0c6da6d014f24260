//! Reading one chunk of a [panel](crate::panels), a vector of columns at a time.

use tensor_simd::{Simd, Vector, VectorF32, VectorU32};

use crate::format::Format;
use crate::panels::{GROUPS, LINE, PANEL};

/// A chunk's scales and offsets, by group and column.
#[repr(C, align(64))]
pub(super) struct Factors {
    /// The bits of an f32 for a short block, and an integer for a long one. Q6_K has two for each group.
    pub scales: [[u32; PANEL]; 2 * GROUPS],
    pub offsets: [[f32; PANEL]; GROUPS],
    /// What a long block's scales are multiplied by.
    pub of_scales: [f32; PANEL],
}

impl Factors {
    pub const ZERO: Factors = Factors {
        scales: [[0; PANEL]; 2 * GROUPS],
        offsets: [[0.0; PANEL]; GROUPS],
        of_scales: [0.0; PANEL],
    };

    /// Reads those of a chunk of blocks of 32.
    ///
    /// # Safety
    /// `chunk` is the start of a chunk of this many such groups.
    #[inline(always)]
    pub unsafe fn read_short<S: Simd>(
        &mut self,
        has_offsets: bool,
        chunk: *const u8,
        groups: usize,
    ) {
        let each = 1 + usize::from(has_offsets);
        for (group, (scales, offsets)) in
            self.scales.iter_mut().zip(&mut self.offsets).take(groups).enumerate()
        {
            for column in (0..PANEL).step_by(S::F32::LANES) {
                // SAFETY: the group has these half lines, and a vector from `column` on is within a row.
                unsafe {
                    let halves = chunk.add(2 * column);
                    half::<S>(halves, each * group)
                        .to_bits()
                        .store(scales.as_mut_ptr().add(column));
                    if has_offsets {
                        half::<S>(halves, 2 * group + 1).store(offsets.as_mut_ptr().add(column));
                    }
                }
            }
        }
    }

    /// Makes a short block's offsets those of integers that have the middle of their range taken off.
    #[inline(always)]
    pub fn centre(&mut self, format: Format) {
        for (offset, &scale) in
            self.offsets.as_flattened_mut().iter_mut().zip(self.scales.as_flattened())
        {
            *offset += format.middle() as f32 * f32::from_bits(scale);
        }
    }

    /// Reads those of a block of 256, whose scales are signed `bytes` or have 6 bits. A scale is an i32, or if it is
    /// `doubled` an i16 in each half of its word.
    ///
    /// # Safety
    /// `chunk` is the start of such a chunk.
    #[inline(always)]
    pub unsafe fn read_long<S: Simd>(&mut self, bytes: bool, doubled: bool, chunk: *const u8) {
        let int = S::U32::splat;
        for column in (0..PANEL).step_by(S::F32::LANES) {
            // SAFETY: only the lines that this kind of scales has are read, and a vector from `column` on is within a
            // line, and within a row of factors.
            unsafe {
                let (halves, words) = (chunk.add(2 * column), chunk.add(4 * column));
                half::<S>(halves, if bytes { 8 } else { 6 })
                    .store(self.of_scales.as_mut_ptr().add(column));
                for index in 0..if bytes { 2 * GROUPS } else { GROUPS } {
                    let scale = match bytes {
                        true => {
                            ((line::<S>(words, index / 4).shr(index as u32 % 4 * 8) & int(255))
                                ^ int(128))
                                - int(128)
                        }
                        false => six_bits::<S>(words, 0, index),
                    };
                    let scale = if doubled { scale & int(0xffff) | scale.shl(16) } else { scale };
                    scale.store(self.scales[index].as_mut_ptr().add(column));
                }
                for group in 0..if bytes { 0 } else { GROUPS } {
                    let offset = S::F32::from_i32(six_bits::<S>(words, 1, group))
                        * (half::<S>(halves, 7) * Vector::splat(-1.0));
                    offset.store(self.offsets[group].as_mut_ptr().add(column));
                }
            }
        }
    }
}

/// One of the eight scales, or with `kind` 1 of the eight offsets, that three lines hold. The last four of each kind are
/// half a byte of the third line, under the spare bits of the first four.
///
/// # Safety
/// There is a vector of words at `first` in each of the three lines.
#[inline(always)]
unsafe fn six_bits<S: Simd>(first: *const u8, kind: usize, group: usize) -> S::U32 {
    // SAFETY: both lines are among the three.
    let (own, shared, int) =
        unsafe { (line::<S>(first, kind), line::<S>(first, 2), S::U32::splat) };
    let last = shared.shr(4 * kind as u32) & int(0x0f0f_0f0f) | own.shr(2) & int(0x3030_3030);
    (if group < 4 { own } else { last }).shr(group as u32 % 4 * 8) & int(63)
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
