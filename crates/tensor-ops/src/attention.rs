//! Scaled dot-product attention.

use tensor_core::__private::broadcast_shapes;
use tensor_core::backend::{Layout, RawView};
use tensor_core::{DType, Destination, Float, MAX_RANK, Result, Tensor, View, bail};

use crate::backend::Kernel;
use crate::eager::{Eager, Input};
use crate::op::{Launch, Op};
use crate::operands::{floats, joined, same_type};

const OP: &str = "attention";

/// `softmax(scale * q k^T) v`, without ever holding all the scores.
///
/// `q` is `[.., queries, d]`, `k` is `[.., keys, d]`, `v` is `[.., keys, dv]` and the result is
/// `[.., queries, dv]`. The leading axes broadcast together. Heads, the third axis from the last,
/// may also be grouped: if `q` has `n` times the heads of `k` and `v`, each `n` consecutive heads of
/// `q` share one of theirs.
///
/// A query ignores whatever a masked key and its value hold, even NaN. One that is left with no key
/// gives zeros.
///
/// ```
/// use tensor_core::View;
/// use tensor_ops::Attention;
///
/// let q = View::from_slice([2, 1], &[1.0f32, 1.0])?;
/// let v = View::from_slice([2, 1], &[10.0, 20.0])?;
/// assert_eq!(Attention::new(q, q, v).run()?.as_slice()?, [15.0, 15.0]);
/// assert_eq!(Attention::new(q, q, v).causal().run()?.as_slice()?, [10.0, 15.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Attention<'a, T: Float> {
    operands: [View<'a, T>; 3],
    options: Options<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Options<'a> {
    scale: Option<f64>,
    mask: Option<View<'a, bool>>,
    causal: bool,
}

impl<'a, T: Float> Attention<'a, T> {
    /// Attention of every query to every key. Each operand is a `View`, or a reference to anything
    /// that is [`AsView`](tensor_core::AsView).
    pub fn new(
        q: impl Into<View<'a, T>>,
        k: impl Into<View<'a, T>>,
        v: impl Into<View<'a, T>>,
    ) -> Self {
        Attention { operands: [q.into(), k.into(), v.into()], options: Options::default() }
    }

    /// The factor of the scores. The default is `1 / sqrt(d)`.
    pub fn scale(mut self, scale: f64) -> Self {
        self.options.scale = Some(scale);
        self
    }

    /// A query attends only to the keys where `mask`, broadcast to `[.., queries, keys]`, is true.
    pub fn mask(mut self, mask: impl Into<View<'a, bool>>) -> Self {
        self.options.mask = Some(mask.into());
        self
    }

    /// Masks the keys that come after each query, besides those of any [`mask`](Self::mask). The
    /// last query lines up with the last key, as it does with a cache of earlier keys: query `i`
    /// attends to the keys up to `i + keys - queries`.
    pub fn causal(mut self) -> Self {
        self.options.causal = true;
        self
    }

    /// Allocates the result on the device of `q`. Fails if the shapes do not fit each other or the
    /// scale is not finite.
    pub fn run(self) -> Result<Tensor<T>> {
        self.with_call(|call| call.allocate())
    }

    /// [`run`](Self::run) into `to`. Fails as that does, or if `to` has another shape than the
    /// result.
    pub fn run_into<D: Destination<Elem = T>>(self, to: D) -> Result<D::Output> {
        self.with_call(|call| call.write(to))
    }

    fn with_call<R>(&self, finish: impl FnOnce(Eager<'_>) -> R) -> R {
        let [q, k, v] = self.operands.each_ref().map(Input::of);
        let Options { scale, ref mask, causal } = self.options;
        let inputs = [q, k, v, mask.as_ref().map_or(q, Input::of)];
        finish(Eager::new(
            Op::Attention { causal, scale },
            &inputs[..3 + usize::from(mask.is_some())],
        ))
    }
}

/// The size of the axis that is `back` from the end, or 1 if there is none.
fn size(x: RawView<'_>, back: usize) -> usize {
    x.shape().len().checked_sub(back).map_or(1, |axis| x.shape()[axis])
}

/// The number of key heads, if several query heads share each and broadcasting does not do it.
fn groups(inputs: &[RawView<'_>]) -> Option<usize> {
    let [q, k, v] = [0, 1, 2].map(|i| size(inputs[i], 3));
    let groups = k.max(v);
    (groups > 1 && q != groups && q.is_multiple_of(groups)).then_some(groups)
}

pub(crate) fn result(scale: Option<f64>, inputs: &[RawView<'_>]) -> Result<(DType, Layout)> {
    let dtype = floats(OP, same_type(OP, &inputs[..3])?)?;
    let [q, k, v] = [0, 1, 2].map(|i| inputs[i].shape());
    let ([q_batch @ .., queries, d], [k_batch @ .., keys, k_d], [v_batch @ .., values, dv]) =
        (q, k, v)
    else {
        bail!(Shape, "{OP}: q {q:?}, k {k:?} and v {v:?} each need 2 axes or more");
    };
    if d != k_d {
        bail!(Shape, "{OP}: q {q:?} and k {k:?} differ in their last size");
    }
    if keys != values {
        bail!(Shape, "{OP}: k {k:?} has {keys} keys and v {v:?} has {values} values");
    }
    let grouped = groups(inputs).is_some();
    let batch = broadcast_shapes(OP, k_batch, v_batch).and_then(|shared| match shared.shape() {
        [outer @ .., _] if grouped => {
            broadcast_shapes(OP, q_batch, joined(OP, &[outer, &[1]])?.shape())
        }
        shared => broadcast_shapes(OP, q_batch, shared),
    });
    let Ok(batch) = batch else {
        bail!(Shape, "{OP}: the leading axes of q {q:?}, k {k:?} and v {v:?} do not broadcast");
    };
    let batch = batch.shape();
    if grouped && batch.len() + 2 == MAX_RANK {
        bail!(
            Shape,
            "{OP}: grouped heads need fewer than {MAX_RANK} axes: q {q:?}, k {k:?}, v {v:?}"
        );
    }
    if let Some(scale) = scale.filter(|scale| !scale.is_finite()) {
        bail!(InvalidArgument, "{OP}: the scale is {scale}, and must be finite");
    }
    if let Some(mask) = inputs.get(3) {
        if mask.dtype() != DType::Bool {
            bail!(DType, "{OP}: the mask is {}, and must be bool", mask.dtype());
        }
        let scores = joined(OP, &[batch, &[*queries, *keys]])?;
        mask.layout().broadcast_to("attention: mask", scores.shape())?;
    }
    Ok((dtype, joined(OP, &[batch, &[*queries, *dv]])?))
}

/// `x` broadcast to `batch` and `matrix`. With groups, the heads become two axes: the group, and the
/// head within it.
fn widen(
    x: RawView<'_>,
    batch: &[usize],
    matrix: [usize; 2],
    groups: Option<usize>,
) -> Result<Layout> {
    let (mut shape, mut strides, mut rank) =
        ([0; MAX_RANK + 1], [0; MAX_RANK + 1], batch.len() + 2);
    shape[..rank - 2].copy_from_slice(batch);
    shape[rank - 2..rank].copy_from_slice(&matrix);
    let own = x.shape().iter().zip(x.strides()).rev();
    for (wide, (&size, &stride)) in strides[..rank].iter_mut().rev().zip(own) {
        *wide = if size == 1 { 0 } else { stride };
    }
    if let Some(groups) = groups {
        let heads = rank - 3;
        let (each, stride) = (shape[heads] / groups, strides[heads]);
        shape.copy_within(heads..rank, heads + 1);
        strides.copy_within(heads..rank, heads + 1);
        rank += 1;
        (shape[heads], shape[heads + 1]) = (groups, each);
        (strides[heads], strides[heads + 1]) = if size(x, 3) == groups {
            (stride, 0)
        } else {
            (stride.wrapping_mul(each as isize), stride)
        };
    }
    Layout::strided(&shape[..rank], &strides[..rank])
}

pub(crate) fn launch(
    causal: bool,
    scale: Option<f64>,
    inputs: &[RawView<'_>],
    out: RawView<'_>,
    launch: Launch<'_>,
) -> Result<usize> {
    let [q, k, v] = [0, 1, 2].map(|i| inputs[i]);
    let (batch, groups) = (&out.shape()[..out.shape().len() - 2], groups(inputs));
    let wide = |x| widen(x, batch, [size(x, 2), size(x, 1)], groups);
    let layouts = [wide(q)?, wide(k)?, wide(v)?, wide(out)?];
    let mut views =
        [q.with_layout(&layouts[0]), k.with_layout(&layouts[1]), v.with_layout(&layouts[2]), q];
    let scores;
    if let Some(&mask) = inputs.get(3) {
        scores = widen(mask, batch, [size(q, 2), size(k, 2)], groups)?;
        views[3] = mask.with_layout(&scores);
    }
    let scale = scale.unwrap_or_else(|| 1.0 / (size(q, 1).max(1) as f64).sqrt());
    launch(
        Kernel::Attention { causal, scale },
        &views[..inputs.len()],
        &[out.with_layout(&layouts[3])],
    )
}
