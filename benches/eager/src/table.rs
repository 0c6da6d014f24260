//! Every op as a user calls it, in NumPy and in Rust. Both sides allocate their result.

use tensor_core::{AnyTensor, Bitwise, Element, Float, Integer, Numeric, Operand, Result};
use tensor_ops::{self as ops, Combine, Eval, Padding, TensorOps};

use crate::operands::Operands;

/// One line of the table. If NumPy's expression has `axis`, the line is run along each.
pub struct Line<T: Element> {
    pub name: &'static str,
    pub numpy: &'static str,
    pub ours: fn(&Operands<'_, T>) -> Result<AnyTensor>,
}

/// Each group is a function with the bound on `T`, and each line is `name, NumPy's expression, ours;`.
macro_rules! table {
    ($operands:tt $(fn $group:ident($bound:ident) { $($name:literal, $numpy:literal, $ours:expr;)+ })+) => {$(
        pub fn $group<T: $bound + Operand<T>>() -> Vec<Line<T>> {
            vec![$(Line {
                name: $name,
                numpy: $numpy,
                ours: |operands| {
                    #[allow(unused_variables, reason = "no op uses all the operands")]
                    let &Operands $operands = operands;
                    Ok($ours?.into())
                },
            }),+]
        }
    )+};
}

/// A scalar of any type.
fn n<T: Element>(value: f64) -> T {
    value.cast()
}

table! {
    { a, b, r, c, p, u, z, m, axis, i, e }

    fn any_type(Element) {
        "copy", "a.copy()", a.to_tensor();
        "flip", "np.flip(a, axis).copy()", a.flip(axis)?.to_tensor();
        "step", "(a[::2] if axis == 0 else a[:, ::2]).copy()", a.slice_step(axis, .., 2)?.to_tensor();
        "cast to f32", "a.astype(np.float32)", a.convert::<f32>();
        "cast to f64", "a.astype(np.float64)", a.convert::<f64>();
        "cast to f16", "p.astype(np.float16)", p.convert::<tensor_core::f16>();
        "cast to i8", "a.astype(np.int8)", a.convert::<i8>();
        "cast to i32", "a.astype(np.int32)", a.convert::<i32>();
        "cast to i64", "a.astype(np.int64)", a.convert::<i64>();
        "cast to u8", "p.astype(np.uint8)", p.convert::<u8>();
        "cast to bool", "a.astype(bool)", a.convert::<bool>();
        "eq", "a == b", ops::eq(a, b);
        "lt", "a < b", a.lt(b);
        "gt a scalar", "a > 0", a.gt(n::<T>(0.0));
        "if_else", "np.where(m, a, b)", ops::if_else(m, a, b);
        "sum", "a.sum(axis)", a.sum(axis);
        "sum of all", "a.sum()", a.sum(..);
        "product", "u.prod(axis)", u.product(axis);
        "max", "a.max(axis)", a.max(axis);
        "min of all", "a.min()", a.min(..);
        "argmax", "a.argmax(axis)", a.argmax(axis);
        "argmin of all", "a.argmin()", a.argmin(..);
        "any", "a.any(axis)", a.any(axis);
        "any of zeros", "z.any(axis)", z.any(axis);
        "all of all", "p.all()", p.all(..);
        "cumsum", "a.cumsum(axis)", a.cumsum(axis);
        "cumprod", "u.cumprod(axis)", u.cumprod(axis);
        "sort", "np.sort(a, axis, kind='stable')", a.sort(axis);
        "argsort", "a.argsort(axis, kind='stable')", a.argsort(axis);
        "top_k", "top_k(a, 10, axis)", a.top_k(axis, 10).map(|(values, _)| values);
        "concat", "np.concatenate([a, b], axis)", ops::concat(&[a, b], axis);
        "stack", "np.stack([a, b], axis + 1)", ops::stack(&[a, b], axis + 1);
        "pad", "np.pad(a, 2)", a.pad(&[[2, 2]; 2], Padding::Constant(0.0));
        "pad by reflection", "np.pad(a, 2, 'reflect')", a.pad(&[[2, 2]; 2], Padding::Reflect);
        "tile", "np.tile(a, (2 - axis, 1 + axis))", a.tile(&[2 - axis, 1 + axis]);
        "repeat", "a.repeat(2, axis)", a.repeat(axis, 2);
        "tril", "np.tril(a)", a.tril(0);
        "one_hot", "one_hot(e1[:, 0], a.shape[1], a.dtype) if axis else one_hot(i % 3, 3, a.dtype)",
            if axis == 1 { ops::one_hot::<T>(e.select(1, 0)?, a.shape()[1]) } else { ops::one_hot(i.remainder(3)?, 3) };
        "gather", "a.take(i, axis)", a.gather(axis, i);
        "gather_elements", "np.take_along_axis(a, e, axis)", a.gather_elements(axis, e);
        "scatter", "put(a, e, b, axis)", a.scatter(axis, e, b, Combine::Replace);
        "scatter the greatest", "at(np.maximum, a, e, b, axis)", a.scatter(axis, e, b, Combine::Max);
        "nonzero", "np.argwhere(a)", a.nonzero();
        "masked_select", "a[m]", a.masked_select(m);
    }

    fn numbers(Numeric) {
        "add", "a + b", a.add(b);
        "add a row", "a + r", a.add(r);
        "sub a column", "a - c", a.sub(c);
        "mul", "a * b", a.mul(b);
        "mul by a scalar", "a * 3", a.mul(n::<T>(3.0));
        "expression", "a * b + p", (a * b + p).eval();
        "floor_div", "a // p", a.floor_div(p);
        "floor_div by a scalar", "a // 7", a.floor_div(n::<T>(7.0));
        "remainder", "a % p", a.remainder(p);
        "remainder by a scalar", "a % 7", a.remainder(n::<T>(7.0));
        "neg", "-a", a.neg();
        "abs", "np.abs(a)", a.abs();
        "sign", "np.sign(a)", a.sign();
        "relu", "np.maximum(a, 0)", a.relu();
        "minimum", "np.minimum(a, b)", a.minimum(b);
        "clamp", "a.clip(0, 1)", a.clamp(n::<T>(0.0), n::<T>(1.0));
        "sum of an expression", "(a * b).sum(axis)", ops::sum(a * b, axis);
        "scatter_add", "at(np.add, a, i, b, axis)", a.scatter_add(axis, i, b);
    }

    fn bits(Bitwise) {
        "bitwise_and", "a & b", a.bitwise_and(b);
        "bitwise_xor", "a ^ b", a.bitwise_xor(b);
        "bitwise_not", "~a", a.bitwise_not();
    }

    fn integers(Integer) {
        "shift_left", "a << p", a.shift_left(p);
        "shift_right by a scalar", "a >> 3", a.shift_right(n::<T>(3.0));
    }

    fn floats(Float) {
        "div", "a / p", a.div(p);
        "floor", "np.floor(a)", a.floor();
        "round", "np.rint(a)", a.round();
        "sqrt", "np.sqrt(p)", p.sqrt();
        "rsqrt", "1 / np.sqrt(p)", p.rsqrt();
        "exp", "np.exp(a)", a.exp();
        "expm1", "np.expm1(a)", a.expm1();
        "log", "np.log(p)", p.log();
        "log1p", "np.log1p(p)", p.log1p();
        "square", "a ** 2", a.pow(n::<T>(2.0));
        "pow", "p ** b", p.pow(b);
        "sin", "np.sin(a)", a.sin();
        "cos", "np.cos(a)", a.cos();
        "tan", "np.tan(a)", a.tan();
        "atan2", "np.arctan2(a, b)", a.atan2(b);
        "tanh", "np.tanh(a)", a.tanh();
        "erf", "erf(a)", a.erf();
        "sigmoid", "1 / (1 + np.exp(-a))", a.sigmoid();
        "silu", "a / (1 + np.exp(-a))", a.silu();
        "gelu", "a * (0.5 + 0.5 * erf(a * 0.5 ** 0.5))", a.gelu();
        "gelu_tanh", "a * (0.5 + 0.5 * np.tanh((2 / np.pi) ** 0.5 * (a + 0.044715 * a * a * a)))", a.gelu_tanh();
        "softplus", "np.log1p(np.exp(a))", a.softplus();
        "leaky_relu", "np.maximum(a, a * 0.125)", a.leaky_relu(n::<T>(0.125));
        "elu", "np.where(a > 0, a, np.expm1(a))", a.elu(n::<T>(1.0));
        "hard_swish", "a * (a / 6 + 0.5).clip(0, 1)", a.hard_swish();
        "is_nan", "np.isnan(a)", a.is_nan();
        "is_finite", "np.isfinite(a)", a.is_finite();
        "mean", "a.mean(axis)", a.mean(axis);
        "var", "a.var(axis)", a.var(axis, 0);
        "norm", "np.linalg.norm(a, axis=axis)", a.norm(axis, 2.0);
        "logsumexp", "logsumexp(a, axis).squeeze(axis)", a.logsumexp(axis);
        "softmax", "softmax(a, axis)", a.softmax(axis);
        "log_softmax", "a - logsumexp(a, axis)", a.log_softmax(axis);
        "layer_norm", "(a - a.mean(1)[:, None]) / np.sqrt(a.var(1) + 1e-5)[:, None] * r + r", a.layer_norm(r, r, 1e-5);
        "rms_norm", "a / np.sqrt((a * a).mean(1) + 1e-5)[:, None] * r", a.rms_norm(r, 1e-5);
        "einsum of rows", "np.einsum('ij,ij->i', a, b) if a.dtype.kind == 'f' else (a * b).sum(1)", ops::einsum("ij,ij->i", &[a, b]);
    }
}
