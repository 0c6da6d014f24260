//! A batched problem as a list of matrix products.

use tensor_core::__private::Walk;

use super::product::{Matrix, Output, Product};
use crate::backend::{BATCH_RANK, Operand, Problem};

pub(super) struct Products {
    pub first: Product,
    /// The batch's shape, and the strides in it of `a`, `b`, `c`, the bias and the residual.
    shape: [usize; BATCH_RANK],
    strides: [[isize; BATCH_RANK]; 5],
}

impl Products {
    /// Batch axes that only add rows to one product become its rows.
    #[inline]
    pub fn folded(problem: &Problem<'_>) -> Products {
        // An empty `b` may have any strides, so they do not show whether the batch shares it.
        Products::new(problem, if problem.sizes[1] == 0 { 0 } else { BATCH_RANK })
    }

    /// There is one product for each index of the batch.
    #[inline]
    pub fn unfolded(problem: &Problem<'_>) -> Products {
        Products::new(problem, 0)
    }

    /// Folds no more than the last `axes` batch axes.
    #[inline]
    fn new(problem: &Problem<'_>, axes: usize) -> Products {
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
        let first = Product { sizes: [m, k, n], a: matrix(a), b, packing, scale, output };
        Products {
            first,
            shape,
            strides: [a, problem.b, c, bias, residual].map(|x| x.batch_strides),
        }
    }

    /// Applies [`Product::oriented`] to them all.
    #[inline]
    pub fn orient(&mut self) {
        let rows = self.first.sizes[0];
        self.first = self.first.oriented();
        if self.first.sizes[0] != rows {
            self.strides.swap(0, 1);
        }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    pub fn walk(&self) -> Walk<5> {
        Walk::new(&self.shape, self.strides.each_ref().map(|strides| &strides[..]))
    }

    #[inline]
    pub fn get(&self, walk: &Walk<5>, index: usize) -> Product {
        let [a, b, c, bias, residual] = walk.offsets(index);
        let mut one = self.first;
        (one.a, one.b, one.output.c) = (one.a.offset(a), one.b.offset(b), one.output.c.offset(c));
        one.output.bias = one.output.bias.map(|x| x.offset(bias));
        one.output.residual = one.output.residual.map(|x| x.offset(residual));
        one
    }
}
