//! The kernels of the CPU device.
//!
//! Vector loops take packed elements. Each is chosen once per call, as a function pointer, by a
//! driver that knows strides and threads but no element type.

mod attention;
mod elementwise;
mod gather;
mod layer_norm;
mod line;
mod mean;
mod reduce;
mod rows;
mod softmax;

use tensor_core::{Cpu, Result};
use tensor_simd::{Lanes, Real};

use crate::backend::{
    AttentionArgs, AxisArgs, BinaryArgs, GatherArgs, IndexArgs, LayerNormArgs, OpKernels, UnaryArgs,
};

/// The vector that `T` is computed in.
type Wide<T, S> = <<T as Lanes>::Real as Real>::Vector<S>;

// SAFETY: each kernel walks the whole of `out`, and fails only before it has written anything.
unsafe impl OpKernels for Cpu {
    unsafe fn add(&self, args: &BinaryArgs<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { elementwise::add(self, args) };
        Ok(())
    }

    unsafe fn gelu(&self, args: &UnaryArgs<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { elementwise::gelu(self, args) };
        Ok(())
    }

    unsafe fn find_bad_index(&self, args: &IndexArgs<'_>) -> Result<Option<i64>> {
        // SAFETY: the same contract.
        Ok(unsafe { gather::find_bad_index(args) })
    }

    unsafe fn gather(&self, args: &GatherArgs<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { gather::gather(self, args) };
        Ok(())
    }

    unsafe fn layer_norm(&self, args: &LayerNormArgs<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { layer_norm::layer_norm(self, args) }
    }

    unsafe fn softmax(&self, args: &AxisArgs<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { softmax::softmax(self, args) }
    }

    unsafe fn mean(&self, args: &AxisArgs<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { mean::mean(self, args) }
    }

    unsafe fn attention(&self, args: &AttentionArgs<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { attention::attention(self, args) }
    }
}
