//! Exact equality of tensors and views.

use super::copy::on_host;
use crate::error::or_panic;
use crate::{AsView, Element, Result, Tensor, View, ViewMut};

macro_rules! equality {
    ($($type:ty),+) => {$(
        impl<T: Element> $type {
            /// Whether the shapes and all the elements are equal. Elements that are not on the host
            /// are transferred there.
            ///
            /// # Errors
            /// Fails if the transfer does, in which case `==` panics.
            pub fn try_eq(&self, other: impl AsView<Elem = T>) -> Result<bool> {
                equal(self.view(), other.as_view())
            }
        }

        /// Panics where `try_eq` fails.
        impl<T: Element, A: AsView<Elem = T>> PartialEq<A> for $type {
            #[track_caller]
            fn eq(&self, other: &A) -> bool {
                or_panic(self.try_eq(other))
            }
        }
    )+};
}

equality!(Tensor<T>, View<'_, T>, ViewMut<'_, T>);

fn equal<T: Element>(a: View<'_, T>, b: View<'_, T>) -> Result<bool> {
    if a.shape() != b.shape() {
        return Ok(false);
    }
    let (mut copy_a, mut copy_b) = (None, None);
    let (a, b) = (on_host(a, &mut copy_a)?, on_host(b, &mut copy_b)?);
    if a.is_contiguous() && b.is_contiguous() {
        return Ok(a.as_slice()? == b.as_slice()?);
    }
    Ok(a.iter()?.eq(b.iter()?))
}
