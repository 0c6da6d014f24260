//! The lists of sizes that a caller can give as a shape.

use tensor_core::__private::{Entry, List, NewSize};
use tensor_core::NewShape;

use super::size::Dim;

/// A list of sizes: an array, a slice or a `Vec` of numbers or of [`Dim`]s, or a tuple that mixes them,
/// as in `(len, 384)`. `()` has no axes.
pub trait IntoShape: Sealed {}

/// Seals [`IntoShape`], since other crates cannot name it.
pub trait Sealed {
    /// The size of each axis.
    fn into_shape(self) -> Vec<Dim>;
}

impl<D: Into<Dim>, const N: usize> IntoShape for [D; N] {}
impl<D: Into<Dim>, const N: usize> Sealed for [D; N] {
    fn into_shape(self) -> Vec<Dim> {
        self.map(Into::into).into()
    }
}

impl<D: Into<Dim> + Copy> IntoShape for &[D] {}
impl<D: Into<Dim> + Copy> Sealed for &[D] {
    fn into_shape(self) -> Vec<Dim> {
        self.iter().map(|&size| size.into()).collect()
    }
}

impl<D: Into<Dim>> IntoShape for Vec<D> {}
impl<D: Into<Dim>> Sealed for Vec<D> {
    fn into_shape(self) -> Vec<Dim> {
        self.into_iter().map(Into::into).collect()
    }
}

macro_rules! tuples {
    () => {
        impl IntoShape for () {}
        impl Sealed for () {
            fn into_shape(self) -> Vec<Dim> {
                Vec::new()
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first: Into<Dim>, $($rest: Into<Dim>),*> IntoShape for ($first, $($rest),*) {}
        impl<$first: Into<Dim>, $($rest: Into<Dim>),*> Sealed for ($first, $($rest),*) {
            #[allow(non_snake_case, reason = "each element is named for its type")]
            fn into_shape(self) -> Vec<Dim> {
                let ($first, $($rest),*) = self;
                vec![$first.into(), $($rest.into()),*]
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

impl NewSize<Dim> for Dim {
    fn entry(self) -> Entry<Dim> {
        Entry::Size(self)
    }
}

impl<const N: usize> NewShape<Dim> for [Dim; N] {
    fn entries(&self) -> List<Entry<Dim>> {
        self[..].entries()
    }
}
