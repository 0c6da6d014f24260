//! The kernels of CUDA devices.

mod memset;

use tensor_core::__private::Walk;
use tensor_core::Result;
use tensor_cuda::__private::{Axes, Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use crate::backend::{ArangeArgs, FillArgs, FillKernels, LinspaceArgs, Steps};
use memset::{Memset, bits_of};

static SOURCE: Source = Source::new("fill.cu", include_str!("fill.cu"));

/// This crate's kernels.
pub static SOURCES: &[&Source] = &[&SOURCE];

// SAFETY: a memset or a kernel gives every element of the destination a value of its type.
unsafe impl FillKernels for Cuda {
    unsafe fn fill(&self, &FillArgs { value, out }: &FillArgs<'_>) -> Result<()> {
        let walk = Walk::unordered(out.shape(), [out.strides()]);
        if let Some(memset) = Memset::of(&walk, value) {
            // SAFETY: the walk is that of `out`, which is writable on this device.
            return unsafe { memset.enqueue(self, out.ptr()) };
        }
        let params: [&dyn Param; _] = [&Elements::of(out), &Axes::of(&walk), &bits_of(value)];
        // SAFETY: these are `fill`'s parameters, and the walk reaches only elements of `out`.
        unsafe { self.launch("fill", &SOURCE, "fill", blocks_for(walk.count()), params) }
    }

    unsafe fn arange(&self, &ArangeArgs { steps, out }: &ArangeArgs<'_>) -> Result<()> {
        let (name, start, step): (_, &dyn Param, &dyn Param) = match &steps {
            Steps::Float { start, step } => ("arange_floats", start, step),
            Steps::Int { start, step } => ("arange_integers", start, step),
        };
        let (len, stride) = (out.shape()[0], out.strides()[0]);
        let params = [&Elements::of(out), &len as &dyn Param, &stride, start, step];
        // SAFETY: both kernels take these parameters, with steps of their own kind, and the length and the
        // stride reach only elements of `out`.
        unsafe { self.launch("arange", &SOURCE, name, blocks_for(len), params) }
    }

    unsafe fn linspace(&self, args: &LinspaceArgs<'_>) -> Result<()> {
        let LinspaceArgs { start, stop, scale, base, span, out } = args;
        let (len, stride) = (out.shape()[0], out.strides()[0]);
        let params: [&dyn Param; _] =
            [&Elements::of(*out), &len, &stride, start, stop, scale, base, span];
        // SAFETY: these are `linspace`'s parameters, and the length and the stride reach only elements of `out`.
        unsafe { self.launch("linspace", &SOURCE, "linspace", blocks_for(len), params) }
    }
}
