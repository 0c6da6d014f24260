//! Large tensors in tiles of whole rows, so that no step, load or save needs one whole.

use std::ops::Range;

use tensor_core::{DType, Device, Result, Tensor, bail, with_element};
use tensor_dist::World;
use tensor_ops::__private::gather::Gather;

use super::held::{Held, Parts, all_rows, passing, pieces, ranges, width};
use crate::build::Function;
use crate::ir::{Dim, Kind, Module, Type, Value};
use crate::runtime::Context;

/// A tensor that lasts from step to step: one state, or a state for each of its tiles. Of one that the ranks share out, each state
/// is a matrix with this rank's rows of a tile.
#[derive(Clone)]
pub(super) struct Tiled {
    pub ty: Type,
    pub tiles: Vec<(Value, Range<usize>)>,
}

impl Tiled {
    pub fn whole(state: Value, ty: Type) -> Tiled {
        Tiled { tiles: vec![(state, all_rows(&ty))], ty }
    }

    /// Adds its states to the module.
    pub fn new(module: &mut Module, name: &str, ty: Type, is_split: bool) -> Result<Tiled> {
        if !is_split {
            return Ok(Tiled::whole(module.leaf(name, Kind::State, ty.clone())?, ty));
        }
        let tile = |rows: Range<usize>| {
            let own = Type::new(ty.dtype, [&[rows.len().into()], &ty.shape[1..]].concat());
            Ok((
                module.leaf(&format!("optimizer.rows.{}.{name}", rows.start), Kind::State, own)?,
                rows,
            ))
        };
        Ok(Tiled { tiles: ranges(&ty, all_rows(&ty)).map(tile).collect::<Result<_>>()?, ty })
    }

    /// New states in the same tiles, or for this rank's share of each.
    pub fn beside(
        &self,
        module: &mut Module,
        name: &str,
        dtype: DType,
        world: &World,
    ) -> Result<Tiled> {
        let ty = Type { dtype, ..self.ty.clone() };
        if world.size() == 1 {
            return Tiled::new(module, name, ty, self.tiles.len() > 1);
        }
        let share = |(_, tile): &(Value, Range<usize>)| {
            let (own, name) =
                (world.share(tile.len()), format!("optimizer.rows.{}.{name}", tile.start));
            let state =
                module.leaf(&name, Kind::State, Type::new(dtype, [own.len(), width(&ty)]))?;
            Ok((state, tile.start + own.start..tile.start + own.end))
        };
        Ok(Tiled { tiles: self.tiles.iter().map(share).collect::<Result<_>>()?, ty })
    }

    /// Its one state. The error for a tensor in tiles names `op`.
    pub fn state(&self, op: &str, name: &str) -> Result<Value> {
        let [(state, _)] = self.tiles[..] else {
            bail!(
                Unsupported,
                "{op}: {name:?} is kept in tiles to fit the budget, so it cannot be lent: use `export` or `parameters`"
            );
        };
        Ok(state)
    }

    /// Has every function read `parameter` from the tiles. A gather of rows takes one tile at a time, and any other op
    /// gets them joined. Returns that joined value.
    pub fn substitute(&self, f: &Function<'_>, parameter: Value) -> Result<Value> {
        let add = |old: usize, build: &dyn Fn() -> Result<Value>| {
            let (first, own) =
                (f.module.borrow().nodes.len(), f.module.borrow().functions[f.index].nodes.len());
            let (new, mut module) = (build()?, f.module.borrow_mut());
            // They belong to the functions that have the old node.
            module.functions[f.index].nodes.truncate(own);
            module.substitutes.insert(old, first..new.edge.node + 1);
            Ok(new)
        };
        let all = gathers(&f.module.borrow(), parameter);
        for (gather, indices) in all {
            add(gather.edge.node, &|| self.gather(f, indices))?;
        }
        add(parameter.edge.node, &|| {
            f.concat(&Vec::from_iter(self.tiles.iter().map(|tile| tile.0)), 0)
        })
    }

    fn gather(&self, f: &Function<'_>, indices: Value) -> Result<Value> {
        let places = checked_rows(f, &self.ty, indices)?;
        let wide = f.reshape(
            places,
            [f.shape(places)?, vec![Dim::ONE; self.ty.shape.len() - 1]].concat(),
        )?;
        let from =
            |(tile, rows): &(Value, Range<usize>)| f.gather(*tile, 0, nearest_in(f, places, rows)?);
        self.tiles[1..].iter().try_fold(from(&self.tiles[0])?, |earlier, tile| {
            f.if_else(f.ge(wide, Dim::from(tile.1.start))?, from(tile)?, earlier)
        })
    }

    /// Calls `visit` with a copy on the host of each piece, as a matrix.
    pub fn read(&self, context: &mut Context, visit: Parts<'_>) -> Result<()> {
        for (state, own) in &self.tiles {
            with_element!(self.ty.dtype, T => {
                let all = context.state::<T>(*state)?.reshape([own.len(), width(&self.ty)])?;
                for rows in pieces(&self.ty, 0..own.len()) {
                    visit(&passing(all.slice(0, rows)?.to_device(&Device::cpu())?))?;
                }
            });
        }
        Ok(())
    }

    /// The same for what the ranks keep [beside](Tiled::beside) the `parameter`. Every rank calls it, and only rank 0 gets whole pieces.
    pub fn gather_pieces(
        &self,
        parameter: &Tiled,
        (context, world): (&mut Context, &World),
        visit: Parts<'_>,
    ) -> Result<()> {
        for ((state, _), (_, tile)) in self.tiles.iter().zip(&parameter.tiles) {
            let share = world.share(tile.len());
            for rows in pieces(&self.ty, 0..tile.len()) {
                with_element!(self.ty.dtype, T => {
                    let mut piece: Tensor<T> = tensor_fill::zeros(&Device::cpu(), [rows.len(), width(&self.ty)])?;
                    let (start, end) = (rows.start.max(share.start), rows.end.min(share.end));
                    if start < end {
                        let own = context.state::<T>(*state)?.slice(0, start - share.start..end - share.start)?;
                        own.transfer_into(piece.view_mut().slice(0, start - rows.start..end - rows.start)?)?;
                    }
                    world.gather_piece(piece.view_mut(), rows, tile.len())?;
                    visit(&passing(piece))?;
                });
            }
        }
        Ok(())
    }

    /// Gives each tile its rows of `source`.
    pub fn write(&self, context: &mut Context, source: &Held) -> Result<()> {
        for (state, own) in &self.tiles {
            context.restart_state(*state)?;
            with_element!(self.ty.dtype, T => {
                let mut all = context.state_mut::<T>(*state)?.reshape([own.len(), width(&self.ty)])?;
                for rows in pieces(&self.ty, own.clone()) {
                    let to = all.view_mut().slice(0, rows.start - own.start..rows.end - own.start)?;
                    source.rows(&self.ty, rows)?.view::<T>()?.transfer_into(to)?;
                }
            });
        }
        Ok(())
    }

    /// Gives each tile the value that it starts with.
    pub fn restart(&self, context: &mut Context) -> Result<()> {
        self.tiles.iter().try_for_each(|tile| context.restart_state(tile.0))
    }
}

/// Each gather of the table's rows, with its indices.
pub(super) fn gathers(module: &Module, table: Value) -> Vec<(Value, Value)> {
    let nodes = module
        .nodes
        .iter()
        .filter(|node| node.op_as() == Some(&Gather::along(0)) && node.inputs[0] == table.edge);
    nodes.map(|node| (node.origin, module.value(node.inputs[1]))).collect()
}

/// The rows of a table that `indices` name, as i64s that count from the front. Looking them up is what checks them.
pub(super) fn checked_rows(f: &Function<'_>, table: &Type, indices: Value) -> Result<Value> {
    f.gather(f.positions(0, table.shape[0])?, 0, indices)
}

/// For each of a table's rows, the nearest place within a tile that is not empty.
pub(super) fn nearest_in(f: &Function<'_>, rows: Value, tile: &Range<usize>) -> Result<Value> {
    f.clamp(f.sub(rows, Dim::from(tile.start))?, 0, Dim::from(tile.len() - 1))
}
