//! Scaled dot-product attention.

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{
    Eager, Input, Op, Queueing, Results, Shape, Size, Typed, floats, operands, same_type,
};
use tensor_core::{DType, Destination, Float, IndexElement, MAX_RANK, Result, Tensor, View, bail};

use super::gather::{Gather, Indexing};
use crate::backend::{AttentionArgs, FIND_BYTES, Fault, Kernel, OpKernels};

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
pub struct Attention<'a, T: Float, C: Float = T, I: IndexElement = u32> {
    q: View<'a, T>,
    keys_and_values: [View<'a, C>; 2],
    slots_and_lengths: Option<[View<'a, I>; 2]>,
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
        let (q, keys_and_values) = (q.into(), [k.into(), v.into()]);
        Attention {
            q,
            keys_and_values,
            slots_and_lengths: None,
            bias: None,
            options: Options::default(),
        }
    }
}

impl<'a, T: Float, C: Float, I: IndexElement> Attention<'a, T, C, I> {
    /// Attention of many sequences over one cache, in which sequence `i` has the first `lengths[i]` keys of slot
    /// `slots[i]`. Nothing past a length is read, and sequences may share a slot.
    ///
    /// `q` is `[sequences, heads, queries, d]`, `k` is `[slots, key heads, keys, d]` and `v` is
    /// `[slots, key heads, keys, dv]`. With f32 queries, the cache may be f16 or bf16. On a CPU, a query's result has
    /// the same bits whatever the other queries, the cache's capacity, or the number of threads.
    ///
    /// ```
    /// use tensor_core::{View, f16};
    /// use tensor_ops::Attention;
    ///
    /// let q = View::from_slice([2, 1, 1, 1], &[0.0f32, 0.0])?;
    /// let values = [1.0, 3.0, 10.0, f32::NAN].map(f16::from_f32);
    /// let cache = View::from_slice([2, 1, 2, 1], &values)?;
    /// let (slots, lengths) = (View::from_slice([2], &[1, 0])?, View::from_slice([2], &[1, 2])?);
    /// assert_eq!(Attention::cached(q, cache, cache, slots, lengths).run()?.as_slice()?, [10.0, 2.0]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    pub fn cached(
        q: impl Into<View<'a, T>>,
        k: impl Into<View<'a, C>>,
        v: impl Into<View<'a, C>>,
        slots: impl Into<View<'a, I>>,
        lengths: impl Into<View<'a, I>>,
    ) -> Self {
        let (keys_and_values, slots_and_lengths) =
            ([k.into(), v.into()], Some([slots.into(), lengths.into()]));
        Attention {
            q: q.into(),
            keys_and_values,
            slots_and_lengths,
            bias: None,
            options: Options::default(),
        }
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
    /// attends to the keys up to `i + keys - queries`. Over a cache, its sequence's length takes the place of `keys`.
    pub fn causal(mut self) -> Self {
        self.options.causal = true;
        self
    }

    /// Allocates the result on the device of `q`.
    ///
    /// # Errors
    /// Fails if the shapes do not fit each other, if the scale is not finite, or if a slot or a length is not
    /// within the cache.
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
        let (q, [k, v]) = (Input::of(&self.q), self.keys_and_values.each_ref().map(Input::of));
        let Options { scale, ref mask, causal } = self.options;
        let (mut inputs, mut count) = ([q, k, v, q, q, q, q], 3);
        let lists = self.slots_and_lengths.iter().flatten().map(Input::of);
        for input in lists.chain(self.bias.iter().map(Input::of)).chain(mask.iter().map(Input::of))
        {
            (inputs[count], count) = (input, count + 1);
        }
        let (cached, biased) = (self.slots_and_lengths.is_some(), self.bias.is_some());
        let op = ScaledDotProduct { causal, scale, cached, biased };
        finish(Eager::new(&op, &inputs[..count]))
    }
}

/// The op behind [`Attention`]. Its operands are `q`, `k` and `v`, and then those that it has of the slots, the
/// lengths, the bias and the mask.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ScaledDotProduct {
    /// Whether each query ignores the keys that come after it.
    pub causal: bool,
    /// The default is `1 / sqrt(d)`.
    pub scale: Option<f64>,
    /// Whether the keys and the values are a cache, with slots and lengths.
    pub cached: bool,
    /// Whether it has an operand that is added to the scaled scores.
    pub biased: bool,
}

/// The operands of a [`ScaledDotProduct`].
struct AttentionOperands<T> {
    qkv: [T; 3],
    slots_and_lengths: Option<[T; 2]>,
    bias: Option<T>,
    mask: Option<T>,
}

impl ScaledDotProduct {
    fn operands<T: Copy>(&self, inputs: &[T]) -> Result<AttentionOperands<T>> {
        let required = 3 + 2 * usize::from(self.cached) + usize::from(self.biased);
        if !(required..=required + 1).contains(&inputs.len()) {
            bail!(
                InvalidArgument,
                "it takes {required} or {} operands, not {}",
                required + 1,
                inputs.len()
            );
        }
        Ok(AttentionOperands {
            qkv: [inputs[0], inputs[1], inputs[2]],
            slots_and_lengths: self.cached.then(|| [inputs[3], inputs[4]]),
            bias: self.biased.then(|| inputs[required - 1]),
            mask: inputs.get(required).copied(),
        })
    }

    /// The kernel's views are broadcast to one batch.
    fn with_kernel<R>(
        &self,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        then: impl FnOnce(&Kernel<'_>) -> Result<R>,
    ) -> Result<R> {
        let AttentionOperands { qkv: [q, k, v], slots_and_lengths, bias, mask } =
            self.operands(inputs)?;
        let [out] = operands(outputs)?;
        let batch = &out.shape()[..out.shape().len() - 2];
        let (groups, of_keys) = match self.cached {
            true => (Some(size(k, 3)), &[size(k, 4), size(q, 3)][..]),
            false => (groups([q, k, v]), batch),
        };
        let wide = |x| widen(x, batch, [size(x, 2), size(x, 1)], groups);
        let as_keys = |x| widen(x, of_keys, [size(x, 2), size(x, 1)], groups);
        let as_scores = |x| widen(x, batch, [size(q, 2), size(k, 2)], groups);
        let [of_mask, of_bias] = [mask, bias].map(|x| x.map(as_scores).transpose());
        then(&Kernel::Attention(AttentionArgs {
            q: q.with_layout(&wide(q)?),
            k: k.with_layout(&as_keys(k)?),
            v: v.with_layout(&as_keys(v)?),
            mask: mask.zip(of_mask?.as_ref()).map(|(mask, all)| mask.with_layout(all)),
            bias: bias.zip(of_bias?.as_ref()).map(|(bias, all)| bias.with_layout(all)),
            slots: slots_and_lengths.map(|[slots, _]| slots),
            lengths: slots_and_lengths.map(|[_, lengths]| lengths),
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
        match (self.cached, self.biased) {
            (false, false) => &["q", "k", "v", "the mask"],
            (false, true) => &["q", "k", "v", "the bias", "the mask"],
            (true, false) => &["q", "k", "v", "the slot list", "the length list", "the mask"],
            (true, true) => {
                &["q", "k", "v", "the slot list", "the length list", "the bias", "the mask"]
            }
        }
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let AttentionOperands { qkv: [q, k, v], slots_and_lengths, bias, mask } =
            self.operands(inputs)?;
        let widens =
            self.cached && q.dtype() == DType::F32 && matches!(k.dtype(), DType::F16 | DType::Bf16);
        floats(same_type(if widens { k } else { q }, &[k, v])?)?;
        let (dtype, grouped) = (q.dtype(), groups([q, k, v]).is_some());
        let (q, k, v) = (q.shape(), k.shape(), v.shape());
        let ([.., queries, d], [.., keys, k_d], [.., values, dv]) = (q, k, v) else {
            bail!(Shape, "q {q:?}, k {k:?} and v {v:?} each need 2 axes or more");
        };
        if d != k_d {
            bail!(Shape, "q {q:?} and k {k:?} differ in their last size");
        }
        if keys != values {
            bail!(Shape, "k {k:?} has {keys} keys and v {v:?} has {values} values");
        }
        let batch = match slots_and_lengths {
            Some(lists) => cached_batch([q, k, v], lists)?,
            None => broadcast_batch([q, k, v], grouped)?,
        };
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

    fn can_fail<T: Typed>(&self, _: &[T]) -> bool {
        self.cached
    }

    unsafe fn check_elements(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        let AttentionOperands { qkv: [_, k, _], slots_and_lengths, .. } = self.operands(inputs)?;
        let Some([slots, lengths]) =
            slots_and_lengths.filter(|[slots, _]| !slots.layout().is_empty())
        else {
            return Ok(());
        };
        let most = size(k, 2);
        // SAFETY: the rule has found both lists to be integers of one shape, which is not empty.
        unsafe {
            Gather::by(Indexing::Slots).check_indices(kernels, k.shape(), slots, work)?;
            match kernels.check(lengths, Fault::Outside { least: 0, end: most as i64 + 1 }, work)? {
                Some(length) => bail!(
                    OutOfBounds,
                    "the length {length} is not from 0 to the {most} keys of a slot"
                ),
                None => Ok(()),
            }
        }
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        let bytes = self.with_kernel(inputs, outputs, |kernel| kernels.measure(kernel))?;
        if self.cached { kernels.prepare_find().map(|()| bytes.max(FIND_BYTES)) } else { Ok(bytes) }
    }

    fn queueing(&self) -> Queueing {
        if self.cached { Queueing::CheckAndLaunch } else { Queueing::Launch }
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        // SAFETY: the rule has checked the types and that the shapes broadcast, as `widen` assumes. Any slots
        // and lengths are within the cache, or the device's kernel takes any.
        self.with_kernel(inputs, outputs, |kernel| unsafe { kernels.run(kernel, work) })
    }

    fn settings(&self) -> Vec<String> {
        let scale = self.scale.map(|scale| format!("scale {scale}"));
        let flags = [(self.cached, "cached"), (self.biased, "bias"), (self.causal, "causal")];
        scale
            .into_iter()
            .chain(flags.into_iter().filter(|&(set, _)| set).map(|(_, name)| name.into()))
            .collect()
    }
}

/// The leading axes of the result. Each shape has at least two axes.
fn broadcast_batch<S: Size>([q, k, v]: [&[S]; 3], grouped: bool) -> Result<Shape<S>> {
    let [q_batch, k_batch, v_batch] = [q, k, v].map(|x| &x[..x.len() - 2]);
    let batch = Shape::broadcast(k_batch, v_batch).and_then(|mut shared| {
        if let Some(heads) = shared.last_mut().filter(|_| grouped) {
            *heads = 1.into();
        }
        Shape::broadcast(q_batch, &shared)
    });
    let Ok(batch) = batch else {
        let is_symbolic = |batch: &&[S]| batch.last().is_some_and(|n| n.fixed().is_none());
        let hint = match [q_batch, k_batch, v_batch].iter().any(is_symbolic) {
            true => ", and only fixed numbers of heads form groups",
            false => "",
        };
        bail!(Shape, "the leading axes of q {q:?}, k {k:?} and v {v:?} do not broadcast{hint}");
    };
    if grouped && batch.len() + 2 == MAX_RANK {
        bail!(Shape, "grouped heads need fewer than {MAX_RANK} axes: q {q:?}, k {k:?}, v {v:?}");
    }
    Ok(batch)
}

/// The leading axes of the result, over a cache.
fn cached_batch<T: Typed>([q, k, v]: [&[T::Size]; 3], lists: [T; 2]) -> Result<Shape<T::Size>> {
    let (&[sequences, heads, _, _], &[_, key_heads, _, _], 4) = (q, k, v.len()) else {
        bail!(Shape, "over a cache, q {q:?}, k {k:?} and v {v:?} each need 4 axes");
    };
    if k[..2] != v[..2] {
        bail!(Shape, "k {k:?} and v {v:?} differ in their slots or their heads");
    }
    if !heads
        .fixed()
        .zip(key_heads.fixed())
        .is_some_and(|(many, few)| many.is_multiple_of(few) && few > 0)
    {
        bail!(
            Shape,
            "q {q:?} needs a fixed number of heads that is a multiple of those of k {k:?}"
        );
    }
    for (name, list) in ["slots", "lengths"].into_iter().zip(lists) {
        if !matches!(list.dtype(), DType::U32 | DType::I32 | DType::I64) {
            bail!(DType, "the {name} are {}, and must be u32, i32 or i64", list.dtype());
        }
        if list.shape() != [sequences] {
            bail!(
                Shape,
                "the {name} are {:?}, and q {q:?} has {sequences} sequences",
                list.shape()
            );
        }
    }
    Shape::join(&[&q[..2]])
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
