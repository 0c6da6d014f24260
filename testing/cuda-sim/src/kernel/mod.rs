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
/// The shared memory that a block may have without asking for more.
pub const MAX_SHARED_BYTES: u32 = 48 << 10;

/// The shared memory that a block may ask for on a card of this compute capability.
pub fn max_shared_bytes_on_request(arch: i32) -> u32 {
    match arch {
        ..80 => 64 << 10,
        80 | 87 => 163 << 10,
        90 | 100..=110 => 227 << 10,
        _ => 99 << 10,
    }
}
