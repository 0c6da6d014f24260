//! Recognising activations, norms and attention where they are written out in simpler ops, as exporters write them.

mod activations;
mod attention;
mod norms;
mod site;

use std::collections::HashMap;

use self::site::Site;
use crate::ir::Graph;

/// Says whether it has found any. What it adds may then be worth merging and folding.
pub(crate) fn run(graph: &mut Graph) -> bool {
    let (old_uses, mut uses, mut found) = (graph.uses(), HashMap::new(), false);
    graph.rebuild(|graph, index, node| {
        let (old, is_float) = (node.edges(index), node.ty().dtype.is_float());
        let mut edges = graph.push(node);
        let root = edges[0];
        let mut site = Site { graph, root, uses: &uses };
        let patterns = [activations::fuse, norms::fuse, attention::fuse];
        let fused = patterns.iter().filter(|_| is_float).find_map(|fuse| {
            fuse(&mut site).filter(|&fused| site.graph.ty(fused) == site.graph.ty(root))
        });
        if let Some(fused) = fused {
            (edges[0], found) = (fused, true);
        }
        uses.extend(old.zip(&edges).map(|(old, &new)| (new, old_uses[old])));
        edges
    });
    graph.prune();
    found
}
