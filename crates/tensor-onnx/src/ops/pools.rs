//! Pools.

use tensor_core::{DType, Result};
use tensor_graph::{Dim, Keep, Padding, Pooling, Value};

use super::table::{Operator, many, one};
use super::window::Window;
use crate::node::Node;
use crate::sizes::ONE;

pub(super) const ALL: &[Operator] = &[
    many("MaxPool", MAX, max),
    one("AveragePool", AVERAGE, average),
    one("LpPool", LP, lp),
    one("GlobalAveragePool", "", |n| global(n, |x, axes| n.f.mean(x, axes))),
    one("GlobalMaxPool", "", |n| global(n, |x, axes| n.f.max(x, axes))),
    one("GlobalLpPool", "p", |n| global(n, |x, axes| n.f.norm(x, axes, n.int("p", 2)? as f64))),
];

const MAX: &str = "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape pads \
    storage_order=0|1 strides";
const AVERAGE: &str = "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode count_include_pad \
    dilations kernel_shape pads strides";
const LP: &str =
    "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape p pads strides";

fn pooling(n: &Node<'_, '_>, window: &Window) -> Result<Pooling> {
    let pooling =
        Pooling::new(&window.taps[..]).stride(&window.strides[..]).dilation(&window.dilations[..]);
    let rounds_up = n.flag("ceil_mode", false)? && !window.is_same();
    Ok(pooling.uneven_padding(&window.before[..], &window.after[..]).round_up(rounds_up))
}

fn max(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let (f, x) = (n.f, n.input(0)?);
    let (shape, mut window) = (f.shape(x)?, Window::of(n, x, None)?);
    let x = if f.dtype(x)?.size() == 1 { f.cast(x, DType::F32)? } else { x };
    let x = window.pad_same(n, x, (!n.wants(1)).then_some(f64::NEG_INFINITY))?;
    let y = n.narrowed(f.max_pool(x, pooling(n, &window)?)?)?;
    if !n.wants(1) {
        return Ok(vec![y]);
    }
    let mut places = f.max_pool_indices(x, pooling(n, &window)?)?;
    if n.flag("storage_order", false)? {
        let mut rest = std::mem::replace(&mut places, f.full((), DType::I64, 0)?);
        for &size in window.sizes.iter().rev() {
            (places, rest) =
                (f.add(f.mul(places, size)?, f.remainder(rest, size)?)?, f.div(rest, size)?);
        }
    }
    // ONNX counts through the whole batch.
    let planes = f.reshape(
        f.positions(0, shape[0] * shape[1])?,
        [&shape[..2], &vec![ONE; window.sizes.len()]].concat(),
    )?;
    Ok(vec![y, f.add(places, f.mul(planes, Dim::product(&window.sizes))?)?])
}

fn average(n: &Node<'_, '_>) -> Result<Value> {
    let (x, counts_padding) = (n.input(0)?, n.flag("count_include_pad", false)?);
    let mut window = Window::of(n, x, None)?;
    let x = window.pad_same(n, x, counts_padding.then_some(0.0))?;
    n.f.avg_pool(x, pooling(n, &window)?.count_padding(counts_padding))
}

fn lp(n: &Node<'_, '_>) -> Result<Value> {
    let (f, p) = (n.f, n.int("p", 2)? as f64);
    n.formula(|x| {
        let mut window = Window::of(n, x.value(), None)?;
        let powers = f.trace(window.pad_same(n, x.abs()?.pow(p)?.value(), Some(0.0))?);
        let shape = powers.avg_pool(pooling(n, &window)?)?.shape()?;
        // With the padding spelt out, and room for a window that hangs over the end, every mean is over all the taps.
        let border =
            |axis: usize| [window.before[axis], window.after[axis] + window.strides[axis] - 1];
        let widths =
            Vec::from_iter([[0; 2]; 2].into_iter().chain((0..window.sizes.len()).map(border)));
        let means = powers
            .pad(&widths, Padding::Constant(0.0))?
            .avg_pool(pooling(n, &window)?.padding(0).round_up(false))?;
        let means = (2..shape.len()).try_fold(means, |x, axis| x.slice(axis, 0, shape[axis]))?;
        (means * window.taps.iter().map(|&taps| taps as f64).product::<f64>())?.pow(1.0 / p)
    })
}

fn global(n: &Node<'_, '_>, op: impl Fn(Value, Keep<&[usize]>) -> Result<Value>) -> Result<Value> {
    let x = n.input(0)?;
    op(x, Keep(&Vec::from_iter(2..n.shape_from(x, 2)?.len())))
}
