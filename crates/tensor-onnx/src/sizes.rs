//! Reconciling symbolic sizes.
//!
//! A graph's sizes match only if they are one expression, while ONNX's match if a run makes them equal. Exporters often give two
//! names to one size. So where an operator needs two sizes to be equal, one takes the other's place, and each run checks that.

use tensor_core::{DType, Result, bail};
use tensor_graph::{Dim, Value};

use crate::node::Node;

pub(crate) const ZERO: Dim = Dim::of(0);
pub(crate) const ONE: Dim = Dim::of(1);

impl Node<'_, '_> {
    pub fn rank(&self, x: Value) -> Result<usize> {
        Ok(self.f.shape(x)?.len())
    }

    /// The shape of `x`, which must have `N` axes.
    pub fn shape<const N: usize>(&self, x: Value) -> Result<[Dim; N]> {
        let shape = self.f.shape(x)?;
        let Ok(sizes) = shape[..].try_into() else { bail!(Shape, "{shape:?} must have {N} axes") };
        Ok(sizes)
    }

    /// The shape of `x`, which must have at least this many axes.
    pub fn shape_from(&self, x: Value, least: usize) -> Result<Vec<Dim>> {
        match self.f.shape(x)? {
            shape if shape.len() < least => {
                bail!(Shape, "{shape:?} must have at least {least} axes")
            }
            shape => Ok(shape),
        }
    }

    /// Has each run fail unless `small` is at most `large`. The error says that the node needs `what`.
    pub fn require(&self, small: Dim, large: Dim, what: &str) -> Result<()> {
        match (large - small).range() {
            (0.., _) => Ok(()),
            (_, ..0) => bail!(Shape, "it needs {what}, which no run within the bounds has"),
            // A run checks that no shape is negative, even that of a value which nothing needs.
            _ => {
                let margin = self.f.full([large - small], DType::Bool, false)?;
                self.f.name(margin, &format!("{} needs {what}", self.message.label())).map(drop)
            }
        }
    }

    /// `x`, whose `axis` has the size `size` in every run that goes ahead.
    pub fn equate(&self, x: Value, axis: usize, size: Dim) -> Result<Value> {
        let own = self.f.shape(x)?[axis];
        // The op has a better error for two numbers.
        if own == size || own.signed().and(size.signed()).is_some() {
            return Ok(x);
        }
        let what = format!("{own} = {size}");
        self.require(own, size, &what)?;
        self.require(size, own, &what)?;
        self.f.slice(x, axis, 0, size)
    }

    /// The values, with sizes that broadcast together, but for the last `spared` axes of each.
    pub fn align(&self, values: &mut [Value], spared: usize) -> Result<()> {
        let shapes = values.iter().map(|&x| self.f.shape(x)).collect::<Result<Vec<_>>>()?;
        for from_end in spared + 1..=shapes.iter().map(Vec::len).max().unwrap_or(0) {
            let axis_of = |shape: &Vec<Dim>| {
                shape.len().checked_sub(from_end).filter(|&axis| shape[axis] != ONE)
            };
            let sizes = shapes.iter().filter_map(|shape| Some(shape[axis_of(shape)?]));
            let Some(size) = sizes.min_by_key(|size| size.fixed().is_none()) else { continue };
            for (x, shape) in values.iter_mut().zip(&shapes) {
                *x = axis_of(shape).map_or(Ok(*x), |axis| self.equate(*x, axis, size))?;
            }
        }
        Ok(())
    }

    /// The first `N` inputs, with sizes that broadcast together.
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        let mut values = (0..N).map(|place| self.input(place)).collect::<Result<Vec<_>>>()?;
        self.align(&mut values, 0)?;
        Ok(std::array::from_fn(|place| values[place]))
    }

    /// A value of one element, with no axes. A number stays a number, which the graph fuses more with.
    pub fn scalar(&self, x: Value) -> Result<Value> {
        if self.rank(x)? == 0 { Ok(x) } else { self.f.reshape(x, ()) }
    }

    /// A vector or a number, in the shape in which it broadcasts along one of `rank` axes.
    pub fn along(&self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        let len = Dim::product(&self.f.shape(vector)?);
        self.f.reshape(vector, [vec![len], vec![ONE; rank.saturating_sub(axis + 1)]].concat())
    }

    /// The numbers from 0 to `count`, in the same shape.
    pub fn positions_along(&self, count: Dim, axis: usize, rank: usize) -> Result<Value> {
        self.along(self.f.positions(0, count)?, axis, rank)
    }
}

/// `shape`, with these sizes in the place of one axis.
pub(crate) fn with_axis(shape: &[Dim], axis: usize, sizes: &[Dim]) -> Vec<Dim> {
    [&shape[..axis], sizes, &shape[axis + 1..]].concat()
}

/// The number that a size is. The error for any other size calls it `what`.
pub(crate) fn fixed(size: Dim, what: &str) -> Result<usize> {
    match (size.fixed(), size.signed()) {
        (Some(size), _) => Ok(size),
        (_, Some(negative)) => bail!(Shape, "{what} is {negative}"),
        _ => bail!(Unsupported, "{what} is {size}, and must be a number: fix that axis"),
    }
}
