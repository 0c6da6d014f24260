//! Transposing squares whose rows are 16 bytes. Every x86-64 and aarch64 processor has vectors of that size, and
//! wider ones gain little, since the stores set the pace.

/// Copies an `N` x `N` square, so that each of its rows becomes a column. The pitches are in elements.
///
/// # Safety
/// `T` is an integer, and `N` of them are 16 bytes. Each side has `N` rows of `N` elements, and the two are apart.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "iterator adapters may not be inlined")]
pub unsafe fn transpose<T: Copy, const N: usize>(
    from: *const T,
    from_pitch: isize,
    to: *mut T,
    to_pitch: isize,
) {
    // SAFETY: each row is one of the `N` that its side has.
    unsafe {
        let mut rows = [from.cast::<[T; N]>().read(); N];
        for i in 1..N {
            rows[i] = from.offset(i as isize * from_pitch).cast::<[T; N]>().read();
        }
        // Each round moves one bit of an element's column into its row, and one of its row into its column.
        for _ in 0..N.ilog2() {
            let old = rows;
            for i in 0..N / 2 {
                [rows[2 * i], rows[2 * i + 1]] = zip(old[i], old[i + N / 2]);
            }
        }
        for i in 0..N {
            to.offset(i as isize * to_pitch).cast::<[T; N]>().write(rows[i]);
        }
    }
}

/// The elements of `a` and `b` in turn.
///
/// # Safety
/// `N` elements are 16 bytes, and `T` is an integer.
#[inline(always)]
unsafe fn zip<T: Copy, const N: usize>(a: [T; N], b: [T; N]) -> [[T; N]; 2] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64, and a row has the size of a vector.
    unsafe {
        use std::arch::x86_64::*;
        use std::mem::transmute_copy;
        let (a, b): (__m128i, __m128i) = (transmute_copy(&a), transmute_copy(&b));
        transmute_copy(&match N {
            16 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            8 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        })
    }
    #[cfg(not(target_arch = "x86_64"))]
    [0, N / 2].map(|first| std::array::from_fn(|i| [a, b][i % 2][first + i / 2]))
}
