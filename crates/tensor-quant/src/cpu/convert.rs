//! From floats to panels, and back.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensor_blas::serial::column_at;
use tensor_core::__private::SendPtr;
use tensor_core::backend::RawView;
use tensor_core::{Cpu, Element};
use tensor_simd::{MAX_LANES, Simd, VectorU32, dispatch};

use super::chunk::{Factors, step};
use crate::backend::Dequantize;
use crate::blocks;
use crate::format::Format;
use crate::panels::{CHUNK, GROUP, GROUPS, LINE, PANEL, Panels, STEPS};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 14;

/// One panel of new weights, filled with zeros.
///
/// # Safety
/// `all` has the bytes of every panel, on the host, and nothing else uses this one for `'a`.
pub(crate) unsafe fn zeroed_panel<'a>(
    panels: Panels,
    all: SendPtr<u8>,
    index: usize,
) -> &'a mut [u8] {
    let bytes = panels.panel_bytes(panels.k);
    // SAFETY: the panel is exclusive, and is written before it is a slice.
    unsafe {
        let start = all.get().add(index * bytes);
        start.write_bytes(0, bytes);
        std::slice::from_raw_parts_mut(start, bytes)
    }
}

/// # Safety
/// As for [`QuantKernels::quantize`](crate::backend::QuantKernels::quantize), and the elements are `T`s.
pub(super) unsafe fn quantize<T: Element>(
    cpu: &Cpu,
    panels: Panels,
    from: RawView<'_>,
    to: *mut u8,
) -> Option<usize> {
    let (format, [down, across]) = (panels.format, [from.strides()[0], from.strides()[1]]);
    let (from, to) = (SendPtr::new(from.ptr().cast::<T>()), SendPtr::new(to));
    let unfit = AtomicUsize::new(usize::MAX);
    let quantize_chunk = |column: usize, depth: usize, chunk: &mut [u8]| {
        let part = Panels { k: panels.groups_from(depth) * GROUP, ..panels };
        let blocks = &mut [0; GROUPS * Format::Q8_0.block_bytes()][..part.column_bytes(part.k)];
        for (group, block) in blocks.chunks_mut(format.block_bytes()).enumerate() {
            let offset = |i| (depth + group * GROUP + i) as isize * down + column as isize * across;
            // SAFETY: the element is one of the matrix's.
            let x = std::array::from_fn(|i| unsafe { from.get().offset(offset(i)).read() }.cast());
            if !blocks::quantize(format, &x, block) {
                unfit.fetch_min(column, Relaxed);
            }
        }
        blocks::repack(part, blocks, column, chunk);
    };
    cpu.parallel_ranges(panels.n.div_ceil(PANEL), GRAIN / PANEL / panels.k, &|range| {
        for index in range {
            // SAFETY: each panel is in one task.
            let chunks =
                unsafe { zeroed_panel(panels, to, index) }.chunks_mut(panels.panel_bytes(CHUNK));
            for (depth, chunk) in (0..).step_by(CHUNK).zip(chunks) {
                let columns = index * PANEL..panels.n.min((index + 1) * PANEL);
                columns.for_each(|column| quantize_chunk(column, depth, chunk));
            }
        }
    });
    Some(unfit.into_inner()).filter(|&column| column != usize::MAX)
}

/// # Safety
/// The arguments are as their fields say, on the host.
pub(super) unsafe fn dequantize(cpu: &Cpu, args: &Dequantize<'_>) {
    let (Dequantize { panels, indices, .. }, places, along) = (*args, args.places(), args.along());
    let (weights, out) =
        (SendPtr::new(args.weights.cast_mut()), SendPtr::new(args.out.ptr().cast::<f32>()));
    let copy: unsafe fn(Panels, *const u8, usize, *mut f32, isize) =
        dispatch!(up to Avx2: cpu.isa(), S => column::<S>);
    cpu.parallel_ranges(places.count(), GRAIN / panels.k, &|range| {
        for place in range {
            let [index, offset] = places.offsets(place);
            // SAFETY: the walk stays within the indices and `out`, and each index names a column.
            unsafe {
                let column = indices.map_or(place, |indices| column_at(indices, index, panels.n));
                copy(panels, weights.get(), column, out.get().offset(offset), along);
            }
        }
    });
}

/// Writes the values of one column, this far apart.
///
/// # Safety
/// `weights` are the panels, and have the column. `to` is exclusive, and has room for it.
unsafe fn column<S: Simd>(
    panels: Panels,
    weights: *const u8,
    column: usize,
    to: *mut f32,
    along: isize,
) {
    let (format, bits, lanes) = (panels.format, panels.format.bits(), S::U32::LANES);
    let (panel, column, is_long) = (column / PANEL, column % PANEL, format.block_len() == CHUNK);
    S::vectorize(
        #[inline(always)]
        // SAFETY: each chunk and group is within the column's panel, and each element within `k`.
        move || unsafe {
            let (mut factors, mut words) = (Factors::ZERO, [0; MAX_LANES]);
            for depth in (0..panels.k).step_by(CHUNK) {
                let chunk =
                    weights.add(panel * panels.panel_bytes(panels.k) + panels.panel_bytes(depth));
                match is_long {
                    true => factors.read_long::<S>(bits == 6, false, chunk),
                    false => factors.read_short::<S>(
                        format.has_offsets(),
                        chunk,
                        panels.groups_from(depth),
                    ),
                }
                let integers = chunk.add(panels.scale_bytes(panels.groups_from(depth)));
                for at in 0..panels.groups_from(depth) * STEPS {
                    let (group, index) = (at / STEPS, at % STEPS);
                    let first = integers.add(group * bits * LINE + column / lanes * lanes * 4);
                    step::<S>(bits, first, index).store(words.as_mut_ptr());
                    // Every product here is exact, so the values have ggml's bits.
                    let scale = factors.scales[if bits == 6 { at / 4 } else { group }][column];
                    let scale = if is_long {
                        factors.of_scales[column] * scale as i32 as f32
                    } else {
                        f32::from_bits(scale)
                    };
                    for (i, byte) in words[column % lanes].to_le_bytes().into_iter().enumerate() {
                        let value = match format.has_offsets() {
                            true => scale * f32::from(byte) + factors.offsets[group][column],
                            false => scale * (i32::from(byte) - format.middle()) as f32,
                        };
                        to.offset((depth + 4 * at + i) as isize * along).write(value);
                    }
                }
            }
        },
    )
}
