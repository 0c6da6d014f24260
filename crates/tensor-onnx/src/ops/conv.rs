//! Convolution and transposed convolution.

use tensor_core::{Result, bail};
use tensor_graph::{ConvOptions, Dim, Value};

use super::table::{Operator, one};
use super::window::{Window, list};
use crate::node::Node;
use crate::sizes::{ZERO, fixed};

pub(super) const ALL: &[Operator] = &[
    one("Conv", CONV, |n| conv(n, n.input(0)?, n.input(1)?, n.optional(2))),
    one("ConvTranspose", TRANSPOSED, transposed),
];

pub(super) const CONV: &str =
    "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides";
const TRANSPOSED: &str = "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape \
    output_padding output_shape pads strides";

fn options(n: &Node<'_, '_>, window: &Window) -> Result<ConvOptions> {
    let groups = n.optional_int("group")?.map_or(Ok(1), |_| n.count("group"))?;
    let options = ConvOptions::new()
        .groups(groups)
        .stride(&window.strides[..])
        .dilation(&window.dilations[..]);
    Ok(options.uneven_padding(&window.before[..], &window.after[..]))
}

pub(super) fn conv(
    n: &Node<'_, '_>,
    x: Value,
    filters: Value,
    bias: Option<Value>,
) -> Result<Value> {
    let mut window = Window::of(n, x, Some(filters))?;
    let x = window.pad_same(n, x, Some(0.0))?;
    n.f.conv(x, filters, bias, options(n, &window)?)
}

fn transposed(n: &Node<'_, '_>) -> Result<Value> {
    let (x, filters) = (n.input(0)?, n.input(1)?);
    let mut window = Window::of(n, x, Some(filters))?;
    let axes = window.sizes.len();
    let (mut extra, given) = (list(n, "output_padding", axes, 0)?, n.ints("output_shape")?);
    if given.is_some_and(|shape| shape.len() != axes && shape.len() != axes + 2) {
        bail!(Shape, "`output_shape` is {given:?}, and the input has {axes} spatial axes");
    }
    // A size that is given decides the padding.
    for axis in (0..axes).filter(|_| given.is_some() || window.auto_pad.starts_with("SAME")) {
        let (size, stride) = (window.sizes[axis], window.strides[axis]);
        let wanted = given.map_or(size * stride, |shape| Dim::of(shape[shape.len() - axes + axis]));
        let total = (size - 1) * stride + extra[axis] + window.extent(axis) - wanted;
        let [before, after] = window.halves(total.max(0)).map(|width| fixed(width, "the padding"));
        (window.before[axis], window.after[axis]) = (before?, after?);
        extra[axis] += fixed((ZERO - total).max(0), "the padding")?;
    }
    n.f.conv_transpose(x, filters, n.optional(2), options(n, &window)?.output_padding(&extra[..]))
}
