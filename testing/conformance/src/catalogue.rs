//! The calls that no [`Entry`](crate::spec::Entry) describes, each as a function that writes an
//! `N` x `N` destination or a part of it. Each gets cases in `cases/ops.rs` and `cases/faults.rs`.

use std::cell::Cell;

use tensor_blas::{Activation, Matmul, PackedWeights, axpy, dot_into, matmul, matmul_into};
use tensor_core::{DType, Device, Element, Float, Result, Scratch, Tensor, ViewMut, f16};
use tensor_fill::{
    Number, arange, arange_into, eye, eye_into, fill, full, full_like, linspace, linspace_into,
    ones, ones_like, zeros, zeros_like,
};
use tensor_ops::{
    self as ops, Attention, Eval, Pairing, add, add_assign, gather, gelu, layer_norm, mean, softmax,
};
use tensor_rand::{
    Bernoulli, Distribution, Generator, Init, Normal, TruncatedNormal, Uniform, UniformInt,
};

/// Odd, and more than a tile of any kernel.
pub const N: usize = 67;

/// Room for a destination of any of the layouts, with no element zero or one.
pub fn canvas<T: Element>(device: &Device) -> Tensor<T> {
    Tensor::from_fn(device, [2 * N, N], |i| (2 + (i[0] + 3 * i[1]) as u32 % 50).cast()).unwrap()
}

/// A packed, a transposed, or a flipped and stepped part of the canvas.
pub fn window<T: Element>(canvas: &mut Tensor<T>, layout: usize) -> Result<ViewMut<'_, T>> {
    match layout {
        0 => canvas.view_mut().slice(0, N..),
        1 => Ok(canvas.view_mut().slice(0, ..N)?.t()),
        _ => canvas.view_mut().slice_step(0, .., -2)?.flip(1),
    }
}

/// Makes an op's inputs on a device, apart from one that may stray to another.
pub struct Inputs<'a> {
    pub device: &'a Device,
    stray: Option<(usize, &'a Device)>,
    /// The number of inputs so far.
    pub made: Cell<usize>,
    /// How many of them came from the host.
    pub uploaded: Cell<u64>,
}

impl<'a> Inputs<'a> {
    pub fn new(device: &'a Device, stray: Option<(usize, &'a Device)>) -> Self {
        Inputs { device, stray, made: Cell::new(0), uploaded: Cell::new(0) }
    }

    /// The device of the next input.
    pub fn next_device(&self) -> &'a Device {
        let index = self.made.replace(self.made.get() + 1);
        self.stray.filter(|&(stray, _)| stray == index).map_or(self.device, |(_, device)| device)
    }

    fn tensor<T: Element>(&self, shape: &[usize], element: fn(usize) -> f64) -> Tensor<T> {
        let salt = 7919 * self.made.get();
        let elements = (0..shape.iter().product()).map(|i| element(i * i + salt).cast());
        self.uploaded.set(self.uploaded.get() + 1);
        Tensor::from_iter(self.next_device(), shape, elements).unwrap()
    }

    fn of<T: Element>(&self, shape: &[usize]) -> Tensor<T> {
        self.tensor(shape, |i| if i % 11 < 2 { 0.0 } else { (i % 1009) as f64 / 300.0 - 1.7 })
    }

    fn matrix<T: Element>(&self) -> Tensor<T> {
        self.of(&[N, N])
    }

    /// From 1 to 3, for divisors and the like.
    fn positive<T: Element>(&self) -> Tensor<T> {
        self.tensor(&[N, N], |i| 1.0 + (i % 1009) as f64 / 500.0)
    }

    fn indices(&self) -> Tensor<i64> {
        self.tensor(&[N], |i| (i % (2 * N)) as f64 - N as f64)
    }

    fn row<T: Element>(&self) -> Tensor<T> {
        self.of(&[N])
    }

    fn scratch(&self, bytes: usize) -> Scratch {
        Scratch::new(self.next_device(), bytes).unwrap()
    }
}

/// The name is the one in the error for a missing kernel.
pub type Op<T> = (&'static str, fn(&Inputs<'_>, ViewMut<'_, T>) -> Result<()>);

/// The name of what every backend can do.
pub const COPY: &str = "copy";

/// The ops that give the CPU's bits on every backend, even for floats.
pub const EXACT: &[&str] = &[
    COPY,
    "fill",
    "eye",
    "random",
    "arange",
    "linspace",
    "sub",
    "add_assign",
    "sub_assign",
    "mul_assign",
    "div_assign",
    "scatter_add_assign",
];

/// Also checks that the generator moves exactly when the fill succeeds.
fn draw<T: Element>(to: ViewMut<'_, T>, distribution: impl Distribution<T>) -> Result<()> {
    let mut generator = Generator::with_stream(5, 9);
    generator.set_position(6);
    let outcome = generator.fill(to, distribution);
    assert_eq!(generator.position() != 6, outcome.is_ok());
    outcome
}

pub fn for_every_type<T: Element>() -> Vec<Op<T>> {
    vec![
        (COPY, |x, to| x.matrix::<T>().t().copy_into(to)),
        (COPY, |x, to| x.row::<f64>().flip(0)?.convert_into(to)),
        ("fill", |_, to| fill(to, 0u8.cast())),
        ("eye", |_, to| eye_into(to.slice(0, 2..)?)),
        ("random", |_, to| draw(to, Bernoulli::new(0.3)?)),
        (COPY, |x, to| ops::cast_into(x.matrix::<f16>().t(), to)),
    ]
}

fn for_numbers<T: Number>() -> Vec<Op<T>> {
    let more: [Op<T>; _] = [
        ("add_assign", |x, to| add_assign(to, x.row::<T>())),
        ("sub_assign", |x, to| ops::sub_assign(to, x.positive::<T>())),
        ("mul_assign", |x, to| ops::mul_assign(to, x.positive::<T>())),
        ("div_assign", |x, to| ops::div_assign(to, x.positive::<T>())),
        ("sub", |x, to| {
            let (a, b, c) = (x.matrix::<T>(), x.positive::<T>(), x.row::<T>());
            (&a * a.t() / &b - &c).eval_into(to)
        }),
        ("scatter_add_assign", |x, to| {
            ops::scatter_add_assign(to, 1, x.indices(), x.matrix::<T>())
        }),
    ];
    [for_every_type(), more.into()].concat()
}

pub fn for_integers<T: Number<Bound = i64>>() -> Vec<Op<T>>
where
    UniformInt: Distribution<T>,
{
    /// Where a span of 256 values that the type holds starts.
    fn base<T: Element>() -> i64 {
        if T::DTYPE == DType::I8 { -128 } else { 0 }
    }
    let more: [Op<T>; _] = [
        ("arange", |_, to| {
            arange_into(base::<T>() + 3 * N as i64, base::<T>(), -3, to.select(1, 4)?)
        }),
        ("random", |_, to| draw(to, UniformInt::new(base::<T>() + 3, base::<T>() + 200)?)),
    ];
    [for_numbers(), more.into()].concat()
}

pub fn for_floats<T: Float + Number<Bound = f64>>() -> Vec<Op<T>> {
    let more: [Op<T>; _] = [
        ("arange", |_, to| arange_into(0.1, 0.3 * N as f64, 0.3, to.select(1, 4)?)),
        ("linspace", |_, to| linspace_into(-1.0, 0.7, to.select(0, 4)?)),
        ("random", |_, to| draw(to, Uniform::new(-1.0, 3.0)?)),
        ("random", |_, to| draw(to, Normal::new(1.0, 0.5)?)),
        ("random", |_, to| draw(to, TruncatedNormal::new(0.0, 1.0, -0.5, 2.0)?)),
        ("random", |_, to| draw(to, Init::kaiming_normal())),
        ("matmul", |x, to| matmul_into(x.matrix::<T>().flip(0)?, x.matrix::<T>().t(), to)),
        ("matmul", |x, to| matmul_into(x.matrix::<T>(), x.row::<T>(), to.select(1, 0)?)),
        ("matmul", |x, to| {
            let to = to.slice(0, ..4)?.slice(1, ..4)?;
            matmul_into(x.of::<T>(&[4, 4]), x.of::<T>(&[4, 4]), to)
        }),
        ("matmul", |x, to| {
            let to = to.slice(0, ..66)?.reshape([2, 3, 11, N])?;
            matmul_into(x.of::<T>(&[2, 1, 11, 9]), x.of::<T>(&[3, 9, N]).flip(0)?, to)
        }),
        ("matmul", |x, to| {
            let (a, b) = (x.matrix::<T>(), x.matrix::<T>());
            matmul_into(a.slice(1, ..0)?, b.slice(0, ..0)?, to)
        }),
        ("matmul", |x, to| Matmul::new(x.matrix::<T>(), x.matrix::<T>()).accumulate_into(to)),
        ("matmul", |x, to| {
            let (bias, residual, mut scratch) = (x.row(), x.matrix(), x.scratch(1 << 20));
            let product = Matmul::new(x.matrix::<T>(), x.matrix::<T>()).scale(0.1).bias(&bias);
            let product = product.activation(Activation::Gelu).residual(residual.t());
            product.scratch(&mut scratch).run_into(to)
        }),
        ("matmul", |x, to| {
            let (a, b) = (x.matrix::<T>(), x.matrix::<T>());
            let plan = Matmul::new(&a, b.t()).plan()?;
            plan.run(&a, b.t(), to, &mut x.scratch(plan.scratch_bytes()))
        }),
        ("dot", |x, to| {
            dot_into(x.row::<T>(), x.row::<T>().flip(0)?, to.select(0, 1)?.select(0, 2)?)
        }),
        ("axpy", |x, to| axpy(0.3, x.row::<T>(), to)),
        ("pack", |x, to| {
            let packed = PackedWeights::new(x.matrix::<T>().t())?;
            matmul_into(x.matrix::<T>(), &packed.try_clone()?, to)
        }),
    ];
    [for_numbers(), more.into()].concat()
}

pub fn for_f32() -> Vec<Op<f32>> {
    let more: [Op<f32>; _] = [
        ("matmul", |x, to| matmul_into(x.matrix::<f32>(), x.matrix::<f16>(), to)),
        ("pack", |x, to| {
            let packed = PackedWeights::new(x.matrix::<f16>())?;
            matmul_into(x.matrix::<f32>(), &packed, to)
        }),
    ];
    [for_floats(), more.into()].concat()
}

/// Every allocating form. Nothing comes from the host.
pub fn allocated(device: &Device) -> Result<Vec<Tensor<f32>>> {
    let x = Generator::new(1).tensor::<f32>(device, [20, 20], Normal::new(0.0, 1.0)?)?;
    let row = linspace(device, -1.0, 1.0, 20)?;
    Ok(vec![
        full(device, [3], 2.5)?,
        zeros(device, [3])?,
        ones(device, [])?,
        full_like(x.t(), 2.5)?,
        zeros_like(&x)?,
        ones_like(&x)?,
        arange(device, 0.0, 1.0, 0.1)?,
        eye(device, 3, 5)?,
        matmul(&x, x.t())?,
        Matmul::new(&x, &PackedWeights::new(&x)?).bias(&row).run()?,
        add(&x, &row)?,
        gelu(&x)?,
        gather(&x, 0, arange::<u32>(device, 0, 20, 3)?)?,
        layer_norm(&x, &row, &row, 1e-5)?,
        softmax(&x, 1)?,
        mean(&x, 0)?,
        ops::exp(&x)?,
        ops::clamp(&x, -0.5, &row)?,
        ops::if_else(ops::gt(&x, 0.0)?, &x, &x * 0.25 + &row)?,
        (&x * 2.0 - x.t()).eval()?,
        ops::sum(&x, ..)?,
        ops::cast(ops::argmax(&x, 1)?)?,
        ops::log_softmax(&x, 0)?,
        ops::rms_norm(&x, &row, 1e-5)?,
        ops::scatter_add(&x, 0, zeros::<i32>(device, [20])?, x.t())?,
        ops::concat(&[x.view(), x.t()], 1)?,
        ops::rotary(&x, row.slice(0, ..10)?, row.slice(0, 10..)?, Pairing::Halves)?,
        Attention::new(&x, &x, &x).run()?,
        x.t().to_tensor()?,
        x.convert::<f16>()?.convert()?,
        x.try_clone()?,
        gelu(add(matmul(x.slice(0, ..0)?, &x)?, zeros::<f32>(device, [0, 20])?)?)?,
        row,
    ])
}
