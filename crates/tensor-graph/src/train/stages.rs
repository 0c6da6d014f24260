//! The functions of a training: a whole step, or else the gradients of a micro-batch and then their update.

use std::collections::HashMap;

use tensor_core::{DType, Device, Result, bail, f16};
use tensor_dist::World;
use tensor_ops::backend::Pointwise;

use super::backward::Backward;
use super::gate::Gate;
use super::held::width;
use super::optimizer::{FACTORS, Optimizer};
use super::rows::{Rows, lookups};
use super::squares::{of_rows, sum_of_squares};
use super::tiles::Tiled;
use crate::build::Function;
use crate::ir::{Value, is_half, reachable};

/// The names of the two functions that accumulation adds.
pub(super) const ACCUMULATE: &str = "optimizer.accumulate";
pub(super) const APPLY: &str = "optimizer.apply";
/// What a rank with no micro-batch runs in place of the first.
pub(super) const RECEIVE: &str = "optimizer.receive";

/// The numbers that the host gives each run: what the loss is multiplied by, or the accumulators when they are measured; what the
/// gradients then are; and the mean loss of the micro-batches. The optimiser's factors for each parameter follow those.
pub(super) const SCALE: usize = 0;
pub(super) const TIMES: usize = 1;
pub(super) const MEAN_LOSS: usize = 2;
pub(super) const SHARED: usize = 3;

/// A parameter that a gradient reaches, and all that is kept for it. Each rank has the whole value, and a share of the rest.
pub(super) struct Trained {
    pub name: String,
    pub value: Tiled,
    pub states: Vec<Tiled>,
    /// The f32 copy of a parameter of a half type.
    pub master: Option<Tiled>,
    pub accumulator: Option<Tiled>,
    pub optimizer: Optimizer,
    pub own_rate: Option<f64>,
}

/// A parameter's gradient, as f32 for a half type.
pub(super) enum Gradient {
    Whole(Value),
    Rows(Rows),
    /// The parameter's accumulator holds it.
    Accumulated,
}

/// What a backward pass has added.
pub(super) struct Gradients {
    /// For each parameter that it reaches: its place among those asked for, its gradient and that one's sum of squares.
    pub all: Vec<(usize, Gradient, Value)>,
    /// The float type of least range that a gradient passes through.
    pub narrowest: DType,
}

/// One function of a training, while it is built.
pub(super) struct Stage<'a, 'm> {
    pub f: &'a Function<'m>,
    /// The placeholder of the host's numbers.
    pub factors: Value,
    pub device: &'a Device,
    pub world: &'a World,
}

impl Stage<'_, '_> {
    fn factor(&self, place: usize, dtype: DType) -> Result<Value> {
        self.f.select(self.f.cast(self.factors, dtype)?, 0, place)
    }

    pub fn gradients(&self, loss: Value, parameters: &[Value]) -> Result<Gradients> {
        let (f, minimised) = (self.f, before_rounding(self.f, loss));
        let needed = reachable(&f.module.borrow().nodes, [minimised.edge]);
        let tables =
            Vec::from_iter(parameters.iter().map(|&x| lookups(&f.module.borrow(), &needed, x)));
        // For a table, the pass stops at the gathers.
        let mut asked = Vec::new();
        for (&parameter, table) in parameters.iter().zip(&tables) {
            asked.extend(
                table
                    .iter()
                    .flatten()
                    .map(|&(gather, _)| gather)
                    .chain(table.is_none().then_some(parameter)),
            );
        }
        let backward = Backward::new(f, minimised, &asked)?;
        let (narrowest, mut squares) = (backward.narrowest(), HashMap::new());
        let seed = f.broadcast_to(self.factor(SCALE, f.dtype(minimised)?)?, f.shape(minimised)?)?;
        // Each gradient is measured as soon as it is whole, while it is still in the cache.
        let reached = backward.run(seed, &mut |value, gradient| {
            if f.module.borrow().nodes[value.edge.node].is_leaf() {
                squares.insert(value, sum_of_squares(f, gradient, self.device)?);
            }
            Ok(())
        })?;
        let reached = HashMap::<_, _>::from_iter(
            asked.into_iter().zip(reached).filter_map(|(x, gradient)| Some((x, gradient?))),
        );

        let mut all = Vec::new();
        for (place, (parameter, table)) in parameters.iter().zip(tables).enumerate() {
            let uses = Vec::from_iter(
                table
                    .into_iter()
                    .flatten()
                    .filter_map(|(x, indices)| Some((indices, *reached.get(&x)?))),
            );
            if let Some(&gradient) = reached.get(parameter) {
                all.push((place, Gradient::Whole(gradient), squares[parameter]));
            } else if !uses.is_empty() {
                let ty = f.ty("training", *parameter)?.clone();
                let rows = Rows::new(f, &ty, &uses)?;
                let sum = rows.sum_of_squares(f, self.device)?;
                all.push((place, Gradient::Rows(rows), sum));
            }
        }
        if all.is_empty() {
            let title = f.module.borrow().nodes[loss.edge.node].title();
            bail!(
                InvalidArgument,
                "training: the loss, {title}, depends on no parameter that is not frozen"
            );
        }
        Ok(Gradients { all, narrowest })
    }

    /// Adds the gate, the clipping and the updates.
    pub fn update(
        &self,
        loss: Value,
        gradients: &[(&Trained, &Gradient, Value)],
        max_norm: Option<f64>,
    ) -> Result<Gate> {
        let (f, squares) =
            (self.f, Vec::from_iter(gradients.iter().map(|&(own, _, sum)| (&*own.name, sum))));
        let (gate, clip) = Gate::add(f, loss, &squares, self.factor(TIMES, DType::F64)?, max_norm)?;
        for (place, &(own, gradient, sum)) in gradients.iter().enumerate() {
            let (real, first) = (f.dtype(sum)?, SHARED + FACTORS * place);
            let times = match (gradient, clip) {
                // The scale is in its sum of squares alone.
                (Gradient::Accumulated, _) => {
                    let times = clip.map_or_else(|| self.factor(TIMES, DType::F64), Ok)?;
                    f.cast(f.mul(times, self.factor(SCALE, DType::F64)?)?, real)?
                }
                (_, Some(clip)) => f.cast(clip, real)?,
                (_, None) => self.factor(TIMES, real)?,
            };
            let factors = [
                self.factor(first, real)?,
                self.factor(first + 1, real)?,
                self.factor(first + 2, real)?,
            ];
            let kept =
                Vec::from_iter([&own.value].into_iter().chain(&own.master).chain(&own.states));
            let next: Next<'_> = &|old, gradient| own.next(f, old, [gradient, times], factors);
            match self.world.size() {
                1 => self.change(own, &kept, gradient, next)?,
                _ => self.change_shares(own, &kept, next)?,
            }
        }
        Ok(gate)
    }

    /// Adds the gate, and the sums of the gradients so far.
    pub fn accumulate(
        &self,
        loss: Value,
        gradients: &[(&Trained, &Gradient, Value)],
    ) -> Result<Gate> {
        let (f, squares) =
            (self.f, Vec::from_iter(gradients.iter().map(|&(own, _, sum)| (&*own.name, sum))));
        let (gate, _) = Gate::add(f, loss, &squares, self.factor(TIMES, DType::F64)?, None)?;
        for &(own, gradient, sum) in gradients {
            let (times, kept) =
                (self.factor(TIMES, f.dtype(sum)?)?, Vec::from_iter(&own.accumulator));
            let next: Next<'_> = &|old, gradient| Ok(vec![f.add(old[0], f.mul(gradient, times)?)?]);
            match self.world.size() {
                1 => self.change(own, &kept, gradient, next)?,
                _ => self.add_to_shares(own, gradient, Some(times))?,
            }
        }
        Ok(gate)
    }

    /// Adds the update from the accumulators.
    pub fn apply<'t>(
        &self,
        loss: DType,
        all: impl Iterator<Item = &'t Trained>,
        max_norm: Option<f64>,
    ) -> Result<Gate> {
        let loss = self.factor(MEAN_LOSS, loss)?;
        self.f.output("loss", loss)?;
        let gradients = all.map(|own| {
            let scale = self.factor(SCALE, own.sums().ty.dtype)?;
            Ok((own, &Gradient::Accumulated, self.sum_over_tiles(own, scale)?))
        });
        self.update(loss, &gradients.collect::<Result<Vec<_>>>()?, max_norm)
    }

    /// The sum of the squares of a parameter's accumulator times `scale`.
    fn sum_over_tiles(&self, own: &Trained, scale: Value) -> Result<Value> {
        let (f, mut parts) = (self.f, Vec::new());
        for ((_, tile), (state, rows)) in own.value.tiles.iter().zip(&own.sums().tiles) {
            let matrix = f.reshape(*state, [rows.len(), width(&own.value.ty)])?;
            parts.push(match self.world.size() {
                1 => of_rows(f, matrix, Some(scale), self.device)?,
                _ => self.of_all_rows(own, tile, matrix, scale)?,
            });
        }
        f.sum(if let [only] = parts[..] { only } else { f.concat(&parts, 0)? }, ..)
    }

    /// Assigns to each tile of the `kept` tensors what `next` makes of their values and of the gradient there. `next` is
    /// elementwise, so the rows of a table that were not used are given a gradient of 0.
    fn change(
        &self,
        own: &Trained,
        kept: &[&Tiled],
        gradient: &Gradient,
        next: Next<'_>,
    ) -> Result<()> {
        let f = self.f;
        for (tile, (_, rows)) in own.value.tiles.iter().enumerate() {
            let old = Vec::from_iter(kept.iter().map(|tiled| tiled.tiles[tile].0));
            let new = match gradient {
                &Gradient::Whole(all) if own.value.tiles.len() == 1 => next(&old, f.widened(all)?)?,
                &Gradient::Whole(all) => {
                    next(&old, f.widened(f.slice(all, 0, rows.start, rows.end)?)?)?
                }
                Gradient::Accumulated => next(&old, own.sums().tiles[tile].0)?,
                Gradient::Rows(all) => {
                    let touched = all.within(f, rows)?;
                    let used = next(
                        &old.iter().map(|&x| touched.take(x)).collect::<Result<Vec<_>>>()?,
                        touched.gradient,
                    )?;
                    let is_sum =
                        own.accumulator.as_ref().is_some_and(|sums| sums.tiles[tile].0 == old[0]);
                    let rest = if is_sum {
                        old.clone()
                    } else {
                        next(&old, f.filled_like(f.widened(old[0])?, 0.0)?)?
                    };
                    rest.into_iter()
                        .zip(used)
                        .map(|(rest, used)| touched.put(rest, used))
                        .collect::<Result<_>>()?
                }
            };
            old.into_iter().zip(new).try_for_each(|(state, value)| f.assign(state, value))?;
        }
        Ok(())
    }
}

/// Makes the next values of some tensors from their values and a gradient.
pub(super) type Next<'a> = &'a dyn Fn(&[Value], Value) -> Result<Vec<Value>>;

impl Trained {
    pub fn sums(&self) -> &Tiled {
        self.accumulator.as_ref().expect("the training accumulates")
    }

    /// The optimiser's states, and then any master copy. A checkpoint has these.
    pub fn saved(&self) -> impl Iterator<Item = &Tiled> {
        self.states.iter().chain(&self.master)
    }

    /// The next values of the parameter, of any master copy and of the optimiser's states, from those before.
    fn next(
        &self,
        f: &Function<'_>,
        old: &[Value],
        [gradient, times]: [Value; 2],
        factors: [Value; FACTORS],
    ) -> Result<Vec<Value>> {
        let (value, dtype, has_master) = (old[0], self.value.ty.dtype, self.master.is_some());
        // A master copy counts only where it rounds to the parameter. So it needs no first value, and it
        // follows whatever else changes the parameter.
        let exact = match has_master {
            true => f.if_else(f.eq(f.cast(old[1], dtype)?, value)?, old[1], f.widened(value)?)?,
            false => value,
        };
        let mut states = old[1 + usize::from(has_master)..].to_vec();
        let mut next = self.optimizer.update(f, [exact, gradient, times], &mut states, factors)?;
        if dtype == DType::F16 {
            // Ordinary updates can leave so short a range, and nothing comes back from infinity.
            next = f.clamp(next, f16::MIN.to_f64(), f16::MAX.to_f64())?;
        }
        let rounded = f.name(f.cast(next, dtype)?, &format!("update of {}", self.name))?;
        Ok([rounded].into_iter().chain(has_master.then_some(next)).chain(states).collect())
    }
}

/// The wider value that a loss of a half type was cast from, whose gradient has room for the loss scale.
fn before_rounding(f: &Function<'_>, loss: Value) -> Value {
    let module = f.module.borrow();
    let node = &module.nodes[loss.edge.node];
    let source = node.inputs.first().map(|&input| module.value(input));
    let is_rounded = matches!(node.pointwise(), Some(Pointwise::Cast(to)) if is_half(to));
    source.filter(|&x| is_rounded && matches!(f.dtype(x), Ok(DType::F32))).unwrap_or(loss)
}
