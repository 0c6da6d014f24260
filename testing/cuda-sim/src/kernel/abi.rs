//! The structures that the simulator shares with a compiled module. `runtime.h` mirrors them.

use std::ffi::c_char;
use std::ops::Range;

/// Bytes that a kernel may touch without asking.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Window {
    pub start: usize,
    pub bytes: usize,
}

impl From<Range<usize>> for Window {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, bytes: range.len() }
    }
}

pub const WINDOWS: usize = 16;

/// A module's view of the running thread.
#[repr(C)]
pub struct State {
    pub thread: [u32; 3],
    pub block: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    /// Suspends the thread whose `fiber` is given until its request has an answer.
    pub ask: unsafe extern "C" fn(fiber: usize, request: &Request) -> u64,
    pub fiber: usize,
    pub stack: Window,
    pub shared: Window,
    pub dynamic_shared: Window,
    pub constants: Window,
    pub allocations: [Window; WINDOWS],
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
#[expect(dead_code, reason = "the modules construct these")]
pub enum Ask {
    /// For `detail` bytes at `value`.
    Read,
    Write,
    /// At the source line `site`. The answer is the number of threads whose `value` is not 0.
    Barrier,
    /// The answer is the `value` of lane `detail`. Here and in a vote, `site` names the intrinsic.
    Shuffle,
    /// The answer has a bit for each lane whose `value` is not 0.
    Vote,
    /// Stops the kernel with the error `detail`, for the reason in the C string `value`.
    Fault,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Request {
    pub ask: Ask,
    pub site: u32,
    pub mask: u32,
    pub value: u64,
    pub detail: u64,
}

impl Request {
    pub fn reason(&self) -> *const c_char {
        self.value as _
    }
}

/// What a module exports about each kernel.
#[repr(C)]
pub struct Kernel {
    pub call: unsafe extern "C" fn(parameters: *const usize),
    /// The size of each parameter, then 0.
    pub sizes: *const usize,
    /// From `__launch_bounds__`.
    pub max_threads: u32,
}

// SAFETY: `sizes` points to constants.
unsafe impl Sync for Kernel {}
