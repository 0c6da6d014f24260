//! Losses.

use tensor_core::op::floats;
use tensor_core::{DType, Result, bail};
use tensor_ops::__private::gather::{Gather, Indexing};

use crate::build::Function;
use crate::ir::{Dim, Value};

/// The options of [`Function::cross_entropy_with`], which mean what PyTorch's do.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct CrossEntropy {
    ignored: Option<i64>,
    class_weights: Option<Value>,
    smoothing: f64,
    per_example: bool,
}

impl CrossEntropy {
    /// Every label counts the same.
    pub fn new() -> CrossEntropy {
        CrossEntropy::default()
    }

    /// Examples with this label, such as -100, add nothing to the loss or to its gradient.
    pub fn ignore(self, label: i64) -> CrossEntropy {
        CrossEntropy { ignored: Some(label), ..self }
    }

    /// Each class counts by its element of this vector.
    pub fn class_weights(self, weights: Value) -> CrossEntropy {
        CrossEntropy { class_weights: Some(weights), ..self }
    }

    /// This share of each label's probability is spread over all the classes.
    pub fn smoothing(self, smoothing: f64) -> CrossEntropy {
        CrossEntropy { smoothing, ..self }
    }

    /// The result is each example's loss, in the shape of the labels, and not their mean.
    pub fn per_example(self) -> CrossEntropy {
        CrossEntropy { per_example: true, ..self }
    }
}

impl Function<'_> {
    /// The mean of `-log_softmax(logits)[label]`, for logits of `[.., classes]` and integer labels
    /// of `[..]`.
    ///
    /// # Errors
    /// Fails for other shapes or types. A run fails for a label that is negative or past the last
    /// class.
    pub fn cross_entropy(&self, logits: Value, labels: Value) -> Result<Value> {
        self.cross_entropy_with(logits, labels, CrossEntropy::new())
    }

    /// [`Function::cross_entropy`] with options. The mean is over the weights of the labels that count, and is 0 if none does.
    ///
    /// # Errors
    /// Fails as that does, if the class weights are not a vector of the logits' type, or for a smoothing outside 0 to 1.
    pub fn cross_entropy_with(
        &self,
        logits: Value,
        labels: Value,
        options: CrossEntropy,
    ) -> Result<Value> {
        let CrossEntropy { ignored, class_weights, smoothing, per_example } = options;
        self.composite(
            "cross_entropy",
            &Vec::from_iter([logits, labels].into_iter().chain(class_weights)),
            &|| {
                let (shape, given) = (self.shape(logits)?, self.shape(labels)?);
                let (dtype, axis) = (floats(self.dtype(logits)?)?, given.len());
                let Some((&count, _)) = shape.split_last().filter(|(_, rest)| **rest == given[..])
                else {
                    bail!(
                        Shape,
                        "the labels must have the shape of the logits without its last axis"
                    );
                };
                if !(0.0..=1.0).contains(&smoothing) {
                    bail!(InvalidArgument, "the smoothing is {smoothing}, and must be from 0 to 1");
                }
                let counts = ignored
                    .map(|label| self.ne(self.cast(labels, DType::I64)?, label))
                    .transpose()?;
                let only = |x: Value| counts.map_or(Ok(x), |counts| self.if_else(counts, x, 0));
                let classes = self.positions(0, count)?;
                // Looking each label up among the classes is what checks it.
                let labels =
                    self.apply_one(Gather::by(Indexing::Labels), &[classes, only(labels)?])?;
                // What an ignored example holds, such as NaN, must not reach the gradient.
                let rows = |counts| self.if_else(self.unsqueeze(counts, axis)?, logits, 0.0);
                let mut logs =
                    self.log_softmax(self.widened(counts.map_or(Ok(logits), rows)?)?, axis)?;
                let mut weights = None;
                if let Some(of_classes) = class_weights {
                    self.check_alike(
                        "the class weights",
                        self.full([count], dtype, 0.0)?,
                        of_classes,
                    )?;
                    logs = self.mul(logs, self.widened(of_classes)?)?;
                    weights = Some(only(self.gather(self.widened(of_classes)?, 0, labels)?)?);
                }
                let mut chosen = self.sum(
                    self.if_else(self.eq(self.unsqueeze(labels, axis)?, classes)?, logs, 0.0)?,
                    axis,
                )?;
                if smoothing > 0.0 {
                    chosen = self.add(
                        self.mul(chosen, 1.0 - smoothing)?,
                        self.mul(self.mean(logs, axis)?, smoothing)?,
                    )?;
                }
                let loss = match weights
                    .map_or(counts.map(|x| self.cast(x, self.dtype(logs)?)).transpose(), |x| {
                        Ok(Some(x))
                    })? {
                    _ if per_example => only(self.neg(chosen)?)?,
                    None => self.neg(self.mean(chosen, ..)?)?,
                    Some(weights) => {
                        let total = self.sum(weights, ..)?;
                        let share = self.if_else(self.eq(total, 0.0)?, f64::INFINITY, total)?;
                        self.sum(self.div(only(self.neg(chosen)?)?, share)?, ..)?
                    }
                };
                self.cast(loss, dtype)
            },
        )
    }

    /// The mean of the cross-entropy of `sigmoid(logits)` with `targets`, which are from 0 to 1. No logit is too large for it.
    ///
    /// # Errors
    /// Fails unless they have one float type and one shape.
    pub fn binary_cross_entropy(&self, logits: Value, targets: Value) -> Result<Value> {
        self.check_alike("binary_cross_entropy", logits, targets)?;
        self.composite("binary_cross_entropy", &[logits, targets], &|| {
            let dtype = floats(self.dtype(logits)?)?;
            let (x, y) = (self.trace(self.widened(logits)?), self.trace(self.widened(targets)?));
            // Each side has the same value and slope at 0, so the choice leaves no kink in the gradient.
            let is_positive = x.gt(0.0)?;
            let (size, wrong) =
                (is_positive.if_else(x, x.neg()?)?, is_positive.if_else((1.0 - y)?, y)?);
            let losses = (wrong.eq(0.0)?.and(size.is_inf()?)?.if_else(0.0, (size * wrong)?)?
                + size.neg()?.exp()?.log1p()?)?;
            self.cast(losses.mean(..)?.value(), dtype)
        })
    }

    /// The mean of `(a - b)^2`.
    ///
    /// # Errors
    /// Fails unless they have one shape, since a broadcast here is nearly always a mistake.
    pub fn mean_squared_error(&self, a: Value, b: Value) -> Result<Value> {
        self.check_alike("mean_squared_error", a, b)?;
        self.composite("mean_squared_error", &[a, b], &|| {
            let dtype = floats(self.dtype(a)?)?;
            // A square may be up to `count` times the mean. Dividing by a power of two changes no digit.
            let count = Dim::product(&self.shape(a)?).bound();
            let room = (count.isqrt() + 1).next_power_of_two() as f64;
            let error = self.mul(self.sub(self.widened(a)?, self.widened(b)?)?, 1.0 / room)?;
            self.cast(self.mul(self.mean(self.mul(error, error)?, ..)?, room * room)?, dtype)
        })
    }
}
