//! A formula as CUDA C++.

use std::fmt::Write;

use tensor_core::DType;
use tensor_cuda::__private::{Elementwise, Recipe, Source, type_name};

use super::sources::headers;
use crate::backend::Pointwise::{self, *};
use crate::backend::{Formula, Term};

impl Recipe for Formula {
    const KERNELS: &'static [&'static str] = &Elementwise::KERNELS;

    fn source(&self) -> Source {
        self.with_cuda(|function| function.source(self.name(), headers))
    }
}

impl Formula {
    /// Each term is a pack of its own type, so it is rounded as the op alone would round it. The constants are
    /// arguments of the kernel.
    pub(super) fn with_cuda<R>(&self, then: impl FnOnce(Elementwise<'_>) -> R) -> R {
        let (mut statements, mut constants) = (String::new(), 0);
        for (place, &(term, dtype)) in self.terms().iter().enumerate() {
            let value = match term {
                Term::Input(input) => format!("x{input}"),
                Term::Constant(_) => {
                    constants += 1;
                    format!("Pack<{}>::repeat(constants[{}])", type_name(dtype), constants - 1)
                }
                Term::Apply(function, places) => {
                    call(function, &places[..function.arity()], self.dtype(places[0]), dtype)
                }
            };
            _ = writeln!(statements, "auto t{place} = {value};");
        }
        let output = |&place| (self.dtype(place), format!("t{place}"));
        let function = Elementwise {
            inputs: self.inputs(),
            outputs: &Vec::from_iter(self.outputs().iter().map(output)),
            constants,
            definitions: "#include \"pointwise.cuh\"",
            statements: &statements,
        };
        then(function)
    }
}

/// `function` of the terms at `places`, the first of which has the type `from`.
fn call(function: Pointwise, places: &[u8], from: DType, to: DType) -> String {
    let operands = Vec::from_iter(places.iter().map(|place| format!("t{place}"))).join(", ");
    let (is_float, is_half) = (from.is_float(), matches!(from, DType::F16 | DType::Bf16));
    let expression = match function {
        IfElse => return format!("choose({operands})"),
        Cast(_) => return format!("converted<{}>({operands})", type_name(to)),
        Add | Sub if is_half => return format!("half_add({operands}, {})", function == Sub),
        Mul if is_half => return format!("half_mul({operands})"),

        Neg if is_float => "-x",
        Abs if is_float => "fabs(x)",
        Add if is_float => "x + y",
        Sub if is_float => "x - y",
        Mul if is_float => "x * y",
        Div if is_float => "x / y",
        FloorDiv if is_float => "floored(x, y, false)",
        Remainder if is_float => "floored(x, y, true)",
        Neg => "0 - wrapping(x)",
        Abs => "x < 0 ? 0 - wrapping(x) : wrapping(x)",
        Add => "wrapping(x) + wrapping(y)",
        Sub => "wrapping(x) - wrapping(y)",
        Mul => "wrapping(x) * wrapping(y)",
        Div => "quotient(x, y)",
        FloorDiv => "floored_integer(x, y, false)",
        Remainder => "floored_integer(x, y, true)",

        Sign => "x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x",
        Relu => "relu(x)",
        Minimum => "x != x || x < y ? x : y",
        Maximum => "x != x || x > y ? x : y",
        Floor => "floor(x)",
        Ceil => "ceil(x)",
        Round => "rint(x)",
        Sqrt => "sqrt(x)",
        Rsqrt => "reciprocal_root(x)",
        Exp => "exp(x)",
        Expm1 => "expm1(x)",
        Log => "log(x)",
        Log1p => "log1p(x)",
        Pow => "y == 2 ? x * x : power(x, y)",
        Sin => "sine(x)",
        Cos => "cosine(x)",
        Tan => "tangent(x)",
        Atan2 => "angle(x, y)",
        Tanh => "tanh(x)",
        Erf => "erf(x)",
        Sigmoid => "sigmoid(x)",
        Gelu => "gelu(x)",
        GeluTanh => "gelu_tanh(x)",
        Silu => "silu(x)",
        Softplus => "x > 20 ? x : log1p(exp(x))",
        HardSigmoid => "hard_sigmoid(x)",
        HardSwish => "hard_swish(x)",
        LeakyRelu => "x > 0 ? x : (y == 0 ? finite_below(x) : x) * y",
        Elu => "x > 0 ? x : y * expm1(x)",

        IsNan => "x != x",
        IsInf => "fabs(x) == infinity()",
        IsFinite => "fabs(x) < infinity()",
        Eq => "x == y",
        Ne => "x != y",
        Lt => "x < y",
        Le => "x <= y",
        Gt => "x > y",
        Ge => "x >= y",
        Not | BitwiseNot if from == DType::Bool => "x ^ 1",
        Not | BitwiseNot => "~x",
        And | BitwiseAnd => "x & y",
        Or | BitwiseOr => "x | y",
        BitwiseXor => "x ^ y",
        ShiftLeft => "shift_left(x, y)",
        ShiftRight => "shift_right(x, y)",
    };
    let parameters = ["auto x", "auto y"][..places.len()].join(", ");
    format!("each<{}>([]({parameters}) {{ return {expression}; }}, {operands})", type_name(to))
}
