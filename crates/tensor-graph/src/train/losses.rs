//! Losses.

use tensor_core::op::floats;
use tensor_core::{Result, bail};
use tensor_ops::__private::gather::{Gather, Indexing};

use crate::build::Function;
use crate::ir::{Dim, Value};

impl Function<'_> {
    /// The mean of `-log_softmax(logits)[label]`, for logits of `[.., classes]` and integer labels
    /// of `[..]`.
    ///
    /// # Errors
    /// Fails for other shapes or types. A run fails for a label that is negative or past the last
    /// class.
    pub fn cross_entropy(&self, logits: Value, labels: Value) -> Result<Value> {
        self.composite("cross_entropy", &[logits, labels], &|| {
            let (shape, given) = (self.shape(logits)?, self.shape(labels)?);
            let (dtype, axis) = (floats(self.dtype(logits)?)?, given.len());
            let Some((&count, _)) = shape.split_last().filter(|(_, rest)| **rest == given[..])
            else {
                bail!(Shape, "the labels must have the shape of the logits without its last axis");
            };
            let classes = self.positions(0, count)?;
            // Looking each label up among the classes is what checks it.
            let labels = self.apply_one(Gather::by(Indexing::Labels), &[classes, labels])?;
            let labels = self.unsqueeze(labels, axis)?;
            let logs = self.log_softmax(self.widened(logits)?, axis)?;
            let chosen = self.sum(self.if_else(self.eq(labels, classes)?, logs, 0.0)?, axis)?;
            self.cast(self.neg(self.mean(chosen, ..)?)?, dtype)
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
