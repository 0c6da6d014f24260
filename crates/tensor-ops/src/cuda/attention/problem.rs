//! The one parameter of attention's kernels. `problem.cuh` mirrors it, and explains its fields.

use std::array::from_fn;

use tensor_core::__private::Walk;
use tensor_core::MAX_RANK;
use tensor_core::backend::RawView;
use tensor_cuda::__private::{Axes, Elements, Param};

use super::kernels::Method;
use super::plan::{Plan, Sizes};
use crate::backend::AttentionArgs;

#[repr(C)]
struct Matrix {
    elements: Elements,
    down: isize,
    along: isize,
    across: isize,
    aligned: i32,
}

#[repr(C)]
pub(super) struct Problem {
    /// q, k, v, the mask, the bias and the result.
    matrices: [Matrix; 6],
    heads: Axes<6>,
    queries: usize,
    keys: usize,
    d: usize,
    dv: usize,
    group: usize,
    rows: usize,
    bands: usize,
    strips: usize,
    splits: usize,
    span: usize,
    section: usize,
    partials: *mut u8,
    scale: f64,
    unit: f64,
    causal: i32,
    key_warps: i32,
}

// SAFETY: the struct is `repr(C)` and holds only numbers, addresses and other parameters.
unsafe impl Param for Problem {}

impl Problem {
    /// The operands, with their heads grouped. The work is not yet [shared out](Problem::share_out).
    pub(super) fn new(args: &AttentionArgs<'_>, sizes: &Sizes) -> Problem {
        let &AttentionArgs { q, k, v, mask, bias, causal, scale, out, .. } = args;
        let &Sizes { queries, keys, d, dv, .. } = sizes;
        let views = [Some(q), Some(k), Some(v), mask, bias, Some(out)];
        let strides = views.map(|view| view.map_or(&[0; MAX_RANK][..], RawView::strides));
        let batch = out.shape().len() - 2;
        let walk = Walk::new(&out.shape()[..batch], strides);
        // Neighbouring query heads that have the same keys and values read them once.
        let ((group, across), heads) = match *walk.axes() {
            [group @ (size, [_, 0, 0, ..]), ref rest @ ..] if size * queries < 1 << 31 => {
                (group, rest)
            }
            ref all => ((1, [0; 6]), all),
        };
        let matrices = from_fn(|i| Matrix {
            elements: views[i].map_or(Elements::NONE, Elements::of),
            down: strides[i][batch],
            along: strides[i][batch + 1],
            across: across[i],
            aligned: views[i].is_some_and(has_aligned_rows).into(),
        });
        Problem {
            matrices,
            heads: Axes::new(heads.iter().copied()),
            queries,
            keys,
            d,
            dv,
            group,
            rows: queries * group,
            bands: 1,
            strips: 1,
            splits: 1,
            span: keys,
            section: 1,
            partials: std::ptr::null_mut(),
            // An empty product is zero, even times a scale that f32 rounds to infinity.
            scale: if d == 0 { 0.0 } else { scale },
            unit: if bias.is_none() && d > 0 && (1e-6..1e6).contains(&scale) { scale } else { 1.0 },
            causal: causal.into(),
            key_warps: 1,
        }
    }

    /// The query heads that share a head of keys.
    pub(super) fn group(&self) -> usize {
        self.group
    }

    pub(super) fn share_out(&mut self, plan: &Plan, partials: *mut u8) {
        (self.bands, self.strips, self.section) = (plan.bands, plan.strips, plan.section);
        (self.splits, self.span, self.partials) = (plan.splits, plan.span, partials);
        self.key_warps = plan.key_warps as i32;
        if plan.method == Method::General {
            self.unit = 1.0;
        }
    }
}

/// Whether each row of `x` is packed, and starts at a multiple of 16 bytes.
fn has_aligned_rows(x: RawView<'_>) -> bool {
    let last = x.shape().len() - 1;
    let is_whole = |stride: isize| stride % (16 / x.dtype().size() as isize) == 0;
    (x.strides()[last] == 1 || x.shape()[last] == 1)
        && x.ptr().addr().is_multiple_of(16)
        && x.strides()[..last].iter().copied().all(is_whole)
}
