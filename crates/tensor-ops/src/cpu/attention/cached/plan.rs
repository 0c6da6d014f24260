//! The sizes of attention over a cache, and the layout of its work memory.

use tensor_core::{Cpu, Result, bail};
use tensor_simd::MAX_LANES;

use crate::backend::AttentionArgs;

/// The keys of a chunk. Changing it changes the bits of results.
pub(super) const CHUNK: usize = 128;
/// The distance between the rows of a chunk's transposed keys, which spreads a column over the cache's sets.
pub(super) const KEY_PITCH: usize = CHUNK + MAX_LANES;
/// The rows that are multiplied at once.
pub(super) const TILE: usize = 6;
/// The most rows in a task. Each task transposes the keys again, so more is faster.
pub(super) const MOST_ROWS: usize = 96;
/// The most rows, over all heads, whose chunks threads share out.
const MOST_SPLIT_ROWS: usize = 64;

/// The parts of a thread's work memory. All but the last two hold the type that is computed in.
///
/// A *share* of a row is the weighted sum of some values, padded to whole vectors. After that come the score that has
/// weight one, and the sum of the weights.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// `[MOST_ROWS, d]`: the scaled queries.
    Queries,
    /// `MOST_ROWS` shares: those of all the chunks so far.
    Totals,
    /// `TILE` shares: those of one chunk.
    Shares,
    /// `[TILE, CHUNK]`: the scores, then the weights.
    Scores,
    /// `[d, KEY_PITCH]`: the chunk's keys, transposed.
    Transposed,
    /// `[CHUNK, d]` and `[CHUNK, dv]`, padded: the keys and the values, if vectors cannot read them where they lie.
    Keys,
    Values,
}

pub(super) struct Plan {
    pub d: usize,
    pub dv: usize,
    /// Where a share's two numbers are, and the distance between shares.
    pub padded_dv: usize,
    pub share_pitch: usize,
    starts: [usize; Part::Values as usize + 1],
    /// The work memory of one thread, and that of the shares that threads make for each other.
    pub bytes: usize,
    pub shared_bytes: usize,
}

impl Plan {
    /// Its bytes are enough for any smaller sizes too. Fails if they overflow.
    pub fn new(cpu: &Cpu, args: &AttentionArgs<'_>) -> Result<Plan> {
        let Some(plan) = Plan::checked(cpu, args) else {
            let (q, v) = (args.q.shape(), args.v.shape());
            bail!(Overflow, "attention: q {q:?} and v {v:?} need more bytes than can be addressed");
        };
        Ok(plan)
    }

    fn checked(cpu: &Cpu, args: &AttentionArgs<'_>) -> Option<Plan> {
        let (d, most, dv) = (args.q.shape()[4], args.v.shape()[3], args.v.shape()[4]);
        let (stored, real) = (args.k.dtype().size(), args.k.dtype().size().max(size_of::<f32>()));
        let [padded_d, padded_dv] = [d, dv].map(|x| x.next_multiple_of(MAX_LANES));
        let share_pitch = padded_dv + MAX_LANES;
        let parts = [
            (d, MOST_ROWS * real),
            (share_pitch, MOST_ROWS * real),
            (share_pitch, TILE * real),
            (CHUNK, TILE * real),
            (padded_d, KEY_PITCH * real),
            (padded_d, CHUNK * stored),
            (padded_dv, CHUNK * stored),
        ];
        let (mut starts, mut bytes) = ([0; _], 0usize);
        for (start, (count, each)) in starts.iter_mut().zip(parts) {
            *start = bytes;
            bytes = bytes.checked_add(count.checked_mul(each)?.checked_next_multiple_of(128)?)?;
        }
        let rows = args.out.shape()[..4].iter().product::<usize>().min(MOST_SPLIT_ROWS);
        let shares =
            if cpu.threads() > 1 && most > CHUNK { rows * most.div_ceil(CHUNK) } else { 0 };
        let shared_bytes = shares.checked_mul(share_pitch * real)?;
        bytes.checked_mul(cpu.threads())?.checked_add(shared_bytes)?;
        Some(Plan { d, dv, padded_dv, share_pitch, starts, bytes, shared_bytes })
    }

    /// Whether there is room for the shares of this many rows, over all heads.
    pub fn can_split(&self, rows: usize) -> bool {
        rows <= MOST_SPLIT_ROWS
    }

    #[inline(always)]
    pub fn part<T>(&self, memory: *mut u8, part: Part) -> *mut T {
        memory.wrapping_add(self.starts[part as usize]).cast()
    }
}
