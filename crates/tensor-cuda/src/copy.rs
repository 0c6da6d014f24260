//! Copies and conversions within one device.

use cudarc::driver::sys;
use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{DType, Result};

use crate::Cuda;
use crate::elementwise::{Elementwise, type_name};
use crate::generated::Recipe;
use crate::params::{Axes, Param};
use crate::source::Source;
use crate::units::Units;

pub(crate) static SOURCE: Source = Source::new("copy.cu", include_str!("copy.cu"));

/// The side of a tile in `transpose`.
const TILE: usize = 32;

/// Mirrors the struct of this name in `copy.cu`.
#[repr(C)]
struct Plane {
    tiles: Axes<4>,
    rows: usize,
    columns: usize,
    to_pitch: isize,
    from_pitch: isize,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and a parameter.
unsafe impl Param for Plane {}

impl Plane {
    /// The tiles of a copy whose destination is packed along its first axis, and its source along another.
    fn of(axes: &[(usize, [isize; 2])]) -> Option<Plane> {
        let packed_in =
            |side: usize, (size, steps): (usize, [isize; 2])| steps[side] == 1 && size >= TILE / 2;
        let across =
            (1..axes.len()).find(|&axis| packed_in(0, axes[0]) && packed_in(1, axes[axis]))?;
        let ((rows, [_, from_pitch]), (columns, [to_pitch, _])) = (axes[0], axes[across]);
        let tiled = |size: usize, steps: [isize; 4]| {
            (size.div_ceil(TILE), steps.map(|step| step * TILE as isize))
        };
        let plane = [tiled(rows, [1, from_pitch, 1, 0]), tiled(columns, [to_pitch, 1, 0, 1])];
        let others = axes[1..across].iter().chain(&axes[across + 1..]);
        let others = others.map(|&(size, [to, from])| (size, [to, from, 0, 0]));
        let tiles = Axes::new(plane.into_iter().chain(others));
        Some(Plane { tiles, rows, columns, to_pitch, from_pitch })
    }
}

/// A copy from one type to another.
#[derive(Clone, PartialEq, Eq)]
struct Conversion {
    from: DType,
    to: DType,
}

impl Recipe for Conversion {
    const KERNELS: &'static [&'static str] = &Elementwise::KERNELS;

    fn source(&self) -> Source {
        let outputs = &[(self.to, format!("converted<{}>(x0)", type_name(self.to)))];
        let function = Elementwise {
            inputs: &[self.from],
            outputs,
            constants: 0,
            definitions: "",
            statements: "",
        };
        function.source("conversion", Vec::new)
    }
}

/// Loads the kernels of every copy that keeps its type.
pub(crate) fn prepare(cuda: &Cuda) -> Result<()> {
    ["copy", "transpose"].into_iter().try_for_each(|name| cuda.prepare("copy", &SOURCE, name))
}

/// # Safety
/// Both operands are on `cuda` and have one shape, which is not empty. `from` is written, and `to`
/// overlaps neither itself nor `from`.
pub(crate) unsafe fn copy(cuda: &Cuda, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
    if from.dtype() != to.dtype() {
        let conversion = Conversion { from: from.dtype(), to: to.dtype() };
        // SAFETY: the recipe has these views' types and no constant, and the two do not overlap.
        return unsafe { cuda.elementwise("copy", &conversion, (&[to], &[from]), &[0]) };
    }
    let (walk, size) =
        (Walk::unordered(to.shape(), [to.strides(), from.strides()]), to.dtype().size());
    if matches!(walk.axes(), [(_, [1, 1])]) {
        let (bytes, to, from) = (walk.count() * size, to.ptr(), from.ptr());
        // SAFETY: the walk has one axis with steps of 1, so each side is exactly these packed bytes.
        return cuda.enqueue("copy", |stream| unsafe {
            sys::cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, stream).result()
        });
    }
    if let Some(plane) = Plane::of(walk.axes()) {
        let params: [&dyn Param; _] = [&to.ptr(), &from.ptr(), &plane, &(size as u32)];
        // SAFETY: these are `transpose`'s parameters, and the tiles, cut off at the plane's edges, reach
        // exactly the operands' elements.
        return unsafe { cuda.launch("copy", &SOURCE, "transpose", plane.tiles.count(), params) };
    }
    let units = Units::new(&walk, to, from, 0);
    let params: [&dyn Param; _] = [&to.ptr(), &from.ptr(), &units.axes, &units.bytes];
    // SAFETY: these are `copy`'s parameters, and the units are aligned and cover exactly the operands' elements.
    unsafe { cuda.launch("copy", &SOURCE, "copy", units.blocks(), params) }
}
