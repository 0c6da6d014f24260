//! Scaled dot-product attention.

use tensor_core::__private::broadcast_shapes;
use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, Destination, Float, Result, Tensor, Uninit, View, bail};

use crate::backend::AttentionArgs;
use crate::launch::{check, joined, launch};

const OP: &str = "attention";

/// `softmax(scale * q k^T) v`, without ever holding all the scores.
///
/// `q` is `[.., queries, d]`, `k` is `[.., keys, d]`, `v` is `[.., keys, dv]` and the result is
/// `[.., queries, dv]`. The leading axes broadcast together, so heads can share keys and values.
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
    /// that is [`AsView`].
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
        let result = result(self.operands.each_ref().map(AsView::as_raw))?;
        self.run_into(Uninit::new(self.operands[0].device(), result.shape())?)
    }

    /// [`run`](Self::run) into `dest`.
    pub fn run_into<D: Destination<Elem = T>>(self, dest: D) -> Result<D::Output> {
        let operands = self.operands.each_ref().map(AsView::as_raw);
        let wide = prepare(operands, &self.options, dest.target())?;
        let [q, k, v] = [0, 1, 2].map(|i| operands[i].with_layout(&wide.operands[i]));
        let mask = self.options.mask.as_ref().zip(wide.mask.as_ref());
        let mask = mask.map(|(mask, layout)| mask.as_raw().with_layout(layout));
        let (causal, scale) = (self.options.causal, wide.scale);
        // SAFETY: the checks have passed, the operands are borrowed, and a destination is exclusive.
        unsafe {
            launch(OP, dest, |kernels, out| {
                kernels.attention(&AttentionArgs { q, k, v, mask, causal, scale, out })
            })
        }
    }
}

fn result(operands: [RawView<'_>; 3]) -> Result<Layout> {
    let [q, k, v] = operands.map(RawView::shape);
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
    let batch = broadcast_shapes(OP, q_batch, k_batch)
        .and_then(|batch| broadcast_shapes(OP, batch.shape(), v_batch));
    let Ok(batch) = batch else {
        bail!(Shape, "{OP}: the leading axes of q {q:?}, k {k:?} and v {v:?} do not broadcast");
    };
    joined(OP, &[batch.shape(), &[*queries, *dv]])
}

/// The layouts with all the leading axes, and the scale with its default.
struct Prepared {
    operands: [Layout; 3],
    mask: Option<Layout>,
    scale: f64,
}

fn prepare(
    [q, k, v]: [RawView<'_>; 3],
    options: &Options<'_>,
    out: RawView<'_>,
) -> Result<Prepared> {
    let result = result([q, k, v])?;
    check(OP, out, result.shape(), &[("q", q), ("k", k), ("v", v)])?;
    let batch = &result.shape()[..result.rank() - 2];
    let matrix = |x: RawView<'_>| [2, 1].map(|back| x.shape()[x.shape().len() - back]);
    let widen = |x: RawView<'_>, matrix: [usize; 2]| {
        x.layout().broadcast_to(OP, joined(OP, &[batch, &matrix])?.shape())
    };
    let ([queries, d], [keys, _]) = (matrix(q), matrix(k));

    let scale = options.scale.unwrap_or(1.0 / (d.max(1) as f64).sqrt());
    if !scale.is_finite() {
        bail!(InvalidArgument, "{OP}: the scale is {scale}, and must be finite");
    }
    let mut mask = None;
    if let Some(given) = &options.mask {
        out.device().check_operand(OP, "the mask", given.device())?;
        let scores = joined(OP, &[batch, &[queries, keys]])?;
        mask = Some(given.as_raw().layout().broadcast_to("attention: mask", scores.shape())?);
    }
    let operands = [widen(q, matrix(q))?, widen(k, matrix(k))?, widen(v, matrix(v))?];
    Ok(Prepared { operands, mask, scale })
}
