//! Variances, norms and the other reductions that are formulas of the plain ones.

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Typed, floats, operands};
use tensor_core::{AsView, DType, Destination, Element, Float, Result, Tensor, bail};

use super::reduce::Reduce;
use crate::axes::{Axes, Reduced};
use crate::backend::Pointwise::{self, *};
use crate::backend::Reduction::{self, Max, Mean, Min, Sum};
use crate::backend::{Formula, OpKernels};
use crate::sequence::{Sequence, sequence_methods};

/// Each op's two forms, its setting, its [`Measure`], the bound on its elements `T`, and the type of its result.
macro_rules! statistics {
    ($($(#[$doc:meta])+ $op:ident, $into:ident($($setting:ident: $type:ty)?): $measure:expr, for $bound:ident -> $result:ty;)+) => {$(
        $(#[$doc])+
        ///
        /// The result lacks those axes, unless they are wrapped in [`Keep`](crate::Keep).
        ///
        /// # Errors
        /// Fails if an axis is out of range or repeated, or [as any op can](crate#errors).
        pub fn $op<T: $bound>(x: impl AsView<Elem = T>, axes: impl Axes $(, $setting: $type)?) -> Result<Tensor<$result>> {
            let axes = axes.selection().among(stringify!($op), x.as_raw().shape())?;
            Eager::new(&Statistic { measure: $measure, axes }, &[Input::of(&x)]).allocate()
        }

        #[doc = concat!("[`", stringify!($op), "`](", stringify!($op), "()) into `to`.")]
        /// # Errors
        /// Fails as that does, or if `to` has another shape than the result.
        pub fn $into<T: $bound, D: Destination<Elem = $result>>(
            x: impl AsView<Elem = T>,
            axes: impl Axes,
            $($setting: $type,)?
            to: D,
        ) -> Result<D::Output> {
            let axes = axes.selection().among(stringify!($op), x.as_raw().shape())?;
            Eager::new(&Statistic { measure: $measure, axes }, &[Input::of(&x)]).write(to)
        }
    )+};
}

statistics! {
    /// The variance over `axes`: the sum of the squared distances from the mean, divided by the number of elements
    /// less `correction`. NumPy's default correction is 0, and PyTorch's is 1. The result is NaN unless there are
    /// more elements than that.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let x = View::from_slice([4], &[1.0f32, 1.0, 1.0, 5.0])?;
    /// assert_eq!(tensor_ops::var(x, 0, 0)?.get([])?, 3.0);
    /// assert_eq!(tensor_ops::std(x, 0, 1)?.get([])?, 2.0);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    var, var_into(correction: usize): Measure::Variance(correction), for Float -> T;
    /// The standard deviation over `axes`, which is the root of [`var`]. It is finite if the exact one fits.
    std, std_into(correction: usize): Measure::Deviation(correction), for Float -> T;
    /// The vector norm over `axes`: `sum(|x|^order)^(1 / order)`, with no overflow or underflow on the way. As in
    /// NumPy, an order of `inf` gives the greatest `|x|`, `-inf` the least, and 0 the number that are not zero.
    /// An order of NaN is an error.
    norm, norm_into(order: f64): Measure::Norm(order), for Float -> T;
    /// `log(sum(exp(x)))` over `axes`, with no overflow on the way. Over nothing it is `-inf`.
    logsumexp, logsumexp_into(): Measure::LogSumExp, for Float -> T;
    /// Whether any element over `axes` is true, or is a number other than zero. Over nothing it is false.
    any, any_into(): Measure::Any, for Element -> bool;
    /// As [`any`], for all the elements. Over nothing it is true.
    all, all_into(): Measure::All, for Element -> bool;
}

/// What a [`Statistic`] computes. Each is the op of its name, with that op's setting.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the ops explain them")]
pub enum Measure {
    Variance(usize),
    Deviation(usize),
    Norm(f64),
    LogSumExp,
    Any,
    All,
}

impl Measure {
    /// The name of its op.
    pub fn name(self) -> &'static str {
        match self {
            Measure::Variance(_) => "var",
            Measure::Deviation(_) => "std",
            Measure::Norm(_) => "norm",
            Measure::LogSumExp => "logsumexp",
            Measure::Any => "any",
            Measure::All => "all",
        }
    }

    /// The result, if `count` elements are too few to compute one from.
    fn of_too_few(self, count: usize) -> Option<f64> {
        match self {
            Measure::Variance(correction) | Measure::Deviation(correction) => {
                (count <= correction).then_some(f64::NAN)
            }
            _ if count > 0 => None,
            Measure::Norm(order) => Some(if order < 0.0 { f64::INFINITY } else { 0.0 }),
            Measure::LogSumExp => Some(f64::NEG_INFINITY),
            Measure::Any => Some(0.0),
            Measure::All => Some(1.0),
        }
    }
}

/// The op behind this file's functions. It has no kernel of its own, and takes up to three passes over `x`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistic {
    /// What is computed.
    pub measure: Measure,
    /// The axes that it is computed over.
    pub axes: Reduced,
}

impl Statistic {
    fn steps(
        &self,
        sequence: &mut Sequence<'_>,
        inputs: &[RawView<'_>],
        out: RawView<'_>,
    ) -> Result<()> {
        let [x] = operands(inputs)?;
        let layout = self.axes.kept_layout(x.shape().len(), out)?;
        let (out, axes) = (out.with_layout(&layout), self.axes.kept());
        let count = x.layout().len() / layout.len().max(1);
        let constant = self.measure.of_too_few(count);
        if constant.is_some() || sequence.measures() {
            sequence.fill(out, constant.unwrap_or_default())?;
        }
        if constant.is_some() {
            return Ok(());
        }
        let mut passes =
            Passes { sequence, axes, x, out, packed: &Layout::contiguous(layout.shape())? };
        match self.measure {
            Measure::Variance(correction) => passes.variance(count - correction, false),
            Measure::Deviation(correction) => passes.variance(count - correction, true),
            Measure::Norm(order) => passes.norm(order),
            Measure::LogSumExp => passes.logsumexp(),
            Measure::Any => passes.reduce(Max, [x], out, |f, [x]| f.cast(x, DType::Bool)),
            Measure::All => passes.reduce(Min, [x], out, |f, [x]| f.cast(x, DType::Bool)),
        }
    }
}

/// The passes of one call. `out` keeps the reduced axes, and there is at least one element to reduce.
struct Passes<'a, 's> {
    sequence: &'a mut Sequence<'s>,
    axes: Reduced,
    x: RawView<'a>,
    out: RawView<'a>,
    /// The layout of a temporary, which has an element for each result.
    packed: &'a Layout,
}

/// A formula of one output, from the places of its inputs.
type Body<'b, const N: usize> = &'b dyn Fn(&mut Formula, [u8; N]) -> Result<u8>;

fn formula<const N: usize>(inputs: [RawView<'_>; N], body: Body<'_, N>) -> Result<Formula> {
    let mut formula = Formula::EMPTY;
    inputs.iter().try_for_each(|x| formula.input(x.dtype()).map(drop))?;
    let result = body(&mut formula, std::array::from_fn(|place| place as u8))?;
    formula.output(result).map(|()| formula)
}

/// `function` of a term and a constant.
fn with(f: &mut Formula, function: Pointwise, a: u8, b: f64) -> Result<u8> {
    let b = f.constant(b, f.dtype(a))?;
    f.apply(function, &[a, b])
}

/// `a` where `condition` holds, and elsewhere the constant `b`.
fn or_else(f: &mut Formula, condition: u8, a: u8, b: f64) -> Result<u8> {
    let b = f.constant(b, f.dtype(a))?;
    f.apply(IfElse, &[condition, a, b])
}

/// `|x|` as a `dtype`.
fn size(f: &mut Formula, x: u8, dtype: DType) -> Result<u8> {
    let x = f.cast(x, dtype)?;
    f.apply(Abs, &[x])
}

impl<'a> Passes<'a, '_> {
    /// The type that `x` is computed in.
    fn real(&self) -> DType {
        if self.x.dtype() == DType::F64 { DType::F64 } else { DType::F32 }
    }

    fn temporaries<const N: usize>(&mut self, dtype: DType) -> Result<[RawView<'a>; N]> {
        let each = self.packed.len().saturating_mul(dtype.size()).div_ceil(64).saturating_mul(64);
        let first = self.sequence.take(each.saturating_mul(N))?;
        let place = |i: usize| first.wrapping_add(each.wrapping_mul(i));
        Ok(std::array::from_fn(|i| RawView::new(place(i), dtype, self.packed, self.out.device())))
    }

    fn reduce<const N: usize>(
        &mut self,
        reduction: Reduction,
        inputs: [RawView<'_>; N],
        out: RawView<'_>,
        body: impl Fn(&mut Formula, [u8; N]) -> Result<u8>,
    ) -> Result<()> {
        let formula = &formula(inputs, &body)?;
        let formula = (formula.terms().len() > 1).then_some(formula);
        let op = Reduce { reduction, axes: self.axes, formula };
        op.with_kernel(&inputs, &[out], |kernel| self.sequence.kernel(kernel))
    }

    /// The formula's result is cast to the type of `out`.
    fn map<const N: usize>(
        &mut self,
        inputs: [RawView<'_>; N],
        out: RawView<'_>,
        body: impl Fn(&mut Formula, [u8; N]) -> Result<u8>,
    ) -> Result<()> {
        let rounded =
            |f: &mut Formula, places| body(f, places).and_then(|y| f.cast(y, out.dtype()));
        self.sequence.map(&formula(inputs, &rounded)?, &inputs, out)
    }

    /// Writes the power of two that keeps the squares of each row of f64s in range.
    fn find_scale(&mut self, scale: RawView<'_>) -> Result<()> {
        let power = |exponent: i32| libm::scalbn(1.0, exponent);
        self.reduce(Max, [self.x], scale, |f, [x]| f.apply(Abs, &[x]))?;
        self.map([scale], scale, |f, [top]| {
            let (not_large, not_small) =
                (with(f, Le, top, power(400))?, with(f, Ge, top, power(-400))?);
            let one = f.constant(1.0, DType::F64)?;
            let unless_large = or_else(f, not_small, one, power(600))?;
            or_else(f, not_large, unless_large, power(-600))
        })
    }

    fn variance(&mut self, divisor: usize, root: bool) -> Result<()> {
        let (x, out) = (self.x, self.out);
        let finish = |f: &mut Formula, squares: u8| {
            let variance = with(f, Div, squares, divisor as f64)?;
            if root { f.apply(Sqrt, &[variance]) } else { Ok(variance) }
        };
        let squared_distance = |f: &mut Formula, x: u8, mean: u8| {
            let distance = f.apply(Sub, &[x, mean])?;
            f.apply(Mul, &[distance, distance])
        };
        if x.dtype() != DType::F64 {
            // In f64 no square of a narrower type is out of range, and the mean's rounding does not show.
            let [mean, squares] = self.temporaries(DType::F64)?;
            self.reduce(Mean, [x], mean, |f, [x]| f.cast(x, DType::F64))?;
            self.reduce(Sum, [x, mean], squares, |f, [x, mean]| {
                f.cast(x, DType::F64).and_then(|x| squared_distance(f, x, mean))
            })?;
            return self.map([squares], out, |f, [squares]| finish(f, squares));
        }
        // A row is measured from its first element, so the mean's rounding is small beside its spread.
        let [scale, origin, mean, squares] = self.temporaries(DType::F64)?;
        let first = Layout::strided(out.shape(), x.strides())?;
        let shifted = |f: &mut Formula, [x, scale, origin]: [u8; 3]| {
            f.apply(Mul, &[x, scale]).and_then(|x| f.apply(Sub, &[x, origin]))
        };
        self.find_scale(scale)?;
        self.map([x.with_layout(&first), scale], origin, |f, both| f.apply(Mul, &both))?;
        self.reduce(Mean, [x, scale, origin], mean, shifted)?;
        self.reduce(Sum, [x, scale, origin, mean], squares, |f, [x, scale, origin, mean]| {
            shifted(f, [x, scale, origin]).and_then(|x| squared_distance(f, x, mean))
        })?;
        self.map([squares, scale], out, |f, [squares, scale]| {
            let once = finish(f, squares).and_then(|scaled| f.apply(Div, &[scaled, scale]))?;
            if root { Ok(once) } else { f.apply(Div, &[once, scale]) }
        })
    }

    fn norm(&mut self, order: f64) -> Result<()> {
        let (x, out, real) = (self.x, self.out, self.real());
        let extreme = if order > 0.0 { Max } else { Min };
        let square = |f: &mut Formula, x: u8| f.apply(Mul, &[x, x]);
        match order {
            0.0 => {
                let [count] = self.temporaries(DType::I64)?;
                self.reduce(Sum, [x], count, |f, [x]| f.cast(x, DType::Bool))?;
                self.map([count], out, |_, [count]| Ok(count))
            }
            1.0 => self.reduce(Sum, [x], out, |f, [x]| f.apply(Abs, &[x])),
            _ if order.is_infinite() => self.reduce(extreme, [x], out, |f, [x]| f.apply(Abs, &[x])),
            2.0 if real == DType::F32 => {
                let [squares] = self.temporaries(DType::F64)?;
                self.reduce(Sum, [x], squares, |f, [x]| {
                    f.cast(x, DType::F64).and_then(|x| square(f, x))
                })?;
                self.map([squares], out, |f, [squares]| f.apply(Sqrt, &[squares]))
            }
            2.0 => {
                let [scale, squares] = self.temporaries(real)?;
                self.find_scale(scale)?;
                self.reduce(Sum, [x, scale], squares, |f, both| {
                    f.apply(Mul, &both).and_then(|x| square(f, x))
                })?;
                self.map([squares, scale], out, |f, [squares, scale]| {
                    f.apply(Sqrt, &[squares]).and_then(|root| f.apply(Div, &[root, scale]))
                })
            }
            // Every such power is in range, and a ratio of two elements that is not would still count.
            _ if real == DType::F64 && order.abs() < 1.0 / 16.0 => {
                let [powers] = self.temporaries(real)?;
                self.reduce(Sum, [x], powers, |f, [x]| {
                    f.apply(Abs, &[x]).and_then(|x| with(f, Pow, x, order))
                })?;
                self.map([powers], out, |f, [powers]| with(f, Pow, powers, order.recip()))
            }
            // In units of the element that counts most, each power is at most one. For a small order, f64 holds the
            // least ratio of a narrower type.
            _ => {
                let real = if order.abs() < 1.0 { DType::F64 } else { real };
                let [unit, powers] = self.temporaries(real)?;
                self.reduce(extreme, [x], unit, |f, [x]| size(f, x, real))?;
                self.map([unit], unit, |f, [unit]| {
                    let tests = [with(f, Gt, unit, 0.0)?, f.apply(IsFinite, &[unit])?];
                    f.apply(And, &tests).and_then(|is_usable| or_else(f, is_usable, unit, 1.0))
                })?;
                self.reduce(Sum, [x, unit], powers, |f, [x, unit]| {
                    let ratio = size(f, x, real).and_then(|x| f.apply(Div, &[x, unit]))?;
                    with(f, Pow, ratio, order)
                })?;
                self.map([powers, unit], out, |f, [powers, unit]| {
                    let (powers, unit) = (f.cast(powers, DType::F64)?, f.cast(unit, DType::F64)?);
                    with(f, Pow, powers, order.recip()).and_then(|root| f.apply(Mul, &[root, unit]))
                })
            }
        }
    }

    fn logsumexp(&mut self) -> Result<()> {
        let (x, real) = (self.x, self.real());
        let [top, powers] = self.temporaries(real)?;
        self.reduce(Max, [x], top, |f, [x]| f.cast(x, real))?;
        self.map([top], top, |f, [top]| {
            f.apply(IsFinite, &[top]).and_then(|is_finite| or_else(f, is_finite, top, 0.0))
        })?;
        self.reduce(Sum, [x, top], powers, |f, [x, top]| {
            let below = f.cast(x, real).and_then(|x| f.apply(Sub, &[x, top]))?;
            f.apply(Exp, &[below])
        })?;
        self.map([powers, top], self.out, |f, [powers, top]| {
            f.apply(Log, &[powers]).and_then(|log| f.apply(Add, &[log, top]))
        })
    }
}

// SAFETY: each pass reads `x` or a temporary that an earlier one wrote, and the last writes the whole output. No
// pass divides integers, and none that chooses an element is over nothing.
unsafe impl Op for Statistic {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        self.measure.name()
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x] = operands(inputs)?;
        let dtype = match self.measure {
            Measure::Any | Measure::All => DType::Bool,
            Measure::Norm(order) if order.is_nan() => bail!(InvalidArgument, "the order is NaN"),
            _ => floats(x.dtype())?,
        };
        results.push(dtype, &[&self.axes.shape(x.shape())?])
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    sequence_methods!();

    fn settings(&self) -> Vec<String> {
        let setting = match self.measure {
            Measure::Variance(by) | Measure::Deviation(by) => Some(format!("correction {by}")),
            Measure::Norm(order) => Some(format!("order {order}")),
            _ => None,
        };
        [self.axes.to_string()].into_iter().chain(setting).collect()
    }
}
