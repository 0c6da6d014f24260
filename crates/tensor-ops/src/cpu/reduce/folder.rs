//! Choosing the loops of a reduction.

use tensor_core::{DType, Isa};
use tensor_simd::{Portable, dispatch};

use super::folds::{
    FloatProduct, Fold, Folds, Greatest, GreatestInteger, ShrunkenTotal, Total, WrappingProduct,
    WrappingTotal,
};
use super::loops::{
    FoldSlab, fold_across, fold_along, greatest_across, greatest_along, sum_across, sum_along,
};
use super::slab::Slab;
use crate::backend::Reduction;

pub(super) fn finds_position(reduction: Reduction) -> bool {
    matches!(reduction, Reduction::Argmax | Reduction::Argmin)
}

/// The loops of one reduction.
pub(super) struct Folder {
    /// The type of a slab.
    pub(super) reads: DType,
    fold: FoldSlab,
    /// Folds in the values and notes of a later part.
    pub(super) join: fn(&mut Folds, &[u64], &[u64]),
    /// The bits that reverse the order of values, for a minimum to be found as a maximum.
    pub(super) flip: u64,
    identity: u64,
    has_position: bool,
}

impl Folder {
    pub(super) fn new(isa: Isa, reduction: Reduction, dtype: DType, across: bool) -> Folder {
        use Reduction::*;
        let real = if dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let position = finds_position(reduction);
        let mut folder = match (reduction, dtype.is_float()) {
            (Sum | Mean, true) => Folder::of::<Total>(
                real,
                dispatch!(isa, S => match (real, across) {
                    (DType::F32, false) => sum_along::<S, f32>,
                    (DType::F32, true) => sum_across::<S, f32>,
                    (_, false) => sum_along::<S, f64>,
                    (_, true) => sum_across::<S, f64>,
                }),
            ),
            (Sum | Mean, false) => Folder::plain::<WrappingTotal>(DType::I64, across),
            (Product, true) => Folder::plain::<FloatProduct>(DType::F64, across),
            (Product, false) => Folder::plain::<WrappingProduct>(DType::I64, across),
            (_, true) => Folder::of::<Greatest>(
                real,
                match (real, across, position) {
                    (DType::F32, false, false) => {
                        dispatch!(isa, S => greatest_along::<S, f32, false>)
                    }
                    (DType::F32, false, true) => {
                        dispatch!(isa, S => greatest_along::<S, f32, true>)
                    }
                    (DType::F32, true, _) => dispatch!(isa, S => greatest_across::<S, f32>),
                    (_, false, _) => greatest_along::<Portable, f64, true>,
                    (_, true, _) => greatest_across::<Portable, f64>,
                },
            ),
            (_, false) => Folder::plain::<GreatestInteger>(DType::I64, across),
        };
        folder.has_position = position;
        if matches!(reduction, Min | Argmin) {
            folder.flip = if dtype.is_float() { 1 << 63 } else { u64::MAX };
        }
        folder
    }

    /// The slow sum of floats that cannot overflow, since it takes each term times `SHRINK`.
    pub(super) fn shrunken_sum(across: bool) -> Folder {
        Folder::plain::<ShrunkenTotal>(DType::F64, across)
    }

    fn of<F: Fold>(reads: DType, fold: FoldSlab) -> Folder {
        let join = |folds: &mut Folds, values: &[u64], notes: &[u64]| {
            for (i, (&value, &note)) in values.iter().zip(notes).enumerate() {
                F::join(&mut folds.values[i], &mut folds.notes[i], value, note);
            }
        };
        Folder { reads, fold, join, flip: 0, identity: F::IDENTITY, has_position: false }
    }

    fn plain<F: Fold>(reads: DType, across: bool) -> Folder {
        Folder::of::<F>(reads, if across { fold_across::<F> } else { fold_along::<F> })
    }

    /// Folds in a slab, which must have the type and the direction that the folder was made for.
    #[inline(always)]
    pub(super) fn fold(&self, folds: &mut Folds, slab: &Slab<'_>) {
        (self.fold)(folds, slab, self.flip)
    }

    /// Empties `count` folds, whose first element will have this position.
    pub(super) fn start(&self, folds: &mut Folds, count: usize, position: usize) {
        folds.values[..count].fill(self.identity);
        folds.notes[..count].fill(if self.has_position { position as u64 } else { 0 });
    }
}
