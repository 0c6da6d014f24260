//! Ops in which each element of the result comes from the same element of the operands.

use std::num::Wrapping;
use std::ops::Add;

use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{Cpu, DType, with_float};
use tensor_simd::{Lanes, Math, Simd, dispatch};

use super::Wide;
use super::line::{Line, STAGED, Stage};
use super::reduce::for_vectors;
use crate::backend::{BinaryArgs, UnaryArgs};

/// Computes some packed elements. The pointers are the result's and then the operands', all valid
/// for that many elements of the type that it was chosen for. An operand may be the result itself.
type Packed<const N: usize> = unsafe fn([*mut u8; N], usize);

/// # Safety
/// As for [`OpKernels::add`](crate::backend::OpKernels::add).
pub(super) unsafe fn add(cpu: &Cpu, args: &BinaryArgs<'_>) {
    let packed: Packed<3> = dispatch!(cpu.isa(), S => match args.out.dtype() {
        DType::U8 => add_integers::<S, Wrapping<u8>>,
        DType::I32 | DType::U32 => add_integers::<S, Wrapping<u32>>,
        DType::I64 => add_integers::<S, Wrapping<u64>>,
        float => with_float!(float, T => add_floats::<S, T>),
    });
    // SAFETY: the caller's promise.
    unsafe { map(cpu, [args.out, args.a, args.b], 1 << 16, packed) }
}

/// # Safety
/// As for [`OpKernels::gelu`](crate::backend::OpKernels::gelu).
pub(super) unsafe fn gelu(cpu: &Cpu, args: &UnaryArgs<'_>) {
    let packed: Packed<2> =
        dispatch!(cpu.isa(), S => with_float!(args.out.dtype(), T => gelu_floats::<S, T>));
    // SAFETY: the caller's promise.
    unsafe { map(cpu, [args.out, args.x], 1 << 14, packed) }
}

/// Runs `packed` over the result and its operands, in tasks of `grain` elements. The tasks are the
/// same on any number of threads, since which of two NaNs survives may depend on where they are cut.
///
/// # Safety
/// The views have one shape and the type of `packed`. The first is exclusive, and the others are
/// written and either apart from it or the same as it.
unsafe fn map<const N: usize>(cpu: &Cpu, views: [RawView<'_>; N], grain: usize, packed: Packed<N>) {
    let walk = Walk::unordered(views[0].shape(), views.map(RawView::strides));
    let (count, steps) = (walk.count(), walk.steps());
    cpu.parallel(count / grain, count.div_ceil(grain), &|task, _| {
        for run in walk.runs(task * grain..count.min((task + 1) * grain)) {
            let lines = std::array::from_fn(|i| Line::of(views[i], run.offsets[i], steps[i]));
            // SAFETY: the caller's promise; no other task has this run.
            unsafe {
                if steps == [1; N] {
                    packed(lines.map(Line::ptr), run.len);
                } else {
                    staged(lines, run.len, packed);
                }
            }
        }
    });
}

/// # Safety
/// As for [`Packed`], but the elements need not be packed.
unsafe fn staged<const N: usize>(lines: [Line; N], len: usize, packed: Packed<N>) {
    let mut stages: [Stage; N] = std::array::from_fn(|_| Stage::new());
    let spares = stages.each_mut().map(Stage::ptr);
    for start in (0..len).step_by(STAGED) {
        let (len, mut pointers) = (STAGED.min(len - start), spares);
        // SAFETY: the caller's promise; each line has a stage of its own, which holds `len` elements.
        unsafe {
            for i in 1..N {
                pointers[i] = lines[i].skip(start).read(len, spares[i]).cast_mut();
            }
            lines[0].skip(start).write(len, spares[0], |out| {
                pointers[0] = out;
                packed(pointers, len);
            });
        }
    }
}

unsafe fn add_floats<S: Simd, T: Lanes>(pointers: [*mut u8; 3], len: usize) {
    let [out, a, b] = pointers.map(<*mut u8>::cast::<T>);
    S::vectorize(
        #[inline(always)]
        move || {
            for_vectors::<Wide<T, S>>(
                len,
                // SAFETY: the contract of `Packed`.
                #[inline(always)]
                |i, n| unsafe {
                    let sum = T::load_n::<S>(a.add(i), n) + T::load_n::<S>(b.add(i), n);
                    T::store_n::<S>(sum, out.add(i), n);
                },
            )
        },
    )
}

unsafe fn add_integers<S: Simd, T: Copy + Add<Output = T>>(pointers: [*mut u8; 3], len: usize) {
    // Reading a group before writing any of it lets the compiler use vectors where `out` is `a`.
    const GROUP: usize = 32;
    let [out, a, b] = pointers.map(<*mut u8>::cast::<T>);
    S::vectorize(
        // SAFETY: the contract of `Packed`.
        #[inline(always)]
        move || unsafe {
            for group in 0..len / GROUP {
                let mut sums = a.cast::<[T; GROUP]>().add(group).read();
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum = *sum + b.add(group * GROUP + i).read();
                }
                out.cast::<[T; GROUP]>().add(group).write(sums);
            }
            for i in len - len % GROUP..len {
                out.add(i).write(a.add(i).read() + b.add(i).read());
            }
        },
    )
}

unsafe fn gelu_floats<S: Simd, T: Lanes>(pointers: [*mut u8; 2], len: usize) {
    let [out, x] = pointers.map(<*mut u8>::cast::<T>);
    S::vectorize(
        #[inline(always)]
        move || {
            for_vectors::<Wide<T, S>>(
                len,
                // SAFETY: the contract of `Packed`.
                #[inline(always)]
                |i, n| unsafe {
                    T::store_n::<S>(T::Real::gelu::<S>(T::load_n::<S>(x.add(i), n)), out.add(i), n);
                },
            )
        },
    )
}
