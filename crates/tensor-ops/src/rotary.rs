//! Rotary position embedding.

use std::ops::Range;

use tensor_core::backend::{Layout, RawView};
use tensor_core::{
    AsView, DType, Destination, Device, Element, Float, MAX_RANK, Result, Tensor, bail,
};

use crate::backend::{Formula, Pointwise};
use crate::eager::{Eager, Input};
use crate::map;
use crate::op::{Launch, Op};
use crate::operands::{copy, floats, part, same_type};

const OP: &str = "rotary";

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
/// `x` is `[.., d]`. The tables are `[.., pairs]`, and their leading axes broadcast to those of `x`.
/// They may have another float type than `x`, such as f32 for halves, which are computed in f32.
/// Elements past `2 pairs` are copied. Fails if the tables do not fit `x` or each other.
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
pub fn rotary<X: AsView<Elem: Float>, C: Float>(
    x: X,
    cos: impl AsView<Elem = C>,
    sin: impl AsView<Elem = C>,
    pairing: Pairing,
) -> Result<Tensor<X::Elem>> {
    Eager::new(op(pairing), &[Input::of(&x), Input::of(&cos), Input::of(&sin)]).allocate()
}

/// [`rotary`] into `to`. Fails as that does, or if `to` has another shape than the result.
pub fn rotary_into<D: Destination<Elem: Float>, C: Float>(
    x: impl AsView<Elem = D::Elem>,
    cos: impl AsView<Elem = C>,
    sin: impl AsView<Elem = C>,
    pairing: Pairing,
    to: D,
) -> Result<D::Output> {
    Eager::new(op(pairing), &[Input::of(&x), Input::of(&cos), Input::of(&sin)]).write(to)
}

/// The cosines and sines for [`rotary`], each `[positions, pairs]`. The angle of pair `i` is
/// `position * base^(-i / pairs)`. They are computed in f64 on the host, rounded once, and
/// transferred if `device` is not a CPU. Fails unless `base` is finite and above 0.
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

fn op(pairing: Pairing) -> Op<'static> {
    Op::Rotary { interleaved: pairing == Pairing::Interleaved }
}

pub(crate) fn result(
    x: RawView<'_>,
    cos: RawView<'_>,
    sin: RawView<'_>,
) -> Result<(DType, Layout)> {
    let dtype = floats(OP, x.dtype())?;
    floats(OP, same_type(OP, &[cos, sin])?)?;
    let [x, cos, sin] = [x, cos, sin].map(RawView::shape);
    let ([rows @ .., d], [cos_rows @ .., pairs], [sin_rows @ .., sines]) = (x, cos, sin) else {
        bail!(Shape, "{OP}: x {x:?}, cos {cos:?} and sin {sin:?} each need an axis");
    };
    if pairs != sines {
        bail!(Shape, "{OP}: cos {cos:?} and sin {sin:?} differ in their last size");
    }
    if *pairs > d / 2 {
        bail!(Shape, "{OP}: cos {cos:?} has {pairs} pairs, and x {x:?} has room for {}", d / 2);
    }
    for table in [cos_rows, sin_rows] {
        if Layout::contiguous(table)?.broadcast_to(OP, rows).is_err() {
            bail!(
                Shape,
                "{OP}: the leading axes of cos {cos:?} and sin {sin:?} do not broadcast to x {x:?}"
            );
        }
    }
    Ok((dtype, Layout::contiguous(x)?))
}

fn pairs(inputs: &[RawView<'_>]) -> usize {
    inputs[1].shape().last().copied().unwrap_or(0)
}

/// Copies the elements that are in no pair.
///
/// # Safety
/// As for [`Op::run`].
pub(crate) unsafe fn copy_rest(inputs: &[RawView<'_>], out: RawView<'_>) -> Result<()> {
    let (x, last, start) = (inputs[0], out.shape().len() - 1, 2 * pairs(inputs));
    if start == out.shape()[last] {
        return Ok(());
    }
    let rest = |x: RawView<'_>| x.layout().slice(last, start.., 1);
    // SAFETY: the caller's promise, and the slices have one shape.
    unsafe { copy(part(x, &rest(x)?), part(out, &rest(out)?)) }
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
    let cast = |formula: &mut Formula, place, to| match formula.dtype(place) == to {
        true => Ok(place),
        false => formula.apply(Pointwise::Cast(to), &[place]),
    };
    let mut formula = Formula::EMPTY;
    let mut read = |dtype| formula.input(dtype).and_then(|place| cast(&mut formula, place, wide));
    let [a, b, cos, sin] = [read(dtype)?, read(dtype)?, read(tables)?, read(tables)?];
    for (of_a, combine, of_b) in [(cos, Pointwise::Sub, sin), (sin, Pointwise::Add, cos)] {
        let left = formula.apply(Pointwise::Mul, &[a, of_a])?;
        let right = formula.apply(Pointwise::Mul, &[b, of_b])?;
        let turned = formula.apply(combine, &[left, right])?;
        let rounded = cast(&mut formula, turned, dtype)?;
        formula.output(rounded)?;
    }
    Ok(formula)
}

pub(crate) fn launch(
    interleaved: bool,
    inputs: &[RawView<'_>],
    out: RawView<'_>,
    launch: Launch<'_>,
) -> Result<usize> {
    let ([x, cos, sin], pairs) = ([0, 1, 2].map(|i| inputs[i]), pairs(inputs));
    if pairs == 0 {
        return Ok(0);
    }
    let (from, to) = (members(x, pairs, interleaved)?, members(out, pairs, interleaved)?);
    let inputs = [part(x, &from[0]), part(x, &from[1]), cos, sin];
    let outputs = [part(out, &to[0]), part(out, &to[1])];
    map::launch(&formula(x.dtype(), cos.dtype())?, &inputs, &outputs, launch)
}
