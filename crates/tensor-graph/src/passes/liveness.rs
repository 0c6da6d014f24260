//! How long the memory of each value is needed.

use crate::ir::{Edge, Failure, Graph, PerEdge};

/// The live range of each value. A view has no memory of its own, so reading it reads its base.
pub(crate) struct Liveness {
    bases: PerEdge<Edge>,
    /// For each base, the last node that reads it, or else the one that writes it.
    last_uses: PerEdge<usize>,
}

impl Liveness {
    /// The last use of an output or an assigned value, which outlasts every node.
    pub const END: usize = usize::MAX;

    pub fn of(graph: &Graph) -> Liveness {
        let (mut bases, mut last_uses) = (PerEdge::default(), PerEdge::default());
        for (index, node) in graph.nodes.iter().enumerate() {
            last_uses.push(node.edges(index).map(|_| index));
            if node.is_view() {
                bases.push([bases[node.inputs[0]]]);
            } else {
                bases.push(node.edges(index));
                node.inputs.iter().for_each(|&input| last_uses[bases[input]] = index);
            }
        }
        graph.kept().for_each(|root| last_uses[bases[root]] = Liveness::END);
        Liveness { bases, last_uses }
    }

    /// The value whose memory `edge` is a view of, which may be itself.
    pub fn base(&self, edge: Edge) -> Edge {
        self.bases[edge]
    }

    /// The last node that needs the memory of `edge`.
    pub fn last_use(&self, edge: Edge) -> usize {
        self.last_uses[self.base(edge)]
    }
}

/// The first node that writes only after the run's last chance to fail for its data. From there on, a node
/// may write over a state.
pub(crate) fn commit_point(graph: &Graph) -> usize {
    let after = |(index, node)| match graph.failure(node) {
        Failure::Never => None,
        Failure::BeforeWriting => Some(index),
        Failure::WhileWriting => Some(index + 1),
    };
    graph.nodes.iter().enumerate().rev().find_map(after).unwrap_or(0)
}
