//! Copying between any two layouts on the host.

use tensor_simd::{MAX_LANES, Simd, Vector, dispatch};

use super::convert::{CopySpan, Span, copier};
use crate::backend::RawView;
use crate::walk::Walk;
use crate::{Cpu, Isa};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 16;
/// The side of the squares that a transposing copy works in, so that both sides stay in cache.
const BLOCK: usize = 32;

/// # Safety
/// Both operands are on the host and have one shape, which is not empty. `from` is written. `to`
/// overlaps neither itself nor `from`, and nothing else uses it during the call.
pub(super) unsafe fn copy(cpu: &Cpu, from: RawView<'_>, to: RawView<'_>) {
    let copy = Copier { from, to, isa: cpu.isa(), span: copier(from.dtype(), to.dtype()) };
    let walk = Walk::unordered(to.shape(), [to.strides(), from.strides()]);
    let axes = walk.axes();
    let source_step = |&axis: &usize| {
        let (_, [_, step]) = axes[axis];
        step.unsigned_abs()
    };
    let across = (1..axes.len()).filter(|axis| source_step(axis) != 0).min_by_key(source_step);
    let Some(across) = across.filter(|axis| source_step(axis) < source_step(&0)) else {
        return cpu.parallel_ranges(walk.count(), GRAIN, &|range| {
            for run in walk.runs(range) {
                // SAFETY: a run of the walk lies inside both operands, and no two runs share an element.
                unsafe { (copy.span)(copy.isa, copy.at(run.offsets, walk.steps(), run.len)) };
            }
        });
    };

    // The two sides are fastest along different axes: go through their plane in blocks.
    let ((columns, column_steps), (rows, row_steps)) = (axes[0], axes[across]);
    let others = (1..axes.len()).filter(|&axis| axis != across).map(|axis| axes[axis]);
    let planes = Walk::from_axes(others);
    let (bands, per_band) = (rows.div_ceil(BLOCK), columns.div_ceil(BLOCK));
    let grain = GRAIN / (rows.min(BLOCK) * columns.min(BLOCK));
    cpu.parallel_ranges(planes.count() * bands * per_band, grain, &|blocks| {
        for block in blocks {
            let (band, column) = (block / per_band, block % per_band * BLOCK);
            let (plane, row) = (planes.offsets(band / bands), band % bands * BLOCK);
            let offsets = [0, 1].map(|i| {
                plane[i] + row as isize * row_steps[i] + column as isize * column_steps[i]
            });
            let first = copy.at(offsets, column_steps, BLOCK.min(columns - column));
            // SAFETY: the block is cut to the plane's edges, and no two blocks share an element.
            unsafe { copy.block(first, row_steps, BLOCK.min(rows - row)) };
        }
    });
}

struct Copier<'a> {
    from: RawView<'a>,
    to: RawView<'a>,
    isa: Isa,
    span: CopySpan,
}

impl Copier<'_> {
    fn at(&self, offsets: [isize; 2], steps: [isize; 2], len: usize) -> Span {
        self.shift(Span { to: self.to.ptr(), from: self.from.ptr(), steps, len }, offsets, 1)
    }

    fn shift(&self, span: Span, steps: [isize; 2], by: usize) -> Span {
        let bytes = |step: isize, side: RawView<'_>| step * (by * side.dtype().size()) as isize;
        let to = span.to.wrapping_offset(bytes(steps[0], self.to));
        Span { to, from: span.from.wrapping_offset(bytes(steps[1], self.from)), ..span }
    }

    /// Copies `rows` spans that are `row_steps` apart.
    ///
    /// # Safety
    /// Each of them meets the contract of [`CopySpan`].
    unsafe fn block(&self, first: Span, row_steps: [isize; 2], rows: usize) {
        let plain =
            self.from.dtype() == self.to.dtype() && first.steps[0] == 1 && row_steps[1] == 1;
        // SAFETY: every span is part of a row of the block. `plain` and the size are what `transpose`
        // requires, and vectors move elements of their size without changing a bit.
        unsafe {
            let (done_rows, done_columns) = match self.to.dtype().size() {
                4 if plain => dispatch!(self.isa, S => S::vectorize(
                    #[inline(always)] || transpose::<<S as Simd>::F32>(first, row_steps[0], rows))),
                8 if plain => dispatch!(self.isa, S => S::vectorize(
                    #[inline(always)] || transpose::<<S as Simd>::F64>(first, row_steps[0], rows))),
                _ => (0, 0),
            };
            for row in 0..rows {
                let done = if row < done_rows { done_columns } else { 0 };
                if done < first.len {
                    let rest = self.shift(self.shift(first, row_steps, row), first.steps, done);
                    (self.span)(self.isa, Span { len: first.len - done, ..rest });
                }
            }
        }
    }
}

/// Transposes the whole squares of vectors in a block, and returns the rows and columns they cover.
///
/// # Safety
/// As for [`Copier::block`], where the destination is packed along a row, the source is packed along
/// a column, and both have elements of a lane's size.
#[inline(always)]
unsafe fn transpose<V: Vector>(first: Span, row_step: isize, rows: usize) -> (usize, usize) {
    let (to, from) = (first.to.cast::<V::Elem>(), first.from.cast::<V::Elem>());
    let (rows, columns) = (rows - rows % V::LANES, first.len - first.len % V::LANES);
    for row in (0..rows).step_by(V::LANES) {
        for column in (0..columns).step_by(V::LANES) {
            let mut square = [V::zero(); MAX_LANES];
            // SAFETY: the square is inside the block.
            unsafe {
                for (i, vector) in square[..V::LANES].iter_mut().enumerate() {
                    *vector = V::load(from.offset((column + i) as isize * first.steps[1]).add(row));
                }
                V::transpose(&mut square);
                for (i, vector) in square[..V::LANES].iter().enumerate() {
                    vector.store(to.offset((row + i) as isize * row_step).add(column));
                }
            }
        }
    }
    (rows, columns)
}
