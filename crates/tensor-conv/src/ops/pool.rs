//! Pooling and resizing, in which each result combines some neighbouring elements of its own channel.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{
    Eager, Input, Op, Queueing, Results, Shape, Size, Typed, floats, operands, same_shape,
};
use tensor_core::{AsView, DType, Destination, Element, ErrorKind, Float, Result, Tensor, bail};

use crate::backend::Combination::{self, Argmax, Max, Sum};
use crate::backend::{ConvKernels, Images, PoolProblem, Spread, three};
use crate::options::{Interpolation, LIMIT, MAX_AXES, Pooling, Window};

/// An op that slides a window, and its twin that writes a destination.
macro_rules! windowed {
    ($($(#[$doc:meta])+ $name:ident, $into:ident: $combination:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails unless `x` is `[batch, channels, ..]` with one to three spatial axes, none of them empty. Fails if the
        /// window has no place in the padded input or spans no more than its padding, or if a setting is out of range.
        pub fn $name<X: AsView<Elem: Float>>(x: X, pooling: Pooling) -> Result<Tensor<X::Elem>> {
            Pool::new(Sampling::Window(pooling), $combination).allocate(&x, &[])
        }

        #[doc = concat!("[`", stringify!($name), "`] into `to`.")]
        ///
        /// # Errors
        /// Fails as that does, or if `to` has another shape than the result.
        pub fn $into<D: Destination<Elem: Float>>(x: impl AsView<Elem = D::Elem>, pooling: Pooling, to: D) -> Result<D::Output> {
            Pool::new(Sampling::Window(pooling), $combination).write(&x, to)
        }
    )+};
}

windowed! {
    /// The largest element in each window. A NaN in a window is its result, and the padding never is.
    max_pool, max_pool_into: Max;
    /// The mean of each window.
    avg_pool, avg_pool_into: Sum;
}

/// Where each result of [`max_pool`] is within its channel of its image, counted row by row. Of equals, it is the first.
/// It is -1 for a dilated window that meets only padding.
///
/// # Errors
/// Fails as [`max_pool`] does.
pub fn max_pool_indices(x: impl AsView<Elem: Float>, pooling: Pooling) -> Result<Tensor<i64>> {
    Pool::new(Sampling::Window(pooling), Argmax).allocate(&x, &[])
}

/// An op that is given the spatial size of its result, and its twin that takes that from a destination.
macro_rules! fitted {
    ($($(#[$doc:meta])+ $name:ident, $into:ident($($how:ident)?): $sampling:expr, $combination:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails unless `x` is `[batch, channels, ..]` with one to three spatial axes, and `size` has as many numbers.
        /// Each axis of `x` must be from 1 to 2^31 - 1, and none of the result's may be longer.
        pub fn $name<X: AsView<Elem: Float>>(x: X, size: impl AsRef<[usize]> $(, $how: Interpolation)?) -> Result<Tensor<X::Elem>> {
            Pool::new($sampling, $combination).allocate(&x, size.as_ref())
        }

        #[doc = concat!("[`", stringify!($name), "`] to the spatial size of `to`.")]
        ///
        /// # Errors
        /// Fails as that does, or if `to` has another batch or other channels.
        pub fn $into<D: Destination<Elem: Float>>(x: impl AsView<Elem = D::Elem> $(, $how: Interpolation)?, to: D) -> Result<D::Output> {
            Pool::new($sampling, $combination).write(&x, to)
        }
    )+};
}

fitted! {
    /// The mean of each of `size` bins. Along an axis, bin `i` goes from `floor(i * input / size)` up to
    /// `ceil((i + 1) * input / size)`.
    adaptive_avg_pool, adaptive_avg_pool_into(): Sampling::Adaptive, Sum;
    /// The largest element in each of the bins of [`adaptive_avg_pool`].
    adaptive_max_pool, adaptive_max_pool_into(): Sampling::Adaptive, Max;
    /// `x` at another spatial size. Shrinking does not smooth it first.
    resize, resize_into(interpolation): Sampling::Resize(interpolation), Sum;
}

/// Which elements each result reads.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "an eager pool allocates nothing, so no box")]
pub enum Sampling {
    /// Those in a sliding window.
    Window(Pooling),
    /// Those in its share of the input.
    Adaptive,
    /// Those around its place in the input.
    Resize(Interpolation),
}

/// A pool or a resizing, but for the spatial size of its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool {
    sampling: Sampling,
    /// What a result does with the elements that it reads.
    pub combination: Combination,
    /// Whether it goes backwards: from the gradient of a result, and for a maximum its indices, to that of the input.
    pub backward: bool,
}

impl Pool {
    /// The op that goes forwards.
    pub fn new(sampling: Sampling, combination: Combination) -> Pool {
        Pool { sampling, combination, backward: false }
    }

    /// The op with the spatial size of its result, which a window that goes forwards does not look at.
    pub fn to(self, size: &[usize]) -> PoolTo<'_> {
        PoolTo { pool: self, size }
    }

    fn allocate<T: Element>(self, x: &impl AsView, size: &[usize]) -> Result<Tensor<T>> {
        Eager::new(&self.to(size), &[Input::of(x)]).allocate()
    }

    fn write<D: Destination>(self, x: &impl AsView, to: D) -> Result<D::Output> {
        let size = Shape::join(&[to.target().shape().get(2..).unwrap_or_default()])?;
        Eager::new(&self.to(&size), &[Input::of(x)]).write(to)
    }

    /// The shape rule, for a `size` that may be symbolic.
    ///
    /// # Errors
    /// Fails unless the operands are images of floats that suit the settings.
    pub fn rule<T: Typed>(
        &self,
        inputs: &[T],
        size: &[T::Size],
        results: &mut Results<T::Size>,
    ) -> Result<()> {
        let ((x, winners), name) =
            (self.operands(inputs)?, if self.backward { "the gradient" } else { "x" });
        let (dtype, shape) = (floats(x.dtype())?, x.shape());
        if !(3..=2 + MAX_AXES).contains(&shape.len()) {
            bail!(
                Shape,
                "{name} is {shape:?}, and must have a batch, channels and 1 to 3 spatial axes"
            );
        }
        let has_size = self.backward || !matches!(self.sampling, Sampling::Window(_));
        if has_size && size.len() != shape.len() - 2 {
            bail!(Shape, "the size {size:?} must have a number for each spatial axis of {shape:?}");
        }
        let (input, output) = if self.backward { (size, &shape[2..]) } else { (&shape[2..], size) };
        let mut result = Shape::join(&[input])?;
        for axis in 0..input.len() {
            result[axis] = self.along(axis, input, output, results)?;
        }
        if self.backward && !same_shape(&result, output) {
            bail!(Shape, "the gradient is {shape:?}, and an input of {input:?} gives {result:?}");
        }
        if winners.is_some_and(|winners| {
            winners.dtype() != DType::I64 || !same_shape(winners.shape(), shape)
        }) {
            bail!(Shape, "the indices must be i64 {shape:?}");
        }
        let dtype = if self.combination == Argmax && !self.backward { DType::I64 } else { dtype };
        results.push(dtype, &[&shape[..2], if self.backward { input } else { &result }])
    }

    fn operands<T: Copy>(&self, inputs: &[T]) -> Result<(T, Option<T>)> {
        match self.backward && self.combination != Sum {
            true => operands(inputs).map(|[gradient, winners]| (gradient, Some(winners))),
            false => operands(inputs).map(|[x]| (x, None)),
        }
    }

    /// The result's size along one spatial axis.
    fn along<S: Size>(
        &self,
        axis: usize,
        input: &[S],
        output: &[S],
        results: &mut Results<S>,
    ) -> Result<S> {
        let size = input[axis];
        results.require(
            1.into(),
            size,
            ErrorKind::Shape,
            format_args!("the spatial size {input:?} has an empty axis"),
        )?;
        let Sampling::Window(pooling) = self.sampling else {
            let problem =
                format_args!("{input:?} cannot become {output:?}: the longest axis is {LIMIT}");
            results.require(size, LIMIT.into(), ErrorKind::Unsupported, problem)?;
            return results
                .require(output[axis], LIMIT.into(), ErrorKind::Unsupported, problem)
                .map(|()| output[axis]);
        };
        let window = window_of(&pooling, axis, input.len())?;
        let places = window.places(
            "window",
            input,
            axis,
            if pooling.rounds_up { window.stride - 1 } else { 0 },
            results,
        )?;
        // The last window starts within the input.
        let last = size.checked_add(window.before.into()).and_then(|end| end.checked_sub(1.into()));
        let starts = last.and_then(|last| last.checked_div(window.stride)?.checked_add(1.into()));
        Ok(starts.filter(|_| pooling.rounds_up).map_or(places, |starts| places.minimum(starts)))
    }

    fn problem(&self, x: RawView<'_>, y: RawView<'_>) -> Result<PoolProblem> {
        let (axes, mut spreads) = (x.shape().len() - 2, [Spread::NONE; MAX_AXES]);
        for (axis, spread) in spreads[..axes].iter_mut().enumerate() {
            let sizes = [x, y].map(|images| images.shape()[2 + axis]);
            *spread = match self.sampling {
                Sampling::Window(pooling) => {
                    Spread::window(window_of(&pooling, axis, axes)?, pooling.counts_padding, sizes)
                }
                Sampling::Adaptive => Spread::fitted(None, sizes),
                Sampling::Resize(interpolation) => Spread::fitted(Some(interpolation), sizes),
            };
        }
        let spreads = three(&spreads[..axes], Spread::NONE);
        Ok(PoolProblem {
            x: Images::of(x),
            spreads,
            combination: self.combination,
            y: Images::of(y),
        })
    }
}

fn window_of(pooling: &Pooling, axis: usize, axes: usize) -> Result<Window> {
    let window =
        pooling.sliding.window(axis, axes, pooling.size.numbers("window", axes, 1)?[axis])?;
    if let (padding, extent) = (window.before.max(window.after), window.extent())
        && padding >= extent
    {
        bail!(
            InvalidArgument,
            "the padding is {padding}, and must be less than the {extent} that the window spans"
        );
    }
    Ok(window)
}

/// A [`Pool`] with the spatial size of its result.
#[derive(Clone, Copy, Debug)]
pub struct PoolTo<'a> {
    pool: Pool,
    size: &'a [usize],
}

// SAFETY: each kernel writes the whole of its result, and a spread reads only within the sizes that it was made from.
unsafe impl Op for PoolTo<'_> {
    type Kernels = dyn ConvKernels;

    fn name(&self) -> &'static str {
        match (self.pool.sampling, self.pool.combination) {
            (Sampling::Resize(_), _) if self.pool.backward => "resize_gradient",
            _ if self.pool.backward => "pool_gradient",
            (_, Argmax) => "max_pool_indices",
            (Sampling::Window(_), Max) => "max_pool",
            (Sampling::Window(_), Sum) => "avg_pool",
            (Sampling::Adaptive, Max) => "adaptive_max_pool",
            (Sampling::Adaptive, Sum) => "adaptive_avg_pool",
            (Sampling::Resize(_), _) => "resize",
        }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "the indices"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let mut size = Shape::join(&[])?;
        for &next in self.size {
            size = Shape::join(&[&size, &[next.into()]])?;
        }
        self.pool.rule(inputs, &size, results)
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        _: &[RawView<'_>],
        _: &[RawView<'_>],
    ) -> Result<usize> {
        kernels.prepare_pool().map(|()| 0)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        _: Work<'_>,
    ) -> Result<()> {
        let ((from, winners), [to]) = (self.pool.operands(inputs)?, operands(outputs)?);
        // SAFETY: the rule has checked the shapes, and `to` is exclusive.
        unsafe {
            match self.pool.backward {
                true => {
                    kernels.pool_gradient(&self.pool.problem(to, from)?, winners.map(Images::of))
                }
                false => kernels.pool(&self.pool.problem(from, to)?),
            }
        }
    }

    fn settings(&self) -> Vec<String> {
        match self.pool.sampling {
            Sampling::Window(pooling) => {
                let flags = [
                    (pooling.rounds_up, "rounded up"),
                    (!pooling.counts_padding, "padding not counted"),
                ];
                let flags = flags.into_iter().filter(|&(set, _)| set).map(|(_, name)| name.into());
                [format!("window {:?}", pooling.size)]
                    .into_iter()
                    .chain(pooling.sliding.settings())
                    .chain(flags)
                    .collect()
            }
            Sampling::Adaptive => Vec::new(),
            Sampling::Resize(interpolation) => vec![format!("{interpolation:?}")],
        }
    }
}
