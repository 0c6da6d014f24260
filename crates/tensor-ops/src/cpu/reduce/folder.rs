//! Choosing the loops of a reduction.

use tensor_core::{DType, Isa, match_dtype};
use tensor_simd::dispatch;

use super::folds::{
    FloatProduct, Fold, Folds, Greatest, GreatestInteger, Room, ShrunkenTotal, Total,
    WrappingProduct, WrappingTotal,
};
use super::integers::{
    add_across, add_along, extreme_across, extreme_along, multiply_across, multiply_along,
};
use super::loops::{
    FoldSlab, fold_across, fold_along, greatest_across, greatest_along, product_across,
    product_along, sum_across, sum_along,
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
    pub(super) join: fn(&mut Folds<'_>, &[u64], &[u64]),
    /// The bits that reverse the order of values, for a minimum to be found as a maximum.
    pub(super) flip: u64,
    identity: u64,
    has_position: bool,
}

/// The loop `$loop` for each integer type and bool, which it calls `$t`, on the instruction set `$s`.
macro_rules! for_integers {
    ($isa:expr, $dtype:expr, $s:ident, $t:ident => $loop:expr) => {
        dispatch!($isa, $s => match_dtype!($dtype, $t => $loop; I8 i8, I32 i32, I64 i64, U8 u8, U32 u32, Bool bool))
    };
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
            (Sum | Mean, false) => Folder::of::<WrappingTotal>(
                dtype,
                for_integers!(isa, dtype, S, T => if across { add_across::<S, T> } else { add_along::<S, T> }),
            ),
            (Product, true) => Folder::of::<FloatProduct>(
                real,
                dispatch!(isa, S => match_dtype!(real, R =>
                    if across { product_across::<S, R> } else { product_along::<S, R> }; F32 f32, F64 f64)),
            ),
            (Product, false) => Folder::of::<WrappingProduct>(
                dtype,
                match_dtype!(dtype, T => if across { multiply_across::<T> } else { multiply_along::<T> };
                    I8 i8, I32 i32, I64 i64, U8 u8, U32 u32, Bool bool),
            ),
            (_, true) => Folder::of::<Greatest>(
                real,
                dispatch!(isa, S => match_dtype!(real, R => match reduction {
                    _ if across => greatest_across::<S, R>,
                    Max => greatest_along::<S, R, false, false>,
                    Argmax => greatest_along::<S, R, false, true>,
                    Min => greatest_along::<S, R, true, false>,
                    _ => greatest_along::<S, R, true, true>,
                }; F32 f32, F64 f64)),
            ),
            (_, false) => Folder::of::<GreatestInteger>(
                dtype,
                for_integers!(isa, dtype, S, T => match (across, position) {
                    (false, false) => extreme_along::<S, T, false>,
                    (false, true) => extreme_along::<S, T, true>,
                    (true, false) => extreme_across::<S, T, false>,
                    (true, true) => extreme_across::<S, T, true>,
                }),
            ),
        };
        folder.has_position = position;
        if matches!(reduction, Min | Argmin) {
            folder.flip = if dtype.is_float() { 1 << 63 } else { u64::MAX };
        }
        folder
    }

    /// The slow sum of floats that cannot overflow, since it takes each term times `SHRINK`.
    pub(super) fn shrunken_sum(across: bool) -> Folder {
        Folder::of::<ShrunkenTotal>(
            DType::F64,
            if across { fold_across::<ShrunkenTotal> } else { fold_along::<ShrunkenTotal> },
        )
    }

    fn of<F: Fold>(reads: DType, fold: FoldSlab) -> Folder {
        let join = |folds: &mut Folds<'_>, values: &[u64], notes: &[u64]| {
            for (i, (&value, &note)) in values.iter().zip(notes).enumerate() {
                F::join(&mut folds.values[i], &mut folds.notes[i], value, note);
            }
        };
        Folder { reads, fold, join, flip: 0, identity: F::IDENTITY, has_position: false }
    }

    /// Folds in a slab, which must have the type and the direction that the folder was made for.
    #[inline(always)]
    pub(super) fn fold(&self, folds: &mut Folds<'_>, slab: &Slab<'_>) {
        (self.fold)(folds, slab, self.flip)
    }

    /// `count` empty folds, whose first element will have this position.
    pub(super) fn start<'a>(
        &self,
        [values, notes]: &'a mut [Room<u64>; 2],
        count: usize,
        position: usize,
    ) -> Folds<'a> {
        let note = if self.has_position { position as u64 } else { 0 };
        Folds { values: values.filled(count, self.identity), notes: notes.filled(count, note) }
    }
}
