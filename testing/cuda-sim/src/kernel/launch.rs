//! A launch: its checks, its copy of the parameters, and the loop over its blocks.

use super::abi::{Kernel, State, Window};
use super::block::{Runner, ask};
use super::{Function, MAX_BLOCK, MAX_GRID, MAX_THREADS, Module};
use crate::queue::Access;
use crate::status::*;

/// Storage that is aligned for any parameter.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

pub struct Launch {
    module: Module,
    kernel: &'static Kernel,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: usize,
    parameters: Vec<Vec<Line>>,
    /// Which of the function's launches this is. It decides the order of blocks and threads.
    number: u64,
}

pub(super) fn volume(size: [u32; 3]) -> u64 {
    size.map(u64::from).iter().product()
}

pub(super) fn coordinates(index: u64, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

impl Launch {
    /// # Safety
    /// `pointers` is null, or holds a pointer to each of the kernel's parameters.
    pub unsafe fn new(
        module: Module,
        function: &mut Function,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        pointers: *const *const u8,
    ) -> Outcome<Self> {
        let Function { name, kernel, .. } = &*function;
        for (what, size, most) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
            let fits = size.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
            require!(fits, INVALID_VALUE, "{name}: the {what} {size:?} is empty or over {most:?}");
        }
        let (threads, most) = (volume(block), kernel.max_threads.min(MAX_THREADS));
        require!(threads <= most.into(), INVALID_VALUE, "{name}: {threads} threads, over {most}");
        let most = function.max_shared_bytes;
        let fits = shared_bytes <= most;
        require!(fits, INVALID_VALUE, "{name}: {shared_bytes} bytes of shared memory, over {most}");
        let mut parameters = Vec::new();
        // SAFETY: the list of sizes ends with 0.
        while let size @ 1.. = unsafe { *kernel.sizes.add(parameters.len()) } {
            require!(!pointers.is_null(), INVALID_VALUE, "{name}: the parameters are null");
            let mut copy = vec![Line([0; 64]); size.div_ceil(size_of::<Line>())];
            // SAFETY: the caller's promise, and `copy` has room for `size` bytes.
            unsafe {
                copy.as_mut_ptr().cast::<u8>().copy_from(*pointers.add(parameters.len()), size)
            };
            parameters.push(copy);
        }
        let (shared_bytes, number) = (shared_bytes as usize, function.launches);
        let launch = Self { module, kernel, grid, block, shared_bytes, parameters, number };
        function.launches += 1;
        Ok(launch)
    }

    pub fn run(self, access: &mut Access) -> Outcome {
        let (state, constants, shared) = self.module.locate();
        let mut storage = vec![Line([0; 64]); self.shared_bytes.div_ceil(size_of::<Line>())];
        let dynamic_shared =
            Window { start: storage.as_mut_ptr() as usize, bytes: self.shared_bytes };
        let fresh = State {
            thread: [0; 3],
            block: [0; 3],
            block_size: self.block,
            grid_size: self.grid,
            ask,
            fiber: 0,
            stack: Window::default(),
            shared,
            dynamic_shared,
            constants,
            allocations: Default::default(),
        };
        // SAFETY: the state is the module's, and one kernel runs at a time.
        unsafe { state.write(fresh) };
        let parameters: Vec<_> =
            self.parameters.iter().map(|copy| copy.as_ptr() as usize).collect();
        // SAFETY: the state has been set up, and the parameters have the kernel's sizes.
        let mut runner =
            unsafe { Runner::new(state, self.kernel, &parameters, self.block, access) };
        let blocks = volume(self.grid);
        let mut cooperated = true;
        for turn in 0..blocks {
            // Threads that never wait for one another have no use for shared memory.
            for window in [shared, dynamic_shared].into_iter().filter(|_| cooperated) {
                // SAFETY: one window is this thread's storage in the module, and the other is `storage`.
                // Both hold plain data.
                unsafe { (window.start as *mut u8).write_bytes(0xff, window.bytes) };
            }
            let index = if self.number & 2 == 0 { blocks - 1 - turn } else { turn };
            let backwards = (self.number ^ index) & 1 == 0;
            cooperated = runner.run(coordinates(index, self.grid), backwards)?;
        }
        Ok(())
    }
}
