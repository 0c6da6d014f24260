//! The first parameter of attention's kernels. `problem.cuh` mirrors it, and explains its fields.

use std::array::from_fn;

use tensor_core::__private::Walk;
use tensor_core::{DType, MAX_RANK};
use tensor_cuda::__private::{Axes, Elements, Param};

use crate::backend::AttentionArgs;

pub(super) const OP: &str = "attention";

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) dtype: DType,
    /// The matrices of queries.
    pub(super) batch: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) d: usize,
    pub(super) dv: usize,
}

impl Sizes {
    pub(super) fn of(args: &AttentionArgs<'_>) -> Sizes {
        let axes = args.out.shape().len() - 2;
        let [[queries, d], [keys, dv]] =
            [args.q, args.v].map(|x| [x.shape()[axes], x.shape()[axes + 1]]);
        let batch = args.out.shape()[..axes].iter().product();
        Sizes { dtype: args.out.dtype(), batch, queries, keys, d, dv }
    }

    /// The rows of the result.
    pub(super) fn all_rows(&self) -> usize {
        self.batch * self.queries
    }
}

#[repr(C)]
struct Matrix {
    elements: Elements,
    down: isize,
    along: isize,
    across: isize,
}

#[repr(C)]
struct Cache {
    slots: Elements,
    lengths: Elements,
    /// Along the slots and the lengths, and then from slot to slot in the keys and the values.
    steps: [isize; 4],
    count: usize,
}

#[repr(C)]
pub(super) struct Problem {
    /// q, k, v, the mask, the bias and the result.
    matrices: [Matrix; 6],
    heads: Axes<7>,
    cache: Cache,
    queries: usize,
    keys: usize,
    d: usize,
    dv: usize,
    pub(super) group: usize,
    pub(super) rows: usize,
    scale: f64,
    causal: i64,
}

// SAFETY: the struct is `repr(C)` and holds only numbers, addresses and other parameters.
unsafe impl Param for Problem {}

impl Problem {
    /// If it `groups`, neighbouring query heads that have the same keys and values are one head.
    pub(super) fn new(args: &AttentionArgs<'_>, groups: bool) -> Problem {
        let &AttentionArgs { q, k, v, mask, bias, slots, lengths, causal, scale, out } = args;
        let Sizes { queries, keys, d, dv, .. } = Sizes::of(args);
        let views = [Some(q), Some(k), Some(v), mask, bias, Some(out)];
        let (batch, mut strides) = (out.shape().len() - 2, [[0; MAX_RANK]; 7]);
        for (all, view) in strides.iter_mut().zip(views) {
            view.inspect(|view| all[..batch + 2].copy_from_slice(view.strides()));
        }
        let cache = Cache {
            slots: slots.map_or(Elements::NONE, Elements::of),
            lengths: lengths.map_or(Elements::NONE, Elements::of),
            steps: [slots, lengths, Some(k), Some(v)].map(|x| x.map_or(0, |x| x.strides()[0])),
            count: k.shape()[0],
        };
        if slots.is_some() {
            // The kernel finds a sequence's keys and values from its number.
            (strides[1][0], strides[2][0], strides[6][0]) = (0, 0, 1);
        }
        let walk = Walk::new(&out.shape()[..batch], strides.each_ref().map(|x| &x[..]));
        let ((group, across), heads) = match *walk.axes() {
            [group @ (size, [_, 0, 0, .., 0]), ref rest @ ..]
                if groups && size * queries < 1 << 31 =>
            {
                (group, rest)
            }
            ref all => ((1, [0; 7]), all),
        };
        let matrices = from_fn(|i| Matrix {
            elements: views[i].map_or(Elements::NONE, Elements::of),
            down: strides[i][batch],
            along: strides[i][batch + 1],
            across: across[i],
        });
        // An empty product is zero, even times a scale that f32 rounds to infinity.
        let (heads, scale) = (Axes::new(heads.iter().copied()), if d == 0 { 0.0 } else { scale });
        Problem {
            matrices,
            heads,
            cache,
            queries,
            keys,
            d,
            dv,
            group,
            rows: queries * group,
            scale,
            causal: causal.into(),
        }
    }
}
