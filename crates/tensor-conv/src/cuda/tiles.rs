//! Convolution as cuBLASLt's products of tiles, which are gathered into scratch of a bounded size. Each product is a
//! batch over the groups.

use std::ops::Range;

use tensor_blas::raw::{Product, SUMS_WORKSPACE_BYTES, load_cublaslt};
use tensor_blas::serial::pieces;
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Elements, Param, blocks_for};
use tensor_cuda::Cuda;

use super::convolution::Convolution;
use super::sources::CONV;
use crate::backend::Problem;

/// The most elements in a tile, unless one row for each group has more.
const MOST: usize = 1 << 22;
/// What cuBLASLt's fastest kernels want of an address, in bytes, and of a row, in elements.
const ALIGN: usize = 256;
const ROW: usize = 8;

/// A batch of matrices in scratch.
#[derive(Clone, Copy)]
struct Matrices {
    ptr: *mut u8,
    dtype: DType,
    shape: [usize; 3],
}

impl Matrices {
    fn strides(&self) -> [isize; 3] {
        let pitch = self.shape[2].next_multiple_of(ROW);
        [self.shape[1] * pitch, pitch, 1].map(|stride| stride as isize)
    }

    fn layout(&self) -> Result<Layout> {
        Layout::strided(&self.shape, &self.strides())
    }
}

/// `conv.cu` mirrors it.
#[repr(C)]
struct Tile {
    elements: Elements,
    first_pixel: usize,
    first_output: usize,
    places: Axes<4>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers, addresses and other parameters.
unsafe impl Param for Tile {}

impl Tile {
    fn new(matrices: Matrices, pixels: &Range<usize>, outputs: &Range<usize>) -> Tile {
        let ([groups, rows, columns], [apart, pitch, _]) = (matrices.shape, matrices.strides());
        let places = Axes::new([
            (columns, [0, 0, 1, 1]),
            (rows, [0, 1, 0, pitch]),
            (groups, [1, 0, 0, apart]),
        ]);
        Tile {
            elements: Elements::new(matrices.ptr, matrices.dtype),
            first_pixel: pixels.start,
            first_output: outputs.start,
            places,
        }
    }
}

/// How a convolution, or the gradient of its filters, is cut into tiles.
pub(super) struct Tiling<'a> {
    cuda: &'a Cuda,
    problem: &'a Problem<'a>,
    is_gradient: bool,
    /// The type of sums.
    real: DType,
    /// The terms of a sum, with the zeros after them.
    terms: usize,
}

impl<'a> Tiling<'a> {
    /// Depthwise filters have none, and nor has a problem with no sums.
    pub fn new(cuda: &'a Cuda, problem: &'a Problem<'a>, is_gradient: bool) -> Option<Tiling<'a>> {
        let real = if problem.x.dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let has_products = !problem.is_depthwise()
            && problem.depth() > 0
            && problem.y.pixels() > 0
            && problem.outputs() > 0;
        has_products.then(|| Tiling {
            cuda,
            problem,
            is_gradient,
            real,
            terms: problem.depth().next_multiple_of(ROW),
        })
    }

    /// The most pixels and output channels of a tile.
    fn steps(&self) -> [usize; 2] {
        let each = MOST / self.problem.groups;
        let outputs = (each / self.terms).clamp(1, self.problem.outputs());
        [(each / self.terms.max(outputs.next_multiple_of(ROW))).max(1), outputs]
    }

    /// The most elements of the patches, of a tile like the filters, and of one like the results. None falls as a size grows.
    fn elements(&self) -> [usize; 3] {
        let (pixels, outputs) = (self.problem.y.pixels(), self.problem.outputs());
        let row = self.terms.saturating_mul(self.problem.groups);
        let results = outputs.next_multiple_of(ROW).saturating_mul(self.problem.groups);
        [[pixels, row], [outputs, row], [pixels, results]]
            .map(|[rows, each]| rows.saturating_mul(each).min(MOST.max(row)))
    }

    /// The bytes of the product's two operands, of its sums, and of the totals of a gradient.
    fn regions(&self) -> [usize; 4] {
        let ([patches, filters, results], size) = (self.elements(), self.problem.x.dtype.size());
        let (other, sums, totals) =
            if self.is_gradient { (results, filters, filters) } else { (filters, results, 0) };
        [patches * size, other * size, sums * self.real.size(), totals * size_of::<f64>()]
            .map(|bytes| bytes.next_multiple_of(ALIGN))
    }

    /// The work memory for this problem or a smaller one.
    pub fn bytes(&self) -> Result<usize> {
        let (device, own) = (self.problem.device, ALIGN + self.regions().iter().sum::<usize>());
        if self.problem.x.dtype != self.real {
            return load_cublaslt(device).map(|()| own + ALIGN + SUMS_WORKSPACE_BYTES);
        }
        // What a product needs depends only on how many sums it has.
        let (column, one) = (
            Layout::contiguous(&[self.regions()[2] / self.real.size(), 1])?,
            Layout::contiguous(&[1, 1])?,
        );
        let nowhere = |layout| RawView::new(std::ptr::null_mut(), self.real, layout, device);
        Ok(own
            + Product::new(nowhere(&column), nowhere(&one)).scratch_bound(nowhere(&column), &[])?)
    }

    /// Calls `step` for each tile, with the regions and the rest of the work memory, while it says that the library has taken
    /// its product.
    fn each(
        &self,
        mut work: Work<'_>,
        mut step: impl FnMut(Range<usize>, Range<usize>, [*mut u8; 4], Work<'_>) -> Result<bool>,
    ) -> Result<bool> {
        let lease = work.take(ALIGN + self.regions().iter().sum::<usize>())?;
        let (mut next, [most_pixels, most_outputs]) =
            (lease.ptr().map_addr(|address| address.next_multiple_of(ALIGN)), self.steps());
        let regions = self.regions().map(|bytes| {
            next = next.wrapping_add(bytes);
            next.wrapping_sub(bytes)
        });
        for outputs in pieces(0..self.problem.outputs(), most_outputs) {
            for pixels in pieces(0..self.problem.y.pixels(), most_pixels) {
                if !step(pixels, outputs.clone(), regions, work)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn matrices(&self, ptr: *mut u8, dtype: DType, [rows, columns]: [usize; 2]) -> Matrices {
        Matrices { ptr, dtype, shape: [self.problem.groups, rows, columns] }
    }

    /// # Safety
    /// The kernel takes the convolution and a tile, and this one fits its region.
    unsafe fn launch(
        &self,
        kernel: &'static str,
        convolution: &Convolution,
        tile: Tile,
    ) -> Result<()> {
        // SAFETY: these are the kernel's parameters.
        unsafe {
            self.cuda.launch(
                "conv",
                &CONV,
                kernel,
                blocks_for(tile.places.count()),
                [convolution, &tile],
            )
        }
    }

    /// Writes the product of the first two, where the one at `turned` is transposed. It says whether the library took it.
    unsafe fn multiply(
        &self,
        matrices: [Matrices; 3],
        turned: usize,
        mut work: Work<'_>,
    ) -> Result<bool> {
        let mut layouts = [matrices[0].layout()?, matrices[1].layout()?, matrices[2].layout()?];
        layouts[turned] = layouts[turned].permute(&[0, 2, 1])?;
        let [a, b, c] = [0, 1, 2].map(|i| {
            RawView::new(matrices[i].ptr, matrices[i].dtype, &layouts[i], self.problem.device)
        });
        // SAFETY: the tiles are apart, and earlier kernels on the stream write the first two. No size is zero.
        unsafe {
            if a.dtype() == self.real {
                return Product::new(a, b).run(c, work).map(|()| true);
            }
            let lease = work.take(ALIGN + SUMS_WORKSPACE_BYTES)?;
            Product::new(a, b)
                .run_to_f32(c, lease.ptr().map_addr(|address| address.next_multiple_of(ALIGN)))
        }
    }

    /// Writes the result, and says whether the library took every product.
    ///
    /// # Safety
    /// As for [`ConvKernels::convolve`](crate::backend::ConvKernels::convolve).
    pub unsafe fn convolve(&self, work: Work<'_>) -> Result<bool> {
        let (convolution, dtype) = (Convolution::new(self.problem), self.problem.x.dtype);
        self.each(work, |pixels, outputs, regions, work| {
            let patches = self.matrices(regions[0], dtype, [pixels.len(), self.terms]);
            let filters = self.matrices(regions[1], dtype, [outputs.len(), self.terms]);
            let sums = self.matrices(regions[2], self.real, [pixels.len(), outputs.len()]);
            let tile = |matrices| Tile::new(matrices, &pixels, &outputs);
            // SAFETY: the steps were chosen for the tiles to fit, and the filters stay from the first pixels on.
            unsafe {
                if pixels.start == 0 {
                    self.launch("gather_filters", &convolution, tile(filters))?;
                }
                self.launch("gather_patches", &convolution, tile(patches))?;
                Ok(self.multiply([patches, filters, sums], 1, work)?
                    && self.launch("finish", &convolution, tile(sums)).map(|()| true)?)
            }
        })
    }

    /// Writes the gradient of the filters, and says whether the library took every product.
    ///
    /// # Safety
    /// As for [`ConvKernels::filter_gradient`](crate::backend::ConvKernels::filter_gradient).
    pub unsafe fn filter_gradient(&self, work: Work<'_>) -> Result<bool> {
        let (convolution, dtype) = (Convolution::new(self.problem), self.problem.x.dtype);
        self.each(work, |pixels, outputs, regions, work| {
            let patches = self.matrices(regions[0], dtype, [pixels.len(), self.terms]);
            let results = self.matrices(regions[1], dtype, [pixels.len(), outputs.len()]);
            let sums = self.matrices(regions[2], self.real, [outputs.len(), self.terms]);
            let (tile, is_last) = (
                |matrices| Tile::new(matrices, &pixels, &outputs),
                i32::from(pixels.end == self.problem.y.pixels()),
            );
            // SAFETY: the steps were chosen for the tiles to fit, and the first pixels write the totals that the others add to.
            unsafe {
                self.launch("gather_patches", &convolution, tile(patches))?;
                self.launch("gather_results", &convolution, tile(results))?;
                if !self.multiply([results, patches, sums], 0, work)? {
                    return Ok(false);
                }
                let (sums, totals) = (tile(sums), regions[3]);
                let params = [&convolution as &dyn Param, &sums, &totals, &is_last];
                self.cuda
                    .launch("conv", &CONV, "accumulate", blocks_for(sums.places.count()), params)
                    .map(|()| true)
            }
        })
    }
}
