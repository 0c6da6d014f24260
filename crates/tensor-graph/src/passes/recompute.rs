//! Computing a cheap result again, instead of keeping it for a distant use.
//!
//! A backward pass keeps an activation's operand for its derivative, and its result for the next
//! layer's. The second can be had from the first.

use std::collections::HashMap;

use tensor_ops::__private::norm::Norm;

use super::liveness::Liveness;
use crate::ir::{Edge, Graph, Node};

/// The least result that is worth computing again.
const BYTES: usize = 64 << 10;
/// The least number of nodes between two uses for which it is.
const DISTANCE: usize = 32;

pub(crate) fn run(graph: &mut Graph) {
    let again = plan(graph);
    // Where each old node first went, and the latest copy of the result that is there.
    let (mut places, mut latest) = (Vec::new(), HashMap::new());
    let current = |mut node: Node, latest: &HashMap<Edge, Edge>| {
        node.inputs.iter_mut().for_each(|input| *input = *latest.get(input).unwrap_or(input));
        node
    };
    graph.rebuild(|graph, index, node| {
        for first in again.get(&index).into_iter().flatten().map(|&old| Edge::first(places[old])) {
            let copy = graph.push(current(graph.source(first).clone(), &latest));
            latest.insert(first, copy[0]);
        }
        places.push(graph.nodes.len());
        graph.push(current(node, &latest))
    });
}

/// The nodes to compute again before each node.
fn plan(graph: &Graph) -> HashMap<usize, Vec<usize>> {
    let (liveness, mut readers) = (Liveness::of(graph), vec![Vec::new(); graph.nodes.len()]);
    for (index, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|input| readers[input.node].push(index));
    }
    let mut again: HashMap<usize, Vec<usize>> = HashMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let is_cheap = node.pointwise().is_some() || node.op_as::<Norm>().is_some();
        let is_kept = liveness.last_use(Edge::first(index)) == Liveness::END;
        if !is_cheap || is_kept || node.ty().bytes().is_ok_and(|bytes| bytes < BYTES) {
            continue;
        }
        for &[before, reader] in readers[index].array_windows() {
            let lasts = |&input: &Edge| {
                let base = liveness.base(input);
                graph.source(base).is_leaf()
                    || graph.ty(base).shape.is_empty()
                    || liveness.last_use(base).saturating_add(DISTANCE) >= reader
            };
            if reader - before >= DISTANCE && node.inputs.iter().all(lasts) {
                again.entry(reader).or_default().push(index);
            }
        }
    }
    again
}
