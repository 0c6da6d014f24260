//! Growing one random function: its operands, its states and its outputs.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tensor_core::DType::{self, *};
use tensor_core::{AnyTensor, Device, Element, Result, Tensor, with_element};
use tensor_graph::{Dim, Function, Operand, Value};

use super::{BOUNDS, Env, Node, Rng, Roots, Source, Twins, evaluate, random_tensor, symbols};

pub const FLOATS: [DType; 6] = [F32, F32, F32, F64, F16, Bf16];
pub const TYPES: [DType; 11] = [F32, F32, F32, F64, F16, Bf16, I32, I64, U8, U32, Bool];

/// Whether the size is at least `least`, whatever the symbols are.
pub fn always(size: Dim, least: i64) -> bool {
    (0..=BOUNDS[0]).all(|a| (0..=BOUNDS[1]).all(|b| evaluate(size, [a, b]) >= least))
}

/// Nodes are known by their places in `twin`.
pub struct Builder<'a> {
    pub f: Function<'a>,
    pub rng: Rng,
    twin: &'a mut Twins,
    /// The nodes that an op may take.
    pool: Vec<usize>,
    roots: Roots,
    home: &'a Device,
    large: bool,
}

impl<'a> Builder<'a> {
    pub fn fill(
        f: Function<'a>,
        twin: &'a mut Twins,
        seed: u64,
        home: &'a Device,
        large: bool,
    ) -> Result<Roots> {
        let (rng, roots) = (Rng::seed_from_u64(seed), Roots::default());
        let mut this = Builder { f, rng, twin, pool: Vec::new(), roots, home, large };
        let earlier = Vec::from_iter((0..this.next()).filter(|&id| !this.node(id).is_private));
        for _ in 0..earlier.len().min(4) {
            let id = this.choose(&earlier);
            this.offer(id);
        }
        if this.next() == 0 {
            let dtype = this.choose(&TYPES);
            for (dtype, shape) in [(dtype, [6, 4]), (dtype, [6, 4]), (dtype, [6, 4]), (F32, [5, 5])]
            {
                let state = this.state(dtype, &shape)?;
                this.offer(state);
            }
        }
        for _ in 0..this.rng.random_range(1..if large { 12 } else { 30 }) {
            let (rng, pool) = (this.rng.clone(), this.pool.clone());
            let mut id = this.step()?;
            if this.chance(0.15) {
                // The same choices again make a common subexpression.
                (this.rng, this.pool) = (rng, pool);
                let first = std::mem::replace(&mut id, this.step()?);
                this.offer(first);
                this.output(first)?;
            }
            this.offer(id);
            if this.chance(0.25) {
                this.output(id)?;
            }
        }
        for _ in 0..3 {
            let id = this.pick(&TYPES, 0)?;
            this.output(id)?;
        }
        let first = this.next();
        this.roots.traps = this.traps()?;
        this.twin.nodes[first..].iter_mut().for_each(|node| node.is_private = true);
        Ok(this.roots)
    }

    fn step(&mut self) -> Result<usize> {
        let x = self.pick(&TYPES, 0)?;
        match self.rng.random_range(0..20) {
            0..4 => self.pointwise(x),
            4..6 => self.chain(x),
            6..10 => self.view(x),
            10 => self.concat(x),
            11 => self.edit(x),
            12..14 => self.product(),
            14..17 => self.layer(x),
            _ => self.assignment(),
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    pub fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.rng).unwrap()
    }

    pub fn next(&self) -> usize {
        self.twin.nodes.len()
    }

    pub(super) fn node(&self, id: usize) -> &Node {
        &self.twin.nodes[id]
    }

    pub fn parts(&self, id: usize) -> (Value, DType, Vec<Dim>) {
        let node = self.node(id);
        (node.value, node.dtype, node.shape.clone())
    }

    pub fn size(&mut self) -> Dim {
        let [a, b] = symbols();
        match self.rng.random_range(0..40) {
            0..22 if self.large => self.choose(&[131usize, 260]).into(),
            0..22 => self.choose(&[1usize, 2, 2, 3, 4, 4, 6, 17]).into(),
            22 => 0.into(),
            _ => self.choose(&[a, a, a, b, b, a + b, a * b, a + 1, b * 2, a - a * 2 + 6]),
        }
    }

    pub fn fits(&self, shape: &[Dim]) -> bool {
        let elements: usize = shape.iter().map(|size| size.bound().max(1)).product();
        shape.len() <= 5 && elements <= if self.large { 150_000 } else { 1500 }
    }

    /// At least `rank` axes.
    pub fn shape(&mut self, rank: usize) -> Vec<Dim> {
        loop {
            let rank = rank.max(self.choose(&[0, 1, 2, 2, 2, 3, 3, 4]));
            let shape = Vec::from_iter((0..rank).map(|_| self.size()));
            if self.fits(&shape) {
                return shape;
            }
        }
    }

    fn push(&mut self, value: Value, inputs: &[usize], source: Source) -> Result<usize> {
        let is_private = inputs.iter().any(|&id| self.node(id).is_private);
        let is_constant = inputs.iter().all(|&id| self.node(id).is_constant);
        self.twin.nodes.push(Node {
            value,
            operand: value.into(),
            dtype: self.f.dtype(value)?,
            shape: self.f.shape(value)?,
            inputs: inputs.into(),
            function: self.twin.functions.len(),
            is_constant: is_constant && !matches!(source, Source::Placeholder | Source::State),
            is_private: is_private || matches!(source, Source::Witness(_)),
            source,
        });
        Ok(self.next() - 1)
    }

    pub(super) fn add(
        &mut self,
        value: Value,
        inputs: &[usize],
        twin: impl Fn(&Env, &[&AnyTensor]) -> Result<AnyTensor> + 'static,
    ) -> Result<usize> {
        self.push(value, inputs, Source::Eager(Box::new(twin)))
    }

    /// Ends a run of nodes, from `first` on, whose bits are not promised.
    pub fn witness(&mut self, first: usize) -> Result<usize> {
        let last = self.next() - 1;
        self.twin.nodes[first..].iter_mut().for_each(|node| node.is_private = true);
        let id = self.push(self.node(last).value, &[last], Source::Witness(first))?;
        // A real copy, so that the value itself can still be overwritten.
        let (f, value) = (&self.f, self.node(id).value);
        f.output(&id.to_string(), f.squeeze(f.concat(&[f.unsqueeze(value, 0)?], 0)?, 0)?)?;
        Ok(id)
    }

    pub fn offer(&mut self, id: usize) {
        if self.fits(&self.node(id).shape) {
            self.pool.push(id);
        }
    }

    pub fn output(&mut self, id: usize) -> Result<()> {
        self.roots.outputs.push(id);
        self.f.output(&id.to_string(), self.node(id).value)
    }

    /// Mostly a recent node, of one of these types and at least this rank.
    pub fn pick(&mut self, dtypes: &[DType], rank: usize) -> Result<usize> {
        let suits = |id: &usize| {
            dtypes.contains(&self.node(*id).dtype) && self.node(*id).shape.len() >= rank
        };
        let found = Vec::from_iter(self.pool.iter().copied().filter(suits));
        if found.is_empty() || self.chance(0.15) {
            let (dtype, shape) = (self.choose(dtypes), self.shape(rank));
            return self.leaf(dtype, &shape);
        }
        let recent = self.choose(&[1, 3, found.len()]).min(found.len());
        Ok(self.choose(&found[found.len() - recent..]))
    }

    /// An old node or a new one, of exactly this type.
    pub fn like(&mut self, dtype: DType, shape: &[Dim]) -> Result<usize> {
        let found =
            Vec::from_iter(self.pool.iter().copied().filter(|&id| self.node(id).shape == shape));
        if found.is_empty() || self.chance(0.25) {
            return self.leaf(dtype, shape);
        }
        let id = self.choose(&found);
        self.cast(id, dtype)
    }

    /// A node that broadcasts to `shape`.
    pub fn within(&mut self, dtype: DType, shape: &[Dim]) -> Result<usize> {
        if self.chance(0.6) {
            return self.like(dtype, shape);
        }
        let rest = &shape[self.rng.random_range(0..=shape.len())..];
        let shape = Vec::from_iter(rest.iter().map(|&size| self.choose(&[size, size, 1.into()])));
        self.like(dtype, &shape)
    }

    /// A number or a size, which the next op takes as a scalar.
    pub fn scalar(&mut self, dtype: DType) -> Result<usize> {
        let size = self.size();
        if self.chance(0.15) && size.bound() < if dtype == Bool { 2 } else { 128 } {
            let value = self.f.full((), dtype, size)?;
            let id =
                self.add(value, &[], move |env, _| number(env, dtype, env.size(size) as f64))?;
            self.twin.nodes[id].operand = size.into();
            return Ok(id);
        }
        let x = match dtype {
            Bool => self.choose(&[0.0, 1.0]),
            _ if dtype.is_float() => self.choose(&[0.0, -0.0, 1.0, 0.1, -0.5, 0.3, 2.0, -1.7]),
            _ => self.choose(&[0.0, 1.0, 2.0, 7.0]),
        };
        self.number(dtype, x)
    }

    pub fn number(&mut self, dtype: DType, x: f64) -> Result<usize> {
        let id = self.add(self.f.full((), dtype, x)?, &[], move |env, _| number(env, dtype, x))?;
        self.twin.nodes[id].operand = Operand::from(x);
        Ok(id)
    }

    fn state(&mut self, dtype: DType, shape: &[usize]) -> Result<usize> {
        let name = format!("s{}", self.next());
        let value = with_element!(dtype, T => self.f.state::<T>(&name, shape)?);
        self.push(value, &[], Source::State)
    }

    pub fn placeholder(&mut self, dtype: DType, shape: &[Dim]) -> Result<usize> {
        let name = format!("x{}", self.next());
        let value = with_element!(dtype, T => self.f.placeholder::<T>(&name, shape)?);
        self.push(value, &[], Source::Placeholder)
    }

    /// A placeholder, a constant or a view of one.
    pub fn leaf(&mut self, dtype: DType, shape: &[Dim]) -> Result<usize> {
        let id = match self.rng.random_range(0..10) {
            0..4 => self.placeholder(dtype, shape)?,
            4 | 5 if shape.len() > 1 => {
                let mut turned = shape.to_vec();
                turned[shape.len() - 2..].reverse();
                let x = self.leaf(dtype, &turned)?;
                self.transpose(x)?
            }
            6 if self.chance(0.5) => {
                let x = self.scalar(dtype)?;
                let (value, shape) =
                    (self.f.full(shape, dtype, self.node(x).operand)?, shape.to_vec());
                let twin = eager!(with_element, |env, all; x| x.broadcast_to(env.shape(&shape))?.to_tensor()?);
                self.add(value, &[x], twin)?
            }
            _ => self.constant(dtype, shape)?,
        };
        self.offer(id);
        Ok(id)
    }

    /// The shape is cut out of a larger one if it has symbols, and sometimes if not.
    pub fn constant(&mut self, dtype: DType, shape: &[Dim]) -> Result<usize> {
        let margin = usize::from(self.chance(0.2));
        let whole = Vec::from_iter(shape.iter().map(|size| size.bound() + margin));
        let tensor = random_tensor(&mut self.rng, self.home, dtype, &whole)?;
        let value = self.f.constant(&format!("x{}", self.next()), tensor.try_clone()?)?;
        let mut id = self.add(value, &[], move |env, _| tensor.to_device(&env.device))?;
        for (axis, &size) in shape.iter().enumerate().filter(|x| *x.1 != whole[x.0].into()) {
            id = self.slice(id, axis, margin.into(), size + margin)?;
        }
        Ok(id)
    }

    fn assignment(&mut self) -> Result<usize> {
        let state = self.rng.random_range(0..4);
        let (_, dtype, shape) = self.parts(state);
        let other = if state == 3 { 3 } else { (state + self.rng.random_range(1..3)) % 3 };
        let mut next = match self.rng.random_range(0..8) {
            0 => other,
            1 if state == 3 => self.transpose(state)?,
            1 => self.flip(state, 0)?,
            2 | 3 => self.like(dtype, &shape)?,
            4 => {
                let x = self.chain(state)?;
                self.cast(x, dtype)?
            }
            5 => self.edit(other)?,
            _ => self.edit(state)?,
        };
        if next == other {
            self.assign(other, state)?;
        }
        for _ in 0..self.choose(&[0, 0, 1, 3]) {
            match self.rng.random_range(0..6) {
                0 => self.assign(other, next)?,
                1 => self.offer(next),
                _ => {}
            }
            next = self.edit(next)?;
        }
        if self.chance(0.15) {
            self.assign(other, next)?;
        }
        self.assign(state, next)?;
        self.offer(state);
        Ok(next)
    }

    fn assign(&mut self, state: usize, next: usize) -> Result<()> {
        self.roots.assignments.insert(state, next);
        self.f.assign(self.node(state).value, self.node(next).value)
    }
}

fn number(env: &Env, dtype: DType, x: f64) -> Result<AnyTensor> {
    with_element!(dtype, T => Ok(Tensor::from_slice(&env.device, [0; 0], &[x.cast::<T>()])?.into()))
}
