//! Adding a border along any axes.

use arrayvec::ArrayVec;
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Shape, Size, Typed, operands};
use tensor_core::{
    AsView, Destination, Element, ErrorKind, MAX_RANK, Result, Tensor, bail, with_element,
};

use crate::backend::OpKernels;
use crate::parts::moved;
use crate::sequence::{Sequence, sequence_methods};

/// What [`pad`] puts in the border. The examples pad `[1, 2, 3]` with two elements on each side.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Padding {
    /// This number, which an integer type or bool must hold exactly: `[0, 0, 1, 2, 3, 0, 0]`.
    Constant(f64),
    /// The nearest element: `[1, 1, 1, 2, 3, 3, 3]`.
    Edge,
    /// The mirror image about the nearest element, again and again in a wide border: `[3, 2, 1, 2, 3, 2, 1]`.
    Reflect,
}

/// `x` with a border. `widths` has the number of elements before and after each axis, from the first axis on.
///
/// ```
/// # use tensor_core::View;
/// use tensor_ops::{Padding, pad};
///
/// let x = View::from_slice([1, 2], &[1, 2])?;
/// assert_eq!(pad(x, &[[0, 1], [1, 0]], Padding::Constant(0.0))?.as_slice()?, [0, 1, 2, 0, 0, 0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails unless there is a pair of widths for each axis, if the type cannot hold the constant, or if an empty
/// axis is to be padded with its own elements.
pub fn pad<X: AsView>(x: X, widths: &[[usize; 2]], padding: Padding) -> Result<Tensor<X::Elem>> {
    Eager::new(&Pad::new(widths, padding)?, &[Input::of(&x)]).allocate()
}

/// [`pad`] into `to`.
///
/// # Errors
/// Fails as that does, or if `to` has another shape than the result.
pub fn pad_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    widths: &[[usize; 2]],
    padding: Padding,
    to: D,
) -> Result<D::Output> {
    Eager::new(&Pad::new(widths, padding)?, &[Input::of(&x)]).write(to)
}

/// The op behind [`pad`]. It copies `x`, and then grows the written box along one axis after another.
#[derive(Clone, Debug)]
pub struct Pad {
    widths: ArrayVec<[usize; 2], MAX_RANK>,
    padding: Padding,
}

/// The two zeros are different paddings.
impl PartialEq for Pad {
    fn eq(&self, other: &Pad) -> bool {
        self.widths == other.widths
            && match (self.padding, other.padding) {
                (Padding::Constant(a), Padding::Constant(b)) => a.to_bits() == b.to_bits(),
                (a, b) => a == b,
            }
    }
}

impl Pad {
    /// The op with these settings.
    ///
    /// # Errors
    /// Fails for more widths than a tensor has axes.
    pub fn new(widths: &[[usize; 2]], padding: Padding) -> Result<Pad> {
        match widths.try_into() {
            Ok(widths) => Ok(Pad { widths, padding }),
            Err(_) => bail!(
                Shape,
                "pad: there are widths for {} axes, and the most is {MAX_RANK}",
                widths.len()
            ),
        }
    }

    /// The elements before and after each axis.
    pub fn widths(&self) -> &[[usize; 2]] {
        &self.widths
    }

    /// What the border holds.
    pub fn padding(&self) -> Padding {
        self.padding
    }

    fn steps(
        &self,
        sequence: &mut Sequence<'_>,
        inputs: &[RawView<'_>],
        out: RawView<'_>,
    ) -> Result<()> {
        let ([x], strides) = (operands(inputs)?, out.strides());
        if sequence.measures() {
            let fills = matches!(self.padding, Padding::Constant(_));
            return if fills { sequence.fill(out, 0.0) } else { Ok(()) };
        }
        let along = |axis: usize, count: usize| strides[axis].wrapping_mul(count as isize);
        let rank = x.shape().len();
        let mut written: ArrayVec<_, MAX_RANK> =
            (0..rank).map(|i| (x.shape()[i], [strides[i], x.strides()[i]])).collect();
        let mut corner =
            (0..rank).fold(out, |corner, i| moved(corner, along(i, self.widths[i][0])));
        sequence.copy(&written, x, corner)?;
        written.iter_mut().for_each(|(_, [to, from])| *from = *to);

        for (axis, &[before, after]) in self.widths.iter().enumerate().rev() {
            let (size, stride) = (x.shape()[axis], strides[axis]);
            let last = moved(corner, along(axis, size.wrapping_sub(1)));
            for (edge, outward, width) in
                [(corner, stride.wrapping_neg(), before), (last, stride, after)]
            {
                let mut done = 0;
                while done < width {
                    // A reflection turns where the last one ended, and takes all that lies behind.
                    let reflects = self.padding == Padding::Reflect && size > 1;
                    let count = if reflects { (width - done).min(size - 1 + done) } else { width };
                    let inward = if reflects { outward.wrapping_neg() } else { 0 };
                    written[axis] = (count, [outward, inward]);
                    let turn = moved(edge, outward.wrapping_mul(done as isize));
                    if let Padding::Constant(value) = self.padding {
                        let (shape, steps): (ArrayVec<_, MAX_RANK>, ArrayVec<_, MAX_RANK>) =
                            written.iter().map(|&(size, [to, _])| (size, to)).unzip();
                        sequence.fill(
                            moved(turn, outward).with_layout(&Layout::strided(&shape, &steps)?),
                            value,
                        )?;
                    } else {
                        sequence.copy(&written, moved(turn, inward), moved(turn, outward))?;
                    }
                    done += count;
                }
            }
            corner = moved(corner, along(axis, before).wrapping_neg());
            written[axis] = (out.shape()[axis], [stride; 2]);
        }
        Ok(())
    }
}

// SAFETY: the box grows to the whole output, and each step reads only what lies in the box so far. The rule
// requires an element along each axis that is padded with its own.
unsafe impl Op for Pad {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "pad"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let ([x], widths) = (operands(inputs)?, self.widths());
        let (dtype, old, mut shape) = (x.dtype(), x.shape(), Shape::join(&[x.shape()])?);
        if widths.len() != old.len() {
            bail!(Shape, "the widths {widths:?} are not one pair for each axis of {old:?}");
        }
        for (axis, (size, &[before, after])) in shape.iter_mut().zip(widths).enumerate() {
            if !matches!(self.padding, Padding::Constant(_)) && [before, after] != [0, 0] {
                let problem = format_args!("axis {axis} of {old:?} has no element to pad with");
                results.require(1.into(), *size, ErrorKind::Shape, problem)?;
            }
            match size.checked_add(before.into()).and_then(|size| size.checked_add(after.into())) {
                Some(padded) => *size = padded,
                None => bail!(
                    Overflow,
                    "axis {axis} of {old:?} overflows with {before} and {after} more"
                ),
            }
        }
        if let Padding::Constant(value) = self.padding
            && !dtype.is_float()
            && with_element!(dtype, E => value.cast::<E>().cast::<i64>() as i128 != value as i128 || value.fract() != 0.0)
        {
            bail!(InvalidArgument, "{dtype} cannot hold the constant {value}");
        }
        results.push(dtype, &[&shape])
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    sequence_methods!();

    fn settings(&self) -> Vec<String> {
        vec![format!("{:?}", self.widths()), format!("{:?}", self.padding).to_lowercase()]
    }
}
