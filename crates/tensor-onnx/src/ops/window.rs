//! The attributes that convolutions and pools share.

use tensor_core::{Result, bail};
use tensor_graph::{Dim, Value};

use super::slices::padded;
use crate::node::{Node, required};
use crate::sizes::{ZERO, fixed};

/// A window that slides over the spatial axes. Each list has an entry for each of those.
pub(super) struct Window {
    pub sizes: Vec<Dim>,
    pub taps: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
    pub auto_pad: String,
}

impl Window {
    /// The node's window over `x`. A convolution's has the size of its `filters`.
    pub fn of(n: &Node<'_, '_>, x: Value, filters: Option<Value>) -> Result<Window> {
        let sizes = n.shape_from(x, 3)?.split_off(2);
        let axes = sizes.len();
        let taps = match filters {
            Some(filters) => n.shape_from(filters, 2 + axes)?[2..]
                .iter()
                .map(|&size| fixed(size, "a filter's size"))
                .collect::<Result<_>>()?,
            None => required(n.ints("kernel_shape")?, "kernel_shape").and(list(
                n,
                "kernel_shape",
                axes,
                1,
            ))?,
        };
        if n.ints("kernel_shape")?.is_some() && list(n, "kernel_shape", axes, 1)? != taps {
            bail!(Shape, "`kernel_shape` is not the filters' size, {taps:?}");
        }
        let (mut before, auto_pad) = (list(n, "pads", 2 * axes, 0)?, n.text("auto_pad", "NOTSET")?);
        if auto_pad != "NOTSET" && before.iter().any(|&width| width > 0) {
            bail!(InvalidArgument, "it has both `pads` and an `auto_pad` of {auto_pad}");
        }
        let (strides, dilations, after) =
            (list(n, "strides", axes, 1)?, list(n, "dilations", axes, 1)?, before.split_off(axes));
        Ok(Window { sizes, taps, strides, dilations, before, after, auto_pad })
    }

    pub fn is_same(&self) -> bool {
        self.auto_pad.starts_with("SAME")
    }

    /// The distance from the first tap to just past the last.
    pub fn extent(&self, axis: usize) -> Dim {
        (Dim::from(self.taps[axis]) - 1) * self.dilations[axis] + 1
    }

    /// A padding's widths before and after an axis.
    pub fn halves(&self, total: Dim) -> [Dim; 2] {
        let (less, more) = (total / 2, total - total / 2);
        if self.auto_pad == "SAME_UPPER" { [less, more] } else { [more, less] }
    }

    /// Follows `auto_pad`, and returns the input. Where the widths depend on a symbolic size, that is padded with `fill`.
    pub fn pad_same(&mut self, n: &Node<'_, '_>, x: Value, fill: Option<f64>) -> Result<Value> {
        let mut widths = vec![[ZERO; 2]; 2 + self.sizes.len()];
        for axis in (0..self.sizes.len()).filter(|_| self.auto_pad.starts_with("SAME")) {
            let (size, stride) = (self.sizes[axis], self.strides[axis]);
            let total = ((size - 1) / stride * stride + self.extent(axis) - size).max(0);
            match self.halves(total) {
                symbolic if total.fixed().is_none() && fill.is_some() => {
                    widths[2 + axis] = symbolic
                }
                [before, after] => {
                    (self.before[axis], self.after[axis]) =
                        (fixed(before, "the padding")?, fixed(after, "the padding")?)
                }
            }
        }
        padded(n, x, widths, "constant", n.f.full((), n.f.dtype(x)?, fill.unwrap_or(0.0))?)
    }
}

/// An attribute of `len` numbers, each at least its `default`.
pub(super) fn list(n: &Node<'_, '_>, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let Some(given) = n.ints(name)?.filter(|given| !given.is_empty()) else {
        return Ok(vec![default; len]);
    };
    if given.len() != len
        || !given.iter().all(|number| (default as i64..=i32::MAX.into()).contains(number))
    {
        bail!(
            InvalidArgument,
            "`{name}` is {given:?}, and must have {len} numbers from {default} to {}",
            i32::MAX
        );
    }
    Ok(given.iter().map(|&number| number as usize).collect())
}
