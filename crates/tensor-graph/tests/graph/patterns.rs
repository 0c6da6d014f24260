//! Written-out activations, norms and attention become one op each, and compute what they did.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use tensor_core::{DType, Result, Tensor};
use tensor_graph::{Dim, Function, Keep, Pass, Traced};

use crate::passes::programs;
use crate::{counting, cpu, module_of};

type Formula = for<'f, 'm> fn(&'f Function<'m>, Traced<'f, 'm>) -> Result<Traced<'f, 'm>>;

/// Checks that the pass leaves the op `fused`, or with `None` changes nothing, and that the results agree. Returns them.
#[track_caller]
fn check(fused: Option<&str>, formula: Formula) -> Result<Vec<f32>> {
    let (module, x) =
        module_of((2, Dim::symbol("len", 6)?, 4), |f, x| Ok(formula(f, f.trace(x))?.value()))?;
    let elements =
        Tensor::from_iter(&cpu(1), [2, 4, 4], (0..32).map(|i| (i * i % 23) as f32 / 4.0 - 2.5))?;
    let [with, without] = programs(&module, Pass::FusePatterns)?;
    match fused {
        Some(op) => {
            assert!(with.to_string().contains(op) && !without.to_string().contains(op), "{with}")
        }
        None => assert_eq!(with.to_string(), without.to_string()),
    }
    let [got, expected] = [with, without].map(|program| {
        let mut context = program.context()?;
        context.bind(x, &elements)?;
        context.run("f")?.get::<f32>("y")?.to_vec()
    });
    let (got, expected) = (got?, expected?);
    let agree =
        |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5 * b.abs().max(1.0) || a.is_nan() && b.is_nan();
    assert!(
        got.len() == expected.len() && got.iter().zip(&expected).all(agree),
        "{got:?} is not {expected:?}"
    );
    Ok(got)
}

#[test]
fn activations_are_found_in_any_order_of_their_factors() -> Result<()> {
    check(Some("gelu("), |_, x| (x * ((x / SQRT_2)?.erf()? + 1.0)?)? * 0.5)?;
    check(Some("gelu("), |_, x| (1.0 + (x * (1.0 / SQRT_2))?.erf()?)? * (0.5 * x)?)?;
    check(Some("gelu_tanh("), |_, x| {
        (x * 0.5)? * (((x + (x.pow(3.0)? * 0.044715)?)? * FRAC_2_PI.sqrt())?.tanh()? + 1.0)?
    })?;
    check(Some("silu("), |_, x| x.sigmoid()? * x)?;
    check(Some("hard_swish("), |_, x| x * x.hard_sigmoid()?)?;
    check(None, |_, x| (x * ((x / 1.414)?.erf()? + 1.0)?)? * 0.5)?;
    check(None, |_, x| x.neg()?.sigmoid()? * x)?;
    check(None, |_, x| (x.sigmoid()? * 2.0)? * x).map(drop)
}

fn vector<'f, 'm>(f: &'f Function<'m>, first: usize) -> Result<Traced<'f, 'm>> {
    Ok(f.trace(f.constant(&format!("from {first}"), counting(&cpu(1), &[4], first)?)?))
}

fn by_root<'f, 'm>(x: Traced<'f, 'm>, axis: isize) -> Result<Traced<'f, 'm>> {
    x / (x.pow(2.0)?.mean(Keep(axis))? + 0.01)?.sqrt()?
}

#[test]
fn norms_take_in_their_weight_and_bias_and_nothing_else() -> Result<()> {
    check(Some("layer_norm("), |f, x| {
        (by_root((x - x.mean(Keep(-1))?)?, -1)? * vector(f, 1)?)? + vector(f, 5)?
    })?;
    check(Some("layer_norm("), |f, x| {
        (by_root((x - x.mean(Keep(-1))?)?, -1)? + vector(f, 1)?)? * vector(f, 5)?
    })?;
    check(Some("rms_norm("), |f, x| (vector(f, 1)? * by_root(x, -1)?)? + vector(f, 5)?)?;
    check(Some("rms_norm("), |_, x| x * (1.0 / ((x * x)?.mean(Keep(-1))? + 0.01)?.sqrt()?)?)?;
    check(Some("rms_norm("), |_, x| by_root((x - x.mean(Keep(1))?)?, -1))?;
    check(None, |_, x| by_root(x, 1)).map(drop)
}

fn scores<'f, 'm>(x: Traced<'f, 'm>) -> Result<Traced<'f, 'm>> {
    (x * 0.5)?.matmul((x.sin()?.t()? * 3.0)?)? / 2.0
}

/// Each query sees the keys before it, so the first sees none.
fn earlier<'f, 'm>(f: &'f Function<'m>, x: Traced<'f, 'm>) -> Result<Traced<'f, 'm>> {
    let places = f.trace(f.positions(0, x.shape()?[1])?);
    places.lt(places.unsqueeze(1)?)
}

fn added<'f, 'm>(f: &'f Function<'m>, x: Traced<'f, 'm>, hidden: f32) -> Result<Traced<'f, 'm>> {
    (scores(x)? + earlier(f, x)?.if_else(f.full((), DType::F32, 0.0)?, hidden)?)?.softmax(-1)
}

#[test]
fn attention_keeps_what_a_fully_masked_row_gave() -> Result<()> {
    let fused = Some("attention(");
    check(fused, |_, x| scores(x)?.softmax(-1)?.matmul(x))?;
    assert!(check(fused, |f, x| added(f, x, f32::NEG_INFINITY)?.matmul(x))?[0].is_nan());
    assert!(
        check(fused, |f, x| earlier(f, x)?
            .if_else(scores(x)?, f32::NEG_INFINITY)?
            .softmax(-1)?
            .matmul(x))?[0]
            .is_nan()
    );
    // No query sees the last key.
    let hidden = check(fused, |f, x| {
        let is_last = f.trace(f.positions(0, x.shape()?[1])?).unsqueeze(1)?.eq(3)?;
        earlier(f, x)?
            .if_else(x.matmul(is_last.if_else(f32::NAN, x)?.t()?)?, f32::NEG_INFINITY)?
            .softmax(-1)?
            .matmul(x)
    });
    assert!(hidden?[4..16].iter().all(|x| x.is_finite()));
    let guarded = check(fused, |f, x| {
        let weights = added(f, x, f32::NEG_INFINITY)?;
        weights.is_nan()?.if_else(0.0, weights)?.matmul(x)
    });
    assert_eq!(guarded?[..4], [0.0; 4]);
    // The least number absorbs every score, so the row is the mean of the values.
    let mean = check(fused, |f, x| added(f, x, f32::MIN)?.matmul(x))?[0];
    assert!((mean - (-2.5 + 1.5 + 2.0 - 1.0) / 4.0).abs() < 1e-6, "{mean}");
    check(fused, |f, x| {
        (earlier(f, x)?.not()?.if_else(f32::MIN, scores(x)?)? + x.slice(2, 0, 1)?)?
            .softmax(-1)?
            .matmul(x)
    })?;
    check(None, |f, x| earlier(f, x)?.if_else(scores(x)?, -1e4)?.softmax(-1)?.matmul(x))?;
    check(None, |_, x| scores(x)?.softmax(1)?.matmul(x)).map(drop)
}
