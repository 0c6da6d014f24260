//! Dropping the nodes that nothing needs.

use super::preconditions::Preconditions;
use crate::ir::{Failure, Graph, Kind};

/// Unless `enabled`, it drops only those whose presence a run could notice: the nodes that can fail, that
/// draw random numbers, or that need a binding or a size which the run may lack.
pub(crate) fn run(graph: &mut Graph, preconditions: &Preconditions, enabled: bool) {
    let mut stays = graph.needed();
    for (index, node) in graph.nodes.iter().enumerate().filter(|_| !enabled) {
        let is_given = node.kind == Kind::Placeholder || node.op().is_some_and(|op| op.draws());
        stays[index] |= !is_given
            && graph.failure(node) == Failure::Never
            && node.inputs.iter().all(|input| stays[input.node])
            && node.symbols().all(|symbol| preconditions.symbols[&symbol]);
    }
    graph.idle.retain(|idle| stays[idle.node]);
    graph.prune();
}
