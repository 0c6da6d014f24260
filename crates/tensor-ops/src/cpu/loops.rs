//! The shapes of loop that apply a function to packed elements.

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
pub(super) unsafe fn by_vector<S: Simd, A: Lanes, B: Lanes<Real = A::Real>, const N: usize>(
    io: &Io,
    function: impl Fn(Wide<A, S>, Wide<A, S>) -> Wide<A, S>,
) {
    S::vectorize(
        // SAFETY: whole groups and then the rest cover exactly `len` elements, which each pointer of a
        // `Loop` has. A group is a whole number of vectors, and an operand that repeats stays on its one
        // group.
        #[inline(always)]
        move || unsafe {
            let (mut a, mut b) = (io.from[0].cast::<A>(), io.from[N - 1].cast::<A>());
            let (mut to, len, lanes) = (io.to.cast::<B>(), io.len, Wide::<A, S>::LANES);
            let steps = if N == 1 { [GROUP; 2] } else { [io.step(0), io.step(1)] };
            for _ in 0..len / GROUP {
                for vector in 0..GROUP / lanes {
                    let i = vector * lanes;
                    let y = function(A::load::<S>(a.add(i)), A::load::<S>(b.add(i)));
                    B::store::<S>(y, to.add(i));
                }
                (a, b, to) = (a.add(steps[0]), b.add(steps[1]), to.add(GROUP));
            }
            let (mut i, rest) = (0, len % GROUP);
            while i < rest {
                let n = lanes.min(rest - i);
                let y = function(A::load_n::<S>(a.add(i), n), A::load_n::<S>(b.add(i), n));
                B::store_n::<S>(y, to.add(i), n);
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
        // SAFETY: whole groups and then the rest cover exactly `len` elements, which each pointer of a
        // `Loop` has. An operand that repeats stays on its one group, and reading a `()` touches no
        // memory.
        #[inline(always)]
        move || unsafe {
            let (mut to, len, steps) =
                (io.to.cast::<R>(), io.len, [io.step(0), io.step(1), io.step(2)]);
            let (mut a, mut b, mut c) =
                (io.from[0].cast::<A>(), io.from[1].cast::<B>(), io.from[2].cast::<C>());
            for _ in 0..len / GROUP {
                let mut group = [R::default(); GROUP];
                for i in 0..GROUP {
                    group[i] = function(a.add(i).read(), b.add(i).read(), c.add(i).read());
                }
                to.cast::<[R; GROUP]>().write(group);
                (a, b, c, to) = (a.add(steps[0]), b.add(steps[1]), c.add(steps[2]), to.add(GROUP));
            }
            for i in 0..len % GROUP {
                to.add(i).write(function(a.add(i).read(), b.add(i).read(), c.add(i).read()));
            }
        },
    )
}

/// A [`Loop`] in the least code, of a function of one scalar.
///
/// # Safety
/// `io` is as a [`Loop`] requires, for the types of `function`.
#[inline(always)]
pub(super) unsafe fn by_element<A, R>(io: &Io, function: impl Fn(A) -> R) {
    let (from, to) = (io.from[0].cast::<A>(), io.to.cast::<R>());
    for i in 0..io.len {
        // SAFETY: `i` is below `len`, and both pointers of a `Loop` have that many elements. The one
        // operand of a function never repeats.
        unsafe { to.add(i).write(function(from.add(i).read())) };
    }
}
