//! Quotients, minima and maxima in normal form, so that sizes that are equal compare equal.

use std::cmp::Reverse;

use super::polynomial::{Atom, Exact, Flaw, MAX_CHOICES, MAX_TERMS, Polynomial, Term, gcd};
use super::range::range;

/// `dividend / divisor`, rounded down.
pub(super) fn quotient(dividend: &Polynomial, divisor: &Polynomial) -> Exact<Polynomial> {
    if let Some(exact) = exact_quotient(dividend, divisor) {
        return Ok(exact);
    }
    let divisors = range(divisor).ok_or(Flaw::Overflow)?;
    if divisors.most < 0 {
        quotient(&dividend.scaled(-1)?, &divisor.scaled(-1)?)
    } else if divisors.least <= 0 {
        Err(Flaw::ZeroDivisor)
    } else if divisors.is_point() {
        by_number(dividend, divisors.most)
    } else {
        let (dividend, divisor) = (dividend.clone(), divisor.clone());
        Ok(Polynomial::atom(Atom::Quotient { dividend, divisor }))
    }
}

/// The polynomial whose product with `divisor` is `dividend`, if long division finds one.
fn exact_quotient(dividend: &Polynomial, divisor: &Polynomial) -> Option<Polynomial> {
    let leading = |x: &Polynomial| x.terms.iter().max_by_key(|x| (x.atoms.len(), *x)).cloned();
    let (by, mut rest, mut terms) = (leading(divisor)?, dividend.clone(), Vec::new());
    while let Some(Term { mut atoms, factor }) = leading(&rest) {
        if factor.checked_rem(by.factor)? != 0 || terms.len() == MAX_TERMS {
            return None;
        }
        for atom in &by.atoms {
            atoms.remove(atoms.iter().position(|other| other == atom)?);
        }
        let step = Polynomial { terms: vec![Term { atoms, factor: factor / by.factor }] };
        rest = rest.minus(&step.times(divisor).ok()?).ok()?;
        terms.extend(step.terms);
    }
    Polynomial::sum(terms).ok()
}

/// `dividend / divisor` for a positive divisor. Each rule hands a simpler quotient back to this function.
fn by_number(dividend: &Polynomial, divisor: i64) -> Exact<Polynomial> {
    if divisor == 1 {
        return Ok(dividend.clone());
    }
    // The bounds may leave one answer: `len / 8` is 0 if `len` is at most 7.
    if let Some(all) = range(dividend)
        && all.least.div_euclid(divisor) == all.most.div_euclid(divisor)
    {
        return Ok(Polynomial::number(all.most.div_euclid(divisor)));
    }
    // Division goes inside a minimum: `min(len, 512) / 2` is `min(len / 2, 256)`.
    if let Some((factor, branches)) = branches(dividend, |factor| factor % divisor != 0)? {
        let choices = branches.iter().map(|x| by_number(x, divisor)).collect::<Exact<_>>()?;
        return if factor > 0 { minimum(choices) } else { maximum(choices) };
    }
    if let Some((dividend, divisor)) = merge_quotients(dividend, divisor) {
        return by_number(&dividend, divisor);
    }
    // Multiples of the divisor come out: `(4*h + w) / 2` is `2*h + w/2`.
    let (whole, rest) = reduce(dividend, divisor);
    if !whole.terms.is_empty() {
        return whole.plus(&by_number(&rest, divisor)?);
    }
    // A common factor cancels: `(2*h + 1) / 4` is `h / 2`.
    let common = variable_factors(dividend).fold(divisor, gcd);
    if common > 1 {
        let dividend = dividend.with_factors(|term| term.factor.div_euclid(common));
        return by_number(&dividend, divisor / common);
    }
    // `x / d` is also `-((d - 1 - x) / d)`. Always taking the same one of the two makes `(len + 1) / 2`
    // and `len - len / 2` one size.
    let mirror = Polynomial::number(divisor - 1).minus(dividend)?;
    let rank = |x: &Polynomial| (Vec::from_iter(variable_factors(x)), Reverse(x.factor_of(&[])));
    if rank(&reduce(&mirror, divisor).1) > rank(dividend) {
        return by_number(&mirror, divisor)?.scaled(-1);
    }
    let (dividend, divisor) = (dividend.clone(), Polynomial::number(divisor));
    Ok(Polynomial::atom(Atom::Quotient { dividend, divisor }))
}

/// The factors of the terms that have atoms.
fn variable_factors(polynomial: &Polynomial) -> impl Iterator<Item = i64> {
    polynomial.terms.iter().filter(|term| !term.atoms.is_empty()).map(|term| term.factor)
}

/// `(whole, rest)` such that `dividend` is `whole * divisor + rest`. In `rest`, the term with no atom is
/// from 0 to `divisor - 1`, and every other factor is as near to zero as it can be.
fn reduce(dividend: &Polynomial, divisor: i64) -> (Polynomial, Polynomial) {
    let up =
        |x: &Term| i64::from(!x.atoms.is_empty() && x.factor.rem_euclid(divisor) > divisor / 2);
    (
        dividend.with_factors(|term| term.factor.div_euclid(divisor) + up(term)),
        dividend.with_factors(|term| term.factor.rem_euclid(divisor) - up(term) * divisor),
    )
}

/// Makes one quotient of two: `(x/a + y) / b` is `(x + a*y) / (a*b)`, and `(y - x/a) / b` is
/// `(a - 1 - x + a*y) / (a*b)`. It gives `None` if no term fits, or if a number overflows.
fn merge_quotients(outer: &Polynomial, outer_divisor: i64) -> Option<(Polynomial, i64)> {
    outer.terms.iter().find_map(|term| {
        let [Atom::Quotient { dividend, divisor }] = &term.atoms[..] else { return None };
        let divisor = divisor.as_number()?;
        let inner = match term.factor {
            1 => dividend.clone(),
            -1 => Polynomial::number(divisor - 1).minus(dividend).ok()?,
            _ => return None,
        };
        let merged = outer.without(term).scaled(divisor).ok()?.plus(&inner).ok()?;
        range(&merged).and(Some(merged).zip(divisor.checked_mul(outer_divisor)))
    })
}

/// If exactly one term is a minimum times a `wanted` factor: that factor, and the polynomial with each
/// choice in place of the minimum.
fn branches(
    polynomial: &Polynomial,
    wanted: impl Fn(i64) -> bool,
) -> Exact<Option<(i64, Vec<Polynomial>)>> {
    let mut minima = polynomial.terms.iter().filter_map(|term| match &term.atoms[..] {
        [Atom::Min(choices)] if wanted(term.factor) => Some((term, choices)),
        _ => None,
    });
    let (Some((term, choices)), None) = (minima.next(), minima.next()) else { return Ok(None) };
    let rest = polynomial.without(term);
    let branches = choices.iter().map(|choice| choice.scaled(term.factor)?.plus(&rest));
    Ok(Some((term.factor, branches.collect::<Exact<_>>()?)))
}

/// The greatest of one or more choices.
pub(super) fn maximum(choices: Vec<Polynomial>) -> Exact<Polynomial> {
    minimum(choices.iter().map(|choice| choice.scaled(-1)).collect::<Exact<_>>()?)?.scaled(-1)
}

/// The least of one or more choices.
pub(super) fn minimum(choices: Vec<Polynomial>) -> Exact<Polynomial> {
    let mut choices = contenders(choices)?;
    if choices.len() == 1 {
        return Ok(choices.remove(0));
    }
    // What the choices share comes out: `min(a + 1, b + 1)` is `min(a, b) + 1`. A maximum inside one
    // choice stays whole, since its bounds are easier to find that way.
    let shared = Polynomial::termwise(&choices, |atoms, least, most| match atoms {
        [Atom::Min(_)] if least < 0 => most.min(0),
        _ => least,
    });
    let mut choices = choices.iter().map(|x| x.minus(&shared)).collect::<Exact<Vec<_>>>()?;
    // A minimum of minima is one minimum.
    let mut flat = Vec::new();
    for choice in &choices {
        let branches = branches(choice, |factor| factor > 0)?;
        flat.extend(branches.map_or_else(|| vec![choice.clone()], |(_, branches)| branches));
    }
    if flat.len() > choices.len() {
        return shared.plus(&minimum(flat)?);
    }
    // A common factor comes out: `min(2*a, 2*b)` is `2 * min(a, b)`.
    let factors = || choices.iter().flat_map(|choice| &choice.terms).map(|term| term.factor);
    let common = factors().find(|&factor| factor > 0).map_or(1, |first| factors().fold(first, gcd));
    choices.iter_mut().for_each(|x| *x = x.with_factors(|term| term.factor / common));
    choices.sort();
    shared.plus(&Polynomial::atom(Atom::Min(choices)).scaled(common)?)
}

/// The choices without those that another never exceeds.
fn contenders(mut choices: Vec<Polynomial>) -> Exact<Vec<Polynomial>> {
    choices.sort();
    let mut kept: Vec<Polynomial> = Vec::new();
    for choice in choices {
        let lead = |rival| choice.minus(rival).ok().and_then(|difference| range(&difference));
        let leads = Vec::from_iter(kept.iter().map(lead));
        if leads.iter().flatten().any(|lead| lead.least >= 0) {
            continue;
        }
        let rivals =
            kept.into_iter().zip(leads).filter(|(_, x)| x.is_none_or(|lead| lead.most > 0));
        kept = rivals.map(|(rival, _)| rival).chain([choice]).collect();
        if kept.len() > MAX_CHOICES {
            return Err(Flaw::TooNested);
        }
    }
    Ok(kept)
}
