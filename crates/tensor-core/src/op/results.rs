//! What a shape rule reports.

use std::fmt;

use super::shape::Shape;
use super::size::Size;
use crate::error::formatted;
use crate::{DType, ErrorKind, Result, bail};

/// The most results that an op has.
pub const MAX_RESULTS: usize = 4;

/// The type and shape of each of an op's results, and the conditions that only a run can check.
#[derive(Debug)]
pub struct Results<S> {
    types: [Option<(DType, Shape<S>)>; MAX_RESULTS],
    conditions: Vec<Condition<S>>,
}

/// A requirement on symbolic sizes, which a graph checks before each run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Condition<S> {
    /// The size that must not exceed `large`.
    pub small: S,
    /// The limit.
    pub large: S,
    /// The kind of the error if it does.
    pub kind: ErrorKind,
    /// The message of that error.
    pub problem: String,
}

impl<S> Default for Results<S> {
    #[inline]
    fn default() -> Self {
        Results { types: [const { None }; MAX_RESULTS], conditions: Vec::new() }
    }
}

impl<S: Size> Results<S> {
    /// Adds a result, whose shape is the sizes of `parts`, one after another.
    ///
    /// # Errors
    /// Fails if that has too many axes, or if there are [`MAX_RESULTS`] already.
    #[inline]
    pub fn push(&mut self, dtype: DType, parts: &[&[S]]) -> Result<()> {
        let Some(free) = self.types.iter_mut().find(|slot| slot.is_none()) else {
            bail!(Unsupported, "an op has at most {MAX_RESULTS} results");
        };
        *free = Some((dtype, Shape::join(parts)?));
        Ok(())
    }

    /// Requires that `small <= large`. If that depends on symbols, it becomes a [`Condition`].
    ///
    /// # Errors
    /// Fails with `kind` and `problem` if it cannot hold.
    #[inline]
    pub fn require(
        &mut self,
        small: S,
        large: S,
        kind: ErrorKind,
        problem: fmt::Arguments<'_>,
    ) -> Result<()> {
        match small.is_at_most(large) {
            Some(true) => {}
            Some(false) => return Err(formatted(kind, problem)),
            None => {
                self.conditions.push(Condition { small, large, kind, problem: problem.to_string() })
            }
        }
        Ok(())
    }

    /// The type and shape of each result.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (DType, &[S])> {
        self.types.iter().map_while(|slot| slot.as_ref().map(|(dtype, shape)| (*dtype, &**shape)))
    }

    /// What is left for a run to check.
    pub fn into_conditions(self) -> Vec<Condition<S>> {
        self.conditions
    }
}
