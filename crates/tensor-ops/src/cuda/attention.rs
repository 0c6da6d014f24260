//! Attention, in one launch and with no work memory.

use tensor_core::__private::Walk;
use tensor_core::backend::{RawView, Work};
use tensor_core::{DType, MAX_RANK, Result};
use tensor_cuda::__private::{Axes, Elements, Param, Source};
use tensor_cuda::Cuda;

use crate::backend::{AttentionArgs, CudaKernel};

pub(super) static SOURCE: Source =
    Source::with_headers("attention.cu", include_str!("attention.cu"), super::sources::headers);

/// The queries that a block takes.
const TILE: usize = 32;
/// The bytes of a row of the result that a block takes, in the type that is computed in.
const WIDTH_BYTES: usize = 512;

// These two mirror the structs of their names in `attention.cu`.

#[repr(C)]
struct Matrix {
    elements: Elements,
    down: isize,
    along: isize,
}

#[repr(C)]
struct Problem {
    /// q, k, v, the mask and the result.
    matrices: [Matrix; 5],
    heads: Axes<5>,
    queries: usize,
    keys: usize,
    d: usize,
    dv: usize,
    scale: f64,
    causal: i32,
}

// SAFETY: `repr(C)` of scalars and parameters.
unsafe impl Param for Problem {}

/// Its name, and the columns of the result that a block takes.
pub(super) fn kernel(dtype: DType) -> (&'static str, usize) {
    match dtype {
        DType::F64 => ("attention_doubles", WIDTH_BYTES / size_of::<f64>()),
        _ => ("attention_singles", WIDTH_BYTES / size_of::<f32>()),
    }
}

impl CudaKernel for AttentionArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&SOURCE]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let (name, _) = kernel(self.out.dtype());
        cuda.prepare("attention", &SOURCE, name).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let AttentionArgs { q, k, v, mask, causal, scale, out } = *self;
        let views = [Some(q), Some(k), Some(v), mask, Some(out)];
        let strides = views.map(|view| view.map_or(&[0; MAX_RANK][..], RawView::strides));
        let batch = out.shape().len() - 2;
        let [queries, d, keys, dv] =
            [(q, 0), (q, 1), (v, 0), (v, 1)].map(|(x, i)| x.shape()[batch + i]);
        let problem = Problem {
            matrices: std::array::from_fn(|i| Matrix {
                elements: views[i].map_or(Elements::NONE, Elements::of),
                down: strides[i][batch],
                along: strides[i][batch + 1],
            }),
            heads: Axes::of(&Walk::new(&out.shape()[..batch], strides)),
            queries,
            keys,
            d,
            dv,
            // An empty product is zero, even times a scale that f32 rounds to infinity.
            scale: if d == 0 { 0.0 } else { scale },
            causal: causal.into(),
        };
        let (name, width) = kernel(out.dtype());
        let blocks = problem.heads.count() * queries.div_ceil(TILE) * dv.div_ceil(width);
        // SAFETY: a `Problem` is the kernel's one parameter, and its sizes and strides are those of this
        // call's views.
        unsafe { cuda.launch("attention", &SOURCE, name, blocks, [&problem]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_has_the_same_constants() {
        let source = include_str!("attention.cu");
        assert!(source.contains(&format!("int TILE = {TILE};")));
        assert!(source.contains(&format!("int WIDTH_BYTES = {WIDTH_BYTES};")));
    }
}
