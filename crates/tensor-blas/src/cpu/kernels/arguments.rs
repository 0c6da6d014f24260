//! What a tile kernel is given, and how a run of them covers a block's rows.

use tensor_simd::{Real, Vector};

use super::ahead::Ahead;

/// A kernel that computes tiles of one shape. [`Tile`] says what it requires.
pub type TileKernel = unsafe fn(&mut Tile);

/// The arguments of a kernel of `R` rows. All steps are in bytes.
///
/// A call computes `c = scale * a b`, or `c +=` that, then moves the three pointers, `repeat` times.
/// Each element is summed over the depth in order, whatever the tile's shape.
///
/// The caller promises, for each repeat, that `a` is readable for `R` x `depth`, that `b` is readable
/// for `depth` rows of whole vectors (or of `last` lanes in the last one, where the tile
/// [masks](super::tile::masks) it), and that `c` is exclusive for `R` rows, and written if `add` is
/// set. `a` and `c` hold the type that sums are kept in.
pub struct Tile {
    pub depth: usize,
    pub a: *const u8,
    /// To the next row. Columns are adjacent.
    pub a_step: isize,
    pub b: *const u8,
    /// To the next row.
    pub b_step: isize,
    /// To the next panel, in a tile that spans several. A fetching or copying kernel prefetches this far ahead.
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
    pub moves: Moves,
    pub ahead: Ahead,
    /// Whether these are finished sums, which `probe` is to see.
    pub watch: bool,
    pub probe: Probe,
    /// What then becomes of the sums, or null. Only a tile of whole vectors on panels of the sums' type has one.
    pub clamp: *const Clamp,
}

/// `min(max(sum + bias + residual, least), most)`, which a tile can do as it stores its sums. NaN stays NaN.
#[derive(Clone, Copy, Debug)]
pub struct Clamp {
    /// A number of the sums' type for each column, or null.
    pub bias: *const u8,
    /// The address of any one sum, and that of its residual. The residuals have the sums' strides.
    pub residual: Option<[*const u8; 2]>,
    /// The lower limit, if there is one.
    pub least: Option<f32>,
    /// The upper limit, if there is one.
    pub most: Option<f32>,
}

/// How many bytes a tile's three pointers move after each repeat.
#[derive(Clone, Copy)]
pub struct Moves {
    pub a: isize,
    pub b: isize,
    pub c: isize,
}

impl Moves {
    /// The moves that take `tile` down this many rows, on the same panel.
    #[inline]
    pub fn down(tile: &Tile, rows: usize) -> Moves {
        let down = |step: isize| step.wrapping_mul(rows as isize);
        Moves { a: down(tile.a_step), b: 0, c: down(tile.c_step) }
    }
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
        moves: Moves { a: 0, b: 0, c: 0 },
        ahead: Ahead::NOTHING,
        watch: false,
        probe: Probe::CLEAR,
        clamp: std::ptr::null(),
    };

    /// Runs tiles down `rows` rows. `tiles[i]` has `i + 1` rows. A short last tile would wait on its
    /// few sums, so the last two share their rows evenly.
    ///
    /// # Safety
    /// These arguments suit the kernels, and `a` and `c` have that many rows.
    #[inline(always)]
    pub unsafe fn run_down(&mut self, tiles: &[TileKernel], rows: usize) {
        // Division by a constant is several times quicker.
        let (mut whole, mut rest) = match tiles.len() {
            6 => (rows / 6, rows % 6),
            8 => (rows / 8, rows % 8),
            5 => (rows / 5, rows % 5),
            3 => (rows / 3, rows % 3),
            4 => (rows / 4, rows % 4),
            most => (rows / most, rows % most),
        };
        let mut shared = 0;
        if whole > 0 && rest > 0 && 2 * rest <= tiles.len() {
            (whole, shared) = (whole - 1, (tiles.len() + rest).div_ceil(2));
            rest = tiles.len() + rest - shared;
        }
        for (height, repeat) in [(tiles.len(), whole), (shared, 1), (rest, 1)] {
            if height > 0 && repeat > 0 {
                (self.repeat, self.moves) = (repeat, Moves::down(self, height));
                // SAFETY: the heights times their repeats add up to `rows`, and each kernel leaves the
                // pointers at the next row.
                unsafe { tiles[height - 1](self) };
            }
        }
    }

    /// Moves on, and says whether there is another repeat.
    #[inline(always)]
    pub(super) fn advance(&mut self) -> bool {
        self.a = self.a.wrapping_offset(self.moves.a);
        self.b = self.b.wrapping_offset(self.moves.b);
        self.c = self.c.wrapping_offset(self.moves.c);
        self.repeat -= 1;
        self.repeat > 0
    }
}
