//! The ops through which the ranks of a training exchange gradients and parameters.
//!
//! Every rank must run the same ones in the same order. So each is in a value that a state or the gate needs, and
//! none can fail for its data.

use tensor_core::backend::RawView;
use tensor_core::op::{InPlace, Results};
use tensor_core::{Element, Result, ViewMut, bail, with_element};
use tensor_dist::__private::{Term, UsedRows};
use tensor_dist::World;

use crate::ir::{Dim, Launch, Operation, Type, readable, writable};

/// What a collective does to its first operand, which is a matrix.
#[derive(Clone, Copy, Debug)]
pub(super) enum Exchange {
    /// It is this rank's share of a sum of this many rows, and gains every rank's gradient. A rank that has a micro-batch also
    /// gives its weight, and the gradient as a vector.
    AddGradients(usize),
    /// The same on the CPU, with a table's used rows and their slots in place of the gradient.
    AddUsedRows(usize),
    /// This rank's share of its rows is right, and it gains the others.
    GatherShares,
}

#[derive(Debug)]
pub(super) struct Collective {
    pub exchange: Exchange,
    pub world: World,
    /// The parameter and the tile, which the ranks compare.
    pub subject: String,
}

/// Each equals only itself, so that no rank drops one as a repeat.
impl PartialEq for Collective {
    fn eq(&self, other: &Collective) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Collective {
    /// # Safety
    /// The `others` are written, and have the types that `results` requires.
    unsafe fn exchange<T: Element>(
        &self,
        out: ViewMut<'_, T>,
        others: &[RawView<'_>],
    ) -> Result<()> {
        // SAFETY: the weight and the gradient hold `T`s.
        let operand = |place: usize| unsafe { readable::<T>(others[place]) };
        let weight = || Result::<f64>::Ok(operand(0)?.get([])?.cast());
        let Collective { world, subject, .. } = self;
        let (rows, term) = match (self.exchange, others.is_empty()) {
            (Exchange::GatherShares, _) => return world.gather_shares(subject, out),
            (Exchange::AddGradients(rows), true) => (rows, Term::Dense(None)),
            (Exchange::AddUsedRows(rows), true) => (rows, Term::Sparse(None)),
            (Exchange::AddGradients(rows), false) => {
                (rows, Term::Dense(Some((operand(1)?, weight()?))))
            }
            (Exchange::AddUsedRows(rows), false) => {
                // SAFETY: the slots are i64s.
                let slots = unsafe { readable::<i64>(others[2]) }?.as_slice()?;
                let used = UsedRows { slots, rows: operand(1)?.as_slice()? };
                (rows, Term::Sparse(Some((used, weight()?))))
            }
        };
        world.add_gradients(subject, out, rows, term)
    }
}

// SAFETY: the destination is the first operand or is first made a copy of it, and the rest is safe code.
unsafe impl Operation for Collective {
    fn name(&self) -> &str {
        match self.exchange {
            Exchange::AddGradients(_) | Exchange::AddUsedRows(_) => "reduce_scatter",
            Exchange::GatherShares => "all_gather",
        }
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let Type { dtype, shape, .. } = inputs[0];
        let expected = [*dtype, *dtype, *dtype, i64::DTYPE];
        if inputs.iter().zip(expected).any(|(input, dtype)| input.dtype != dtype) {
            bail!(DType, "the element types differ");
        }
        results.push(*dtype, &[shape])
    }

    fn in_place(&self, input: usize) -> InPlace {
        if input == 0 { InPlace::Edits } else { InPlace::Never }
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let (first, out) = (launch.inputs[0], launch.outputs[0]);
        // SAFETY: the views have the types that `results` took. An input that starts where the output does is the output, and
        // any other is apart from it. So the output is written and exclusive.
        with_element!(out.dtype(), T => unsafe {
            if first.ptr() != out.ptr() {
                readable::<T>(first)?.copy_into(writable::<T>(out))?;
            }
            let out = ViewMut::<T>::from_raw_parts(out.device(), out.ptr().cast(), out.shape(), out.strides())?;
            self.exchange(out, &launch.inputs[1..])
        })
    }
}
