//! A convolution as the kernels take it, and those that compute it with no product.

use tensor_blas::Activation;
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Divisor, Elements, Param, blocks_for};
use tensor_cuda::Cuda;

use super::images::{Images, indices};
use super::sources::CONV;
use crate::backend::{Problem, Slide};

/// The kernel that sums results of this type with no product.
pub(super) fn direct(dtype: DType) -> &'static str {
    if dtype == DType::F64 { "direct_f64" } else { "direct" }
}

/// `conv.cu` mirrors it.
#[repr(C)]
pub(super) struct Convolution {
    x: Images,
    y: Images,
    addends: [Images; 2],
    filters: Images,
    slides: [Slide; 3],
    output_stride: isize,
    inputs: usize,
    outputs: usize,
    activation: i64,
    by_outputs: Divisor,
    pixels: Axes<5>,
    terms: Axes<5>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers, addresses and other parameters.
unsafe impl Param for Convolution {}

impl Convolution {
    pub fn new(problem: &Problem<'_>) -> Convolution {
        let (bank, y, [depth, height, width]) =
            (problem.filters, Images::of(problem.y), problem.slides.map(|slide| slide.taps));
        let filters = Images {
            elements: Elements::new(bank.ptr, problem.x.dtype),
            size: [problem.groups, depth, height, width, problem.inputs()],
            strides: [bank.group, bank.taps[0], bank.taps[1], bank.taps[2], bank.input],
        };
        Convolution {
            x: Images::of(problem.x),
            y,
            addends: [problem.bias, problem.residual]
                .map(|addend| addend.map_or(Images::NONE, Images::of)),
            filters,
            slides: problem.slides,
            output_stride: bank.output,
            inputs: problem.inputs(),
            outputs: problem.outputs(),
            activation: Activation::code(problem.activation).into(),
            by_outputs: Divisor::new(problem.outputs()),
            pixels: indices(y.size, [3, 2, 1, 0]),
            // This is the order of packed filters.
            terms: indices(filters.size, [4, 2, 1, 3]),
        }
    }

    /// # Safety
    /// As for [`ConvKernels::convolve`](crate::backend::ConvKernels::convolve).
    pub unsafe fn sum_directly(&self, cuda: &Cuda, dtype: DType) -> Result<()> {
        let results = self.y.places();
        // SAFETY: these are the kernel's parameters, and the places are each element of `y`.
        unsafe {
            cuda.launch("conv", &CONV, direct(dtype), blocks_for(results.count()), [self, &results])
        }
    }

    /// # Safety
    /// As for [`ConvKernels::filter_gradient`](crate::backend::ConvKernels::filter_gradient).
    pub unsafe fn sum_gradient_directly(&self, cuda: &Cuda) -> Result<()> {
        let places =
            indices([self.filters.size[0], self.outputs, self.terms.count(), 1], [2, 1, 0]);
        // SAFETY: these are the kernel's parameters, and the places are each element of the filters.
        unsafe { cuda.launch("conv", &CONV, "direct_gradient", places.count(), [self, &places]) }
    }
}
