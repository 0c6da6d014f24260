//! Elementwise kernels that are generated for one function and its types. Layouts and constants are
//! arguments, so neither compiles anything.

use std::fmt::Write;
use std::ptr::null_mut;

use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{DType, MAX_RANK, Result};

use crate::Cuda;
use crate::compile::Header;
use crate::generated::Recipe;
use crate::launch::Grid;
use crate::params::{Axes, Param, blocks_for};
use crate::source::Source;

/// The most inputs and outputs together.
const MAX_OPERANDS: usize = 16;
/// What a thread takes of the widest operand.
const PACK_BYTES: usize = 16;
/// The packs along a row and the rows that a block takes, if an input is transposed.
const TILE: (usize, usize) = (8, 32);

/// What `prelude.cuh` calls the type.
pub fn type_name(dtype: DType) -> String {
    dtype.to_string().to_uppercase()
}

fn lanes(operands: impl Iterator<Item = DType>) -> usize {
    PACK_BYTES / operands.map(DType::size).fold(1, usize::max)
}

/// A function of packs, in CUDA C++.
#[derive(Debug)]
pub struct Elementwise<'a> {
    /// The type of each input. The statements find input 0 in `x0`, and so on.
    pub inputs: &'a [DType],
    /// The type of each output, and the variable that the statements leave it in.
    pub outputs: &'a [(DType, String)],
    /// The number of `constants[i]` that the statements read.
    pub constants: usize,
    /// What comes before the function.
    pub definitions: &'a str,
    /// The body of the function.
    pub statements: &'a str,
}

impl Elementwise<'_> {
    /// The kernels of its source.
    pub const KERNELS: [&'static str; 2] = ["packed", "strided"];

    /// The source of its kernels.
    pub fn source(&self, name: &'static str, headers: fn() -> Vec<Header>) -> Source {
        let Elementwise { inputs, outputs, constants, definitions, .. } = *self;
        let lanes = lanes(outputs.iter().map(|(dtype, _)| dtype).chain(inputs).copied());
        let (operands, function) = (outputs.len() + inputs.len(), self.text());
        let text = format!(
            "constexpr int LANES = {lanes}, OPERANDS = {operands}, CONSTANTS = {constants};\n\
             #include \"elementwise.cuh\"\n{definitions}\n{function}"
        );
        Source::generated(name, text, headers)
    }

    /// The function alone. It numbers its operands from the outputs on.
    pub fn text(&self) -> String {
        let Elementwise { inputs, outputs, statements, .. } = *self;
        let mut text =
            "template <class Place> DEVICE void formula(const Place &at, const u64 *constants) {\n"
                .to_string();
        for (i, &dtype) in inputs.iter().enumerate() {
            let (dtype, operand) = (type_name(dtype), outputs.len() + i);
            _ = writeln!(text, "auto x{i} = at.template load<{dtype}>({operand});");
        }
        text += statements;
        for (i, (_, variable)) in outputs.iter().enumerate() {
            _ = writeln!(text, "at.store({i}, {variable});");
        }
        text + "}\n"
    }
}

/// How packs cover operands of any strides. It mirrors the struct of this name in `elementwise.cuh`.
#[repr(C)]
struct Tiling {
    /// Where each pack starts in each operand, and last in its row. No pack crosses the end of a row.
    packs: Axes<{ MAX_OPERANDS + 1 }>,
    /// The distance between a pack's elements in each operand.
    steps: [isize; MAX_OPERANDS],
    /// The length of a row, and the distance in it between a pack's elements.
    len: usize,
    gap: usize,
    /// A bit for each operand whose packs are neighbouring elements, aligned to their size together.
    bundled: u32,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and a parameter.
unsafe impl Param for Tiling {}

impl Tiling {
    fn new<'a>(
        views: impl Iterator<Item = RawView<'a>> + Clone,
        shape: &[usize],
        lanes: usize,
    ) -> Tiling {
        let mut strides = [&[0; MAX_RANK][..]; MAX_OPERANDS + 1];
        strides.iter_mut().zip(views.clone()).for_each(|(to, view)| *to = view.strides());
        let walk = Walk::unordered(shape, strides);
        let ((len, mut steps), rows) = (walk.axes()[0], &walk.axes()[1..]);
        steps[MAX_OPERANDS] = 1;
        let can_bundle = |(i, view): (usize, RawView<'_>)| {
            let whole = rows.iter().all(|(_, strides)| strides[i] % lanes as isize == 0);
            u32::from(steps[i] == 1 && whole && is_aligned(view, lanes)) << i
        };
        let (bundled, in_row) =
            (views.enumerate().map(can_bundle).sum::<u32>(), len.div_ceil(lanes));
        // If the result goes an element at a time, it is neighbouring threads that take neighbours.
        let (bundled, pitch, gap) =
            if bundled & 1 == 1 { (bundled, lanes, 1) } else { (0, 1, in_row) };
        // A product that wraps belongs to an axis of size one, or to a lane past the end of the row.
        let times =
            |steps: [isize; _], by: usize| steps.map(|step: isize| step.wrapping_mul(by as isize));
        let along = (in_row, times(steps, pitch));

        let is_transposed = |strides: &[isize]| {
            steps.iter().zip(strides).any(|(step, &down)| step.abs() > 1 && down == 1)
        };
        let packs = match rows.iter().position(|(_, strides)| is_transposed(strides)) {
            // A block takes a tile, so that it uses the whole of each sector that it reads of that input.
            Some(down) if rows.len() + 3 <= MAX_RANK => {
                let split = |(size, strides): (usize, _), most: usize| {
                    let near = 1 << (size | most).trailing_zeros();
                    ((near, strides), (size / near, times(strides, near)))
                };
                let ((across, far_across), (near, far)) =
                    (split(along, TILE.0), split(rows[down], TILE.1));
                let others = rows[..down].iter().chain(&rows[down + 1..]).copied();
                Axes::new([across, near, far_across, far].into_iter().chain(others))
            }
            _ => Axes::new([along].into_iter().chain(rows.iter().copied())),
        };
        let steps = times(steps, gap);
        Tiling { packs, steps: std::array::from_fn(|i| steps[i]), len, gap, bundled }
    }
}

fn is_aligned(view: RawView<'_>, lanes: usize) -> bool {
    view.ptr().addr().is_multiple_of(lanes * view.dtype().size())
}

impl Cuda {
    /// Queues the function of `recipe` for each element.
    ///
    /// # Safety
    /// The recipe's source is that of an [`Elementwise`] with the types of these views, and `constants` has
    /// more elements than it reads. The views are on this device, and have one shape that is not empty.
    /// The inputs are written. An output overlaps nothing but an input with its strides and size of element.
    #[doc(hidden)]
    pub unsafe fn elementwise<const N: usize>(
        &self,
        op: &str,
        recipe: &impl Recipe,
        (outputs, inputs): (&[RawView<'_>], &[RawView<'_>]),
        constants: &[u64; N],
    ) -> Result<()> {
        let [packed, strided] = Elementwise::KERNELS;
        let views = outputs.iter().chain(inputs).copied();
        let mut pointers = [null_mut(); MAX_OPERANDS];
        views.clone().enumerate().for_each(|(i, view)| pointers[i] = view.ptr());
        let (len, lanes) =
            (outputs[0].layout().len(), lanes(views.clone().map(|view| view.dtype())));
        let is_packed =
            |view: RawView<'_>| view.layout().is_contiguous() && is_aligned(view, lanes);
        if len.is_multiple_of(lanes) && len / lanes < 1 << 31 && views.clone().all(is_packed) {
            let (packs, blocks) = ((len / lanes) as u32, blocks_for(len / lanes));
            // SAFETY: these are the parameters of `packed`, and each view is exactly that many aligned packs.
            return unsafe {
                self.launch_generated(
                    op,
                    recipe,
                    packed,
                    Grid::of(blocks),
                    [&pointers, constants, &packs],
                )
            };
        }
        let tiling = Tiling::new(views, outputs[0].shape(), lanes);
        let blocks = blocks_for(tiling.packs.count()).min(i32::MAX as usize);
        // SAFETY: these are the parameters of `strided`. The tiling walks these views, and marks as bundled
        // only those that it found aligned.
        unsafe {
            self.launch_generated(
                op,
                recipe,
                strided,
                Grid::of(blocks),
                [&pointers, constants, &tiling],
            )
        }
    }
}
