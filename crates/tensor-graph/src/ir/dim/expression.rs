//! How a size with symbols is stored and evaluated, so that it is `Copy` and leaves none of its numbers
//! behind.
//!
//! An expression is a form and some numbers. The form has the names and the structure, and refers to each
//! bound, factor and divisor by its slot. Only forms are interned, so `len / 2` costs the process the same
//! for one bound and divisor as for a million.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tensor_core::__private::Lock;

use super::polynomial::{Atom, Exact, Flaw, MAX_NUMBERS, Polynomial, Symbol};
use super::range::range;

/// How many recent expressions are kept. A model repeats a few sizes in every layer, and finding a range can be slow.
const REMEMBERED: usize = 128;

/// A polynomial that is within the limits, and that cannot overflow within its symbols' bounds. Equal
/// polynomials give equal expressions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Expression {
    form: &'static Form,
    /// Each number once, in the order that the form first needs them, and then zeros.
    numbers: [i64; MAX_NUMBERS],
    /// A number that the expression is never below.
    pub least: i64,
    /// A number that the expression is never above.
    pub most: i64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Form {
    polynomial: Polynomial<Slot>,
    /// The name and the bound of each symbol, once.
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

/// The one copy of a symbol's name that the process keeps.
pub(super) fn intern_name(name: &str) -> &'static str {
    static NAMES: Lock<BTreeSet<&'static str>> = Lock::new(BTreeSet::new());
    intern(&NAMES, name.into())
}

impl Expression {
    /// Fails if the polynomial is past a limit, or could overflow.
    pub fn new(polynomial: &Polynomial) -> Exact<Expression> {
        static FORMS: Lock<BTreeSet<&'static Form>> = Lock::new(BTreeSet::new());
        static RECENT: Lock<BTreeMap<usize, Expression>> = Lock::new(BTreeMap::new());
        polynomial.check_limits()?;
        let mut seen = Vec::new();
        let slots = polynomial.map_numbers(&mut |number| {
            seen.iter().position(|&other| other == number).unwrap_or_else(|| {
                seen.push(number);
                seen.len() - 1
            })
        });
        let mut numbers = [0; MAX_NUMBERS];
        numbers.get_mut(..seen.len()).ok_or(Flaw::TooLong)?.copy_from_slice(&seen);
        let place = BuildHasherDefault::<DefaultHasher>::new().hash_one((&slots, &seen)) as usize
            % REMEMBERED;
        let recent = RECENT.lock().get(&place).copied();
        if let Some(same) =
            recent.filter(|old| old.numbers == numbers && old.form.polynomial == slots)
        {
            return Ok(same);
        }
        let values = range(polynomial).ok_or(Flaw::Overflow)?;
        let symbols = Vec::from_iter(BTreeSet::from_iter(slots.mentions()));
        let form = intern(&FORMS, Box::new(Form { polynomial: slots, symbols }));
        let new = Expression { form, numbers, least: values.least, most: values.most };
        RECENT.lock().insert(place, new);
        Ok(new)
    }

    pub fn polynomial(&self) -> Polynomial {
        self.form.polynomial.map_numbers(&mut |slot| self.numbers[slot])
    }

    /// Each symbol once. It allocates nothing.
    #[inline]
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.form.symbols.iter().map(|&(name, bound)| self.symbol(name, bound))
    }

    /// The symbol, if the expression is nothing more.
    #[inline]
    pub fn as_symbol(&self) -> Option<Symbol> {
        let [term] = &self.form.polynomial.terms[..] else { return None };
        let [Atom::Symbol { name, bound }] = term.atoms[..] else { return None };
        (self.numbers[term.factor] == 1).then(|| self.symbol(name, bound))
    }

    /// Whether the expression is `a * symbol + b`, where neither `a` nor `b` has the symbol.
    pub fn is_linear_in(&self, symbol: Symbol) -> bool {
        self.form.polynomial.terms.iter().all(|term| {
            let mut uses = term.atoms.iter().filter(|atom| self.mentions(atom, symbol));
            matches!((uses.next(), uses.next()), (None | Some(Atom::Symbol { .. }), None))
        })
    }

    /// The value where each symbol has its `size`, which must be within its bound. It allocates nothing.
    #[inline]
    pub fn value(&self, size: &impl Fn(Symbol) -> usize) -> i64 {
        self.evaluate(&self.form.polynomial, size)
    }

    /// It multiplies and adds in the order for which `range` has ruled out an overflow.
    fn evaluate(&self, polynomial: &Polynomial<Slot>, size: &impl Fn(Symbol) -> usize) -> i64 {
        let atom = |atom: &Atom<Slot>| match atom {
            &Atom::Symbol { name, bound } => size(self.symbol(name, bound)) as i64,
            Atom::Quotient { dividend, divisor } => {
                self.evaluate(dividend, size).div_euclid(self.evaluate(divisor, size))
            }
            Atom::Min(choices) => {
                choices.iter().fold(i64::MAX, |least, x| least.min(self.evaluate(x, size)))
            }
        };
        let terms = polynomial.terms.iter();
        terms.map(|x| x.atoms.iter().fold(self.numbers[x.factor], |all, x| all * atom(x))).sum()
    }

    fn mentions(&self, atom: &Atom<Slot>, symbol: Symbol) -> bool {
        match *atom {
            Atom::Symbol { name, bound } => self.symbol(name, bound) == symbol,
            _ => atom.operands().flat_map(Polynomial::atoms).any(|x| self.mentions(x, symbol)),
        }
    }

    #[inline]
    fn symbol(&self, name: &'static str, bound: Slot) -> Symbol {
        Symbol { name, bound: self.numbers[bound] as usize }
    }
}
