//! GELU in both its forms, SiLU and hard swish: each is `x` times a gate that is a function of `x`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensor_ops::backend::Pointwise::{self, Add, Erf, HardSigmoid, Sigmoid, Tanh};

use super::site::Site;
use crate::ir::Edge;

pub(super) fn fuse(site: &mut Site<'_>) -> Option<Edge> {
    site.operands::<2>(site.root, Pointwise::Mul)?;
    let (number, factors) = site.factors(site.root);
    let [a, b] = factors[..] else { return None };
    let (function, x) = [[a, b], [b, a]].into_iter().find_map(|[x, gate]| {
        let function = match number {
            1.0 if site.operands(gate, Sigmoid) == Some([x]) => Pointwise::Silu,
            1.0 if site.operands(gate, HardSigmoid) == Some([x]) => Pointwise::HardSwish,
            0.5 => gelu(site, x, gate)?,
            _ => return None,
        };
        Some((function, x))
    })?;
    site.apply(function, &[x])
}

/// The form of GELU whose gate this is: `1 + erf(x / sqrt(2))`, or `1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))`.
fn gelu(site: &Site<'_>, x: Edge, gate: Edge) -> Option<Pointwise> {
    let [_, curve] = site.either_way(gate, Add).find(|&[one, _]| site.number(one) == Some(1.0))?;
    let is_product = |edge: Edge, number: f64, factors: &[Edge]| {
        let found = site.factors(edge);
        site.is_close(found.0, number) && found.1 == factors
    };
    if let Some([argument]) = site.operands(curve, Erf) {
        return is_product(argument, FRAC_1_SQRT_2, &[x]).then_some(Pointwise::Gelu);
    }
    let [argument] = site.operands(curve, Tanh)?;
    let (number, sum) = site.scaled(argument);
    let is_cubic =
        site.either_way(sum, Add).any(|[a, b]| a == x && is_product(b, 0.044715, &[x; 3]));
    (is_cubic && site.is_close(number, FRAC_2_SQRT_PI * FRAC_1_SQRT_2))
        .then_some(Pointwise::GeluTanh)
}
