//! Choosing how the teams pass over rows that are rescaled by what is found in them.

use tensor_core::DType;
use tensor_cuda::__private::{Axes, Grid, Param};
use tensor_cuda::Cuda;

use super::chunk::{Chunks, Cut, Strip, has_vectors, lanes};
use super::team::{MOST_THREADS, Teams, WARP, side_by_side};
use crate::backend::{AxisArgs, starts};

/// The threads in a block of the long form, and the shared memory that keeps their four chunks of one tile.
const LONG_THREADS: usize = 768;
const TILE_BYTES: usize = LONG_THREADS * 4 * 16;
/// The most shared memory that a kernel takes for its reductions.
const REDUCING_BYTES: usize = 24 << 10;
/// The least that the card reads from memory.
const SECTOR_BYTES: usize = 32;

/// The kernels of one op. `tiles.cuh` explains them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Packed,
    Strided,
    Long,
}

impl Form {
    /// The forms that rows of up to `len` can take, with any strides.
    pub(super) fn up_to(dtype: DType, len: usize) -> &'static [Form] {
        let always_held =
            len <= MOST_THREADS / least_spacing(dtype) * held_chunks(dtype) * lanes(dtype);
        &[Form::Packed, Form::Strided, Form::Long][..if always_held { 2 } else { 3 }]
    }
}

/// The chunks that a thread holds in registers.
fn held_chunks(dtype: DType) -> usize {
    if dtype == DType::F32 { 8 } else { 4 }
}

/// The side by side rows that fill a sector.
fn least_spacing(dtype: DType) -> usize {
    SECTOR_BYTES / dtype.size()
}

/// The threads that share a row, and the distance between them in the block.
#[derive(Debug, PartialEq)]
struct Team {
    size: usize,
    spacing: usize,
}

impl Team {
    /// The team whose registers hold a row of `len`, where `neighbours` rows lie side by side. It may exceed a block.
    fn holding(dtype: DType, len: usize, neighbours: usize) -> Team {
        let chunks = len.div_ceil(lanes(dtype));
        let size = chunks.div_ceil(held_chunks(dtype));
        if neighbours == 1 {
            // A few threads for a short row make each store cover whole sectors.
            let least = chunks.div_ceil(2).min(4).max(chunks.min(2));
            return Team { size: size.max(least), spacing: 1 };
        }
        let mut spacing = neighbours.min(WARP).next_power_of_two();
        while spacing > least_spacing(dtype) && size * spacing > MOST_THREADS / 4 {
            spacing /= 2;
        }
        Team { size, spacing }
    }
}

/// Mirrors the struct of this name in `tiles.cuh`.
#[repr(C)]
pub(super) struct Rows {
    x: Strip,
    out: Strip,
    cut: Cut,
    teams: Teams,
    kept: usize,
    starts: Axes<2>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Rows {}

/// One launch of an op over rows.
pub(super) struct Tiling {
    pub rows: Rows,
    pub chunks: Chunks,
    pub form: Form,
    pub grid: Grid,
}

impl Tiling {
    /// A packed row's team depends on its length alone, so its bits do not depend on how many rows there are.
    pub(super) fn new(cuda: &Cuda, args: &AxisArgs<'_>) -> Tiling {
        let (AxisArgs { x, axis, out }, starts) = (*args, starts([args.x, args.out], args.axis));
        let (dtype, len, axes) = (x.dtype(), x.shape()[axis], starts.axes());
        let steps = [x, out].map(|view| view.strides()[axis]);
        let in_vectors = |operand: usize| {
            has_vectors(dtype, steps[operand], axes.iter().map(|(size, of)| (*size, of[operand])))
        };
        let vectors = len.is_multiple_of(lanes(dtype)) && in_vectors(0) && in_vectors(1);
        let chunks = Chunks::new(dtype, len, vectors);
        let (x, out) = (chunks.strip(x, steps[0]), chunks.strip(out, steps[1]));

        let (neighbours, [across, _]) = axes[0];
        let neighbours = if side_by_side((neighbours, across), steps[0]) { neighbours } else { 1 };
        let Team { mut size, spacing } = Team::holding(dtype, len, neighbours);
        let form = match size * spacing > MOST_THREADS {
            true => Form::Long,
            false if x.is_aligned() && out.is_aligned() && axes.len() == 1 => Form::Packed,
            false => Form::Strided,
        };
        let mut kept = 0;
        if form == Form::Long {
            size = LONG_THREADS / spacing;
            kept =
                cuda.properties().shared_memory_bytes.saturating_sub(REDUCING_BYTES) / TILE_BYTES;
        }
        let teams = Teams::new(starts.count(), size, spacing);
        let grid = Grid { shared_bytes: kept * TILE_BYTES, ..teams.grid(1) };
        let rows = Rows { x, out, cut: chunks.cut, teams, kept, starts: Axes::of(&starts) };
        Tiling { rows, chunks, form, grid }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn team(len: usize, neighbours: usize) -> (usize, usize) {
        let Team { size, spacing } = Team::holding(DType::F32, len, neighbours);
        (size, spacing)
    }

    #[test]
    fn a_packed_row_gets_a_thread_a_warp_or_a_block_by_its_length() {
        let sizes = [3, 40, 1024, 32_768].map(|len| team(len, 1));
        assert_eq!(sizes, [1, 4, 32, 1024].map(|size| (size, 1)));
    }

    #[test]
    fn rows_that_lie_side_by_side_go_to_neighbouring_threads() {
        assert_eq!(team(200, 1 << 20), (7, 32));
        assert_eq!(team(4096, 100), (128, 8));
        assert_eq!(team(4096, 3), (128, 4));
        assert_eq!(team(2, 1 << 20), (1, 32));
    }

    #[test]
    fn the_long_form_is_prepared_for_just_the_lengths_that_can_take_it() {
        for dtype in [DType::F32, DType::F64, DType::F16] {
            for len in 1..9000 {
                let teams =
                    [1, 2, 5, 16, 100].map(|neighbours| Team::holding(dtype, len, neighbours));
                let is_long = teams.iter().any(|team| team.size * team.spacing > MOST_THREADS);
                assert_eq!(Form::up_to(dtype, len).contains(&Form::Long), is_long, "{dtype} {len}");
            }
        }
    }
}
