//! The search for a bad index or divisor.

use tensor_core::backend::{Backend, RawView, Work};
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;
use tensor_cuda::cudarc::driver::sys;

use crate::backend::{Fault, distinct};

pub(super) static SOURCE: Source = Source::new("find.cu", include_str!("find.cu"));

const FIND: &str = "find";

/// Loads the kernel that checks the indices or divisors of `op`.
pub(super) fn prepare(cuda: &Cuda, op: &str) -> Result<()> {
    cuda.prepare(op, &SOURCE, FIND)
}

/// The first element of `x` that is a `fault`. The call waits for the stream.
///
/// # Safety
/// As for [`OpKernels::find`](crate::backend::OpKernels::find).
pub(super) unsafe fn find(
    cuda: &Cuda,
    x: RawView<'_>,
    fault: Fault,
    mut work: Work<'_>,
) -> Result<Option<i64>> {
    let (op, zero, least, end) = match fault {
        Fault::Outside { least, end } => ("checking indices", 0, least, end),
        Fault::Zero => ("checking divisors", 1, 0, 0),
    };
    let (walk, dtype, status) = (distinct(x), x.dtype(), work.take(size_of::<u64>())?);
    let params: [&dyn Param; _] =
        [&status.ptr(), &Elements::of(x), &Axes::of(&walk), &zero, &least, &end];
    // SAFETY: the parameters are those of `find` in `find.cu`, and the walk stays within `x`. The
    // status is set before the kernel lowers it, and is then either all ones or a position in the walk.
    unsafe {
        cuda.enqueue(op, |stream| {
            sys::cuMemsetD8Async(status.ptr() as u64, u8::MAX, size_of::<u64>(), stream).result()
        })?;
        cuda.launch(op, &SOURCE, FIND, blocks_for(walk.count()), params)?;
        let position = read(cuda, status.ptr(), size_of::<u64>())?;
        if position == u64::MAX {
            return Ok(None);
        }
        let [offset] = walk.offsets(position as usize);
        let place = x.ptr().wrapping_offset(offset * dtype.size() as isize);
        let bits = read(cuda, place, dtype.size())?;
        Ok(Some(if dtype == DType::I32 { (bits as i32).into() } else { bits as i64 }))
    }
}

/// Up to eight bytes, in the low bits. They go past the device's counters, not being tensor data
/// that the caller gets.
///
/// # Safety
/// `from` is readable on `cuda` for `len` bytes.
unsafe fn read(cuda: &Cuda, from: *const u8, len: usize) -> Result<u64> {
    let mut bytes = [0; 8];
    // SAFETY: the slice has `len` bytes, and `from` has as many on the card.
    unsafe { cuda.download(from, bytes[..len].as_mut_ptr(), len) }?;
    Ok(u64::from_le_bytes(bytes))
}
