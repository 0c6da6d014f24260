//! Products, reductions, norms, indexing and attention.

use tensor_core::{Result, bail};
use tensor_ops::__private::Op;
use tensor_ops::backend::Reduction;
use tensor_ops::{Axes, Pairing};

use crate::node::{Epilogue, Kind};
use crate::{Dim, Function, Value};

/// The options of [`Function::attention`], which mean what those of [`tensor_ops::Attention`] do.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention {
    scale: Option<f64>,
    mask: Option<Value>,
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

    /// A query attends only to the keys where this bool, broadcast to `[.., queries, keys]`, is true.
    pub fn mask(self, mask: Value) -> Attention {
        Attention { mask: Some(mask), ..self }
    }

    /// Query `i` attends only to the keys up to `i + keys - queries`.
    pub fn causal(self) -> Attention {
        Attention { causal: true, ..self }
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])+ $name:ident $reduction:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// Fails if an axis is missing or repeated, or if the op does not take the element type.
        pub fn $name(&self, x: Value, axes: impl Axes) -> Result<Value> {
            let op = stringify!($name);
            let largest = self.ty(op, x)?.largest()?;
            let axes = axes.mask(op, largest.shape()).map_err(|error| error.within(format_args!("node {x:?}")))?;
            self.reduce(Reduction::$reduction, x, axes)
        }
    )+};
}

/// The larger ops.
impl Function<'_> {
    /// The matrix product, by NumPy's rules. A program packs a `b` that is a constant matrix or a view
    /// of one, and does a following scale, bias, activation and residual in the same pass. Fails unless
    /// both hold one float type, in shapes that can be multiplied.
    pub fn matmul(&self, a: Value, b: Value) -> Result<Value> {
        self.add_op(Kind::Matmul(Epilogue::NONE), &[a, b])
    }

    /// `x weight^T + bias`, for a `weight` of `[outputs, inputs]`. Fails as [`Function::matmul`] and
    /// [`Function::add`] do.
    pub fn linear(&self, x: Value, weight: Value, bias: impl Into<Option<Value>>) -> Result<Value> {
        let product = self.matmul(x, self.t(weight)?)?;
        bias.into().map_or(Ok(product), |bias| self.add(product, bias))
    }

    reductions! {
        /// The sum over some axes, which are removed: one, an array of them, or `..` for all.
        /// Integers and bools give an i64.
        sum Sum;
        /// The product over some axes. Integers and bools give an i64.
        product Product;
        /// The mean over some axes.
        mean Mean;
        /// The largest over some axes, or NaN. A run fails if one is empty.
        max Max;
        /// The smallest over some axes, or NaN. A run fails if one is empty.
        min Min;
        /// The i64 position of the first largest, or of the first NaN.
        argmax Argmax;
        /// The i64 position of the first smallest, or of the first NaN.
        argmin Argmin;
    }

    pub(crate) fn reduce(&self, reduction: Reduction, x: Value, axes: u8) -> Result<Value> {
        self.add_op(Kind::Op(Op::Reduce { reduction, axes }), &[x])
    }

    /// `exp(x) / sum(exp(x))` along an axis. Fails unless `x` holds floats and has the axis.
    pub fn softmax(&self, x: Value, axis: usize) -> Result<Value> {
        self.add_op(Kind::Op(Op::Softmax { axis, log: false }), &[x])
    }

    /// The logarithm of [`Function::softmax`], without its underflow. Fails as that does.
    pub fn log_softmax(&self, x: Value, axis: usize) -> Result<Value> {
        self.add_op(Kind::Op(Op::Softmax { axis, log: true }), &[x])
    }

    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias` along the last axis. Fails as
    /// [`tensor_ops::layer_norm`] does.
    pub fn layer_norm(&self, x: Value, weight: Value, bias: Value, epsilon: f64) -> Result<Value> {
        self.add_op(Kind::Op(Op::Norm { epsilon }), &[x, weight, bias])
    }

    /// `x / sqrt(mean(x^2) + epsilon) * weight` along the last axis. Fails as [`tensor_ops::rms_norm`]
    /// does.
    pub fn rms_norm(&self, x: Value, weight: Value, epsilon: f64) -> Result<Value> {
        self.add_op(Kind::Op(Op::Norm { epsilon }), &[x, weight])
    }

    /// The slices of `x` at `indices` along an axis. Fails if there is no such axis, or if the indices are
    /// not integers. A run fails for an index that is out of bounds.
    pub fn gather(&self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        self.add_op(Kind::Op(Op::Gather { axis, from_end: true }), &[x, indices])
    }

    /// `x`, with each of `updates` added to the element that [`Function::gather`] would take it from.
    /// Fails as [`tensor_ops::scatter_add`] does.
    pub fn scatter_add(
        &self,
        x: Value,
        axis: usize,
        indices: Value,
        updates: Value,
    ) -> Result<Value> {
        self.add_op(Kind::Op(Op::ScatterAdd { axis }), &[x, indices, updates])
    }

    /// Turns each pair of the last axis by the angles whose `cos` and `sin` are `[.., pairs]`. Fails if
    /// those do not fit `x` or each other.
    pub fn rotary(&self, x: Value, cos: Value, sin: Value, pairing: Pairing) -> Result<Value> {
        let interleaved = pairing == Pairing::Interleaved;
        self.add_op(Kind::Op(Op::Rotary { interleaved }), &[x, cos, sin])
    }

    /// `softmax(scale * q k^T) v`, without ever holding all the scores. `q` is `[.., heads, queries, d]`,
    /// and `k` and `v` may have fewer heads, each for a group of the queries' heads. Fails if the types
    /// or shapes do not fit each other, or if a symbolic number of heads would need groups.
    pub fn attention(&self, q: Value, k: Value, v: Value, options: Attention) -> Result<Value> {
        let Attention { scale, mask, causal } = options;
        let inputs = Vec::from_iter([q, k, v].into_iter().chain(mask));
        self.add_node(Kind::Op(Op::Attention { causal, scale }), &inputs, |inputs| {
            let heads = inputs.iter().filter_map(|ty| ty.shape.iter().rev().nth(2)).filter(|&&n| n != Dim::ONE);
            if let Some(symbolic) = heads.clone().find(|n| n.fixed().is_none())
                && let Some(other) = heads.clone().find(|&n| n != symbolic)
            {
                bail!(Shape, "{symbolic} and {other} heads do not broadcast, and only fixed numbers form groups");
            }
            crate::infer::result(&Kind::Op(Op::Attention { causal, scale }), inputs)
        })
    }
}
