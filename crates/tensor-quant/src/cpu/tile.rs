//! Multiplying quantised rows by a strip of panels.
//!
//! The products of a block are summed as integers, which is exact. Each such sum is then scaled and added to a sum
//! in f32, in the order of `k`, and a chunk's offsets are added after its blocks. So the tile that a row is in has no
//! effect on its bits. A kernel is `LONG` if a block is a whole chunk, whose groups have integers for scales.

use std::mem::MaybeUninit;

use tensor_simd::{ByteDot, Simd, Vector, VectorF32, VectorU32, prefetch};

use super::activations::{Activations, records};
use super::ahead::{Ahead, STREAMS};
use super::chunk::Factors;
use super::group::{self, Grid, MOST_VECTORS, Unpacked, Words, in_pairs, unpacked_lines};
use crate::panels::{CHUNK, GROUPS, LINE, PANEL, Panels, STEPS};

type Floats<D> = <<D as ByteDot>::Simd as Simd>::F32;

/// The rows of a product, and the neighbouring panels that they are multiplied by.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub panels: Panels,
    /// The first panel, and how many there are.
    pub weights: *const u8,
    pub count: usize,
    pub ahead: Ahead,
    pub activations: *const Activations,
    pub rows: usize,
    /// The f32 sums, with a row of whole panels for each row.
    pub sums: *mut f32,
}

/// Some rows and one chunk. The pointers are to the first of those rows.
#[derive(Clone, Copy)]
struct Tile<'a> {
    integers: *const u8,
    groups: usize,
    factors: &'a Factors,
    has_offsets: bool,
    /// The start of the chunk, if this tile asks for the weights ahead of it.
    start: Option<*const u8>,
    ahead: Ahead,
    activations: *const Activations,
    sums: *mut f32,
    /// The distance between rows of the sums.
    pitch: usize,
}

/// The rows of the tallest tile, whose integer sums take eight registers on x86.
const fn tallest<D: ByteDot>() -> usize {
    if Floats::<D>::LANES == PANEL { 8 } else { 4 }
}

/// Adds the products to the strip's sums.
///
/// # Safety
/// The weights are that many written panels, whose integers have `BITS` bits and whose blocks may be `LONG`. The
/// activations were quantised for `D`, this format and this many rows. The sums are written, and are this thread's own.
pub(super) unsafe fn multiply<D: ByteDot, const BITS: usize, const LONG: bool>(strip: &Strip) {
    let Strip { panels, mut weights, count, ahead, activations, rows, sums } = *strip;
    D::vectorize(
        #[inline(always)]
        // SAFETY: the loops walk the panels' chunks in their order in memory. The activations have whole chunks.
        move || unsafe {
            let (format, mut factors) = (panels.format, Factors::ZERO);
            let mut unpacked = Unpacked(MaybeUninit::uninit());
            // A chunk's scales take the same bytes for each of its groups.
            let scale_bytes = panels.scale_bytes(GROUPS) / GROUPS;
            for panel in 0..count {
                for chunk in 0..panels.k.div_ceil(CHUNK) {
                    let groups = if LONG { GROUPS } else { panels.groups_from(chunk * CHUNK) };
                    if LONG {
                        factors.read_long::<D::Simd>(BITS == 6, D::NARROW, weights);
                    } else if BITS < 8 && format.has_offsets() {
                        factors.read_short::<D::Simd>(true, weights, groups);
                        factors.centre(format);
                    } else {
                        factors.read_short::<D::Simd>(false, weights, groups);
                    }
                    let tile = Tile {
                        integers: weights.add(groups * scale_bytes),
                        groups,
                        factors: &factors,
                        has_offsets: if LONG { BITS != 6 } else { format.has_offsets() },
                        start: Some(weights),
                        ahead,
                        activations: activations.add(chunk * rows * GROUPS * records::<D>(BITS)),
                        sums: sums.add(panel * PANEL),
                        pitch: count * PANEL,
                    };
                    if (BITS < 8 || in_pairs::<D>(BITS)) && rows > tallest::<D>() {
                        group::unpack::<D, BITS>(tile.integers, groups, &mut unpacked);
                        all_rows::<D, BITS, LONG, true>(
                            Tile { integers: unpacked.0.as_ptr().cast(), ..tile },
                            rows,
                        );
                    } else {
                        all_rows::<D, BITS, LONG, false>(tile, rows);
                    }
                    weights = tile.integers.add(groups * BITS * LINE);
                }
            }
        },
    )
}

/// # Safety
/// The tile's integers are as the parameters say, and it has the activations and the sums of `rows` rows.
#[inline(always)]
unsafe fn all_rows<D: ByteDot, const BITS: usize, const LONG: bool, const UNPACKED: bool>(
    mut tile: Tile<'_>,
    mut rows: usize,
) {
    while rows > 0 {
        // SAFETY: no tile is taller than the rows that are left.
        unsafe {
            let height = match rows {
                8.. if tallest::<D>() == 8 => add::<D, BITS, LONG, UNPACKED, 8>(&tile),
                4.. => add::<D, BITS, LONG, UNPACKED, 4>(&tile),
                2.. => add::<D, BITS, LONG, UNPACKED, 2>(&tile),
                _ => add::<D, BITS, LONG, UNPACKED, 1>(&tile),
            };
            tile.activations = tile.activations.add(height * GROUPS * records::<D>(BITS));
            (tile.sums, tile.start, rows) =
                (tile.sums.wrapping_add(height * tile.pitch), None, rows - height);
        }
    }
}

/// Adds a chunk's products to the sums of `ROWS` rows, and gives that number.
///
/// # Safety
/// As for [`all_rows`].
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "a row and a vector index several grids")]
unsafe fn add<
    D: ByteDot,
    const BITS: usize,
    const LONG: bool,
    const UNPACKED: bool,
    const ROWS: usize,
>(
    tile: &Tile<'_>,
) -> usize {
    let (lanes, vectors, int) = (Floats::<D>::LANES, PANEL / Floats::<D>::LANES, Words::<D>::splat);
    let (factors, lines) = (tile.factors, if UNPACKED { unpacked_lines::<D>(BITS) } else { BITS });
    // A long block has its offsets apart from its middle, so with 5 bits a narrow set holds only half a group.
    let parts = if BITS == 6 || LONG && BITS == 5 && D::NARROW { 2 } else { 1 };
    // SAFETY: each vector is within the panel's columns, each row is one of the tile's, and each group the chunk's.
    unsafe {
        let row = |r: usize, group: usize| {
            &*tile.activations.add((r * GROUPS + group) * records::<D>(BITS))
        };
        let place = |r: usize, v: usize| tile.sums.add(r * tile.pitch + v * lanes);
        let scales = |index: usize, v: usize| {
            factors.scales.as_ptr().add(index).cast::<u32>().add(v * lanes)
        };
        let mut totals: Grid<Words<D>, ROWS> = [[int(0); MOST_VECTORS]; ROWS];
        let mut floats = [[Floats::<D>::zero(); MOST_VECTORS]; ROWS];
        for r in 0..if LONG { 0 } else { ROWS } {
            for v in 0..vectors {
                floats[r][v] = Vector::load(place(r, v));
            }
        }
        for group in 0..tile.groups {
            if UNPACKED {
                // The next tile's activations follow these.
                let bytes = ROWS * records::<D>(BITS) * size_of::<Activations>();
                for line in 0..bytes / LINE {
                    prefetch(
                        tile.activations.wrapping_byte_add((GROUPS + group) * bytes + line * LINE),
                    );
                }
            }
            if let Some(start) = tile.start {
                // One more line for each group covers the scales.
                for quad in 0..(BITS + 1).div_ceil(STREAMS) {
                    tile.ahead
                        .ask(start.wrapping_add((group * (BITS + 1) + quad * STREAMS) * LINE));
                }
            }
            let (integers, activations) = (
                tile.integers.add(group * lines * LINE),
                tile.activations.add(group * records::<D>(BITS)),
            );
            for part in 0..parts {
                let mut sums = [[int(0); MOST_VECTORS]; ROWS];
                if in_pairs::<D>(BITS) {
                    sums = group::sum_pairs::<D, UNPACKED, ROWS>(integers, activations);
                } else {
                    for r in 0..if LONG && BITS != 6 { 0 } else { ROWS } {
                        sums[r] = [int(row(r, group).starts[part]); MOST_VECTORS];
                    }
                    let steps = [part * STEPS / parts, STEPS / parts];
                    group::add_bytes::<D, BITS, UNPACKED, ROWS>(
                        integers,
                        activations,
                        steps,
                        &mut sums,
                    );
                }
                for r in 0..ROWS {
                    for v in 0..vectors {
                        let scale = Words::<D>::load(scales(
                            if BITS == 6 { 2 * group + part } else { group },
                            v,
                        ));
                        if LONG {
                            totals[r][v] = totals[r][v] + D::scaled(sums[r][v], scale);
                            continue;
                        }
                        let sum =
                            if in_pairs::<D>(BITS) { sums[r][v] } else { D::total(sums[r][v]) };
                        let factor =
                            Floats::<D>::from_bits(scale) * Vector::splat(row(r, group).scale);
                        floats[r][v] = Floats::<D>::from_i32(sum).mul_add(factor, floats[r][v]);
                    }
                }
            }
        }
        for r in 0..if LONG { ROWS } else { 0 } {
            for v in 0..vectors {
                let factor = Floats::<D>::load(factors.of_scales.as_ptr().add(v * lanes))
                    * Vector::splat(row(r, 0).scale);
                floats[r][v] =
                    Floats::<D>::from_i32(totals[r][v]).mul_add(factor, Vector::load(place(r, v)));
            }
        }
        for group in 0..if tile.has_offsets { tile.groups } else { 0 } {
            let offsets = factors.offsets.as_ptr().add(group).cast::<f32>();
            for r in 0..ROWS {
                for v in 0..vectors {
                    let total = Floats::<D>::splat(row(r, group).total);
                    floats[r][v] =
                        total.mul_add(Vector::load(offsets.add(v * lanes)), floats[r][v]);
                }
            }
        }
        for r in 0..ROWS {
            for v in 0..vectors {
                floats[r][v].store(place(r, v));
            }
        }
    }
    ROWS
}
