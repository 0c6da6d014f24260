//! The CPU's kernels.
//!
//! `product` shares a product out among threads. It has `activations` quantise the rows once, and `tile` multiply
//! them by each panel, with the integer sums of `group`. `chunk` reads the panels for `tile`, and for `convert`, which goes to and from floats.

mod activations;
mod ahead;
mod chunk;
mod convert;
mod group;
mod product;
#[cfg(test)]
mod tests;
mod tile;

use tensor_blas::backend::Problem;
use tensor_core::backend::RawView;
use tensor_core::{Cpu, Result, with_float};
use tensor_simd::dispatch_bytes;

use crate::backend::{Dequantize, QuantKernels};
use crate::panels::Panels;
pub(crate) use convert::zeroed_panel;
use product::Kernels;

fn kernels(cpu: &Cpu, panels: Panels) -> Kernels {
    dispatch_bytes!(cpu.isa(), D => Kernels::of::<D>(panels.format))
}

impl QuantKernels for Cpu {
    fn scratch_bytes(&self, panels: Panels, problem: &Problem<'_>) -> Result<usize> {
        Ok(kernels(self, panels).scratch_bytes(panels, problem))
    }

    fn prepare(&self, _: Panels, _: Option<&Problem<'_>>) -> Result<()> {
        self.start_threads();
        Ok(())
    }

    unsafe fn matmul(&self, panels: Panels, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        // SAFETY: the kernels are those of the panels' format, for a set that this processor has.
        unsafe { product::multiply(self, kernels(self, panels), panels, problem, scratch) };
        Ok(())
    }

    unsafe fn dequantize(&self, args: &Dequantize<'_>) -> Result<()> {
        // SAFETY: the arguments are as their fields say, on the host.
        unsafe { convert::dequantize(self, args) };
        Ok(())
    }

    unsafe fn quantize(
        &self,
        panels: Panels,
        from: RawView<'_>,
        to: *mut u8,
    ) -> Result<Option<usize>> {
        Ok(with_float!(from.dtype(), T => {
        // SAFETY: `T` is the type of the matrix, which is on the host.
        unsafe { convert::quantize::<T>(self, panels, from, to) }
        }))
    }
}
