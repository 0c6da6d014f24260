//! The value of each symbol in one run, and solving for those that only an axis shows.

use std::fmt;

use super::polynomial::Symbol;
use super::size::Dim;

/// The value of each symbol in one run. None is over its bound.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sizes(pub Vec<(Symbol, usize)>);

impl Sizes {
    /// The value of `dim`. A symbol that has no size counts as zero.
    #[inline]
    pub fn of(&self, dim: &Dim) -> i64 {
        dim.value(|symbol| self.get(symbol).unwrap_or(0))
    }

    /// Whether every symbol of `dim` has a size.
    pub fn covers(&self, dim: &Dim) -> bool {
        dim.symbols().all(|symbol| self.get(symbol).is_some())
    }

    #[inline]
    pub fn get(&self, symbol: Symbol) -> Option<usize> {
        self.0.iter().find(|(known, _)| *known == symbol).map(|&(_, size)| size)
    }

    /// Adds every symbol that the axes determine, and keeps the symbols in order. Each axis is a label
    /// for errors, a size, and the number that the size must come to. An axis determines a symbol if
    /// that is its only unknown and the axis is linear in it, so one answer may lead to the next.
    ///
    /// It allocates only to fail, given room for the symbols. The error is the label of an axis that
    /// has no solution within the bound, and a clause that says why.
    pub fn solve<'a, L>(
        &mut self,
        axes: impl Iterator<Item = (L, &'a Dim, usize)> + Clone,
    ) -> Result<(), (L, String)> {
        loop {
            let known = self.0.len();
            for (label, dim, given) in axes.clone() {
                if let Some(found) = self.solve_axis(dim, given).map_err(|why| (label, why))? {
                    self.0.insert(self.0.partition_point(|other| *other < found), found);
                }
            }
            if self.0.len() == known {
                return Ok(());
            }
        }
    }

    fn solve_axis(&self, dim: &Dim, given: usize) -> Result<Option<(Symbol, usize)>, String> {
        let mut unknowns = dim.symbols().filter(|&symbol| self.get(symbol).is_none());
        let (Some(unknown), None) = (unknowns.next(), unknowns.next()) else { return Ok(None) };
        let at = |size| i128::from(dim.value(|symbol| self.get(symbol).unwrap_or(size)));
        let (slope, rise) = (at(1) - at(0), given as i128 - at(0));
        // `batch * len` says nothing of `len` in a run where `batch` is 0.
        if slope == 0 || !dim.is_linear_in(unknown) {
            return Ok(None);
        }
        let with = || if self.0.is_empty() { String::new() } else { format!(", with {self}") };
        match rise / slope {
            size if size < 0 || rise % slope != 0 => {
                Err(format!("no size of {unknown} makes {dim} equal {given}{}", with()))
            }
            size if size > unknown.bound as i128 => Err(format!(
                "that makes {unknown} = {size}, which is over its bound of {}{}",
                unknown.bound,
                with()
            )),
            size => Ok(Some((unknown, size as usize))),
        }
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(symbol, size)| format!("{symbol} = {size}"));
        f.write_str(&Vec::from_iter(each).join(", "))
    }
}
