//! A second device for tests, written against the public backend seams alone.
//!
//! A [`TestDevice`] is a memory space of its own that runs the CPU's kernels, and is strict:
//!
//! - Its addresses are not the host's, so host code that follows one crashes.
//! - It panics if a copy, a transfer or a kernel reaches outside one of its live allocations.
//! - Fresh memory is all `0xff`, which is NaN in every float type.
//! - An op's kernel gets the work memory that it declared and no more, filled with `0xff`.
//! - It panics when it frees an allocation whose guard bytes have changed.
//! - Its [`Probe`] counts calls and makes them fail. A failing call spoils its destination.
//!
//! A [`Sweep`] makes each call of a scenario fail in turn, and [`mutants()`] feeds a parser.
//! [`gguf::GgufFile`] writes tiny models.
//! [`CountingHeap`] and [`HostHeap`] are the global allocators of all tests that need one.
//!
//! ```
//! use tensor_core::{ErrorKind, Tensor};
//! use tensor_testkit::{Call, TestDevice};
//!
//! let device = TestDevice::new();
//! let a: Tensor<f32> = tensor_fill::ones(&device, [2])?;
//! device.probe().fail_next(Call::Download);
//! assert_eq!(a.to_vec().unwrap_err().kind(), ErrorKind::Backend);
//! assert_eq!(a.to_vec()?, [1.0, 1.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

#![allow(clippy::missing_errors_doc, reason = "the crate is not published")]

mod alone;
pub mod blocks;
#[cfg(doctest)]
mod compile_fail;
mod counting;
mod device;
#[cfg(unix)]
mod fork;
pub mod gguf;
mod heap;
mod host;
mod kernels;
mod memory;
pub mod mpi;
mod mutants;
pub mod onnx;
mod probe;
mod sweep;

use tensor_core::{ErrorKind, Result};

pub use alone::in_own_process;
pub use counting::{CountingHeap, HeapUse};
pub use device::{TestDevice, TestDeviceBuilder};
#[cfg(unix)]
pub use fork::in_forked_child;
pub use host::HostHeap;
pub use mutants::mutants;
pub use probe::{Call, Probe};
pub use sweep::{Failures, Sweep, Trial};

/// How many of `all` random cases to run. Under a slow tool, `TENSOR_TEST_DIVISOR` makes it fewer.
pub fn cases(all: usize) -> usize {
    all.div_ceil(std::env::var("TENSOR_TEST_DIVISOR").map_or(1, |by| by.parse().expect("a number")))
}

/// Panics unless `result` is an error of this kind, with exactly this message.
#[track_caller]
pub fn fails<T>(result: Result<T>, kind: ErrorKind, message: &str) {
    let Err(error) = result else { panic!("succeeded, instead of failing with: {message}") };
    assert_eq!((error.kind(), error.to_string().as_str()), (kind, message));
}
