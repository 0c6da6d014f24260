//! A problem with its batch axes merged, and our own kernels for it.

use tensor_core::__private::Walk;
use tensor_core::{DType, MAX_RANK, Result};
use tensor_cuda::__private::{Axes, Elements, Param, Source, THREADS};
use tensor_cuda::Cuda;

use crate::Activation;
use crate::backend::{BATCH_RANK, Operand, Problem};

/// The kernels that sum in f32, and those that sum in f64.
pub(super) static SINGLE: Source =
    Source::with_headers("matmul_f32.cu", include_str!("matmul_f32.cu"), headers);
pub(super) static DOUBLE: Source =
    Source::with_headers("matmul_f64.cu", include_str!("matmul_f64.cu"), headers);

/// What this file's kernels and the epilogue's include.
pub(super) fn headers() -> Vec<(&'static str, String)> {
    vec![
        Activation::header(),
        ("epilogue.cuh", include_str!("epilogue.cuh").into()),
        ("matmul.cuh", include_str!("matmul.cuh").into()),
    ]
}

/// The side of a block's tile of the result, as in `matmul.cuh`.
const TILE: usize = 64;
/// Up to this many rows or columns, most of a tile would be wasted.
const SKINNY: usize = 4;

/// A batch of matrices. Its batch axes are those of [`Product::batch`].
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub ptr: *mut u8,
    pub dtype: DType,
    pub strides: [isize; 2],
    pub batch_strides: [isize; BATCH_RANK],
}

impl Matrix {
    pub fn t(self) -> Matrix {
        Matrix { strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// The matrices that start `offset` elements further on.
    pub fn moved(self, offset: isize) -> Matrix {
        Matrix { ptr: self.ptr.wrapping_offset(offset * self.dtype.size() as isize), ..self }
    }

    /// Matrix `index` of a batch of this shape, alone.
    pub fn at(self, batch: &[usize], mut index: usize) -> Matrix {
        let offset = batch.iter().zip(self.batch_strides).map(|(&size, stride)| {
            let place = index % size;
            index /= size;
            place as isize * stride
        });
        Matrix { batch_strides: [0; BATCH_RANK], ..self.moved(offset.sum()) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Product {
    pub sizes: [usize; 3],
    /// The fastest axis first, with trailing ones.
    pub batch: [usize; BATCH_RANK],
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub bias: Option<Matrix>,
    pub residual: Option<Matrix>,
    pub scale: f64,
    pub activation: Option<Activation>,
    pub accumulate: bool,
}

impl Product {
    pub fn new(problem: &Problem<'_>) -> Product {
        let Problem { sizes: [mut m, k, n], a, mut b, c, bias, residual, .. } = *problem;
        if let Some(column) = problem.packing {
            b.strides = [1, column as isize];
        }
        let absent = Operand { strides: [0; 2], batch_strides: [0; BATCH_RANK], ..c };
        let operands = [c, a, b, bias.unwrap_or(absent), residual.unwrap_or(absent)];
        let walk =
            Walk::unordered(&problem.batch, operands.each_ref().map(|x| &x.batch_strides[..]));
        let (mut axes, mut rows) = (walk.axes(), operands.map(|x| x.strides[0]));

        // A batch that shares one `b`, and whose rows continue from one matrix to the next, is one
        // tall product.
        let (count, steps) = axes[0];
        let continues = |i: usize| m == 1 || steps[i] == rows[i].wrapping_mul(m as isize);
        if count > 1 && steps[2] == 0 && [0, 1, 3, 4].into_iter().all(continues) {
            if m == 1 {
                rows = [steps[0], steps[1], rows[2], steps[3], steps[4]];
            }
            (m, axes) = (m * count, &axes[1..]);
        }
        let [c, a, b, wide_bias, wide_residual] = std::array::from_fn(|i| Matrix {
            ptr: operands[i].ptr,
            dtype: operands[i].dtype,
            strides: [rows[i], operands[i].strides[1]],
            batch_strides: std::array::from_fn(|axis| match axes.get(axis) {
                Some((size, steps)) if *size > 1 => steps[i],
                _ => 0,
            }),
        });
        Product {
            sizes: [m, k, n],
            batch: std::array::from_fn(|axis| axes.get(axis).map_or(1, |axis| axis.0)),
            a,
            b,
            c,
            bias: bias.and(Some(wide_bias)),
            residual: residual.and(Some(wide_residual)),
            scale: problem.scale,
            activation: problem.activation,
            accumulate: problem.accumulate,
        }
    }

    pub fn count(&self) -> usize {
        self.batch.iter().product()
    }

    /// `rows` rows, from `first` on, of product `index`.
    pub fn part(&self, index: usize, first: usize, rows: usize) -> Product {
        let cut = |x: Matrix| x.at(&self.batch, index).moved(first as isize * x.strides[0]);
        Product {
            sizes: [rows, self.sizes[1], self.sizes[2]],
            batch: [1; BATCH_RANK],
            a: cut(self.a),
            b: self.b.at(&self.batch, index),
            c: cut(self.c),
            bias: self.bias.map(cut),
            residual: self.residual.map(cut),
            ..*self
        }
    }

    /// Computes all of it without cuBLASLt.
    ///
    /// # Safety
    /// As for [`BlasKernels::matmul`](crate::backend::BlasKernels::matmul).
    pub unsafe fn multiply(&self, cuda: &Cuda) -> Result<()> {
        let ([m, _, n], source) = (self.sizes, source(self.a.dtype));
        let (name, blocks) = if m.min(n) <= SKINNY && self.b.strides[0].abs() == 1 {
            ("dots", (self.count() * m * n).div_ceil(THREADS / 32))
        } else {
            ("tiles", self.count() * m.div_ceil(TILE) * n.div_ceil(TILE))
        };
        // SAFETY: both kernels take one `Params`. They read only elements of the product's written
        // operands, and write only those of its exclusive `c`.
        unsafe { cuda.launch("matmul", source, name, blocks, [&Params::of(self)]) }
    }
}

/// The sizes or strides of a matrix's two axes, and then those of its batch.
pub(super) fn joined<T: Copy>(matrix: [T; 2], batch: [T; BATCH_RANK]) -> [T; MAX_RANK] {
    std::array::from_fn(|axis| if axis < 2 { matrix[axis] } else { batch[axis - 2] })
}

pub(super) fn is_half(dtype: DType) -> bool {
    dtype.size() == 2
}

fn source(dtype: DType) -> &'static Source {
    if dtype == DType::F64 { &DOUBLE } else { &SINGLE }
}

/// Loads the kernels for products of this type.
pub(super) fn prepare(cuda: &Cuda, dtype: DType) -> Result<()> {
    ["tiles", "dots"].into_iter().try_for_each(|name| cuda.prepare("matmul", source(dtype), name))
}

/// `Product` in `matmul.cuh`.
#[repr(C)]
struct Params {
    sizes: [usize; 3],
    matrices: [MatrixParams; 5],
    scale: f64,
    activation: i32,
    accumulate: i32,
    batch: Axes<5>,
}

#[repr(C)]
struct MatrixParams(Elements, [isize; 2]);

// SAFETY: `repr(C)` of parameters.
unsafe impl Param for Params {}

impl Params {
    fn of(product: &Product) -> Params {
        let Product { sizes, batch, a, b, c, bias, residual, scale, .. } = *product;
        let matrices = [Some(a), Some(b), Some(c), bias, residual];
        let steps = |axis: usize| matrices.map(|x| x.map_or(0, |x| x.batch_strides[axis]));
        Params {
            sizes,
            matrices: matrices.map(|x| match x {
                Some(x) => MatrixParams(Elements::new(x.ptr, x.dtype), x.strides),
                None => MatrixParams(Elements::NONE, [0; 2]),
            }),
            scale,
            activation: Activation::code(product.activation),
            accumulate: product.accumulate.into(),
            batch: Axes::new(
                (0..BATCH_RANK).filter(|&i| batch[i] > 1).map(|i| (batch[i], steps(i))),
            ),
        }
    }
}
