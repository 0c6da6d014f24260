//! Cutting a map's views into tiles.

use tensor_core::__private::Walk;
use tensor_core::MAX_RANK;
use tensor_core::backend::RawView;

use crate::backend::{Formula, MapArgs};

/// The most views that a map has.
pub(super) const VIEWS: usize = Formula::MAX_OUTPUTS + Formula::MAX_INPUTS;
/// What a tile shrinks to if every term needs a register of the widest type.
pub(super) const LEAST_CHUNK: usize = 64;
/// The least width of a tile in which some view is transposed, and its greatest height.
const SQUARE: usize = LEAST_CHUNK;

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    /// A tile is a piece of one row.
    Row,
    /// A tile is several whole rows.
    Rows,
    /// A tile is a piece of several rows.
    Square,
}

/// The merged axes of the outputs and then the inputs. Rows lie along the first output's densest.
pub(super) struct Grid<'a> {
    args: &'a MapArgs<'a>,
    walk: &'a Walk<VIEWS>,
    /// The axis from row to row, or zero if there is one row. The others go from plane to plane.
    down: usize,
    cut: Cut,
}

impl<'a> Grid<'a> {
    #[inline]
    pub(super) fn walk(args: &MapArgs<'_>) -> Walk<VIEWS> {
        let mut strides = [&[0; MAX_RANK][..]; VIEWS];
        for (strides, view) in strides.iter_mut().zip(args.outputs.iter().chain(args.inputs)) {
            *strides = view.strides();
        }
        Walk::unordered(args.outputs[0].shape(), strides)
    }

    #[inline]
    pub(super) fn new(args: &'a MapArgs<'a>, walk: &'a Walk<VIEWS>) -> Grid<'a> {
        let axes = walk.axes();
        let mut grid = Grid { args, walk, down: 0, cut: Cut::Row };
        if axes.len() == 1 {
            return grid;
        }
        let denser = (0..grid.views()).find_map(|view| {
            let step = |axis: &usize| axes[*axis].1[view].unsigned_abs();
            (1..axes.len()).filter(|axis| (1..step(&0)).contains(&step(axis))).min_by_key(step)
        });
        let (width, next) = (axes[0].0, denser.unwrap_or(1));
        let longest = || (1..axes.len()).max_by_key(|&axis| axes[axis].0).unwrap_or(next);
        grid.down = if width * axes[next].0 < LEAST_CHUNK { longest() } else { next };
        grid.cut = match denser {
            _ if width < LEAST_CHUNK => Cut::Rows,
            Some(_) => Cut::Square,
            None => Cut::Row,
        };
        grid
    }

    /// The elements in a view.
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.walk.count()
    }

    #[inline]
    pub(super) fn views(&self) -> usize {
        self.args.outputs.len() + self.args.inputs.len()
    }

    #[inline]
    pub(super) fn view(&self, view: usize) -> RawView<'a> {
        let outputs = self.args.outputs;
        if view < outputs.len() { outputs[view] } else { self.args.inputs[view - outputs.len()] }
    }

    /// The width and height of a plane.
    #[inline]
    pub(super) fn plane(&self) -> [usize; 2] {
        let axes = self.walk.axes();
        [axes[0].0, if self.down == 0 { 1 } else { axes[self.down].0 }]
    }

    /// Along a row and to the next.
    #[inline]
    pub(super) fn steps(&self, view: usize) -> [isize; 2] {
        [0, self.down].map(|axis| self.walk.axes()[axis].1[view])
    }

    /// The width and height of a whole tile of at most `chunk` elements, at least [`LEAST_CHUNK`].
    #[inline]
    pub(super) fn tile(&self, chunk: usize) -> [usize; 2] {
        let [width, height] = self.plane();
        let width = match self.cut {
            Cut::Row => return [width.min(chunk), 1],
            Cut::Rows => width,
            Cut::Square => (chunk / height.min(SQUARE)).clamp(SQUARE, width),
        };
        [width, height.min(chunk / width)]
    }

    #[inline]
    pub(super) fn is_transposed(&self) -> bool {
        self.cut == Cut::Square
    }

    /// Where a plane starts in each view.
    #[inline(always)]
    pub(super) fn origins(&self, mut plane: usize) -> [*mut u8; VIEWS] {
        let mut origins = [std::ptr::null_mut(); VIEWS];
        (0..self.views()).for_each(|view| origins[view] = self.view(view).ptr());
        let axes = self.walk.axes().iter().enumerate().skip(1);
        for (_, (size, strides)) in axes.filter(|&(axis, _)| axis != self.down) {
            for (view, origin) in origins[..self.views()].iter_mut().enumerate() {
                let step = strides[view] * self.view(view).dtype().size() as isize;
                *origin = origin.wrapping_offset((plane % size) as isize * step);
            }
            plane /= size;
        }
        origins
    }

    /// Whether a tile of the view is packed where it lies.
    #[inline]
    pub(super) fn is_packed(&self, view: usize) -> bool {
        match self.cut {
            Cut::Row => self.steps(view)[0] == 1,
            Cut::Rows => self.steps(view) == [1, self.plane()[0] as isize],
            Cut::Square => false,
        }
    }

    /// Whether the view is one element throughout.
    #[inline]
    pub(super) fn is_scalar(&self, view: usize) -> bool {
        self.walk.axes().iter().all(|(_, strides)| strides[view] == 0)
    }

    /// Whether the view is one element in each tile.
    #[inline]
    pub(super) fn repeats(&self, view: usize) -> bool {
        let [along, down] = self.steps(view);
        along == 0 && (self.cut == Cut::Row || down == 0)
    }
}
