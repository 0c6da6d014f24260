//! Makes each mistake that the simulator claims to catch, through cudarc's bindings.
#![cfg(target_os = "linux")]
#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "the calls break CUDA's rules on purpose, each test in a process of its own"
)]

mod blas;
mod driver;
mod kernels;
mod rig;
