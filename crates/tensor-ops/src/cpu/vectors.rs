//! Loops over the vectors of a row: visiting them, summing them and finding their largest lane.
//!
//! Each calls its closure with a [`Span`]. The number of lanes is a constant for all but the last span, so
//! partial loads cost nothing.

use std::marker::PhantomData;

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

/// The part of a row that one vector `V` covers. Only this file's loops make one, so it always starts at a
/// whole number of vectors, and has from one lane to a vector's, all within the row.
#[derive(Clone, Copy)]
pub(super) struct Span<V> {
    start: usize,
    lanes: usize,
    row_len: usize,
    vector: PhantomData<V>,
}

impl<V: Vector> Span<V> {
    #[inline(always)]
    fn new(start: usize, lanes: usize, row_len: usize) -> Self {
        Span { start, lanes, row_len, vector: PhantomData }
    }

    #[inline(always)]
    pub(super) fn lanes(self) -> usize {
        self.lanes
    }

    /// The index of its first element in a row of `len`. It panics if that is shorter than the row that the
    /// loop is over, which is the same test for every span of the loop.
    #[inline(always)]
    pub(super) fn start_in(self, len: usize) -> usize {
        assert!(self.row_len <= len);
        self.start
    }

    /// The whole vector that starts here, in a row that is padded to whole vectors.
    #[inline(always)]
    pub(super) fn padded(self) -> Self {
        Span::new(self.start, V::LANES, self.row_len.div_ceil(V::LANES).saturating_mul(V::LANES))
    }

    /// Its elements of `row`. Lanes past the span are zero.
    #[inline(always)]
    pub(super) fn load(self, row: &[V::Elem]) -> V {
        // SAFETY: `start_in` has checked that the span's lanes are within the slice.
        unsafe { V::load_n(row.as_ptr().add(self.start_in(row.len())), self.lanes) }
    }

    #[inline(always)]
    pub(super) fn store(self, x: V, row: &mut [V::Elem]) {
        let start = self.start_in(row.len());
        // SAFETY: `start_in` has checked that the span's lanes are within the slice.
        unsafe { x.store_n(row.as_mut_ptr().add(start), self.lanes) }
    }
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

    /// [`Sum::add`] for the sums of a row, which are kept in memory that is padded to whole vectors.
    #[inline(always)]
    pub(super) fn add_at(span: Span<V>, totals: &mut [V::Elem], excesses: &mut [V::Elem], term: V) {
        let span = span.padded();
        let mut sum = Sum { total: span.load(totals), excess: span.load(excesses) };
        sum.add(term);
        span.store(sum.total, totals);
        span.store(sum.excess, excesses);
    }
}

/// Visits each span of a row, in order.
#[inline(always)]
pub(super) fn for_vectors<V: Vector>(len: usize, mut visit: impl FnMut(Span<V>)) {
    for vector in 0..len / V::LANES {
        visit(Span::new(vector * V::LANES, V::LANES, len));
    }
    let rest = len % V::LANES;
    if rest != 0 {
        visit(Span::new(len - rest, rest, len));
    }
}

/// The `N` sums of `terms` over a row, each of whose spans it visits once. Lanes past the row's end are
/// ignored.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "iterator adapters may not be inlined")]
pub(super) fn sums<V: Vector, const N: usize>(
    len: usize,
    mut terms: impl FnMut(Span<V>) -> [V; N],
) -> [f64; N] {
    let mut totals = [Sum::new(V::zero()); N];
    let mut at = 0;
    while at < len {
        let (first, end) = (at == 0, len.min(at + BLOCK * V::LANES));
        let mut chains = [[V::zero(); N]; CHAINS];
        while at + CHAINS * V::LANES <= end {
            add_each(&mut chains[0], terms(Span::new(at, V::LANES, len)));
            add_each(&mut chains[1], terms(Span::new(at + V::LANES, V::LANES, len)));
            add_each(&mut chains[2], terms(Span::new(at + 2 * V::LANES, V::LANES, len)));
            add_each(&mut chains[3], terms(Span::new(at + 3 * V::LANES, V::LANES, len)));
            at += CHAINS * V::LANES;
        }
        while at + V::LANES <= end {
            add_each(&mut chains[0], terms(Span::new(at, V::LANES, len)));
            at += V::LANES;
        }
        if at < end {
            let last = terms(Span::new(at, end - at, len));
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
pub(super) fn largest<V: Vector>(len: usize, load: impl Fn(Span<V>) -> V) -> V::Elem {
    let lowest = splat::<V>(f64::NEG_INFINITY);
    let (mut even, mut odd, mut at) = (lowest, lowest, 0);
    while at + 2 * V::LANES <= len {
        even = load(Span::new(at, V::LANES, len)).max(even);
        odd = load(Span::new(at + V::LANES, V::LANES, len)).max(odd);
        at += 2 * V::LANES;
    }
    if at + V::LANES <= len {
        even = load(Span::new(at, V::LANES, len)).max(even);
        at += V::LANES;
    }
    if at < len {
        odd = load(Span::new(at, len - at, len)).first_n(len - at, lowest).max(odd);
    }
    even.max(odd).largest()
}
