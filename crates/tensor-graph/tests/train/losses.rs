//! The losses' options, against their formulas in f64.

use tensor_core::{Result, Tensor};
use tensor_graph::{CrossEntropy, Function, Module, Value};

use crate::{assert_close, cpu};

const LOGITS: [f64; 9] = [0.5, -1.0, 2.0, 3.0, 0.0, -2.0, 1.0, 1.5, -0.5];
const WEIGHTS: [f64; 3] = [0.5, 2.0, 3.0];

/// A loss of `x`, and the gradient of its sum.
fn run(
    shape: &[usize],
    x: &[f64],
    loss: impl Fn(&Function<'_>, Value) -> Result<Value>,
) -> Result<[Vec<f64>; 2]> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let input = f.placeholder::<f64>("x", shape)?;
    let y = loss(&f, input)?;
    f.output("loss", y)?;
    f.output("gradient", f.gradients(f.sum(y, ..)?, &[input])?[0])?;
    let mut context = module.compile(&cpu(1))?.context()?;
    context.bind(input, &Tensor::from_slice(&cpu(1), shape, x)?)?;
    let outputs = context.run("f")?;
    Ok([outputs.get("loss")?.to_vec()?, outputs.get("gradient")?.to_vec()?])
}

fn vector<T: tensor_core::Element>(f: &Function<'_>, x: &[T]) -> Result<Value> {
    f.constant(&T::DTYPE.to_string(), Tensor::from_slice(&cpu(1), [x.len()], x)?)
}

fn reference(
    logits: &[f64],
    labels: [i64; 3],
    weights: [f64; 3],
    smoothing: f64,
    each: bool,
) -> Vec<f64> {
    let (mut losses, mut total) = (vec![0.0; 3], 0.0);
    for (i, label) in labels.into_iter().enumerate().filter(|&(_, label)| label >= 0) {
        let row = &logits[3 * i..][..3];
        let cost = |class: usize| {
            weights[class] * (row.iter().map(|x| x.exp()).sum::<f64>().ln() - row[class])
        };
        losses[i] = (1.0 - smoothing) * cost(label as usize)
            + smoothing * (0..3).map(cost).sum::<f64>() / 3.0;
        total += weights[label as usize];
    }
    if each { losses } else { vec![losses.iter().sum::<f64>() / total] }
}

#[test]
fn cross_entropy_has_its_formula_with_every_mix_of_options() -> Result<()> {
    for mix in 0..16 {
        let [ignores, weighs, smooths, each] = [1, 2, 4, 8].map(|bit| mix & bit != 0);
        let (labels, smoothing) =
            ([2, if ignores { -100 } else { 0 }, 1], if smooths { 0.2 } else { 0.0 });
        let [loss, gradient] = run(&[3, 3], &LOGITS, |f, x| {
            let mut options = CrossEntropy::new().smoothing(smoothing);
            options = if ignores { options.ignore(-100) } else { options };
            options = if weighs { options.class_weights(vector(f, &WEIGHTS)?) } else { options };
            f.cross_entropy_with(
                x,
                vector(f, &labels)?,
                if each { options.per_example() } else { options },
            )
        })?;
        let want = |x: &[f64]| {
            reference(x, labels, if weighs { WEIGHTS } else { [1.0; 3] }, smoothing, each)
        };
        assert_close(&loss, &want(&LOGITS), 1e-12, &format!("loss {mix}"));
        let moved = |i: usize, by: f64| {
            let mut x = LOGITS;
            x[i] += by;
            want(&x).iter().sum::<f64>()
        };
        let slopes = Vec::from_iter((0..9).map(|i| (moved(i, 1e-6) - moved(i, -1e-6)) / 2e-6));
        assert_close(&gradient, &slopes, 1e-7, &format!("gradient {mix}"));
    }
    Ok(())
}

#[test]
fn with_every_label_ignored_the_loss_and_its_gradient_are_0_whatever_the_logits() -> Result<()> {
    let options = CrossEntropy::new().ignore(-100).smoothing(0.1);
    let with = |labels: [i64; 2]| {
        run(&[2, 2], &[f64::NAN, 1.0, f64::INFINITY, 0.0], |f, x| {
            f.cross_entropy_with(x, vector(f, &labels)?, options)
        })
    };
    assert_eq!(with([-100; 2])?, [vec![0.0], vec![0.0; 4]]);
    assert!(with([-100, -1]).unwrap_err().to_string().contains("-1"));
    Ok(())
}

#[test]
fn binary_cross_entropy_holds_at_0_and_for_huge_logits() -> Result<()> {
    let (x, y) = ([0.0, 1.5, -2.0, 1e4, -1e4, f64::INFINITY], [0.25, 1.0, 0.5, 0.0, 0.0, 1.0]);
    let [loss, gradient] = run(&[6], &x, |f, x| f.binary_cross_entropy(x, vector(f, &y)?))?;
    let p = x.map(|x| 1.0 / (1.0 + (-x).exp()));
    let ordinary: f64 = (0..3).map(|i| -y[i] * p[i].ln() - (1.0 - y[i]) * (1.0 - p[i]).ln()).sum();
    assert_close(&loss, &[(ordinary + 1e4) / 6.0], 1e-10, "the loss");
    assert_close(
        &gradient,
        &Vec::from_iter((0..6).map(|i| (p[i] - y[i]) / 6.0)),
        1e-15,
        "the gradient",
    );
    Ok(())
}
