//! Sizes that are known only when a function runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensor_core::{Result, bail};

use crate::expression::{Expression, MAX_DEGREE, MAX_NUMBERS, MAX_TERMS, Symbol, Term};

/// The size of an axis: a number, a symbol with an upper bound, or sums and products of those.
///
/// Two sizes match only if they are the same expression, so `len` is neither 1 nor `other_len`,
/// whatever a run makes of them.
///
/// Multiplied out, a size has at most 64 terms, each of at most 16 symbols, and at most 20 different
/// numbers among its factors and its symbols' bounds. A size past those limits, or one that could overflow
/// an `i64` within the bounds, is an error where it is used. The process keeps each name and each form of
/// expression that it has seen, but none of their numbers.
///
/// ```
/// use tensor_graph::Dim;
///
/// let (past, new) = (Dim::symbol("past", 255)?, Dim::symbol("new", 16)?);
/// assert_eq!((past + new) * 2 - new * 2, past * 2);
/// assert_eq!((past + new).bound(), 271);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim(Repr);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Repr {
    Fixed(i64),
    /// Its terms are in order, with no two alike and no zero factor. At least one has a symbol. Within the
    /// bounds, no term or partial sum overflows: the checks that keep a run in its memory rely on exact
    /// values.
    Symbolic(Expression),
    /// What could not be worked out, or came from such a size. Its number makes it equal to no other.
    Invalid(Flaw, u64),
}

/// Why a size could not be worked out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Flaw {
    Overflow,
    TooLong,
}

/// A size multiplied out.
type Terms = std::result::Result<Vec<Term>, Flaw>;

impl Dim {
    pub(crate) const ZERO: Dim = Dim(Repr::Fixed(0));
    pub(crate) const ONE: Dim = Dim(Repr::Fixed(1));

    /// A size from 0 to `bound`. A run takes it from the shapes of its bindings, or from
    /// [`Context::set_size`](crate::Context::set_size). The same name and bound give the same symbol.
    ///
    /// Fails if the bound is zero or cannot be addressed.
    pub fn symbol(name: &str, bound: usize) -> Result<Dim> {
        if !(1..=isize::MAX as usize).contains(&bound) {
            bail!(
                InvalidArgument,
                "symbol: the bound of {name:?} is {bound}, and must be from 1 to {}",
                isize::MAX
            );
        }
        Ok(Dim::sum(Ok(vec![Term { factor: 1, symbols: vec![Symbol::new(name, bound)] }])))
    }

    /// The number, if it has no symbol and is not negative.
    pub fn fixed(self) -> Option<usize> {
        usize::try_from(self.signed()?).ok()
    }

    /// A number that it never exceeds.
    pub fn bound(self) -> usize {
        let most = usize::try_from(self.range().1.max(0)).ok();
        most.filter(|_| self.is_valid()).unwrap_or(usize::MAX)
    }

    /// Whether it neither overflows nor is too long.
    pub(crate) fn is_valid(&self) -> bool {
        !matches!(self.0, Repr::Invalid(..))
    }

    /// Fails unless it is valid. The message calls it `what`.
    pub(crate) fn check(&self, what: fmt::Arguments<'_>) -> Result<()> {
        if let Repr::Invalid(Flaw::Overflow, _) = self.0 {
            bail!(Overflow, "{what} does not fit in 64 bits");
        }
        self.check_length(what)
    }

    /// Fails if it is too long. The message calls it `what`.
    pub(crate) fn check_length(&self, what: fmt::Arguments<'_>) -> Result<()> {
        if let Repr::Invalid(Flaw::TooLong, _) = self.0 {
            bail!(
                Unsupported,
                "{what} is too long: multiplied out, a size has at most {MAX_TERMS} terms, {MAX_DEGREE} symbols in a term, and {MAX_NUMBERS} different factors and bounds"
            );
        }
        Ok(())
    }

    fn invalid(flaw: Flaw) -> Dim {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Dim(Repr::Invalid(flaw, COUNT.fetch_add(1, Relaxed)))
    }

    pub(crate) fn of(number: i64) -> Dim {
        Dim(Repr::Fixed(number))
    }

    pub(crate) fn signed(self) -> Option<i64> {
        if let Repr::Fixed(number) = self.0 { Some(number) } else { None }
    }

    /// Numbers that it is never below, and never above.
    pub(crate) fn range(&self) -> (i64, i64) {
        match &self.0 {
            Repr::Fixed(number) => (*number, *number),
            Repr::Symbolic(expression) => expression.range().expect("`sum` has checked it"),
            Repr::Invalid(..) => (i64::MIN, i64::MIN),
        }
    }

    /// No size is over its bound. An invalid one is negative, so that every check of a run refuses it.
    #[inline]
    fn value(&self, size: impl Fn(Symbol) -> usize) -> i64 {
        match &self.0 {
            Repr::Fixed(number) => *number,
            Repr::Symbolic(expression) => expression
                .terms()
                .map(|(factor, symbols)| symbols.fold(factor, |all, x| all * size(x) as i64))
                .sum(),
            Repr::Invalid(..) => i64::MIN,
        }
    }

    #[inline]
    fn expression(&self) -> Option<&Expression> {
        if let Repr::Symbolic(expression) = &self.0 { Some(expression) } else { None }
    }

    /// Its symbols, with repeats.
    pub(crate) fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.expression().into_iter().flat_map(Expression::terms).flat_map(|(_, symbols)| symbols)
    }

    /// The symbol, if it is nothing more.
    #[inline]
    pub(crate) fn as_symbol(&self) -> Option<Symbol> {
        self.expression()?.as_symbol()
    }

    pub(crate) fn product(sizes: &[Dim]) -> Dim {
        sizes.iter().fold(Dim::ONE, |all, &size| all * size)
    }

    fn terms(&self) -> Terms {
        match &self.0 {
            Repr::Fixed(number) => Ok(vec![Term { factor: *number, symbols: Vec::new() }]),
            Repr::Symbolic(expression) => Ok(expression
                .terms()
                .map(|(factor, symbols)| Term { factor, symbols: symbols.collect() })
                .collect()),
            Repr::Invalid(flaw, _) => Err(*flaw),
        }
    }

    /// Puts the terms in order, and joins those that are alike.
    fn sum(terms: Terms) -> Dim {
        let exact = || {
            let mut factors = BTreeMap::new();
            for Term { factor, mut symbols } in terms? {
                symbols.sort();
                let total = factors.entry(symbols).or_insert(0i64);
                *total = total.checked_add(factor).ok_or(Flaw::Overflow)?;
            }
            let terms = factors.into_iter().map(|(symbols, factor)| Term { factor, symbols });
            match &Vec::from_iter(terms.filter(|term| term.factor != 0))[..] {
                [] => Ok(Dim::ZERO),
                [term] if term.symbols.is_empty() => Ok(Dim::of(term.factor)),
                terms => {
                    let expression = Expression::new(terms).ok_or(Flaw::TooLong)?;
                    expression.range().ok_or(Flaw::Overflow)?;
                    Ok(Dim(Repr::Symbolic(expression)))
                }
            }
        };
        exact().unwrap_or_else(Dim::invalid)
    }

    /// The result of checked arithmetic on two numbers.
    fn checked(number: Option<i64>) -> Dim {
        number.map_or_else(|| Dim::invalid(Flaw::Overflow), Dim::of)
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Dim {
        Dim::of(i64::try_from(size).unwrap_or(i64::MAX))
    }
}

impl<D: Into<Dim>> Add<D> for Dim {
    type Output = Dim;

    fn add(self, other: D) -> Dim {
        let other = other.into();
        match (&self.0, &other.0) {
            (Repr::Fixed(a), Repr::Fixed(b)) => Dim::checked(a.checked_add(*b)),
            (Repr::Fixed(0), _) => other,
            (_, Repr::Fixed(0)) => self,
            _ => Dim::sum(
                self.terms().and_then(|a| Ok(a.into_iter().chain(other.terms()?).collect())),
            ),
        }
    }
}

impl<D: Into<Dim>> Sub<D> for Dim {
    type Output = Dim;

    #[allow(clippy::suspicious_arithmetic_impl, reason = "it adds the negative")]
    fn sub(self, other: D) -> Dim {
        self + other.into() * Dim::of(-1)
    }
}

impl<D: Into<Dim>> Mul<D> for Dim {
    type Output = Dim;

    fn mul(self, other: D) -> Dim {
        let other = other.into();
        let times = |a: &Term, b: &Term| {
            let factor = a.factor.checked_mul(b.factor).ok_or(Flaw::Overflow)?;
            Ok(Term { factor, symbols: [&a.symbols[..], &b.symbols].concat() })
        };
        match (&self.0, &other.0) {
            (Repr::Fixed(a), Repr::Fixed(b)) => Dim::checked(a.checked_mul(*b)),
            (Repr::Fixed(1), _) => other,
            (_, Repr::Fixed(1)) => self,
            _ => Dim::sum(self.terms().and_then(|left| {
                let right = other.terms()?;
                left.iter().flat_map(|a| right.iter().map(move |b| times(a, b))).collect()
            })),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms = match self.terms() {
            Ok(terms) => terms,
            Err(Flaw::Overflow) => return f.write_str("<overflow>"),
            Err(Flaw::TooLong) => return f.write_str("<too long>"),
        };
        terms.sort_by_key(|term| (term.factor < 0, term.symbols.is_empty()));
        for (index, Term { factor, symbols }) in terms.iter().enumerate() {
            f.write_str(
                [["", "-"], [" + ", " - "]][usize::from(index > 0)][usize::from(*factor < 0)],
            )?;
            let number = (factor.unsigned_abs() != 1 || symbols.is_empty())
                .then(|| factor.unsigned_abs().to_string());
            let parts = number.into_iter().chain(symbols.iter().map(|symbol| symbol.name.into()));
            f.write_str(&Vec::from_iter(parts).join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A list of sizes: an array, a slice or a `Vec` of numbers or of [`Dim`]s, or a tuple that mixes them,
/// as in `(len, 384)`. `()` has no axes.
pub trait IntoShape: Sealed {}

/// Seals [`IntoShape`], since other crates cannot name it.
pub trait Sealed {
    /// The size of each axis.
    fn into_shape(self) -> Vec<Dim>;
}

impl<D: Into<Dim>, const N: usize> IntoShape for [D; N] {}
impl<D: Into<Dim>, const N: usize> Sealed for [D; N] {
    fn into_shape(self) -> Vec<Dim> {
        self.map(Into::into).into()
    }
}

impl<D: Into<Dim> + Copy> IntoShape for &[D] {}
impl<D: Into<Dim> + Copy> Sealed for &[D] {
    fn into_shape(self) -> Vec<Dim> {
        self.iter().map(|&size| size.into()).collect()
    }
}

impl<D: Into<Dim>> IntoShape for Vec<D> {}
impl<D: Into<Dim>> Sealed for Vec<D> {
    fn into_shape(self) -> Vec<Dim> {
        self.into_iter().map(Into::into).collect()
    }
}

macro_rules! tuples {
    () => {
        impl IntoShape for () {}
        impl Sealed for () {
            fn into_shape(self) -> Vec<Dim> {
                Vec::new()
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first: Into<Dim>, $($rest: Into<Dim>),*> IntoShape for ($first, $($rest),*) {}
        impl<$first: Into<Dim>, $($rest: Into<Dim>),*> Sealed for ($first, $($rest),*) {
            #[allow(non_snake_case, reason = "each element is named for its type")]
            fn into_shape(self) -> Vec<Dim> {
                let ($first, $($rest),*) = self;
                vec![$first.into(), $($rest.into()),*]
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

/// The value of each symbol in one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sizes(pub Vec<(Symbol, usize)>);

impl Sizes {
    /// A symbol that it lacks counts as zero.
    #[inline]
    pub fn of(&self, dim: &Dim) -> i64 {
        dim.value(|symbol| self.get(symbol).unwrap_or(0))
    }

    /// Whether it has every symbol of `dim`.
    pub fn covers(&self, dim: &Dim) -> bool {
        dim.symbols().all(|symbol| self.get(symbol).is_some())
    }

    #[inline]
    fn get(&self, symbol: Symbol) -> Option<usize> {
        self.0.iter().find(|(known, _)| *known == symbol).map(|&(_, size)| size)
    }

    /// The distinct symbols of `dims`, each at its bound.
    pub fn at_bounds<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Sizes {
        let symbols = BTreeSet::from_iter(dims.into_iter().flat_map(Dim::symbols));
        Sizes(symbols.into_iter().map(|symbol| (symbol, symbol.bound)).collect())
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(symbol, size)| format!("{} = {size}", symbol.name));
        f.write_str(&Vec::from_iter(each).join(", "))
    }
}
