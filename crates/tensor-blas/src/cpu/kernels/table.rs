//! The table of kernels for each instruction set and element type. Tile sizes are chosen here.

use tensor_core::{DType, Element, Isa, bf16, f16};
use tensor_simd::{Lanes, Simd, Vector, dispatch};

use super::arguments::{Tile, TileKernel};
use super::dots::dots;
use super::lanes::Wide;
use super::pack::{self, Pack};
use super::pairs::Pairs;
use super::shallow::shallow;
use super::tile::{COPYING, FETCHING, Feed, MASKING_SUMS, READING, masks, small_tiles_mask, tile};
use super::{finish, streams};
use crate::cpu::product::{Matrix, Output};

/// A tile that spans `panels` whole panels, a power of two.
#[derive(Clone, Copy)]
pub struct WideTile {
    pub kernel: TileKernel,
    pub panels: usize,
}

/// The kernels of one instruction set that read or write one stored type.
pub(in crate::cpu) struct Kernels {
    /// The type that sums are kept in, its size, and the lanes in a vector of it.
    pub real: DType,
    pub size: usize,
    pub lanes: usize,
    /// Whether the tiles can read a panel of the stored type that ends part way through a vector.
    pub masks: bool,
    /// Whether the smaller ones can, if not all.
    pub small_tiles_mask: bool,
    /// Tiles on a panel of `real`: `tiles[v][r]` has `v + 1` vectors and `r + 1` rows.
    tiles: &'static [&'static [TileKernel]],
    /// Tiles on a panel of `real` and one vector of the next, by rows, where that vector alone would be slow.
    pub overhanging: &'static [TileKernel],
    /// Tiles on a whole panel of the stored type, by rows.
    pub direct: &'static [TileKernel],
    /// The same tiles, which also ask for the next panel.
    pub fetching: &'static [TileKernel],
    /// Tiles on several whole panels of the stored type, by rows.
    pub wide: &'static [WideTile],
    /// The tallest of `direct`, which also copies the panel as `real`.
    pub copying: TileKernel,
    /// One row times [`STREAMS`](streams::STREAMS) rows of the stored type.
    pub streams: TileKernel,
    /// Rows of `real`, one after another, for a depth of at most [`SHALLOW`](super::SHALLOW).
    pub shallow: TileKernel,
    /// Dot products with columns of the stored type, by rows.
    pub dots: &'static [TileKernel],
    /// Packs the stored type as `real`.
    pub widen: Pack,
    /// Packs the stored type as itself.
    pub copy: Pack,
    /// Turns `[rows, columns]` of complete sums into an output of the stored type.
    pub finish: unsafe fn(Matrix, [usize; 2], &Output),
    pub pairs: Option<Pairs>,
}

/// An instruction set's kernels for f32, f64, f16 and bf16.
pub(in crate::cpu) struct KernelSet([Kernels; 4]);

/// The tiles of these heights that span `$vectors` vectors, `$per_panel` in each panel.
macro_rules! tiles {
    ($s:ty, $feed:ty, $vectors:literal / $per_panel:literal, $($rows:literal)+) => {
        tiles!($s, $feed, $vectors / $per_panel, $($rows)+; READING)
    };
    ($s:ty, $feed:ty, $vectors:literal / $per_panel:literal, $($rows:literal)+; $mode:ident) => {
        const { &[$(tile::<$s, $feed, $rows, $vectors, $per_panel, $mode> as TileKernel),+] }
    };
}

/// A tile's sums, one row of the panel and one element of `a` fill the registers: 6 x 2 vectors of
/// 16, and 6 x 4 of 32, where narrower tiles are taller to keep enough sums in flight.
const fn all_tiles<S: Simd, F: Feed>() -> &'static [&'static [TileKernel]] {
    if S::REGISTERS < 32 {
        return const { &[tiles!(S, F, 1 / 1, 1 2 3 4 5 6 7 8), tiles!(S, F, 2 / 2, 1 2 3 4 5 6)] };
    }
    const {
        &[
            tiles!(S, F, 1 / 1, 1 2 3 4 5 6 7 8),
            tiles!(S, F, 2 / 2, 1 2 3 4 5 6 7 8),
            tiles!(S, F, 3 / 3, 1 2 3 4 5 6 7 8),
            tiles!(S, F, 4 / 4, 1 2 3 4 5 6),
        ]
    }
}

impl Kernels {
    const fn new<S: Simd, T: Lanes<Real: Element>>() -> Kernels {
        // Half types have few cache lines to ask for, so their tiles always do, and are compiled once.
        let is_half = size_of::<T>() == 2;
        let few = Kernels {
            real: T::Real::DTYPE,
            size: size_of::<T::Real>(),
            lanes: Wide::<T, S>::LANES,
            masks: masks::<S, T>(),
            small_tiles_mask: small_tiles_mask::<S, T>(),
            shallow: shallow::<S, T::Real>,
            tiles: all_tiles::<S, T::Real>(),
            overhanging: if S::REGISTERS < 32 { tiles!(S, T::Real, 3 / 2, 1 2 3) } else { &[] },
            direct: match is_half {
                true => tiles!(S, T, 2 / 2, 1 2 3 4 5 6; FETCHING),
                false => tiles!(S, T, 2 / 2, 1 2 3 4 5 6),
            },
            fetching: tiles!(S, T, 2 / 2, 1 2 3 4 5 6; FETCHING),
            wide: const {
                &[
                    WideTile { kernel: tile::<S, T, 1, 8, 2, READING>, panels: 4 },
                    WideTile { kernel: tile::<S, T, 2, 4, 2, READING>, panels: 2 },
                    WideTile { kernel: tile::<S, T, 3, 4, 2, READING>, panels: 2 },
                ]
            },
            copying: tile::<S, T, 6, 2, 2, COPYING>,
            streams: streams::streams::<S, T, 2>,
            dots: const { &[dots::<S, T, 1> as TileKernel, dots::<S, T, 2>, dots::<S, T, 3>] },
            widen: pack::pack::<S, T, T::Real>,
            copy: pack::pack::<S, T, T>,
            finish: finish::finish::<S, T>,
            pairs: None,
        };
        if S::REGISTERS < 32 {
            return few;
        }
        Kernels {
            direct: match is_half {
                true => tiles!(S, T, 4 / 4, 1 2 3 4 5 6; FETCHING),
                false => tiles!(S, T, 4 / 4, 1 2 3 4 5 6),
            },
            fetching: tiles!(S, T, 4 / 4, 1 2 3 4 5 6; FETCHING),
            wide: const {
                &[
                    WideTile { kernel: tile::<S, T, 1, 16, 4, READING>, panels: 4 },
                    WideTile { kernel: tile::<S, T, 2, 8, 4, READING>, panels: 2 },
                    WideTile { kernel: tile::<S, T, 3, 8, 4, READING>, panels: 2 },
                ]
            },
            copying: tile::<S, T, 6, 4, 4, COPYING>,
            streams: streams::streams::<S, T, 4>,
            dots: const {
                &[dots::<S, T, 1> as TileKernel, dots::<S, T, 2>, dots::<S, T, 3>, dots::<S, T, 4>]
            },
            ..few
        }
    }

    /// The columns in a whole panel, a power of two.
    #[inline]
    pub fn width(&self) -> usize {
        self.tiles.len() * self.lanes
    }

    /// The width of the panels of packed weights that have `n` columns.
    #[inline]
    pub fn packed_width(&self, n: usize) -> usize {
        (n.clamp(1, self.width()) + self.lanes - 1) & !(self.lanes - 1)
    }

    /// The tiles, by rows, for a panel of `real` with this many columns. Tells `tile` of them.
    #[inline]
    pub fn tiles_for(&self, columns: usize, tile: &mut Tile) -> &'static [TileKernel] {
        tile.last = ((columns - 1) & (self.lanes - 1)) + 1;
        self.tiles[(columns - 1) >> self.lanes.trailing_zeros()]
    }

    /// As [`Kernels::tiles_for`], but only those that can read the panel where it lies in `b`. Some tiles mask,
    /// or else the columns are whole vectors.
    #[inline]
    pub fn tiles_in_place(&self, columns: usize, tile: &mut Tile) -> &'static [TileKernel] {
        let tiles = self.tiles_for(columns, tile);
        match self.masks || tile.last == self.lanes || columns < self.lanes {
            true => tiles,
            false => &tiles[..MASKING_SUMS / 2],
        }
    }
}

impl KernelSet {
    pub const fn new<S: Simd>() -> KernelSet {
        KernelSet([
            Kernels::new::<S, f32>(),
            Kernels::new::<S, f64>(),
            Kernels::new::<S, f16>(),
            Kernels::new::<S, bf16>(),
        ])
    }

    /// The set for a processor that has the bf16 dot product.
    #[cfg(any(target_arch = "x86_64", test))]
    pub const fn with_pairs<S: Simd>() -> KernelSet {
        use super::pairs;

        let mut set = KernelSet::new::<S>();
        set.0[3].pairs = Some(Pairs {
            tiles: all_tiles::<S, pairs::DotProduct>(),
            widening_tiles: const {
                &[
                    tiles!(S, pairs::Widening, 1 / 1, 1 2),
                    tiles!(S, pairs::Widening, 2 / 2, 1 2),
                    tiles!(S, pairs::Widening, 3 / 3, 1 2),
                    tiles!(S, pairs::Widening, 4 / 4, 1 2),
                ]
            },
            interleave: pairs::interleave::<S>,
            search: pairs::search::<S>,
        });
        set
    }

    /// The sets are statics, since each crate that inlined a constant would compile all the kernels again.
    #[inline]
    pub fn of(isa: Isa) -> &'static KernelSet {
        #[cfg(test)]
        if crate::tests::IMITATE_AVX512.get() {
            return const { &KernelSet::with_pairs::<tensor_simd::Portable512>() };
        }
        #[cfg(target_arch = "x86_64")]
        if isa.at_most() == Isa::Avx512Bf16 {
            static SET: KernelSet = KernelSet::with_pairs::<tensor_simd::__dispatch::Avx512>();
            return &SET;
        }
        dispatch!(isa, S => {
            static SET: KernelSet = KernelSet::new::<S>();
            &SET
        })
    }

    /// `dtype` is a float type.
    #[inline]
    pub fn reading(&self, dtype: DType) -> &Kernels {
        &self.0[match dtype {
            DType::F64 => 1,
            DType::F16 => 2,
            DType::Bf16 => 3,
            _ => 0,
        }]
    }
}
