//! Packing together what a mask keeps.
//!
//! Each candidate is written to the next free place, which moves on only if the mask keeps it. So no branch depends
//! on the mask, but for one that skips a whole block with nothing in it.

use tensor_core::__private::Walk;
use tensor_core::MAX_RANK;
use tensor_core::backend::RawView;

/// The candidates that are skipped at once.
const BLOCK: usize = 64;

/// Calls `write(place, i)` for candidates `i` of `len`, so that the last call for each place has a kept one. Places
/// count from `filled`, which it advances, and stay below `room`.
#[inline(always)]
fn compact(
    len: usize,
    keeps: impl Fn(usize) -> bool,
    (filled, room): (&mut usize, usize),
    write: impl Fn(usize, usize),
) {
    let mut place = *filled;
    for start in (0..len).step_by(BLOCK) {
        let block = start..len.min(start + BLOCK);
        if !block.clone().fold(false, |any, i| any | keeps(i)) {
            continue;
        }
        let has_room = place + BLOCK <= room;
        for i in block {
            if has_room || place < room {
                write(place, i);
            }
            place += usize::from(keeps(i));
        }
    }
    *filled = place;
}

/// Writes the index of each true element of the packed `mask`, which has `shape`.
///
/// # Safety
/// `out` is packed i64s on the host, with a row for each true element and a column for each axis. It is not empty.
pub(crate) unsafe fn places(mask: &[bool], shape: &[usize], out: RawView<'_>) {
    let (rank, room, to) = (shape.len(), out.shape()[0], out.ptr().cast::<i64>());
    let (mut index, mut filled) = ([0; MAX_RANK], 0);
    for row in mask.chunks_exact(shape[rank - 1]) {
        let first = filled;
        // SAFETY: each candidate is below the row's length, each place is one of the rows of `out`, and each axis is
        // one of its columns.
        unsafe {
            let write = |place: usize, i: usize| to.add(place * rank + rank - 1).write(i as i64);
            compact(row.len(), |i| *row.get_unchecked(i), (&mut filled, room), write);
            for (axis, &at) in index[..rank - 1].iter().enumerate() {
                (first..filled).for_each(|place| to.add(place * rank + axis).write(at as i64));
            }
        }
        for (at, &size) in index[..rank - 1].iter_mut().zip(shape).rev() {
            *at = if *at + 1 < size { *at + 1 } else { 0 };
            if *at > 0 {
                break;
            }
        }
    }
}

/// Copies each element of `x` where `mask` is true.
///
/// # Safety
/// `x` and `mask` are written, on the host, and have one shape. `out` is packed, has the type of `x`, and has an
/// element for each true one.
pub(crate) unsafe fn elements(x: RawView<'_>, mask: RawView<'_>, out: RawView<'_>) {
    unsafe fn elements_as<T>(x: RawView<'_>, mask: RawView<'_>, out: RawView<'_>) {
        let walk = Walk::new(x.shape(), [x.strides(), mask.strides()]);
        let ([step, mask_step], room, mut filled) = (walk.steps(), out.shape()[0], 0);
        for run in walk.runs(0..walk.count()) {
            // SAFETY: the run lies within both operands, and each place is within `out`.
            unsafe {
                let (from, to) =
                    (x.ptr().cast::<T>().offset(run.offsets[0]), out.ptr().cast::<T>());
                let flags = mask.ptr().cast::<bool>().offset(run.offsets[1]);
                let write = |place: usize, i: usize| {
                    to.add(place).write(from.offset(i as isize * step).read())
                };
                match mask_step {
                    1 => compact(run.len, |i| *flags.add(i), (&mut filled, room), write),
                    _ => compact(
                        run.len,
                        |i| *flags.offset(i as isize * mask_step),
                        (&mut filled, room),
                        write,
                    ),
                }
            }
        }
    }
    // SAFETY: each integer has the size and the alignment of the elements, and takes any bits.
    unsafe {
        match x.dtype().size() {
            1 => elements_as::<u8>(x, mask, out),
            2 => elements_as::<u16>(x, mask, out),
            4 => elements_as::<u32>(x, mask, out),
            _ => elements_as::<u64>(x, mask, out),
        }
    }
}
