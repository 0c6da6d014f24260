//! Each elementwise function by itself, on edge values, against f64 or wide integers.

use rand::RngExt;
use tensor_core::{DType, Device, Element, Result, with_element};
use tensor_ops::__private::Op;
use tensor_ops::backend::Formula;
use tensor_ops::backend::Pointwise::{self, *};

use super::elementwise::{WILD, gelu_of};
use crate::compare::{
    FLOATS, Near, TYPES, assert_near, assert_same, rounded, to_bits, working_epsilon,
};
use crate::placed::{Form, Placed, Placer, Rng, UNWRITTEN, pick, run};
use crate::target::{Target, host};

cases! {
    EachIsa => [
        on_floats_match_f64 for FLOATS,
        on_integers_wrap for [DType::I32, DType::I64, DType::U8, DType::U32, DType::Bool],
        exact_ones_give_the_cpus_bits for TYPES,
    ];
}

/// What IEEE 754 or integer arithmetic leaves no choice about, casts aside.
const EXACT: [Pointwise; 24] = [
    Neg, Abs, Sign, Relu, Floor, Ceil, Round, Sqrt, Not, Add, Sub, Mul, Div, Minimum, Maximum, Eq,
    Ne, Lt, Le, Gt, Ge, And, Or, IfElse,
];
const ROUNDED: [Pointwise; 12] =
    [Rsqrt, Exp, Log, Sin, Cos, Tanh, Erf, Sigmoid, Gelu, GeluTanh, Silu, Pow];

/// Every function that takes `dtype`, with the types of its operands.
pub fn taking(dtype: DType) -> impl Iterator<Item = (Pointwise, Vec<DType>)> {
    let with_operands = move |function: Pointwise| match function {
        IfElse => (function, vec![DType::Bool, dtype, dtype]),
        _ => (function, vec![dtype; function.arity()]),
    };
    let all = EXACT.into_iter().chain(ROUNDED).chain(TYPES.map(Cast)).map(with_operands);
    all.filter(|(function, operands)| function.result(operands).is_ok())
}

/// Values of `dtype`, among which its ends, ties and the tails of the functions are common.
pub fn edge(dtype: DType, rng: &mut Rng) -> f64 {
    let sign = pick(rng, &[1.0, -1.0]);
    match rng.random_range(0..5) {
        _ if dtype == DType::Bool => sign + 1.0,
        0 => sign * f64::from(rng.random_range(0..8)) / 2.0,
        1 if dtype.is_float() => sign * rng.random_range(-20.0..5.0f64).exp(),
        1 | 2 if !dtype.is_float() => sign * rng.random_range(0.0..44.0f64).exp(),
        _ => WILD(rng, 0),
    }
}

/// Runs `function` on edge values, in rows that end part way through a vector.
fn apply(device: &Device, function: Pointwise, types: &[DType]) -> Result<(Vec<Placed>, Placed)> {
    let (mut placer, shape) = (Placer::new(device.clone(), types[0]), [3, 403]);
    let mut inputs = Vec::new();
    for (index, &dtype) in types.iter().enumerate() {
        let divides = function == Div && index == 1 && !dtype.is_float();
        let value = |rng: &mut Rng, _| match edge(dtype, rng) {
            x if divides && rounded(dtype, x) == 0.0 => 3.0,
            x => x,
        };
        inputs.push(placer.operand(dtype, &shape, Form::PaddedRows, &value)?);
    }
    let to =
        placer.destination_of(function.result(types)?, &shape, Form::PaddedRows, &UNWRITTEN)?;
    run(Op::Map(&Formula::of(function, types)?), &Vec::from_iter(&inputs), &[&to])?;
    Ok((inputs, to))
}

/// A comparison's result, or `None` for another function.
fn compare<T: PartialOrd>(function: Pointwise, x: T, y: T) -> Option<bool> {
    let all = [(Eq, x == y), (Ne, x != y), (Lt, x < y), (Le, x <= y), (Gt, x > y), (Ge, x >= y)];
    all.into_iter().find(|&(listed, _)| listed == function).map(|(_, truth)| truth)
}

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

fn of_floats(function: Pointwise, [x, y, z]: [f64; 3]) -> f64 {
    match function {
        Gelu | GeluTanh | Silu if x == f64::NEG_INFINITY => 0.0,
        Minimum | Maximum | Sign | Relu if x.is_nan() || y.is_nan() => f64::NAN,
        Neg => -x,
        Abs => x.abs(),
        Sign => f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
        Relu => x.max(0.0),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round_ties_even(),
        Sqrt => x.sqrt(),
        Rsqrt => x.sqrt().recip(),
        Exp => x.exp(),
        Log => x.ln(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tanh => x.tanh(),
        Erf => libm::erf(x),
        Sigmoid => sigmoid(x),
        Gelu => gelu_of(x),
        GeluTanh => x * sigmoid((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))),
        Silu => x * sigmoid(x),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Pow => x.powf(y),
        Minimum => x.min(y),
        Maximum => x.max(y),
        IfElse => [z, y][x as usize],
        Cast(_) => x,
        _ => compare(function, x, y).expect("it is a comparison").into(),
    }
}

/// NVIDIA documents errors of up to 4 units in the last place for these, and 5 for f64's `erfc`.
fn slack(function: Pointwise, dtype: DType, x: f64, value: f64) -> f64 {
    let least_normal =
        if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let relative = 6.0 * working_epsilon(dtype);
    match function {
        _ if !ROUNDED.contains(&function) => 0.0,
        // Far below zero, the result is zero however big the operand.
        Gelu | GeluTanh => relative * if x < -40.0 { 0.0 } else { x.abs() } + least_normal,
        _ => relative * value.abs() + least_normal,
    }
}

/// The operands of each element, with zeros for those that the function lacks.
fn operands(inputs: &[Placed]) -> impl Iterator<Item = [f64; 3]> {
    let one = |i: usize| [0, 1, 2].map(|index| inputs.get(index).map_or(0.0, |x| x.values[i]));
    (0..inputs[0].values.len()).map(one)
}

fn on_floats_match_f64(target: Target, dtype: DType) -> Result<()> {
    let device = target.open()?;
    for (function, types) in taking(dtype) {
        let (inputs, to) = apply(&device, function, &types)?;
        for (operands, got) in operands(&inputs).zip(to.result(function.name())?) {
            let value = of_floats(function, operands);
            let want = match to.dtype().is_float() {
                true => Near { value, slack: slack(function, dtype, operands[0], value) },
                false => Near::exactly(rounded(to.dtype(), value)),
            };
            assert_near(to.dtype(), &[got], &[want], &format!("{function:?} of {operands:?}"));
        }
    }
    Ok(())
}

fn of_integers(function: Pointwise, [x, y, z]: [i128; 3]) -> i128 {
    match function {
        Neg => -x,
        Abs => x.abs(),
        Sign => x.signum(),
        Relu => x.max(0),
        Not => 1 - x,
        Add => x + y,
        Sub => x - y,
        Mul | And => x * y,
        Div => x / y,
        Minimum => x.min(y),
        Maximum | Or => x.max(y),
        IfElse => [z, y][x as usize],
        Cast(_) => x,
        _ => compare(function, x, y).expect("it is a comparison").into(),
    }
}

/// The bits of the low end of `x`, or of the nearest float.
pub fn wrapped(dtype: DType, x: i64) -> u64 {
    with_element!(dtype, T => to_bits(x.cast::<T>()))
}

fn on_integers_wrap(target: Target, dtype: DType) -> Result<()> {
    let device = target.open()?;
    for (function, types) in taking(dtype) {
        let ((inputs, to), case) = (apply(&device, function, &types)?, &format!("{function:?}"));
        let exact = operands(&inputs).map(|x| of_integers(function, x.map(|x| (x as i64).into())));
        let want = Vec::from_iter(exact.map(|x| wrapped(to.dtype(), x as i64)));
        assert_same(&to.result_bits(case)?, &want, case);
    }
    Ok(())
}

/// This also pins the sign of each zero.
fn exact_ones_give_the_cpus_bits(target: Target, dtype: DType) -> Result<()> {
    let (device, host) = (target.open()?, host());
    for (function, types) in taking(dtype).filter(|(function, _)| !ROUNDED.contains(function)) {
        let case = &format!("{function:?}");
        let on = |device| apply(device, function, &types)?.1.result_bits(case);
        assert_same(&on(&device)?, &on(&host)?, case);
    }
    Ok(())
}
