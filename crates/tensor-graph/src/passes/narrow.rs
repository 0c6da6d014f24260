//! Computing only the rows that a later slice keeps, as when a classifier reads one token of an encoder's last layer.

use tensor_ops::__private::attention::ScaledDotProduct;
use tensor_ops::__private::norm::Norm;

use crate::ir::{
    Dim, Edge, Failure, Geometry, Graph, Kind, Matmul, Node, PerEdge, Slice, Type, View,
};

/// Some elements along one axis.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    slice: Slice,
    count: Dim,
}

/// What the readers of a value need of it.
#[derive(Clone, PartialEq)]
enum Need {
    Nothing,
    Only(Box<Part>),
    All,
}

/// A node that computes only a part of its result, and the part of each input that it then reads.
struct Narrowing {
    result: Part,
    inputs: Vec<Option<Part>>,
}

pub(crate) fn run(graph: &mut Graph) {
    let narrowings = narrowings(graph);
    let is_narrowed = |edge: &Edge| narrowings[edge.node].is_some();
    let old_inputs = Vec::from_iter(graph.nodes.iter().map(|node| node.inputs.clone()));
    graph.rebuild(|graph, index, mut node| {
        let Some(Narrowing { result, inputs }) = &narrowings[index] else {
            // Only a slice reads a narrowed value without being narrowed itself.
            return if old_inputs[index].iter().any(is_narrowed) {
                node.inputs
            } else {
                graph.push(node)
            };
        };
        for ((input, old), part) in node.inputs.iter_mut().zip(&old_inputs[index]).zip(inputs) {
            if let Some(part) = part.filter(|_| !is_narrowed(old)) {
                let slice = graph
                    .source(*input)
                    .stand_in(input.result, Kind::View(View::Slice(part.slice)));
                *input = graph.push(Node {
                    inputs: vec![*input],
                    results: vec![part.of(slice.ty())],
                    ..slice
                })[0];
            }
        }
        node.results[0] = result.of(node.ty());
        graph.push(node)
    });
}

/// Going backwards, a node is narrowed if all its readers need one part, and it can compute that part alone.
fn narrowings(graph: &Graph) -> Vec<Option<Narrowing>> {
    let mut needs: PerEdge<Need> = graph.per_edge(Need::Nothing);
    graph.roots().for_each(|root| needs[root] = Need::All);
    let mut all = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let narrowing = match needs.of(index) {
            [Need::Only(part)] => narrowing(graph, node, **part),
            _ => None,
        };
        for (place, &input) in node.inputs.iter().enumerate() {
            let part = match (&narrowing, &node.kind) {
                (Some(narrowing), _) => narrowing.inputs[place],
                (None, &Kind::View(View::Slice(slice))) => {
                    Some(Part { slice, count: node.ty().shape[slice.axis] })
                }
                _ => None,
            };
            let need = part.map_or(Need::All, |part| Need::Only(Box::new(part)));
            needs[input] = if needs[input] == Need::Nothing || needs[input] == need {
                need
            } else {
                Need::All
            };
        }
        all.push(narrowing);
    }
    all.reverse();
    all
}

fn narrowing(graph: &Graph, node: &Node, result: Part) -> Option<Narrowing> {
    let (shape, types, axis) = (&node.ty().shape, graph.input_types(node), result.slice.axis);
    let from_end = shape.len() - axis;
    // The same axis of an input that broadcasts against the result, unless it is broadcast along that.
    let aligned = |input: usize| {
        let own = &types[input].shape;
        own.len().checked_sub(from_end).filter(|&own_axis| own[own_axis] == shape[axis])
    };
    let mut axes = vec![None; types.len()];
    match &node.kind {
        Kind::View(View::Permute(order)) => axes[0] = Some(order[axis]),
        Kind::View(View::Reshape) => {
            let (own, before) = (&types[0].shape, Dim::product(&shape[..axis]));
            axes[0] = Some(
                (0..own.len())
                    .find(|&i| own[i] == shape[axis] && Dim::product(&own[..i]) == before)?,
            );
        }
        // A row that is left out could not fail.
        _ if graph.failure(node) != Failure::Never => return None,
        _ if node.pointwise().is_some() => axes = (0..types.len()).map(aligned).collect(),
        _ if node.op_as::<Norm>().is_some() && from_end > 1 => axes[0] = aligned(0),
        _ if node.op_as() == Some(&Matmul::PLAIN)
            && from_end == 2
            && types.iter().all(|ty| ty.shape.len() > 1) =>
        {
            axes[0] = aligned(0);
        }
        _ if node.op_as::<ScaledDotProduct>().is_some_and(|op| !op.causal) && from_end == 2 => {
            axes = (0..types.len())
                .map(|input| aligned(input).filter(|_| !matches!(input, 1 | 2)))
                .collect();
        }
        _ => return None,
    }
    let along = |axis| Part { slice: Slice { axis, ..result.slice }, ..result };
    let inputs = Vec::from_iter(axes.into_iter().map(|axis| axis.map(along)));
    let can_be_taken =
        inputs.iter().zip(&types).all(|(part, ty)| part.is_none_or(|part| part.is_valid(ty)));
    (can_be_taken && result.count.bound() < shape[axis].bound())
        .then_some(Narrowing { result, inputs })
}

impl Part {
    fn of(&self, whole: &Type) -> Type {
        let mut ty = whole.clone();
        ty.shape[self.slice.axis] = self.count;
        ty
    }

    fn is_valid(&self, whole: &Type) -> bool {
        self.of(whole).check().is_ok()
            && Geometry::packed(&whole.shape).slice(self.slice, &whole.shape).is_valid()
    }
}
