//! Reducing one group of results: feeding their elements to the loops, and writing what comes out.

use std::mem::MaybeUninit;
use std::ops::Range;

use tensor_core::__private::{Conversion, Tile, Walk};
use tensor_core::{DType, Isa};

use super::computed::Computed;
use super::folder::{Folder, finds_position};
use super::folds::{FloatProduct, Folds, GROUP, Room, SHRINK};
use super::slab::{Extent, Slab};
use crate::backend::{ReduceArgs, Reduction};
use crate::cpu::line::{Line, address};
use crate::cpu::rows::{Group, Rows};

/// The elements that are packed or converted at a time.
const PIECE: usize = 4096;
/// The bytes that a formula gives at a time. Each piece compiles the formula again.
const COMPUTED_BYTES: usize = 64 << 10;

/// What every group of one call shares. A row is all the elements of one result.
pub(super) struct Reducer<'a> {
    args: &'a ReduceArgs<'a>,
    /// What gives the elements, if `x` only numbers them.
    computed: Option<&'a Computed<'a>>,
    isa: Isa,
    rows: &'a Rows,
    /// Over one row.
    row: &'a Walk<1>,
    across: bool,
    pub(super) folder: Folder,
    /// To the type that the folder reads, if `x` has another.
    convert: Option<Conversion>,
    /// From the folds to the output's type.
    finish: Conversion,
}

fn conversion(isa: Isa, from: DType, folder: &Folder) -> Option<Conversion> {
    (folder.reads != from).then(|| Conversion::new(isa, from, folder.reads))
}

impl<'a> Reducer<'a> {
    pub(super) fn new(
        args: &'a ReduceArgs<'a>,
        computed: Option<&'a Computed<'a>>,
        isa: Isa,
        rows: &'a Rows,
        row: &'a Walk<1>,
        across: bool,
    ) -> Self {
        let ReduceArgs { x, reduction, out, .. } = *args;
        let folder = Folder::new(isa, reduction, x.dtype(), across);
        let convert = conversion(isa, x.dtype(), &folder);
        let floats = x.dtype().is_float() && !finds_position(reduction);
        let finish =
            Conversion::new(isa, if floats { DType::F64 } else { DType::I64 }, out.dtype());
        Reducer { args, computed, isa, rows, row, across, folder, convert, finish }
    }

    /// The folds of a range of each row in the group.
    ///
    /// # Safety
    /// `x` is written and in the host's memory, and `rows` and `row` are its walks. The group is one of the
    /// rows', and the range is within a row.
    pub(super) unsafe fn fold<'r>(
        &self,
        room: &'r mut [Room<u64>; 2],
        group: Group,
        range: Range<usize>,
    ) -> Folds<'r> {
        let mut started = self.folder.start(room, group.count, range.start);
        let folds = &mut started;
        let (along, across) = (self.rows.along[0], self.rows.across[0]);
        let steps = if self.across { [across, along] } else { [along, across] };
        for run in self.row.runs(range) {
            let offset = group.offsets[0] + run.offsets[0];
            let extent =
                Extent { results: 0..group.count, positions: run.index..run.index + run.len };
            // SAFETY: the run is inside each of the group's rows, and the steps are those of `x`. It has
            // an address unless it is computed.
            unsafe {
                match self.computed {
                    Some(computed) => self.fold_computed(folds, computed, (offset, steps), &extent),
                    None => self.fold_tile(
                        folds,
                        Tile { first: address(self.args.x, offset), steps },
                        extent,
                    ),
                }
            }
        }
        started
    }

    /// # Safety
    /// The tile's rows are lines of the type of `x` that cover the extent, in the reducer's direction.
    #[inline(always)]
    unsafe fn fold_tile(&self, folds: &mut Folds<'_>, tile: Tile, extent: Extent) {
        // SAFETY: a slab is made of the tile only if its lines are packed, and have the type that the folder reads.
        unsafe {
            match (tile.steps, &self.convert) {
                ([1, pitch], None) => self.fold_packed(folds, tile.first, pitch, extent),
                _ => self.fold_staged(folds, tile, &extent),
            }
        }
    }

    /// Calls `each(offset, [width, height], piece)` for pieces of at most `most` elements that cover the extent,
    /// whose lines have these steps. The offset is from the extent's first element.
    #[inline(always)]
    fn for_pieces(
        &self,
        Extent { results, positions }: &Extent,
        ([step, pitch], most): ([isize; 2], usize),
        mut each: impl FnMut(isize, [usize; 2], Extent),
    ) {
        let [inner, outer] = if self.across { [results, positions] } else { [positions, results] };
        let widest = inner.len().min(most);
        for row in (0..outer.len()).step_by(most / widest) {
            for column in (0..inner.len()).step_by(widest) {
                let (width, height) =
                    (widest.min(inner.len() - column), (most / widest).min(outer.len() - row));
                let inner = inner.start + column..inner.start + column + width;
                let outer = outer.start + row..outer.start + row + height;
                let [results, positions] =
                    if self.across { [inner, outer] } else { [outer, inner] };
                each(
                    column as isize * step + row as isize * pitch,
                    [width, height],
                    Extent { results, positions },
                );
            }
        }
    }

    /// Computes the lines a piece at a time, and folds in each piece.
    ///
    /// # Safety
    /// The numbers from `first` on, by `steps`, are those of lines that cover the extent, in the reducer's direction.
    #[inline(never)]
    unsafe fn fold_computed(
        &self,
        folds: &mut Folds<'_>,
        computed: &Computed<'_>,
        (first, steps): (isize, [isize; 2]),
        extent: &Extent,
    ) {
        #[repr(align(64))]
        struct Piece(MaybeUninit<[u8; COMPUTED_BYTES]>);
        let mut stage = Piece(MaybeUninit::uninit());
        let stage = stage.0.as_mut_ptr().cast::<u8>();
        // SAFETY: a piece is clipped to the extent, and fits the stage in the type of `x`.
        self.for_pieces(
            extent,
            (steps, COMPUTED_BYTES / self.args.x.dtype().size()),
            |offset, shape, piece| unsafe {
                computed.write(first + offset, steps, shape, stage);
                self.fold_tile(folds, Tile::packed(stage, shape[0]), piece);
            },
        );
    }

    /// # Safety
    /// The arguments make a valid [`Slab`] of the type that the folder reads.
    #[inline(always)]
    unsafe fn fold_packed(
        &self,
        folds: &mut Folds<'_>,
        first: *const u8,
        pitch: isize,
        extent: Extent,
    ) {
        // SAFETY: the lines are in `x` or in a stage, and neither changes while the folder reads them.
        let slab = unsafe { Slab::new(first, pitch, self.folder.reads, extent, self.across) };
        self.folder.fold(folds, &slab);
    }

    /// Packs and converts the lines a piece at a time, and folds in each piece.
    ///
    /// # Safety
    /// The tile's rows are lines of `x` that cover the extent, in the reducer's direction.
    #[inline(never)]
    unsafe fn fold_staged(&self, folds: &mut Folds<'_>, tile: Tile, extent: &Extent) {
        let mut stages = [const { MaybeUninit::<[u64; PIECE]>::uninit() }; 2];
        let [packed, converted] = stages.each_mut().map(|stage| stage.as_mut_ptr().cast::<u8>());
        let size = self.args.x.dtype().size();
        // SAFETY: a piece is clipped to the extent, and has at most `PIECE` elements, which a stage holds in any
        // type. It ends up packed, and in the type that the folder reads.
        self.for_pieces(extent, (tile.steps, PIECE), |offset, [width, height], piece| unsafe {
            let mut first = tile.first.offset(offset * size as isize);
            if !tile.is_packed([width, height]) {
                Tile { first, ..tile }.copy_to(Tile::packed(packed, width), [width, height], size);
                first = packed;
            }
            if let Some(convert) = &self.convert {
                convert.run(first, converted, width * height);
                first = converted;
            }
            self.fold_packed(folds, first, width as isize, piece);
        });
    }

    /// Replaces each of the group's sums or means that is not finite, in case it overflowed on the way.
    ///
    /// # Safety
    /// As for [`Reducer::fold`].
    #[cold]
    unsafe fn sum_again(&self, results: &mut [u64], group: Group) {
        let (folder, mut room) = (Folder::shrunken_sum(self.across), [Room::new(), Room::new()]);
        let convert = conversion(self.isa, self.args.x.dtype(), &folder);
        // SAFETY: the new reducer has the same views and walks, and the range is a whole row.
        let shrunken = unsafe {
            Reducer { folder, convert, ..*self }.fold(&mut room, group, 0..self.rows.len)
        };
        let divisor = if self.args.reduction == Reduction::Mean { self.rows.len } else { 1 };
        for (result, sum) in
            results.iter_mut().zip(shrunken.values.iter().copied().map(f64::from_bits))
        {
            if !f64::from_bits(*result).is_finite() {
                let again = sum / divisor as f64 / SHRINK;
                // Rounding must not carry a mean of finite terms past the largest float.
                let bounded = divisor > 1 && sum.is_finite();
                *result = if bounded { again.clamp(f64::MIN, f64::MAX) } else { again }.to_bits();
            }
        }
    }

    /// Writes the group's results from their folds.
    ///
    /// # Safety
    /// As for [`Reducer::fold`], and nothing else uses the group's results.
    pub(super) unsafe fn write(&self, Folds { values, notes }: Folds<'_>, group: Group) {
        match self.args.reduction {
            Reduction::Argmax | Reduction::Argmin => values.copy_from_slice(notes),
            Reduction::Min => values.iter_mut().for_each(|value| *value ^= self.folder.flip),
            Reduction::Sum | Reduction::Mean if self.args.x.dtype().is_float() => {
                let is_finite = |sum: &u64| f64::from_bits(*sum).abs() < f64::INFINITY;
                let all_finite = values.iter().fold(true, |all, sum| all & is_finite(sum));
                if self.args.reduction == Reduction::Mean {
                    let len = self.rows.len as f64;
                    values.iter_mut().for_each(|sum| *sum = (f64::from_bits(*sum) / len).to_bits());
                }
                if !all_finite {
                    // SAFETY: `x` is not the result, so it is still as `fold` read it for this group.
                    unsafe { self.sum_again(values, group) };
                }
            }
            Reduction::Product if self.args.x.dtype().is_float() => {
                for (value, &power) in values.iter_mut().zip(&*notes) {
                    *value = FloatProduct::value(*value, power).to_bits();
                }
            }
            Reduction::Sum | Reduction::Product | Reduction::Mean | Reduction::Max => {}
        }
        let (to, mut stage) = (
            Line::of(self.args.out, group.offsets[1], self.rows.across[1]),
            MaybeUninit::<[u64; GROUP]>::uninit(),
        );
        let from = values.as_ptr().cast();
        // SAFETY: the group's results are `across` apart in `out`, and the stage holds a group.
        // `finish` converts the folds' words to the type of `out`.
        unsafe {
            to.write(group.count, stage.as_mut_ptr().cast(), |to| {
                self.finish.run(from, to, group.count)
            })
        }
    }
}
