//! The shapes of loop that apply a function to packed elements.

use std::mem::MaybeUninit;

use tensor_simd::{Lanes, Simd, Vector};

use super::vectors::Wide;

/// The elements that a loop takes at a time.
pub(super) const GROUP: usize = 32;

/// The result and operands of a [`Loop`].
#[derive(Clone, Copy)]
pub(super) struct Io {
    pub(super) to: *mut u8,
    /// Those past the function's arity are not read.
    pub(super) from: [*const u8; 3],
    /// Which operands are one value, of which a [`GROUP`] is there. Never all that are read.
    pub(super) repeats: [bool; 3],
    pub(super) len: usize,
}

impl Io {
    #[inline(always)]
    pub(super) fn new(to: *mut u8, from: [*const u8; 3], len: usize) -> Io {
        Io { to, from, repeats: [false; 3], len }
    }

    /// The elements from one group of an operand to the next.
    #[inline(always)]
    fn step(&self, operand: usize) -> usize {
        if self.repeats[operand] { 0 } else { GROUP }
    }
}

/// Computes `len` packed elements. The pointers are valid for them, in the types that it was chosen
/// for. An operand is either apart from the result or, with elements of its size, the same.
pub(super) type Loop = unsafe fn(&Io);

/// A [`Loop`] of a function of `N` vectors.
///
/// # Safety
/// `io` is as a [`Loop`] requires, for the types of `function`.
#[inline(always)]
pub(super) unsafe fn by_vector<S: Simd, T: Lanes, const N: usize>(
    io: &Io,
    function: impl Fn(Wide<T, S>, Wide<T, S>) -> Wide<T, S>,
) {
    S::vectorize(
        // SAFETY: whole groups and then the rest cover exactly `len` elements, which each pointer of a
        // `Loop` has. A group is a whole number of vectors, and an operand that repeats stays on its one
        // group.
        #[inline(always)]
        move || unsafe {
            let (mut a, mut b) = (io.from[0].cast::<T>(), io.from[N - 1].cast::<T>());
            let (mut to, len, lanes) = (io.to.cast::<T>(), io.len, Wide::<T, S>::LANES);
            let steps = if N == 1 { [GROUP; 2] } else { [io.step(0), io.step(1)] };
            for _ in 0..len / GROUP {
                for vector in 0..GROUP / lanes {
                    let i = vector * lanes;
                    let y = function(T::load::<S>(a.add(i)), T::load::<S>(b.add(i)));
                    T::store::<S>(y, to.add(i));
                }
                (a, b, to) = (a.add(steps[0]), b.add(steps[1]), to.add(GROUP));
            }
            let (mut i, rest) = (0, len % GROUP);
            while i < rest {
                let n = lanes.min(rest - i);
                let y = function(T::load_n::<S>(a.add(i), n), T::load_n::<S>(b.add(i), n));
                T::store_n::<S>(y, to.add(i), n);
                i += lanes;
            }
        },
    )
}

/// As [`by_vector`] for a long function, of which it makes only one copy. That keeps builds quick.
///
/// # Safety
/// `io` is as a [`Loop`] requires, for the types of `function`.
#[inline(always)]
pub(super) unsafe fn by_one_vector<S: Simd, T: Lanes, const N: usize>(
    io: &Io,
    function: impl Fn(Wide<T, S>, Wide<T, S>) -> Wide<T, S>,
) {
    S::vectorize(
        // SAFETY: each turn takes at most the `left` elements that each pointer of a `Loop` still has. An
        // operand that repeats stays on its one group, which is at least a vector.
        #[inline(always)]
        move || unsafe {
            let (mut a, mut b) = (io.from[0].cast::<T>(), io.from[N - 1].cast::<T>());
            let (mut to, mut left, lanes) = (io.to.cast::<T>(), io.len, Wide::<T, S>::LANES);
            let steps =
                if N == 1 { [lanes; 2] } else { [io.step(0).min(lanes), io.step(1).min(lanes)] };
            loop {
                let (first, second) = match left < lanes {
                    false => (T::load::<S>(a), T::load::<S>(b)),
                    true if left == 0 => return,
                    true => (T::load_n::<S>(a, left), T::load_n::<S>(b, left)),
                };
                let y = function(first, second);
                if left < lanes {
                    return T::store_n::<S>(y, to, left);
                }
                T::store::<S>(y, to);
                (a, b, to, left) = (a.add(steps[0]), b.add(steps[1]), to.add(lanes), left - lanes);
            }
        },
    )
}

/// A [`Loop`] of a function of scalars that the compiler turns into vectors, even in place, since a
/// group is read before any of it is written. An operand that the function lacks has the type `()`.
///
/// # Safety
/// `io` is as a [`Loop`] requires, for the types of `function`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "iterator adapters may not be inlined")]
pub(super) unsafe fn by_group<S: Simd, A: Copy, B: Copy, C: Copy, R: Copy + Default>(
    io: &Io,
    function: impl Fn(A, B, C) -> R,
) {
    S::vectorize(
        // SAFETY: every group lies within the `len` elements that each pointer of a `Loop` has, and the last is
        // read before any element is written. An operand that repeats stays on its one group, and reading a `()`
        // touches no memory.
        #[inline(always)]
        move || unsafe {
            let (first, len) = (io.to.cast::<R>(), io.len);
            let from = (io.from[0].cast::<A>(), io.from[1].cast::<B>(), io.from[2].cast::<C>());
            let steps = [io.step(0), io.step(1), io.step(2)];
            if len < GROUP {
                for i in 0..len {
                    first.add(i).write(function(
                        from.0.add(i).read(),
                        from.1.add(i).read(),
                        from.2.add(i).read(),
                    ));
                    // This keeps the compiler from adding vector code for so few elements.
                    std::hint::black_box(());
                }
                return;
            }
            // A last group that overlaps the one before is computed first, by the same code, and is written last.
            let mut last = MaybeUninit::<[R; GROUP]>::uninit();
            let ragged = !len.is_multiple_of(GROUP);
            let (mut to, mut start, mut groups) = (first, 0, len / GROUP);
            if ragged {
                (to, start, groups) = (last.as_mut_ptr().cast(), len - GROUP, 1);
            }
            loop {
                let skipped = |operand: usize| start * (steps[operand] / GROUP);
                let (mut a, mut b, mut c) =
                    (from.0.add(skipped(0)), from.1.add(skipped(1)), from.2.add(skipped(2)));
                for _ in 0..groups {
                    let mut group = [R::default(); GROUP];
                    for i in 0..GROUP {
                        group[i] = function(a.add(i).read(), b.add(i).read(), c.add(i).read());
                    }
                    to.cast::<[R; GROUP]>().write(group);
                    (a, b, c, to) =
                        (a.add(steps[0]), b.add(steps[1]), c.add(steps[2]), to.add(GROUP));
                }
                if start == 0 {
                    break;
                }
                (to, start, groups) = (first, std::hint::black_box(0), len / GROUP);
            }
            if ragged {
                first.add(len - GROUP).cast::<[R; GROUP]>().write(last.assume_init());
            }
        },
    )
}
