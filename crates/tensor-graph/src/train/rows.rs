//! The gradient of a table that is only gathered from, which holds just the rows that were used.

use std::ops::Range;

use tensor_core::{DType, Device, Result};
use tensor_ops::__private::gather::Gather;
use tensor_ops::__private::scatter::Scatter;
use tensor_ops::Combine;

use super::held::TILE;
use super::squares::of_rows;
use super::tiles::{checked_rows, gathers, nearest_in};
use crate::build::Function;
use crate::ir::{AnyOp, Dim, Module, Operation, Type, Unchecked, Value};

/// The gathers from a table, with their indices, if the loss reads it through them alone and they take under half of it.
/// `needed` says which nodes the loss needs.
pub(super) fn lookups(
    module: &Module,
    needed: &[bool],
    table: Value,
) -> Option<Vec<(Value, Value)>> {
    let ty = module.nodes[table.edge.node].ty();
    (Dim::product(&ty.shape).bound() > TILE).then_some(())?;
    let mut all = gathers(module, table);
    all.retain(|(gather, _)| needed[gather.edge.node]);
    let readers = module
        .nodes
        .iter()
        .zip(needed)
        .filter(|&(node, &needed)| needed && node.inputs.contains(&table.edge));
    let count = |&(_, x): &(Value, Value)| {
        Dim::product(&module.nodes[x.edge.node].results[x.edge.result].shape).bound()
    };
    let most = all.iter().map(count).fold(0, usize::saturating_add);
    (readers.count() == all.len() && most < ty.shape[0].bound() / 2).then_some(all)
}

/// The gradient of the `n` rows that were gathered.
pub(super) struct Rows {
    /// The table's row for each of them.
    places: Value,
    /// For each row of the table, its place in `sums`.
    slots: Value,
    /// `n + 1` rows. A row of the table that was used has its sum at its last use, and all the others are zeros.
    sums: Value,
}

impl Rows {
    /// From the indices of each gather and the gradient of its result.
    pub fn new(f: &Function<'_>, table: &Type, uses: &[(Value, Value)]) -> Result<Rows> {
        let (mut places, mut terms, with_rows) =
            (Vec::new(), Vec::new(), |count| [&[count], &table.shape[1..]].concat());
        for &(indices, gradient) in uses {
            let count = Dim::product(&f.shape(indices)?);
            places.push(f.reshape(checked_rows(f, table, indices)?, [count])?);
            terms.push(f.reshape(f.widened(gradient)?, with_rows(count))?);
        }
        let join =
            |parts: &[Value]| if let &[only] = parts { Ok(only) } else { f.concat(parts, 0) };
        let (places, terms) = (join(&places)?, join(&terms)?);
        let count = f.shape(places)?[0];
        let unused = f.full([table.shape[0]], DType::I64, count)?;
        let slots = f.scatter(unused, 0, places, f.positions(0, count)?, Combine::Replace)?;
        let zeros = f.full(with_rows(count + 1), f.dtype(terms)?, 0.0)?;
        let sums = f.scatter_add(zeros, 0, f.gather(slots, 0, places)?, terms)?;
        // As a dense gradient does, it has the table's type.
        Ok(Rows { places, slots, sums: f.widened(f.cast(sums, table.dtype)?)? })
    }

    /// That of the dense gradient.
    pub fn sum_of_squares(&self, f: &Function<'_>, device: &Device) -> Result<Value> {
        f.sum(f.gather(of_rows(f, self.matrix(f)?, None, device)?, 0, self.slots)?, ..)
    }

    /// The sums as a matrix, and the slots of a tile's rows.
    pub fn with_slots(&self, f: &Function<'_>, tile: &Range<usize>) -> Result<[Value; 2]> {
        Ok([self.matrix(f)?, f.slice(self.slots, 0, tile.start, tile.end)?])
    }

    /// A tile of the dense gradient, as a matrix.
    pub fn dense(&self, f: &Function<'_>, tile: &Range<usize>) -> Result<Value> {
        let ([sums, slots], last) = (self.with_slots(f, tile)?, f.shape(self.places)?[0]);
        // SAFETY: the slots have just been clamped to the rows of the sums.
        unsafe { unchecked(f, Gather::along(0), &[sums, f.clamp(slots, 0, last)?]) }
    }

    fn matrix(&self, f: &Function<'_>) -> Result<Value> {
        let shape = f.shape(self.sums)?;
        f.reshape(self.sums, [shape[0], Dim::product(&shape[1..])])
    }

    /// A row of the tile for each use: that of the use itself, or any other for a use of another tile. Several may be the same.
    pub fn within<'a, 'm>(
        &self,
        f: &'a Function<'m>,
        tile: &Range<usize>,
    ) -> Result<Touched<'a, 'm>> {
        let (places, last) = (nearest_in(f, self.places, tile)?, f.shape(self.places)?[0]);
        let own = f.slice(self.slots, 0, tile.start, tile.end)?;
        // SAFETY: both lists of indices have just been clamped to the axis that they count along.
        let gradient = unsafe {
            let slots = unchecked(f, Gather::along(0), &[own, places])?;
            unchecked(f, Gather::along(0), &[self.sums, f.clamp(slots, 0, last)?])?
        };
        Ok(Touched { f, places, rows: tile.len(), gradient })
    }
}

/// Some rows of one tile, with their gradient.
pub(super) struct Touched<'a, 'm> {
    f: &'a Function<'m>,
    /// Each is below `rows`.
    places: Value,
    rows: usize,
    pub gradient: Value,
}

impl Touched<'_, '_> {
    /// Those rows of a value in the tile's shape.
    pub fn take(&self, tile: Value) -> Result<Value> {
        assert_eq!(self.f.shape(tile)?[0], self.rows.into());
        // SAFETY: the places are within an axis of this size.
        unsafe { unchecked(self.f, Gather::along(0), &[tile, self.places]) }
    }

    /// A value in the tile's shape, with `rows` in their place.
    pub fn put(&self, tile: Value, rows: Value) -> Result<Value> {
        assert_eq!(self.f.shape(tile)?[0], self.rows.into());
        // SAFETY: the places are within an axis of this size.
        unsafe {
            unchecked(
                self.f,
                Scatter { gather: Gather::along(0), combine: Combine::Replace },
                &[tile, self.places, rows],
            )
        }
    }
}

/// # Safety
/// As for [`Unchecked::new`].
unsafe fn unchecked(
    f: &Function<'_>,
    op: impl Operation + PartialEq,
    inputs: &[Value],
) -> Result<Value> {
    // SAFETY: the caller vouches for the indices.
    Ok(f.add_op(AnyOp::new(unsafe { Unchecked::new(op) }), inputs)?[0])
}
