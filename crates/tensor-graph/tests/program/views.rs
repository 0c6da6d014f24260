//! Random ops that rearrange elements.

use rand::RngExt;
use rand::seq::SliceRandom;
use tensor_core::{AnyTensor, DType, Result, Tensor};
use tensor_graph::{Dim, Value};

use super::builder::{Builder, always};
use super::{Env, symbols};

impl Builder<'_> {
    pub fn transpose(&mut self, x: usize) -> Result<usize> {
        self.add(
            self.f.t(self.node(x).value)?,
            &[x],
            eager!(with_element, |_, all; x| x.t().to_tensor()?),
        )
    }

    pub fn flip(&mut self, x: usize, axis: usize) -> Result<usize> {
        let value = self.f.flip(self.node(x).value, axis)?;
        self.add(value, &[x], eager!(with_element, |_, all; x| x.flip(axis)?.to_tensor()?))
    }

    pub fn permute(&mut self, x: usize, axes: Vec<usize>) -> Result<usize> {
        let value = self.f.permute(self.node(x).value, &axes)?;
        self.add(value, &[x], eager!(with_element, |_, all; x| x.permute(&axes)?.to_tensor()?))
    }

    pub fn slice(&mut self, x: usize, axis: usize, start: Dim, end: Dim) -> Result<usize> {
        let value = self.f.slice(self.node(x).value, axis, start, end)?;
        let twin = eager!(with_element, |env, all; x| x.slice(axis, env.size(start)..env.size(end))?.to_tensor()?);
        self.add(value, &[x], twin)
    }

    /// `value` has the elements of `x` in their order, and should have `shape`.
    fn reshaped(&mut self, value: Value, x: usize, shape: Vec<Dim>) -> Result<usize> {
        self.add(
            value,
            &[x],
            eager!(with_element, |env, all; x| x.reshape(env.shape(&shape))?.to_tensor()?),
        )
    }

    /// Two neighbouring axes as one.
    pub fn merge(&mut self, x: usize, axis: usize) -> Result<usize> {
        let (value, _, mut shape) = self.parts(x);
        shape[axis] = shape.remove(axis) * shape[axis];
        self.reshaped(self.f.reshape(value, &shape[..])?, x, shape)
    }

    /// A start and an end that lie within `size`, whatever the symbols are.
    fn range(&mut self, size: Dim) -> (Dim, Dim) {
        let [a, b] = symbols();
        let ends = [0.into(), 1.into(), 2.into(), a, b, b + 1, b + 2, size - 1, size - b, size];
        loop {
            let (start, end) = (self.choose(&ends), self.choose(&ends));
            let is_valid = always(start, 0) && always(end - start, 0) && always(size - end, 0);
            if is_valid && (start != end || self.chance(0.03)) {
                return (start, end);
            }
        }
    }

    pub fn view(&mut self, x: usize) -> Result<usize> {
        let (value, _, mut shape) = self.parts(x);
        let (rank, kind) = (shape.len(), self.rng.random_range(0..14));
        let axis = self.rng.random_range(0..rank.max(1));
        match (kind, shape.get(axis).copied()) {
            (0, _) => self.reshaped(self.f.copy(value)?, x, shape),
            (1, _) => self.transpose(x),
            (2 | 3, _) => {
                let mut axes = Vec::from_iter(0..rank);
                axes.shuffle(&mut self.rng);
                let x = self.permute(x, axes)?;
                if axis + 1 < rank && self.chance(0.6) { self.merge(x, axis) } else { Ok(x) }
            }
            (4, _) if axis + 1 < rank => self.merge(x, axis),
            (5, _) => {
                if let Some(size) =
                    shape.get(axis).and_then(|size| size.fixed()).filter(|n| n % 2 == 0)
                {
                    shape.splice(axis..=axis, [(size / 2).into(), 2.into()]);
                } else {
                    shape.shuffle(&mut self.rng);
                }
                self.reshaped(self.f.reshape(value, &shape[..])?, x, shape)
            }
            (6, Some(_)) => self.flip(x, axis),
            (7 | 8, Some(size)) => {
                let (start, end) = self.range(size);
                self.slice(x, axis, start, end)
            }
            (9, Some(size)) if size.fixed().is_some() => {
                let range = self.rng.random_range(0..=size.bound().min(1))..size.bound();
                let step = self.choose(&[-3, -2, -1, 1, 2, 3]);
                let value = match (range.start, range.end) {
                    (0, end @ 1..) => self.f.slice_step(value, axis, ..=end - 1, step)?,
                    (start, end) if self.f.shape(value)?[axis].fixed() == Some(end) => {
                        self.f.slice_step(value, axis, start.., step)?
                    }
                    _ => self.f.slice_step(value, axis, range.clone(), step)?,
                };
                let twin = eager!(with_element, |_, all; x| x.slice_step(axis, range.clone(), step)?.to_tensor()?);
                self.add(value, &[x], twin)
            }
            (10, Some(size)) if always(size, 1) => {
                let ends = [0.into(), size - 1, symbols()[1]];
                let index = self.choose(&ends[..2 + usize::from(always(size - ends[2], 1))]);
                let twin = eager!(with_element, |env, all; x| x.select(axis, env.size(index))?.to_tensor()?);
                self.add(self.f.select(value, axis, index)?, &[x], twin)
            }
            (9..12, Some(size)) if size == 1.into() => {
                shape.remove(axis);
                self.reshaped(self.f.squeeze(value, axis)?, x, shape)
            }
            (11, _) => {
                shape.insert(axis, 1.into());
                self.reshaped(self.f.unsqueeze(value, axis)?, x, shape)
            }
            _ => {
                match shape.iter().position(|&size| size == 1.into()) {
                    Some(axis) => shape[axis] = self.size(),
                    None => shape.insert(0, self.size()),
                }
                if !self.fits(&shape) {
                    return Ok(x);
                }
                let value = self.f.broadcast_to(value, &shape[..])?;
                let twin = eager!(with_element, |env, all; x| x.broadcast_to(env.shape(&shape))?.to_tensor()?);
                self.add(value, &[x], twin)
            }
        }
    }

    pub fn concat(&mut self, x: usize) -> Result<usize> {
        let (_, dtype, mut shape) = self.parts(x);
        if shape.is_empty() {
            return self.view(x);
        }
        let (axis, mut parts) = (self.rng.random_range(0..shape.len()), vec![x]);
        for _ in 0..self.choose(&[0, 1, 1, 2, 2, 3, 18]) {
            shape[axis] = if self.chance(0.5) { shape[axis] } else { self.size() };
            if self.fits(&shape) {
                parts.push(self.like(dtype, &shape)?);
            }
        }
        let value =
            self.f.concat(&Vec::from_iter(parts.iter().map(|&id| self.node(id).value)), axis)?;
        let twin = eager!(with_element, |_, all; _first| {
            tensor_ops::concat(&all.iter().map(|x| x.view::<T>()).collect::<Result<Vec<_>>>()?, axis)?
        });
        self.add(value, &parts, twin)
    }

    /// Indices that are within an axis of `size`, whatever the symbols are.
    pub fn indices(&mut self, size: Dim) -> Result<usize> {
        let dtype = self.choose(&[DType::I64, DType::I32, DType::U32]);
        if self.chance(0.6) && always(size, 2) {
            let shape = [self.choose(&[3.into(), symbols()[1]]), 2.into()];
            let rank = self.rng.random_range(0..=2);
            let x = self.like(dtype, &shape[..rank])?;
            let least = self.number(dtype, if dtype == DType::U32 { 0.0 } else { -2.0 })?;
            let most = self.number(dtype, 1.0)?;
            return self.clamp(x, least, most);
        }
        let (start, end) = self.range(size);
        let id = self.add(self.f.positions(start, end - start)?, &[], move |env, _| {
            let all = env.size(start) as i64..env.size(end) as i64;
            Ok(Tensor::from_iter(&env.device, [env.size(end - start)], all)?.into())
        })?;
        self.cast(id, dtype)
    }

    /// `x` with a part changed.
    pub fn edit(&mut self, x: usize) -> Result<usize> {
        let (value, dtype, mut shape) = self.parts(x);
        if shape.is_empty() {
            return self.view(x);
        }
        let axis = self.rng.random_range(0..shape.len());
        if self.chance(0.25) && dtype != DType::Bool {
            let indices = self.indices(shape[axis])?;
            shape.splice(axis..=axis, self.node(indices).shape.clone());
            let updates = self.like(dtype, &shape)?;
            let value = self.f.scatter_add(
                value,
                axis,
                self.node(indices).value,
                self.node(updates).value,
            )?;
            let twin = eager!(with_element, |_, all; x, updates| {
                tensor_ops::scatter_add(x, axis, all[2].convert::<i64>()?, updates)?
            });
            return self.add(value, &[x, updates, indices], twin);
        }
        let (start, end) = self.range(shape[axis]);
        shape[axis] = end - start;
        let part = match self.chance(0.2) {
            true => self.slice(x, axis, 0.into(), end - start)?,
            false => self.like(dtype, &shape)?,
        };
        let value = self.f.write_slice(value, axis, start, self.node(part).value)?;
        let twin = eager!(with_element, |env, all; x, part| {
            let mut whole = x.to_tensor()?;
            part.copy_into(whole.view_mut().slice(axis, env.size(start)..env.size(end))?)?;
            whole
        });
        self.add(value, &[x, part], twin)
    }
}
