//! Loops over the vectors of a row: visiting them, summing them and finding their largest lane.
//!
//! Each calls its closure with the index of a vector's first element and the number of its lanes
//! that are inside the row. That is a constant for all but the last, so partial loads cost nothing.

use tensor_simd::{Lanes, Real, Vector};

/// The vector that `T` is computed in.
pub(super) type Wide<T, S> = <<T as Lanes>::Real as Real>::Vector<S>;

/// The independent accumulators that hide an addition's latency.
const CHAINS: usize = 4;
/// The vectors that are added plainly before their sum goes into a [`Sum`].
const BLOCK: usize = 8 * CHAINS;

#[inline(always)]
pub(super) fn splat<V: Vector>(x: f64) -> V {
    V::splat(V::Elem::nearest(x))
}

/// Kahan's running sum in each lane, whose error does not grow with the number of terms.
#[derive(Clone, Copy)]
pub(super) struct Sum<V> {
    pub(super) total: V,
    /// By how much rounding has made the total too large.
    excess: V,
}

impl<V: Vector> Sum<V> {
    #[inline(always)]
    pub(super) fn new(first: V) -> Self {
        Sum { total: first, excess: V::zero() }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, term: V) {
        let term = term - self.excess;
        let total = self.total + term;
        let excess = (total - self.total) - term;
        // Once the total is infinite the excess is not finite, and must not turn it into NaN.
        let excess = (excess * V::zero()).select_lt(splat(1.0), excess, V::zero());
        *self = Sum { total, excess };
    }

    /// [`Sum::add`] for a sum that is kept in memory.
    ///
    /// # Safety
    /// Both pointers are readable and writable for a vector.
    #[inline(always)]
    pub(super) unsafe fn add_at(total: *mut V::Elem, excess: *mut V::Elem, term: V) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut sum = Sum { total: V::load(total), excess: V::load(excess) };
            sum.add(term);
            sum.total.store(total);
            sum.excess.store(excess);
        }
    }
}

#[inline(always)]
pub(super) fn for_vectors<V: Vector>(len: usize, mut visit: impl FnMut(usize, usize)) {
    for vector in 0..len / V::LANES {
        visit(vector * V::LANES, V::LANES);
    }
    let rest = len % V::LANES;
    if rest != 0 {
        visit(len - rest, rest);
    }
}

/// The `N` sums of `terms` over a row. Lanes past its end are ignored.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "iterator adapters may not be inlined")]
pub(super) fn sums<V: Vector, const N: usize>(
    len: usize,
    terms: impl Fn(usize, usize) -> [V; N],
) -> [f64; N] {
    let mut totals = [Sum::new(V::zero()); N];
    let mut at = 0;
    while at < len {
        let (first, end) = (at == 0, len.min(at + BLOCK * V::LANES));
        let mut chains = [[V::zero(); N]; CHAINS];
        while at + CHAINS * V::LANES <= end {
            add_each(&mut chains[0], terms(at, V::LANES));
            add_each(&mut chains[1], terms(at + V::LANES, V::LANES));
            add_each(&mut chains[2], terms(at + 2 * V::LANES, V::LANES));
            add_each(&mut chains[3], terms(at + 3 * V::LANES, V::LANES));
            at += CHAINS * V::LANES;
        }
        while at + V::LANES <= end {
            add_each(&mut chains[0], terms(at, V::LANES));
            at += V::LANES;
        }
        if at < end {
            let last = terms(at, end - at);
            for i in 0..N {
                chains[1][i] = chains[1][i] + last[i].first_n(end - at, V::zero());
            }
            at = end;
        }
        for i in 0..N {
            let block = (chains[0][i] + chains[1][i]) + (chains[2][i] + chains[3][i]);
            if first { totals[i].total = block } else { totals[i].add(block) }
        }
    }
    let mut result = [0.0; N];
    for i in 0..N {
        result[i] = totals[i].total.sum().into();
    }
    result
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "iterator adapters may not be inlined")]
fn add_each<V: Vector, const N: usize>(to: &mut [V; N], terms: [V; N]) {
    for i in 0..N {
        to[i] = to[i] + terms[i];
    }
}

/// The largest element of a row that is not NaN, or `-inf`.
#[inline(always)]
pub(super) fn largest<V: Vector>(len: usize, load: impl Fn(usize, usize) -> V) -> V::Elem {
    let lowest = splat::<V>(f64::NEG_INFINITY);
    let (mut even, mut odd, mut at) = (lowest, lowest, 0);
    while at + 2 * V::LANES <= len {
        even = load(at, V::LANES).max(even);
        odd = load(at + V::LANES, V::LANES).max(odd);
        at += 2 * V::LANES;
    }
    if at + V::LANES <= len {
        even = load(at, V::LANES).max(even);
        at += V::LANES;
    }
    if at < len {
        odd = load(at, len - at).first_n(len - at, lowest).max(odd);
    }
    even.max(odd).largest()
}
