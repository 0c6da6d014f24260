//! Writing one bit pattern to every element.

use tensor_core::__private::Walk;
use tensor_core::{Cpu, Isa};
use tensor_simd::{MAX_LANES, Simd, VectorU32, dispatch, stream_fence};

use crate::backend::FillArgs;

/// The bytes that are worth a thread.
const GRAIN_BYTES: usize = 256 << 10;
/// A fill this large would only push everything else out of the caches, so it goes past them.
const STREAM_BYTES: usize = 16 << 20;
/// Shorter runs have too many partly written cache lines to gain from that.
const STREAM_RUN_BYTES: usize = 4 << 10;
/// Shorter runs are not worth a call.
const CALL_BYTES: usize = 64;
const LINE_BYTES: usize = 64;

/// Writes a value to a number of packed elements. The pointer must be writable for that many.
type FillRun<T> = unsafe fn(*mut T, usize, T);

/// # Safety
/// As for [`FillKernels::fill`](crate::backend::FillKernels::fill), and `T` is an integer with the
/// size and alignment of the elements.
pub(super) unsafe fn fill<T: Copy + Sync>(cpu: &Cpu, args: &FillArgs<'_>) {
    let (out, size) = (args.out, size_of::<T>());
    // SAFETY: the bytes are as many as `T`'s, and any bits are a valid integer.
    let value = unsafe { args.value.as_ptr().cast::<T>().read_unaligned() };
    let walk = Walk::unordered(out.shape(), [out.strides()]);
    let (run_len, [step]) = walk.axes()[0];
    let packed = step.unsigned_abs() == 1 && run_len >= CALL_BYTES / size;

    let huge = packed && walk.count() >= STREAM_BYTES / size && run_len >= STREAM_RUN_BYTES / size;
    let one_byte = args.value.iter().all(|&byte| byte == args.value[0]);
    // On x86, `memset` bypasses the caches only when it is given more bytes than they hold, and one
    // thread's part of a fill is often smaller. Elsewhere it avoids reading the lines by itself.
    let streams = huge && (!one_byte || !matches!(cpu.isa(), Isa::Portable | Isa::Neon));
    let fill_run: FillRun<T> = match (streams, one_byte) {
        (true, _) => dispatch!(cpu.isa(), S => stream::<S, T>),
        (false, true) => set_bytes,
        (false, false) => dispatch!(cpu.isa(), S => store::<S, T>),
    };

    cpu.parallel_ranges(walk.count(), GRAIN_BYTES / size, &|range| {
        for run in walk.runs(range) {
            // SAFETY: the run is inside the destination, and no other thread has it.
            unsafe {
                let first = out.ptr().cast::<T>().offset(run.offsets[0]);
                if packed {
                    fill_run(if step < 0 { first.sub(run.len - 1) } else { first }, run.len, value);
                } else {
                    (0..run.len as isize).for_each(|i| first.offset(i * step).write(value));
                }
            }
        }
        if streams {
            stream_fence();
        }
    });
}

/// A [`FillRun`] for a value whose bytes are all equal.
unsafe fn set_bytes<T>(to: *mut T, len: usize, value: T) {
    // SAFETY: `to` is writable for `len` elements, and an integer has a first byte.
    unsafe { to.write_bytes((&raw const value).cast::<u8>().read(), len) }
}

unsafe fn store<S: Simd, T: Copy>(to: *mut T, len: usize, value: T) {
    S::vectorize(
        #[inline(always)]
        move || {
            for i in 0..len {
                // SAFETY: `to` is writable for `len` elements, and `i` is below that.
                unsafe { to.add(i).write(value) };
            }
        },
    )
}

/// A [`FillRun`] after which the thread must call [`stream_fence`].
unsafe fn stream<S: Simd, T: Copy>(to: *mut T, len: usize, value: T) {
    let per_line = LINE_BYTES / size_of::<T>();
    let start = to.align_offset(LINE_BYTES).min(len);
    let end = len - (len - start) % per_line;
    let pattern = [value; MAX_LANES * size_of::<u32>()];
    // SAFETY: the three parts are together the `len` elements at `to`. The pattern covers a vector, and
    // `start..end` is whole, aligned lines, each a whole number of vectors.
    unsafe {
        store::<S, T>(to, start, value);
        S::vectorize(
            #[inline(always)]
            move || {
                let (vector, words) = (S::U32::load(pattern.as_ptr().cast()), to.add(start));
                for i in 0..(end - start) * size_of::<T>() / size_of::<S::U32>() {
                    vector.stream(words.cast::<u32>().add(i * S::U32::LANES));
                }
            },
        );
        store::<S, T>(to.add(end), len - end, value);
    }
}
