//! The kernels of the CPU device.

mod fill;

use tensor_core::{Cpu, Result};

use crate::backend::{FillArgs, FillKernels};

// SAFETY: `fill` walks every element of the destination and copies the value's bytes there.
unsafe impl FillKernels for Cpu {
    unsafe fn fill(&self, args: &FillArgs<'_>) -> Result<()> {
        // SAFETY: the same contract; each integer has the size and alignment of the elements.
        unsafe {
            match args.value.len() {
                1 => fill::fill::<u8>(self, args),
                2 => fill::fill::<u16>(self, args),
                4 => fill::fill::<u32>(self, args),
                _ => fill::fill::<u64>(self, args),
            }
        }
        Ok(())
    }
}
