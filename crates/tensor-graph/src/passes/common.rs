//! Merging the nodes that compute the same.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher, RandomState};

use crate::ir::Graph;

pub(crate) fn run(graph: &mut Graph) {
    let (hashers, mut buckets) = (RandomState::new(), HashMap::<u64, Vec<usize>>::new());
    graph.rebuild(|graph, _, node| {
        let mut hasher = hashers.build_hasher();
        node.hash_structure(&mut hasher);
        let bucket = buckets.entry(hasher.finish()).or_default();
        match bucket.iter().find(|&&other| graph.nodes[other].computes_as(&node)) {
            Some(&twin) => node.edges(twin).collect(),
            None => {
                bucket.push(graph.nodes.len());
                graph.push(node)
            }
        }
    });
}
