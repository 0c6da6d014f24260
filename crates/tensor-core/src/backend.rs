//! For authors of devices and of custom kernels.
//!
//! A device is a [`Backend`], which manages memory, wrapped by
//! [`Device::from_backend`](crate::Device::from_backend), which does the counting. Each op crate has
//! a kernel trait in its own `backend` module, and a backend hands over its implementations in
//! [`Backend::kernels`].

#[doc(hidden)]
pub use crate::device::HeldKernels;
pub use crate::device::{Backend, DeviceKind, Kernels, RawView};
pub use crate::layout::Layout;
pub use crate::work::{Lease, Work};
