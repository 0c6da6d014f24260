//! Running sums and products. Each row is taken in its own order, so no bit depends on the threads.

use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Element, Result, with_element};

use super::reduce::{FloatProduct, Fold};
use super::rows::{GRAIN, Group, Rows};
use crate::backend::{AxisArgs, CpuKernel, ScanArgs};

/// The most neighbouring rows that advance together.
const SIDE_BY_SIDE: usize = 64;
/// An f64 of at least this size, 2^900, is added apart from the smaller ones, whose sum cannot overflow.
const LARGE: f64 = f64::from_bits((1023 + 900) << 52);
/// What such a term is divided by, 2^64, so that no sum of them overflows either.
const SCALE: f64 = (1u128 << 64) as f64;

impl CpuKernel for ScanArgs<'_> {
    unsafe fn run(&self, cpu: &Cpu, _: Work<'_>) -> Result<()> {
        let ScanArgs { x, axis, multiplies, out } = *self;
        let rows = Rows::new(&AxisArgs { x, axis, out });
        // Neighbours share cache lines unless the elements of a row lie closer together than they do.
        let is_across = rows.across[0].unsigned_abs() < rows.along[0].unsigned_abs();
        let width = if is_across { SIDE_BY_SIDE.min(rows.neighbours()) } else { 1 };
        let scan: unsafe fn(&ScanArgs<'_>, &Rows, Group) = with_element!(x.dtype(), T => if multiplies { scan::<T, Product> } else { scan::<T, Sum> });
        cpu.parallel_ranges(rows.groups(width), GRAIN / (rows.len * width), &|numbers| {
            // SAFETY: `T` is the type of `x`, the rows are those of the arguments, and no other thread has
            // this group.
            numbers.for_each(|number| unsafe { scan(self, &rows, rows.group(width, number)) });
        });
        Ok(())
    }
}

/// Writes the totals of one group of rows.
///
/// # Safety
/// `x` holds written `T`s, and `out` has the type of their totals. The group is one of theirs, and nothing
/// else uses its results.
unsafe fn scan<T: Element, Total: Running>(args: &ScanArgs<'_>, rows: &Rows, group: Group) {
    let advance = |total: &mut Total, row: usize, index: usize| {
        let [from, to] = [0, 1].map(|view| {
            group.offsets[view]
                + row as isize * rows.across[view]
                + index as isize * rows.along[view]
        });
        // SAFETY: both offsets are within the group. An element is read before its own total is written.
        unsafe {
            let sum = total.take(args.x.ptr().cast::<T>().offset(from).read());
            args.out.ptr().cast::<T::Total>().offset(to).write(sum);
        }
    };
    if group.count == 1 {
        let mut total = Total::EMPTY;
        return (0..rows.len).for_each(|index| advance(&mut total, 0, index));
    }
    let totals = &mut [Total::EMPTY; SIDE_BY_SIDE][..group.count];
    for index in 0..rows.len {
        totals.iter_mut().enumerate().for_each(|(row, total)| advance(total, row, index));
    }
}

/// The total of a row so far. Which of its parts are used depends on the element type.
trait Running: Copy {
    const EMPTY: Self;

    /// Takes in an element, and returns the new total.
    fn take<T: Element>(&mut self, element: T) -> T::Total;
}

#[derive(Clone, Copy)]
struct Product {
    integers: i64,
    /// The bits of an f64, and the power of two that it lacks.
    floats: [u64; 2],
}

impl Running for Product {
    const EMPTY: Product = Product { integers: 1, floats: [FloatProduct::IDENTITY, 0] };

    #[inline(always)]
    fn take<T: Element>(&mut self, factor: T) -> T::Total {
        if !T::DTYPE.is_float() {
            self.integers = self.integers.wrapping_mul(factor.cast());
            return self.integers.cast();
        }
        let [value, power] = &mut self.floats;
        FloatProduct::fold(value, power, factor.cast::<f64>().to_bits(), 0);
        FloatProduct::value(*value, *power).cast()
    }
}

#[derive(Clone, Copy)]
struct Sum {
    integers: i64,
    floats: Compensated,
    /// The terms from [`LARGE`] up, divided by [`SCALE`].
    large: Compensated,
}

impl Running for Sum {
    const EMPTY: Sum = Sum { integers: 0, floats: Compensated::ZERO, large: Compensated::ZERO };

    #[inline(always)]
    fn take<T: Element>(&mut self, term: T) -> T::Total {
        if !T::DTYPE.is_float() {
            self.integers = self.integers.wrapping_add(term.cast());
            return self.integers.cast();
        }
        let (term, is_f64): (f64, _) = (term.cast(), T::DTYPE == DType::F64);
        if is_f64 && term.abs() >= LARGE {
            self.large.add(term / SCALE);
        } else {
            self.floats.add(term);
        }
        if is_f64 && self.large.value() != 0.0 {
            return ((self.large.value() + self.floats.value() / SCALE) * SCALE).cast();
        }
        self.floats.value().cast()
    }
}

/// A sum that keeps what each addition rounds away, by Knuth's two-sum.
#[derive(Clone, Copy)]
struct Compensated {
    sum: f64,
    lost: f64,
}

impl Compensated {
    const ZERO: Compensated = Compensated { sum: 0.0, lost: 0.0 };

    #[inline(always)]
    fn add(&mut self, term: f64) {
        let sum = self.sum + term;
        let taken = sum - self.sum;
        self.lost += (self.sum - (sum - taken)) + (term - taken);
        self.sum = sum;
    }

    /// Once the sum is infinite, what was lost is NaN and means nothing.
    #[inline(always)]
    fn value(self) -> f64 {
        if self.sum.is_finite() { self.sum + self.lost } else { self.sum }
    }
}
