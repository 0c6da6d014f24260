//! Dropping the nodes that nothing needs.

use crate::graph::Graph;
use crate::node::Kind;
use crate::preconditions::Preconditions;

/// Unless `enabled`, it drops only those whose presence a run could notice: the nodes that can fail, that
/// draw random numbers, or that need a binding or a size which the run may lack.
pub(crate) fn run(graph: &mut Graph, preconditions: &Preconditions, enabled: bool) {
    let mut stays = graph.needed();
    for (index, node) in graph.nodes.iter().enumerate().filter(|_| !enabled) {
        let is_given = match node.kind {
            Kind::Placeholder => true,
            #[cfg(feature = "train")]
            Kind::Random { .. } => true,
            _ => false,
        };
        stays[index] |= !is_given
            && !graph.can_fail(node)
            && node.inputs.iter().all(|&input| stays[input])
            && node.symbols().all(|symbol| preconditions.symbols[&symbol]);
    }
    graph.idle.retain(|&node| stays[node]);
    graph.prune();
}
