//! The sizes of attention's blocks, and the layout of a thread's work memory.

use tensor_blas::serial;
use tensor_core::{Cpu, DType, Isa, Result, bail};
use tensor_simd::MAX_LANES;

use crate::backend::AttentionArgs;

/// The most queries in a block. Each block packs the keys again, so more is faster.
pub(super) const BLOCK: usize = 128;
/// The same for causal attention, where a smaller block skips more of the masked scores.
const CAUSAL_BLOCK: usize = 48;
/// With many keys, blocks shrink as far as this to keep their scores in cache.
pub(super) const LEAST_BLOCK: usize = 24;
/// The scores that stay in the second-level cache.
const SCORES: usize = 64 << 10;
/// The keys whose values go into one product.
pub(super) const CHUNK: usize = 512;
/// The rows of weights that go into one product, whose scratch grows with them.
pub(super) const BAND: usize = 72;
/// The keys that go into one product with more than [`LEAST_BLOCK`] queries, for the same reason.
/// Fewer queries take a [`CHUNK`].
pub(super) const STRIP: usize = 128;
/// The multiply-adds that are worth a thread.
const GRAIN: usize = 1 << 18;

/// The parts of a thread's work memory. All but `Values` and `Blas` hold the type that is computed in.
#[derive(Clone, Copy)]
pub(super) enum Part {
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
pub(super) struct Blocking {
    pub(super) isa: Isa,
    /// The type that is computed in.
    pub(super) real: DType,
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) d: usize,
    pub(super) dv: usize,
    pub(super) block: usize,
    /// The distance between rows of scores, a whole number of vectors.
    pub(super) score_pitch: usize,
    pub(super) starts: [usize; Part::Blas as usize + 1],
    /// The work memory of one thread.
    pub(super) bytes: usize,
    pub(super) threads: usize,
}

impl Blocking {
    /// If `roomiest`, the bytes are enough for any smaller sizes too. Fails if they overflow.
    pub(super) fn new(cpu: &Cpu, args: &AttentionArgs<'_>, roomiest: bool) -> Result<Blocking> {
        let plan = Blocking::checked(cpu, args, roomiest);
        let Some(plan) = plan.filter(|plan| plan.bytes.checked_mul(plan.threads).is_some()) else {
            let (q, v) = (args.q.shape(), args.v.shape());
            bail!(Overflow, "attention: q {q:?} and v {v:?} need more bytes than can be addressed");
        };
        Ok(plan)
    }

    fn checked(cpu: &Cpu, args: &AttentionArgs<'_>, roomiest: bool) -> Option<Blocking> {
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
        Some(Blocking {
            isa,
            real,
            queries,
            keys,
            d,
            dv,
            block,
            score_pitch,
            starts,
            bytes,
            threads,
        })
    }
}
