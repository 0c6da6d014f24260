//! Choosing the memory that each result is written to.

use std::collections::HashMap;

use tensor_ops::__private::Op;

use crate::Value;
use crate::geometry::Geometry;
use crate::graph::Graph;
use crate::node::{Kind, Node};

/// The memory of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Home {
    /// That which this node of the graph was the first to have.
    Node(usize),
    State(Value),
}

/// The home of each node. Unless `enabled`, every result has one of its own.
pub(crate) fn run(graph: &Graph, geometries: &[Geometry], enabled: bool) -> Vec<Home> {
    let (nodes, bases) = (&graph.nodes, graph.bases());
    // The step that writes a node, which for an extra output is that of its formula.
    let step = |index: usize| {
        if let Kind::Extra(_) = nodes[index].kind { nodes[index].inputs[0] } else { index }
    };
    let mut last_use = Vec::from_iter((0..nodes.len()).map(step));
    for (index, node) in nodes.iter().enumerate().filter(|(_, node)| !node.is_view()) {
        node.inputs
            .iter()
            .for_each(|&input| last_use[bases[input]] = last_use[bases[input]].max(step(index)));
    }
    let outputs = graph.outputs.iter().map(|x| x.1);
    outputs
        .chain(graph.assignments.iter().map(|x| x.1))
        .for_each(|root| last_use[bases[root]] = usize::MAX);

    // A result goes straight to the state that it is assigned to, and so does what it is an edit of.
    let mut wishes: HashMap<usize, Value> =
        graph.assignments.iter().map(|&(state, root)| (root, state)).collect();
    for (index, node) in nodes.iter().enumerate().rev() {
        if let (Some(&state), Kind::WriteSlice(_) | Kind::Op(Op::ScatterAdd { .. })) =
            (wishes.get(&index), &node.kind)
            && last_use[node.inputs[0]] == index
        {
            wishes.entry(node.inputs[0]).or_insert(state);
        }
    }

    // Until no step can fail for its data, a state is written only a slice at a time, which can be undone.
    let settled = settled(graph);

    // The node whose value each home holds. A state holds its old value from the very start.
    let states = nodes.iter().enumerate().filter(|(_, node)| matches!(node.kind, Kind::State));
    let mut tenants: HashMap<Home, usize> =
        states.map(|(index, node)| (Home::State(node.origin), index)).collect();
    let mut homes = Vec::<Home>::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        let (now, reader) = (step(index), &nodes[step(index)]);
        let is_free = |home: &Home| {
            let Some(&tenant) = tenants.get(home) else { return true };
            let may_share = |(place, &input): (usize, &usize)| {
                homes[input] != *home
                    || overwrites(reader, place)
                        && geometries[input] == geometries[index]
                        && nodes[input].ty.dtype.size() == node.ty.dtype.size()
            };
            let is_older = step(tenant) < now || matches!(nodes[tenant].kind, Kind::State);
            is_older && last_use[tenant] <= now && reader.inputs.iter().enumerate().all(may_share)
        };
        let home = match node.kind {
            Kind::View(_) => homes[node.inputs[0]],
            Kind::State => Home::State(node.origin),
            _ if node.is_leaf() || !enabled => Home::Node(index),
            _ => {
                let operands = reader.inputs.iter().map(|&input| homes[input]);
                let spent = operands
                    .filter(|home| matches!(home, Home::Node(first) if !nodes[*first].is_leaf()));
                let edits = |home: &Home| {
                    matches!(node.kind, Kind::WriteSlice(_)) && homes[node.inputs[0]] == *home
                };
                let wish = wishes.get(&index).map(|&state| Home::State(state));
                let wish = wish.filter(|home| now >= settled || edits(home));
                wish.into_iter().chain(spent).find(is_free).unwrap_or(Home::Node(index))
            }
        };
        if !node.is_view() && !node.is_leaf() {
            tenants.insert(home, index);
        }
        homes.push(home);
    }
    homes
}

/// The first node from which on a run can no longer fail for its data after it has written something.
pub(crate) fn settled(graph: &Graph) -> usize {
    // A scatter checks its indices before it writes.
    let after = |last: usize| {
        last + usize::from(!matches!(graph.nodes[last].kind, Kind::Op(Op::ScatterAdd { .. })))
    };
    graph.nodes.iter().rposition(|node| graph.can_fail(node)).map_or(0, after)
}

/// Whether the node's kernel can write its result over this input.
fn overwrites(node: &Node, input: usize) -> bool {
    match node.kind {
        Kind::Pointwise(_) | Kind::Fused(_) => true,
        Kind::WriteSlice(_)
        | Kind::Op(
            Op::Softmax { .. } | Op::Norm { .. } | Op::ScatterAdd { .. } | Op::Rotary { .. },
        ) => input == 0,
        _ => false,
    }
}
