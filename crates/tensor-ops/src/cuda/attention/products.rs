//! Attention of half types by cuBLASLt's batched products, which run on tensor cores.
//!
//! The problem is cut into chunks whose scores fit a bounded scratch. `products.cuh` has the steps between the products.

use tensor_blas::raw::{Product, SUMS_WORKSPACE_BYTES};
use tensor_core::backend::{Layout, RawView};
use tensor_core::{DType, Device, MAX_RANK, Result};
use tensor_cuda::__private::{Param, THREADS};
use tensor_cuda::Cuda;

use super::online;
use super::problem::{OP, Problem, Sizes};
use crate::backend::AttentionArgs;
use crate::cuda::typed::{ForFloats, typed};
use crate::parts::moved;

pub(super) static SOURCES: ForFloats =
    typed!(floats "attention products", "attention/products.cuh", "");
const KERNELS: [&str; 3] = ["clean_values", "weigh_scores", "divide_sums"];

/// With fewer queries in a head, reading the keys takes longer than multiplying them.
const MANY_QUERIES: usize = 32;
/// cuBLASLt's sums are not compensated. With up to this many keys, they lose less than the result's rounding.
const MOST_KEYS: usize = 1 << 15;
/// The most that a chunk takes, which a large card's second cache holds.
const CHUNK_BYTES: usize = 32 << 20;
/// Each part of the scratch starts at a multiple of this, as cuBLASLt's workspace must.
const ALIGN: usize = 256;

/// `products.cuh` mirrors it, and explains its fields.
#[repr(C)]
struct Stages {
    values: *mut u8,
    spoilt: *mut u8,
    scores: *mut u8,
    weights: *mut u8,
    sums: *mut u8,
    totals: *mut u8,
    pitch: usize,
    value_pitch: usize,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Stages {}

/// The elements from one row of scores to the next, and of values. Tensor cores need multiples of 16 bytes.
fn pitches(sizes: &Sizes) -> [usize; 2] {
    [sizes.keys, sizes.dv].map(|len| len.div_ceil(8).saturating_mul(8))
}

/// The bytes of each of the [`Stages`] of a chunk.
fn parts(sizes: &Sizes) -> [usize; 6] {
    let ([pitch, value_pitch], keys, rows) =
        (pitches(sizes), sizes.batch.saturating_mul(sizes.keys), sizes.all_rows());
    [
        [keys, value_pitch, 2],
        [keys, 1, 1],
        [rows, pitch, 4],
        [rows, pitch, 4],
        [rows, value_pitch, 8],
        [rows, 1, 4],
    ]
    .map(|factors| {
        factors.into_iter().fold(1, usize::saturating_mul).div_ceil(ALIGN).saturating_mul(ALIGN)
    })
}

fn chunk_bytes(sizes: &Sizes) -> usize {
    parts(sizes).into_iter().fold(0, usize::saturating_add)
}

/// The most work memory for these sizes or smaller ones.
pub(super) fn most_bytes(sizes: &Sizes) -> usize {
    let may_suit = sizes.dtype.size() == 2 && sizes.queries >= MANY_QUERIES;
    if may_suit { ALIGN + SUMS_WORKSPACE_BYTES + chunk_bytes(sizes).min(CHUNK_BYTES) } else { 0 }
}

/// Loads cuBLASLt and the kernels if these sizes or smaller ones may need them, and gives [`most_bytes`].
pub(super) fn prepare(cuda: &Cuda, device: &Device, sizes: &Sizes) -> Result<usize> {
    if most_bytes(sizes) > 0 {
        tensor_blas::raw::load_cublaslt(device)?;
        KERNELS.iter().try_for_each(|kernel| cuda.prepare(OP, SOURCES.of(sizes.dtype), kernel))?;
    }
    Ok(most_bytes(sizes))
}

/// Writes the whole result and gives true, unless the sizes do not suit or cuBLASLt refuses the strides.
///
/// # Safety
/// The views are as the arguments say, and `work` is work memory of [`most_bytes`].
pub(super) unsafe fn run(cuda: &Cuda, args: &AttentionArgs<'_>, work: *mut u8) -> Result<bool> {
    let sizes = Sizes::of(args);
    let least = Sizes { batch: 1, queries: MANY_QUERIES, ..sizes };
    let suits = most_bytes(&sizes) > 0
        && sizes.d > 0
        && sizes.keys <= MOST_KEYS
        && chunk_bytes(&least) <= CHUNK_BYTES;
    // SAFETY: each chunk fits the work memory, in which `most_bytes` leaves room to align it.
    Ok(suits
        && unsafe { in_chunks(cuda, args, work.map_addr(|start| start.next_multiple_of(ALIGN))) }?)
}

/// Cuts the first axis of the batch that has several items, or else the queries, until a chunk fits.
///
/// # Safety
/// As for [`run`], but `work` is aligned, and [`MANY_QUERIES`] of one head fit.
unsafe fn in_chunks(cuda: &Cuda, args: &AttentionArgs<'_>, work: *mut u8) -> Result<bool> {
    let (sizes, of_queries) = (Sizes::of(args), args.out.shape().len() - 2);
    if chunk_bytes(&sizes) <= CHUNK_BYTES {
        // SAFETY: the chunk fits, and with no key the other kernel needs no work memory.
        return unsafe {
            if sizes.keys == 0 {
                online::run(cuda, args, work).map(|()| true)
            } else {
                attend(cuda, args, work)
            }
        };
    }
    let axis = (0..of_queries).find(|&axis| args.out.shape()[axis] > 1).unwrap_or(of_queries);
    let size = args.out.shape()[axis];
    let with = |count: usize| match axis == of_queries {
        true => Sizes { queries: count, ..sizes },
        false => Sizes { batch: sizes.batch / size * count, ..sizes },
    };
    let mut pieces = chunk_bytes(&sizes).div_ceil(CHUNK_BYTES).min(size);
    while pieces < size && chunk_bytes(&with(size.div_ceil(pieces))) > CHUNK_BYTES {
        pieces += pieces.div_ceil(8);
    }
    for start in (0..size).step_by(size.div_ceil(pieces)) {
        let count = size.div_ceil(pieces).min(size - start);
        // Causality hides the last keys from all of the earlier queries.
        let hidden = if args.causal && axis == of_queries { size - start - count } else { 0 };
        let views =
            [Some(args.q), Some(args.k), Some(args.v), args.mask, args.bias, Some(args.out)];
        let axes_of_keys = [
            None,
            Some(of_queries),
            Some(of_queries),
            Some(of_queries + 1),
            Some(of_queries + 1),
            None,
        ];
        let mut layouts = [const { None }; 6];
        for (layout, (view, of_keys)) in layouts.iter_mut().zip(views.into_iter().zip(axes_of_keys))
        {
            let Some(view) = view else { continue };
            let (mut shape, rank) = ([0; MAX_RANK], view.shape().len());
            shape[..rank].copy_from_slice(view.shape());
            let offset =
                if of_keys == Some(axis) { 0 } else { start as isize * view.strides()[axis] };
            shape[axis] = count;
            of_keys.inspect(|&of_keys| shape[of_keys] = sizes.keys.saturating_sub(hidden));
            *layout = Some((moved(view, offset), Layout::strided(&shape[..rank], view.strides())?));
        }
        let [Some(q), Some(k), Some(v), mask, bias, Some(out)] = layouts
            .each_ref()
            .map(|part| part.as_ref().map(|(view, layout)| view.with_layout(layout)))
        else {
            unreachable!("only the mask and the bias may be missing")
        };
        // SAFETY: each view is a part of the one that it was.
        if !unsafe { in_chunks(cuda, &AttentionArgs { q, k, v, mask, bias, out, ..*args }, work) }?
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// # Safety
/// As for [`in_chunks`], and the chunk fits and has a key.
unsafe fn attend(cuda: &Cuda, args: &AttentionArgs<'_>, work: *mut u8) -> Result<bool> {
    let (sizes @ Sizes { dtype, queries, keys, dv, .. }, device) =
        (Sizes::of(args), args.out.device());
    let (rank, [pitch, value_pitch], mut next) =
        (args.out.shape().len(), pitches(&sizes), work.wrapping_add(SUMS_WORKSPACE_BYTES));
    let [values, spoilt, scores, weights, sums, totals] = parts(&sizes).map(|bytes| {
        next = next.wrapping_add(bytes);
        next.wrapping_sub(bytes)
    });
    let matrices = |rows: usize, columns: usize, pitch: usize| {
        let mut shape = [0; MAX_RANK];
        shape[..rank].copy_from_slice(args.out.shape());
        (shape[rank - 2], shape[rank - 1]) = (rows, pitch);
        let padded = Layout::contiguous(&shape[..rank])?;
        shape[rank - 1] = columns;
        Layout::strided(&shape[..rank], padded.strides())
    };
    let (mut shape, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
    shape[..rank].copy_from_slice(args.k.shape());
    strides[..rank].copy_from_slice(args.k.strides());
    shape.swap(rank - 2, rank - 1);
    strides.swap(rank - 2, rank - 1);
    let turned = Layout::strided(&shape[..rank], &strides[..rank])?;
    let [of_scores, of_weights] =
        [matrices(queries, keys, pitch)?, matrices(2 * queries, keys, pitch)?];
    let [of_values, of_sums] =
        [matrices(keys, dv, value_pitch)?, matrices(2 * queries, dv, value_pitch)?];
    let (problem, stages) = (
        Problem::new(args, false),
        Stages { values, spoilt, scores, weights, sums, totals, pitch, value_pitch },
    );

    // SAFETY: the stages lie apart in the work memory, after cuBLASLt's workspace. Each step reads only the operands
    // and what an earlier one wrote, and the last writes the whole result.
    unsafe {
        let [clean, weigh, divide] = KERNELS;
        let launch = |kernel, warps: usize| {
            cuda.launch(
                OP,
                SOURCES.of(dtype),
                kernel,
                warps.div_ceil(THREADS / 32),
                [&problem, &stages],
            )
        };
        let multiply = |a, b, to, layout| {
            Product::new(a, b).run_to_f32(RawView::new(to, DType::F32, layout, device), work)
        };
        if !multiply(args.q, args.k.with_layout(&turned), scores, &of_scores)? {
            return Ok(false);
        }
        launch(clean, sizes.batch * keys)?;
        launch(weigh, sizes.all_rows())?;
        let [weights, values] = [(weights, &of_weights), (values, &of_values)]
            .map(|(first, layout)| RawView::new(first, dtype, layout, device));
        Ok(multiply(weights, values, sums, &of_sums)?
            && launch(divide, sizes.all_rows()).map(|()| true)?)
    }
}
