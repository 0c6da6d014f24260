//! Sizes that are known only when a function runs.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::Hash;
use std::ops::{Add, Mul, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};

use tensor_core::{Result, bail};

/// The size of an axis: a number, a symbol with an upper bound, or sums and products of those.
///
/// Two sizes match only if they are the same expression, so `len` is neither 1 nor `other_len`,
/// whatever a run makes of them. The process keeps a few bytes for each distinct expression.
/// One that could overflow an `i64` within the bounds is an error where it is used.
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
    /// In order, with no two alike and no zero factor. At least one has a symbol. Within the bounds, no
    /// term or partial sum overflows: the checks that keep a run in its memory rely on exact values.
    Terms(&'static Vec<Term>),
    /// What overflowed, or came from something that did. Its number makes it equal to no other.
    Overflow(u64),
}

/// A product of symbols, in order, and its factor.
type Term = (Vec<&'static Symbol>, i64);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Symbol {
    pub name: String,
    pub bound: usize,
}

type Table<T> = LazyLock<Mutex<HashSet<&'static T>>>;

/// Keeping each value once is what lets a `Dim` be `Copy`.
fn intern<T: Eq + Hash>(table: &Table<T>, value: T) -> &'static T {
    let mut table = table.lock().unwrap_or_else(PoisonError::into_inner);
    table.get(&value).copied().unwrap_or_else(|| {
        let kept: &'static T = Box::leak(Box::new(value));
        table.insert(kept);
        kept
    })
}

impl Dim {
    pub(crate) const ZERO: Dim = Dim(Repr::Fixed(0));
    pub(crate) const ONE: Dim = Dim(Repr::Fixed(1));

    /// A size from 0 to `bound`. A run takes it from the shapes of its bindings, or from
    /// [`Context::set_size`](crate::Context::set_size). The same name and bound give the same symbol.
    ///
    /// Fails if the bound is zero or cannot be addressed.
    pub fn symbol(name: &str, bound: usize) -> Result<Dim> {
        static SYMBOLS: Table<Symbol> = LazyLock::new(Mutex::default);
        if !(1..=isize::MAX as usize).contains(&bound) {
            bail!(
                InvalidArgument,
                "symbol: the bound of {name:?} is {bound}, and must be from 1 to {}",
                isize::MAX
            );
        }
        Ok(Dim::sum(Some(vec![(vec![intern(&SYMBOLS, Symbol { name: name.into(), bound })], 1)])))
    }

    /// The number, if it has no symbol and is not negative.
    pub fn fixed(self) -> Option<usize> {
        usize::try_from(self.signed()?).ok()
    }

    /// A number that it never exceeds.
    pub fn bound(self) -> usize {
        let most = usize::try_from(self.range().1.max(0)).ok();
        most.filter(|_| !self.overflows()).unwrap_or(usize::MAX)
    }

    pub(crate) fn overflows(self) -> bool {
        matches!(self.0, Repr::Overflow(_))
    }

    fn overflow() -> Dim {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Dim(Repr::Overflow(COUNT.fetch_add(1, Relaxed)))
    }

    pub(crate) fn of(number: i64) -> Dim {
        Dim(Repr::Fixed(number))
    }

    pub(crate) fn signed(self) -> Option<i64> {
        if let Repr::Fixed(number) = self.0 { Some(number) } else { None }
    }

    /// Numbers that it is never below, and never above.
    pub(crate) fn range(self) -> (i64, i64) {
        match self.0 {
            Repr::Fixed(number) => (number, number),
            Repr::Terms(terms) => range(terms).expect("`sum` has checked it"),
            Repr::Overflow(_) => (i64::MIN, i64::MIN),
        }
    }

    /// No size is over its bound. An overflow is negative, so that every check of a run refuses it.
    #[inline]
    pub(crate) fn value(self, size: impl Fn(&'static Symbol) -> usize) -> i64 {
        let product = |(symbols, factor): &Term| {
            symbols.iter().fold(*factor, |all, symbol| all * size(symbol) as i64)
        };
        match self.0 {
            Repr::Fixed(number) => number,
            Repr::Terms(terms) => terms.iter().map(product).sum(),
            Repr::Overflow(_) => i64::MIN,
        }
    }

    /// With repeats.
    pub(crate) fn symbols(self) -> impl Iterator<Item = &'static Symbol> {
        let terms = if let Repr::Terms(terms) = self.0 { &terms[..] } else { &[] };
        terms.iter().flat_map(|(symbols, _)| symbols.iter().copied())
    }

    /// The symbol, if it is nothing more.
    pub(crate) fn as_symbol(self) -> Option<&'static Symbol> {
        match self.0 {
            Repr::Terms(terms) if terms.len() == 1 && terms[0].0.len() == 1 && terms[0].1 == 1 => {
                Some(terms[0].0[0])
            }
            _ => None,
        }
    }

    pub(crate) fn product(sizes: &[Dim]) -> Dim {
        sizes.iter().fold(Dim::ONE, |all, &size| all * size)
    }

    fn terms(self) -> Option<Vec<Term>> {
        match self.0 {
            Repr::Fixed(number) => Some(vec![(Vec::new(), number)]),
            Repr::Terms(terms) => Some(terms.clone()),
            Repr::Overflow(_) => None,
        }
    }

    /// `None` stands for terms that have overflowed already.
    fn sum(terms: Option<Vec<Term>>) -> Dim {
        static SUMS: Table<Vec<Term>> = LazyLock::new(Mutex::default);
        let exact = || {
            let mut factors = BTreeMap::new();
            for (mut symbols, factor) in terms? {
                symbols.sort();
                let total = factors.entry(symbols).or_insert(0i64);
                *total = total.checked_add(factor)?;
            }
            let terms = Vec::from_iter(factors.into_iter().filter(|&(_, factor)| factor != 0));
            match &terms[..] {
                [] => Some(Dim::ZERO),
                [(symbols, number)] if symbols.is_empty() => Some(Dim::of(*number)),
                _ => range(&terms).map(|_| Dim(Repr::Terms(intern(&SUMS, terms)))),
            }
        };
        exact().unwrap_or_else(Dim::overflow)
    }
}

/// What every partial sum of the terms lies between, unless that overflows. Any number comes first.
fn range(terms: &[Term]) -> Option<(i64, i64)> {
    terms.iter().try_fold((0i64, 0i64), |(least, most), (symbols, factor)| {
        let far = symbols.iter().try_fold(*factor, |all, x| all.checked_mul(x.bound as i64))?;
        let near = if symbols.is_empty() { far } else { 0 };
        Some((least.checked_add(near.min(far))?, most.checked_add(near.max(far))?))
    })
}

impl From<usize> for Dim {
    fn from(size: usize) -> Dim {
        Dim::of(i64::try_from(size).unwrap_or(i64::MAX))
    }
}

impl<D: Into<Dim>> Add<D> for Dim {
    type Output = Dim;

    fn add(self, other: D) -> Dim {
        match (self, other.into()) {
            (Dim(Repr::Fixed(a)), Dim(Repr::Fixed(b))) => {
                a.checked_add(b).map_or_else(Dim::overflow, Dim::of)
            }
            (a, b) => Dim::sum(a.terms().zip(b.terms()).map(|(a, b)| [a, b].concat())),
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
        if let (Repr::Fixed(a), Repr::Fixed(b)) = (self.0, other.0) {
            return a.checked_mul(b).map_or_else(Dim::overflow, Dim::of);
        }
        let times = |a: &Term, b: &Term| Some(([&a.0[..], &b.0].concat(), a.1.checked_mul(b.1)?));
        Dim::sum(self.terms().zip(other.terms()).and_then(|(left, right)| {
            left.iter().flat_map(|a| right.iter().map(move |b| times(a, b))).collect()
        }))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(mut terms) = self.terms() else { return f.write_str("<overflow>") };
        terms.sort_by_key(|(symbols, factor)| (*factor < 0, symbols.is_empty()));
        for (index, (symbols, factor)) in terms.iter().enumerate() {
            f.write_str(
                [["", "-"], [" + ", " - "]][usize::from(index > 0)][usize::from(*factor < 0)],
            )?;
            let number = (factor.unsigned_abs() != 1 || symbols.is_empty())
                .then(|| factor.unsigned_abs().to_string());
            let parts = number.into_iter().chain(symbols.iter().map(|symbol| symbol.name.clone()));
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
pub(crate) struct Sizes(pub Vec<(&'static Symbol, usize)>);

impl Sizes {
    /// A symbol that it lacks counts as zero.
    #[inline]
    pub fn of(&self, dim: Dim) -> i64 {
        dim.value(|symbol| {
            self.0.iter().find(|(known, _)| std::ptr::eq(*known, symbol)).map_or(0, |x| x.1)
        })
    }

    /// The distinct symbols of `dims`, each at its bound.
    pub fn at_bounds(dims: impl IntoIterator<Item = Dim>) -> Sizes {
        let symbols =
            std::collections::BTreeSet::from_iter(dims.into_iter().flat_map(Dim::symbols));
        Sizes(symbols.into_iter().map(|symbol| (symbol, symbol.bound)).collect())
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(symbol, size)| format!("{} = {size}", symbol.name));
        f.write_str(&Vec::from_iter(each).join(", "))
    }
}
