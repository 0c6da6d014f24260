//! The kernels of the CPU device.

mod fill;
mod sequence;

use tensor_core::{Cpu, Result};

use crate::backend::{ArangeArgs, FillArgs, FillKernels, LinspaceArgs};

// SAFETY: each kernel walks every element of the destination and writes a value of its type there.
unsafe impl FillKernels for Cpu {
    unsafe fn fill(&self, args: &FillArgs<'_>) -> Result<()> {
        // SAFETY: `value` is one element of `out`, so each integer has the elements' size and alignment.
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

    unsafe fn arange(&self, args: &ArangeArgs<'_>) -> Result<()> {
        // SAFETY: `out` is on the host and has one axis, and `ArangeArgs` has steps of its type's kind.
        unsafe { sequence::arange(self, args) };
        Ok(())
    }

    unsafe fn linspace(&self, args: &LinspaceArgs<'_>) -> Result<()> {
        // SAFETY: `out` is on the host, and `LinspaceArgs` gives it one axis and a float type.
        unsafe { sequence::linspace(self, args) };
        Ok(())
    }
}
