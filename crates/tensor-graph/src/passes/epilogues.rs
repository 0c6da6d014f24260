//! Folding what follows a product into it.

use tensor_blas::Activation;
use tensor_core::__private::Scalar;
use tensor_core::DType;
use tensor_ops::backend::Pointwise;

use crate::ir::{Edge, Graph, Kind, Matmul, Node, PerEdge};

pub(crate) fn run(graph: &mut Graph) {
    let uses = graph.uses();
    for index in 0..graph.nodes.len() {
        if let Some(fused) = fuse(graph, &uses, &graph.nodes[index]) {
            graph.nodes[index] = fused;
        }
    }
    graph.prune();
}

/// The product that can take the place of `node`, if that is an elementwise function of one.
fn fuse(graph: &Graph, uses: &PerEdge<usize>, node: &Node) -> Option<Node> {
    let (function, mut operands) = match widened_scaling(graph, uses, node) {
        Some(operands) => (Pointwise::Mul, operands),
        None => (node.pointwise()?, node.inputs.clone()),
    };
    // Of two products, the later moves least.
    operands.sort_unstable_by(|a, b| b.cmp(a));
    operands.iter().find_map(|&edge| {
        let product = graph.source(edge);
        let before =
            *product.op_as::<Matmul>().filter(|_| uses[edge] == 1 && product.ty() == node.ty())?;
        let other = operands.iter().copied().find(|&other| other != edge);
        let after =
            extend(before, function, other.and_then(|other| graph.source(other).literal()))?;
        let addend = other.filter(|_| function == Pointwise::Add);
        Some(Node {
            inputs: product.inputs.iter().copied().chain(addend).collect(),
            name: node.name.clone().or(product.name.clone()),
            written_as: product.written_as,
            ..node.stand_in(0, Kind::of(after))
        })
    })
}

/// The value and the literal, if `node` ends their multiplication by way of f32, which is how a half
/// type is scaled. A product applies its scale in f32 too.
fn widened_scaling(graph: &Graph, uses: &PerEdge<usize>, node: &Node) -> Option<Vec<Edge>> {
    let inputs_of = |edge: Edge, wanted: Pointwise| {
        let node = graph.source(edge);
        (node.pointwise() == Some(wanted) && uses[edge] == 1).then_some(&node.inputs)
    };
    matches!(node.pointwise()?, Pointwise::Cast(DType::F16 | DType::Bf16)).then_some(())?;
    let factors = inputs_of(node.inputs[0], Pointwise::Mul)?;
    let literal = *factors.iter().find(|&&x| graph.source(x).literal().is_some())?;
    let widened = factors.iter().find_map(|&x| inputs_of(x, Pointwise::Cast(DType::F32)))?;
    Some(vec![widened[0], literal])
}

/// The product that also does `function`, whose other operand may be a `literal`.
fn extend(before: Matmul, function: Pointwise, literal: Option<Scalar>) -> Option<Matmul> {
    let activation = match (function, literal) {
        _ if before.residual => return None,
        // A product scales its partial sums, and so could overflow where this does not.
        (Pointwise::Mul, Some(Scalar::Float(scale))) if before == Matmul::PLAIN => {
            return (scale.abs() <= 1.0).then_some(Matmul { scale, ..before });
        }
        (Pointwise::Add, _) if before.bias || before.activation.is_some() => {
            return Some(Matmul { residual: true, ..before });
        }
        (Pointwise::Add, _) => return Some(Matmul { bias: true, ..before }),
        _ => activation_of(function)?,
    };
    before.activation.is_none().then_some(Matmul { activation: Some(activation), ..before })
}

pub(super) fn activation_of(function: Pointwise) -> Option<Activation> {
    Some(match function {
        Pointwise::Relu => Activation::Relu,
        Pointwise::Gelu => Activation::Gelu,
        Pointwise::GeluTanh => Activation::GeluTanh,
        Pointwise::Silu => Activation::Silu,
        Pointwise::HardSwish => Activation::HardSwish,
        _ => return None,
    })
}
