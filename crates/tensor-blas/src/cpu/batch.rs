//! Turning a batched problem into tasks for threads.
//!
//! Tasks split the batch, the rows and the columns, never the sums, and the strategy is chosen
//! before they are cut. So the bits of the result do not depend on the number of threads.

use tensor_core::__private::TeamLease;
use tensor_core::backend::Work;
use tensor_core::{Cpu, Result};

use super::blocks;
use super::kernels::KernelSet;
use super::product::Part;
use super::products::Products;
use super::strategy::{Strategy, threads_for};
use crate::backend::Problem;

pub(super) struct Batch {
    products: Products,
    strategy: Strategy,
    threads: usize,
}

impl Batch {
    pub fn new(set: &'static KernelSet, threads: usize, problem: &Problem<'_>) -> Batch {
        let mut products = Products::folded(problem);
        products.orient();
        let strategy = Strategy::new(set, &products.first);
        let threads =
            threads_for(strategy.kernels, products.count(), products.first.sizes, threads);
        Batch { products, strategy, threads }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.threads * self.strategy.lent_bytes()
    }

    /// The threads that are free to work on it, each with its scratch.
    #[inline]
    pub fn team<'a>(&self, cpu: &'a Cpu, mut work: Work<'_>) -> Result<TeamLease<'a>> {
        work.take_team(cpu, self.threads, self.strategy.lent_bytes())
    }

    /// # Safety
    /// As for [`BlasKernels::matmul`](crate::backend::BlasKernels::matmul), and `team` is from
    /// [`Batch::team`].
    pub unsafe fn run(&self, team: &TeamLease<'_>) {
        let Batch { products, strategy, .. } = self;
        let (walk, [m, _, n]) = (products.walk(), products.first.sizes);
        let [rows, columns] = strategy.task_size([m, n], walk.count(), team.width());
        let (across, parts) = (n.div_ceil(columns), m.div_ceil(rows) * n.div_ceil(columns));
        // Small products go out several at a time.
        let group = if parts == 1 { walk.count().div_ceil(8 * team.width()) } else { 1 };
        team.run(walk.count().div_ceil(group) * parts, |task, scratch| {
            let (first, part) = (task / parts * group, task % parts);
            let (row, column) = (part / across * rows, part % across * columns);
            for index in first..walk.count().min(first + group) {
                let one = products.get(&walk, index);
                let part =
                    Part { rows: row..m.min(row + rows), columns: column..n.min(column + columns) };
                // SAFETY: the products of a batch differ in their addresses alone. Tasks have disjoint
                // parts of `c`, and the team gives each thread `lent_bytes` of its own.
                unsafe { blocks::multiply(strategy, &one, part, scratch) };
            }
        });
    }
}
