//! Multiplying quantised rows by one panel.
//!
//! The products of a group are summed as integers, which is exact. Each such sum is then scaled and added to a sum
//! in f32, in the order of `k`, and a chunk's offsets are added after its groups. So the tile that a row is in has no
//! effect on its bits.

use std::mem::MaybeUninit;

use tensor_simd::{ByteDot, Simd, Vector, VectorF32, VectorU32, prefetch};

use super::activations::Activations;
use super::chunk::{Factors, step};
use crate::panels::{CHUNK, GROUPS, LINE, PANEL, Panels, STEPS};

/// How many bytes ahead of the weights in use the next ones are asked for.
const AHEAD: usize = 2048;
/// No vector has fewer than four lanes.
const MOST_VECTORS: usize = PANEL / 4;

type Floats<D> = <<D as ByteDot>::Simd as Simd>::F32;
type Words<D> = <<D as ByteDot>::Simd as Simd>::U32;

/// The rows of a product, and the neighbouring panels that they are multiplied by.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub panels: Panels,
    /// The first panel, and how many there are.
    pub weights: *const u8,
    pub count: usize,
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
    /// The weights to ask for meanwhile, if any.
    ahead: Option<*const u8>,
    activations: *const Activations,
    sums: *mut f32,
    /// The distance between rows of the sums.
    pitch: usize,
}

/// A chunk's integers, with a byte for each, or for each half of one.
#[repr(align(64))]
struct Unpacked(MaybeUninit<[u8; GROUPS * 2 * STEPS * LINE]>);

/// The rows of the tallest tile, whose integer sums take eight registers on x86.
const fn tallest<D: ByteDot>() -> usize {
    if Floats::<D>::LANES == PANEL { 8 } else { 4 }
}

/// Adds the products to the strip's sums.
///
/// # Safety
/// The weights are that many written panels, whose integers have `BITS` bits. The activations were quantised for
/// `D`, this format and this many rows. The sums are written, and are this thread's own.
pub(super) unsafe fn multiply<D: ByteDot, const BITS: usize>(strip: &Strip) {
    let Strip { panels, mut weights, count, activations, rows, sums } = *strip;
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
                    let groups = panels.groups_from(chunk * CHUNK);
                    factors.read::<D::Simd>(format, weights, groups);
                    if format.has_offsets() {
                        centre(&mut factors, format.middle() as f32);
                    }
                    let tile = Tile {
                        integers: weights.add(groups * scale_bytes),
                        groups,
                        factors: &factors,
                        has_offsets: format.has_offsets(),
                        ahead: Some(weights.wrapping_add(AHEAD)),
                        activations: activations.add(chunk * rows * GROUPS),
                        sums: sums.add(panel * PANEL),
                        pitch: count * PANEL,
                    };
                    if (BITS < 8 || D::NARROW) && rows > tallest::<D>() {
                        let integers = unpack::<D, BITS>(tile.integers, groups, &mut unpacked);
                        all_rows::<D, BITS, true>(Tile { integers, ..tile }, rows);
                    } else {
                        all_rows::<D, BITS, false>(tile, rows);
                    }
                    weights = tile.integers.add(groups * BITS * LINE);
                }
            }
        },
    )
}

/// Makes the offsets those of integers that have the middle of their range taken off, as the sums do.
#[inline(always)]
fn centre(factors: &mut Factors, middle: f32) {
    let scales = factors.scales.as_flattened();
    for (offset, scale) in factors.offsets.as_flattened_mut().iter_mut().zip(scales) {
        *offset += middle * scale;
    }
}

/// The lines that a step takes once it is unpacked. A narrow set multiplies by 8 bits as two halves of 4.
const fn halves<D: ByteDot>(bits: usize) -> usize {
    if D::NARROW && bits == 8 { 2 } else { 1 }
}

/// One step of a group as `D` multiplies by it: its high and low halves, or else the whole of it twice.
///
/// # Safety
/// As for [`step`].
#[inline(always)]
unsafe fn multipliers<D: ByteDot>(bits: usize, first: *const u8, index: usize) -> [Words<D>; 2] {
    // SAFETY: `step` asks what this function does.
    let (whole, int) = (unsafe { step::<D::Simd>(bits, first, index) }, Words::<D>::splat);
    match bits {
        8 if D::NARROW => [whole.shr(4) & int(0x0f0f_0f0f), whole & int(0x0f0f_0f0f)],
        8 if D::SIGNED => [whole ^ int(0x8080_8080); 2],
        _ => [whole; 2],
    }
}

/// Works out a chunk's multipliers once, for all the tiles that will read them.
///
/// # Safety
/// `chunk` has this many groups of integers with `BITS` bits.
#[inline(always)]
unsafe fn unpack<D: ByteDot, const BITS: usize>(
    chunk: *const u8,
    groups: usize,
    to: &mut Unpacked,
) -> *const u8 {
    let (to, halves) = (to.0.as_mut_ptr().cast::<u8>(), halves::<D>(BITS));
    for group in 0..groups {
        for vector in 0..PANEL / Words::<D>::LANES {
            for index in 0..STEPS {
                // SAFETY: the vector is within a line of the group, and there is room for a whole chunk.
                unsafe {
                    let at = 4 * vector * Words::<D>::LANES;
                    let both = multipliers::<D>(BITS, chunk.add(group * BITS * LINE + at), index);
                    for (half, words) in both[..halves].iter().enumerate() {
                        words.store(
                            to.add(((group * STEPS + index) * halves + half) * LINE + at).cast(),
                        );
                    }
                }
            }
        }
    }
    to
}

/// # Safety
/// The tile's integers have `BITS` bits and may be `UNPACKED`, and it has the activations and sums of `rows` rows.
#[inline(always)]
unsafe fn all_rows<D: ByteDot, const BITS: usize, const UNPACKED: bool>(
    mut tile: Tile<'_>,
    mut rows: usize,
) {
    while rows > 0 {
        // SAFETY: no tile is taller than the rows that are left.
        unsafe {
            let height = match rows {
                8.. if tallest::<D>() == 8 => add::<D, BITS, UNPACKED, 8>(&tile),
                4.. => add::<D, BITS, UNPACKED, 4>(&tile),
                2.. => add::<D, BITS, UNPACKED, 2>(&tile),
                _ => add::<D, BITS, UNPACKED, 1>(&tile),
            };
            tile.activations = tile.activations.add(height * GROUPS);
            (tile.sums, tile.ahead, rows) =
                (tile.sums.wrapping_add(height * tile.pitch), None, rows - height);
        }
    }
}

/// Adds a chunk's products to the sums of `ROWS` rows, and gives that number.
///
/// # Safety
/// As for [`all_rows`].
#[inline(always)]
unsafe fn add<D: ByteDot, const BITS: usize, const UNPACKED: bool, const ROWS: usize>(
    tile: &Tile<'_>,
) -> usize {
    let lanes = Floats::<D>::LANES;
    // A narrow set needs two registers for each sum of bytes.
    let vectors = if halves::<D>(BITS) == 2 && ROWS > 2 { 1 } else { PANEL / lanes };
    // SAFETY: each vector is within the panel's columns, each row is one of the tile's, and each group the chunk's.
    unsafe {
        for pass in 0..PANEL / lanes / vectors {
            let first = pass * vectors * lanes;
            let mut sums = [[Floats::<D>::zero(); MOST_VECTORS]; ROWS];
            for (r, sums) in sums.iter_mut().enumerate() {
                for (v, sum) in sums[..vectors].iter_mut().enumerate() {
                    *sum = Vector::load(tile.sums.add(r * tile.pitch + first + v * lanes));
                }
            }
            for group in 0..tile.groups {
                if let (0, Some(ahead)) = (pass, tile.ahead) {
                    // One more line for each group covers the scales.
                    for line in 0..BITS + 1 {
                        prefetch(ahead.wrapping_add((group * (BITS + 1) + line) * LINE));
                    }
                }
                add_group::<D, BITS, UNPACKED, ROWS>(tile, group, [first, vectors], &mut sums);
            }
            for group in 0..if tile.has_offsets { tile.groups } else { 0 } {
                let offsets = tile.factors.offsets.as_ptr().add(group).cast::<f32>().add(first);
                for (r, sums) in sums.iter_mut().enumerate() {
                    let total =
                        Floats::<D>::splat((*tile.activations.add(r * GROUPS + group)).total);
                    for (v, sum) in sums[..vectors].iter_mut().enumerate() {
                        *sum = total.mul_add(Vector::load(offsets.add(v * lanes)), *sum);
                    }
                }
            }
            for (r, sums) in sums.iter().enumerate() {
                for (v, sum) in sums[..vectors].iter().enumerate() {
                    sum.store(tile.sums.add(r * tile.pitch + first + v * lanes));
                }
            }
        }
    }
    ROWS
}

/// Adds one group's products to the sums of this many `vectors` of columns, from `first` on.
///
/// A narrow lane sums 16 products of a byte and up to 5 bits, or 8 products with 6 bits. With the middle taken off,
/// that is at most 32,512.
///
/// # Safety
/// As for [`all_rows`]. The group is the chunk's, and the columns are the panel's.
#[inline(always)]
unsafe fn add_group<D: ByteDot, const BITS: usize, const UNPACKED: bool, const ROWS: usize>(
    tile: &Tile<'_>,
    group: usize,
    [first, vectors]: [usize; 2],
    sums: &mut [[Floats<D>; MOST_VECTORS]; ROWS],
) {
    let (lanes, int, in_halves) = (Floats::<D>::LANES, Words::<D>::splat, halves::<D>(BITS) == 2);
    let parts = if BITS == 6 { 2 } else { 1 };
    let lines = if UNPACKED { STEPS * halves::<D>(BITS) } else { BITS };
    // SAFETY: the group has these lines, each row has its activations, and the factors have its scales.
    unsafe {
        let integers = tile.integers.add(group * lines * LINE + 4 * first);
        let activations = tile.activations.add(group);
        for part in 0..parts {
            let (mut high, mut low) =
                ([[int(0); MOST_VECTORS]; ROWS], [[int(0); MOST_VECTORS]; ROWS]);
            for (r, high) in high.iter_mut().enumerate() {
                *high = [int((*activations.add(r * GROUPS)).starts[part]); MOST_VECTORS];
            }
            for index in part * STEPS / parts..(part + 1) * STEPS / parts {
                let mut weights = [[int(0); 2]; MOST_VECTORS];
                for (v, weights) in weights[..vectors].iter_mut().enumerate() {
                    let first = integers.add(4 * v * lanes);
                    *weights = if UNPACKED {
                        let high = first.add(index * lines / STEPS * LINE);
                        let low = high.add((lines / STEPS - 1) * LINE);
                        [Words::<D>::load(high.cast()), Words::<D>::load(low.cast())]
                    } else {
                        multipliers::<D>(BITS, first, index)
                    };
                }
                for r in 0..ROWS {
                    let values = int(activations.add(r * GROUPS).cast::<u32>().add(index).read());
                    for v in 0..vectors {
                        high[r][v] = D::add_products(high[r][v], weights[v][0], values);
                        if in_halves {
                            low[r][v] = D::add_products(low[r][v], weights[v][1], values);
                        }
                    }
                }
            }
            let scales =
                tile.factors.scales.as_ptr().add(group * parts + part).cast::<f32>().add(first);
            for r in 0..ROWS {
                let scale = Floats::<D>::splat((*activations.add(r * GROUPS)).scale);
                for v in 0..vectors {
                    let total = match in_halves {
                        true => D::total(high[r][v], 16) + D::total(low[r][v], 1),
                        false => D::total(high[r][v], 1),
                    };
                    let factor = scale * Vector::load(scales.add(v * lanes));
                    sums[r][v] = Floats::<D>::from_i32(total).mul_add(factor, sums[r][v]);
                }
            }
        }
    }
}
