//! Attention: a product of queries and keys, then any scale, biases and masks, a softmax, and a product with the values.
//!
//! The fused op gives zeros to a query whose scores are all `-inf`, where a softmax gives NaN. So unless the pattern itself
//! turns that NaN into zeros, such a query gets a bias of NaN.

use tensor_ops::__private::Reduced;
use tensor_ops::__private::attention::ScaledDotProduct;
use tensor_ops::__private::softmax::Softmax;
use tensor_ops::__private::statistics::{Measure, Statistic};
use tensor_ops::backend::Pointwise::{Add, Eq, IfElse, IsNan, Ne};

use super::site::Site;
use crate::ir::{Edge, Kind, Matmul, View, is_half};

/// A score plus a number below this is that number, so a mask that fills with it may add it instead.
const ABSORBS: f64 = -1e30;
/// The most biases and masks.
const MOST_CHANGES: usize = 4;

/// What is done to the scaled scores.
enum Change {
    Add(Edge),
    /// The scores stay where the mask is `keeps`, and elsewhere become `fill`.
    Fill {
        mask: Edge,
        keeps: bool,
        fill: f64,
    },
}

pub(super) fn fuse(site: &mut Site<'_>) -> Option<Edge> {
    let [weights, v] = product(site, site.root)?;
    let guarded = without_nan(site, weights);
    let softmax = guarded.map_or(site.own(weights), |inner| Some(site.graph.source(inner)))?;
    let last = softmax.ty().shape.len().checked_sub(1)?;
    softmax.op_as().filter(|&op: &&Softmax| *op == Softmax { axis: last, log: false })?;
    let (scale, [q, turned], changes) = scores(site, softmax.inputs[0], MOST_CHANGES)?;
    // A product with weights is better packed. In a half type, a score and its mask are rounded together.
    let has_weights = matches!(site.graph.source(site.graph.base(turned)).kind, Kind::Constant(_));
    if has_weights || is_half(site.graph.ty(q).dtype) && !changes.is_empty() {
        return None;
    }

    let ((of_q, q), (of_k, turned)) = (site.scaled(q), site.scaled(turned));
    let mut inputs = vec![q, transposed(site, turned)?, v];
    if !changes.is_empty() {
        let bias = bias(site, &changes)?;
        inputs.push(if guarded.is_some() { bias } else { with_nan_rows(site, bias)? });
    }
    // Filling hides a score of NaN, which a bias alone would not.
    if changes.iter().any(|change| matches!(change, Change::Fill { fill: f64::NEG_INFINITY, .. })) {
        let lowest = site.literal(f64::NEG_INFINITY)?;
        inputs.push(site.apply(Ne, &[inputs[3], lowest])?);
    }
    let (scale, biased) = (Some(scale * of_q * of_k), !changes.is_empty());
    site.add(ScaledDotProduct { scale, biased, ..Default::default() }, &inputs)
}

/// The operands of a plain product of matrices.
fn product(site: &Site<'_>, edge: Edge) -> Option<[Edge; 2]> {
    let node = site.own(edge).filter(|node| node.op_as() == Some(&Matmul::PLAIN))?;
    let operands: [Edge; 2] = node.inputs[..].try_into().ok()?;
    operands.iter().all(|&x| site.graph.ty(x).shape.len() >= 2).then_some(operands)
}

/// The `x` of `if_else(is_nan(x), 0, x)`, which is how PyTorch's attention is exported.
fn without_nan(site: &Site<'_>, edge: Edge) -> Option<Edge> {
    let [is_nan, zero, x] = site.operands(edge, IfElse)?;
    let fits = site.operands(is_nan, IsNan) == Some([x]) && site.number(zero) == Some(0.0);
    (fits && site.uses.get(&x) == Some(&2) && site.graph.ty(x) == site.graph.ty(edge)).then_some(x)
}

/// The scale of some scores, the operands of their product, and the changes after that in their order.
fn scores(site: &Site<'_>, edge: Edge, room: usize) -> Option<(f64, [Edge; 2], Vec<Change>)> {
    let (scale, unscaled) = site.scaled(edge);
    if let Some(operands) = product(site, unscaled) {
        return Some((scale, operands, Vec::new()));
    }
    let sums = site.either_way(edge, Add).map(|[before, bias]| (before, Change::Add(bias)));
    let choices = site.operands(edge, IfElse).into_iter();
    let choices = choices.flat_map(|[mask, a, b]| [(mask, true, a, b), (mask, false, b, a)]);
    let fills = choices.filter_map(|(mask, keeps, before, fill)| {
        let fill = site.number(fill).filter(|&fill| fill < ABSORBS)?;
        Some((before, Change::Fill { mask, keeps, fill }))
    });
    sums.chain(fills).find_map(|(before, change)| {
        (site.graph.ty(before) == site.graph.ty(edge)).then_some(())?;
        let (scale, operands, mut changes) = scores(site, before, room.checked_sub(1)?)?;
        changes.push(change);
        Some((scale, operands, changes))
    })
}

/// The one bias that makes all the changes.
fn bias(site: &mut Site<'_>, changes: &[Change]) -> Option<Edge> {
    let mut bias = None;
    for change in changes {
        bias = Some(match (change, bias) {
            (&Change::Add(first), None) => first,
            (&Change::Add(more), Some(before)) => site.apply(Add, &[before, more])?,
            (&Change::Fill { mask, keeps, fill }, _) => {
                let (before, fill) = (bias.or_else(|| site.literal(0.0))?, site.literal(fill)?);
                site.apply(
                    IfElse,
                    &if keeps { [mask, before, fill] } else { [mask, fill, before] },
                )?
            }
        });
    }
    bias
}

fn with_nan_rows(site: &mut Site<'_>, bias: Edge) -> Option<Edge> {
    let axes = Reduced { mask: 1 << site.graph.ty(bias).shape.len().checked_sub(1)?, keep: true };
    let (lowest, nan) = (site.literal(f64::NEG_INFINITY)?, site.literal(f64::NAN)?);
    let is_masked = site.apply(Eq, &[bias, lowest])?;
    let is_empty = site.add(Statistic { measure: Measure::All, axes }, &[is_masked])?;
    site.apply(IfElse, &[is_empty, nan, bias])
}

/// `x` with its last two axes swapped. One exporter swaps them with the leading axes merged, which would take a copy.
fn transposed(site: &mut Site<'_>, x: Edge) -> Option<Edge> {
    let swapped = |rank: usize| Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2]));
    let own = &site.graph.ty(x).shape;
    let (order, inner) = (swapped(own.len()), site.graph.source(site.graph.unreshaped(x)));
    let shape = Vec::from_iter(order.iter().map(|&axis| own[axis]));
    if let Kind::View(View::Permute(axes)) = &inner.kind
        && inner.ty().shape.ends_with(&own[own.len() - 2..])
        && *axes == swapped(axes.len())
    {
        let mut before = inner.inputs[0];
        while site.graph.ty(before).shape != shape
            && site.graph.source(before).kind == Kind::View(View::Reshape)
        {
            before = site.graph.source(before).inputs[0];
        }
        if site.graph.ty(before).shape == shape {
            return Some(before);
        }
    }
    site.view(View::Permute(order), x, &shape)
}
