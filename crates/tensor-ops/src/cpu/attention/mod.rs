//! Attention, one block of a head's queries at a time.
//!
//! A task multiplies its queries by the keys, turns the scores into weights where they lie,
//! multiplies those by the values, and divides by the weights' sums as it writes the result.

mod rescaled;
mod values;
mod weights;

use std::ops::Range;

use tensor_blas::serial::{self, Matrix};
use tensor_core::__private::Walk;
use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, DType, Element, Isa, MAX_RANK, Result, bail, with_float};
use tensor_simd::{Lanes, MAX_LANES, Simd, dispatch};

use super::line::address;
use crate::backend::AttentionArgs;
use crate::backend::CpuKernel;

/// The most queries in a block. Each block packs the keys again, so more is faster.
const BLOCK: usize = 128;
/// The same for causal attention, where a smaller block skips more of the masked scores.
const CAUSAL_BLOCK: usize = 48;
/// With many keys, blocks shrink as far as this to keep their scores in cache.
const LEAST_BLOCK: usize = 24;
/// The scores that stay in the second-level cache.
const SCORES: usize = 64 << 10;
/// The keys whose values go into one product.
const CHUNK: usize = 512;
/// The rows of weights that go into one product, whose scratch grows with them.
const BAND: usize = 72;
/// The keys that go into one product with more than [`LEAST_BLOCK`] queries, for the same reason.
/// Fewer queries take a [`CHUNK`].
const STRIP: usize = 128;
/// The multiply-adds that are worth a thread.
const GRAIN: usize = 1 << 18;

/// The parts of a thread's work memory. All but `Values` and `Blas` hold the type that is computed in.
#[derive(Clone, Copy)]
enum Part {
    /// `[block, score_pitch]`: the scores, then the weights.
    Scores,
    /// `[block, dv]`: the weighted sums of the values.
    Totals,
    /// `[block, dv]` if there are several chunks: one chunk's share of the totals.
    Share,
    /// `[block, dv]` if there are several chunks: the rounding error in the totals.
    Excess,
    /// `[CHUNK, dv]` if keys can be masked: the values, without those that are not finite.
    Values,
    /// What the products need.
    Blas,
}

/// The sizes, and where each [`Part`] starts. They depend on the shapes alone.
struct Plan {
    isa: Isa,
    /// The type that is computed in.
    real: DType,
    queries: usize,
    keys: usize,
    d: usize,
    dv: usize,
    block: usize,
    /// The distance between rows of scores, a whole number of vectors.
    score_pitch: usize,
    starts: [usize; Part::Blas as usize + 1],
    /// The work memory of one thread.
    bytes: usize,
    threads: usize,
}

impl Plan {
    /// If `roomiest`, the bytes are enough for any smaller sizes too. Fails if they overflow.
    fn new(cpu: &Cpu, args: &AttentionArgs<'_>, roomiest: bool) -> Result<Plan> {
        let plan = Plan::checked(cpu, args, roomiest);
        let Some(plan) = plan.filter(|plan| plan.bytes.checked_mul(plan.threads).is_some()) else {
            let (q, v) = (args.q.shape(), args.v.shape());
            bail!(Overflow, "attention: q {q:?} and v {v:?} need more bytes than can be addressed");
        };
        Ok(plan)
    }

    fn checked(cpu: &Cpu, args: &AttentionArgs<'_>, roomiest: bool) -> Option<Plan> {
        let isa = cpu.isa();
        let (rank, dtype) = (args.q.shape().len(), args.q.dtype());
        let ([queries, d], [keys, dv]) =
            [args.q, args.v].map(|x| [x.shape()[rank - 2], x.shape()[rank - 1]]).into();
        let real = if dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let most = if args.causal { CAUSAL_BLOCK } else { BLOCK };
        let blocks = queries.div_ceil((SCORES / keys.max(1)).clamp(LEAST_BLOCK, most));
        // Fewer queries or keys can make a larger block.
        let block = if roomiest { queries.min(most) } else { queries.div_ceil(blocks) };
        // An odd number of cache lines, so that a column of scores spreads over the cache's sets.
        let score_pitch = (keys.div_ceil(MAX_LANES) | 1) * MAX_LANES;
        let most_scores = score_pitch.checked_mul(LEAST_BLOCK)?.max(SCORES + 2 * MAX_LANES * BLOCK);
        let chunk = keys.min(CHUNK);
        let scratch = |sizes: [usize; 3], a| serial::scratch_bytes(isa, sizes.map(|n| n.max(1)), a);
        let sums = block.checked_mul(dv)?.checked_mul(real.size())?;
        let spare_sums = if keys > CHUNK { sums } else { 0 };
        let masked_values = if args.causal || args.mask.is_some() { chunk } else { 0 };
        let parts = [
            block.saturating_mul(score_pitch).min(most_scores).checked_mul(real.size())?,
            sums,
            spare_sums,
            spare_sums,
            masked_values.checked_mul(dv)?.checked_mul(dtype.size())?,
            scratch([block, d, keys.min(STRIP)], dtype)
                .max(scratch([block.min(LEAST_BLOCK), d, chunk], dtype))
                .max(scratch([block.min(BAND), chunk, dv], real)),
        ];
        let (mut starts, mut bytes) = ([0; _], 0usize);
        for (start, part) in starts.iter_mut().zip(parts) {
            *start = bytes;
            bytes = bytes.checked_add(part.checked_next_multiple_of(128)?)?;
        }
        let heads: usize = args.out.shape()[..rank - 2].iter().product();
        let work = keys.saturating_mul(d.saturating_add(dv)).saturating_mul(heads * queries);
        let threads = (work / GRAIN).clamp(1, cpu.threads().min(heads * blocks));
        Some(Plan { isa, real, queries, keys, d, dv, block, score_pitch, starts, bytes, threads })
    }
}

/// Some queries of one head, with work memory of their own. Its matrices start at its first query.
struct Block<'a> {
    plan: &'a Plan,
    /// Which of the head's queries these are.
    queries: Range<usize>,
    q: Matrix,
    k: Matrix,
    v: Matrix,
    mask: Option<Matrix>,
    causal: bool,
    scale: f64,
    out: Matrix,
    memory: *mut u8,
}

impl Block<'_> {
    #[inline(always)]
    fn rows(&self) -> usize {
        self.queries.len()
    }

    /// How many keys, from the first, causality leaves to `row`.
    #[inline(always)]
    fn reach(&self, row: usize) -> usize {
        let later_queries = self.plan.queries - 1 - (self.queries.start + row);
        self.plan.keys.saturating_sub(if self.causal { later_queries } else { 0 })
    }

    /// Whether `row` attends to `key`.
    ///
    /// # Safety
    /// As for [`run`], and both are the block's.
    unsafe fn attends(&self, row: usize, key: usize) -> bool {
        // SAFETY: the caller's promise.
        key < self.reach(row) && self.mask.is_none_or(|mask| unsafe { *element(mask, row, key) })
    }

    /// How many keys, from the first, any row can reach.
    #[inline(always)]
    fn keys(&self) -> usize {
        self.reach(self.rows() - 1)
    }

    #[inline(always)]
    fn part<R>(&self, part: Part) -> *mut R {
        self.memory.wrapping_add(self.plan.starts[part as usize]).cast()
    }

    /// A part as a matrix of the type that is computed in.
    fn matrix(&self, part: Part, pitch: usize) -> Matrix {
        Matrix { ptr: self.part(part), dtype: self.plan.real, strides: [pitch as isize, 1] }
    }

    /// # Safety
    /// As for [`serial::multiply`], with sizes that the plan has allowed for.
    unsafe fn multiply(&self, sizes: [usize; 3], scale: f64, [a, b, c]: [Matrix; 3]) {
        // SAFETY: the caller's promise.
        unsafe { serial::multiply(self.plan.isa, sizes, scale, a, b, c, self.part(Part::Blas)) }
    }
}

/// The part of `matrix` from this row and column on.
fn part_from(matrix: Matrix, row: usize, column: usize) -> Matrix {
    let offset = row as isize * matrix.strides[0] + column as isize * matrix.strides[1];
    Matrix { ptr: matrix.ptr.wrapping_offset(offset * matrix.dtype.size() as isize), ..matrix }
}

/// The address of an element of `matrix`, whose type is `T`.
#[inline(always)]
fn element<T>(matrix: Matrix, row: usize, column: usize) -> *mut T {
    let offset = row as isize * matrix.strides[0] + column as isize * matrix.strides[1];
    matrix.ptr.cast::<T>().wrapping_offset(offset)
}

impl CpuKernel for AttentionArgs<'_> {
    fn work_bytes(&self, cpu: &Cpu) -> Result<usize> {
        let plan = Plan::new(cpu, self, true)?;
        if plan.threads > 1 {
            cpu.start_threads();
        }
        Ok(plan.bytes * plan.threads)
    }

    unsafe fn run(&self, cpu: &Cpu, mut work: Work<'_>) -> Result<()> {
        let AttentionArgs { q, k, v, mask, causal, scale, out } = *self;
        let plan = Plan::new(cpu, self, false)?;
        let batch = out.shape().len() - 2;
        let in_mask = mask.map_or(&[0; MAX_RANK][..], RawView::strides);
        let strides = [q.strides(), k.strides(), v.strides(), in_mask, out.strides()];
        let heads = Walk::new(&out.shape()[..batch], strides);
        let blocks = plan.queries.div_ceil(plan.block);
        let team = work.take_team(cpu, plan.threads, plan.bytes)?;

        let run: unsafe fn(&Block<'_>) =
            dispatch!(cpu.isa(), S => with_float!(out.dtype(), T => run::<S, T>));
        team.run(heads.count() * blocks, |task, memory| {
            let (offsets, first) = (heads.offsets(task / blocks), task % blocks * plan.block);
            let matrix = |view: RawView<'_>, offset: isize, row: usize| {
                let strides = [view.strides()[batch], view.strides()[batch + 1]];
                let ptr = address(view, offset + row as isize * strides[0]);
                Matrix { ptr, dtype: view.dtype(), strides }
            };
            let block = Block {
                plan: &plan,
                queries: first..plan.queries.min(first + plan.block),
                q: matrix(q, offsets[0], first),
                k: matrix(k, offsets[1], 0),
                v: matrix(v, offsets[2], 0),
                mask: mask.map(|mask| matrix(mask, offsets[3], first)),
                causal,
                scale,
                out: matrix(out, offsets[4], first),
                memory,
            };
            // SAFETY: the caller's promise. No other task has these queries, or this memory.
            unsafe { run(&block) };
        });
        Ok(())
    }
}

/// # Safety
/// The block's matrices are valid for the plan's sizes, and all but the mask hold `T`. Nothing else
/// uses its rows of the result or its memory.
unsafe fn run<S: Simd, T: Lanes + Element>(block: &Block<'_>) {
    let mut factors = [T::Real::default(); BLOCK];
    let factors = &mut factors[..block.rows()];
    // SAFETY: the caller's promise; each step writes the parts that the next reads.
    unsafe {
        weights::weigh::<S, T::Real>(block, factors);
        values::total::<S, T>(block);
        let all_finite = values::write::<S, T>(block, factors);
        for (row, &factor) in factors.iter().enumerate() {
            // No weight at all may mean that every score overflowed to -inf.
            if factor == T::Real::default() || !all_finite {
                rescaled::mend::<T>(block, row, factor == T::Real::default());
            }
        }
    }
}
