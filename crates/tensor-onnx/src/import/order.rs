//! Which nodes a graph's outputs need, and in what order.

use std::collections::{HashMap, HashSet};

use tensor_core::{Result, bail};

use crate::file::proto::{Graph, Node};

/// The nodes that `outputs` need, each after those that it reads, and otherwise in the file's order. Also every name that
/// they or the outputs read. Fails for a cycle, or for a name that two nodes write.
pub(super) fn needed<'a>(
    nodes: &'a [Node],
    outputs: &[&'a str],
) -> Result<(Vec<&'a Node>, HashSet<&'a str>)> {
    let mut writers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if writers.insert(&**name, index).is_some() {
                bail!(Format, "two nodes write {name:?}");
            }
        }
    }
    let (mut names, mut waiting, mut sources) =
        (HashSet::new(), outputs.to_vec(), vec![None; nodes.len()]);
    while let Some(name) = waiting.pop() {
        if names.insert(name)
            && let Some(&index) = writers.get(name)
            && sources[index].is_none()
        {
            let read = reads(&nodes[index]);
            sources[index] =
                Some(Vec::from_iter(read.iter().filter_map(|name| writers.get(name).copied())));
            waiting.extend(read);
        }
    }

    // A node's sources are taken once it is in the order, and it is open while it waits for them.
    let (mut order, mut is_open) = (Vec::new(), vec![false; nodes.len()]);
    let mut path = Vec::from_iter((0..nodes.len()).rev());
    while let Some(&index) = path.last() {
        is_open[index] = sources[index].is_some();
        match sources[index].as_mut().map(Vec::pop) {
            Some(Some(source)) if is_open[source] => {
                bail!(Format, "the graph has a cycle through the node {:?}", nodes[source].label())
            }
            Some(Some(source)) => path.push(source),
            Some(None) => {
                sources[index] = None;
                order.push(&nodes[index]);
            }
            None => _ = path.pop(),
        }
    }
    Ok((order, names))
}

/// A node's inputs, and what its graphs take from outside themselves.
fn reads(node: &Node) -> Vec<&str> {
    let inputs = node.inputs.iter().map(String::as_str).filter(|name| !name.is_empty());
    inputs.chain(node.graphs().flat_map(captures)).collect()
}

fn captures(graph: &Graph) -> Vec<&str> {
    let stored = graph.initializers.iter().map(|tensor| &tensor.fields.name);
    let given = graph.inputs.iter().map(|input| &input.name).chain(stored);
    let own = HashSet::<&str>::from_iter(
        given.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).map(String::as_str),
    );
    let all =
        graph.nodes.iter().flat_map(reads).chain(graph.outputs.iter().map(|output| &*output.name));
    all.filter(|name| !own.contains(name)).collect()
}
