//! The sums and the updates on several ranks, each of which has a share of every parameter's rows.

use std::ops::Range;

use tensor_core::Result;

use super::collectives::{Collective, Exchange};
use super::held::width;
use super::squares::of_rows;
use super::stages::{Gradient, Next, Stage, Trained};
use super::tiles::Tiled;
use crate::ir::{AnyOp, Dim, Value};

impl Stage<'_, '_> {
    /// Adds the sums of the other ranks' gradients.
    pub fn receive(&self, gradients: &[(&Trained, &Gradient, Value)]) -> Result<()> {
        gradients.iter().try_for_each(|&(own, gradient, _)| self.add_to_shares(own, gradient, None))
    }

    /// Adds every rank's gradient to this rank's shares of the sum. A rank with no `times` has no gradient of its own.
    pub fn add_to_shares(
        &self,
        own: &Trained,
        gradient: &Gradient,
        times: Option<Value>,
    ) -> Result<()> {
        let (f, ty) = (self.f, &own.value.ty);
        let sends_used_rows =
            matches!(gradient, Gradient::Rows(_)) && self.device.as_cpu().is_some();
        let vector = |x: Value| f.reshape(x, [Dim::product(&f.shape(x)?)]);
        for ((_, rows), &(share, _)) in own.value.tiles.iter().zip(&own.sums().tiles) {
            let mut inputs = Vec::from_iter([share].into_iter().chain(times));
            match times.map(|_| gradient) {
                None | Some(Gradient::Accumulated) => {}
                Some(Gradient::Rows(all)) if sends_used_rows => {
                    inputs.extend(all.with_slots(f, rows)?)
                }
                Some(Gradient::Rows(all)) => inputs.push(vector(all.dense(f, rows)?)?),
                Some(&Gradient::Whole(all)) => {
                    let [start, end] = [rows.start, rows.end].map(|row| row * width(ty));
                    inputs.push(f.widened(f.slice(vector(all)?, 0, start, end)?)?);
                }
            }
            let exchange =
                if sends_used_rows { Exchange::AddUsedRows } else { Exchange::AddGradients };
            f.assign(share, self.exchange(exchange(rows.len()), own, rows, &inputs)?)?;
        }
        Ok(())
    }

    /// [`of_rows`] for a whole tile of an accumulator, from this rank's `share` of it.
    pub fn of_all_rows(
        &self,
        own: &Trained,
        tile: &Range<usize>,
        share: Value,
        scale: Value,
    ) -> Result<Value> {
        let (f, first) = (self.f, self.world.share(tile.len()).start);
        let squares = |matrix| of_rows(f, matrix, Some(scale), self.device);
        let in_tile = |part: Value| {
            let shape = [&[tile.len().into()], &f.shape(part)?[1..]].concat();
            f.write_slice(f.full(shape, f.dtype(part)?, 0.0)?, 0, first, part)
        };
        // Another device's order of summation may depend on the number of rows.
        let some = match self.device.as_cpu() {
            Some(_) => in_tile(squares(share)?)?,
            None => squares(in_tile(share)?)?,
        };
        let some = f.reshape(some, [tile.len(), 1])?;
        f.reshape(self.exchange(Exchange::GatherShares, own, tile, &[some])?, [tile.len()])
    }

    fn exchange(
        &self,
        exchange: Exchange,
        own: &Trained,
        tile: &Range<usize>,
        inputs: &[Value],
    ) -> Result<Value> {
        let (world, subject) = (self.world.clone(), format!("row {} of {}", tile.start, own.name));
        Ok(self.f.add_op(AnyOp::new(Collective { exchange, world, subject }), inputs)?[0])
    }

    /// Assigns to this rank's share of each tile of the `kept` tensors what `next` makes of it and of the accumulator. The
    /// parameter, which is the first of them, then gets the other ranks' shares.
    pub fn change_shares(&self, own: &Trained, kept: &[&Tiled], next: Next<'_>) -> Result<()> {
        let (f, ty) = (self.f, &own.value.ty);
        for (tile, (value, rows)) in own.value.tiles.iter().enumerate() {
            let (matrix, share) =
                (f.reshape(*value, [rows.len(), width(ty)])?, self.world.share(rows.len()));
            let states = Vec::from_iter(kept.iter().map(|tiled| tiled.tiles[tile].0));
            let old = [&[f.slice(matrix, 0, share.start, share.end)?], &states[1..]].concat();
            let mut new = next(&old, own.sums().tiles[tile].0)?;
            let changed = f.write_slice(matrix, 0, share.start, new[0])?;
            let all = self.exchange(Exchange::GatherShares, own, rows, &[changed])?;
            new[0] = f.reshape(all, f.shape(*value)?)?;
            states.into_iter().zip(new).try_for_each(|(state, value)| f.assign(state, value))?;
        }
        Ok(())
    }
}
