//! Turning a batched problem into tasks for threads.
//!
//! Tasks split the batch, the rows and the columns, never the sums, and the strategy is chosen
//! before they are cut. So the bits of the result do not depend on the number of threads.

use tensor_core::__private::{SendPtr, Walk};
use tensor_core::Cpu;

use super::blocks;
use super::kernels::KernelSet;
use super::product::{Matrix, Output, Product};
use super::strategy::{Strategy, threads_for};
use crate::backend::{BATCH_RANK, Operand, Problem};

pub(super) struct Batch {
    /// The first product.
    product: Product,
    /// The batch's shape, and the strides in it of `a`, `b`, `c`, the bias and the residual.
    shape: [usize; BATCH_RANK],
    strides: [[isize; BATCH_RANK]; 5],
    strategy: Strategy,
    threads: usize,
}

impl Batch {
    pub fn new(set: &'static KernelSet, threads: usize, problem: &Problem) -> Batch {
        Batch::folding(set, threads, problem, BATCH_RANK, false)
    }

    /// Every batch that `new` gives for the problem with some strides of its output.
    pub fn variants(
        set: &'static KernelSet,
        threads: usize,
        problem: &Problem,
    ) -> impl Iterator<Item = Batch> {
        // A packed `c` and no addends stand in the way of no folding.
        let plain = Problem { bias: None, residual: None, ..*problem };
        let choices = (0..=BATCH_RANK).flat_map(|axes| [(axes, false), (axes, true)]);
        choices.map(move |(axes, apart)| Batch::folding(set, threads, &plain, axes, apart))
    }

    /// Of the last `axes` batch axes, those that only add rows to one product become its rows.
    fn folding(
        set: &'static KernelSet,
        threads: usize,
        problem: &Problem,
        axes: usize,
        sums_apart: bool,
    ) -> Batch {
        let none = Operand { strides: [0; 2], batch_strides: [0; BATCH_RANK], ..problem.c };
        let (bias, residual) = (problem.bias.unwrap_or(none), problem.residual.unwrap_or(none));
        let mut tall = [problem.a, problem.c, bias, residual];
        let ([mut m, k, n], mut shape) = (problem.sizes, problem.batch);
        for axis in (BATCH_RANK - axes..BATCH_RANK).rev().filter(|&axis| problem.batch[axis] > 1) {
            let follows =
                |x: &Operand| x.batch_strides[axis] == x.strides[0].wrapping_mul(m as isize);
            if problem.b.batch_strides[axis] != 0 || !(m == 1 || tall.iter().all(follows)) {
                break;
            }
            if m == 1 {
                tall.iter_mut().for_each(|x| x.strides[0] = x.batch_strides[axis]);
            }
            m *= std::mem::replace(&mut shape[axis], 1);
        }

        let matrix = |x: Operand| Matrix { ptr: x.ptr, dtype: x.dtype, strides: x.strides };
        let [a, c, bias, residual] = tall;
        let mut b = matrix(problem.b);
        if let Some(width) = problem.packing {
            b.strides = [width as isize, 1];
        }
        let output = Output {
            c: matrix(c),
            bias: problem.bias.map(|_| matrix(bias)),
            activation: problem.activation,
            residual: problem.residual.map(|_| matrix(residual)),
            accumulate: problem.accumulate,
        };
        let (packing, scale) = (problem.packing, problem.scale);
        let product =
            Product { sizes: [m, k, n], a: matrix(a), b, packing, scale, output }.oriented();
        let mut strides = [a, problem.b, c, bias, residual].map(|x| x.batch_strides);
        if product.sizes[0] != m {
            strides.swap(0, 1);
        }
        let strategy = Strategy::new(set, &product, sums_apart);
        let count = shape.iter().product();
        let threads = threads_for(strategy.kernels, count, product.sizes, threads);
        Batch { product, shape, strides, strategy, threads }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn scratch_bytes(&self) -> usize {
        self.threads * self.strategy.lent_bytes()
    }

    /// # Safety
    /// As for [`BlasKernels::matmul`](crate::backend::BlasKernels::matmul).
    pub unsafe fn run(&self, cpu: &Cpu, scratch: *mut u8) {
        let Batch { product, strategy, .. } = self;
        let walk = Walk::new(&self.shape, self.strides.each_ref().map(|strides| &strides[..]));
        let [m, _, n] = product.sizes;
        let [rows, columns] = strategy.task_size([m, n], walk.count(), self.threads);
        let (across, parts) = (n.div_ceil(columns), m.div_ceil(rows) * n.div_ceil(columns));
        // Small products go out several at a time.
        let group = if parts == 1 { walk.count().div_ceil(8 * self.threads) } else { 1 };
        let scratch = SendPtr::new(scratch);
        cpu.parallel(self.threads, walk.count().div_ceil(group) * parts, &|task, slot| {
            let (first, part) = (task / parts * group, task % parts);
            let (row, column) = (part / across * rows, part % across * columns);
            let scratch = scratch.get().wrapping_add(slot * strategy.lent_bytes());
            for index in first..walk.count().min(first + group) {
                let [a, b, c, bias, residual] = walk.offsets(index);
                let mut one = *product;
                (one.a, one.b, one.output.c) =
                    (one.a.offset(a), one.b.offset(b), one.output.c.offset(c));
                one.output.bias = one.output.bias.map(|x| x.offset(bias));
                one.output.residual = one.output.residual.map(|x| x.offset(residual));
                let part = [row..m.min(row + rows), column..n.min(column + columns)];
                // SAFETY: the caller's promise. Tasks have disjoint parts of `c`, and those that run
                // at once have disjoint scratch.
                unsafe { blocks::multiply(strategy, &one, part, scratch) };
            }
        });
    }
}
