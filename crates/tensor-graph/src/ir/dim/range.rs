//! The least and the greatest value of a size, by branch and bound over its symbols.
//!
//! The answer depends on the polynomial alone, so sizes that are equal have equal bounds.

use super::interval::{Domain, Interval};
use super::polynomial::{Atom, Exact, Polynomial};
use super::trend::Trend;

/// How many mentions of symbols one search may look at. It then settles for interval arithmetic on the
/// domains that are left, which keeps each operation on a `Dim` to milliseconds.
const EFFORT: usize = 1 << 17;
/// How many choices of minima `hoist_minima` may multiply out.
const HOISTED_CHOICES: usize = 32;

/// An interval that holds every value of `polynomial`, and whose ends are reached unless the search
/// runs out of effort. `None` means that evaluating the polynomial could overflow.
pub(super) fn range(polynomial: &Polynomial) -> Option<Interval> {
    let whole = Domain::whole(polynomial);
    let loose = whole.enclose(polynomial)?;
    let is_rising = polynomial.terms.iter().all(|term| term.factor > 0 || term.atoms.is_empty());
    if is_rising && polynomial.atoms().all(|atom| matches!(atom, Atom::Symbol { .. })) {
        return Some(loose);
    }
    let hoisted = hoist_minima(polynomial, &whole, &mut { HOISTED_CHOICES }).ok();
    let hoisted = hoisted.filter(|other| other != polynomial && whole.enclose(other).is_some());
    let end = |end| {
        let mut tightest = i128::MAX;
        for polynomial in hoisted.iter().chain([polynomial]) {
            let mut search = Search::new(polynomial, end);
            tightest = tightest.min(search.run(whole.clone())?);
            if search.effort > 0 {
                break;
            }
        }
        Some(tightest)
    };
    Some(Interval { least: -end(End::Least)? as i64, most: end(End::Most)? as i64 })
}

/// The same values with each minimum moved outwards, so that what its choices share with the terms
/// around it cancels: `len - min(len, k)` becomes `-min(0, k - len)`. The result is not in normal form.
fn hoist_minima(polynomial: &Polynomial, whole: &Domain, room: &mut usize) -> Exact<Polynomial> {
    for atom in polynomial.atoms() {
        let Atom::Min(choices) = atom else { continue };
        let Some(left) = room.checked_sub(choices.len()) else { continue };
        let (cofactor, rest) = polynomial.split(atom)?;
        let sign = match whole.enclose(&cofactor) {
            Some(cofactor) if cofactor.least >= 0 => 1,
            Some(cofactor) if cofactor.most <= 0 => -1,
            _ => continue,
        };
        *room = left;
        let branch =
            |choice| hoist_minima(&cofactor.times(choice)?.plus(&rest)?.scaled(sign)?, whole, room);
        let branches = choices.iter().map(branch).collect::<Exact<_>>()?;
        return Polynomial::atom(Atom::Min(branches)).scaled(sign);
    }
    Ok(polynomial.clone())
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Least,
    Most,
}

/// A search for one end of a polynomial's range.
struct Search<'a> {
    polynomial: &'a Polynomial,
    end: End,
    /// The effort that is left.
    effort: usize,
    /// The effort of one look at the polynomial.
    cost: usize,
}

impl<'a> Search<'a> {
    fn new(polynomial: &'a Polynomial, end: End) -> Search<'a> {
        Search { polynomial, end, effort: EFFORT, cost: polynomial.mentions().len() }
    }

    /// The greatest value, or the negative of the least.
    fn run(&mut self, whole: Domain) -> Option<i128> {
        let (mut best, mut pending) = (i128::MIN, vec![whole]);
        while let Some(domain) = pending.pop() {
            let values = domain.enclose(self.polynomial)?;
            let promise =
                if self.end == End::Most { values.most.into() } else { -i128::from(values.least) };
            if values.is_point() || self.effort == 0 {
                best = best.max(promise);
            } else if promise > best {
                self.narrow(domain, &mut pending);
            }
        }
        Some(best)
    }

    /// Adds smaller domains to `pending`, one of which holds the extreme of `domain`.
    fn narrow(&mut self, mut domain: Domain, pending: &mut Vec<Domain>) {
        let (mut free, mut is_smaller) = (Vec::new(), false);
        for index in 0..domain.sides.len() {
            let (_, side) = domain.sides[index];
            if side.is_point() {
                continue;
            }
            // A monotone size has its extremes at the ends of a side.
            let Trend { slope, period } = self.trend(&domain, index);
            if slope.least >= 0 || slope.most <= 0 {
                let is_high = (slope.least >= 0) == (self.end == End::Most);
                let end = if is_high { side.most } else { side.least };
                (domain.sides[index].1, is_smaller) = (Interval::point(end), true);
            } else {
                free.push((index, side, period));
            }
        }
        // A periodic size has its extremes in the first period of a side or in the last.
        let repeats = free.iter().find(|(_, side, period)| (side.most - side.least) / 2 >= *period);
        let narrowest = free.iter().min_by_key(|(_, side, _)| side.most - side.least);
        let Some(&(index, side, period)) = repeats.or(narrowest).filter(|_| !is_smaller) else {
            return pending.push(domain);
        };
        let (low_end, high_start) = if repeats.is_some() {
            (side.least + period - 1, side.most - period + 1)
        } else {
            let cut = self.cut(&domain, index, period);
            (cut, cut + 1)
        };
        let low = domain.with_side(index, side.least, low_end);
        let high = domain.with_side(index, high_start, side.most);
        pending.extend(if self.end == End::Most { [low, high] } else { [high, low] });
    }

    /// Where the first part of a side should end: before the jump of a quotient or the kink of a minimum
    /// that makes its period as long as `period`, or else in the middle.
    fn cut(&mut self, domain: &Domain, index: usize, period: i64) -> i64 {
        let (_, side) = domain.sides[index];
        let mut is_simpler =
            |end| self.trend(&domain.with_side(index, side.least, end), index).period < period;
        let (mut simpler, mut same) = (side.least + 1, side.most);
        if simpler >= same || !is_simpler(simpler) {
            return side.least.midpoint(side.most);
        }
        while same - simpler > 1 {
            let middle = simpler.midpoint(same);
            *(if is_simpler(middle) { &mut simpler } else { &mut same }) = middle;
        }
        simpler
    }

    fn trend(&mut self, domain: &Domain, index: usize) -> Trend {
        self.effort = self.effort.saturating_sub(self.cost);
        let (symbol, _) = domain.sides[index];
        Trend::of(self.polynomial, symbol, domain)
    }
}
