//! One product, run on a device and checked against f64.

use std::fmt;

use rand::RngExt;
use tensor_blas::Activation::{Gelu, GeluTanh, HardSwish, Relu, Relu6, Silu};
use tensor_blas::{Activation, Matmul, PackedWeights, Weights};
use tensor_core::DType::{Bf16, F16, F32, F64};
use tensor_core::op::Shape;
use tensor_core::{
    AsView, Cpu, DType, Device, Element, Float, Isa, Result, Scratch, View, bf16, f16, with_float,
};

use crate::cases::functions::gelu_of;
use crate::compare::{Near, assert_near, assert_same, traffic, working_epsilon};
use crate::placed::{Form, Placed, Placer, UNIT, UNWRITTEN, Values};

/// The types of the left and right operands.
#[derive(Clone, Copy, Debug)]
pub struct Pair(pub DType, pub DType);

pub const PAIRS: [Pair; 6] = [
    Pair(F32, F32),
    Pair(F64, F64),
    Pair(F16, F16),
    Pair(Bf16, Bf16),
    Pair(F32, F16),
    Pair(F32, Bf16),
];
pub const ACTIVATIONS: [Option<Activation>; 7] =
    [None, Some(Relu), Some(Gelu), Some(GeluTanh), Some(Silu), Some(Relu6), Some(HardSwish)];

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
    /// The operands' values are multiplied by these powers of two.
    pub powers: [i32; 2],
    /// Whether each operand may have a NaN, an infinity of each sign and a zero, anywhere.
    pub poisoned: bool,
    pub scale: f64,
    pub bias: Option<Addend>,
    pub activation: Option<Activation>,
    pub residual: Option<Addend>,
    pub accumulate: bool,
    pub packed: bool,
    /// The instruction set that packs the weights, if the device does not pack its own.
    pub packer: Option<Isa>,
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
            powers: [0; 2],
            poisoned: false,
            scale: 1.0,
            bias: None,
            activation: None,
            residual: None,
            accumulate: false,
            packed: false,
            packer: None,
            planned: false,
            tf32: false,
            exact: false,
        }
    }

    pub fn sized([m, k, n]: [usize; 3]) -> Product {
        Product::new(&[m, k], &[k, n])
    }

    /// Packs `b` with this instruction set, if it is a matrix.
    pub fn packed_for(self, isa: Isa) -> Product {
        Product { packed: self.shapes[1].len() == 2, packer: Some(isa), ..self }
    }

    /// Multiplies the operands by these powers of two, and divides the scale by both.
    pub fn shifted(self, powers: [i32; 2]) -> Product {
        Product { powers, scale: self.scale * 2f64.powi(-powers[0] - powers[1]), ..self }
    }

    /// The batch shape, and m, k and n. A vector is a matrix with one row or one column.
    fn sizes(&self) -> Result<(Vec<usize>, [usize; 3])> {
        let [a, b] = &self.shapes;
        let [(left, a), (right, b)] = [a, b].map(|x| x.split_at(x.len().saturating_sub(2)));
        let (m, n) = (if a.len() == 2 { a[0] } else { 1 }, b.get(1).copied().unwrap_or(1));
        Ok((Shape::broadcast(left, right)?.to_vec(), [m, b[0], n]))
    }

    /// Places the left operand if `side` is 0, and the right one if it is 1.
    fn operand(&self, placer: &mut Placer, side: usize, dtype: DType) -> Result<Placed> {
        let (len, factor) =
            (self.shapes[side].iter().product::<usize>(), 2f64.powi(self.powers[side]));
        let poisons = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0].into_iter();
        // Half of the places are past the end, and so are never used.
        let poisons =
            poisons.filter(|_| self.poisoned).map(|x| (placer.rng.random_range(0..=2 * len), x));
        let poisons = Vec::from_iter(poisons);
        placer.operand(dtype, &self.shapes[side], self.forms[side], &|rng, i| {
            let poison = poisons.iter().find(|(place, _)| *place == i);
            poison.map_or_else(|| self.values[side](rng, i) * factor, |&(_, poison)| poison)
        })
    }

    /// The left operand has the placer's type, and the right one has `right`. `other` is a device in the
    /// same memory, which must give the same bits with a plan if the product has none, and the reverse.
    #[track_caller]
    pub fn check(&self, placer: &mut Placer, right: DType, other: Option<&Device>) -> Result<()> {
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
            a: self.operand(placer, 0, left)?,
            b: self.operand(placer, 1, right)?,
        };
        let (first, rng) = (if self.accumulate { UNIT } else { UNWRITTEN }, placer.rng.clone());
        let mut c = placer.destination(&shape, self.forms[2], first)?;
        let case = &format!("{self:?} of {operands:?} to {c:?}");
        self.run_on(&placer.device, &operands, &mut c, case);
        assert_near(left, &c.result(case)?, &self.reference(&placer.device, &operands, &c)?, case);
        if let Some(other) = other {
            placer.rng = rng;
            let mut again = placer.destination(&shape, self.forms[2], first)?;
            Product { planned: !self.planned, ..self.clone() }
                .run_on(other, &operands, &mut again, case);
            assert_same(&again.result_bits(case)?, &c.spread_bits(&shape)?, case);
        }
        Ok(())
    }

    #[track_caller]
    fn run_on(&self, device: &Device, x: &Operands, c: &mut Placed, case: &str) {
        let before = traffic(device);
        let outcome = match (x.a.dtype(), x.b.dtype()) {
            (F32, F16) => self.pack_and_run::<f32, f16>(device, x, c),
            (F32, Bf16) => self.pack_and_run::<f32, bf16>(device, x, c),
            (both, _) => with_float!(both, T => self.pack_and_run::<T, T>(device, x, c)),
        };
        outcome.expect(case);
        assert_eq!(traffic(device), before, "{case}: transfers");
        // The next product then gets fresh scratch of exactly its size.
        device.trim();
    }

    fn pack_and_run<A: Float, B: Element>(
        &self,
        device: &Device,
        x: &Operands,
        c: &mut Placed,
    ) -> Result<()> {
        if !self.packed {
            return self.run::<A>(device, x, x.b.view::<B>(), c);
        }
        let packer =
            self.packer.map(|isa| Cpu::builder().threads(1).max_isa(isa).build()).transpose()?;
        let packed = PackedWeights::new(x.b.view::<B>().on(packer.as_ref().unwrap_or(device))?)?;
        self.run::<A>(device, x, &packed, c)
    }

    fn run<A: Float>(
        &self,
        device: &Device,
        x: &Operands,
        b: impl Weights + Copy,
        c: &mut Placed,
    ) -> Result<()> {
        let (a, to) = (x.a.view::<A>(), c.view_mut());
        let product = Matmul::new(a, b).scale(self.scale).tf32(self.tf32).device(device);
        let product = x.add_to(self.activation.into_iter().fold(product, Matmul::activation));
        if !self.planned {
            return if self.accumulate {
                product.accumulate_into(to)
            } else {
                product.run_into(to)
            };
        }
        let plan = product.plan()?;
        assert_eq!(plan.shape(), to.shape(), "{self:?}: the plan's shape");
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

    fn reference(&self, device: &Device, x: &Operands, c: &Placed) -> Result<Vec<Near>> {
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

        let (dtype, epsilon) = (c.dtype(), working_epsilon(c.dtype()));
        // TF32 may cut each factor to 11 bits.
        let cut = if self.tf32 && dtype == F32 { 2f64.powi(-9) } else { 0.0 };
        // A CPU sums in short blocks, so its error grows more slowly than a GPU's may.
        let growth = if device.as_cpu().is_some() { 0.25 } else { 0.5 };
        let summing = cut + epsilon * (4.0 + (k as f64).sqrt() * growth);
        // A term that is denormal in f32 has lost its low bits before it is scaled.
        let least = if self.powers == [0; 2] { 0.0 } else { f64::from(f32::from_bits(1)) };
        let underflow = k as f64 * least * self.scale.abs();
        // Each element's sum, and the sum of its terms' magnitudes.
        let mut sums = vec![[0.0; 2]; c.values.len()];
        for (row, sums) in sums.chunks_mut(n.max(1)).enumerate() {
            for (x, b) in a[row * k..][..k].iter().zip(b[row / m * k * n..].chunks(n)) {
                for ([sum, size], y) in sums.iter_mut().zip(b) {
                    (*sum, *size) = (*sum + x * y, *size + (x * y).abs());
                }
            }
        }
        let element = |(i, [sum, size]): (usize, [f64; 2])| {
            let inner = self.scale * sum + bias[i];
            let outer = self.activation.map_or(inner, |function| apply(function, inner));
            let size = if inner.is_finite() { (self.scale * size).abs() } else { 0.0 };
            let addends = bias[i].abs() + residual[i].abs() + old[i].abs();
            let slack =
                if self.exact { 0.0 } else { summing * size + underflow + 6.0 * epsilon * addends };
            Near { value: outer + residual[i] + old[i], slack }
        };
        Ok(sums.into_iter().enumerate().map(element).collect())
    }
}

impl Operands {
    fn add_to<'a, A: AsView, B: Weights>(&'a self, product: Matmul<'a, A, B>) -> Matmul<'a, A, B> {
        let with_bias = self.bias.iter().map(Placed::view).fold(product, Matmul::bias);
        self.residual.iter().map(Placed::view).fold(with_bias, Matmul::residual)
    }
}

pub fn apply(function: Activation, x: f64) -> f64 {
    let gated = |gate: f64| if x == f64::NEG_INFINITY { 0.0 } else { x / (1.0 + (-gate).exp()) };
    match function {
        Relu => {
            if x < 0.0 {
                0.0
            } else {
                x
            }
        }
        Gelu => gelu_of(x),
        GeluTanh => gated((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x)),
        Silu => gated(x),
        Relu6 => x.clamp(0.0, 6.0),
        HardSwish => x.max(f64::MIN) * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        other => panic!("{other:?} has no reference"),
    }
}
