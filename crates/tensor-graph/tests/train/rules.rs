//! The gradient of every op, with respect to each of its operands.

use tensor_core::{DType, Element, Result, Tensor, with_float};
use tensor_graph::{Attention, Call, CustomOp, Dim, Function, Pairing, Type, Value};

use crate::cpu;
use crate::differences::{Expression, M, N, Operand, check, check_at, check_exactly, operands};

fn constant<T: Element>(f: &Function<'_>, shape: &[usize], values: &[T]) -> Result<Value> {
    f.constant(&format!("{shape:?} {values:?}"), Tensor::from_slice(&cpu(1), shape, values)?)
}

fn mask(f: &Function<'_>, shape: &[usize], digits: &str) -> Result<Value> {
    let flags = digits.chars().filter(|&digit| digit != ' ').map(|digit| digit == '1');
    constant(f, shape, &Vec::from_iter(flags))
}

/// Each method with its name, as a function of the listed operands.
macro_rules! methods {
    ($operands:tt: $($name:ident)+) => {
        [$((stringify!($name), methods!(@one $name $operands))),+]
    };
    (@one $name:ident [$($i:literal),+]) => {
        &(|f: &Function<'_>, x: &[Value]| f.$name($(x[$i]),+)) as Expression<'_>
    };
}

#[test]
fn functions_of_one_operand() -> Result<()> {
    let anywhere = methods!([0]: neg abs sign relu floor ceil round exp sin cos tanh erf sigmoid gelu gelu_tanh silu copy
        expm1 softplus hard_sigmoid hard_swish);
    for (name, function) in anywhere {
        check(name, &[&[N, 4]], function)?;
    }
    for (name, function) in methods!([0]: sqrt rsqrt log log1p) {
        check(name, &[&[N, 4]], &|f, x| function(f, &[f.abs(x[0])?]))?;
    }
    check("cast", &[&[5]], &|f, x| f.cast(x[0], DType::F64))?;
    check("through integers", &[&[5]], &|f, x| {
        f.mul(x[0], f.cast(f.cast(x[0], DType::I32)?, f.dtype(x[0])?)?)
    })
}

#[test]
fn functions_of_two_operands_with_broadcasting() -> Result<()> {
    let shapes: [[&[usize]; 2]; _] =
        [[&[2, 3], &[2, 3]], [&[N, 1, 2], &[M, 1]], [&[], &[1, 3]], [&[2, N], &[]]];
    let power: Expression<'_> = &|f, x| f.pow(f.abs(x[0])?, f.mul(x[1], 0.5)?);
    let all = methods!([0, 1]: add sub mul div minimum maximum atan2 leaky_relu elu);
    for (name, function) in all.into_iter().chain([("pow", power)]) {
        for shapes in shapes {
            check(&format!("{name} of {shapes:?}"), &shapes, function)?;
        }
    }
    Ok(())
}

#[test]
fn scalars_selection_and_values_used_twice() -> Result<()> {
    check("scalars", &[&[4]], &|f, x| f.div(3.0, f.sub(4.0, f.mul(x[0], 0.5)?)?))?;
    check("a size", &[&[N]], &|f, x| f.div(x[0], f.shape(x[0])?[0]))?;
    check("a cube of either sign", &[&[6]], &|f, x| f.pow(x[0], 3.0))?;
    check("a power of two", &[&[6]], &|f, x| f.pow(2.0, x[0]))?;
    check("full", &[&[]], &|f, x| f.full([2, 3], f.dtype(x[0])?, x[0]))?;
    check("clamp", &[&[3, 4], &[4], &[]], &|f, x| {
        f.clamp(x[0], f.neg(f.abs(x[1])?)?, f.abs(x[2])?)
    })?;
    check("if_else", &[&[N, 4], &[4], &[N, 1]], &|f, x| f.if_else(f.gt(x[0], x[1])?, x[1], x[2]))?;
    for (name, function) in methods!([0, 0]: add sub mul div minimum maximum matmul) {
        check(&format!("{name} with itself"), &[&[3, 3]], function)?;
    }
    check("a diamond, and an unused operand", &[&[4], &[2]], &|f, x| {
        let y = f.tanh(x[0])?;
        f.add(f.mul(f.exp(y)?, f.sin(y)?)?, f.mul(y, x[0])?)
    })
}

#[test]
fn ties_share_the_gradient_and_zeros_give_no_nan() -> Result<()> {
    let (a, b): (&[f64], &[f64]) = (&[1.0, 2.0, 3.0], &[2.0, 2.0, 2.0]);
    let (low, high): (&[f64], &[f64]) = (&[1.0, 0.5, 0.0], &[0.0, 0.5, 1.0]);
    check_exactly("minimum", &[a, b], &|f, x| f.minimum(x[0], x[1]), &[low, high])?;
    check_exactly("maximum", &[a, b], &|f, x| f.maximum(x[0], x[1]), &[high, low])?;
    let tied: &[f64] = &[5.0, 1.0, 5.0, 1.0, 1.0, 1.0];
    check_exactly("max", &[tied], &|f, x| f.max(x[0], 0), &[&[0.5, 0.0, 0.5, 0.0, 0.0, 0.0]])?;
    check_exactly("min", &[tied], &|f, x| f.min(x[0], 0), &[&[0.0, 0.25, 0.0, 0.25, 0.25, 0.25]])?;
    let signs: &[f64] = &[-1.0, 0.0, 1.0];
    check_exactly("relu", &[signs], &|f, x| f.relu(x[0]), &[&[0.0, 0.0, 1.0]])?;
    check_exactly("abs", &[signs], &|f, x| f.abs(x[0]), &[signs])?;
    let powers: [&[f64]; 2] = [&[0.0; 3], &[0.0, 1.0, 2.0]];
    check_exactly("pow", &powers, &|f, x| f.pow(x[0], x[1]), &[&[0.0, 1.0, 0.0], &[0.0; 3]])?;
    check_exactly("a pole of pow", &[&[-1.0]], &|f, x| f.pow(0.0, x[0]), &[&[0.0]])?;
    let near_zero = [Operand::new(&[3], [0.0, 0.5, -1.0])];
    for power in [0.0, 1.0, 2.0] {
        check_at(&format!("0^{power}"), &near_zero, &|f, x| f.pow(x[0], power))?;
    }
    for (name, function) in methods!([0]: gelu gelu_tanh silu) {
        check_exactly(name, &[&[-1e4, 0.0, 1e4]], function, &[high])?;
    }
    let far: &[f64] = &[-1e4, -3.0, 0.0, 3.0, 1e4];
    check_exactly("hard_swish", &[far], &|f, x| f.hard_swish(x[0]), &[&[0.0, 0.0, 0.5, 1.0, 1.0]])?;
    check_at("hard_sigmoid", &[Operand::new(&[3], [-4.0, 2.5, 4.0])], &|f, x| {
        f.hard_sigmoid(x[0])
    })?;
    check_exactly("softplus", &[&[-1e4, 0.0, 1e4]], &|f, x| f.softplus(x[0]), &[high])?;
    check_exactly("leaky_relu", &[signs], &|f, x| f.leaky_relu(x[0], 0.25), &[&[0.25, 0.25, 1.0]])?;
    check_exactly("elu", &[&[-1e4, 0.0, 1e4]], &|f, x| f.elu(x[0], 0.5), &[high])?;
    let points: [&[f64]; 2] = [&[0.0, 2.0, 1.0], &[0.0, 2.0, f64::INFINITY]];
    let slopes: [&[f64]; 2] = [&[0.0, 0.25, 0.0], &[0.0, -0.25, 0.0]];
    check_exactly("atan2", &points, &|f, x| f.atan2(x[0], x[1]), &slopes)?;
    let rows = [[2.0, 3.0, -0.5], [2.0, 0.0, -0.5], [0.0, 1.5, 0.0], [0.0; 3]];
    let rows = [Operand::new(&[4, 3], rows.concat())];
    check_at("a product with zeros", &rows, &|f, x| f.product(x[0], 1))
}

#[test]
fn a_copy_passes_the_gradient_and_detach_stops_it() -> Result<()> {
    let x: &[&[f64]] = &[&[3.0]];
    check_exactly("copy", x, &|f, x| f.copy(f.mul(x[0], 2.0)?), &[&[2.0]])?;
    check_exactly("detach", x, &|f, x| f.detach(f.mul(x[0], 2.0)?), &[&[0.0]])?;
    check_exactly("one way of two", x, &|f, x| f.mul(x[0], f.detach(x[0])?), &[&[3.0]])?;
    // Each result is the gradient in question times x, whose own gradient shows it.
    let by = |of_copy: bool, want: f64| {
        let expression: Expression<'_> = &|f, x| {
            let y = f.mul(x[0], 2.0)?;
            let z = f.copy(y)?;
            let (of, by) = if of_copy { (z, y) } else { (y, z) };
            f.mul(x[0], f.gradients(of, &[by])?[0])
        };
        check_exactly("between a value and its copy", x, expression, &[&[want]])
    };
    by(true, 1.0).and(by(false, 0.0))
}

#[test]
fn reductions_over_any_axes() -> Result<()> {
    for axes in [&[0][..], &[1], &[0, 2], &[0, 1, 2], &[]] {
        let all: [(&str, Expression<'_>); _] = [
            ("sum", &|f, x| f.sum(x[0], axes)),
            ("mean", &|f, x| f.mean(x[0], axes)),
            ("product", &|f, x| f.product(x[0], axes)),
            ("max", &|f, x| f.max(x[0], axes)),
            ("min", &|f, x| f.min(x[0], axes)),
        ];
        for (name, function) in all {
            check(&format!("{name} over {axes:?}"), &[&[2, N, 2]], function)?;
        }
    }
    check("an empty sum", &[&[0, 2], &[2]], &|f, x| f.sum(f.mul(x[0], x[1])?, 0))
}

#[test]
fn softmax_and_norms() -> Result<()> {
    for axis in 0..3 {
        check("softmax", &[&[2, N, 3]], &|f, x| f.softmax(x[0], axis))?;
        check("log_softmax", &[&[2, N, 3]], &|f, x| f.log_softmax(x[0], axis))?;
    }
    for shape in [&[2, N, 5][..], &[N, M], &[5]] {
        let row = &shape[shape.len() - 1..];
        check("layer_norm", &[shape, row, row], &|f, x| f.layer_norm(x[0], x[1], x[2], 0.1))?;
        check("rms_norm", &[shape, row], &|f, x| f.rms_norm(x[0], x[1], 0.1))?;
    }
    Ok(())
}

#[test]
fn products_of_every_rank() -> Result<()> {
    let shapes: [[&[usize]; 2]; _] = [
        [&[N, M], &[M, 2]],
        [&[4], &[4]],
        [&[N], &[N, 2]],
        [&[2, 3], &[3]],
        [&[2, N, 4], &[4]],
        [&[4], &[2, 4, 3]],
        [&[N, M, 2], &[2, 3]],
        [&[2, 3], &[N, 3, 2]],
        [&[2, 2, 3], &[2, 3, 2]],
        [&[2, 1, 2, 3], &[N, 3, 1]],
        [&[2, 0], &[0, 3]],
    ];
    for shapes in shapes {
        check(&format!("matmul of {shapes:?}"), &shapes, &|f, x| f.matmul(x[0], x[1]))?;
    }
    for rows in [&[4][..], &[N, 4], &[2, N, 4]] {
        check("linear", &[rows, &[3, 4], &[3]], &|f, x| f.linear(x[0], x[1], x[2]))?;
    }
    check("a whole epilogue", &[&[N, 4], &[4, 4], &[4]], &|f, x| {
        f.add(f.relu(f.add(f.mul(f.matmul(x[0], x[1])?, 0.5)?, x[2])?)?, x[0])
    })?;
    check("packed weights", &[&[N, 2]], &|f, x| {
        let weights = constant(f, &[3, 2], &[1.0, -2.0, 0.5, 0.25, 3.0, -1.0])?;
        f.linear(x[0], f.cast(weights, f.dtype(x[0])?)?, None)
    })
}

#[test]
fn views_and_slices() -> Result<()> {
    let n = Dim::symbol("n", 5)?;
    let all: [(&str, Expression<'_>); _] = [
        ("reshape", &|f, x| f.reshape(x[0], (7, n * 2))),
        ("unsqueeze and squeeze", &|f, x| f.squeeze(f.exp(f.unsqueeze(x[0], 1)?)?, 1)),
        ("permute", &|f, x| f.permute(x[0], [2, 0, 1])),
        ("t", &|f, x| f.t(x[0])),
        ("broadcast_to", &|f, x| f.broadcast_to(f.unsqueeze(x[0], 1)?, (2, n, 3, 7, 2))),
        ("slice", &|f, x| f.slice(x[0], 1, 2, 5)),
        ("a symbolic slice", &|f, x| f.slice(f.slice(x[0], 0, 1, n)?, 1, n - 1, n + 2)),
        ("an empty slice", &|f, x| f.slice(x[0], 1, 3, 3)),
        ("a step", &|f, x| f.slice_step(x[0], 1, 1..7, 2)),
        ("a step back", &|f, x| f.slice_step(x[0], 1, 0..6, -4)),
        ("an open step", &|f, x| f.slice_step(x[0], 0, .., 2)),
        ("an open step back", &|f, x| f.slice_step(x[0], 0, 1.., -2)),
        ("an open step that is empty", &|f, x| f.slice_step(x[0], 0, 3.., -2)),
        ("overlapping open steps", &|f, x| {
            f.mul(f.slice_step(x[0], 0, .., 2)?, f.slice_step(x[0], 0, .., -2)?)
        }),
        ("flip", &|f, x| f.flip(x[0], 0)),
        ("select", &|f, x| f.select(x[0], 0, n - 1)),
        ("overlapping slices", &|f, x| {
            let (a, b) = (f.slice(x[0], 1, 0, 4)?, f.slice_step(x[0], 1, 0..7, -2)?);
            f.add(f.mul(a, b)?, f.mean(x[0], ..)?)
        }),
    ];
    all.into_iter().try_for_each(|(name, function)| check(name, &[&[N, 7, 2]], function))
}

#[test]
fn write_slice_and_concat() -> Result<()> {
    check("write_slice", &[&[2, 6], &[2, N]], &|f, x| f.write_slice(x[0], 1, 1, x[1]))?;
    check("write_slice of a part of itself", &[&[N, 2]], &|f, x| {
        let last = f.shape(x[0])?[0] - 1;
        f.mul(f.write_slice(x[0], 0, last, f.slice(x[0], 0, 0, 1)?)?, x[0])
    })?;
    check("concat", &[&[2, N], &[2, 0], &[2, M]], &|f, x| f.concat(&[x[0], x[1], x[2], x[0]], 1))?;
    check("a long concat", &[&[1], &[2]], &|f, x| f.concat(&x.repeat(10), 0))
}

#[test]
fn gather_and_scatter_with_repeated_and_negative_indices() -> Result<()> {
    let indices = |f: &Function<'_>| constant(f, &[2, 3], &[2i64, 0, 2, -1, -3, 2]);
    for axis in 0..2 {
        check("gather", &[&[N, 4]], &|f, x| f.gather(x[0], axis, indices(f)?))?;
    }
    check("one index", &[&[3, 2]], &|f, x| f.gather(x[0], 0, constant(f, &[], &[1u32])?))?;
    check("a table that is used twice more", &[&[4, 2]], &|f, x| {
        let indices = indices(f)?;
        let rows = || f.gather(x[0], 0, indices);
        f.linear(f.mul(rows()?, rows()?)?, x[0], None)
    })?;
    check("scatter_add", &[&[2, M], &[2, 2, 3]], &|f, x| f.scatter_add(x[0], 1, indices(f)?, x[1]))
}

#[test]
fn rotary_in_both_pairings_with_a_partial_width() -> Result<()> {
    for (name, pairing) in [("halves", Pairing::Halves), ("interleaved", Pairing::Interleaved)] {
        let function: Expression<'_> = &move |f, x| f.rotary(x[0], x[1], x[2], pairing);
        check(name, &[&[N, 4], &[N, 2], &[N, 2]], function)?;
        check(name, &[&[2, N, 7], &[N, 2], &[N, 2]], function)?;
        check(name, &[&[2, 5], &[1], &[1]], function)?;
    }
    Ok(())
}

#[test]
fn attention_with_causality_broadcasts_and_grouped_heads() -> Result<()> {
    let shapes: [[&[usize]; 3]; _] = [
        [&[N, 2], &[M, 2], &[M, 3]],
        [&[4, N], &[2, N], &[2, 2]],
        [&[2, 2, 3, 2], &[2, 1, 3, 2], &[3, 2]],
        [&[1, 2, 2], &[2, 3, 2], &[2, 3, 1]],
        [&[2, 4, 2, 2], &[2, 2, N, 2], &[1, 2, N, 2]],
        [&[6, 2, 2], &[2, 3, 2], &[2, 3, 1]],
    ];
    for shapes in shapes {
        for options in [Attention::new(), Attention::new().causal().scale(0.4)] {
            let name = format!("{options:?} of {shapes:?}");
            check(&name, &shapes, &|f, x| f.attention(x[0], x[1], x[2], options))?;
        }
    }
    check("self-attention", &[&[N, 2]], &|f, x| f.attention(x[0], x[0], x[0], Attention::new()))
}

#[test]
fn attention_with_masks_and_rows_that_see_nothing() -> Result<()> {
    let masks: [(&[usize], &str); _] = [
        (&[3, 4], "1011 0000 0110"),
        (&[4], "0011"),
        (&[3, 1], "1 0 1"),
        (&[4, 1, 4], "1110 0000 0101 1111"),
        (&[], "0"),
    ];
    for (shape, digits) in masks {
        for options in [Attention::new(), Attention::new().causal()] {
            check(digits, &[&[4, 3, 2], &[2, 4, 2], &[2, 4, 2]], &|f, x| {
                f.attention(x[0], x[1], x[2], options.mask(mask(f, shape, digits)?))
            })?;
        }
    }
    Ok(())
}

#[test]
fn attention_with_a_bias_that_broadcasts_or_hides_keys() -> Result<()> {
    for shape in [&[4, 3, 4][..], &[4, 1, 4], &[3, 4], &[]] {
        for options in [Attention::new(), Attention::new().causal()] {
            let shapes = [&[4, 3, 2][..], &[2, 4, 2], &[2, 4, 2], shape];
            check(&format!("a bias of {shape:?}"), &shapes, &|f, x| {
                f.attention(x[0], x[1], x[2], options.bias(x[3]))
            })?;
            check(&format!("a bias of {shape:?} with -inf"), &shapes, &|f, x| {
                let kept = mask(f, &[3, 4], "1011 0000 0110")?;
                let bias = f.if_else(kept, x[3], f64::NEG_INFINITY)?;
                f.attention(x[0], x[1], x[2], options.bias(bias).mask(mask(f, &[4], "1110")?))
            })?;
        }
    }
    Ok(())
}

#[test]
fn attention_ignores_nan_in_keys_and_values_that_no_query_sees() -> Result<()> {
    let mut padded = operands(&[&[2, 2]]);
    let rows = [[0.5, -1.0, 1.5, 0.25], [1.0, 0.75, -0.5, 2.0]];
    padded.extend(rows.map(|row| Operand::new(&[3, 2], row.into_iter().chain([f64::NAN; 2]))));
    let plain = Attention::new();
    for (shape, digits, options) in [
        (&[3][..], "110", plain),
        (&[3], "110", plain.causal()),
        (&[2, 3], "111 110", plain.causal()),
    ] {
        check_at(digits, &padded, &|f, x| {
            f.attention(x[0], x[1], x[2], options.mask(mask(f, shape, digits)?))
        })?;
    }
    Ok(())
}

#[test]
fn attention_ignores_nan_in_a_query_that_sees_no_key() -> Result<()> {
    let mut padded = vec![Operand::new(&[2, 2], [0.5, -1.0, f64::NAN, f64::NAN])];
    padded.extend(operands(&[&[3, 2], &[3, 2]]));
    check_at("a padded query", &padded, &|f, x| {
        f.attention(x[0], x[1], x[2], Attention::new().mask(mask(f, &[2, 3], "111 000")?))
    })
}

#[test]
fn losses_and_dropout() -> Result<()> {
    check("cross_entropy", &[&[2, 2, M]], &|f, x| {
        f.cross_entropy(x[0], constant(f, &[2, 2], &[3u32, 0, 3, 1])?)
    })?;
    check("one label", &[&[3]], &|f, x| f.cross_entropy(x[0], constant(f, &[], &[2i64])?))?;
    let impossible: &[&[f64]] = &[&[0.0, f64::NEG_INFINITY, 0.0]];
    let loss: Expression<'_> = &|f, x| f.cross_entropy(x[0], constant(f, &[], &[2i64])?);
    check_exactly("an impossible class", impossible, loss, &[&[0.5, 0.0, -0.5]])?;
    check("mean_squared_error", &[&[N, 2], &[N, 2]], &|f, x| f.mean_squared_error(x[0], x[1]))?;
    let errors: [&[f64]; 2] = [&[1.0, 5.0], &[2.0, 2.0]];
    let loss: Expression<'_> = &|f, x| f.mean_squared_error(x[0], x[1]);
    check_exactly("its scale", &errors, loss, &[&[-1.0, 3.0], &[1.0, -3.0]])?;
    check("dropout", &[&[N, 8]], &|f, x| {
        f.add(f.dropout(x[0], 0.4)?, f.dropout(f.sin(x[0])?, 0.4)?)
    })
}

/// `a b` for operands of one shape, whose rule is the op itself.
struct Times;

impl CustomOp for Times {
    fn name(&self) -> &str {
        "times"
    }

    fn output(&self, inputs: &[Type]) -> Result<Type> {
        Ok(inputs[0].clone())
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        let held = |&dtype: &DType| with_float!(dtype, T => call.input::<T>(0).is_ok());
        let dtype = [DType::F64, DType::F32, DType::F16, DType::Bf16].into_iter().find(held);
        with_float!(dtype.unwrap(), T => {
            tensor_ops::mul_into(call.input::<T>(0)?, call.input::<T>(1)?, call.output::<T>()?).map(drop)
        })
    }

    fn gradients(
        &self,
        f: &Function<'_>,
        inputs: &[Value],
        _: Value,
        gradient: Value,
    ) -> Result<Vec<Option<Value>>> {
        let times = |other: usize| f.custom(Times, &[gradient, inputs[other]]).map(Some);
        let ignored = std::iter::repeat_n(None, inputs.len() - 2);
        Ok([times(1)?, times(0)?].into_iter().chain(ignored).collect())
    }
}

#[test]
fn a_custom_op_supplies_its_own_rule() -> Result<()> {
    check("times", &[&[N, 2], &[N, 2], &[3]], &|f, x| f.custom(Times, x))
}

#[test]
fn running_products_and_norms_have_two_derivatives_at_a_zero() -> Result<()> {
    for values in [vec![2.0, 0.0, 3.0], vec![3.0, 0.0, 4.0, 0.0, 0.5]] {
        let x = [Operand::new(&[values.len()], values)];
        check_at("cumprod", &x, &|f, x| f.cumprod(x[0], 0))?;
        check_at("norm", &x, &|f, x| f.norm(x[0], 0, 2.0))?;
    }
    Ok(())
}

#[test]
fn running_products_and_statistics_have_gradients_at_any_magnitude() -> Result<()> {
    let second: Expression<'_> = &|f, x| f.slice(f.cumprod(x[0], 0)?, 0, 1, 2);
    check_exactly("underflow", &[&[1e-200, 1e-200, 1e200]], second, &[&[1e-200, 1e-200, 0.0]])?;
    check_exactly("overflow", &[&[1e200, 1e200]], second, &[&[1e200, 1e200]])?;
    check_exactly("a NaN that is left out", &[&[2.0, 3.0, f64::NAN]], second, &[&[3.0, 2.0, 0.0]])?;
    let far = 2f64.powi(53);
    check_exactly("std", &[&[far, far + 2.0]], &|f, x| f.std(x[0], 0, 0), &[&[-0.5, 0.5]])?;
    check_exactly("norm", &[&[1.2e308, -1.6e308]], &|f, x| f.norm(x[0], 0, 2.0), &[&[0.6, -0.8]])
}
