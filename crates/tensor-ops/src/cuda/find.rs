//! The search for a bad index or divisor.

use tensor_core::__private::{CommandQueue, FAULT_WORD_BYTES};
use tensor_core::backend::{Backend, RawView, Work};
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use crate::backend::{Fault, distinct};

pub(super) static SOURCE: Source = Source::new("find.cu", include_str!("find.cu"));

const FIND: &str = "find";

/// Loads the kernel that checks the indices or divisors of `op`.
pub(super) fn prepare(cuda: &Cuda, op: &str) -> Result<()> {
    cuda.prepare(op, &SOURCE, FIND)
}

/// Queues the search that lowers `word` to the position of the first element of `x` that is a `fault`.
///
/// # Safety
/// `x` holds written integers on `cuda`, and is not empty. `word` is a fault word that has been cleared.
pub(super) unsafe fn search(
    cuda: &Cuda,
    x: RawView<'_>,
    fault: Fault,
    word: *mut u8,
) -> Result<()> {
    let (op, zero, least, end) = match fault {
        Fault::Outside { least, end } => ("checking indices", 0, least, end),
        Fault::Zero => ("checking divisors", 1, 0, 0),
    };
    let axes = Axes::of(&distinct(x));
    let params: [&dyn Param; _] = [&word, &Elements::of(x), &axes, &zero, &least, &end];
    // SAFETY: the parameters are those of `find` in `find.cu`, and the axes stay within `x`.
    unsafe { cuda.launch(op, &SOURCE, FIND, blocks_for(axes.count()), params) }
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
    let (walk, dtype, word) = (distinct(x), x.dtype(), work.take(FAULT_WORD_BYTES)?);
    // SAFETY: the lease holds the word. It is all ones once it is cleared, and after the search it is
    // either that or a position in the walk.
    unsafe {
        cuda.clear_fault_word(word.ptr())?;
        search(cuda, x, fault, word.ptr())?;
        let position = read(cuda, word.ptr(), FAULT_WORD_BYTES)?;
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
