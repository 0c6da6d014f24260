//! The ways to rearrange elements without computing any.

use tensor_core::op::Results;
use tensor_core::{ErrorKind, Result};

use super::dim::Dim;

/// A rearrangement of a node's one input. The node's shape says the rest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum View {
    Same,
    /// The same elements, through which no gradient flows.
    Detached,
    Reshape,
    Broadcast,
    Permute(Vec<usize>),
    Slice(Slice),
}

/// Evenly spaced elements along one axis. Their count is kept apart, in a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    pub axis: usize,
    /// The index of the first element that is taken.
    pub first: Dim,
    pub step: i64,
}

impl View {
    pub fn name(&self) -> &'static str {
        match self {
            View::Same => "copy",
            View::Detached => "detach",
            View::Reshape => "reshape",
            View::Broadcast => "broadcast_to",
            View::Permute(_) => "permute",
            View::Slice(_) => "slice",
        }
    }

    /// The view as a listing shows it.
    pub fn describe(&self, operand: &str) -> String {
        match self {
            View::Permute(axes) => format!("permute({operand}, {axes:?})"),
            View::Slice(slice) => format!("slice({operand}, {})", slice.settings()),
            other => format!("{}({operand})", other.name()),
        }
    }
}

impl Slice {
    /// Requires that `count` of its elements lie within `shape`, which has its axis.
    pub fn require_within(
        self,
        count: Dim,
        shape: &[Dim],
        results: &mut Results<Dim>,
    ) -> Result<()> {
        let Slice { axis, first, step } = self;
        let last = first + (count - 1) * Dim::of(step);
        let (lowest, highest) = if step > 0 { (first, last) } else { (last, first) };
        for margin in [count, lowest, shape[axis] - 1 - highest] {
            margin.check_length(format_args!("an end of the slice"))?;
            let problem = format_args!(
                "{count} elements from {first} are not within axis {axis} of {shape:?}"
            );
            results.require(Dim::ZERO, margin, ErrorKind::OutOfBounds, problem)?;
        }
        Ok(())
    }

    /// The slice as a listing shows it.
    pub fn settings(self) -> String {
        let step = if self.step == 1 { String::new() } else { format!(" by {}", self.step) };
        format!("axis {} from {}{step}", self.axis, self.first)
    }
}

/// The permutation that undoes `axes`.
pub(crate) fn inverse(axes: &[usize]) -> Vec<usize> {
    let mut back = vec![0; axes.len()];
    axes.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
    back
}
