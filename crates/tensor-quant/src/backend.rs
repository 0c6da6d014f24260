//! The kernels that the CPU and CUDA each have.

use tensor_blas::backend::Problem;
use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{MAX_RANK, Result};

use crate::panels::Panels;

/// A copy of the values of some columns.
#[derive(Clone, Copy)]
pub(crate) struct Dequantize<'a> {
    pub panels: Panels,
    pub weights: *const u8,
    /// The columns, which count from the end if they are negative. With none, it is the first ones in turn.
    pub indices: Option<RawView<'a>>,
    /// The f32 result, whose last axis is `k`. It is not empty.
    pub out: RawView<'a>,
}

impl Dequantize<'_> {
    /// For each column, where its index is, or else its number, and where it starts in `out`.
    pub fn places(&self) -> Walk<2> {
        let (shape, strides) = (self.out.shape(), self.out.strides());
        Walk::new(&shape[..shape.len() - 1], [self.indices.map_or(&[1], RawView::strides), strides])
    }

    /// The step along a column in `out`.
    pub fn along(&self) -> isize {
        self.out.strides()[self.out.strides().len() - 1]
    }
}

/// The kernels of one device. Addresses are in its memory, operands are written, and results are exclusive.
pub(crate) trait QuantKernels {
    /// The scratch for this problem, which is enough for any with fewer rows.
    fn scratch_bytes(&self, panels: Panels, problem: &Problem<'_>) -> Result<usize>;

    /// Does now whatever would otherwise allocate in the first product, or with none in the first gather.
    fn prepare(&self, panels: Panels, largest: Option<&Problem<'_>>) -> Result<()>;

    /// # Safety
    /// As for `BlasKernels::matmul`, and the problem's `b` is these panels.
    unsafe fn matmul(&self, panels: Panels, problem: &Problem<'_>, scratch: *mut u8) -> Result<()>;

    /// # Safety
    /// The arguments are as their fields say.
    unsafe fn dequantize(&self, args: &Dequantize<'_>) -> Result<()>;

    /// Writes every byte of Q8_0 or Q4_0 panels, and gives the first column that they cannot hold, if there is one.
    ///
    /// # Safety
    /// `from` is a matrix of floats with the panels' shape, and is not empty. `to` has their bytes.
    unsafe fn quantize(
        &self,
        panels: Panels,
        from: RawView<'_>,
        to: *mut u8,
    ) -> Result<Option<usize>>;
}

/// All the rows of a product's batch, with where each starts in `a`, `c`, the bias and the residual.
pub(crate) fn rows(problem: &Problem<'_>) -> Walk<4> {
    fn joined<T: Copy>(batch: &[T], rows: T) -> [T; MAX_RANK - 1] {
        std::array::from_fn(|axis| batch.get(axis).copied().unwrap_or(rows))
    }
    let strides = [Some(problem.a), Some(problem.c), problem.bias, problem.residual]
        .map(|x| x.map_or([0; _], |x| joined(&x.batch_strides, x.strides[0])));
    Walk::new(&joined(&problem.batch, problem.sizes[0]), strides.each_ref().map(|x| &x[..]))
}
