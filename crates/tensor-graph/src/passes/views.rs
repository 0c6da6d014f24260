//! Giving each value its geometry, and copying only what cannot be a view.

use std::collections::HashSet;

use crate::geometry::Geometry;
use crate::graph::Graph;
use crate::node::{Kind, Node, View};

/// The geometry of each node. Unless `enabled`, every view is copied.
///
/// Afterwards each output is packed and is no state's old value, and each assignment has a packed
/// result of its own.
pub(crate) fn run(graph: &mut Graph, enabled: bool) -> Vec<Geometry> {
    let (uses, mut all) = (graph.uses(), Vec::new());
    let mut used_once = HashSet::new();
    graph.rebuild(|graph, index, mut node| {
        let mut geometry = Geometry::packed(&node.ty.shape);
        if let Kind::View(view) = &node.kind {
            let source = node.inputs[0];
            let attempt = |source: usize, all: &[Geometry]| all[source].view(view, &node.ty.shape);
            // The builder has checked that the view of a packed source is valid.
            if !attempt(source, &all).is_some_and(|view| view.is_valid())
                && !rearrange(graph, &mut all, source, &used_once)
            {
                node.inputs[0] = copy(graph, &mut all, source);
            }
            geometry = attempt(node.inputs[0], &all).unwrap_or(geometry);
        }
        let copied = node.is_view() && !enabled;
        all.push(geometry);
        let place = graph.push(node);
        used_once.extend((uses[index] == 1).then_some(place));
        if copied { copy(graph, &mut all, place) } else { place }
    });

    let assigned = HashSet::<_>::from_iter(graph.assignments.iter().map(|x| x.0));
    let bases = graph.bases();
    for number in 0..graph.outputs.len() {
        let root = graph.outputs[number].1;
        if !all[root].is_packed() || assigned.contains(&graph.nodes[bases[root]].origin) {
            graph.outputs[number].1 = copy(graph, &mut all, root);
        }
    }
    let mut claimed = HashSet::new();
    for number in 0..graph.assignments.len() {
        let root = graph.assignments[number].1;
        if graph.nodes[root].is_view() || graph.nodes[root].is_leaf() || !claimed.insert(root) {
            graph.assignments[number].1 = copy(graph, &mut all, root);
        }
    }
    all
}

fn copy(graph: &mut Graph, all: &mut Vec<Geometry>, source: usize) -> usize {
    all.push(Geometry::packed(&graph.nodes[source].ty.shape));
    graph.push(graph.nodes[source].follower(Kind::Copy, source))
}

/// If `node` permutes a result that nothing else reads, has that written so that `node` is packed.
/// Attention's heads are merged this way. The last axis stays last, as kernels prefer.
fn rearrange(graph: &Graph, all: &mut [Geometry], node: usize, used_once: &HashSet<usize>) -> bool {
    let Node { kind: Kind::View(View::Permute(axes)), inputs, ty, .. } = &graph.nodes[node] else {
        return false;
    };
    let source = &graph.nodes[inputs[0]];
    if !matches!(source.kind, Kind::Op(_) | Kind::Matmul(_) | Kind::Pointwise(_))
        || !used_once.contains(&inputs[0])
        || !used_once.contains(&node)
        || axes.last() != Some(&(axes.len() - 1))
    {
        return false;
    }
    all[node] = Geometry::packed(&ty.shape);
    let back = View::Permute(crate::node::inverse(axes));
    all[inputs[0]] =
        all[node].view(&back, &source.ty.shape).expect("a permutation is always a view");
    true
}
