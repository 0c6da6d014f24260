//! The kernel that applies a product's bias, activation and addends to sums that cuBLASLt has made.

use std::ptr;

use tensor_core::__private::Walk;
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use super::product::{Matrix, Product, headers, joined};
use crate::Activation;

macro_rules! source {
    ($file:literal) => {
        Source::with_headers($file, include_str!($file), headers)
    };
}

/// Each type of result is compiled by itself, since a program seldom needs two.
pub(super) static F32: Source = source!("epilogue_f32.cu");
pub(super) static F64: Source = source!("epilogue_f64.cu");
pub(super) static F16: Source = source!("epilogue_f16.cu");
pub(super) static BF16: Source = source!("epilogue_bf16.cu");

const KERNEL: &str = "epilogue";
/// The bytes of the result that a thread takes at a time.
const PIECE_BYTES: usize = 16;

fn source(dtype: DType) -> &'static Source {
    match dtype {
        DType::F64 => &F64,
        DType::F16 => &F16,
        DType::Bf16 => &BF16,
        _ => &F32,
    }
}

/// Loads the kernel for results of this type.
pub(super) fn prepare(cuda: &Cuda, dtype: DType) -> Result<()> {
    cuda.prepare("matmul", source(dtype), KERNEL)
}

/// Computes `product` from `sums`, which hold its scaled sums.
///
/// # Safety
/// As for [`Product::multiply`]. `sums` are written, and are apart from `c` or the same as it.
pub(super) unsafe fn finish(cuda: &Cuda, product: &Product, sums: Matrix) -> Result<()> {
    let params = Params::of(product, sums);
    let (source, blocks) = (source(product.c.dtype), blocks_for(params.pieces.count()));
    // SAFETY: the kernel takes one `Params`, whose pieces cover each element once. A thread reads its
    // piece of the written `sums` before it writes that piece of `c`, so the two may be the same memory.
    unsafe { cuda.launch("matmul", source, KERNEL, blocks, [&params]) }
}

/// `Epilogue` in `epilogue.cuh`. After the four operands, the steps and the axes have a place in the line.
#[repr(C)]
struct Params {
    operands: [*mut u8; 4],
    steps: [isize; 5],
    line: usize,
    in_vectors: i32,
    activation: i32,
    accumulate: i32,
    pieces: Axes<5>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Params {}

impl Params {
    fn of(product: &Product, sums: Matrix) -> Params {
        let Product { sizes: [m, _, n], batch, c, bias, residual, .. } = *product;
        let operands = [Some(c), Some(sums), bias, residual];
        let shape = joined([m, n], batch);
        let strides = operands.map(|x| x.map_or([0; _], |x| joined(x.strides, x.batch_strides)));
        let walk = Walk::unordered(&shape, strides.each_ref().map(|x| &x[..]));
        let (&(line, along), lines) = walk.axes().split_first().expect("a walk has an axis");

        let piece = PIECE_BYTES / c.dtype.size();
        let in_vectors = line.is_multiple_of(piece)
            && operands.iter().enumerate().all(|(i, operand)| {
                operand.is_none_or(|x| {
                    along[i] == 1
                        && x.ptr.addr().is_multiple_of(PIECE_BYTES)
                        && lines.iter().all(|(_, steps)| steps[i] % piece as isize == 0)
                })
            });
        let pieces = line.div_ceil(piece);
        let every = |elements: usize| {
            let [c, sums, bias, residual] = along;
            [c, sums, bias, residual, 1].map(|step| step * elements as isize)
        };
        let (between, within) = if in_vectors { (piece, 1) } else { (1, pieces) };
        let lines = lines.iter().map(|&(size, [c, s, b, r])| (size, [c, s, b, r, 0]));
        Params {
            operands: operands.map(|x| x.map_or(ptr::null_mut(), |x| x.ptr)),
            steps: every(within),
            line,
            in_vectors: in_vectors.into(),
            activation: Activation::code(product.activation),
            accumulate: product.accumulate.into(),
            pieces: Axes::new([(pieces, every(between))].into_iter().chain(lines)),
        }
    }
}
