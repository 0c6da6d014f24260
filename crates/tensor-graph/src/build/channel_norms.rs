//! Batch, group and instance norms, as formulas of other ops. Half types are computed in f32.

use tensor_conv::__private::norm::Grouping;
use tensor_core::op::{floats, same_type};
use tensor_core::{Result, bail};

use super::function::Function;
use crate::ir::{Dim, Kind, Value};

impl Function<'_> {
    /// Adds [`tensor_conv::batch_norm`], which is batch norm as a trained model applies it. After a convolution whose filters
    /// are constants of f32 or f64, and with vectors that are constants too, it costs nothing in a run.
    ///
    /// # Errors
    /// Fails as that does.
    pub fn batch_norm(
        &self,
        x: Value,
        mean: Value,
        variance: Value,
        weight: Value,
        bias: Value,
        epsilon: f64,
    ) -> Result<Value> {
        self.channel_norm(
            "batch_norm",
            None,
            &[x, weight, bias, mean, variance],
            epsilon,
            &|wide, shapes| {
                let along = |vector| self.along_channels(vector, shapes.x.len());
                let scale = self.mul(wide[1], self.rsqrt(self.add(wide[4], epsilon)?)?)?;
                let shift = self.sub(wide[2], self.mul(wide[3], scale)?)?;
                self.add(self.mul(wide[0], along(scale)?)?, along(shift)?)
            },
        )
    }

    /// Batch norm as it trains: each channel is normalised with its own mean and variance over the batch.
    ///
    /// The function also moves the two `running` [states](crate::Module::state), the mean and the unbiased variance, by
    /// `momentum` of the way to the batch's. PyTorch's momentum is 0.1. A batch with fewer than two values in a channel
    /// leaves them as they are.
    ///
    /// # Errors
    /// Fails as [`Function::batch_norm`] does, unless both are states, or unless the momentum is from 0 to 1.
    pub fn batch_norm_training(
        &self,
        x: Value,
        running: [Value; 2],
        weight: Value,
        bias: Value,
        epsilon: f64,
        momentum: f64,
    ) -> Result<Value> {
        if self.is_evaluating() {
            return self.batch_norm(x, running[0], running[1], weight, bias, epsilon);
        }
        let next = std::cell::Cell::new(running);
        let y = self.channel_norm(
            "batch_norm_training",
            None,
            &[x, weight, bias, running[0], running[1]],
            epsilon,
            &|wide, shapes| {
                if !(0.0..=1.0).contains(&momentum) {
                    bail!(InvalidArgument, "the momentum is {momentum}, and must be from 0 to 1");
                }
                if running
                    .iter()
                    .any(|state| self.module.borrow().nodes[state.edge.node].kind != Kind::State)
                {
                    bail!(InvalidArgument, "the running mean and variance must be states");
                }
                let (rank, along) =
                    (shapes.x.len(), |vector| self.along_channels(vector, shapes.x.len()));
                let axes = Vec::from_iter((0..rank).filter(|&axis| axis != 1));
                let mean = self.mean(wide[0], &axes)?;
                // The gradient of a difference would negate all of the images.
                let centred = self.add(wide[0], along(self.neg(mean)?)?)?;
                let variance = self.mean(self.mul(centred, centred)?, &axes)?;
                let count =
                    self.full((), self.dtype(mean)?, shapes.x[0] * Dim::product(&shapes.x[2..]))?;
                let moved = |old: Value, new: Value| {
                    let moved = self.add(
                        self.mul(old, 1.0 - momentum)?,
                        self.mul(self.detach(new)?, momentum)?,
                    )?;
                    self.cast(
                        self.if_else(self.gt(count, 1.0)?, moved, old)?,
                        self.dtype(running[0])?,
                    )
                };
                let unbiased = self.mul(variance, self.div(count, self.sub(count, 1.0)?)?)?;
                next.set([moved(wide[3], mean)?, moved(wide[4], unbiased)?]);
                let scale = self.mul(wide[1], self.rsqrt(self.add(variance, epsilon)?)?)?;
                self.add(self.mul(centred, along(scale)?)?, along(wide[2])?)
            },
        )?;
        running
            .into_iter()
            .zip(next.get())
            .try_for_each(|(state, value)| self.assign(state, value))
            .map(|()| y)
    }

    /// Adds [`tensor_conv::group_norm`].
    ///
    /// # Errors
    /// Fails as that does.
    pub fn group_norm(
        &self,
        x: Value,
        groups: usize,
        weight: Value,
        bias: Value,
        epsilon: f64,
    ) -> Result<Value> {
        self.norm_in_groups("group_norm", groups, [x, weight, bias], epsilon)
    }

    /// Adds [`tensor_conv::instance_norm`].
    ///
    /// # Errors
    /// Fails as that does.
    pub fn instance_norm(
        &self,
        x: Value,
        weight: Value,
        bias: Value,
        epsilon: f64,
    ) -> Result<Value> {
        let groups = self.shape(x)?.get(1).map_or(1, |channels| channels.bound().max(1));
        self.norm_in_groups("instance_norm", groups, [x, weight, bias], epsilon)
    }

    fn norm_in_groups(
        &self,
        name: &'static str,
        groups: usize,
        operands: [Value; 3],
        epsilon: f64,
    ) -> Result<Value> {
        self.channel_norm(name, Some(groups), &operands, epsilon, &|wide, shapes| {
            let (split, within) =
                (self.reshape(wide[0], &shapes.x[..])?, Vec::from_iter(2..shapes.x.len()));
            let (shape, along) =
                (self.shape(wide[0])?, |vector| self.along_channels(vector, shapes.x.len() - 1));
            // Each group's numbers are repeated for its channels, so that the large ops keep the shape and the layout of `x`.
            let for_channels = |of_groups: Value| {
                let repeated = self.broadcast_to(self.unsqueeze(of_groups, 2)?, &shapes.x[..3])?;
                self.reshape(repeated, [&shape[..2], &vec![Dim::ONE; shape.len() - 2]].concat())
            };
            let factor =
                for_channels(self.rsqrt(self.add(self.var(split, &within, 0)?, epsilon)?)?)?;
            let centred = self.sub(wide[0], for_channels(self.mean(split, &within)?)?)?;
            self.add(self.mul(centred, self.mul(factor, along(wide[1])?)?)?, along(wide[2])?)
        })
    }

    /// Checks `x` and its vectors, and gives `formula` those in the type that it computes in.
    fn channel_norm(
        &self,
        name: &'static str,
        groups: Option<usize>,
        operands: &[Value],
        epsilon: f64,
        formula: Formula<'_>,
    ) -> Result<Value> {
        self.composite(name, operands, &|| {
            let types = operands
                .iter()
                .map(|&x| Ok(self.ty(name, x)?.clone()))
                .collect::<Result<Vec<_>>>()?;
            let dtype = floats(same_type(&types[0], &Vec::from_iter(&types))?)?;
            let shapes = Grouping::new(
                &types[0].shape,
                groups,
                &Vec::from_iter(types[1..].iter().map(|ty| &ty.shape[..])),
                epsilon,
            )?;
            let y = formula(
                &operands.iter().map(|&x| self.widened(x)).collect::<Result<Vec<_>>>()?,
                &shapes,
            )?;
            if self.dtype(y)? == dtype { Ok(y) } else { self.cast(y, dtype) }
        })
    }
}

type Formula<'a> = &'a dyn Fn(&[Value], &Grouping<Dim>) -> Result<Value>;
