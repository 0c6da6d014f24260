//! Folding what follows a convolution into it, and choosing the values that are kept channels-last.

use std::collections::HashSet;

use tensor_blas::Activation;
use tensor_conv::__private::conv::FilterMatrix;
use tensor_core::__private::Scalar;
use tensor_ops::__private::concat::Concat;
use tensor_ops::__private::map::Map;
use tensor_ops::__private::pad::Pad;
use tensor_ops::backend::Pointwise;

use super::epilogues::activation_of;
use crate::ir::{
    Conv, Dim, Edge, Geometry, Graph, Kind, Node, PerEdge, Resample, Type, View, is_half,
};

/// A larger scale could make filters overflow, where the result does not.
const LARGEST_SCALE: f64 = 65536.0;

/// Fuses epilogues if it `fuses`. If it `folds`, it also turns constant filters into their matrix, and moves into them a
/// scale that follows. It says whether it may have left constants to fold.
pub(crate) fn run(graph: &mut Graph, fuses: bool, folds: bool) -> bool {
    if !graph.nodes.iter().any(|node| node.op_as::<Conv>().is_some()) {
        return false;
    }
    let (uses, mut fusion) = (graph.uses(), Fusion { folds, ..Fusion::default() });
    graph.rebuild(|graph, index, node| {
        let old = node.edges(index);
        let fused = if fuses { fusion.fuse(graph, &node) } else { None };
        let node = fused.unwrap_or_else(|| fusion.with_matrix(graph, node));
        let edges = fusion.push(graph, node);
        fusion
            .used_once
            .extend(old.zip(&edges).filter(|&(old, _)| uses[old] == 1).map(|(_, &new)| new));
        edges
    });
    graph.prune();
    folds
}

/// What is known of the nodes so far.
#[derive(Default)]
struct Fusion {
    folds: bool,
    /// The values that will be folded.
    constants: HashSet<Edge>,
    used_once: HashSet<Edge>,
}

impl Fusion {
    fn push(&mut self, graph: &mut Graph, node: Node) -> Vec<Edge> {
        let is_constant = match &node.kind {
            Kind::Constant(constant) => self.folds && !constant.is_encoded(),
            _ => {
                !node.inputs.is_empty()
                    && node.inputs.iter().all(|x| self.constants.contains(x))
                    && node.symbols().next().is_none()
            }
        };
        let edges = graph.push(node);
        self.constants.extend(edges.iter().filter(|_| is_constant));
        edges
    }

    /// Adds a step of this shape on the way to `node`.
    fn add(
        &mut self,
        graph: &mut Graph,
        node: &Node,
        kind: Kind,
        inputs: &[Edge],
        shape: &[usize],
    ) -> Edge {
        let results = vec![Type::new(node.ty().dtype, shape)];
        self.push(
            graph,
            Node { inputs: inputs.into(), results, name: None, ..node.stand_in(0, kind) },
        )[0]
    }

    /// The node, with its filters as a matrix if it is a convolution and they are constant.
    fn with_matrix(&mut self, graph: &mut Graph, mut node: Node) -> Node {
        let Some(conv) =
            node.op_as::<Conv>().filter(|_| self.constants.contains(&node.inputs[1])).cloned()
        else {
            return node;
        };
        let is_own = self.used_once.contains(&node.inputs[1]);
        let FilterMatrix { split, mut order, shape } = conv.layer.matrix();
        // The transpose is the quicker copy, since each filter stays together. Packing then turns it for nothing.
        order.rotate_right(2);
        let turned = Vec::from_iter(order.iter().map(|&axis| split[axis]));
        for (view, shape) in [
            (View::Reshape, &split[..]),
            (View::Permute(order.to_vec()), &turned),
            (View::Reshape, &[shape[1], shape[0]]),
            (View::Permute(vec![1, 0]), &shape),
        ] {
            node.inputs[1] = self.add(graph, &node, Kind::View(view), &[node.inputs[1]], shape);
        }
        self.used_once.extend(is_own.then_some(node.inputs[1]));
        Node { kind: Kind::of(Conv { has_matrix: true, ..conv }), ..node }
    }

    /// The convolution that can take the place of `node`, if that is an elementwise function of one.
    fn fuse(&mut self, graph: &mut Graph, node: &Node) -> Option<Node> {
        let is_fusible = |&&edge: &&Edge| {
            let source = graph.source(edge);
            source.op_as::<Conv>().is_some()
                && self.used_once.contains(&edge)
                && source.ty() == node.ty()
        };
        // Of two convolutions, the later moves least.
        let (function, edge) = (node.pointwise()?, *node.inputs.iter().filter(is_fusible).max()?);
        let (before, other) =
            (graph.source(edge).clone(), node.inputs.iter().copied().find(|&other| other != edge));
        let (mut conv, mut inputs) = (before.op_as::<Conv>()?.clone(), before.inputs.clone());
        let (literal, epilogue) =
            (other.and_then(|other| graph.source(other).literal()), &mut conv.epilogue);
        let is_open = !epilogue.residual && epilogue.activation.is_none();
        let vector =
            other.filter(|&other| is_open && is_along_channels(graph.ty(other), node.ty()));
        // Folding would round half filters a second time.
        let can_fold = !is_half(node.ty().dtype)
            && inputs[1..].iter().chain(&vector).all(|x| self.constants.contains(x));
        let (channels, matrix) = ([conv.layer.channels()[1]], conv.layer.matrix().shape);
        match (function, vector, literal) {
            (Pointwise::Add, Some(bias), _) if !epilogue.bias => {
                inputs.push(self.add(graph, node, Kind::View(View::Reshape), &[bias], &channels));
                epilogue.bias = true;
            }
            // Filters that others share would be copied.
            (Pointwise::Mul, Some(scale), _)
                if !(self.used_once.contains(&inputs[1]) && is_moderate(graph, scale)) =>
            {
                return None;
            }
            (Pointwise::Add | Pointwise::Mul, Some(vector), _) if can_fold => {
                let vector = self.add(graph, node, Kind::View(View::Reshape), &[vector], &channels);
                let changed = inputs[1..].iter_mut().zip([&matrix[..], &channels]);
                for (input, shape) in changed.skip(usize::from(function == Pointwise::Add)) {
                    *input = self.add(graph, node, node.kind.clone(), &[*input, vector], shape);
                    self.used_once.insert(*input);
                }
            }
            (Pointwise::Add, ..) if is_open => {
                inputs.push(other.filter(|&other| graph.ty(other) == node.ty())?);
                epilogue.residual = true;
            }
            (Pointwise::Minimum, _, Some(Scalar::Float(6.0)))
                if epilogue.activation == Some(Activation::Relu) =>
            {
                epilogue.activation = Some(Activation::Relu6);
            }
            _ if epilogue.activation.is_some() => return None,
            (Pointwise::Maximum, _, Some(Scalar::Float(0.0))) => {
                epilogue.activation = Some(Activation::Relu)
            }
            _ => epilogue.activation = Some(activation_of(function)?),
        }
        Some(Node {
            inputs,
            name: node.name.clone().or(before.name),
            written_as: before.written_as,
            ..node.stand_in(0, Kind::of(conv))
        })
    }
}

/// Whether `scale` is a constant, or a view of one, that is safe to move into filters.
fn is_moderate(graph: &Graph, scale: Edge) -> bool {
    matches!(&graph.source(graph.base(scale)).kind, Kind::Constant(constant) if constant.is_within(LARGEST_SCALE))
}

/// Whether `x` has one number for each channel of `images`, where it broadcasts to them.
fn is_along_channels(x: &Type, images: &Type) -> bool {
    let vector =
        [&[Dim::ONE, images.shape[1]][..], &vec![Dim::ONE; images.shape.len() - 2]].concat();
    x.shape == vector || x.shape == vector[1..]
}

/// Whether a result of `node` is best kept channels-last. Convolutions and pools start that, and the ops between them that
/// work on any layout pass it on.
pub(crate) fn is_channels_last(node: &Node, result: &Type, geometries: &PerEdge<Geometry>) -> bool {
    let passes_on = node.op_as::<Map>().is_some()
        || node.op_as::<Concat>().is_some()
        || node.op_as::<Pad>().is_some();
    let is_turned = |x: &Geometry| {
        x.shape.len() == result.shape.len()
            && !x.is_packed()
            && *x == Geometry::channels_last(&x.shape)
    };
    node.op_as::<Conv>().is_some()
        || node.op_as::<Resample>().is_some()
        || passes_on
            && result.shape.len() > 2
            && node.inputs.iter().any(|&input| is_turned(&geometries[input]))
}
