//! One product, run on a device and checked against f64.

use std::fmt;

use tensor_blas::{Activation, Matmul, PackedWeights, Weights};
use tensor_core::op::Shape;
use tensor_core::{AsView, DType, Element, Result, Scratch, View, bf16, f16, with_float};

use crate::cases::elementwise::gelu_of;
use crate::compare::{Near, assert_near, traffic, working_epsilon};
use crate::placed::{Form, Placed, Placer, UNIT, UNWRITTEN, Values};

/// The types of the left and right operands.
#[derive(Clone, Copy, Debug)]
pub struct Pair(pub DType, pub DType);

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_by_{}", self.0, self.1)
    }
}

/// The shape of a bias or a residual, by its relation to the result's.
#[derive(Clone, Copy, Debug)]
pub enum Addend {
    Scalar,
    Row,
    Column,
    Whole,
}

#[derive(Clone, Debug)]
pub struct Product {
    pub shapes: [Vec<usize>; 2],
    /// Those of the two operands, the destination and the addends.
    pub forms: [Form; 4],
    pub values: [Values; 2],
    pub scale: f64,
    pub bias: Option<Addend>,
    pub activation: Option<Activation>,
    pub residual: Option<Addend>,
    pub accumulate: bool,
    pub packed: bool,
    pub planned: bool,
    pub tf32: bool,
    /// Every sum of these values is exact in f32.
    pub exact: bool,
}

#[derive(Debug)]
struct Operands {
    a: Placed,
    b: Placed,
    bias: Option<Placed>,
    residual: Option<Placed>,
}

impl Product {
    pub fn new(a: &[usize], b: &[usize]) -> Product {
        Product {
            shapes: [a.into(), b.into()],
            forms: [Form::Rows; 4],
            values: [UNIT; 2],
            scale: 1.0,
            bias: None,
            activation: None,
            residual: None,
            accumulate: false,
            packed: false,
            planned: false,
            tf32: false,
            exact: false,
        }
    }

    pub fn sized([m, k, n]: [usize; 3]) -> Product {
        Product::new(&[m, k], &[k, n])
    }

    /// The batch shape, and m, k and n. A vector is a matrix with one row or one column.
    fn sizes(&self) -> Result<(Vec<usize>, [usize; 3])> {
        let [a, b] = &self.shapes;
        let [(left, a), (right, b)] = [a, b].map(|x| x.split_at(x.len().saturating_sub(2)));
        let (m, n) = (if a.len() == 2 { a[0] } else { 1 }, b.get(1).copied().unwrap_or(1));
        Ok((Shape::broadcast(left, right)?.to_vec(), [m, b[0], n]))
    }

    /// The left operand has the placer's type, and the right one has `right`.
    #[track_caller]
    pub fn check(&self, placer: &mut Placer, right: DType) -> Result<()> {
        let (mut shape, [m, _, n]) = self.sizes()?;
        shape.extend((self.shapes[0].len() > 1).then_some(m));
        shape.extend((self.shapes[1].len() > 1).then_some(n));
        let left = placer.dtype;
        let mut addend = |kind: Option<Addend>| {
            let (leading, last) = shape.split_at(shape.len().saturating_sub(1));
            let shape = match kind? {
                Addend::Scalar => vec![],
                Addend::Row => last.into(),
                Addend::Column => [leading, &[1][..last.len()]].concat(),
                Addend::Whole => shape.clone(),
            };
            Some(placer.operand(left, &shape, self.forms[3], &UNIT))
        };
        let operands = Operands {
            bias: addend(self.bias).transpose()?,
            residual: addend(self.residual).transpose()?,
            a: placer.operand(left, &self.shapes[0], self.forms[0], &self.values[0])?,
            b: placer.operand(right, &self.shapes[1], self.forms[1], &self.values[1])?,
        };
        let first = if self.accumulate { UNIT } else { UNWRITTEN };
        let mut c = placer.destination(&shape, self.forms[2], first)?;
        let case = &format!("{self:?} of {operands:?} to {c:?}");

        let before = traffic(&placer.device);
        let outcome = match right {
            _ if right == left => {
                with_float!(left, T => self.pack_and_run::<T, T>(&operands, &mut c))
            }
            DType::F16 => self.pack_and_run::<f32, f16>(&operands, &mut c),
            _ => self.pack_and_run::<f32, bf16>(&operands, &mut c),
        };
        outcome.expect(case);
        assert_eq!(traffic(&placer.device), before, "{case}: transfers");
        assert_near(left, &c.result(case)?, &self.reference(left, &operands, &c)?, case);
        // The next product then gets fresh scratch of exactly its size.
        placer.device.trim();
        Ok(())
    }

    fn pack_and_run<A: Element, B: Element>(&self, x: &Operands, c: &mut Placed) -> Result<()> {
        match self.packed {
            true => self.run::<A>(x, &PackedWeights::new(x.b.view::<B>())?, c),
            false => self.run::<A>(x, x.b.view::<B>(), c),
        }
    }

    fn run<A: Element>(&self, x: &Operands, b: impl Weights + Copy, c: &mut Placed) -> Result<()> {
        let (a, to) = (x.a.view::<A>(), c.view_mut());
        let product = Matmul::new(a, b).scale(self.scale).tf32(self.tf32);
        let product = x.add_to(self.activation.into_iter().fold(product, Matmul::activation));
        if !self.planned {
            return if self.accumulate {
                product.accumulate_into(to)
            } else {
                product.run_into(to)
            };
        }
        let (plan, device) = (product.plan()?, a.device());
        let mut scratch = Scratch::new(device, plan.scratch_bytes())?;
        let before = device.stats().allocations;
        if self.accumulate {
            x.add_to(plan.bind(a, b)).scratch(&mut scratch).accumulate_into(to)?;
        } else if x.bias.is_some() || x.residual.is_some() {
            x.add_to(plan.bind(a, b)).scratch(&mut scratch).run_into(to)?;
        } else {
            plan.run(a, b, to, &mut scratch)?;
        }
        assert_eq!(device.stats().allocations, before, "{self:?}: a planned run allocated");
        Ok(())
    }

    fn reference(&self, dtype: DType, x: &Operands, c: &Placed) -> Result<Vec<Near>> {
        let (batch, [m, k, n]) = self.sizes()?;
        let matrices = |x: &Placed, matrix: [usize; 2]| {
            let own = [&x.shape[..x.shape.len().saturating_sub(2)], &matrix].concat();
            View::from_slice(own, &x.values)?.broadcast_to([&batch[..], &matrix].concat())?.to_vec()
        };
        let (a, b) = (matrices(&x.a, [m, k])?, matrices(&x.b, [k, n])?);
        let spread = |addend: Option<&Placed>| {
            addend.map_or_else(|| Ok(vec![0.0; c.values.len()]), |x| x.spread(&c.shape))
        };
        let (bias, residual) = (spread(x.bias.as_ref())?, spread(x.residual.as_ref())?);
        let old = spread(self.accumulate.then_some(c))?;

        let epsilon = working_epsilon(dtype);
        // TF32 may cut each factor to 11 bits.
        let cut = if self.tf32 && dtype == DType::F32 { 2f64.powi(-9) } else { 0.0 };
        let summing = cut + epsilon * (4.0 + (k as f64).sqrt() / 2.0);
        let element = |i: usize| {
            let (row, column) = (i / n * k, i / (m * n) * k * n + i % n);
            let terms = (0..k).map(|j| a[row + j] * b[column + j * n]);
            let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), t| (sum + t, size + t.abs()));
            let inner = self.scale * sum + bias[i];
            let outer = self.activation.map_or(inner, |function| apply(function, inner));
            let size = if inner.is_finite() { (self.scale * size).abs() } else { 0.0 };
            let addends = bias[i].abs() + residual[i].abs() + old[i].abs();
            let slack = if self.exact { 0.0 } else { summing * size + 6.0 * epsilon * addends };
            Near { value: outer + residual[i] + old[i], slack }
        };
        Ok((0..c.values.len()).map(element).collect())
    }
}

impl Operands {
    fn add_to<'a, A: AsView, B: Weights>(&'a self, product: Matmul<'a, A, B>) -> Matmul<'a, A, B> {
        let with_bias = self.bias.iter().map(Placed::view).fold(product, Matmul::bias);
        self.residual.iter().map(Placed::view).fold(with_bias, Matmul::residual)
    }
}

fn apply(function: Activation, x: f64) -> f64 {
    let gated = |gate: f64| if x == f64::NEG_INFINITY { 0.0 } else { x / (1.0 + (-gate).exp()) };
    match function {
        Activation::Relu => {
            if x < 0.0 {
                0.0
            } else {
                x
            }
        }
        Activation::Gelu => gelu_of(x),
        Activation::GeluTanh => {
            gated((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x))
        }
        Activation::Silu => gated(x),
        other => panic!("{other:?} has no reference"),
    }
}
