//! The register tiles by themselves, for a sibling crate that brings its own loops.

use tensor_core::{DType, Isa};

use super::kernels::{Ahead, Clamp, KernelSet, Kernels, Tile};
use super::product::Matrix;

/// The tiles of one instruction set, for operands that are stored in one float type.
#[derive(Clone, Copy)]
pub struct Tiles(&'static Kernels);

/// How one pass over a panel treats its sums.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pass<'a> {
    /// Whether it adds to the sums that are there.
    pub adds: bool,
    /// Whether it looks for sums that are not finite.
    pub watches: bool,
    /// Whether the sums are likely to be out of cache.
    pub fetches: bool,
    /// A matrix that it brings into the cache meanwhile, with its rows and columns.
    pub next: Option<(Matrix, [usize; 2])>,
    /// The elements from the panel to the next, if the columns reach into that.
    pub apart: isize,
    /// What becomes of the finished sums, if it watches and the columns are whole vectors.
    pub clamp: Option<&'a Clamp>,
}

impl Tiles {
    /// `dtype` is a float type.
    pub fn of(isa: Isa, dtype: DType) -> Tiles {
        Tiles(KernelSet::of(isa).reading(dtype))
    }

    /// The type that sums are kept in.
    #[inline]
    pub fn real(self) -> DType {
        self.0.real
    }

    /// The lanes in a vector of that type.
    #[inline]
    pub fn lanes(self) -> usize {
        self.0.lanes
    }

    /// The most columns in a panel, a power of two.
    #[inline]
    pub fn width(self) -> usize {
        self.0.width()
    }

    /// The most columns that one pass can take, if it is [told](Pass::apart) where the next panel is.
    #[inline]
    pub fn widest(self) -> usize {
        self.width() + if self.0.overhanging.is_empty() { 0 } else { self.lanes() }
    }

    /// Copies `[rows, columns]` of the stored type, of any strides, as the sums' type. The rest of each row's last
    /// vector becomes zero.
    ///
    /// # Safety
    /// `from` is written. `to` is exclusive, and has adjacent columns with room for whole vectors.
    #[inline]
    pub unsafe fn widen(self, from: Matrix, size: [usize; 2], to: Matrix) {
        // SAFETY: this is the contract of a `Pack`.
        unsafe { (self.0.widen)(from, size, to) }
    }

    /// `c = a b`, or `c +=` that. Each element is summed over the depth in order. It says whether a pass that watches
    /// may have seen a sum that is not finite.
    ///
    /// # Safety
    /// No size is zero, and there is at most a panel of columns, or the [widest](Tiles::widest) pass.
    /// All three matrices have the sums' type and adjacent
    /// columns. `a` is written, and so is `b` in whole vectors. `c` is exclusive, and written if the pass adds.
    /// A clamp's addends are written.
    #[inline]
    pub unsafe fn multiply(
        self,
        [rows, depth, columns]: [usize; 3],
        [a, b, c]: [Matrix; 3],
        pass: Pass<'_>,
    ) -> bool {
        let mut tile = Tile {
            depth,
            a: a.ptr,
            a_step: a.steps()[0],
            b: b.ptr,
            b_step: b.steps()[0],
            c: c.ptr,
            c_step: c.steps()[0],
            add: pass.adds,
            watch: pass.watches,
            fetch_c: pass.fetches,
            clamp: pass.clamp.map_or(std::ptr::null(), std::ptr::from_ref),
            ..Tile::EMPTY
        };
        let tiles = if columns > self.width() {
            (tile.last, tile.b_panel) = (columns - self.width(), pass.apart * self.0.size as isize);
            self.0.overhanging
        } else {
            self.0.tiles_for(columns, &mut tile)
        };
        if let Some((next, size)) = pass.next {
            tile.ahead = Ahead::new(next, size, rows.div_ceil(tiles.len()), depth);
        }
        // SAFETY: the tiles are those of these columns, and the caller vouches for the operands.
        unsafe { tile.run_down(tiles, rows) };
        tile.probe.is_raised()
    }
}

impl std::fmt::Debug for Tiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tiles({} x {})", self.real(), self.width())
    }
}
