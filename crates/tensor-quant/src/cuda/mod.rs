//! The kernels of CUDA devices. Few rows are multiplied by the weights where they lie. For more, the weights are
//! dequantised a tile of columns at a time, and each tile is an ordinary product. Neither way rounds the rows.

use tensor_blas::Activation;
use tensor_blas::backend::{BlasKernels, Operand, Problem, Variation};
use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, DType, Result, Tensor};
use tensor_cuda::__private::{Axes, Divisor, Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use crate::backend::{Dequantize, QuantKernels, rows};
use crate::panels::{CHUNK, GROUP, PANEL, Panels};

static SOURCE: Source = Source::with_headers("quantised.cu", include_str!("quantised.cu"), || {
    vec![Activation::header(), ("layout.cuh", include_str!("layout.cuh").into())]
});

/// This crate's kernels.
pub static SOURCES: &[&Source] = &[&SOURCE];

/// The most rows that are multiplied by the weights where they lie, and those of one block, as in `quantised.cu`.
const FEW_ROWS: usize = 16;
const ROWS: usize = 4;
/// About the most that a tile takes, and what keeps the scratch after it aligned for cuBLASLt.
const TILE_BYTES: usize = 16 << 20;
const ALIGN: usize = 256;

/// `layout.cuh` mirrors it.
#[repr(C)]
struct Weights {
    ptr: *const u8,
    groups: usize,
    n: usize,
    panel_bytes: usize,
    chunk_bytes: usize,
    bits: i32,
    scales: i32,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and an address.
unsafe impl Param for Weights {}

impl Weights {
    fn new(panels: Panels, ptr: *const u8) -> Weights {
        Weights {
            ptr,
            groups: panels.k / GROUP,
            n: panels.n,
            panel_bytes: panels.panel_bytes(panels.k),
            chunk_bytes: panels.panel_bytes(CHUNK),
            bits: panels.format.bits() as i32,
            scales: panels.format.scales() as i32,
        }
    }
}

/// `quantised.cu` mirrors it. Its operands are those of [`rows`].
#[repr(C)]
struct Product {
    operands: [*mut u8; 4],
    across: [isize; 4],
    scale: f64,
    activation: i32,
    accumulate: i32,
    rows: Axes<4>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers, addresses and other parameters.
unsafe impl Param for Product {}

impl Product {
    fn new(problem: &Problem<'_>) -> Product {
        let operands = [Some(problem.a), Some(problem.c), problem.bias, problem.residual];
        Product {
            operands: operands.map(|x| x.map_or(std::ptr::null_mut(), |x| x.ptr)),
            across: operands.map(|x| x.map_or(0, |x| x.strides[1])),
            scale: problem.scale,
            activation: Activation::code(problem.activation),
            accumulate: problem.accumulate.into(),
            rows: Axes::of(&rows(problem)),
        }
    }
}

/// The columns of a tile and its bytes, unless the problem has few rows.
fn tile_size(panels: Panels, problem: &Problem<'_>) -> Option<[usize; 2]> {
    let column = panels.k * size_of::<f32>();
    let columns = ((TILE_BYTES / column.max(1) / PANEL).max(1) * PANEL).min(panels.n);
    (rows(problem).count() > FEW_ROWS)
        .then_some([columns, (columns * column).next_multiple_of(ALIGN)])
}

/// The problem's part in this many columns from `first` on, whose weights are the columns of floats at `tile`.
fn part<'a>(problem: &Problem<'a>, [first, columns]: [usize; 2], tile: *mut u8) -> Problem<'a> {
    let moved = |mut x: Operand| {
        x.ptr = x.ptr.cast::<f32>().wrapping_offset(first as isize * x.strides[1]).cast();
        x
    };
    let mut part = *problem;
    (part.sizes[2], part.b.ptr, part.b.strides) = (columns, tile, [1, problem.sizes[1] as isize]);
    (part.c, part.bias, part.residual) =
        (moved(part.c), part.bias.map(moved), part.residual.map(moved));
    part
}

impl QuantKernels for Cuda {
    fn scratch_bytes(&self, panels: Panels, problem: &Problem<'_>) -> Result<usize> {
        let Some([columns, bytes]) = tile_size(panels, problem) else { return Ok(0) };
        Ok(bytes + BlasKernels::scratch_bytes(self, &part(problem, [0, columns], problem.b.ptr))?)
    }

    fn prepare(&self, panels: Panels, largest: Option<&Problem<'_>>) -> Result<()> {
        if let Some(largest) = largest {
            Cuda::prepare(self, "matmul", &SOURCE, "few_rows")?;
            if tile_size(panels, largest).is_some() {
                self.scratch_bound(largest, &Variation::default())?;
            }
        }
        Cuda::prepare(self, "dequantize", &SOURCE, "dequantize")
    }

    unsafe fn matmul(&self, panels: Panels, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        let Some([most, bytes]) = tile_size(panels, problem) else {
            let (weights, product) = (Weights::new(panels, problem.b.ptr), Product::new(problem));
            let blocks = panels.n.div_ceil(PANEL) * product.rows.count().div_ceil(ROWS);
            // SAFETY: these are the kernel's parameters. It writes each element of `c` once.
            return unsafe {
                self.launch("matmul", &SOURCE, "few_rows", blocks, [&weights, &product])
            };
        };
        for first in (0..panels.n).step_by(most) {
            let n = most.min(panels.n - first);
            let layout = Layout::contiguous(&[n, panels.k])?;
            let tile = Dequantize {
                panels: Panels { n, ..panels },
                weights: problem.b.ptr.wrapping_add(first / PANEL * panels.panel_bytes(panels.k)),
                indices: None,
                out: RawView::new(scratch, DType::F32, &layout, problem.device),
            };
            // SAFETY: the tile starts at a panel, and the scratch has room for it and then for its product, which
            // runs after it on the same stream.
            unsafe {
                if panels.k > 0 {
                    self.dequantize(&tile)?;
                }
                BlasKernels::matmul(
                    self,
                    &part(problem, [first, n], scratch),
                    scratch.wrapping_add(bytes),
                )?;
            }
        }
        Ok(())
    }

    unsafe fn dequantize(&self, args: &Dequantize<'_>) -> Result<()> {
        let (weights, places) = (Weights::new(args.panels, args.weights), Axes::of(&args.places()));
        let (indices, by_places) =
            (args.indices.map_or(Elements::NONE, Elements::of), Divisor::new(places.count()));
        let params =
            [&weights as &dyn Param, &indices, &places, &by_places, &args.out.ptr(), &args.along()];
        // SAFETY: these are the kernel's parameters. It writes all of `out`, and reads only the weights' columns.
        unsafe {
            self.launch(
                "dequantize",
                &SOURCE,
                "dequantize",
                blocks_for(places.count() * weights.groups),
                params,
            )
        }
    }

    unsafe fn quantize(
        &self,
        panels: Panels,
        from: RawView<'_>,
        to: *mut u8,
    ) -> Result<Option<usize>> {
        let (weights, columns) = (Weights::new(panels, to), panels.n.next_multiple_of(PANEL));
        let mut fits = Tensor::from_fn(from.device(), [panels.n], |_| true)?;
        let (by_columns, elements, flags) =
            (Divisor::new(columns), Elements::of(from), fits.view_mut().as_raw().ptr());
        let params = [
            &weights as &dyn Param,
            &by_columns,
            &elements,
            &from.strides()[0],
            &from.strides()[1],
            &flags,
        ];
        // SAFETY: these are the kernel's parameters. It writes every group of every panel, and only zeros to the flags.
        unsafe {
            self.launch(
                "quantize",
                &SOURCE,
                "quantize",
                blocks_for(columns * weights.groups),
                params,
            )
        }?;
        Ok(fits.to_vec()?.iter().position(|fits| !fits))
    }
}
