//! How a size with symbols is stored, so that it is `Copy` and leaves none of its numbers behind.
//!
//! An expression is a form and some numbers. The form has the names and the structure, and refers to each
//! bound and factor by its slot. Only forms are interned, so `len + 1` costs the process the same for one
//! bound as for a million. A form may have any structure, such as a quotient, without a larger `Dim`.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use tensor_core::__private::Lock;

/// The most terms in a size that is multiplied out.
pub(crate) const MAX_TERMS: usize = 64;
/// The most symbols that one term multiplies.
pub(crate) const MAX_DEGREE: usize = 16;
/// The most different numbers among a size's factors and its symbols' bounds.
pub(crate) const MAX_NUMBERS: usize = 20;

/// A size that each run chooses, from zero to its bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Symbol {
    pub name: &'static str,
    pub bound: usize,
}

/// A number times a product of symbols. Arithmetic works on lists of these.
pub(crate) struct Term {
    pub factor: i64,
    pub symbols: Vec<Symbol>,
}

/// A sum of terms. The same terms in the same order give equal expressions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Expression {
    form: &'static [TermForm],
    /// Each number once, in the order that the form first needs them, and then zeros.
    numbers: [i64; MAX_NUMBERS],
}

/// A [`Term`] with a slot in place of each number.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct TermForm {
    factor: Slot,
    /// The name and the bound of each.
    symbols: Vec<(&'static str, Slot)>,
}

/// A place in [`Expression::numbers`].
type Slot = usize;

/// The one copy of `value` that the process keeps. A forked child may start a new table, so copies are
/// compared by their contents and never by their addresses.
fn intern<T: Ord + ?Sized>(table: &Lock<BTreeSet<&'static T>>, value: Box<T>) -> &'static T {
    let mut table = table.lock();
    table.get::<T>(value.borrow()).copied().unwrap_or_else(|| {
        let kept: &'static T = Box::leak(value);
        table.insert(kept);
        kept
    })
}

impl Symbol {
    /// The bound must fit in an `i64`.
    pub fn new(name: &str, bound: usize) -> Symbol {
        static NAMES: Lock<BTreeSet<&'static str>> = Lock::new(BTreeSet::new());
        Symbol { name: intern(&NAMES, name.into()), bound }
    }
}

impl Expression {
    /// The sum of `terms`, or `None` if they are past a limit.
    pub fn new(terms: &[Term]) -> Option<Expression> {
        static FORMS: Lock<BTreeSet<&'static [TermForm]>> = Lock::new(BTreeSet::new());
        if terms.len() > MAX_TERMS || terms.iter().any(|term| term.symbols.len() > MAX_DEGREE) {
            return None;
        }
        let (mut numbers, mut used) = ([0; MAX_NUMBERS], 0);
        let mut slot = |number: i64| {
            numbers[..used].iter().position(|&other| other == number).or_else(|| {
                *numbers.get_mut(used)? = number;
                used += 1;
                Some(used - 1)
            })
        };
        let form = terms.iter().map(|term| {
            let factor = slot(term.factor)?;
            let symbols = term.symbols.iter().map(|x| Some((x.name, slot(x.bound as i64)?)));
            Some(TermForm { factor, symbols: symbols.collect::<Option<_>>()? })
        });
        let form = intern(&FORMS, form.collect::<Option<_>>()?);
        Some(Expression { form, numbers })
    }

    /// The factor and the symbols of each term. It allocates nothing.
    #[inline]
    pub fn terms(&self) -> impl Iterator<Item = (i64, impl ExactSizeIterator<Item = Symbol>)> {
        self.form.iter().map(move |term| {
            let symbol = move |&(name, slot): &(_, Slot)| Symbol {
                name,
                bound: self.numbers[slot] as usize,
            };
            (self.numbers[term.factor], term.symbols.iter().map(symbol))
        })
    }

    /// The symbol, if the expression is nothing more.
    #[inline]
    pub fn as_symbol(&self) -> Option<Symbol> {
        let (factor, mut symbols) = self.terms().next()?;
        symbols.next().filter(|_| self.form.len() == 1 && factor == 1 && symbols.len() == 0)
    }

    /// What every partial sum of the terms lies between, or `None` if that overflows. A term with no
    /// symbol must come first.
    pub fn range(&self) -> Option<(i64, i64)> {
        self.terms().try_fold((0i64, 0i64), |(least, most), (factor, mut symbols)| {
            let near = if symbols.len() == 0 { factor } else { 0 };
            let far = symbols.try_fold(factor, |all, x| all.checked_mul(x.bound as i64))?;
            Some((least.checked_add(near.min(far))?, most.checked_add(near.max(far))?))
        })
    }
}
