//! A size multiplied out, and its sums and products.

use std::collections::BTreeMap;

/// The most terms in a size that is multiplied out.
pub(super) const MAX_TERMS: usize = 64;
/// The most atoms that one term multiplies.
pub(super) const MAX_DEGREE: usize = 16;
/// The most different numbers among a size's factors, its divisors and its symbols' bounds.
pub(super) const MAX_NUMBERS: usize = 20;
/// The most quotients and minima that lie one inside another.
pub(super) const MAX_DEPTH: usize = 8;
/// The most sizes that one minimum chooses among.
pub(super) const MAX_CHOICES: usize = 16;
/// The most times that a size mentions a symbol, at any depth.
pub(super) const MAX_MENTIONS: usize = MAX_TERMS * MAX_DEGREE;

/// Why a size could not be worked out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Flaw {
    Overflow,
    TooLong,
    TooNested,
    ZeroDivisor,
}

/// The result of arithmetic that is either exact or refused.
pub(super) type Exact<T> = Result<T, Flaw>;

/// A size that each run chooses, from zero to its bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Symbol {
    pub name: &'static str,
    pub bound: usize,
}

/// A sum of terms. `N` is a number, or the slot that holds one.
///
/// Arithmetic keeps the terms in order, with no two alike and no factor of zero. A term with no atom
/// therefore comes first.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Polynomial<N = i64> {
    pub terms: Vec<Term<N>>,
}

/// A number times a product of atoms, which are in order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term<N = i64> {
    pub atoms: Vec<Atom<N>>,
    pub factor: N,
}

/// What sums and products cannot take apart. A maximum needs no atom: it is `a + b - min(a, b)`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Atom<N = i64> {
    Symbol {
        name: &'static str,
        bound: N,
    },
    /// A quotient, rounded down. The divisor is at least 1 whatever the symbols are.
    Quotient {
        dividend: Polynomial<N>,
        divisor: Polynomial<N>,
    },
    /// The least of two or more choices.
    Min(Vec<Polynomial<N>>),
}

impl<N> Atom<N> {
    /// The polynomials directly inside the atom.
    pub fn operands(&self) -> impl Iterator<Item = &Polynomial<N>> {
        let (list, last) = match self {
            Atom::Symbol { .. } => (&[][..], None),
            Atom::Quotient { dividend, divisor } => (std::slice::from_ref(dividend), Some(divisor)),
            Atom::Min(choices) => (&choices[..], None),
        };
        list.iter().chain(last)
    }
}

impl<N: Copy> Polynomial<N> {
    /// The atoms of its own terms, with repeats.
    pub fn atoms(&self) -> impl Iterator<Item = &Atom<N>> {
        self.terms.iter().flat_map(|term| &term.atoms)
    }

    /// The same structure with `convert` applied to each factor and bound.
    pub fn map_numbers<M>(&self, convert: &mut impl FnMut(N) -> M) -> Polynomial<M> {
        let term = |term: &Term<N>| {
            let factor = convert(term.factor);
            let atom = |atom: &Atom<N>| match atom {
                &Atom::Symbol { name, bound } => Atom::Symbol { name, bound: convert(bound) },
                Atom::Quotient { dividend, divisor } => Atom::Quotient {
                    dividend: dividend.map_numbers(convert),
                    divisor: divisor.map_numbers(convert),
                },
                Atom::Min(choices) => {
                    Atom::Min(choices.iter().map(|choice| choice.map_numbers(convert)).collect())
                }
            };
            Term { atoms: term.atoms.iter().map(atom).collect(), factor }
        };
        Polynomial { terms: self.terms.iter().map(term).collect() }
    }

    /// The name and the bound of each symbol at any depth, with repeats.
    pub fn mentions(&self) -> Vec<(&'static str, N)> {
        let mut all = Vec::new();
        for atom in self.atoms() {
            match *atom {
                Atom::Symbol { name, bound } => all.push((name, bound)),
                _ => all.extend(atom.operands().flat_map(Polynomial::mentions)),
            }
        }
        all
    }
}

impl Polynomial {
    pub fn number(number: i64) -> Polynomial {
        let term = (number != 0).then_some(Term { atoms: Vec::new(), factor: number });
        Polynomial { terms: Vec::from_iter(term) }
    }

    pub fn atom(atom: Atom) -> Polynomial {
        Polynomial { terms: vec![Term { atoms: vec![atom], factor: 1 }] }
    }

    /// Puts the terms in order, and joins those that are alike.
    pub fn sum(terms: impl IntoIterator<Item = Term>) -> Exact<Polynomial> {
        let mut factors = BTreeMap::new();
        for Term { mut atoms, factor } in terms {
            atoms.sort();
            let total = factors.entry(atoms).or_insert(0i64);
            *total = total.checked_add(factor).ok_or(Flaw::Overflow)?;
        }
        let terms = factors.into_iter().map(|(atoms, factor)| Term { atoms, factor });
        Ok(Polynomial { terms: terms.filter(|term| term.factor != 0).collect() })
    }

    /// The number, if the polynomial has no atom.
    pub fn as_number(&self) -> Option<i64> {
        self.atoms().next().is_none().then(|| self.factor_of(&[]))
    }

    /// The factor of the term with exactly these atoms, or zero.
    pub fn factor_of(&self, atoms: &[Atom]) -> i64 {
        self.terms.iter().find(|term| term.atoms == atoms).map_or(0, |term| term.factor)
    }

    /// The same terms, each with the factor that `factor` gives it.
    pub fn with_factors(&self, factor: impl Fn(&Term) -> i64) -> Polynomial {
        let terms = self.terms.iter().map(|x| Term { atoms: x.atoms.clone(), factor: factor(x) });
        Polynomial { terms: terms.filter(|term| term.factor != 0).collect() }
    }

    pub fn without(&self, term: &Term) -> Polynomial {
        Polynomial { terms: self.terms.iter().filter(|other| *other != term).cloned().collect() }
    }

    pub fn plus(&self, other: &Polynomial) -> Exact<Polynomial> {
        Polynomial::sum(self.terms.iter().chain(&other.terms).cloned())
    }

    pub fn minus(&self, other: &Polynomial) -> Exact<Polynomial> {
        self.plus(&other.scaled(-1)?)
    }

    pub fn scaled(&self, factor: i64) -> Exact<Polynomial> {
        self.times(&Polynomial::number(factor))
    }

    pub fn times(&self, other: &Polynomial) -> Exact<Polynomial> {
        let times = |a: &Term, b: &Term| {
            let factor = a.factor.checked_mul(b.factor).ok_or(Flaw::Overflow)?;
            Ok(Term { atoms: [&a.atoms[..], &b.atoms].concat(), factor })
        };
        let terms = self.terms.iter().flat_map(|a| other.terms.iter().map(move |b| times(a, b)));
        Polynomial::sum(terms.collect::<Exact<Vec<_>>>()?)
    }

    /// `(cofactor, rest)` such that the polynomial is `cofactor * atom + rest`.
    pub fn split(&self, atom: &Atom) -> Exact<(Polynomial, Polynomial)> {
        let (mut cofactor, mut rest) = (Vec::new(), Vec::new());
        for mut term in self.terms.iter().cloned() {
            let place = term.atoms.iter().position(|other| other == atom);
            let removed = place.map(|place| term.atoms.remove(place));
            if removed.is_some() { cofactor.push(term) } else { rest.push(term) }
        }
        Ok((Polynomial::sum(cofactor)?, Polynomial { terms: rest }))
    }

    /// Every product of atoms that occurs in `all`, with the factor that `pick` makes of its least and
    /// its greatest factor there. A polynomial that lacks the product has the factor zero.
    pub fn termwise(all: &[Polynomial], pick: impl Fn(&[Atom], i64, i64) -> i64) -> Polynomial {
        let mut terms = Vec::from_iter(all.iter().flat_map(|each| &each.terms).cloned());
        terms.sort();
        terms.dedup_by(|a, b| a.atoms == b.atoms);
        Polynomial { terms }.with_factors(|term| {
            let factors = all.iter().map(|each| each.factor_of(&term.atoms));
            pick(&term.atoms, factors.clone().min().unwrap_or(0), factors.max().unwrap_or(0))
        })
    }

    /// Fails if the polynomial is past a limit on its structure.
    pub fn check_limits(&self) -> Exact<()> {
        self.check_level(0)?;
        if self.mentions().len() > MAX_MENTIONS { Err(Flaw::TooNested) } else { Ok(()) }
    }

    fn check_level(&self, depth: usize) -> Exact<()> {
        if self.terms.len() > MAX_TERMS || self.terms.iter().any(|x| x.atoms.len() > MAX_DEGREE) {
            return Err(Flaw::TooLong);
        }
        if depth > MAX_DEPTH {
            return Err(Flaw::TooNested);
        }
        self.atoms().flat_map(Atom::operands).try_for_each(|inner| inner.check_level(depth + 1))
    }
}

/// The greatest common divisor of a positive number and any other.
pub(super) fn gcd(positive: i64, other: i64) -> i64 {
    match other.rem_euclid(positive) {
        0 => positive,
        remainder => gcd(remainder, positive),
    }
}
