//! Activation functions, softmax and dropout.

use tensor_core::{DType, Result, bail};
use tensor_graph::{Dim, Keep, Value};

use super::table::{Operator, many, one};
use crate::node::Node;

pub(super) const ALL: &[Operator] = &[
    one("Relu", "", |n| n.f.relu(n.input(0)?)),
    one("Sigmoid", "", |n| n.f.sigmoid(n.input(0)?)),
    one("Softplus", "", |n| n.f.softplus(n.input(0)?)),
    one("HardSwish", "", |n| n.f.hard_swish(n.input(0)?)),
    one("Elu", "alpha", |n| n.f.elu(n.input(0)?, n.float("alpha", 1.0)?)),
    one("LeakyRelu", "alpha", |n| n.f.leaky_relu(n.input(0)?, n.float("alpha", 0.01)?)),
    one("PRelu", "", |n| n.operands().and_then(|[x, slope]| n.f.leaky_relu(x, slope))),
    one("Mish", "", |n| n.formula(|x| x * x.softplus()?.tanh()?)),
    one("Softsign", "", |n| n.formula(|x| x / (x.abs()? + 1.0)?)),
    one("Celu", "alpha", celu),
    one("Gelu", "approximate=none|tanh", gelu),
    one("HardSigmoid", "alpha beta", hard_sigmoid),
    one("Selu", "alpha gamma", selu),
    one("Shrink", "bias lambd", shrink),
    one("Swish", "alpha", swish),
    one("ThresholdedRelu", "alpha", thresholded),
    one("Softmax", "axis", |n| over_rows(n, |x, axis| n.f.softmax(x, axis))),
    one("LogSoftmax", "axis", |n| over_rows(n, |x, axis| n.f.log_softmax(x, axis))),
    one("Hardmax", "axis", |n| over_rows(n, |x, axis| hardmax(n, x, axis))),
    many("Dropout", "ratio seed", dropout),
];

fn celu(n: &Node<'_, '_>) -> Result<Value> {
    let alpha = n.float("alpha", 1.0)?;
    n.formula(|x| x.gt(0.0)?.if_else(x, ((x / alpha)?.expm1()? * alpha)?))
}

fn gelu(n: &Node<'_, '_>) -> Result<Value> {
    match &*n.text("approximate", "none")? {
        "tanh" => n.f.gelu_tanh(n.input(0)?),
        _ => n.f.gelu(n.input(0)?),
    }
}

fn hard_sigmoid(n: &Node<'_, '_>) -> Result<Value> {
    match (n.float("alpha", 0.2)?, n.float("beta", 0.5)?) {
        (alpha, 0.5) if alpha == f64::from(1.0f32 / 6.0) => n.f.hard_sigmoid(n.input(0)?),
        (alpha, beta) => n.formula(|x| ((x * alpha)? + beta)?.clamp(0.0, 1.0)),
    }
}

fn selu(n: &Node<'_, '_>) -> Result<Value> {
    n.formula(|x| x.elu(n.float("alpha", 1.673_263_2)?)? * n.float("gamma", 1.050_701)?)
}

fn shrink(n: &Node<'_, '_>) -> Result<Value> {
    let (bias, limit) = (n.float("bias", 0.0)?, n.float("lambd", 0.5)?);
    n.formula(|x| x.lt(-limit)?.if_else((x + bias)?, x.gt(limit)?.if_else((x - bias)?, 0.0)?))
}

fn swish(n: &Node<'_, '_>) -> Result<Value> {
    match n.float("alpha", 1.0)? {
        1.0 => n.f.silu(n.input(0)?),
        alpha => n.formula(|x| x * (x * alpha)?.sigmoid()?),
    }
}

fn thresholded(n: &Node<'_, '_>) -> Result<Value> {
    n.formula(|x| x.gt(n.float("alpha", 1.0)?)?.if_else(x, 0.0))
}

/// Before opset 13, a row is all the axes from `axis` on, and that is the second by default.
fn over_rows(n: &Node<'_, '_>, op: impl Fn(Value, usize) -> Result<Value>) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    let (shape, axis) = (f.shape(x)?, n.axis(x, if n.opset < 13 { 1 } else { -1 })?);
    if n.opset >= 13 || axis + 1 == shape.len() {
        return op(x, axis);
    }
    let rows = f.reshape(x, [Dim::product(&shape[..axis]), Dim::product(&shape[axis..])])?;
    f.reshape(op(rows, 1)?, shape)
}

fn hardmax(n: &Node<'_, '_>, x: Value, axis: usize) -> Result<Value> {
    let (f, shape) = (n.f, n.f.shape(x)?);
    n.narrowed(f.eq(f.argmax(x, Keep(axis))?, n.positions_along(shape[axis], axis, shape.len())?)?)
}

fn dropout(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let (f, x) = (n.f, n.input(0)?);
    let trains = n.optional(2).is_some() && n.int_input(2, "`training_mode`")? != 0;
    if trains && (n.optional(1).is_none() || n.numbers_input(1, "`ratio`")? != [0.0]) {
        bail!(Unsupported, "dropout in training mode is not supported");
    }
    let dtype = if n.opset < 10 { f.dtype(x)? } else { DType::Bool };
    Ok(vec![x, f.full(f.shape(x)?, dtype, 1)?])
}
