//! Products on a BLAS library that is loaded at run time. `cpu::foreign` makes the library's calls.

mod device;
mod library;

pub(crate) use device::OnBlas;
pub use library::SystemBlas;
