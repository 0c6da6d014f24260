//! Folding what follows a product into it.

use tensor_blas::Activation;
use tensor_core::__private::Scalar;
use tensor_core::DType;
use tensor_ops::backend::Pointwise;

use crate::graph::Graph;
use crate::node::{Epilogue, Kind, Node};

pub(crate) fn run(graph: &mut Graph) {
    let uses = graph.uses();
    for index in 0..graph.nodes.len() {
        let node = &graph.nodes[index];
        let Kind::Pointwise(function) = node.kind else { continue };
        let (function, mut operands) = match widened_scaling(graph, &uses, node) {
            Some(operands) => (Pointwise::Mul, operands),
            None => (function, node.inputs.clone()),
        };
        // Of two products, the later moves least.
        operands.sort_unstable_by(|a, b| b.cmp(a));
        let fused = operands.iter().find_map(|&product| {
            let Node { kind: Kind::Matmul(epilogue), inputs, ty, .. } = &graph.nodes[product]
            else {
                return None;
            };
            let other = operands.iter().copied().find(|&other| other != product);
            (uses[product] == 1 && *ty == node.ty).then_some(())?;
            let (epilogue, addend) =
                extend(*epilogue, function, other.map(|other| &graph.nodes[other].kind))?;
            Some((
                product,
                epilogue,
                Vec::from_iter(inputs.iter().copied().chain(other.filter(|_| addend))),
            ))
        });
        if let Some((product, epilogue, inputs)) = fused {
            let name = graph.nodes[product].name.clone();
            let node = &mut graph.nodes[index];
            (node.kind, node.inputs, node.name) =
                (Kind::Matmul(epilogue), inputs, node.name.take().or(name));
        }
    }
    graph.prune();
}

/// The value and the literal, if `node` ends their multiplication by way of f32, which is how a half
/// type is scaled. A product applies its scale in f32 too.
fn widened_scaling(graph: &Graph, uses: &[usize], node: &Node) -> Option<Vec<usize>> {
    let inputs_of = |index: usize, wanted: Pointwise| {
        let Node { kind, inputs, .. } = &graph.nodes[index];
        (matches!(*kind, Kind::Pointwise(f) if f == wanted) && uses[index] == 1).then_some(inputs)
    };
    matches!(node.kind, Kind::Pointwise(Pointwise::Cast(DType::F16 | DType::Bf16))).then_some(())?;
    let factors = inputs_of(node.inputs[0], Pointwise::Mul)?;
    let literal = *factors.iter().find(|&&x| matches!(graph.nodes[x].kind, Kind::Literal(_)))?;
    let widened = factors.iter().find_map(|&x| inputs_of(x, Pointwise::Cast(DType::F32)))?;
    Some(vec![widened[0], literal])
}

/// The epilogue that also does `function`, and whether the `other` operand becomes an addend.
fn extend(before: Epilogue, function: Pointwise, other: Option<&Kind>) -> Option<(Epilogue, bool)> {
    let activation = match (function, other) {
        _ if before.residual => return None,
        // A product scales its partial sums, and so could overflow where this does not.
        (Pointwise::Mul, Some(&Kind::Literal(Scalar::Float(scale))))
            if before == Epilogue::NONE =>
        {
            return (scale.abs() <= 1.0).then_some((Epilogue { scale, ..before }, false));
        }
        (Pointwise::Add, _) if before.bias || before.activation.is_some() => {
            return Some((Epilogue { residual: true, ..before }, true));
        }
        (Pointwise::Add, _) => return Some((Epilogue { bias: true, ..before }, true)),
        (Pointwise::Relu, _) => Activation::Relu,
        (Pointwise::Gelu, _) => Activation::Gelu,
        (Pointwise::GeluTanh, _) => Activation::GeluTanh,
        (Pointwise::Silu, _) => Activation::Silu,
        _ => return None,
    };
    before
        .activation
        .is_none()
        .then_some((Epilogue { activation: Some(activation), ..before }, false))
}
