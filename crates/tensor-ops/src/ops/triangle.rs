//! The upper and the lower triangle of matrices.

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{Eager, InPlace, Input, Op, Queueing, Results, Typed, operands};
use tensor_core::{AsView, DType, Destination, Result, Tensor, bail};

use crate::backend::{Formula, OpKernels, Pointwise};
use crate::parts::moved;
use crate::sequence::{Sequence, sequence_methods};

/// Each op's two forms, and whether it keeps the upper triangle.
macro_rules! triangles {
    ($($(#[$doc:meta])+ $op:ident, $into:ident: $upper:literal;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails if `x` has fewer than two axes.
        pub fn $op<X: AsView>(x: X, diagonal: isize) -> Result<Tensor<X::Elem>> {
            Eager::new(&Triangle { upper: $upper, diagonal }, &[Input::of(&x)]).allocate()
        }

        #[doc = concat!("[`", stringify!($op), "`] into `to`.")]
        /// # Errors
        /// Fails as that does, or if `to` has another shape than the result.
        pub fn $into<D: Destination>(x: impl AsView<Elem = D::Elem>, diagonal: isize, to: D) -> Result<D::Output> {
            Eager::new(&Triangle { upper: $upper, diagonal }, &[Input::of(&x)]).write(to)
        }
    )+};
}

triangles! {
    /// The matrices of the last two axes, with zeros below `diagonal`. The main diagonal is 0, and those above it
    /// are positive.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let x = View::from_slice([2, 2], &[1, 2, 3, 4])?;
    /// assert_eq!(tensor_ops::triu(x, 1)?.as_slice()?, [0, 2, 0, 0]);
    /// assert_eq!(tensor_ops::tril(x, 0)?.as_slice()?, [1, 0, 3, 4]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    triu, triu_into: true;
    /// As [`triu`], with zeros above `diagonal`.
    tril, tril_into: false;
}

/// The op behind [`triu`] and [`tril`]. Its mask is one bool for each diagonal, which strides spread over a matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Triangle {
    /// Whether the elements from the diagonal up are kept. Otherwise those from it down are.
    pub upper: bool,
    /// The column of the diagonal's elements, less their row.
    pub diagonal: isize,
}

impl Triangle {
    fn steps(
        &self,
        sequence: &mut Sequence<'_>,
        inputs: &[RawView<'_>],
        out: RawView<'_>,
    ) -> Result<()> {
        let [x] = operands(inputs)?;
        let &[.., rows, columns] = x.shape() else { return Ok(()) };
        let count = if x.layout().is_empty() { 0 } else { rows - 1 + columns };
        let (mask, main) = (Layout::strided(&[rows, columns], &[-1, 1])?, rows as isize - 1);
        let lowest = RawView::new(sequence.take(count)?, DType::Bool, &mask, out.device());
        let below = main.saturating_add(self.diagonal).saturating_add((!self.upper).into());
        let below = below.clamp(0, count as isize) as usize;
        for (start, end, kept) in [(0, below, !self.upper), (below, count, self.upper)] {
            let run = Layout::contiguous(&[end - start])?;
            sequence.fill(moved(lowest, start as isize).with_layout(&run), kept.into())?;
        }
        let mut formula = Formula::EMPTY;
        let places = [
            formula.input(DType::Bool)?,
            formula.input(x.dtype())?,
            formula.constant(0, x.dtype())?,
        ];
        let chosen = formula.apply(Pointwise::IfElse, &places)?;
        formula.output(chosen)?;
        sequence.map(&formula, &[moved(lowest, main), x], out)
    }
}

// SAFETY: the two runs cover the diagonals, and the formula writes the whole output, which may be `x`.
unsafe impl Op for Triangle {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.upper { "triu" } else { "tril" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x] = operands(inputs)?;
        if x.shape().len() < 2 {
            bail!(Shape, "{:?} has fewer than the two axes of a matrix", x.shape());
        }
        results.push(x.dtype(), &[x.shape()])
    }

    fn in_place(&self, _: usize) -> InPlace {
        InPlace::Overwrites
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    sequence_methods!();

    fn settings(&self) -> Vec<String> {
        vec![format!("diagonal {}", self.diagonal)]
    }
}
