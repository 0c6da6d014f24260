//! Losses over classes.

use tensor_core::{DType, Result};
use tensor_graph::Value;

use super::table::{Operator, many, one};
use crate::node::Node;

pub(super) const ALL: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", LOSS, |n| loss(n, n.widened(n.input(0)?)?.value())),
    many("SoftmaxCrossEntropyLoss", LOSS, cross_entropy),
];

const LOSS: &str = "ignore_index reduction=none|sum|mean";

fn cross_entropy(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let logs = n.widened(n.input(0)?)?.log_softmax(1)?.value();
    Ok(vec![loss(n, logs)?, n.narrowed(logs)?])
}

fn loss(n: &Node<'_, '_>, logs: Value) -> Result<Value> {
    let (f, labels) = (n.f, n.f.trace(n.input(1)?).cast(DType::I64)?);
    let counts = match n.optional_int("ignore_index")? {
        Some(ignored) => labels.ne(ignored)?,
        None => labels.eq(labels)?,
    };
    let labels = counts.if_else(labels, 0)?;
    let weights = match n.optional(2) {
        Some(of_classes) => counts.if_else(n.widened(of_classes)?.gather(0, labels)?, 0.0)?,
        None => counts.cast(f.dtype(logs)?)?,
    };
    let chosen = f.trace(logs).gather_elements(1, labels.unsqueeze(1)?)?.squeeze(1)?;
    let losses = counts.if_else((chosen.neg()? * weights)?, 0.0)?;
    n.narrowed(match &*n.text("reduction", "mean")? {
        "none" => losses,
        "sum" => losses.sum(..)?,
        _ => (losses.sum(..)? / weights.sum(..)?)?,
    })
}
