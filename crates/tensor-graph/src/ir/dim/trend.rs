//! How a size changes as one of its symbols grows.

use super::interval::{Domain, Interval};
use super::polynomial::{Atom, Polynomial, Symbol, gcd};

/// The period of a size that has none.
const APERIODIC: i64 = i64::MAX;

/// What holds within a domain while one symbol moves and the others stay fixed.
#[derive(Clone, Copy)]
pub(super) struct Trend {
    /// What the size gains when the symbol gains 1.
    pub slope: Interval,
    /// When the symbol gains this much, the size gains the same wherever the symbol starts. The period
    /// of `len` is 1, and that of `len / 4` is 4.
    pub period: i64,
}

impl Trend {
    const FLAT: Trend = Trend { slope: Interval::ZERO, period: 1 };
    const UNKNOWN: Trend = Trend::aperiodic(Interval { least: i64::MIN, most: i64::MAX });

    /// The trend of `polynomial` along `symbol`.
    pub fn of(polynomial: &Polynomial, symbol: Symbol, domain: &Domain) -> Trend {
        Direction { symbol, domain }.polynomial(polynomial).unwrap_or(Trend::UNKNOWN)
    }

    const fn aperiodic(slope: Interval) -> Trend {
        Trend { slope, period: APERIODIC }
    }

    fn is_flat(self) -> bool {
        self.slope == Interval::ZERO
    }

    /// A period that both have.
    fn common_period(self, other: Trend) -> i64 {
        (self.period / gcd(self.period, other.period)).saturating_mul(other.period)
    }
}

/// The symbol that moves, and the domain that it moves in. Each method gives `None` if it overflows.
struct Direction<'a> {
    symbol: Symbol,
    domain: &'a Domain,
}

impl Direction<'_> {
    fn polynomial(&self, polynomial: &Polynomial) -> Option<Trend> {
        let sum = polynomial.terms.iter().try_fold(Trend::FLAT, |sum, term| {
            let term = self.product(term.factor, &term.atoms)?;
            Some(Trend { slope: sum.slope.plus(term.slope)?, period: sum.common_period(term) })
        })?;
        Some(if sum.is_flat() { Trend::FLAT } else { sum })
    }

    /// The product rule. A product of two things that both move has no period.
    fn product(&self, factor: i64, atoms: &[Atom]) -> Option<Trend> {
        let (mut product, mut trend) = (Interval::point(factor), Trend::FLAT);
        for atom in atoms {
            let value = self.domain.enclose_atom(atom)?;
            let next = if value.is_point() { Trend::FLAT } else { self.atom(atom, value)? };
            let slope = trend.slope.times(value)?.plus(product.times(next.slope)?)?;
            trend = match trend.is_flat() || next.is_flat() {
                _ if slope == Interval::ZERO => Trend::FLAT,
                true => Trend { slope, period: trend.common_period(next) },
                false => Trend::aperiodic(slope),
            };
            product = product.times(value)?;
        }
        Some(trend)
    }

    fn atom(&self, atom: &Atom, value: Interval) -> Option<Trend> {
        match atom {
            &Atom::Symbol { name, bound } => {
                let moves = self.symbol == Symbol { name, bound: bound as usize };
                Some(Trend { slope: Interval::point(moves.into()), period: 1 })
            }
            Atom::Quotient { dividend, divisor } => self.quotient(dividend, divisor, value),
            Atom::Min(choices) => self.minimum(choices, value),
        }
    }

    fn quotient(&self, dividend: &Polynomial, by: &Polynomial, value: Interval) -> Option<Trend> {
        let (above, below) = (self.polynomial(dividend)?, self.polynomial(by)?);
        if !below.is_flat() {
            // Only the direction is known, and only if the dividend is not negative.
            let width = value.most.checked_sub(value.least)?;
            let is_natural = self.domain.enclose(dividend)?.least >= 0;
            let rises = is_natural && above.slope.least >= 0 && below.slope.most <= 0;
            let falls = is_natural && above.slope.most <= 0 && below.slope.least >= 0;
            let (least, most) = (if rises { 0 } else { -width }, if falls { 0 } else { width });
            return Some(Trend::aperiodic(Interval { least, most }));
        }
        // The slope lies between the dividend's own over the divisor, rounded down and rounded up.
        let (divisor, minus) = (self.domain.enclose_divisor(by)?, Interval::point(-1));
        let rounded_up = above.slope.times(minus)?.over(divisor)?.times(minus)?;
        let period = match divisor.is_point() {
            true if above.slope.is_point() => divisor.most / gcd(divisor.most, above.slope.most),
            true => above.period.saturating_mul(divisor.most),
            false => APERIODIC,
        };
        Some(Trend { slope: above.slope.over(divisor)?.hull(rounded_up), period })
    }

    /// A minimum moves as one of the choices that can be the least.
    fn minimum(&self, choices: &[Polynomial], value: Interval) -> Option<Trend> {
        let ranges = choices.iter().map(|x| self.domain.enclose(x)).collect::<Option<Vec<_>>>()?;
        let lowest = ranges.iter().position(|range| range.most == value.most)?;
        let mut trend = self.polynomial(&choices[lowest])?;
        for rival in (0..choices.len()).filter(|&i| i != lowest && ranges[i].least < value.most) {
            trend = Trend::aperiodic(trend.slope.hull(self.polynomial(&choices[rival])?.slope));
        }
        Some(trend)
    }
}
