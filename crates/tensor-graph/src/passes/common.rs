//! Merging the nodes that compute the same.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use tensor_core::__private::Scalar;

use crate::graph::Graph;
use crate::node::{Kind, Node, View};

pub(crate) fn run(graph: &mut Graph) {
    let (hasher, mut buckets) = (RandomState::new(), HashMap::<u64, Vec<usize>>::new());
    graph.rebuild(|graph, _, node| {
        let bucket = buckets.entry(hash(&node, hasher.build_hasher())).or_default();
        let twin = bucket.iter().copied().find(|&other| graph.nodes[other].computes_as(&node));
        twin.unwrap_or_else(|| {
            bucket.push(graph.nodes.len());
            graph.push(node)
        })
    });
}

/// The same for nodes that compute the same. It leaves out the settings that have few values in one graph.
fn hash(node: &Node, mut state: impl Hasher) -> u64 {
    (node.op(), &node.inputs, &node.ty).hash(&mut state);
    match &node.kind {
        Kind::Placeholder | Kind::State | Kind::Parameter => node.origin.hash(&mut state),
        Kind::Constant(constant) => constant.key().hash(&mut state),
        #[cfg(feature = "train")]
        Kind::Random { number, .. } => number.hash(&mut state),
        Kind::Literal(Scalar::Float(value)) => value.to_bits().hash(&mut state),
        Kind::Literal(Scalar::Int(value)) => value.hash(&mut state),
        Kind::Size(size) | Kind::Positions(size) => size.hash(&mut state),
        Kind::View(View::Slice(slice)) | Kind::WriteSlice(slice) => slice.first.hash(&mut state),
        Kind::Custom(custom) => Arc::as_ptr(&custom.0).addr().hash(&mut state),
        _ => {}
    }
    state.finish()
}
