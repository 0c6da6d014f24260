//! Loading compiled kernels and running them.

mod abi;
mod block;
mod launch;
mod module;

pub use launch::Launch;
pub use module::{Function, Image, Module};

pub const WARP: usize = 32;
pub const MAX_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_SHARED_BYTES: u32 = 48 << 10;
