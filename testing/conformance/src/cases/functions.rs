//! What each elementwise function must give, in f64 or wide integers, and values to try it on.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use rand::RngExt;
use tensor_core::DType;
use tensor_ops::backend::Pointwise::{self, *};

use crate::compare::{TYPES, rounded, working_epsilon};
use crate::placed::{Rng, Values, pick};
use crate::spec::{Kernels, Want};

/// What IEEE 754 or integer arithmetic leaves no choice about, casts aside.
const EXACT: [Pointwise; 36] = [
    Neg, Abs, Sign, Relu, Floor, Ceil, Round, Sqrt, Not, Add, Sub, Mul, Div, Minimum, Maximum, Eq,
    Ne, Lt, Le, Gt, Ge, And, Or, IfElse, IsNan, IsInf, IsFinite, FloorDiv, Remainder, LeakyRelu,
    BitwiseNot, BitwiseAnd, BitwiseOr, BitwiseXor, ShiftLeft, ShiftRight,
];
pub const ROUNDED: [Pointwise; 20] = [
    Rsqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Erf,
    Sigmoid,
    Gelu,
    GeluTanh,
    Silu,
    Pow,
    Log1p,
    Expm1,
    Tan,
    Atan2,
    Softplus,
    Elu,
    HardSigmoid,
    HardSwish,
];

/// Every function that takes `dtype`, with the types of its operands.
pub fn taking(dtype: DType) -> impl Iterator<Item = (Pointwise, Vec<DType>)> {
    let with_operands = move |function: Pointwise| match function {
        IfElse => (function, vec![DType::Bool, dtype, dtype]),
        _ => (function, vec![dtype; function.arity()]),
    };
    let all = EXACT.into_iter().chain(ROUNDED).chain(TYPES.map(Cast)).map(with_operands);
    all.filter(|(function, operands)| function.result(operands).is_ok())
}

/// Mostly ordinary values, among the special ones of every type.
const WILD: Values = |rng, _| match rng.random_range(0..4) {
    0 => {
        let ends = [0.0, 6e-8, 1e-40, 1e-310, 65504.0, 3.3e38, f64::MAX, f64::INFINITY, f64::NAN];
        pick(rng, &ends) * pick(rng, &[1.0, -1.0])
    }
    _ => rng.random_range(-7.0..7.0),
};

pub fn gelu_of(x: f64) -> f64 {
    if x == f64::NEG_INFINITY { 0.0 } else { x * (0.5 * libm::erfc(-x / 2f64.sqrt())) }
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

/// Edges, ties, and values of every magnitude from 2^-30 to 2^40, each with both signs.
pub fn samples(rng: &mut Rng) -> Vec<f64> {
    let edges = [0.0, f64::NAN, f64::INFINITY, f64::MAX, 3e38, 1e-40, 1e-310, 1.0, 0.5, 1.5, 2.5];
    let more = [0.49999997, 8388607.5, 4503599627370495.5, FRAC_PI_2, 88.7, 103.0, 709.7, 745.0];
    let mut all = [&edges[..], &more].concat();
    all.extend((0..1500).map(|_| rng.random_range(-30.0..40.0f64).exp2()));
    all.extend((0..1500).map(|_| rng.random_range(0.0..8.0)));
    all.into_iter().flat_map(|x| [x, -x]).collect()
}

/// What `function` must give for one element's operands of `dtype`. Those that it lacks are zeros.
pub fn reference(function: Pointwise, dtype: DType, x: [f64; 3], kernels: Kernels) -> Want {
    if !dtype.is_float() {
        let function = if (function, dtype) == (BitwiseNot, DType::Bool) { Not } else { function };
        return Want::Integer(of_integers(function, x.map(|x| (x as i64).into())) as i64);
    }
    let value = of_floats(function, x);
    match function {
        // A quotient with nearly all the type's digits may be rounded to a whole number beside it.
        FloorDiv if value.abs() * working_epsilon(dtype) >= 0.25 => {
            Want::near(value, 4.0 * working_epsilon(dtype) * value.abs())
        }
        Add | Sub | Mul | Div | FloorDiv | Remainder | LeakyRelu | IfElse => Want::Exact(value),
        Cast(to) if !to.is_float() => Want::Exact(rounded(to, value)),
        _ if ROUNDED.contains(&function) => {
            Want::near(value, slack(function, dtype, x[0], value, kernels))
        }
        _ => Want::near(value, 0.0),
    }
}

/// A comparison's result, or `None` for another function.
fn compare<T: PartialOrd>(function: Pointwise, x: T, y: T) -> Option<bool> {
    let all = [(Eq, x == y), (Ne, x != y), (Lt, x < y), (Le, x <= y), (Gt, x > y), (Ge, x >= y)];
    all.into_iter().find(|&(listed, _)| listed == function).map(|(_, truth)| truth)
}

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

/// What the sigmoid is taken of in `x sigmoid(..)`, which `Silu` and `GeluTanh` both are.
fn gate(function: Pointwise, x: f64) -> f64 {
    if function == Silu { x } else { 2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x) }
}

/// The exact quotient, rounded down. As in NumPy, an infinite `x` has none unless `y` is zero.
fn floored_quotient(x: f64, y: f64) -> f64 {
    let below = (x / y).floor();
    if x.is_infinite() && y != 0.0 {
        return f64::NAN;
    }
    // The division may have rounded up to a whole number, which the sign of the exact rest shows.
    let rest = if below == 0.0 { x } else { (-below).mul_add(y, x) };
    if rest * y.signum() < 0.0 { below - 1.0 } else { below }
}

fn of_floats(function: Pointwise, [x, y, z]: [f64; 3]) -> f64 {
    match function {
        Gelu | GeluTanh | Silu | HardSwish if x == f64::NEG_INFINITY => 0.0,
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
        GeluTanh | Silu => match gate(function, x) {
            // The sigmoid itself underflows before the result does.
            gate if gate < -40.0 => x * (gate / 2.0).exp() * (gate / 2.0).exp(),
            gate => x * sigmoid(gate),
        },
        Log1p => x.ln_1p(),
        Expm1 => x.exp_m1(),
        Tan => x.tan(),
        Atan2 => x.atan2(y),
        Softplus if x > 20.0 => x,
        Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        LeakyRelu | Elu if x > 0.0 => x,
        LeakyRelu if x.is_infinite() && y == 0.0 => -y,
        LeakyRelu => x * y,
        Elu => y * x.exp_m1(),
        HardSigmoid => ((x + 3.0) / 6.0).clamp(0.0, 1.0),
        HardSwish => x * ((x + 3.0) / 6.0).clamp(0.0, 1.0),
        IsNan => x.is_nan().into(),
        IsInf => x.is_infinite().into(),
        IsFinite => x.is_finite().into(),
        FloorDiv => floored_quotient(x, y),
        Remainder if x % y == 0.0 => 0f64.copysign(y),
        Remainder => x % y + if (x < 0.0) == (y < 0.0) { 0.0 } else { y },
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Pow => libm::pow(x, y),
        Minimum => x.min(y),
        Maximum => x.max(y),
        IfElse => [z, y][x as usize],
        Cast(_) => x,
        _ => compare(function, x, y).expect("it is a comparison").into(),
    }
}

/// The error that a rounded function may have. NVIDIA documents errors of up to 4 units in the last
/// place for these, and 5 for f64's `erfc`. Below the least normal number, errors are absolute.
fn slack(function: Pointwise, dtype: DType, x: f64, value: f64, kernels: Kernels) -> f64 {
    let least = if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let epsilon = working_epsilon(dtype);
    // Far below zero, a GELU is zero however big the operand.
    let operand = if x < -40.0 { 0.0 } else { x.abs() };
    let anywhere = match function {
        Gelu => epsilon * (3.0 * operand + least),
        GeluTanh => 6.0 * epsilon * operand + least,
        _ => 6.0 * epsilon * value.abs() + least,
    };
    let (units, magnitude) = match function {
        Gelu => (2.0, if x < 0.0 { x.abs().min(7.0) } else { x }),
        // Rounding the gate costs more the further it is below zero.
        GeluTanh | Silu => (3.0, value.abs() * (1.0 - gate(function, x).clamp(-1e3, 0.0))),
        Tanh | Erf | Sigmoid | Tan | Softplus | Elu => (3.0, value.abs()),
        _ => (2.0, value.abs()),
    };
    kernels.allow(anywhere, units * epsilon * magnitude.max(least))
}

/// The exact result, of which an integer type keeps the low bits.
pub fn of_integers(function: Pointwise, [x, y, z]: [i128; 3]) -> i128 {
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
        FloorDiv => (x * y.signum()).div_euclid(y.abs()),
        Remainder => (x * y.signum()).rem_euclid(y.abs()) * y.signum(),
        BitwiseNot => !x,
        BitwiseAnd => x & y,
        BitwiseOr => x | y,
        BitwiseXor => x ^ y,
        ShiftLeft | ShiftRight if !(0..64).contains(&y) => {
            -i128::from(function == ShiftRight && x < 0)
        }
        ShiftLeft => x << y,
        ShiftRight => x >> y,
        Minimum => x.min(y),
        Maximum | Or => x.max(y),
        IfElse => [z, y][x as usize],
        Cast(_) => x,
        _ => compare(function, x, y).expect("it is a comparison").into(),
    }
}
