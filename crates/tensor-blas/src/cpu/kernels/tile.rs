//! The register tile: a few rows of `a` times a panel of `b`.

use tensor_simd::{Lanes, Real, Simd, Vector, opaque, prefetch, prefetch_l2};

use super::Wide;
use super::ahead::{Ahead, PERIOD};

/// The arguments of a kernel of `R` rows. All steps are in bytes.
///
/// A call computes `c = scale * a b`, or `c +=` that, then moves the three pointers, `repeat` times.
/// Each element is summed over the depth in order, whatever the tile's shape.
///
/// The caller promises, for each repeat, that `a` is readable for `R` x `depth`, that `b` is readable
/// for `depth` rows of whole vectors, and that `c` is exclusive for `R` rows, and written if `add` is
/// set. `a` and `c` hold the type that sums are kept in.
pub struct Tile {
    pub depth: usize,
    pub a: *const u8,
    /// To the next row. Columns are adjacent.
    pub a_step: isize,
    pub b: *const u8,
    /// To the next row.
    pub b_step: isize,
    /// To the next panel, in a tile that spans several. A copying kernel prefetches this far ahead.
    pub b_panel: isize,
    /// Where a copying kernel writes the panel, packed.
    pub copy: *mut u8,
    pub c: *mut u8,
    /// To the next row. Columns are adjacent.
    pub c_step: isize,
    /// To the next column, in a dot kernel.
    pub c_column: isize,
    /// The lanes of the last vector that `c` has.
    pub last: usize,
    pub scale: f64,
    pub add: bool,
    /// Whether `c` is likely to be out of cache.
    pub fetch_c: bool,
    /// At least 1.
    pub repeat: usize,
    /// How far `a`, `b` and `c` move after each repeat.
    pub moves: [isize; 3],
    pub ahead: Ahead,
    /// Whether these are finished sums, which `probe` is to see.
    pub watch: bool,
    pub probe: Probe,
}

/// Remembers whether it may have seen a sum that is not finite. It is a vector of zeros until then.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Probe([u64; 8]);

impl Probe {
    pub const CLEAR: Probe = Probe([0; 8]);

    /// It costs one instruction for each two vectors. Sums whose product overflows raise it too.
    #[inline(always)]
    pub(super) fn see<W: Vector>(&mut self, sums: &[W]) {
        const { assert!(size_of::<W>() <= size_of::<Probe>()) };
        // Starting from 1 keeps tiny sums from making denormals, which are slow.
        let mut all = W::splat(Real::nearest(1.0));
        for i in 0..sums.len() / 2 {
            all = sums[2 * i].mul_add(sums[2 * i + 1], all);
        }
        if sums.len() % 2 == 1 {
            all = all + sums[sums.len() - 1];
        }
        let lanes = self.0.as_mut_ptr().cast();
        // SAFETY: the probe covers a vector, and any bits are valid for both.
        unsafe { all.mul_add(W::zero(), W::load(lanes)).store(lanes) };
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.iter().fold(0, |all, bits| all | bits) != 0
    }
}

impl Tile {
    pub const EMPTY: Tile = Tile {
        depth: 0,
        a: std::ptr::null(),
        a_step: 0,
        b: std::ptr::null(),
        b_step: 0,
        b_panel: 0,
        copy: std::ptr::null_mut(),
        c: std::ptr::null_mut(),
        c_step: 0,
        c_column: 0,
        last: 0,
        scale: 1.0,
        add: false,
        fetch_c: false,
        repeat: 0,
        moves: [0; 3],
        ahead: Ahead::NOTHING,
        watch: false,
        probe: Probe::CLEAR,
    };

    /// Moves on, and says whether there is another repeat.
    #[inline(always)]
    pub(super) fn advance(&mut self) -> bool {
        self.a = self.a.wrapping_offset(self.moves[0]);
        self.b = self.b.wrapping_offset(self.moves[1]);
        self.c = self.c.wrapping_offset(self.moves[2]);
        self.repeat -= 1;
        self.repeat > 0
    }
}

/// The type that sums are kept in.
type Sum<F> = <<F as Feed>::Stored as Lanes>::Real;

/// What a panel holds, and how it is multiplied.
pub trait Feed {
    type Stored: Lanes;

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

    #[inline(always)]
    unsafe fn enter<S: Simd>(f: impl FnOnce()) {
        S::vectorize(f);
    }

    #[inline(always)]
    unsafe fn multiply_add<S: Simd>(a: Wide<T, S>, b: Wide<T, S>, sum: Wide<T, S>) -> Wide<T, S> {
        a.mul_add(b, sum)
    }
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
    const COPY: bool,
>(
    tile: &mut Tile,
) {
    // With 12 sums or fewer, the loop's own instructions are a share worth saving. A loop for the
    // remainder would make the compiler spill the sums, so other depths have a kernel of their own.

    // SAFETY: the caller's promise.
    unsafe {
        if const {
            R * V >= 8
                && R * V <= 12
                && V == P
                && size_of::<S::F32>() > 16
                && size_of::<F::Stored>() > 2
        } && tile.depth.is_multiple_of(4)
        {
            repeats::<S, F, R, V, P, COPY, true>(tile);
        } else {
            repeats::<S, F, R, V, P, COPY, false>(tile);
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
    const COPY: bool,
    const BY_FOUR: bool,
>(
    tile: &mut Tile,
) {
    // SAFETY: the contract of `Tile`.
    unsafe {
        F::enter::<S>(
            #[inline(always)]
            move || {
                loop {
                    let sums = sum::<S, F, R, V, P, COPY, BY_FOUR>(tile);
                    store(sums, tile);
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
    const COPY: bool,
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
    let (b_step, b_panel) = (tile.b_step, tile.b_panel);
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
                    // SAFETY: the contract of `Tile`; the loops make `depth` steps.
                    unsafe {
                        if row == 0 {
                            let panel = b.offset((v / P) as isize * b_panel).cast::<F::Stored>();
                            from_b[v] = F::Stored::load::<S>(panel.add(v % P * lanes));
                            if COPY && (v * lanes * size_of::<F::Stored>()).is_multiple_of(64) { prefetch_l2(panel.add(v * lanes).wrapping_byte_offset(b_panel)); }
if COPY { from_b[v].store(copy.add(v * lanes));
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
    // SAFETY: the contract of `Tile`.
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
