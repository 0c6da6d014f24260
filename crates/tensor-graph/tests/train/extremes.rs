//! Gradients that fit in f32, though a step on the plain way to them does not. In f64 no step is out of
//! range for these inputs, so that is the reference.

use tensor_core::{DType, Result, Tensor};
use tensor_graph::{Attention, Function, Module, Value};

use crate::{assert_close, cpu};

type Expression<'a> = &'a dyn Fn(&Function<'_>, Value) -> Result<Value>;

/// The sum of the expression, and then its gradient.
fn differentiate(dtype: DType, x: &[f64], expression: Expression<'_>) -> Result<Vec<f64>> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let given = f.placeholder::<f64>("x", [x.len()])?;
    let input = f.cast(given, dtype)?;
    let y = f.sum(expression(&f, input)?, ..)?;
    let both = f.concat(&[f.reshape(y, [1])?, f.gradients(y, &[input])?[0]], 0)?;
    f.output("both", f.cast(both, DType::F64)?)?;
    let mut context = module.compile(&cpu(1))?.context()?;
    context.bind(given, &Tensor::from_slice(&cpu(1), [x.len()], x)?)?;
    context.run("f")?.get("both")?.to_vec()
}

#[track_caller]
fn assert_near(what: &str, got: &[f64], want: &[f64]) {
    let is_near = |(got, want): (&f64, &f64)| (got - want).abs() <= 1e-4 * want.abs() + 1e-40;
    assert!(got.iter().zip(want).all(is_near), "{what}: {got:?}, not {want:?}");
}

fn check(what: &str, x: &[f64], expression: Expression<'_>) -> Result<()> {
    let want = differentiate(DType::F64, x, expression)?;
    assert!(want[1..].iter().all(|x| x.abs() < f32::MAX.into()), "{what}: {want:?} does not fit");
    assert_near(what, &differentiate(DType::F32, x, expression)?[1..], &want[1..]);
    Ok(())
}

#[test]
fn products() -> Result<()> {
    let rows: [(&[f64], &[f64]); _] = [
        (&[0.0, 0.0, 1e13, 1e13, 1e13], &[0.0; 5]),
        (&[1e13, -1e13, 1e13], &[-1e26, 1e26, -1e26]),
        (&[1e-17, -1e-17, -1e-17], &[1e-34, -1e-34, -1e-34]),
        (&[0.0, 1e30, 1e30, 1e-30], &[1e30, 0.0, 0.0, 0.0]),
    ];
    for (x, want) in rows {
        assert_near(
            "a product",
            &differentiate(DType::F32, x, &|f, x| f.product(x, 0))?[1..],
            want,
        );
    }
    Ok(())
}

#[test]
fn quotients_and_powers() -> Result<()> {
    check("a small divisor", &[1e-25], &|f, x| f.mul(f.div(1.0, x)?, 1e-20))?;
    check("a large divisor", &[1e10], &|f, x| f.mul(f.div(1e38, x)?, 1e15))?;
    check("rsqrt", &[1e-30, 1.0, 1e20], &|f, x| f.mul(f.rsqrt(x)?, 1e-20))?;
    check("a pole", &[1e-15, -1e-15, 2.0], &|f, x| f.mul(f.pow(x, -2.0)?, 1e-20))?;
    check("a steep slope", &[1.125], &|f, x| f.mul(f.pow(x, 740.0)?, 1e-10))?;
    check("a large power", &[8900.0], &|f, x| f.mul(f.pow(1.0078125, x)?, 1e10))
}

#[test]
fn activations_are_flat_far_out() -> Result<()> {
    let all: [Expression<'_>; _] = [&|f, x| f.gelu(x), &|f, x| f.gelu_tanh(x), &|f, x| f.silu(x)];
    let x = [f64::NEG_INFINITY, -3e38, -1e14, 1e14, 3e38, f64::INFINITY];
    for activation in all {
        assert_eq!(differentiate(DType::F32, &x, activation)?[1..], [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
        assert!(differentiate(DType::F32, &[f64::NAN], activation)?[1].is_nan());
    }
    Ok(())
}

#[test]
fn an_element_that_is_left_out_gets_zero_whatever_its_slope() -> Result<()> {
    let all: [(Expression<'_>, f64); _] = [
        (&|f, x| f.sqrt(x), 0.5),
        (&|f, x| f.rsqrt(x), -0.5),
        (&|f, x| f.log(x), 1.0),
        (&|f, x| f.div(1.0, x), -1.0),
        (&|f, x| f.div(x, x), 0.0),
        (&|f, x| f.mul(x, f.log(x)?), 1.0),
        (&|f, x| f.pow(x, -0.5), -0.5),
        (&|f, x| f.pow(x, x), 1.0),
        (&|f, x| f.exp(f.mul(f.sub(1.0, x)?, 1000.0)?), -1000.0),
        (&|f, x| f.max(f.unsqueeze(f.log(x)?, 1)?, 1), 1.0),
    ];
    for (number, (branch, slope)) in all.into_iter().enumerate() {
        let guarded: Expression<'_> = &|f, x| f.if_else(f.gt(x, 0.0)?, branch(f, x)?, 0.0);
        let got = differentiate(DType::F32, &[-1.0, 0.0, 1.0], guarded)?;
        assert_eq!(got[1..], [0.0, 0.0, slope], "branch {number}");
    }
    // The NaN also passes through each op whose slope is finite for any number.
    let all: [Expression<'_>; _] = [
        &|f, x| f.abs(x),
        &|f, x| f.sin(x),
        &|f, x| f.cos(x),
        &|f, x| f.tanh(x),
        &|f, x| f.erf(x),
        &|f, x| f.sigmoid(x),
        &|f, x| f.silu(x),
        &|f, x| f.gelu(x),
        &|f, x| f.gelu_tanh(x),
        &|f, x| f.reshape(f.softmax(f.unsqueeze(x, 1)?, 1)?, f.shape(x)?),
        &|f, x| f.reshape(f.log_softmax(f.unsqueeze(x, 1)?, 1)?, f.shape(x)?),
    ];
    for (number, outer) in all.into_iter().enumerate() {
        let plain: Expression<'_> = &|f, x| outer(f, f.log(x)?);
        let guarded: Expression<'_> = &|f, x| f.if_else(f.gt(x, 0.0)?, plain(f, x)?, 0.0);
        let got = differentiate(DType::F32, &[-1.0, 0.0, 2.0], guarded)?;
        let unguarded = differentiate(DType::F32, &[-1.0, 2.0], plain)?;
        assert_eq!(got[1..], [0.0, 0.0, unguarded[2]], "op {number}");
        assert!(unguarded[1].is_nan(), "op {number}");
    }
    // One that is not left out is as wrong as it should be.
    let got = differentiate(DType::F32, &[-1.0, 0.0], &|f, x| f.sqrt(x))?;
    assert!(got[1].is_nan() && got[2] == f64::INFINITY, "{got:?}");
    Ok(())
}

#[test]
fn norms_and_softmax() -> Result<()> {
    let weights = |f: &Function<'_>, x: Value, all: [f64; 4]| {
        let all = f.constant("weights", Tensor::from_slice(&cpu(1), [4], &all)?)?;
        f.cast(all, f.dtype(x)?)
    };
    for (size, epsilon) in [(1e30, 1e-5), (1e-3, 1e-5), (1e-20, 1e-5), (1e-25, 0.0)] {
        let x = [1.0, -2.0, 0.5, 3.0].map(|x| x * size);
        let w = [5.0, 1.0, -3.0, 2.0];
        check("rms_norm", &x, &|f, x| f.rms_norm(x, weights(f, x, w)?, epsilon))?;
        check("layer_norm", &x, &|f, x| {
            f.layer_norm(x, weights(f, x, w)?, f.full([4], f.dtype(x)?, 0.0)?, epsilon)
        })?;
    }
    let (x, w) = ([3e38, -3e38, -2e38, 1e38], [5e30, 1e30, -3e30, 2e30]);
    check("rms_norm at the top", &x, &|f, x| f.rms_norm(x, weights(f, x, w)?, 1e-5))?;
    check("layer_norm at the top", &x, &|f, x| {
        f.layer_norm(x, weights(f, x, w)?, f.full([4], f.dtype(x)?, 0.0)?, 1e-5)
    })?;
    check("softmax", &[3.0, 0.0, -200.0, 1.0], &|f, x| {
        f.mul(f.softmax(x, 0)?, weights(f, x, [3e38, -3e38, -3e38, 0.0])?)
    })
}

#[test]
fn attention_in_a_half_type_rounds_its_gradient_once() -> Result<()> {
    // A query, two keys, and two values whose gap is lost in rounding their average.
    let x = [1.0, 0.5, -0.5, 100.0, 101.0];
    for options in [Attention::new(), Attention::new().causal()] {
        let attend: Expression<'_> = &|f, x| {
            let rows = |first: usize, end: usize| f.unsqueeze(f.slice(x, 0, first, end)?, 1);
            f.attention(rows(0, 1)?, rows(1, 3)?, rows(3, 5)?, options)
        };
        let want = differentiate(DType::F64, &x, attend)?;
        for (dtype, slack) in [(DType::Bf16, 2e-3), (DType::F16, 3e-4)] {
            assert_close(&differentiate(dtype, &x, attend)?[1..], &want[1..], slack, "the slopes");
        }
    }
    Ok(())
}

#[test]
fn a_mean_squared_error_whose_largest_square_does_not_fit() -> Result<()> {
    let mut x = [1.0; 100];
    x[7] = 1e20;
    let loss: Expression<'_> = &|f, x| f.mean_squared_error(x, f.full([100], f.dtype(x)?, 0.0)?);
    let got = differentiate(DType::F32, &x, loss)?;
    assert_near("the loss and two slopes", &[got[0], got[1], got[8]], &[1e38, 0.02, 2e18]);
    Ok(())
}
