//! Launching the library's kernels.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::result;
use cudarc::driver::sys::CUfunction;
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as MAX_SHARED_BYTES;
use tensor_core::Result;

use crate::Cuda;
use crate::params::{Param, THREADS};
use crate::source::Source;

/// These are enough to fill the card several times over. Kernels loop over whatever is left.
const BLOCKS_PER_MULTIPROCESSOR: usize = 32;

/// The blocks of a launch, along x.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// How many there are, from 1 to `i32::MAX`.
    pub blocks: usize,
    /// The threads of each.
    pub threads: usize,
    /// The dynamic shared memory of each.
    pub shared_bytes: usize,
}

impl Grid {
    /// This many blocks of [`THREADS`] threads.
    pub(crate) fn of(blocks: usize) -> Grid {
        Grid { blocks, threads: THREADS, shared_bytes: 0 }
    }
}

impl Cuda {
    /// Queues the kernel `name`, in blocks of [`THREADS`] threads along x. It may get fewer `blocks`
    /// than this, so it loops over them; its result must not depend on how many it gets.
    ///
    /// # Safety
    /// `params` are the kernel's, by number, type and order, and its accesses through them are valid.
    #[doc(hidden)]
    pub unsafe fn launch<const N: usize>(
        &self,
        op: &str,
        source: &'static Source,
        name: &'static str,
        blocks: usize,
        params: [&dyn Param; N],
    ) -> Result<()> {
        let most = self.properties.multiprocessors.max(1) * BLOCKS_PER_MULTIPROCESSOR;
        // SAFETY: the parameters are this kernel's, and it is written for blocks of this size.
        unsafe { self.launch_grid(op, source, name, Grid::of(blocks.clamp(1, most)), params) }
    }

    /// Queues the kernel `name` in exactly this grid. Every launch of a kernel has the same shared memory.
    ///
    /// # Safety
    /// As for [`Cuda::launch`], and the kernel is written for blocks of this size.
    #[doc(hidden)]
    pub unsafe fn launch_grid<const N: usize>(
        &self,
        op: &str,
        source: &'static Source,
        name: &'static str,
        grid: Grid,
        params: [&dyn Param; N],
    ) -> Result<()> {
        let function = self.modules.function(&self.queue, op, source, name)?;
        // SAFETY: the parameters are this kernel's, and the module of a static source is never unloaded.
        unsafe { self.launch_function(op, function, grid, params) }
    }

    /// # Safety
    /// As for [`Cuda::launch_grid`]. The function's module stays loaded until the kernel has run.
    pub(crate) unsafe fn launch_function<const N: usize>(
        &self,
        op: &str,
        function: CUfunction,
        Grid { blocks, threads, shared_bytes }: Grid,
        params: [&dyn Param; N],
    ) -> Result<()> {
        let (grid, block) = ((blocks as u32, 1, 1), (threads as u32, 1, 1));
        let mut params = params.map(|param| ptr::from_ref(param).cast::<c_void>().cast_mut());
        // SAFETY: each pointer is to a live parameter of the type and in the place that the kernel expects,
        // and the driver copies them before it returns.
        self.queue.call(op, |stream| unsafe {
            // Without this a launch may have only 48 KiB, less what the kernel declares itself.
            if shared_bytes > 0 {
                result::function::set_function_attribute(
                    function,
                    MAX_SHARED_BYTES,
                    shared_bytes as i32,
                )?;
            }
            result::launch_kernel(function, grid, block, shared_bytes as u32, stream, &mut params)
        })
    }
}
