//! Attention, one block of a head's queries at a time.
//!
//! A task multiplies its queries by the keys, turns the scores into weights where they lie,
//! multiplies those by the values, and divides by the weights' sums as it writes the result. Attention over a
//! cache has an order of its own, in `cached`.

mod block;
mod cached;
mod plan;
mod rescaled;
mod values;
mod weights;

use tensor_blas::serial::Matrix;
use tensor_core::__private::Walk;
use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, Element, MAX_RANK, Result, with_float};
use tensor_simd::{Lanes, Simd, Vector, dispatch};

use super::line::address;
use super::vectors::Wide;
use crate::backend::{AttentionArgs, CpuKernel};
use block::{Block, Checked, part_from};
use plan::{BLOCK, Blocking};

impl CpuKernel for AttentionArgs<'_> {
    fn work_bytes(&self, cpu: &Cpu) -> Result<usize> {
        if self.slots.is_some() {
            return cached::work_bytes(cpu, self);
        }
        let plan = Blocking::new(cpu, self, true)?;
        if plan.threads > 1 {
            cpu.start_threads();
        }
        Ok(plan.bytes * plan.threads)
    }

    unsafe fn run(&self, cpu: &Cpu, mut work: Work<'_>) -> Result<()> {
        if self.slots.is_some() {
            // SAFETY: the arguments have slots, and so lengths too.
            return unsafe { cached::run(cpu, self, work) };
        }
        let AttentionArgs { q, k, v, mask, bias, causal, scale, out, .. } = *self;
        let plan = Blocking::new(cpu, self, false)?;
        let batch = out.shape().len() - 2;
        let views = [Some(q), Some(k), Some(v), mask, bias, Some(out)];
        let strides = views.map(|view| view.map_or(&[0; MAX_RANK][..], RawView::strides));
        let heads = Walk::new(&out.shape()[..batch], strides);
        let blocks = plan.queries.div_ceil(plan.block);
        let team = work.take_team(cpu, plan.threads, plan.bytes)?;

        let run: unsafe fn(&Block<'_>) =
            dispatch!(cpu.isa(), S => with_float!(out.dtype(), T => run::<S, T>));
        team.run(heads.count() * blocks, |task, memory| {
            let (offsets, first) = (heads.offsets(task / blocks), task % blocks * plan.block);
            let matrix = |view: RawView<'_>, offset: isize, row: usize| {
                let strides = [view.strides()[batch], view.strides()[batch + 1]];
                let ptr = address(view, offset + row as isize * strides[0]);
                Matrix { ptr, dtype: view.dtype(), strides }
            };
            let queries = first..plan.queries.min(first + plan.block);
            let mask = mask.map(|mask| matrix(mask, offsets[3], first));
            // SAFETY: the mask is an input, with a bool for each of this head's queries and keys.
            let mask = mask.map(|mask| unsafe { Checked::new(mask, queries.len(), plan.keys) });
            let block = Block {
                plan: &plan,
                queries,
                q: matrix(q, offsets[0], first),
                k: matrix(k, offsets[1], 0),
                v: matrix(v, offsets[2], 0),
                mask,
                bias: bias.map(|bias| matrix(bias, offsets[4], first)),
                causal,
                scale,
                out: matrix(out, offsets[5], first),
                memory,
            };
            // SAFETY: the matrices are one head's, from its query `first` on, and `run` was chosen for
            // their type. Each block of a head is one task, and the team gives each thread the plan's
            // bytes of its own.
            unsafe { run(&block) };
        });
        Ok(())
    }
}

/// # Safety
/// The block is [valid](Block).
unsafe fn run<S: Simd, T: Lanes + Element>(block: &Block<'_>) {
    let mut factors = [T::Real::default(); BLOCK];
    let factors = &mut factors[..block.rows()];
    // SAFETY: `score` writes the scores that `add_bias` and `weigh` read, `weigh` the weights that `total`
    // reads, `total` the totals that `write` reads, and `write` the rows that `mend` reads. There is a factor
    // for each row.
    unsafe {
        weights::score::<T::Real>(block, Wide::<T, S>::LANES);
        weights::add_bias::<S, T>(block);
        weights::weigh::<S, T::Real>(block, factors);
        values::total::<S, T>(block);
        let all_finite = values::write::<S, T>(block, factors);
        for (row, &factor) in factors.iter().enumerate() {
            // No weight at all may mean that every score overflowed to -inf.
            if factor == T::Real::default() || !all_finite {
                let Block { plan, k, v, scale, .. } = *block;
                let [q, out] = [block.q, block.out].map(|x| part_from(x, row, 0));
                let [mask, bias] = [block.mask.map(Checked::matrix), block.bias]
                    .map(|x| x.map(|x| part_from(x, row, 0)));
                let sizes = [block.reach(row), plan.d, plan.dv];
                let query = rescaled::Query { sizes, q, k, v, mask, bias, scale, out };
                rescaled::mend::<T, T>(&query, factor == T::Real::default());
            }
        }
    }
}
