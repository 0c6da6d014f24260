//! The size of an axis, and its operators.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensor_core::{Result, bail};

use super::expression::{Expression, intern_name};
use super::polynomial::{
    Atom, Exact, Flaw, MAX_CHOICES, MAX_DEGREE, MAX_DEPTH, MAX_MENTIONS, MAX_NUMBERS, MAX_TERMS,
    Polynomial, Symbol,
};
use super::simplify::{maximum, minimum, quotient};

/// The size of an axis: a number, a symbol with an upper bound, or what `+`, `-`, `*`, `/`,
/// [`min`](Dim::min) and [`max`](Dim::max) make of those.
///
/// Two sizes match only if they simplify to the same expression, so `len` is neither 1 nor `other_len`,
/// whatever a run makes of them.
///
/// ```
/// use tensor_graph::Dim;
///
/// let (past, new) = (Dim::symbol("past", 255)?, Dim::symbol("new", 16)?);
/// assert_eq!((past + new) * 2 - new * 2, past * 2);
/// assert_eq!((past * 32 + 2 - 3) / 2 + 1, past * 16);
/// assert_eq!(new.min(512), new);
/// assert_eq!((past + new).bound(), 271);
/// assert_eq!((past - past / 2).bound(), 128);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// Division rounds down. A divisor must not be zero for any size of its symbols, so write
/// `len / parts.max(1)`. The exception is a divisor that is a factor of the dividend: `len * 384 / len` is
/// 384.
///
/// Arithmetic never panics. A size is an error where it is used if it could divide by zero, could overflow
/// an `i64` within the bounds, or is past one of these limits:
///
/// - Multiplied out, it has at most 64 terms, each of at most 16 symbols, and at most 20 different numbers
///   among its factors, its divisors and its symbols' bounds.
/// - Once simplified, `/`, `min` and `max` nest at most 8 deep, a `min` or a `max` has at most 16 choices,
///   and symbols are mentioned at most 1024 times.
///
/// The process keeps each name and each form of expression that it has seen, but none of their numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim(Repr);

/// It has two variants, so that the tag fits in the expression's pointer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Repr {
    Number(std::result::Result<i64, Invalid>),
    /// It has at least one symbol. The checks that keep a run in its memory rely on its exact values.
    Symbolic(Expression),
}

/// A size that could not be worked out, or that came from such a size.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Invalid {
    flaw: Flaw,
    /// It makes the size equal to no other.
    serial: u64,
}

impl Dim {
    pub(crate) const ZERO: Dim = Dim::of(0);
    pub(crate) const ONE: Dim = Dim::of(1);

    /// A size from 0 to `bound`. A run takes it from the shapes of its bindings, or from
    /// [`Context::set_size`](crate::Context::set_size). The same name and bound give the same symbol.
    ///
    /// # Errors
    /// Fails if the bound is zero or cannot be addressed.
    pub fn symbol(name: &str, bound: usize) -> Result<Dim> {
        if !(1..=isize::MAX as usize).contains(&bound) {
            bail!(
                InvalidArgument,
                "symbol: the bound of {name:?} is {bound}, and must be from 1 to {}",
                isize::MAX
            );
        }
        let symbol = Atom::Symbol { name: intern_name(name), bound: bound as i64 };
        Ok(Dim::new(Ok(Polynomial::atom(symbol))))
    }

    /// The number, if the size has no symbol and is not negative.
    pub fn fixed(self) -> Option<usize> {
        usize::try_from(self.signed()?).ok()
    }

    /// The greatest value that the size takes within its symbols' bounds, or 0 if that is negative.
    ///
    /// A search of limited effort finds the value. It is exact for sizes that only rise or only fall with
    /// each symbol, such as `len - len / 2` and `len - len.min(k)`, and for remainders such as
    /// `len - len / 8 * 8`. Where a size rises and falls across several symbols with large bounds, as
    /// `a * b - a * b / 1000 * 1000` does, the answer may be only an upper bound.
    pub fn bound(self) -> usize {
        let most = usize::try_from(self.range().1.max(0)).ok();
        most.filter(|_| self.is_valid()).unwrap_or(usize::MAX)
    }

    /// The smaller of the two sizes in each run.
    pub fn min(self, other: impl Into<Dim>) -> Dim {
        // Ranges that lie apart decide it. Subtracting from a limit such as `usize::MAX` could overflow.
        match other.into() {
            other if self.is_below(other) => self,
            other if other.is_below(self) => other,
            other => self.combine(other, |a, b| minimum(vec![a, b])),
        }
    }

    /// The larger of the two sizes in each run.
    pub fn max(self, other: impl Into<Dim>) -> Dim {
        self.combine(other.into(), |a, b| maximum(vec![a, b]))
    }

    /// Whether the size could be worked out.
    pub(crate) fn is_valid(&self) -> bool {
        self.flaw().is_none()
    }

    /// Fails unless the size is valid. The message calls it `what`.
    pub(crate) fn check(&self, what: fmt::Arguments<'_>) -> Result<()> {
        if self.flaw() == Some(Flaw::Overflow) {
            bail!(Overflow, "{what} does not fit in 64 bits");
        }
        self.check_length(what)
    }

    /// As `check`, but it leaves an overflow for the caller to report.
    pub(crate) fn check_length(&self, what: fmt::Arguments<'_>) -> Result<()> {
        match self.flaw() {
            None | Some(Flaw::Overflow) => Ok(()),
            Some(Flaw::TooLong) => bail!(
                Unsupported,
                "{what} is too long: multiplied out, a size has at most {MAX_TERMS} terms, {MAX_DEGREE} symbols in a term, and {MAX_NUMBERS} different factors and bounds"
            ),
            Some(Flaw::TooNested) => bail!(
                Unsupported,
                "{what} is too nested: a size has at most {MAX_DEPTH} levels of `/`, `min` and `max`, {MAX_CHOICES} choices in a `min` or a `max`, and {MAX_MENTIONS} mentions of symbols"
            ),
            Some(Flaw::ZeroDivisor) => bail!(
                InvalidArgument,
                "{what} has a divisor that can be zero: a symbol starts at 0, so divide by `divisor.max(1)`"
            ),
        }
    }

    /// A number that may be negative, as an offset is.
    pub const fn of(number: i64) -> Dim {
        Dim(Repr::Number(Ok(number)))
    }

    /// The number, if the size has no symbol. Unlike [`Dim::fixed`], it may be negative.
    pub fn signed(self) -> Option<i64> {
        if let Repr::Number(number) = self.0 { number.ok() } else { None }
    }

    /// The least and the greatest value, which are exact where [`Dim::bound`] is.
    pub fn range(&self) -> (i64, i64) {
        match &self.0 {
            Repr::Number(number) => (number.unwrap_or(i64::MIN), number.unwrap_or(i64::MIN)),
            Repr::Symbolic(expression) => (expression.least, expression.most),
        }
    }

    /// Each of its symbols once.
    pub(crate) fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.expression().into_iter().flat_map(Expression::symbols)
    }

    /// The symbol, if the size is nothing more.
    #[inline]
    pub(crate) fn as_symbol(&self) -> Option<Symbol> {
        self.expression()?.as_symbol()
    }

    /// The number of elements in a shape.
    pub fn product(sizes: &[Dim]) -> Dim {
        sizes.iter().fold(Dim::ONE, |all, &size| all * size)
    }

    /// The value where each symbol has its `size`, which must be within its bound. An invalid size is
    /// negative, so that every check of a run refuses it.
    #[inline]
    pub(super) fn value(&self, size: impl Fn(Symbol) -> usize) -> i64 {
        match &self.0 {
            Repr::Number(number) => number.unwrap_or(i64::MIN),
            Repr::Symbolic(expression) => expression.value(&size),
        }
    }

    pub(super) fn is_linear_in(&self, symbol: Symbol) -> bool {
        self.expression().is_none_or(|expression| expression.is_linear_in(symbol))
    }

    #[inline]
    fn expression(&self) -> Option<&Expression> {
        if let Repr::Symbolic(expression) = &self.0 { Some(expression) } else { None }
    }

    /// Whether both sizes are valid, and every value of this one is less than every value of `other`.
    fn is_below(self, other: Dim) -> bool {
        self.is_valid() && other.is_valid() && self.range().1 < other.range().0
    }

    fn flaw(&self) -> Option<Flaw> {
        if let Repr::Number(Err(invalid)) = &self.0 { Some(invalid.flaw) } else { None }
    }

    fn polynomial(&self) -> Exact<Polynomial> {
        match &self.0 {
            Repr::Number(number) => number.map(Polynomial::number).map_err(|invalid| invalid.flaw),
            Repr::Symbolic(expression) => Ok(expression.polynomial()),
        }
    }

    fn new(polynomial: Exact<Polynomial>) -> Dim {
        static INVALID: AtomicU64 = AtomicU64::new(0);
        let valid = polynomial.and_then(|polynomial| match polynomial.as_number() {
            Some(number) => Ok(Dim::of(number)),
            None => Ok(Dim(Repr::Symbolic(Expression::new(&polynomial)?))),
        });
        valid.unwrap_or_else(|flaw| {
            Dim(Repr::Number(Err(Invalid { flaw, serial: INVALID.fetch_add(1, Relaxed) })))
        })
    }

    fn combine(self, other: Dim, op: fn(Polynomial, Polynomial) -> Exact<Polynomial>) -> Dim {
        Dim::new(self.polynomial().and_then(|first| op(first, other.polynomial()?)))
    }

    /// The result of checked arithmetic on two numbers.
    fn checked(number: Option<i64>) -> Dim {
        number.map_or_else(|| Dim::new(Err(Flaw::Overflow)), Dim::of)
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
        match (self.signed(), other.signed()) {
            (Some(a), Some(b)) => Dim::checked(a.checked_add(b)),
            (Some(0), _) => other,
            (_, Some(0)) => self,
            _ => self.combine(other, |a, b| a.plus(&b)),
        }
    }
}

impl<D: Into<Dim>> Sub<D> for Dim {
    type Output = Dim;

    fn sub(self, other: D) -> Dim {
        let other = other.into();
        match (self.signed(), other.signed()) {
            (Some(a), Some(b)) => Dim::checked(a.checked_sub(b)),
            _ => self.combine(other, |a, b| a.minus(&b)),
        }
    }
}

impl<D: Into<Dim>> Mul<D> for Dim {
    type Output = Dim;

    fn mul(self, other: D) -> Dim {
        let other = other.into();
        match (self.signed(), other.signed()) {
            (Some(a), Some(b)) => Dim::checked(a.checked_mul(b)),
            (Some(1), _) => other,
            (_, Some(1)) => self,
            _ => self.combine(other, |a, b| a.times(&b)),
        }
    }
}

/// Division that rounds down, as Python's `//` does.
impl<D: Into<Dim>> Div<D> for Dim {
    type Output = Dim;

    fn div(self, divisor: D) -> Dim {
        self.combine(divisor.into(), |a, b| quotient(&a, &b))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.polynomial() {
            Ok(polynomial) => polynomial.fmt(f),
            Err(Flaw::Overflow) => f.write_str("<overflow>"),
            Err(Flaw::TooLong) => f.write_str("<too long>"),
            Err(Flaw::TooNested) => f.write_str("<too nested>"),
            Err(Flaw::ZeroDivisor) => f.write_str("<division by zero>"),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
