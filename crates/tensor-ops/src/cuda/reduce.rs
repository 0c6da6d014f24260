//! Ops that turn each row into one element.

use std::ptr::null_mut;

use tensor_core::__private::Walk;
use tensor_core::backend::Work;
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Elements, Param, Source, THREADS};
use tensor_cuda::Cuda;

use super::rows::{ENOUGH_BLOCKS, LEAST_TEAM, Rows};
use super::sources::{headers, only_kernel};
use crate::backend::Reduction::{self, *};
use crate::backend::{CudaKernel, ReduceArgs};

pub(super) static SUM: Source =
    Source::with_headers("sum_rows.cu", include_str!("sum_rows.cu"), headers);
pub(super) static MULTIPLY: Source =
    Source::with_headers("multiply_rows.cu", include_str!("multiply_rows.cu"), headers);
pub(super) static SEARCH: Source =
    Source::with_headers("search_rows.cu", include_str!("search_rows.cu"), headers);

/// The least that each thread takes of one part of a row.
const GRAIN: usize = 32;
/// Room for a part's result, and for its note.
const PART_BYTES: usize = 2 * size_of::<u64>();

/// Mirrors the struct of this name in `reduce.cuh`.
#[repr(C)]
struct Pass {
    x: Elements,
    out: Elements,
    rows: Rows,
    along: Axes<1>,
    parts: usize,
    divisor: usize,
    notes: *mut u8,
    earlier_notes: *mut u8,
    least: u32,
}

// SAFETY: `repr(C)` of scalars and parameters.
unsafe impl Param for Pass {}

fn source(reduction: Reduction) -> &'static Source {
    match reduction {
        Sum | Mean => &SUM,
        Product => &MULTIPLY,
        Max | Min | Argmax | Argmin => &SEARCH,
    }
}

impl CudaKernel for ReduceArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&MULTIPLY, &SEARCH, &SUM]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let (op, source) = (self.reduction.name(), source(self.reduction));
        cuda.prepare(op, source, only_kernel(source))?;
        let len = self.reduced_shape().into_iter().fold(1, usize::saturating_mul);
        // The two limits that `reduce` puts on a row's parts, for the smallest team.
        let (parts, in_all) = (len / (LEAST_TEAM * GRAIN), ENOUGH_BLOCKS * THREADS / LEAST_TEAM);
        let rows = if parts < 2 { 0 } else { self.out.layout().len() };
        Ok(rows.saturating_mul(parts).min(in_all) * PART_BYTES)
    }

    /// With too few rows to keep a card busy, a first launch reduces parts of each, and a second those.
    unsafe fn run(&self, cuda: &Cuda, mut work: Work<'_>) -> Result<()> {
        let ReduceArgs { x, reduction, out, .. } = *self;
        let (op, source) = (reduction.name(), source(reduction));
        // SAFETY: a `Pass` is the kernel's one parameter. The rows of each pass below come from the
        // shapes and strides of its own buffers, which are this call's views or the lease.
        let launch = |pass: &Pass| unsafe {
            cuda.launch(op, source, only_kernel(source), pass.rows.groups() * pass.parts, [pass])
        };
        let (shape, gives_places) = (self.reduced_shape(), matches!(reduction, Argmax | Argmin));
        let order = if gives_places { Walk::new } else { Walk::unordered };
        let along = order(&shape[..x.shape().len()], [x.strides()]);
        let starts = Walk::unordered(out.shape(), [x.strides(), out.strides()]);
        let (len, [step]) = (along.count(), along.steps());
        let whole = Pass {
            x: Elements::of(x),
            out: if gives_places { Elements::NONE } else { Elements::of(out) },
            rows: Rows::new(starts.axes().iter().copied(), len, [step, 0]),
            along: Axes::of(&along),
            parts: 1,
            divisor: if reduction == Mean { len } else { 1 },
            notes: if gives_places { out.ptr() } else { null_mut() },
            earlier_notes: null_mut(),
            least: matches!(reduction, Min | Argmin).into(),
        };
        let parts = (ENOUGH_BLOCKS / whole.rows.groups()).min(len / (whole.rows.team() * GRAIN));
        if parts < 2 {
            return launch(&whole);
        }

        // Rounding up their length may leave nothing for the last few.
        let parts = len.div_ceil(len.div_ceil(parts));
        let bytes = starts.count() * parts * PART_BYTES;
        let lease = work.take(bytes)?;
        let wide = match x.dtype() {
            DType::F64 => DType::F64,
            dtype if dtype.is_float() => DType::F32,
            _ => DType::I64,
        };
        let partial = Elements::new(lease.ptr(), wide);
        let notes = lease.ptr().wrapping_add(bytes / 2);
        // The parts' results are packed, in the walk's order. They replace one operand or the other.
        let with_partial = |operand: usize| {
            starts.axes().iter().scan(parts, move |packed, &(size, mut strides)| {
                (strides[operand], *packed) = (*packed as isize, *packed * size);
                Some((size, strides))
            })
        };
        let rows = Rows::new(with_partial(1), len, [step, 1]);
        launch(&Pass { out: partial, rows, parts, divisor: 1, notes, ..whole })?;
        let (rows, along) = (Rows::new(with_partial(0), parts, [1, 0]), Axes::new([(parts, [1])]));
        launch(&Pass { x: partial, rows, along, earlier_notes: notes, ..whole })
    }
}
