//! The fills that the driver can do by itself, with no kernel to compile.

use tensor_core::__private::Walk;
use tensor_core::Result;
use tensor_cuda::Cuda;
use tensor_cuda::cudarc::driver::sys;

/// Packed words of 1, 2 or 4 bytes that all get one value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Memset {
    /// The bytes from the element whose indices are all zero to the first word.
    offset: isize,
    /// The bytes in a word. They divide an element's, so words are aligned as the driver demands.
    width: usize,
    words: usize,
    bits: u32,
}

impl Memset {
    /// `None` if the elements have gaps, or `value` is eight bytes whose halves differ. The walk is
    /// in the order of memory.
    pub(super) fn of(walk: &Walk<1>, value: &[u8]) -> Option<Memset> {
        let repeats = |&width: &usize| value.chunks(width).all(|word| word == &value[..width]);
        let width = [1, 2, 4].into_iter().find(repeats)?;
        let (mut packed, mut lowest) = (1, 0);
        for &(size, [stride]) in walk.axes() {
            if stride.unsigned_abs() != packed {
                return None;
            }
            packed *= size;
            lowest += stride.min(0) * (size as isize - 1);
        }
        let (offset, words) = (lowest * value.len() as isize, packed * value.len() / width);
        Some(Memset { offset, width, words, bits: bits_of(&value[..width]) as u32 })
    }

    /// # Safety
    /// The walk's elements, from `origin`, are writable on `cuda`.
    pub(super) unsafe fn enqueue(&self, cuda: &Cuda, origin: *mut u8) -> Result<()> {
        let (to, Memset { words, bits, .. }) = (origin.wrapping_offset(self.offset) as u64, *self);
        // SAFETY: `Memset::of` found the elements packed, so the words cover them and nothing else.
        cuda.enqueue("fill", |stream| unsafe {
            match self.width {
                1 => sys::cuMemsetD8Async(to, bits as u8, words, stream).result(),
                2 => sys::cuMemsetD16Async(to, bits as u16, words, stream).result(),
                _ => sys::cuMemsetD32Async(to, bits, words, stream).result(),
            }
        })
    }
}

/// Up to eight bytes, in the low bits. A card is little-endian, and so is its host.
pub(super) fn bits_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memset(shape: &[usize], strides: &[isize], value: &[u8]) -> Option<Memset> {
        Memset::of(&Walk::unordered(shape, [strides]), value)
    }

    #[test]
    fn the_word_is_the_shortest_that_repeats_to_the_value() {
        let word = |value: &[u8]| memset(&[5], &[1], value).map(|m| (m.width, m.words, m.bits));
        assert_eq!(word(&[7]), Some((1, 5, 7)));
        assert_eq!(word(&0f64.to_le_bytes()), Some((1, 40, 0)));
        assert_eq!(word(&(-1i32).to_le_bytes()), Some((1, 20, 0xff)));
        assert_eq!(word(&0x3c00u16.to_le_bytes()), Some((2, 5, 0x3c00)));
        assert_eq!(word(&0x0102_0102u32.to_le_bytes()), Some((2, 10, 0x0102)));
        assert_eq!(word(&(-0f32).to_le_bytes()), Some((4, 5, 0x8000_0000)));
        assert_eq!(word(&0x1_0000_0001i64.to_le_bytes()), Some((4, 10, 1)));
        assert_eq!(word(&1i64.to_le_bytes()), None);
        assert_eq!(word(&(-0f64).to_le_bytes()), None);
    }

    #[test]
    fn exactly_the_layouts_with_no_gap_are_set_from_their_lowest_element() {
        let mut dense = 0;
        for shape in [[2, 3, 2], [3, 1, 2], [1, 1, 4], [1, 1, 1]] {
            for number in 0..15 * 15 * 15 {
                let strides = [1, 15, 15 * 15].map(|place| number / place % 15 - 7);
                let mut offsets = shape.iter().zip(strides).fold(vec![0], |all, (&size, step)| {
                    (0..size as isize)
                        .flat_map(|i| all.iter().map(move |at| at + i * step))
                        .collect()
                });
                offsets.sort_unstable();
                let no_gap = offsets.windows(2).all(|pair| pair[1] == pair[0] + 1);
                let want = no_gap.then(|| (4 * offsets[0], offsets.len()));
                let got = memset(&shape, &strides, &1f32.to_le_bytes());
                assert_eq!(got.map(|m| (m.offset, m.words)), want, "{shape:?} {strides:?}");
                dense += usize::from(no_gap && shape == [2, 3, 2]);
            }
        }
        // Every order of the axes, with each flipped or not.
        assert_eq!(dense, 6 * 8);
    }
}
