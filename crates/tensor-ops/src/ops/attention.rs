//! Scaled dot-product attention.

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{
    Eager, Input, Op, Queueing, Results, Shape, Size, Typed, floats, operands,
    operands_and_optional, same_type,
};
use tensor_core::{DType, Destination, Float, MAX_RANK, Result, Tensor, View, bail};

use crate::backend::{AttentionArgs, Kernel, OpKernels};

/// `softmax(scale * q k^T + bias) v`, in memory that does not grow with the scores.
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
    bias: Option<View<'a, T>>,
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
        let operands = [q.into(), k.into(), v.into()];
        Attention { operands, bias: None, options: Options::default() }
    }

    /// The factor of the scores. The default is `1 / sqrt(d)`.
    pub fn scale(mut self, scale: f64) -> Self {
        self.options.scale = Some(scale);
        self
    }

    /// Adds `bias`, broadcast to `[.., queries, keys]`, to the scaled scores, as T5 and ALiBi do. A bias
    /// of `-inf` gives a key no weight, but only a mask hides a NaN in the key or its value.
    pub fn bias(mut self, bias: impl Into<View<'a, T>>) -> Self {
        self.bias = Some(bias.into());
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

    /// Allocates the result on the device of `q`.
    ///
    /// # Errors
    /// Fails if the shapes do not fit each other or the scale is not finite.
    pub fn run(self) -> Result<Tensor<T>> {
        self.with_call(|call| call.allocate())
    }

    /// [`run`](Self::run) into `to`.
    ///
    /// # Errors
    /// Fails as [`run`](Self::run) does, or if `to` has another shape than the result.
    pub fn run_into<D: Destination<Elem = T>>(self, to: D) -> Result<D::Output> {
        self.with_call(|call| call.write(to))
    }

    fn with_call<R>(&self, finish: impl FnOnce(Eager<'_, ScaledDotProduct>) -> R) -> R {
        let [q, k, v] = self.operands.each_ref().map(Input::of);
        let Options { scale, ref mask, causal } = self.options;
        let (mut inputs, mut count) = ([q, k, v, q, q], 3);
        for input in self.bias.iter().map(Input::of).chain(mask.iter().map(Input::of)) {
            (inputs[count], count) = (input, count + 1);
        }
        let op = ScaledDotProduct { causal, scale, biased: self.bias.is_some() };
        finish(Eager::new(&op, &inputs[..count]))
    }
}

/// The op behind [`Attention`]. Its operands are `q`, `k`, `v`, the bias if it has one, and perhaps a mask.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ScaledDotProduct {
    /// Whether each query ignores the keys that come after it.
    pub causal: bool,
    /// The default is `1 / sqrt(d)`.
    pub scale: Option<f64>,
    /// Whether the fourth operand is added to the scaled scores.
    pub biased: bool,
}

/// The operands of a [`ScaledDotProduct`].
struct AttentionOperands<T> {
    qkv: [T; 3],
    bias: Option<T>,
    mask: Option<T>,
}

impl ScaledDotProduct {
    fn operands<T: Copy>(&self, inputs: &[T]) -> Result<AttentionOperands<T>> {
        Ok(if self.biased {
            let ([q, k, v, bias], mask) = operands_and_optional(inputs)?;
            AttentionOperands { qkv: [q, k, v], bias: Some(bias), mask }
        } else {
            let (qkv, mask) = operands_and_optional(inputs)?;
            AttentionOperands { qkv, bias: None, mask }
        })
    }

    /// The kernel's views are broadcast to one batch.
    fn with_kernel<R>(
        &self,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        then: impl FnOnce(&Kernel<'_>) -> Result<R>,
    ) -> Result<R> {
        let AttentionOperands { qkv: [q, k, v], bias, mask } = self.operands(inputs)?;
        let [out] = operands(outputs)?;
        let (batch, groups) = (&out.shape()[..out.shape().len() - 2], groups([q, k, v]));
        let wide = |x| widen(x, batch, [size(x, 2), size(x, 1)], groups);
        let as_scores = |x| widen(x, batch, [size(q, 2), size(k, 2)], groups);
        let [of_mask, of_bias] = [mask, bias].map(|x| x.map(as_scores).transpose());
        then(&Kernel::Attention(AttentionArgs {
            q: q.with_layout(&wide(q)?),
            k: k.with_layout(&wide(k)?),
            v: v.with_layout(&wide(v)?),
            mask: mask.zip(of_mask?.as_ref()).map(|(mask, all)| mask.with_layout(all)),
            bias: bias.zip(of_bias?.as_ref()).map(|(bias, all)| bias.with_layout(all)),
            causal: self.causal,
            scale: self.scale.unwrap_or_else(|| 1.0 / (size(q, 1).max(1) as f64).sqrt()),
            out: out.with_layout(&wide(out)?),
        }))
    }
}

// SAFETY: the kernel writes the whole of its output.
unsafe impl Op for ScaledDotProduct {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "attention"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        if self.biased {
            &["q", "k", "v", "the bias", "the mask"]
        } else {
            &["q", "k", "v", "the mask"]
        }
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let AttentionOperands { qkv: [q, k, v], bias, mask } = self.operands(inputs)?;
        let (dtype, grouped) = (floats(same_type(q, &[k, v])?)?, groups([q, k, v]).is_some());
        let (q, k, v) = (q.shape(), k.shape(), v.shape());
        let ([q_batch @ .., queries, d], [k_batch @ .., keys, k_d], [v_batch @ .., values, dv]) =
            (q, k, v)
        else {
            bail!(Shape, "q {q:?}, k {k:?} and v {v:?} each need 2 axes or more");
        };
        if d != k_d {
            bail!(Shape, "q {q:?} and k {k:?} differ in their last size");
        }
        if keys != values {
            bail!(Shape, "k {k:?} has {keys} keys and v {v:?} has {values} values");
        }
        let batch = Shape::broadcast(k_batch, v_batch).and_then(|mut shared| {
            if let Some(heads) = shared.last_mut().filter(|_| grouped) {
                *heads = 1.into();
            }
            Shape::broadcast(q_batch, &shared)
        });
        let Ok(batch) = batch else {
            let is_symbolic =
                |batch: &&[T::Size]| batch.last().is_some_and(|n| n.fixed().is_none());
            let hint = match [q_batch, k_batch, v_batch].iter().any(is_symbolic) {
                true => ", and only fixed numbers of heads form groups",
                false => "",
            };
            bail!(Shape, "the leading axes of q {q:?}, k {k:?} and v {v:?} do not broadcast{hint}");
        };
        if grouped && batch.len() + 2 == MAX_RANK {
            bail!(
                Shape,
                "grouped heads need fewer than {MAX_RANK} axes: q {q:?}, k {k:?}, v {v:?}"
            );
        }
        if let Some(scale) = self.scale.filter(|scale| !scale.is_finite()) {
            bail!(InvalidArgument, "the scale is {scale}, and must be finite");
        }
        for (name, x, wanted) in [("bias", bias, dtype), ("mask", mask, DType::Bool)] {
            let Some(x) = x else { continue };
            if x.dtype() != wanted {
                bail!(DType, "the {name} is {}, and must be {wanted}", x.dtype());
            }
            let scores = Shape::join(&[&batch, &[*queries, *keys]])?;
            if !Shape::broadcasts_to(x.shape(), &scores) {
                bail!(Shape, "{name}: cannot broadcast {:?} to {scores:?}", x.shape());
            }
        }
        results.push(dtype, &[&batch, &[*queries, *dv]])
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
        // SAFETY: the rule has checked the types and that the shapes broadcast, as `widen` assumes.
        self.with_kernel(inputs, outputs, |kernel| unsafe { kernels.run(kernel, work) })
    }

    fn settings(&self) -> Vec<String> {
        let scale = self.scale.map(|scale| format!("scale {scale}"));
        let flags = [self.biased.then(|| "bias".into()), self.causal.then(|| "causal".into())];
        scale.into_iter().chain(flags.into_iter().flatten()).collect()
    }
}

/// The size of the axis that is `back` from the end, or 1 if there is none.
fn size<T: Typed>(x: T, back: usize) -> T::Size {
    x.shape().len().checked_sub(back).map_or(1.into(), |axis| x.shape()[axis])
}

/// The number of key heads, if several query heads share each and broadcasting does not do it.
fn groups<T: Typed>([q, k, v]: [T; 3]) -> Option<usize> {
    let heads = |x: T| size(x, 3).fixed();
    let (query_heads, groups) = (heads(q)?, heads(k)?.max(heads(v)?));
    (groups > 1 && query_heads != groups && query_heads.is_multiple_of(groups)).then_some(groups)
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
