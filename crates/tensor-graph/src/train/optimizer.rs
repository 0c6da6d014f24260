//! The rules that turn gradients into new parameters.

use tensor_core::{DType, Result, bail};

use crate::build::Function;
use crate::ir::Value;

/// Stochastic gradient descent, as in PyTorch.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sgd {
    rate: f64,
    momentum: f64,
    weight_decay: f64,
}

impl Sgd {
    /// With this learning rate, no momentum and no weight decay.
    pub fn new(learning_rate: f64) -> Sgd {
        Sgd { rate: learning_rate, momentum: 0.0, weight_decay: 0.0 }
    }

    /// The part of the last step's velocity that is kept, from 0 to below 1.
    pub fn momentum(self, momentum: f64) -> Sgd {
        Sgd { momentum, ..self }
    }

    /// The multiple of each parameter that is added to its gradient.
    pub fn weight_decay(self, weight_decay: f64) -> Sgd {
        Sgd { weight_decay, ..self }
    }
}

/// Adam with decoupled weight decay, as in PyTorch. With a decay of zero it is Adam.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AdamW {
    rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
}

impl AdamW {
    /// With this learning rate, betas of 0.9 and 0.999, an epsilon of 1e-8 and a weight decay of 0.01.
    pub fn new(learning_rate: f64) -> AdamW {
        AdamW { rate: learning_rate, betas: [0.9, 0.999], epsilon: 1e-8, weight_decay: 0.01 }
    }

    /// The parts of the mean gradient and of its mean square that a step keeps, from 0 to below 1.
    pub fn betas(self, first: f64, second: f64) -> AdamW {
        AdamW { betas: [first, second], ..self }
    }

    /// What is added to the root of the mean square.
    pub fn epsilon(self, epsilon: f64) -> AdamW {
        AdamW { epsilon, ..self }
    }

    /// The part of each parameter that a step takes away, for each unit of learning rate.
    pub fn weight_decay(self, weight_decay: f64) -> AdamW {
        AdamW { weight_decay, ..self }
    }
}

/// An [`Sgd`] or an [`AdamW`], by way of `From`.
#[derive(Clone, Copy, Debug)]
pub struct Optimizer(Rule);

#[derive(Clone, Copy, Debug)]
enum Rule {
    Sgd(Sgd),
    AdamW(AdamW),
}

impl From<Sgd> for Optimizer {
    fn from(sgd: Sgd) -> Optimizer {
        Optimizer(Rule::Sgd(sgd))
    }
}

impl From<AdamW> for Optimizer {
    fn from(adam: AdamW) -> Optimizer {
        Optimizer(Rule::AdamW(adam))
    }
}

/// The number of factors that change from step to step. They are a binding, so nothing is recompiled.
pub(super) const FACTORS: usize = 3;

/// Fails unless `value` is at least 0 and below `end`.
pub(super) fn check_setting(op: &str, what: &str, value: f64, end: f64) -> Result<()> {
    if !(0.0..end).contains(&value) {
        bail!(
            InvalidArgument,
            "{op}: the {what} is {value}, and must be at least 0 and below {end}"
        );
    }
    Ok(())
}

/// By multiplications alone, so that it is the same on every platform.
fn power(base: f64, exponent: u64) -> f64 {
    (0..u64::BITS)
        .rev()
        .fold(1.0, |x, bit| x * x * if exponent >> bit & 1 == 1 { base } else { 1.0 })
}

impl Optimizer {
    pub(super) fn check(&self) -> Result<()> {
        check_setting(self.name(), "learning rate", self.learning_rate(), f64::INFINITY)?;
        self.settings().into_iter().try_for_each(|(key, value)| {
            let (what, end) = match key {
                "beta1" => ("first beta", 1.0),
                "beta2" => ("second beta", 1.0),
                "momentum" => (key, 1.0),
                "weight_decay" => ("weight decay", f64::INFINITY),
                _ => (key, f64::INFINITY),
            };
            check_setting(self.name(), what, value, end)
        })
    }

    pub(super) fn with_weight_decay(self, weight_decay: f64) -> Optimizer {
        match self.0 {
            Rule::Sgd(sgd) => sgd.weight_decay(weight_decay).into(),
            Rule::AdamW(adam) => adam.weight_decay(weight_decay).into(),
        }
    }

    pub(super) fn name(&self) -> &'static str {
        if let Rule::Sgd(_) = self.0 { "sgd" } else { "adamw" }
    }

    /// All but the learning rate, under their keys in a checkpoint.
    pub(super) fn settings(&self) -> Vec<(&'static str, f64)> {
        match self.0 {
            Rule::Sgd(x) => vec![("momentum", x.momentum), ("weight_decay", x.weight_decay)],
            Rule::AdamW(x) => vec![
                ("beta1", x.betas[0]),
                ("beta2", x.betas[1]),
                ("epsilon", x.epsilon),
                ("weight_decay", x.weight_decay),
            ],
        }
    }

    /// The largest gradient with which nothing in an update overflows, in a type that holds up to `most`.
    pub(super) fn largest_gradient(&self, rate: f64, most: f64) -> f64 {
        match self.0 {
            Rule::Sgd(x) => most / 2.0 * (1.0 - x.momentum) / rate.max(1.0),
            Rule::AdamW(_) => most.sqrt() / 2.0,
        }
    }

    pub(super) fn learning_rate(&self) -> f64 {
        let (Rule::Sgd(Sgd { rate, .. }) | Rule::AdamW(AdamW { rate, .. })) = self.0;
        rate
    }

    /// The names of what it keeps for each parameter. They are part of a checkpoint's format.
    pub(super) fn states(&self) -> &'static [&'static str] {
        match self.0 {
            Rule::Sgd(Sgd { momentum: 0.0, .. }) => &[],
            Rule::Sgd(_) => &["velocity"],
            Rule::AdamW(_) => &["mean", "mean_square"],
        }
    }

    /// The factors of step `step`, which counts from 1, for a parameter of this type.
    pub(super) fn factors(&self, rate: f64, step: u64, dtype: DType) -> [f64; FACTORS] {
        match self.0 {
            Rule::Sgd(_) => [rate, 0.0, 0.0],
            Rule::AdamW(AdamW { betas, epsilon, weight_decay, .. }) => {
                // A smaller gradient's square underflows, and would be divided by nothing.
                let least =
                    if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
                let epsilon = epsilon.max(least.sqrt());
                let [first, second] = betas.map(|beta| 1.0 - power(beta, step));
                [rate / first * second.sqrt(), epsilon * second.sqrt(), 1.0 - rate * weight_decay]
            }
        }
    }

    /// Moves `states` on, and returns the next value of the parameter, whose true gradient is `gradient` times the scalar
    /// `times`. All have one element type.
    pub(super) fn update(
        &self,
        f: &Function<'_>,
        [value, gradient, times]: [Value; 3],
        states: &mut [Value],
        factors: [Value; FACTORS],
    ) -> Result<Value> {
        match self.0 {
            Rule::Sgd(Sgd { momentum, weight_decay, .. }) => {
                let gradient = f.mul(gradient, times)?;
                let mut change = if weight_decay == 0.0 {
                    gradient
                } else {
                    f.add(gradient, f.mul(value, weight_decay)?)?
                };
                if let [velocity] = states {
                    change = f.add(f.mul(*velocity, momentum)?, change)?;
                    *velocity = change;
                }
                f.sub(value, f.mul(change, factors[0])?)
            }
            Rule::AdamW(AdamW { betas, weight_decay, .. }) => {
                // The scalars are multiplied together first, which leaves the least for each element.
                let average =
                    |state: Value, beta: f64, share: Value| f.add(f.mul(state, beta)?, share);
                let part = |factor: f64| f.mul(gradient, f.mul(times, factor)?);
                let mean = average(states[0], betas[0], part(1.0 - betas[0])?)?;
                let root = part((1.0 - betas[1]).sqrt())?;
                let mean_square = average(states[1], betas[1], f.mul(root, root)?)?;
                states.copy_from_slice(&[mean, mean_square]);
                let spread = f.add(f.sqrt(mean_square)?, factors[1])?;
                let decayed = if weight_decay == 0.0 { value } else { f.mul(value, factors[2])? };
                f.sub(decayed, f.mul(f.div(mean, spread)?, factors[0])?)
            }
        }
    }
}
