//! Computes a queued product.

use super::descriptors::{Compute, Layout, Type};
use super::problem::Problem;
use crate::queue::Access;
use crate::status::Outcome;
use half::{bf16, f16};
use std::ops::Range;

/// `D = alpha op(A) op(B) + beta C + bias`, with aligned operands.
pub struct Product {
    pub problem: Problem,
    /// Of A, B, C, D and the bias.
    pub pointers: [usize; 5],
    pub alpha: f64,
    pub beta: f64,
    pub splits: usize,
    pub workspace: (usize, usize),
}

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const D: usize = 3;
const BIAS: usize = 4;

impl Type {
    /// # Safety
    /// `address` is readable and aligned.
    pub unsafe fn read(self, address: usize) -> f64 {
        // SAFETY: `address` is readable and aligned, and each arm reads one element of this type.
        unsafe {
            match self {
                Self::F16 => (*(address as *const f16)).to_f32_const().into(),
                Self::Bf16 => (*(address as *const bf16)).to_f32_const().into(),
                Self::F32 => (*(address as *const f32)).into(),
                Self::F64 => *(address as *const f64),
            }
        }
    }

    /// # Safety
    /// `address` is writable and aligned.
    unsafe fn write(self, address: usize, value: f64) {
        // SAFETY: `address` is writable and aligned, and each arm writes one element of this type.
        unsafe {
            match self {
                Self::F16 => *(address as *mut f16) = f16::from_f32(value as f32),
                Self::Bf16 => *(address as *mut bf16) = bf16::from_f32(value as f32),
                Self::F32 => *(address as *mut f32) = value as f32,
                Self::F64 => *(address as *mut f64) = value,
            }
        }
    }

    fn round(self, value: f64) -> f64 {
        let mut slot = 0f64;
        let address = &raw mut slot as usize;
        // SAFETY: the slot is as large and as aligned as any type.
        unsafe {
            self.write(address, value);
            self.read(address)
        }
    }
}

/// Rounds to 10 bits of fraction, ties away from zero.
fn to_tf32(value: f64) -> f32 {
    let value = value as f32;
    if value.is_finite() { f32::from_bits((value.to_bits() + 0x1000) & !0x1fff) } else { value }
}

/// The type of `matrixmultiply`'s products.
type Gemm<T> = unsafe fn(
    usize,
    usize,
    usize,
    T,
    *const T,
    isize,
    isize,
    *const T,
    isize,
    isize,
    T,
    *mut T,
    isize,
    isize,
);

impl Product {
    fn uses(&self, operand: usize) -> bool {
        let products = self.alpha != 0.0;
        [products, products, self.beta != 0.0, true, self.problem.operation.adds_bias][operand]
    }

    /// The start and size of all that it touches.
    pub fn ranges(&self) -> impl Iterator<Item = (usize, usize)> {
        let operands = (A..=BIAS).filter(|&operand| self.uses(operand));
        let operands = operands.map(|i| (self.pointers[i], self.problem.layouts[i].bytes()));
        operands.chain((self.workspace.1 > 0).then_some(self.workspace))
    }

    pub fn run(&self, access: &mut Access) -> Outcome {
        for (start, bytes) in self.ranges() {
            access.open(start, bytes)?;
        }
        let Problem { operation, layouts, .. } = self.problem;
        let scale = operation.scale;
        self.scribble();
        for batch in 0..layouts[D].batches {
            let [c, bias] = [C, BIAS].map(|operand| self.gather(operand, batch, |x| x));
            // If D overlaps A or B, which it must not, the result shows it.
            self.scatter(batch, |_| f64::NAN);
            let sums = match operation.compute {
                Compute::F32 => self.multiply(batch, matrixmultiply::sgemm, |x| x as f32),
                Compute::Tf32 => self.multiply(batch, matrixmultiply::sgemm, to_tf32),
                Compute::F64 => self.multiply(batch, matrixmultiply::dgemm, |x| x),
            };
            let round = |x: f64| if scale == Type::F32 { f64::from(x as f32) } else { x };
            self.scatter(batch, |i| {
                let mut value = sums.get(i).map_or(0.0, |sum| round(self.alpha * sum));
                // Some of an H100's algorithms round to the result's type before they add C.
                let rounded = layouts[D].element.round(value);
                value = c.get(i).map_or(value, |c| round(rounded + self.beta * c));
                bias.get(i).map_or(value, |bias| value + bias)
            });
        }
        self.scribble();
        Ok(())
    }

    fn scribble(&self) {
        if let (start, bytes @ 1..) = self.workspace {
            // SAFETY: `run` has opened the workspace.
            unsafe { (start as *mut u8).write_bytes(0xff, bytes) };
        }
    }

    /// Visits the address of each element of one matrix, in column order.
    fn visit(&self, operand: usize, batch: usize, mut action: impl FnMut(Type, usize)) {
        let Layout { element, rows, columns, leading, stride, .. } = self.problem.layouts[operand];
        let size = element.size();
        for column in 0..columns {
            let start = self.pointers[operand] + (batch * stride + column * leading) * size;
            (0..rows).for_each(|row| action(element, start + row * size));
        }
    }

    /// One matrix, packed; empty if the product does not use it.
    fn gather<T>(&self, operand: usize, batch: usize, convert: impl Fn(f64) -> T) -> Vec<T> {
        let mut values = Vec::new();
        if self.uses(operand) {
            // SAFETY: `run` has opened each operand that is used.
            self.visit(operand, batch, |kind, at| values.push(convert(unsafe { kind.read(at) })));
        }
        values
    }

    fn scatter(&self, batch: usize, value: impl Fn(usize) -> f64) {
        let mut index = 0;
        self.visit(D, batch, |kind, at| {
            // SAFETY: `run` has opened D.
            unsafe { kind.write(at, value(index)) };
            index += 1;
        });
    }

    /// `op(A) op(B)` summed in `T`, packed; empty if alpha is 0.
    fn multiply<T>(&self, batch: usize, gemm: Gemm<T>, convert: impl Fn(f64) -> T) -> Vec<f64>
    where
        T: Copy + Into<f64>,
    {
        if !self.uses(A) {
            return Vec::new();
        }
        let Problem { operation, layouts, m, n, k } = self.problem;
        let [a, b] = [A, B].map(|operand| self.gather(operand, batch, &convert));
        let [(a_row, a_column), (b_row, b_column)] = [A, B].map(|operand| {
            let rows = layouts[operand].rows as isize;
            if operation.transposed[operand] { (rows, 1) } else { (1, rows) }
        });
        let (zero, one) = (convert(0.0), convert(1.0));
        let sum = |inner: Range<usize>| {
            let mut sums = vec![zero; m * n];
            let a = a[inner.start * a_column as usize..].as_ptr();
            let b = b[inner.start * b_row as usize..].as_ptr();
            let (k, to, m_) = (inner.len(), sums.as_mut_ptr(), m as isize);
            // SAFETY: the strides are those of the packed matrices, and `inner` lies within k.
            unsafe { gemm(m, k, n, one, a, a_row, a_column, b, b_row, b_column, zero, to, 1, m_) };
            sums.into_iter().map(Into::into)
        };
        let splits = self.splits.min(k);
        if splits <= 1 {
            return sum(0..k).collect();
        }
        let output = layouts[D].element;
        let mut totals = vec![0.0; m * n];
        for split in 0..splits {
            for (total, part) in
                totals.iter_mut().zip(sum(k * split / splits..k * (split + 1) / splits))
            {
                *total = output.round(*total + part);
            }
        }
        totals
    }
}
