//! The methods and operators that tensors and views share, written once.
//!
//! Each file has a macro that expands inside an `impl` for each type. The macro's argument, if it has
//! one, is the lifetime of what the methods lend: a `View`'s own, or else that of the borrow of `self`.

mod compare;
mod copy;
mod describe;
mod elements;
mod windows;

#[cfg(any(feature = "approx", feature = "dlpack", feature = "serde"))]
pub(crate) use copy::on_host;
