//! A formula as the steps that compute one tile.

use arrayvec::ArrayVec;

use super::grid::VIEWS;
use crate::backend::Formula;
use crate::cpu::function::Function;

pub(super) const TERMS: usize = Formula::MAX_TERMS;

/// The number of some packed elements. The views' tiles come first, then the registers, and then the
/// scalars.
pub(super) type Place = u8;
/// The place of the first register.
pub(super) const REGISTERS: usize = VIEWS;
/// The place of the first scalar.
pub(super) const SCALARS: usize = REGISTERS + TERMS;
/// The number of places.
pub(super) const PLACES: usize = SCALARS + TERMS;

/// Where a term's elements are.
#[derive(Clone, Copy, Default)]
pub(super) struct Value {
    pub(super) place: Place,
    /// Whether the tile has only one element, in which case the place holds a group of its copies.
    pub(super) repeats: bool,
}

/// A term that is the same everywhere, and so is computed once, before any tile.
#[derive(Clone, Copy)]
pub(super) struct Scalar {
    pub(super) source: Source,
    /// The bytes in the element.
    pub(super) size: u8,
}

/// Where a scalar comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Constant([u8; 8]),
    /// The one element of this view.
    View(u8),
    /// A function of earlier scalars.
    Apply {
        function: Function,
        from: [Place; 3],
    },
}

/// One loop over a tile. `size` is the bytes in an element that it writes.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Packs the tile of an input into a register.
    Load {
        view: u8,
        to: Value,
        size: u8,
    },
    Apply {
        function: Function,
        from: [Value; 3],
        to: Value,
        size: u8,
    },
    /// Copies packed elements to the tile of an output.
    Store {
        from: Value,
        view: u8,
        size: u8,
    },
}

/// What the executor relies on, and the compiler provides:
///
/// - A step reads only a scalar, the packed tile of an input, or what an earlier step wrote, and reads it
///   with the type that it has.
/// - A step writes only a register or an output. The place is none of its operands', except that an output
///   may be an input that no later step reads.
/// - Every output is written.
pub(super) struct Program {
    /// The scalars, in the order of their places.
    pub(super) scalars: ArrayVec<Scalar, TERMS>,
    pub(super) steps: ArrayVec<Step, { TERMS + Formula::MAX_OUTPUTS }>,
    /// The views whose next tile is fetched while this one is computed, as bits.
    pub(super) streams: u32,
    /// The most registers in use at once.
    pub(super) registers: usize,
    /// The bytes in the largest element that a register holds.
    pub(super) widest: usize,
    /// The time that an element takes, in additions, roughly.
    pub(super) cost: usize,
}

impl Program {
    /// A program is large, so it is made where it will stay, and compiled in place.
    #[inline(always)]
    pub(super) fn empty() -> Program {
        Program {
            scalars: ArrayVec::new(),
            steps: ArrayVec::new(),
            streams: 0,
            registers: 0,
            widest: 1,
            cost: 0,
        }
    }

    /// Whether it is one loop from the views to a view, which gains nothing from small tiles.
    pub(super) fn is_one_loop(&self) -> bool {
        self.steps.len() == 1 && self.registers == 0
    }
}
