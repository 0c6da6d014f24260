//! Modules and programs as text.

use std::fmt;

use crate::compile::Program;
use crate::ir::{Graph, Listing, Module};

impl Module {
    /// The listing of each function as it was written.
    pub(super) fn listings(&self) -> Vec<Listing> {
        self.functions
            .iter()
            .map(|function| Listing::of(&Graph::of(self, function), |_| None))
            .collect()
    }
}

impl Program {
    /// The listing of each function after the passes.
    pub(super) fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.0.code.functions.iter().map(|function| &function.listing)
    }
}

/// A listing of each function.
impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listings().iter().try_for_each(|listing| listing.fmt(f))
    }
}

/// A listing of each function after the passes.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listings().try_for_each(|listing| listing.fmt(f))
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "function {:?}", self.name)?;
        self.lines.iter().try_for_each(|line| writeln!(f, "  {}", line.text))
    }
}
