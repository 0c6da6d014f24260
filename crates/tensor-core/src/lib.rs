//! Tensors, views, devices and counted memory.
//!
//! A [`Tensor`] is the sole owner of its elements, so `clone` copies them. A [`View`] or a
//! [`ViewMut`] borrows a strided window and costs nothing to make. An [`Uninit`] is memory that
//! cannot be read until an op has written it. Each lives on a [`Device`], which counts every byte
//! and can be given a limit.
//!
//! ```
//! use tensor_core::{Cpu, Tensor};
//!
//! let cpu = Cpu::builder().threads(1).memory_limit(1 << 20).build()?;
//! let a = Tensor::from_slice(&cpu, [2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! assert_eq!(a.t().slice(0, 1..)?.to_vec()?, [2.0, 5.0, 3.0, 6.0]);
//! assert_eq!(cpu.stats().live_bytes, 24);
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! The ops are in other crates: `tensor-fill`, `tensor-blas` and their siblings. The arithmetic
//! operators build an [`Expr`], which `tensor-ops` evaluates.
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `approx` | `AbsDiffEq`, `RelativeEq` and `UlpsEq` for tensors and views of floats |
//! | `dlpack` | the module `dlpack`, which shares memory with NumPy, PyTorch and others |
//! | `ndarray` | `TryFrom` both ways between our views and tensors and those of `ndarray` 0.17 |
//! | `serde` | `Serialize` and `Deserialize`, in a form that every later release reads |

mod any;
mod axis;
pub mod backend;
mod buffer;
mod construct;
mod cpu;
mod destination;
mod device;
mod display;
mod element;
mod error;
mod expr;
mod fork;
mod interop;
mod iter;
mod layout;
mod lazy;
mod lists;
mod methods;
pub mod op;
mod scratch;
mod send_ptr;
mod shared;
mod tensor;
mod transfer;
mod view;
mod view_mut;
mod walk;
mod work;

pub use any::AnyTensor;
pub use axis::Axis;
pub use cpu::{Cpu, CpuBuilder};
pub use destination::{Destination, Uninit, UninitView};
pub use device::{Device, Stats};
pub use element::{Bitwise, DType, Element, Float, IndexElement, Integer, Numeric};
pub use error::{Error, ErrorKind, Result};
pub use expr::{ArrayLike, Expr, Operand};
pub use half::{bf16, f16};
#[cfg(feature = "dlpack")]
pub use interop::dlpack;
pub use iter::{Iter, IterMut};
pub use layout::MAX_RANK;
pub use lazy::{Encoding, LazyTensor};
pub use lists::{AxisList, NewShape};
pub use scratch::{Scratch, Windows};
pub use shared::{SharedTensor, WriteOnly};
pub use tensor::Tensor;
pub use tensor_simd::Isa;
pub use view::{AsView, View};
pub use view_mut::ViewMut;

/// What the sibling crates need. They pin this crate's exact version; it may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::axis::{axis_among, axis_of};
    pub use crate::cpu::{Conversion, Team, Tile, copy_row, populate_pages, release_free_pages};
    pub use crate::destination::Witness;
    pub use crate::device::{CommandQueue, CopyStream, Crossing, FAULT_WORD_BYTES};
    pub use crate::element::Scalar;
    pub use crate::error::{Bytes, formatted};
    pub use crate::expr::{Node, Operator, Tree};
    pub use crate::fork::{Lock, OnceBox, Process};
    pub use crate::layout::range_ends;
    pub use crate::lazy::ByteSource;
    pub use crate::lists::{Entry, List, NewSize, infer_size, permutation};
    pub use crate::send_ptr::SendPtr;
    pub use crate::walk::{Run, Runs, Walk};
    pub use crate::work::{Lease, TeamLease};
}

mod sealed {
    pub trait Sealed {}
}
