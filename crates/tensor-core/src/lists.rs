//! The lists that a caller writes with negative numbers in them: several axes, and the shape of a reshape.

use std::fmt;
use std::ops::Deref;

use crate::axis::{Axis, axis_among};
use crate::layout::{Layout, MAX_RANK};
use crate::op::Size;
use crate::{Result, bail};

/// Several [axes](Axis): an array, a slice or a `Vec` of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of axes",
    note = "write an array, a slice or a `Vec` of axes, such as `[0, -1]`"
)]
pub trait AxisList {
    /// The axes as the caller wrote them.
    #[doc(hidden)]
    fn numbers(&self) -> List<i128>;
}

/// The shape that a reshape is asked for: an array, a slice, a `Vec` or a tuple of sizes. One size may be
/// -1, and is then inferred from the number of elements. A tuple can mix -1 with `usize` variables, and in
/// a graph, where `S` is its `Dim`, with symbolic sizes.
///
/// ```
/// # use tensor_core::View;
/// let (x, width) = (View::from_slice([6], &[0, 1, 2, 3, 4, 5])?, 2usize);
/// assert_eq!(x.reshape([-1, 3])?.shape(), [2, 3]);
/// assert_eq!(x.reshape((-1, width))?.shape(), [3, 2]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "write an array such as `[-1, 3]`, or a tuple such as `(-1, width)` to mix types"
)]
pub trait NewShape<S = usize> {
    /// The sizes as the caller wrote them.
    #[doc(hidden)]
    fn entries(&self) -> List<Entry<S>>;
}

/// A size in a [`NewShape`], as the caller wrote it.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Entry<S> {
    Size(S),
    Negative(i64),
}

impl<S: fmt::Debug> fmt::Debug for Entry<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Entry::Size(size) => size.fmt(f),
            Entry::Negative(number) => number.fmt(f),
        }
    }
}

/// A type that can stand for one size in a [`NewShape`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not the size of an axis")]
pub trait NewSize<S>: Copy {
    /// The size, or the negative number.
    fn entry(self) -> Entry<S>;
}

impl<S: Size, A: Axis> NewSize<S> for A {
    #[inline]
    fn entry(self) -> Entry<S> {
        match self.number() {
            number @ ..0 => Entry::Negative(number as i64),
            size => Entry::Size(S::from(usize::try_from(size).unwrap_or(usize::MAX))),
        }
    }
}

/// A list with an item for each axis. Only one that is too long to be valid is on the heap, where it is
/// kept for the error to show.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum List<T> {
    Inline { items: [T; MAX_RANK], len: usize },
    Heap(Vec<T>),
}

impl<T: Copy> List<T> {
    /// The list of what `item` gives for each index below `len`.
    #[inline]
    pub fn from_fn(len: usize, item: impl Fn(usize) -> T) -> List<T> {
        if !(1..=MAX_RANK).contains(&len) {
            return List::Heap((0..len).map(item).collect());
        }
        let mut items = [item(0); MAX_RANK];
        for (index, slot) in items[..len].iter_mut().enumerate() {
            *slot = item(index);
        }
        List::Inline { items, len }
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            List::Inline { items, len } => &items[..*len],
            List::Heap(items) => items,
        }
    }
}

impl<A: Axis> AxisList for [A] {
    #[inline]
    fn numbers(&self) -> List<i128> {
        List::from_fn(self.len(), |index| self[index].number())
    }
}

impl<S: Size, E: NewSize<S>> NewShape<S> for [E] {
    #[inline]
    fn entries(&self) -> List<Entry<S>> {
        List::from_fn(self.len(), |index| self[index].entry())
    }
}

impl<A: Axis> AxisList for Vec<A> {
    fn numbers(&self) -> List<i128> {
        self[..].numbers()
    }
}

impl<S: Size, E: NewSize<S>> NewShape<S> for Vec<E> {
    fn entries(&self) -> List<Entry<S>> {
        self[..].entries()
    }
}

impl<L: AxisList + ?Sized> AxisList for &L {
    fn numbers(&self) -> List<i128> {
        L::numbers(self)
    }
}

impl<S, L: NewShape<S> + ?Sized> NewShape<S> for &L {
    fn entries(&self) -> List<Entry<S>> {
        L::entries(self)
    }
}

/// The signed types of [`Axis`].
pub trait Signed: Axis {}
impl Signed for isize {}
impl Signed for i32 {}
impl Signed for i64 {}

/// Both traits for arrays, given the generic parameters of each type of array.
macro_rules! arrays {
    ($([$($generics:tt)*] $array:ty),+) => {$(
        impl<$($generics)*> AxisList for $array {
            #[inline]
            fn numbers(&self) -> List<i128> {
                self[..].numbers()
            }
        }

        impl<$($generics)*, S: Size> NewShape<S> for $array {
            #[inline]
            fn entries(&self) -> List<Entry<S>> {
                self[..].entries()
            }
        }
    )+};
    ($($len:literal)+) => {
        arrays!($([A: Signed] [A; $len]),+);
    };
}

// The signed arrays leave out the length 0, so that `[]` has one type and needs no annotation.
arrays!([const N: usize] [usize; N]);
arrays!(1 2 3 4 5 6 7 8);

macro_rules! tuples {
    () => {
        impl<S> NewShape<S> for () {
            fn entries(&self) -> List<Entry<S>> {
                List::Heap(Vec::new())
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<S: Size, $first: NewSize<S>, $($rest: NewSize<S>),*> NewShape<S> for ($first, $($rest),*) {
            #[inline]
            #[allow(non_snake_case, reason = "each element is named for its type")]
            fn entries(&self) -> List<Entry<S>> {
                let ($first, $($rest),*) = *self;
                let entries = [$first.entry(), $($rest.entry()),*];
                List::from_fn(entries.len(), |index| entries[index])
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

/// The places of `axes` counted from the front, if they name each of `rank` axes once.
pub fn permutation(axes: &[i128], rank: usize) -> Option<List<usize>> {
    let places = List::from_fn(axes.len(), |index| axis_among(axes[index], rank).unwrap_or(rank));
    (places.len() == rank && (0..rank).all(|axis| places.contains(&axis))).then_some(places)
}

/// The shape that `new` asks for, where a -1 becomes the size that gives it as many elements as `old` has.
/// `divide` rounds down, and is never given a divisor that is the number 0.
///
/// # Errors
/// Fails for any other negative size, or unless there is just one such shape.
pub fn infer_size<S: Size>(old: &[S], new: &[Entry<S>], divide: fn(S, S) -> S) -> Result<List<S>> {
    let with = |inferred: S| {
        List::from_fn(new.len(), |axis| match new[axis] {
            Entry::Size(size) => size,
            Entry::Negative(_) => inferred,
        })
    };
    let (given, mut unknown) = (with(S::from(1)), 0);
    for entry in new {
        match entry {
            Entry::Size(_) => {}
            Entry::Negative(-1) => unknown += 1,
            Entry::Negative(size) => {
                bail!(Shape, "{new:?} has the size {size}, and only -1 stands for an inferred size")
            }
        }
    }
    match unknown {
        0 => return Ok(given),
        1 => {}
        _ => bail!(Shape, "{new:?} has {unknown} sizes of -1, and only one can be inferred"),
    }
    let product =
        |sizes: &[S]| sizes.iter().try_fold(S::from(1), |all, &size| all.checked_mul(size));
    let (Some(count), Some(rest)) = (product(old), product(&given)) else {
        bail!(Overflow, "{old:?} or {new:?} has more elements than can be counted");
    };
    if count.is(0) && rest.is(0) {
        bail!(Shape, "{old:?} has no elements, so the -1 in {new:?} could be any size");
    }
    match (!rest.is(0)).then(|| divide(count, rest)) {
        Some(size) if size.checked_mul(rest) == Some(count) => Ok(with(size)),
        _ => bail!(Shape, "{old:?} has {count} elements, and {new:?} needs a multiple of {rest}"),
    }
}

impl Layout {
    /// [`Layout::permute`] for axes as the caller wrote them.
    #[doc(hidden)]
    pub fn permute_as_written(&self, axes: &[i128]) -> Result<Layout> {
        match permutation(axes, self.rank()) {
            Some(places) => self.permute(&places),
            None => {
                bail!(Shape, "permute: {axes:?} does not name each axis of {:?} once", self.shape())
            }
        }
    }

    /// [`Layout::reshape`] for a shape as the caller wrote it.
    #[doc(hidden)]
    pub fn reshape_as_written(&self, shape: &[Entry<usize>]) -> Result<Layout> {
        let shape = infer_size(self.shape(), shape, |count, rest| count / rest);
        self.reshape(&shape.map_err(|error| error.within("reshape"))?)
    }
}
