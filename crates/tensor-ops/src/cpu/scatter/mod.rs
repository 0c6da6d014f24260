//! Combining updates with the elements that indices name.
//!
//! Most sums can grow where they lie. Those that need more than their element holds, which are a half
//! type's and the very long ones, have their updates grouped by index first.

mod grouped;
mod repeats;

use tensor_core::__private::Walk;
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Element, Result, with_element};

use super::function::Function;
use super::gather::{GRAIN, index_at};
use super::line::address;
use super::loops::Io;
use crate::backend::{Combine, CpuKernel, GatherArgs, Pointwise, ScatterArgs};

impl CpuKernel for ScatterArgs<'_> {
    fn work_bytes(&self, _: &Cpu) -> Result<usize> {
        Ok(if self.combine == Combine::Add { grouped::work_bytes(&self.reversed()) } else { 0 })
    }

    unsafe fn run(&self, cpu: &Cpu, work: Work<'_>) -> Result<()> {
        let args = &self.reversed();
        // SAFETY: `args` has this call's own views. `add_if_needed` takes every half type, so none is
        // added in place.
        unsafe {
            if self.combine != Combine::Add || !grouped::add_if_needed(cpu, args, work)? {
                combine_in_place(cpu, args, self.combine);
            }
        }
        Ok(())
    }
}

/// # Safety
/// `args` is the reverse of a scatter that [`CpuKernel::run`] was given, and halves are not added.
unsafe fn combine_in_place(cpu: &Cpu, args: &GatherArgs<'_>, combine: Combine) {
    /// The least that is worth a call of the vector loop, and a look at its index from each thread.
    const ROW: usize = 16;
    let GatherArgs { x, axis, out: updates, .. } = *args;
    let ([in_x, in_indices], dtype) = (args.strides(), x.dtype());
    let walk = Walk::new(updates.shape(), [updates.strides(), &in_x, &in_indices]);
    if walk.steps() != [1, 1, 0] || walk.axes()[0].0 < ROW {
        // SAFETY: each type has the size and the alignment of the elements. Signed integers wrap as
        // unsigned ones do.
        return unsafe {
            match (combine, dtype) {
                (Combine::Add, DType::I8 | DType::U8) => {
                    combine_each(args, &walk, u8::wrapping_add)
                }
                (Combine::Add, DType::I32 | DType::U32) => {
                    combine_each(args, &walk, u32::wrapping_add)
                }
                (Combine::Add, DType::I64) => combine_each(args, &walk, u64::wrapping_add),
                (Combine::Add, DType::F32) => combine_each(args, &walk, |a: f32, b| a + b),
                (Combine::Add, DType::F64) => combine_each(args, &walk, |a: f64, b| a + b),
                (Combine::Add, _) => unreachable!("{dtype} is not added in place"),
                (Combine::Replace, _) => {
                    with_element!(dtype, T => combine_each(args, &walk, |_, b: T| b))
                }
                (Combine::Min, _) => {
                    with_element!(dtype, T => combine_each(args, &walk, extreme::<T, true>))
                }
                (Combine::Max, _) => {
                    with_element!(dtype, T => combine_each(args, &walk, extreme::<T, false>))
                }
            }
        };
    }
    // Each index belongs to one task, which takes its rows in order.
    let function = match combine {
        Combine::Replace => Pointwise::Cast(dtype),
        Combine::Add => Pointwise::Add,
        Combine::Min => Pointwise::Minimum,
        Combine::Max => Pointwise::Maximum,
    };
    let function = Function::new(cpu.isa(), function, dtype, dtype);
    let tasks = (walk.count() / GRAIN).min(walk.axes()[0].0 / ROW).clamp(1, cpu.threads());
    cpu.parallel(tasks, tasks, &|task, _| {
        for run in walk.runs(0..walk.count()) {
            let [from, to, index] = run.offsets;
            // SAFETY: the op has checked that every index is in bounds, and a run is packed in both
            // views. Two runs with different indices are different rows, and each index goes to one task.
            unsafe {
                let index = index_at(args, index);
                if tasks == 1 || index as usize % tasks == task {
                    let (from, to) =
                        (address(updates, from), address(x, to + index * x.strides()[axis]));
                    let first = if combine == Combine::Replace { from } else { to };
                    function.call(&Io::new(to, [first, from, from], run.len));
                }
            }
        }
    });
}

/// As `minimum` or `maximum`.
#[inline(always)]
fn extreme<T: Element, const LEAST: bool>(a: T, b: T) -> T {
    let wins = if LEAST { a < b } else { a > b };
    std::hint::select_unpredictable(wins | a.partial_cmp(&a).is_none(), a, b)
}

/// # Safety
/// As for [`combine_in_place`], whose walk this is. `T` has the size and alignment of the elements.
unsafe fn combine_each<T>(args: &GatherArgs<'_>, walk: &Walk<3>, combine: impl Fn(T, T) -> T) {
    let args @ GatherArgs { x, axis, out: updates, .. } = *args;
    let (steps, stride) = (walk.steps(), x.strides()[axis]);
    for run in walk.runs(0..walk.count()) {
        for i in 0..run.len as isize {
            let [from, to, index] = [0, 1, 2].map(|view| run.offsets[view] + i * steps[view]);
            // SAFETY: the walk stays within the updates and the indices, and within the sums along their
            // other axes. The op has checked that every index is in bounds.
            unsafe {
                let to = x.ptr().cast::<T>().offset(to + index_at(&args, index) * stride);
                to.write(combine(to.read(), updates.ptr().cast::<T>().offset(from).read()));
            }
        }
    }
}
