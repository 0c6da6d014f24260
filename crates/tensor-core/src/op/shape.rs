//! Shapes that a shape rule computes.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::size::Size;
use crate::{MAX_RANK, Result, bail};

/// A list of at most [`MAX_RANK`] sizes. It is held inline, so a shape rule allocates nothing.
#[derive(Clone, Copy)]
pub struct Shape<S> {
    sizes: [S; MAX_RANK],
    rank: usize,
}

impl<S: Size> Shape<S> {
    /// The sizes of `parts`, one after another.
    ///
    /// # Errors
    /// Fails if there are more than [`MAX_RANK`].
    #[inline]
    pub fn join(parts: &[&[S]]) -> Result<Shape<S>> {
        let rank = parts.iter().map(|part| part.len()).sum();
        if rank > MAX_RANK {
            let shape = parts.concat();
            bail!(Shape, "the result {shape:?} has {rank} axes, and the most is {MAX_RANK}");
        }
        let mut sizes = [S::from(0); MAX_RANK];
        sizes.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, &size)| *to = size);
        Ok(Shape { sizes, rank })
    }

    /// The shape that `a` and `b` broadcast to, by NumPy's rules.
    ///
    /// # Errors
    /// Fails unless each pair of sizes is equal or has a 1.
    pub fn broadcast(a: &[S], b: &[S]) -> Result<Shape<S>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = Shape::join(&[long])?;
        for (size, &other) in shape[long.len() - short.len()..].iter_mut().zip(short) {
            if size.is(1) {
                *size = other;
            } else if !other.is(1) && other != *size {
                bail!(Shape, "{a:?} and {b:?} do not broadcast together");
            }
        }
        Ok(shape)
    }

    /// Whether `from` can be repeated to fill `to`, by NumPy's rules.
    pub fn broadcasts_to(from: &[S], to: &[S]) -> bool {
        let fits = |(from, to): (&S, &S)| from == to || from.is(1);
        from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(fits)
    }

    /// The sizes of the axes that `keep` chooses.
    pub fn retain(mut self, keep: impl Fn(usize) -> bool) -> Shape<S> {
        let all = std::mem::take(&mut self.rank);
        for axis in (0..all).filter(|&axis| keep(axis)) {
            self.sizes[self.rank] = self.sizes[axis];
            self.rank += 1;
        }
        self
    }
}

impl<S> Deref for Shape<S> {
    type Target = [S];

    #[inline]
    fn deref(&self) -> &[S] {
        &self.sizes[..self.rank]
    }
}

impl<S> DerefMut for Shape<S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [S] {
        &mut self.sizes[..self.rank]
    }
}

impl<S: fmt::Debug> fmt::Debug for Shape<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// Compares two shapes without `==`, whose call to `memcmp` costs more than a shape is long.
#[inline]
pub fn same_shape<S: Size>(a: &[S], b: &[S]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}
