//! Layer norm and RMS norm. The division by the root becomes a norm with no weight or bias, which then takes in the
//! weight and the bias that follow it.

use tensor_ops::__private::norm::Norm;
use tensor_ops::__private::reduce::Reduce;
use tensor_ops::backend::Pointwise::{Add, Div, Mul, Rsqrt, Sqrt, Sub};
use tensor_ops::backend::Reduction;

use super::site::Site;
use crate::ir::{Edge, Node, View};

pub(super) fn fuse(site: &mut Site<'_>) -> Option<Edge> {
    normalised(site).or_else(|| with_vector(site))
}

/// `x / sqrt(mean(x^2) + epsilon)`, where `x` may be a value less its mean.
fn normalised(site: &mut Site<'_>) -> Option<Edge> {
    let root_of = |edge| site.operands(edge, Sqrt);
    let inverse_root_of = |edge| {
        let quotient = site.operands(edge, Div).filter(|&[one, _]| site.number(one) == Some(1.0));
        site.operands(edge, Rsqrt).or_else(|| root_of(quotient?[1]))
    };
    let (x, [sum]) = match site.operands(site.root, Div) {
        Some([x, root]) => (x, root_of(root)?),
        None => {
            site.either_way(site.root, Mul).find_map(|[x, y]| Some((x, inverse_root_of(y)?)))?
        }
    };
    let (epsilon, mean) =
        site.either_way(sum, Add).find_map(|[a, b]| Some((site.number(a)?, b)))?;
    (epsilon > 0.0 && site.factors(row_mean(site, site.own(mean)?)?) == (1.0, vec![x, x]))
        .then_some(())?;

    let node = site.graph.source(x);
    let centres = node.pointwise() == Some(Sub)
        && row_mean(site, site.graph.source(node.inputs[1])) == Some(node.inputs[0]);
    let (mut inputs, width) =
        (vec![if centres { node.inputs[0] } else { x }], *site.graph.ty(x).shape.last()?);
    for neutral in [1.0, 0.0].into_iter().take(1 + usize::from(centres)) {
        let number = site.literal(neutral)?;
        inputs.push(site.view(View::Broadcast, number, &[width])?);
    }
    site.add(Norm { epsilon, centres }, &inputs)
}

/// The operand of a mean that is over the last axis, and keeps it.
fn row_mean(site: &Site<'_>, node: &Node) -> Option<Edge> {
    let Reduce { reduction: Reduction::Mean, axes, formula: None } = node.op_as()? else {
        return None;
    };
    let last = site.graph.ty(node.inputs[0]).shape.len().checked_sub(1)?;
    (axes.keep && axes.mask == 1 << last).then_some(node.inputs[0])
}

/// A norm that has no weight yet times a vector, or one that has no bias yet plus a vector.
fn with_vector(site: &mut Site<'_>) -> Option<Edge> {
    let (norm, inputs) = [(Mul, 1), (Add, 2)].into_iter().find_map(|(function, place)| {
        site.either_way(site.root, function).find_map(|[y, vector]| {
            let node = site.own(y)?;
            let (norm, mut inputs) = (*node.op_as::<Norm>()?, node.inputs.clone());
            let mut later = inputs[1..].iter().zip([1.0, 0.0]).skip(place - 1);
            let is_free = later.all(|(&x, neutral)| site.number(x) == Some(neutral));
            (is_free && site.graph.ty(vector) == site.graph.ty(*inputs.get(place)?))
                .then_some(())?;
            inputs[place] = vector;
            Some((norm, inputs))
        })
    })?;
    site.add(norm, &inputs)
}
