//! Interval arithmetic: quick limits on a size, which are loose where it mentions a symbol twice.

use super::polynomial::{Atom, Polynomial, Symbol};

/// The whole numbers from `least` to `most`, both included. Arithmetic gives `None` if it overflows.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Interval {
    pub least: i64,
    pub most: i64,
}

impl Interval {
    pub const ZERO: Interval = Interval::point(0);

    pub const fn point(number: i64) -> Interval {
        Interval { least: number, most: number }
    }

    pub fn is_point(self) -> bool {
        self.least == self.most
    }

    /// The smallest interval that holds both.
    pub fn hull(self, other: Interval) -> Interval {
        Interval { least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    pub fn plus(self, other: Interval) -> Option<Interval> {
        let least = self.least.checked_add(other.least)?;
        Some(Interval { least, most: self.most.checked_add(other.most)? })
    }

    pub fn times(self, other: Interval) -> Option<Interval> {
        self.corners(other, i64::checked_mul)
    }

    /// The quotients by a positive divisor, rounded down.
    pub fn over(self, divisor: Interval) -> Option<Interval> {
        self.corners(divisor, i64::checked_div_euclid)
    }

    /// The results of an operation that is monotone in each operand while the other stays fixed.
    fn corners(self, other: Interval, op: impl Fn(i64, i64) -> Option<i64>) -> Option<Interval> {
        let edge = |a| {
            Some(Interval::point(op(a, other.least)?).hull(Interval::point(op(a, other.most)?)))
        };
        Some(edge(self.least)?.hull(edge(self.most)?))
    }
}

/// An interval for each symbol of a polynomial.
#[derive(Clone)]
pub(super) struct Domain {
    pub sides: Vec<(Symbol, Interval)>,
}

impl Domain {
    /// Each symbol of `polynomial` from zero to its bound.
    pub fn whole(polynomial: &Polynomial) -> Domain {
        let mut symbols = polynomial.mentions();
        symbols.sort_unstable();
        symbols.dedup();
        let side =
            |(name, most)| (Symbol { name, bound: most as usize }, Interval { least: 0, most });
        Domain { sides: symbols.into_iter().map(side).collect() }
    }

    /// A copy in which the symbol at `index` has another interval.
    pub fn with_side(&self, index: usize, least: i64, most: i64) -> Domain {
        let mut domain = self.clone();
        domain.sides[index].1 = Interval { least, most };
        domain
    }

    /// An interval that holds every value of `polynomial` in the domain. It is exact where the domain is
    /// one point. `None` means that a partial product or sum, taken in order, could overflow.
    pub fn enclose(&self, polynomial: &Polynomial) -> Option<Interval> {
        polynomial.terms.iter().try_fold(Interval::ZERO, |sum, term| {
            let times = |product: Interval, atom| product.times(self.enclose_atom(atom)?);
            sum.plus(term.atoms.iter().try_fold(Interval::point(term.factor), times)?)
        })
    }

    pub fn enclose_atom(&self, atom: &Atom) -> Option<Interval> {
        match atom {
            &Atom::Symbol { name, bound } => {
                let symbol = Symbol { name, bound: bound as usize };
                self.sides.iter().find(|(other, _)| *other == symbol).map(|&(_, side)| side)
            }
            Atom::Quotient { dividend, divisor } => {
                self.enclose(dividend)?.over(self.enclose_divisor(divisor)?)
            }
            Atom::Min(choices) => choices.iter().try_fold(Interval::point(i64::MAX), |all, x| {
                let Interval { least, most } = self.enclose(x)?;
                Some(Interval { least: all.least.min(least), most: all.most.min(most) })
            }),
        }
    }

    /// As `enclose`, for a divisor, which is known to be positive even where intervals cannot show it.
    pub fn enclose_divisor(&self, divisor: &Polynomial) -> Option<Interval> {
        self.enclose(divisor).map(|x| Interval { least: x.least.max(1), ..x })
    }
}
