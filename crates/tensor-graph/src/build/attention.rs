//! Attention. The forward pass keeps no scores, so its gradient computes them again.

use tensor_core::{Result, bail};
use tensor_ops::__private::attention::ScaledDotProduct;
use tensor_ops::backend::Reduction::Sum;

use super::backprop::Backprop;
use super::elementwise::Operand;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Dim, Value, is_half};

/// The options of [`Function::attention`], which mean what those of [`tensor_ops::Attention`] do.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention {
    scale: Option<f64>,
    bias: Option<Value>,
    mask: Option<Value>,
    slots_and_lengths: Option<[Value; 2]>,
    causal: bool,
}

impl Attention {
    /// Every query attends to every key.
    pub fn new() -> Attention {
        Attention::default()
    }

    /// The factor of the scores. The default is `1 / sqrt(d)`.
    pub fn scale(self, scale: f64) -> Attention {
        Attention { scale: Some(scale), ..self }
    }

    /// Adds this, broadcast to `[.., queries, keys]`, to the scaled scores. It has the type of `q`.
    pub fn bias(self, bias: Value) -> Attention {
        Attention { bias: Some(bias), ..self }
    }

    /// A query attends only to the keys where this bool, broadcast to `[.., queries, keys]`, is true.
    pub fn mask(self, mask: Value) -> Attention {
        Attention { mask: Some(mask), ..self }
    }

    /// Makes the keys and the values a cache of `[slots, heads, keys, d]`, as in [`tensor_ops::Attention::cached`].
    /// Sequence `i` of the queries has the first `lengths[i]` keys of slot `slots[i]`. Such attention has no gradient.
    pub fn cached(self, slots: Value, lengths: Value) -> Attention {
        Attention { slots_and_lengths: Some([slots, lengths]), ..self }
    }

    /// Query `i` attends only to the keys up to `i + keys - queries`. Over a cache, its sequence's length takes the
    /// place of `keys`.
    pub fn causal(self) -> Attention {
        Attention { causal: true, ..self }
    }
}

impl Function<'_> {
    /// `softmax(scale * q k^T + bias) v`, in memory that does not grow with the scores. `q` is
    /// `[.., heads, queries, d]`, and `k` and `v` may have fewer heads, each for a group of the
    /// queries' heads.
    ///
    /// # Errors
    /// Fails if the types or shapes do not fit each other, or if a symbolic number of heads would
    /// need groups. A run fails for a slot or a length that is not within a cache.
    pub fn attention(&self, q: Value, k: Value, v: Value, options: Attention) -> Result<Value> {
        let Attention { scale, bias, mask, slots_and_lengths, causal } = options;
        let lists = slots_and_lengths.into_iter().flatten();
        let inputs = Vec::from_iter([q, k, v].into_iter().chain(lists).chain(bias).chain(mask));
        let op = ScaledDotProduct {
            causal,
            scale,
            cached: slots_and_lengths.is_some(),
            biased: bias.is_some(),
        };
        self.apply_one(op, &inputs)
    }
}

impl Gradient for ScaledDotProduct {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        if self.cached {
            bail!(Unsupported, "attention over a cache has no gradient");
        }
        let was_rounded = is_half(node.f.dtype(node.output())?);
        node.widened()?.attention_in_tiles(self, was_rounded).map(each)
    }
}

/// The most queries whose scores the backward pass holds at once.
const TILE: usize = 128;

impl Backprop<'_, '_> {
    /// The gradients, from one tile of the queries after another, so that memory is linear in the length.
    fn attention_in_tiles(&self, op: &ScaledDotProduct, was_rounded: bool) -> Result<Vec<Value>> {
        let (f, shape) = (self.f, self.f.shape(self.output())?);
        let (axis, keys) = (shape.len() - 2, f.shape(self.inputs[1])?);
        let (queries, keys) = (shape[axis], keys[keys.len() - 2]);
        if queries.bound() <= TILE {
            return self.attention(op, was_rounded, keys - queries);
        }
        let mut totals = Vec::new();
        for start in (0..queries.bound()).step_by(TILE) {
            let (first, end) = (queries.min(start), queries.min(start + TILE));
            let rows = |&x: &Value| match f.shape(x)?[..] {
                [.., own, _] if own == queries => f.slice(x, -2, first, end),
                _ => Ok(x),
            };
            let inputs = self
                .inputs
                .iter()
                .enumerate()
                .map(|(i, x)| if matches!(i, 1 | 2) { Ok(*x) } else { rows(x) });
            let (outputs, gradients) = (vec![rows(&self.output())?], vec![rows(&self.gradient())?]);
            let tile =
                Backprop { inputs: inputs.collect::<Result<_>>()?, outputs, gradients, ..*self };
            // The gradients of the keys and the values are sums over the tiles, and the others have a row for each query.
            for (i, part) in
                tile.attention(op, was_rounded, keys - queries + first)?.into_iter().enumerate()
            {
                let total = match (i, totals.get(i)) {
                    (1 | 2, Some(&sum)) => f.add(sum, part)?,
                    (1 | 2, None) => part,
                    (_, Some(&whole)) => f.write_slice(whole, axis, first, part)?,
                    (_, None) => {
                        let mut whole = f.shape(part)?;
                        whole[axis] = queries;
                        f.write_slice(f.full(whole, f.dtype(part)?, 0.0)?, axis, first, part)?
                    }
                };
                if i < totals.len() { totals[i] = total } else { totals.push(total) }
            }
        }
        Ok(totals)
    }

    /// `was_rounded` says that the forward op's result had a half type. With causality, the first query sees the keys up to
    /// `reach`.
    fn attention(
        &self,
        op: &ScaledDotProduct,
        was_rounded: bool,
        reach: Dim,
    ) -> Result<Vec<Value>> {
        let &ScaledDotProduct { causal, scale, biased, .. } = op;
        let (f, q, g) = (self.f, self.inputs[0], self.gradient());
        let (k, v) = (self.for_each_head(self.inputs[1])?, self.for_each_head(self.inputs[2])?);
        let matrix =
            |x: Value| f.shape(x).map(|shape| (shape[shape.len() - 2], shape[shape.len() - 1]));
        let ((queries, d), (keys, _)) = (matrix(q)?, matrix(k)?);
        let scale: Operand = match (scale, d.fixed()) {
            (Some(scale), _) => scale.into(),
            (None, Some(d)) => (1.0 / (d.max(1) as f64).sqrt()).into(),
            (None, None) => f.rsqrt(f.maximum(f.full((), f.dtype(q)?, d)?, 1.0)?)?.into(),
        };
        // At least the last two axes, which a mask need not have.
        let whole = |mask: &Value| {
            let shape = f.shape(*mask)?;
            f.broadcast_to(
                *mask,
                [&shape[..shape.len().saturating_sub(2)], &[queries, keys]].concat(),
            )
        };
        let bias = biased.then(|| self.inputs[3]);
        let mask = self.inputs.get(3 + usize::from(biased)).map(whole).transpose()?;
        // A bias of -inf counts as a mask, since it too can leave a query with no key.
        let weighed = bias.map(|bias| whole(&f.ne(bias, f64::NEG_INFINITY)?)).transpose()?;
        let earlier = || f.le(f.positions(0, keys)?, f.unsqueeze(f.positions(reach, queries)?, 1)?);
        let both = |a: Option<Value>, b: Option<Value>| match a.zip(b) {
            Some((a, b)) => f.and(a, b).map(Some),
            None => Ok(a.or(b)),
        };
        let allowed = both(both(mask, causal.then(earlier).transpose()?)?, weighed)?;
        let only = |x: Value| allowed.map_or(Ok(x), |allowed| f.if_else(allowed, x, 0.0));
        let any = |flags: Value| f.gt(f.reduce_last(Sum, flags)?, 0);
        // Padding may hold NaN, which a weight of zero would not hide. Causality alone hides no key.
        let seen = mask.and(allowed).map(|allowed| any(f.t(allowed)?)).transpose()?;
        let [k, v] = [k, v].map(|x| seen.map_or(Ok(x), |seen| f.if_else(seen, x, 0.0)));
        let sees = mask.and(allowed).map(any).transpose()?;
        let (q, k, v) = (sees.map_or(Ok(q), |sees| f.if_else(sees, q, 0.0))?, k?, v?);

        let mut scores = f.mul(f.matmul(q, f.t(k)?)?, scale)?;
        if let Some(bias) = bias {
            scores = f.add(scores, bias)?;
        }
        if let Some(allowed) = allowed {
            // A query with no key would get NaN from a softmax of nothing but -inf.
            let hidden =
                f.if_else(any(allowed)?, f.full((), f.dtype(q)?, f64::NEG_INFINITY)?, 0.0)?;
            scores = f.if_else(allowed, scores, hidden)?;
        }
        let weights = only(f.softmax(scores, f.shape(scores)?.len() - 1)?)?;
        let for_v = f.matmul(f.t(weights)?, g)?;
        let for_weights = f.matmul(g, f.t(v)?)?;
        // The result gives the average in fewer terms, but the subtraction would magnify its rounding.
        let terms = if was_rounded {
            only(f.mul(weights, for_weights)?)?
        } else {
            f.mul(g, self.output())?
        };
        let for_scores = only(f.mul(weights, f.sub(for_weights, f.reduce_last(Sum, terms)?)?)?)?;
        let for_q = f.mul(f.matmul(for_scores, k)?, scale)?;
        let for_k = f.mul(f.matmul(f.t(for_scores)?, q)?, scale)?;
        let for_k = self.for_each_group(for_k, self.inputs[1])?;
        let for_v = self.for_each_group(for_v, self.inputs[2])?;
        Ok([for_q, for_k, for_v].into_iter().chain(bias.map(|_| for_scores)).collect())
    }

    /// The number of heads in `x`, and of the result's heads that share each, if they are grouped.
    fn groups(&self, x: Value) -> Result<Option<(Dim, Dim)>> {
        let heads = |x: Value| {
            self.f.shape(x).map(|shape| shape.iter().rev().nth(2).and_then(|size| size.fixed()))
        };
        Ok(match (heads(x)?, heads(self.output())?) {
            (Some(few @ 2..), Some(many)) if few != many => Some((few.into(), (many / few).into())),
            _ => None,
        })
    }

    /// Keys or values, repeated for each head of their group.
    fn for_each_head(&self, x: Value) -> Result<Value> {
        let Some((groups, size)) = self.groups(x)? else { return Ok(x) };
        let (f, shape) = (self.f, self.f.shape(x)?);
        let with = |heads: &[Dim]| with_heads(&shape, heads);
        f.reshape(
            f.broadcast_to(f.unsqueeze(x, shape.len() - 2)?, with(&[groups, size]))?,
            with(&[groups * size]),
        )
    }

    /// Undoes that for the gradient of `x`.
    fn for_each_group(&self, gradient: Value, x: Value) -> Result<Value> {
        let Some((groups, size)) = self.groups(x)? else { return Ok(gradient) };
        let shape = self.f.shape(gradient)?;
        self.f.sum(self.f.reshape(gradient, with_heads(&shape, &[groups, size]))?, shape.len() - 2)
    }
}

/// `shape` with these axes in place of its third from last.
fn with_heads(shape: &[Dim], heads: &[Dim]) -> Vec<Dim> {
    [&shape[..shape.len() - 3], heads, &shape[shape.len() - 2..]].concat()
}
