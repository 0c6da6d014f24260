//! Rotary position embedding.

use std::ops::Range;

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{
    Eager, InPlace, Input, Op, Queueing, Results, Shape, Size, Typed, floats, operands, same_type,
};
use tensor_core::{
    AsView, DType, Destination, Device, Element, ErrorKind, Float, MAX_RANK, Result, Tensor, bail,
};

use super::map::Map;
use crate::backend::{Formula, Kernel, OpKernels, Pointwise};
use crate::parts::{copy, part};

/// Which elements of the last axis [`rotary`] turns together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pairing {
    /// Pair `i` is elements `i` and `i + pairs`.
    Halves,
    /// Pair `i` is elements `2 i` and `2 i + 1`.
    Interleaved,
}

/// Turns each pair `(a, b)` of the last axis into `(a cos - b sin, a sin + b cos)`.
///
/// `x` is `[.., d]`. The tables are `[.., pairs]`, and their leading axes broadcast to those of
/// `x`. They may have another float type than `x`, such as f32 for halves, which are computed in
/// f32. Elements past `2 pairs` are copied.
///
/// ```
/// use tensor_core::{Device, View};
/// use tensor_ops::{Pairing, rotary, rotary_tables};
///
/// let (cos, sin) = rotary_tables::<f32>(&Device::cpu(), 0..2, 1, 10_000.0)?;
/// let x = View::from_slice([2, 3], &[1.0f32, 0.0, 7.0, 1.0, 0.0, 7.0])?;
/// let y = rotary(x, &cos, &sin, Pairing::Halves)?;
/// assert_eq!(y.as_slice()?, [1.0, 0.0, 7.0, 0.5403023, 0.84147096, 7.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the tables do not fit `x` or each other.
pub fn rotary<X: AsView<Elem: Float>, C: Float>(
    x: X,
    cos: impl AsView<Elem = C>,
    sin: impl AsView<Elem = C>,
    pairing: Pairing,
) -> Result<Tensor<X::Elem>> {
    let op = Rotary::new(pairing, X::Elem::DTYPE, C::DTYPE)?;
    Eager::new(&op, &[Input::of(&x), Input::of(&cos), Input::of(&sin)]).allocate()
}

/// [`rotary`] into `to`.
///
/// # Errors
/// Fails as [`rotary`] does, or if `to` has another shape than the result.
pub fn rotary_into<D: Destination<Elem: Float>, C: Float>(
    x: impl AsView<Elem = D::Elem>,
    cos: impl AsView<Elem = C>,
    sin: impl AsView<Elem = C>,
    pairing: Pairing,
    to: D,
) -> Result<D::Output> {
    let op = Rotary::new(pairing, D::Elem::DTYPE, C::DTYPE)?;
    Eager::new(&op, &[Input::of(&x), Input::of(&cos), Input::of(&sin)]).write(to)
}

/// The cosines and sines for [`rotary`], each `[positions, pairs]`. The angle of pair `i` is
/// `position * base^(-i / pairs)`. They are computed in f64 on the host, rounded once, and
/// transferred if `device` is not a CPU.
///
/// # Errors
/// Fails unless `base` is finite and above 0.
pub fn rotary_tables<T: Float>(
    device: &Device,
    positions: Range<usize>,
    pairs: usize,
    base: f64,
) -> Result<(Tensor<T>, Tensor<T>)> {
    if !(base.is_finite() && base > 0.0) {
        bail!(InvalidArgument, "rotary_tables: the base is {base}, and must be finite and above 0");
    }
    let table = |function: fn(f64) -> f64| {
        Tensor::from_fn(device, [positions.len(), pairs], |index| {
            let frequency = base.powf(-(index[1] as f64) / pairs as f64);
            function((positions.start + index[0]) as f64 * frequency).cast()
        })
    };
    Ok((table(f64::cos)?, table(f64::sin)?))
}

/// The op behind [`rotary`]. It has no kernel of its own: a formula turns the pairs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotary {
    pairing: Pairing,
    turn: Map,
}

impl Rotary {
    /// The op for an `x` of `dtype`, and for `tables` of that type.
    ///
    /// # Errors
    /// Fails only if its formula does not fit in a [`Formula`]. The shape rule checks the types.
    pub fn new(pairing: Pairing, dtype: DType, tables: DType) -> Result<Rotary> {
        Ok(Rotary { pairing, turn: Map(formula(dtype, tables)?) })
    }

    /// Which elements it turns together.
    pub fn pairing(&self) -> Pairing {
        self.pairing
    }

    /// The kernel's inputs and outputs are the first and the second members of the pairs.
    fn with_kernel<R>(
        &self,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        then: impl FnOnce(&Kernel<'_>) -> Result<R>,
    ) -> Result<R> {
        let ([x, cos, sin], [out]) = (operands(inputs)?, operands(outputs)?);
        let (pairs, interleaved) = (pairs(cos), self.pairing == Pairing::Interleaved);
        let (from, to) = (members(x, pairs, interleaved)?, members(out, pairs, interleaved)?);
        let inputs = [part(x, &from[0]), part(x, &from[1]), cos, sin];
        self.turn.with_kernel(&inputs, &[part(out, &to[0]), part(out, &to[1])], then)
    }
}

// SAFETY: the formula writes the pairs and a copy writes the rest. Both allow the output to be `x`.
unsafe impl Op for Rotary {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "rotary"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "cos", "sin"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x, cos, sin] = operands(inputs)?;
        let (dtype, tables) = (floats(x.dtype())?, floats(same_type(cos, &[sin])?)?);
        if self.turn.0.inputs() != [dtype, dtype, tables, tables] {
            bail!(DType, "the op was made for other types than {dtype} and {tables}");
        }
        let (x, cos, sin) = (x.shape(), cos.shape(), sin.shape());
        let ([rows @ .., d], [cos_rows @ .., pairs], [sin_rows @ .., sines]) = (x, cos, sin) else {
            bail!(Shape, "x {x:?}, cos {cos:?} and sin {sin:?} each need an axis");
        };
        if pairs != sines {
            bail!(Shape, "cos {cos:?} and sin {sin:?} differ in their last size");
        }
        let Some(room) = d.checked_div(2) else { bail!(Overflow, "{d} cannot be halved") };
        let problem =
            format_args!("cos {cos:?} has {pairs} pairs, and x {x:?} has room for {room}");
        results.require(*pairs, room, ErrorKind::Shape, problem)?;
        if !Shape::broadcasts_to(cos_rows, rows) || !Shape::broadcasts_to(sin_rows, rows) {
            bail!(
                Shape,
                "the leading axes of cos {cos:?} and sin {sin:?} do not broadcast to x {x:?}"
            );
        }
        results.push(dtype, &[x])
    }

    fn in_place(&self, input: usize) -> InPlace {
        if input == 0 { InPlace::Overwrites } else { InPlace::Never }
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        self.with_kernel(inputs, outputs, |kernel| kernels.measure(kernel))
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        let ([x, cos, _], [out]) = (operands(inputs)?, operands(outputs)?);
        let (last, turned) = (out.shape().len() - 1, 2 * pairs(cos));
        if turned < out.shape()[last] {
            let rest = |x: RawView<'_>| x.layout().slice(last, turned.., 1);
            // SAFETY: the two slices have one shape, and are the same elements or apart.
            unsafe { copy(part(x, &rest(x)?), part(out, &rest(out)?)) }?;
        }
        if turned == 0 {
            return Ok(());
        }
        // SAFETY: the rule has found room in `x` for the pairs, and that the formula has these types.
        self.with_kernel(inputs, outputs, |kernel| unsafe { kernels.run(kernel, work) })
    }

    fn settings(&self) -> Vec<String> {
        Vec::from_iter((self.pairing == Pairing::Interleaved).then(|| "interleaved".into()))
    }
}

fn pairs(table: RawView<'_>) -> usize {
    table.shape().last().copied().unwrap_or(0)
}

/// The first and the second element of every pair. It does not ask whether they fit, since sizes
/// that are only upper bounds may not.
fn members(x: RawView<'_>, pairs: usize, interleaved: bool) -> Result<[(Layout, isize); 2]> {
    let (mut shape, mut strides, rank) = ([0; MAX_RANK], [0; MAX_RANK], x.shape().len());
    shape[..rank].copy_from_slice(x.shape());
    strides[..rank].copy_from_slice(x.strides());
    let (step, apart) = if interleaved { (2, 1) } else { (1, pairs as isize) };
    let stride = strides[rank - 1];
    (shape[rank - 1], strides[rank - 1]) = (pairs, stride.wrapping_mul(step));
    let layout = Layout::strided(&shape[..rank], &strides[..rank])?;
    Ok([(layout, 0), (layout, stride.wrapping_mul(apart))])
}

/// From `a`, `b`, `cos` and `sin` to the turned `a` and `b`.
fn formula(dtype: DType, tables: DType) -> Result<Formula> {
    let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
    let mut formula = Formula::EMPTY;
    let mut read = |dtype| formula.input(dtype).and_then(|place| formula.cast(place, wide));
    let [a, b, cos, sin] = [read(dtype)?, read(dtype)?, read(tables)?, read(tables)?];
    for (of_a, combine, of_b) in [(cos, Pointwise::Sub, sin), (sin, Pointwise::Add, cos)] {
        let left = formula.apply(Pointwise::Mul, &[a, of_a])?;
        let right = formula.apply(Pointwise::Mul, &[b, of_b])?;
        let turned = formula.apply(combine, &[left, right])?;
        let rounded = formula.cast(turned, dtype)?;
        formula.output(rounded)?;
    }
    Ok(formula)
}
