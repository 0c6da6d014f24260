//! Copying between any two layouts on the host, a tile at a time.

use std::mem::MaybeUninit;

use super::convert::Conversion;
use super::tile::Tile;
use crate::Cpu;
use crate::backend::RawView;
use crate::walk::Walk;

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 16;
/// The most bytes in a tile on either side, so that both stay in the first cache.
const TILE_BYTES: usize = 16 << 10;
/// From this many bytes on, a packed row is worth a call of its own.
const LONG_ROW: usize = 256;

/// # Safety
/// Both operands are on the host and have one shape, which is not empty. `from` is written. `to`
/// overlaps neither itself nor `from`, and nothing else uses it during the call.
pub(super) unsafe fn copy(cpu: &Cpu, from: RawView<'_>, to: RawView<'_>) {
    let walk = Walk::unordered(to.shape(), [to.strides(), from.strides()]);
    let (axes, sizes) = (walk.axes(), [to, from].map(|side| side.dtype().size()));
    let conversion = Conversion::new(cpu.isa(), from.dtype(), to.dtype());
    let address = |side: RawView<'_>, offset: isize| {
        side.ptr().wrapping_offset(offset * side.dtype().size() as isize)
    };
    let ((width, along), widest) = (axes[0], sizes[0].max(sizes[1]));
    if along == [1, 1] && (axes.len() == 1 || width * widest >= LONG_ROW) {
        return cpu.parallel_ranges(walk.count(), GRAIN, &|range| {
            for run in walk.runs(range) {
                // SAFETY: a run of the walk lies inside both operands, and no two runs share an element.
                unsafe {
                    conversion.run(
                        address(from, run.offsets[1]),
                        address(to, run.offsets[0]),
                        run.len,
                    )
                };
            }
        });
    }

    let (down, tile) = cut(axes, TILE_BYTES / widest);
    let (height, across) = if down == 0 { (1, [0; 2]) } else { axes[down] };
    // The last two offsets are a tile's column and row.
    let tiles = Walk::from_axes(axes.iter().enumerate().map(|(axis, &(size, [to, from]))| {
        let [columns, rows] =
            [(0, tile[0]), (down, tile[1])].map(|(cut, side)| if axis == cut { side } else { 1 });
        let far = (columns * rows) as isize;
        let place =
            [axis == 0, axis == down && down != 0].map(|is_cut| if is_cut { far } else { 0 });
        (
            size.div_ceil(columns * rows),
            [to.wrapping_mul(far), from.wrapping_mul(far), place[0], place[1]],
        )
    }));
    cpu.parallel_ranges(tiles.count(), GRAIN / (tile[0] * tile[1]), &|range| {
        for run in tiles.runs(range) {
            for i in 0..run.len as isize {
                let [in_to, in_from, column, row] =
                    std::array::from_fn(|n| run.offsets[n] + i * tiles.steps()[n]);
                let shape =
                    [tile[0].min(width - column as usize), tile[1].min(height - row as usize)];
                let target = Tile { first: address(to, in_to), steps: [along[0], across[0]] };
                let source = Tile { first: address(from, in_from), steps: [along[1], across[1]] };
                // SAFETY: the tile is clipped to both operands, and no two tiles share an element.
                unsafe {
                    match from.dtype() == to.dtype() {
                        true => source.copy_to(target, shape, widest),
                        false => convert(&conversion, [target, source], shape, sizes),
                    }
                }
            }
        }
    });
}

/// The axis from one row of a tile to the next, or zero if there is one row, and the width and the height of a tile of
/// at most `most` elements. Rows lie along the first axis.
fn cut(axes: &[(usize, [isize; 2])], most: usize) -> (usize, [usize; 2]) {
    /// Fewer elements than this are not worth a tile.
    const FEW: usize = 64;
    let (width, others) = (axes[0].0, 1..axes.len());
    if others.is_empty() {
        return (0, [width.min(most), 1]);
    }
    let source_step = |axis: &usize| axes[*axis].1[1].unsigned_abs();
    let denser = others
        .clone()
        .filter(|axis| (1..source_step(&0)).contains(&source_step(axis)))
        .min_by_key(source_step);
    let (next, longest) = (denser.unwrap_or(1), others.max_by_key(|&axis| axes[axis].0));
    let down = longest.filter(|_| width * axes[next].0 < FEW).unwrap_or(next);
    // A tile that transposes is about square, so that it uses the whole of each cache line on both sides.
    let columns =
        if denser.is_some() { (most / axes[down].0.min(FEW)).max(FEW) } else { most }.min(width);
    (down, [columns, (most / columns).min(axes[down].0)])
}

/// Converts a tile, and packs it on either side where it is not.
///
/// # Safety
/// As for [`Tile::copy_to`], where the elements have the conversion's types, and these `sizes` after and before. The
/// tile has at most [`TILE_BYTES`] in either type.
#[inline(never)]
unsafe fn convert(
    conversion: &Conversion,
    [to, from]: [Tile; 2],
    shape: [usize; 2],
    sizes: [usize; 2],
) {
    #[repr(align(64))]
    struct Stage(MaybeUninit<[u8; TILE_BYTES]>);
    let mut stages = [const { Stage(MaybeUninit::uninit()) }; 2];
    let [converted, packed] =
        stages.each_mut().map(|stage| Tile::packed(stage.0.as_mut_ptr().cast(), shape[0]));
    // SAFETY: a stage holds the tile, and is written before it is read.
    unsafe {
        if !from.is_packed(shape) {
            from.copy_to(packed, shape, sizes[1]);
        }
        let source = if from.is_packed(shape) { from } else { packed };
        let target = if to.is_packed(shape) { to } else { converted };
        conversion.run(source.first, target.first, shape[0] * shape[1]);
        if !to.is_packed(shape) {
            converted.copy_to(to, shape, sizes[0]);
        }
    }
}
