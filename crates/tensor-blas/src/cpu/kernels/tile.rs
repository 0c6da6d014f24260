//! The register tile: a few rows of `a` times a panel of `b`.

use tensor_simd::{Lanes, Real, Simd, Vector, opaque, prefetch, prefetch_l2};

use super::ahead::PERIOD;
use super::arguments::Tile;
use super::lanes::Wide;

/// The type that sums are kept in.
type Sum<F> = <<F as Feed>::Stored as Lanes>::Real;

/// A tile only reads its panel.
pub const READING: u8 = 0;
/// As a tile reads each row of its panel, it asks for the row that is [`Tile::b_panel`] further on.
pub const FETCHING: u8 = 1;
/// A tile fetches, and also writes its panel to [`Tile::copy`].
pub const COPYING: u8 = 2;

/// What a panel holds, and how it is multiplied.
pub trait Feed {
    type Stored: Lanes;

    /// Whether the panel may be `b` itself in the sums' type, and so may end part way through a vector.
    const MAY_BE_RAGGED: bool = false;

    /// Calls `f` with the instructions that `multiply_add` needs.
    unsafe fn enter<S: Simd>(f: impl FnOnce());

    unsafe fn multiply_add<S: Simd>(
        a: Wide<Self::Stored, S>,
        b: Wide<Self::Stored, S>,
        sum: Wide<Self::Stored, S>,
    ) -> Wide<Self::Stored, S>;
}

impl<T: Lanes> Feed for T {
    type Stored = T;

    const MAY_BE_RAGGED: bool = size_of::<T>() == size_of::<T::Real>();

    #[inline(always)]
    unsafe fn enter<S: Simd>(f: impl FnOnce()) {
        S::vectorize(f);
    }

    #[inline(always)]
    unsafe fn multiply_add<S: Simd>(a: Wide<T, S>, b: Wide<T, S>, sum: Wide<T, S>) -> Wide<T, S> {
        a.mul_add(b, sum)
    }
}

/// Whether a tile on one panel reads only the `last` lanes of its last vector. That is free
/// with AVX-512's mask registers, and lets the tile read a panel of any width where it lies.
pub const fn masks<S: Simd, F: Feed>() -> bool {
    size_of::<S::F32>() == 64 && F::MAY_BE_RAGGED
}

/// The most sums of a tile that does so with AVX2, where the mask takes a register and a little time.
pub const MASKING_SUMS: usize = 10;

/// Whether such tiles [mask](masks) too.
pub const fn small_tiles_mask<S: Simd, F: Feed>() -> bool {
    size_of::<S::F32>() == 32 && F::MAY_BE_RAGGED
}

/// A tile of `R` rows and `V` vectors, of which each panel has `P`.
///
/// # Safety
/// The contract of [`Tile`].
pub unsafe fn tile<
    S: Simd,
    F: Feed,
    const R: usize,
    const V: usize,
    const P: usize,
    const MODE: u8,
>(
    tile: &mut Tile,
) {
    // With 12 sums or fewer, the loop's own instructions are a share worth saving. A loop for the
    // remainder would make the compiler spill the sums, so other depths have a kernel of their own.
    // With AVX2, only that one masks.

    // SAFETY: both arms do what `Tile` allows, and the first steps by four only where that divides
    // the depth.
    unsafe {
        if const {
            R * V >= 8
                && R * V <= 12
                && V <= P + 1
                && size_of::<S::F32>() > 16
                && size_of::<F::Stored>() > 2
        } && tile.depth.is_multiple_of(4)
            && (const { masks::<S, F>() || R * V > MASKING_SUMS }
                || tile.last == Wide::<F::Stored, S>::LANES)
        {
            repeats::<S, F, R, V, P, MODE, true>(tile);
        } else {
            repeats::<S, F, R, V, P, MODE, false>(tile);
        }
    }
}

#[inline(always)]
unsafe fn repeats<
    S: Simd,
    F: Feed,
    const R: usize,
    const V: usize,
    const P: usize,
    const MODE: u8,
    const BY_FOUR: bool,
>(
    tile: &mut Tile,
) {
    // SAFETY: the table holds this kernel only for a processor that has what `enter` enables. `Tile`
    // requires valid operands at each repeat, and `advance` stops after the last.
    unsafe {
        F::enter::<S>(
            #[inline(always)]
            move || {
                loop {
                    let sums = sum::<S, F, R, V, P, MODE, BY_FOUR>(tile);
                    if const { MODE == READING && V <= P + 1 && F::MAY_BE_RAGGED }
                        && !tile.clamp.is_null()
                    {
                        store_clamped(sums, tile);
                    } else {
                        store(sums, tile);
                    }
                    if !tile.advance() {
                        break;
                    }
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn sum<
    S: Simd,
    F: Feed,
    const R: usize,
    const V: usize,
    const P: usize,
    const MODE: u8,
    const BY_FOUR: bool,
>(
    tile: &mut Tile,
) -> [[Wide<F::Stored, S>; V]; R] {
    let lanes = Wide::<F::Stored, S>::LANES;
    if tile.fetch_c {
        let row_bytes = V * size_of::<Wide<F::Stored, S>>();
        for row in 0..R {
            let c = tile.c.wrapping_offset(tile.c_step.wrapping_mul(row as isize));
            for line in 0..row_bytes.div_ceil(64) {
                prefetch(c.wrapping_add(64 * line));
            }
            prefetch(c.wrapping_add(row_bytes - 1));
        }
    }
    let mut sums = [[Wide::<F::Stored, S>::zero(); V]; R];
    let (b_step, b_panel, last) = (tile.b_step, tile.b_panel, tile.last);
    let mut rows = [tile.a.cast::<Sum<F>>(); R];
    for row in 1..R {
        rows[row] = rows[row - 1].wrapping_byte_offset(tile.a_step);
    }
    let (mut at, mut b, mut copy) = (0, tile.b, tile.copy.cast::<Sum<F>>());
    macro_rules! steps {
        ($($ahead:literal)+) => {{$(
            let mut from_a = [Wide::<F::Stored, S>::zero(); R];
            let mut from_b = [Wide::<F::Stored, S>::zero(); V];
            // Whichever operand has fewer vectors is loaded first and stays in registers.
            for outer in 0..R.max(V) {
                for inner in 0..R.min(V) {
                    let (row, v) = if V <= R { (outer, inner) } else { (inner, outer) };
                    // SAFETY: the loops make `depth` steps, and `Tile` requires that many rows of `b`,
                    // and columns in each of the `R` rows of `a`.
                    unsafe {
                        if row == 0 {
                            let panel = b.offset((v / P) as isize * b_panel).cast::<F::Stored>();
                            from_b[v] = match const { masks::<S, F>() || small_tiles_mask::<S, F>() && R * V <= MASKING_SUMS && !BY_FOUR } && v + 1 == V && V == P {
                                true => F::Stored::load_n::<S>(panel.add(v * lanes), last),
                                false => F::Stored::load::<S>(panel.add(v % P * lanes)),
                            };
                            if MODE != READING && (v * lanes * size_of::<F::Stored>()).is_multiple_of(64) {
                                prefetch_l2(panel.add(v * lanes).wrapping_byte_offset(b_panel));
                            }
                            if MODE == COPYING {
                                from_b[v].store(copy.add(v * lanes));
                            }
                        }
                        if v == 0 {
                            from_a[row] = Vector::splat(rows[row].offset(at + $ahead).read_unaligned());
                        }
                        sums[row][v] = F::multiply_add::<S>(from_a[row], from_b[v], sums[row][v]);
                    }
                }
            }
            (b, copy) = (b.wrapping_offset(b_step), copy.wrapping_add(V * lanes));
        )+}};
    }

    let depth = tile.depth as isize;
    while at < depth {
        let end = depth.min(at + PERIOD as isize);
        if end - at == PERIOD as isize {
            tile.ahead.step();
        }
        loop {
            if BY_FOUR {
                steps!(0 1 2 3);
            } else {
                steps!(0);
            }
            at = opaque(at + if BY_FOUR { 4 } else { 1 });
            if at >= end {
                break;
            }
        }
    }
    sums
}

#[inline(always)]
unsafe fn store<W: Vector, const R: usize, const V: usize>(mut sums: [[W; V]; R], tile: &mut Tile) {
    if tile.scale != 1.0 {
        let scale = W::splat(Real::nearest(tile.scale));
        for row in 0..R {
            for v in 0..V {
                sums[row][v] = sums[row][v] * scale;
            }
        }
    }
    let (c, step, last, add) = (tile.c, tile.c_step, tile.last, tile.add);
    // SAFETY: `Tile` requires `R` exclusive rows of `c`, written if `add` is set. Of the last vector in
    // each, only `last` lanes are touched.
    unsafe {
        let at = |row: usize, v: usize| {
            c.offset(row as isize * step).cast::<W::Elem>().add(v * W::LANES)
        };
        if last == W::LANES {
            if add {
                for row in 0..R {
                    for v in 0..V {
                        sums[row][v] = sums[row][v] + W::load(at(row, v));
                    }
                }
            }
            for row in 0..R {
                for v in 0..V {
                    sums[row][v].store(at(row, v));
                }
            }
        } else {
            for row in 0..R {
                for v in 0..V {
                    let lanes = if v + 1 == V { last } else { W::LANES };
                    if add {
                        sums[row][v] = sums[row][v] + W::load_n(at(row, v), lanes);
                    }
                    sums[row][v].store_n(at(row, v), lanes);
                }
            }
        }
    }
    if tile.watch {
        tile.probe.see(sums.as_flattened());
    }
}

/// As [`store`] with a scale of 1, for a tile that has a [`Clamp`](super::Clamp) and watches.
#[inline(always)]
unsafe fn store_clamped<W: Vector, const R: usize, const V: usize>(
    mut sums: [[W; V]; R],
    tile: &mut Tile,
) {
    let (c, step) = (tile.c, tile.c_step);
    macro_rules! each {
        (|$sum:ident, $at:pat, $v:pat_param| $new:expr) => {
            for row in 0..R {
                for v in 0..V {
                    let ($sum, $v) = (sums[row][v], v);
                    let $at = c.offset(row as isize * step).cast::<W::Elem>().add(v * W::LANES);
                    sums[row][v] = $new;
                }
            }
        };
    }
    // SAFETY: `Tile` requires `R` exclusive rows of `c`, written if `add` is set, and the clamp's addends match them.
    unsafe {
        let clamp = &*tile.clamp;
        if tile.add {
            each!(|sum, at, _| sum + W::load(at));
        }
        tile.probe.see(sums.as_flattened());
        if !clamp.bias.is_null() {
            each!(|sum, _, v| sum + W::load(clamp.bias.cast::<W::Elem>().add(v * W::LANES)));
        }
        if let Some([one, its_residual]) = clamp.residual {
            each!(|sum, at, _| sum
                + W::load(its_residual.wrapping_add(at.addr().wrapping_sub(one.addr())).cast()));
        }
        if let Some(least) = clamp.least {
            each!(|sum, _, _| W::splat(Real::nearest(least.into())).max(sum));
        }
        if let Some(most) = clamp.most {
            each!(|sum, _, _| W::splat(Real::nearest(most.into())).min(sum));
        }
        each!(|sum, at, _| (sum.store(at), sum).1);
    }
}
