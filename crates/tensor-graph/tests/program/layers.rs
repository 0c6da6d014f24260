//! Random products, reductions, norms, gathers and attention.

use rand::RngExt;
use tensor_core::{AnyTensor, DType, Result};
use tensor_graph::{Attention, Dim};
use tensor_ops::Pairing;

use super::Env;
use super::builder::{Builder, FLOATS, always};

impl Builder<'_> {
    /// A product, and some of what can be fused into it, in any order.
    pub fn product(&mut self) -> Result<usize> {
        let a = self.pick(&FLOATS, 1)?;
        let (left, dtype, shape) = self.parts(a);
        let (k, n, rank) = (shape[shape.len() - 1], self.size(), shape.len());
        let batch = &shape[..rank.saturating_sub(2)];
        let result = [&shape[..rank - 1], &[n]].concat();
        let fits = self.fits(&result) && self.fits(&[batch, &[k, n]].concat());
        let form = if fits { self.rng.random_range(0..8) } else { 0 };
        let (right, result) = match form {
            1 => ([batch, &[k, n]].concat(), result),
            2 | 3 => (vec![n, k], result),
            4.. => (vec![k, n], result),
            _ => (vec![k], shape[..rank - 1].to_vec()),
        };
        let b = self.like(dtype, &right)?;
        let addends = [self.within(dtype, &result)?, self.within(dtype, &result)?];
        let factor = self.scalar(dtype)?;
        let (first, right) = (self.next(), self.node(b).value);
        let mut y = match form {
            2 => {
                let twin = eager!(with_float, |_, all; a, b| tensor_blas::matmul(a, b.t())?);
                self.add(self.f.linear(left, right, None)?, &[a, b], twin)?
            }
            3 => {
                let value = self.f.linear(left, right, self.node(addends[0]).value)?;
                let twin = eager!(with_float, |_, all; a, b, bias| {
                    tensor_ops::add(tensor_blas::matmul(a, b.t())?, bias)?
                });
                self.add(value, &[a, b, addends[0]], twin)?
            }
            _ => {
                let twin = eager!(with_float, |_, all; a, b| tensor_blas::matmul(a, b)?);
                self.add(self.f.matmul(left, right)?, &[a, b], twin)?
            }
        };
        let stages = self.choose(&[[0, 1, 2, 3], [0, 1, 2, 3], [2, 0, 1, 2], [1, 3, 1, 0]]);
        for stage in stages {
            y = match stage {
                _ if self.chance(0.45) => y,
                0 => self.times(y, factor)?,
                1 => self.plus(y, addends[0])?,
                2 => self.activation(y)?,
                _ => self.plus(addends[1], y)?,
            };
        }
        self.finish(first)
    }

    /// Perhaps merges the outer axes in the other order, as is done with attention's heads.
    fn finish(&mut self, first: usize) -> Result<usize> {
        let last = self.next() - 1;
        let mut axes = Vec::from_iter(0..self.node(last).shape.len());
        if let Some(axis) = axes.len().checked_sub(3).filter(|_| self.chance(0.5)) {
            axes.swap(axis, axis + 1);
            let turned = self.permute(last, axes)?;
            self.merge(turned, axis + 1)?;
        }
        self.witness(first)
    }

    pub fn layer(&mut self, x: usize) -> Result<usize> {
        let (value, _, shape) = self.parts(x);
        match self.rng.random_range(0..10) {
            0..3 => self.reduction(x),
            3 | 4 if !shape.is_empty() => {
                let axis = self.rng.random_range(0..shape.len());
                let indices = self.indices(shape[axis])?;
                let value = self.f.gather(value, axis, self.node(indices).value)?;
                let twin = eager!(with_element, |_, all; x| tensor_ops::gather(x, axis, all[1].convert::<i64>()?)?);
                self.add(value, &[x, indices], twin)
            }
            3..8 => self.rows(),
            _ => self.attention(),
        }
    }

    fn reduction(&mut self, x: usize) -> Result<usize> {
        let (value, dtype, shape) = self.parts(x);
        let axes = Vec::from_iter((0..shape.len()).filter(|_| self.chance(0.5)));
        let count = axes.iter().fold(Dim::from(1), |count, &axis| count * shape[axis]);
        let first = self.next();
        macro_rules! reduce {
            ($with:ident, $op:ident) => {
                self.add(self.f.$op(value, &axes)?, &[x], eager!($with, |_, all; x| tensor_ops::$op(x, &axes)?))
            };
        }
        let id = match self.rng.random_range(0..7) {
            0 if always(count, 1) => reduce!(with_element, max),
            1 if always(count, 1) => reduce!(with_element, min),
            2 if always(count, 1) => reduce!(with_element, argmax),
            3 if always(count, 1) => reduce!(with_element, argmin),
            4 if count.bound() <= 6 => reduce!(with_element, product),
            5 if dtype.is_float() => reduce!(with_float, mean),
            _ => reduce!(with_element, sum),
        }?;
        if self.node(id).dtype.is_float() { self.finish(first) } else { Ok(id) }
    }

    fn rows(&mut self) -> Result<usize> {
        let x = self.pick(&FLOATS, 1)?;
        let (value, dtype, shape) = self.parts(x);
        let (axis, last) = (self.rng.random_range(0..shape.len()), shape.len() - 1);
        let pairs = shape[last].fixed().map(|size| self.rng.random_range(size / 4..=size / 2));
        let kind = self.rng.random_range(0..if pairs.is_some() { 6 } else { 4 });
        let from = if kind < 4 { last } else { self.rng.random_range(0..=last) };
        let end = pairs.filter(|_| kind >= 4).map_or(shape[last], Dim::from);
        let table = [&shape[from..last], &[end]].concat();
        let (p, q) = (self.like(dtype, &table)?, self.like(dtype, &table)?);
        let (first, [a, b]) = (self.next(), [p, q].map(|id| self.node(id).value));
        macro_rules! add {
            ($value:expr, |$x:ident, $p:ident, $q:ident| $twin:expr) => {
                self.add($value?, &[x, p, q], eager!(with_float, |_, all; $x, $p, $q| $twin?))?
            };
        }
        match kind {
            0 => add!(self.f.softmax(value, axis), |x, _p, _q| tensor_ops::softmax(x, axis)),
            1 => {
                add!(self.f.log_softmax(value, axis), |x, _p, _q| tensor_ops::log_softmax(x, axis))
            }
            2 => add!(self.f.layer_norm(value, a, b, 0.5), |x, p, q| tensor_ops::layer_norm(
                x, p, q, 0.5
            )),
            3 => add!(self.f.rms_norm(value, a, 0.25), |x, p, _q| tensor_ops::rms_norm(x, p, 0.25)),
            4 => add!(self.f.rotary(value, a, b, Pairing::Halves), |x, p, q| {
                tensor_ops::rotary(x, p, q, Pairing::Halves)
            }),
            _ => add!(self.f.rotary(value, a, b, Pairing::Interleaved), |x, p, q| {
                tensor_ops::rotary(x, p, q, Pairing::Interleaved)
            }),
        };
        self.finish(first)
    }

    fn attention(&mut self) -> Result<usize> {
        let q = self.pick(&FLOATS, 2)?;
        let (_, dtype, shape) = self.parts(q);
        let (keys, width, rank) = (self.size(), self.size(), shape.len());
        let mut batch = shape[..rank - 2].to_vec();
        if let Some(heads) = batch.last_mut()
            && let Some(count) = heads.fixed().filter(|count| count % 2 == 0)
        {
            *heads = self.choose(&[count, count / 2]).into();
        }
        let shapes = [
            [&batch[..], &[keys, shape[rank - 1]]].concat(),
            [&batch[..], &[keys, width]].concat(),
            [&shape[..rank - 1], &[keys]].concat(),
        ];
        if !shapes.iter().all(|shape| self.fits(shape)) {
            return self.rows();
        }
        let mut inputs = vec![q, self.like(dtype, &shapes[0])?, self.like(dtype, &shapes[1])?];
        let (causal, scale) = (self.chance(0.5), self.chance(0.5).then_some(0.2));
        let mut options = scale.map_or(Attention::new(), |scale| Attention::new().scale(scale));
        if self.chance(0.5) {
            inputs.push(self.within(DType::Bool, &shapes[2])?);
            options = options.mask(self.node(inputs[3]).value);
        }
        let (first, [q, k, v]) = (self.next(), [0, 1, 2].map(|i| self.node(inputs[i]).value));
        let value = self.f.attention(q, k, v, if causal { options.causal() } else { options })?;
        let twin = eager!(with_float, |_, all; q, k, v| {
            let mut call = tensor_ops::Attention::new(q, k, v);
            if let Some(scale) = scale {
                call = call.scale(scale);
            }
            if let Some(mask) = all.get(3) {
                call = call.mask(mask.view()?);
            }
            if causal { call.causal() } else { call }.run()?
        });
        self.add(value, &inputs, twin)?;
        self.finish(first)
    }
}
