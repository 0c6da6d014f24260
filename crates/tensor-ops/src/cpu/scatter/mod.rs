//! Adding updates to the elements that indices name.
//!
//! Most sums can grow where they lie. Those that need more than their element holds, which are a half
//! type's and the very long ones, have their updates grouped by index first.

mod grouped;
mod repeats;

use tensor_core::__private::Walk;
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Result};

use super::function::Function;
use super::gather::{GRAIN, index_at};
use super::line::address;
use super::loops::Io;
use crate::backend::{CpuKernel, GatherArgs, Pointwise, ScatterAddArgs};

impl CpuKernel for ScatterAddArgs<'_> {
    fn work_bytes(&self, _: &Cpu) -> Result<usize> {
        Ok(grouped::work_bytes(&self.reversed()))
    }

    unsafe fn run(&self, cpu: &Cpu, work: Work<'_>) -> Result<()> {
        let args = &self.reversed();
        // SAFETY: `args` has this call's own views. `add_if_needed` takes every half type, so none is
        // added in place.
        unsafe {
            if !grouped::add_if_needed(cpu, args, work)? {
                add_in_place(cpu, args);
            }
        }
        Ok(())
    }
}

/// # Safety
/// `args` is the reverse of a scatter-add that [`CpuKernel::run`] was given, and
/// the elements are not halves.
unsafe fn add_in_place(cpu: &Cpu, args: &GatherArgs<'_>) {
    /// The least that is worth a call of the vector loop, and a look at its index from each thread.
    const ROW: usize = 16;
    let GatherArgs { x, axis, out: updates, .. } = *args;
    let ([in_x, in_indices], dtype) = (args.strides(), x.dtype());
    let walk = Walk::new(updates.shape(), [updates.strides(), &in_x, &in_indices]);
    if walk.steps() != [1, 1, 0] || walk.axes()[0].0 < ROW {
        // SAFETY: each type has the size and the alignment of the elements. Signed integers wrap as
        // unsigned ones do.
        return unsafe {
            match dtype {
                DType::U8 => add_each(args, &walk, u8::wrapping_add),
                DType::I32 | DType::U32 => add_each(args, &walk, u32::wrapping_add),
                DType::I64 => add_each(args, &walk, u64::wrapping_add),
                DType::F32 => add_each(args, &walk, |a: f32, b| a + b),
                DType::F64 => add_each(args, &walk, |a: f64, b| a + b),
                _ => unreachable!("{dtype} is not added in place"),
            }
        };
    }
    // Each index belongs to one task, which adds its rows in order.
    let add = Function::new(cpu.isa(), Pointwise::Add, dtype, dtype);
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
                    add.call(&Io::new(to, [to, from, from], run.len));
                }
            }
        }
    });
}

/// # Safety
/// As for [`add_in_place`], whose walk this is. `T` has the size and alignment of the elements.
unsafe fn add_each<T>(args: &GatherArgs<'_>, walk: &Walk<3>, add: impl Fn(T, T) -> T) {
    let args @ GatherArgs { x, axis, out: updates, .. } = *args;
    let (steps, stride) = (walk.steps(), x.strides()[axis]);
    for run in walk.runs(0..walk.count()) {
        for i in 0..run.len as isize {
            let [from, to, index] = [0, 1, 2].map(|view| run.offsets[view] + i * steps[view]);
            // SAFETY: the walk stays within the updates and the indices, and within the sums along their
            // other axes. The op has checked that every index is in bounds.
            unsafe {
                let to = x.ptr().cast::<T>().offset(to + index_at(&args, index) * stride);
                to.write(add(to.read(), updates.ptr().cast::<T>().offset(from).read()));
            }
        }
    }
}
