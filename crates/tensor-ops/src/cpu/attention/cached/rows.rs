//! The rows of attention over a cache: where each one's query, keys and result are.

use std::f64::consts::LOG2_E;
use std::ops::Range;

use tensor_blas::serial::Matrix;
use tensor_core::backend::RawView;
use tensor_core::{Element, with_float};
use tensor_simd::{Lanes, Real};

use super::plan::Plan;
use crate::backend::AttentionArgs;
use crate::cpu::attention::block::element;
use crate::cpu::attention::rescaled::{Query, mend};
use crate::cpu::gather::integer_at;
use crate::cpu::line::address;

/// The rows of each head of the keys, numbered by sequence, then by query, then by head within the group.
pub(super) struct Rows<'a> {
    args: &'a AttentionArgs<'a>,
    slots: RawView<'a>,
    lengths: RawView<'a>,
    /// The heads of the keys, and the heads of the queries that share each.
    pub heads: usize,
    pub group: usize,
    queries: usize,
    pub count: usize,
}

impl<'a> Rows<'a> {
    /// # Safety
    /// The arguments are as their fields say, on the host, and have slots and lengths.
    pub unsafe fn new(args: &'a AttentionArgs<'a>) -> Rows<'a> {
        let (slots, lengths) = args.slots.zip(args.lengths).expect("a cache has both");
        let [sequences, heads, group, queries] = [0, 1, 2, 3].map(|axis| args.out.shape()[axis]);
        Rows { args, slots, lengths, heads, group, queries, count: sequences * queries * group }
    }

    pub fn per_sequence(&self) -> usize {
        self.queries * self.group
    }

    fn read(list: RawView<'_>, sequence: usize) -> usize {
        assert!(sequence < list.shape()[0]);
        // SAFETY: `new` was given lists of written integers, and the sequence is in them.
        unsafe { integer_at(list, sequence as isize * list.strides()[0]) as usize }
    }

    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        (0..self.lengths.shape()[0]).map(|sequence| Rows::read(self.lengths, sequence))
    }

    fn slot(&self, row: usize) -> usize {
        Rows::read(self.slots, row / self.per_sequence())
    }

    /// How many keys, from the first, its length and causality leave to a row.
    pub fn reach(&self, row: usize) -> usize {
        let later_queries = self.queries - 1 - row / self.group % self.queries;
        let length = Rows::read(self.lengths, row / self.per_sequence());
        length.saturating_sub(if self.args.causal { later_queries } else { 0 })
    }

    /// The slot of the first of `rows`, and how many in a row have it. It notes the reach of each.
    pub fn run(&self, rows: Range<usize>, reaches: &mut [usize]) -> (usize, usize) {
        let (slot, mut count) = (self.slot(rows.start), 0);
        for row in rows.take_while(|&row| self.slot(row) == slot) {
            (reaches[count], count) = (self.reach(row), count + 1);
        }
        (slot, count)
    }

    /// The keys and the values of one head in one slot.
    pub fn cache(&self, slot: usize, head: usize) -> [Matrix; 2] {
        [self.args.k, self.args.v].map(|x| matrix(x, [slot, head, 0, 0]))
    }

    /// The matrix that starts at a row of the queries, the mask, the bias or the result.
    fn row(&self, x: RawView<'_>, head: usize, row: usize) -> Matrix {
        matrix(
            x,
            [row / self.per_sequence(), head, row % self.group, row / self.group % self.queries],
        )
    }

    /// Writes a row's query, scaled for scores in base 2, whose powers are cheaper.
    ///
    /// # Safety
    /// The row and the head exist, and `to` has room for a query.
    pub unsafe fn read_query<R: Real>(&self, head: usize, row: usize, to: *mut R) {
        let (q, scale) = (self.row(self.args.q, head, row), self.args.scale * LOG2_E);
        with_float!(q.dtype, T => for i in 0..self.args.q.shape()[4] {
            // SAFETY: the element is one of the query's.
            unsafe { to.add(i).write(R::nearest(element::<T>(q, 0, i).read().cast::<f64>() * scale)) };
        });
    }

    /// Applies any bias and mask to a row's scores, which are those of the keys from `first` on.
    ///
    /// # Safety
    /// The row, the head and the keys exist.
    #[inline]
    pub unsafe fn adjust<R: Real>(&self, head: usize, row: usize, first: usize, scores: &mut [R]) {
        if let Some(bias) = self.args.bias.map(|bias| self.row(bias, head, row)) {
            with_float!(bias.dtype, T => for (key, score) in (first..).zip(&mut *scores) {
                // SAFETY: the bias has an element for each row and key.
                let added = unsafe { element::<T>(bias, 0, key).read() };
                *score = *score + R::nearest(added.cast::<f64>() * LOG2_E);
            });
        }
        if let Some(mask) = self.args.mask.map(|mask| self.row(mask, head, row)) {
            for (key, score) in (first..).zip(scores) {
                // SAFETY: so does the mask.
                if !unsafe { element::<bool>(mask, 0, key).read() } {
                    *score = R::nearest(f64::NEG_INFINITY);
                }
            }
        }
    }

    /// Writes a row's result from the share of all its keys, or computes it again if that has overflowed.
    ///
    /// # Safety
    /// The row and the head exist, and no other thread has the row. The share is written. The cache holds `C`s.
    pub unsafe fn write_result<C: Lanes<Real: Element> + Element>(
        &self,
        plan: &Plan,
        head: usize,
        row: usize,
        share: *const C::Real,
    ) {
        let (AttentionArgs { q, mask, bias, scale, out, .. }, zero) =
            (*self.args, C::Real::default());
        let out = self.row(out, head, row);
        // SAFETY: the share has `dv` sums and their weight, and the row of `out` has `dv` elements. The query's
        // matrices are this row's, and its slot has the keys that it reaches.
        unsafe {
            let weight = share.add(plan.padded_dv + 1).read();
            let factor = if weight == zero { zero } else { C::Real::nearest(1.0) / weight };
            let mut all_finite = true;
            with_float!(out.dtype, T => for column in 0..plan.dv {
                let result = share.add(column).read() * factor;
                all_finite &= result * zero == zero;
                element::<T>(out, 0, column).write(result.cast());
            });
            if weight == zero || !all_finite {
                let [k, v] = self.cache(self.slot(row), head);
                let [mask, bias] = [mask, bias].map(|x| x.map(|x| self.row(x, head, row)));
                let (q, sizes) = (self.row(q, head, row), [self.reach(row), plan.d, plan.dv]);
                let query = Query { sizes, q, k, v, mask, bias, scale, out };
                with_float!(out.dtype, T => mend::<T, C>(&query, weight == zero));
            }
        }
    }
}

/// The matrix that starts at this index of a view's first four axes.
fn matrix(x: RawView<'_>, index: [usize; 4]) -> Matrix {
    let offset = index.iter().zip(x.strides()).map(|(&i, stride)| i as isize * stride).sum();
    Matrix { ptr: address(x, offset), dtype: x.dtype(), strides: [x.strides()[3], x.strides()[4]] }
}
