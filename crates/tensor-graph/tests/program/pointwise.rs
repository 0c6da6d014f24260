//! Random elementwise ops.

use rand::RngExt;
use tensor_core::{AnyTensor, DType, Result, bf16, f16, match_dtype, with_element};
use tensor_graph::Operand;
use tensor_ops::Eval;

use super::Env;
use super::builder::{Builder, TYPES};

/// Adds one of the named ops, at random.
macro_rules! one_of {
    ($this:ident, $with:ident, $ids:tt; $($op:ident)+) => {{
        let chosen = $this.choose(&[$(stringify!($op)),+]);
        $(if chosen == stringify!($op) { one_of!(@add $this, $with, $ids, $op) } else)+ { unreachable!() }
    }};
    (@add $this:ident, $with:ident, [$x:ident], $op:ident) => {
        $this.add($this.f.$op($this.node($x).value)?, &[$x], eager!($with, |_, all; x| tensor_ops::$op(x)?))
    };
    (@add $this:ident, $with:ident, [$a:ident, $b:ident], $op:ident) => {{
        let value = $this.f.$op($this.rounded($a), $this.rounded($b))?;
        $this.add(value, &[$a, $b], eager!($with, |_, all; a, b| tensor_ops::$op(a, b)?))
    }};
}

impl Builder<'_> {
    /// The node as an operand that has its own type's digits, as the eager twin's tensor has.
    fn rounded(&self, id: usize) -> Operand {
        let node = self.node(id);
        if node.dtype.size() == 2 { node.value.into() } else { node.operand }
    }

    /// Arithmetic of halves with a scalar that is not rounded to their type.
    fn with_wide_scalar(&mut self, x: usize) -> Result<usize> {
        let (value, scalar) = (self.node(x).value, self.choose(&[0.1f64, -1.7, 257.0]));
        macro_rules! both {
            ($value:expr, |$x:ident| $twin:expr) => {
                self.add($value?, &[x], move |_, all| {
                    match_dtype!(all[0].dtype(), T => {
                        let $x = all[0].view::<T>()?;
                        Ok($twin.eval()?.into())
                    }; F16 f16, Bf16 bf16)
                })
            };
        }
        match self.rng.random_range(0..4) {
            0 => both!(self.f.add(value, scalar), |x| x + scalar),
            1 => both!(self.f.sub(scalar, value), |x| scalar - x),
            2 => both!(self.f.mul(value, scalar), |x| x * scalar),
            _ => both!(self.f.div(value, scalar), |x| x / scalar),
        }
    }

    pub fn cast(&mut self, x: usize, dtype: DType) -> Result<usize> {
        let value = self.f.cast(self.node(x).value, dtype)?;
        self.add(
            value,
            &[x],
            move |_, x| with_element!(dtype, T => Ok(x[0].convert::<T>()?.into())),
        )
    }

    pub fn plus(&mut self, a: usize, b: usize) -> Result<usize> {
        one_of!(self, with_element, [a, b]; add)
    }

    pub fn times(&mut self, a: usize, b: usize) -> Result<usize> {
        one_of!(self, with_element, [a, b]; mul)
    }

    pub fn activation(&mut self, x: usize) -> Result<usize> {
        one_of!(self, with_float, [x]; relu gelu gelu_tanh silu)
    }

    pub fn clamp(&mut self, x: usize, least: usize, most: usize) -> Result<usize> {
        let value =
            self.f.clamp(self.node(x).value, self.node(least).operand, self.node(most).operand)?;
        self.add(
            value,
            &[x, least, most],
            eager!(with_element, |_, all; x, a, b| tensor_ops::clamp(x, a, b)?),
        )
    }

    /// Its result has the shape of `x`.
    pub fn pointwise(&mut self, x: usize) -> Result<usize> {
        let (_, dtype, shape) = self.parts(x);
        // A scalar that another function made is a value here.
        let x = self.cast(x, dtype)?;
        let y = if self.chance(0.35) { self.scalar(dtype)? } else { self.within(dtype, &shape)? };
        let (a, b) = self.choose(&[(x, y), (x, y), (y, x), (y, x), (x, x)]);
        let (first, is_float) = (self.next(), dtype.is_float());
        match self.rng.random_range(0..24) {
            0 | 1 => {
                let dtype = self.choose(&TYPES);
                self.cast(x, dtype)
            }
            2 => one_of!(self, with_element, [a, b]; eq ne lt le gt ge),
            3 | 4 => {
                let condition = self.within(DType::Bool, &shape)?;
                let [left, right] = [a, b].map(|id| self.node(id).operand);
                let value = self.f.if_else(self.node(condition).value, left, right)?;
                let twin =
                    eager!(with_element, |_, all; a, b| tensor_ops::if_else(all[2].view()?, a, b)?);
                self.add(value, &[a, b, condition], twin)
            }
            5..12 if dtype == DType::Bool => one_of!(self, with_bool, [x]; not),
            _ if dtype == DType::Bool => one_of!(self, with_bool, [a, b]; and or),
            5 => {
                let most = self.scalar(dtype)?;
                self.clamp(x, y, most)
            }
            6 if is_float => one_of!(self, with_element, [a, b]; div),
            6 => {
                let [least, most] = [self.number(dtype, 1.0)?, self.number(dtype, 5.0)?];
                let y = self.cast(y, dtype)?;
                let divisor = if self.chance(0.3) { most } else { self.clamp(y, least, most)? };
                one_of!(self, with_element, [x, divisor]; div)
            }
            7 | 8 => one_of!(self, with_element, [x]; neg abs sign relu),
            9 if is_float => one_of!(self, with_float, [x]; floor ceil round),
            10..16 if is_float => {
                let id = match self.rng.random_range(0..10) {
                    0 => one_of!(self, with_float, [x]; sqrt rsqrt log exp)?,
                    1 if self.chance(0.3) => one_of!(self, with_float, [a, b]; pow)?,
                    1..5 => self.activation(x)?,
                    _ => one_of!(self, with_float, [x]; sin cos tanh erf sigmoid)?,
                };
                // The host may fold it, with other bits than the device's.
                if self.node(id).is_constant { self.witness(first) } else { Ok(id) }
            }
            16..19 if dtype.size() == 2 => self.with_wide_scalar(x),
            _ => one_of!(self, with_element, [a, b]; add add sub mul minimum maximum),
        }
    }

    /// Elementwise ops in a row, with diamonds and outputs along the way. Some outgrow one formula.
    pub fn chain(&mut self, x: usize) -> Result<usize> {
        let mut links = vec![x];
        for _ in 0..self.choose(&[2, 3, 5, 9, 9, 60]) {
            let (mut last, earlier) = (links[links.len() - 1], self.choose(&links));
            let dtype = self.node(last).dtype;
            if self.chance(0.3) && dtype != DType::Bool {
                let earlier = self.cast(earlier, dtype)?;
                last = one_of!(self, with_element, [last, earlier]; add sub maximum)?;
            }
            last = self.pointwise(last)?;
            if self.chance(0.1) {
                self.output(last)?;
            }
            links.push(last);
        }
        Ok(links[links.len() - 1])
    }
}
