//! A function as lines of text, which outlast its constants.

use std::collections::HashMap;

use super::edge::{Edge, PerEdge};
use super::graph::Graph;
use super::node::Kind;

/// A line for each node, output and assignment of a graph.
#[derive(Default)]
pub(crate) struct Listing {
    pub name: String,
    pub lines: Vec<Line>,
}

pub(crate) struct Line {
    pub text: String,
    /// The earlier lines that it reads.
    pub inputs: Vec<usize>,
    pub is_op: bool,
}

impl Listing {
    /// `note` gives any remark on the node with this index.
    pub fn of(graph: &Graph, mut note: impl FnMut(usize) -> Option<String>) -> Listing {
        let (labels, mut lines) = (labels(graph), Vec::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            let operands = Vec::from_iter(node.inputs.iter().map(|&input| labels[input].clone()));
            let expression = match &node.kind {
                Kind::Op(op) => op.describe(&operands),
                Kind::View(view) => view.describe(&operands[0]),
                leaf => leaf.name().into(),
            };
            let name = node.name.as_ref().map_or(String::new(), |name| format!(" {name:?}"));
            let note = note(index).map_or(String::new(), |note| format!(" ({note})"));
            let results = labels.of(index).join(", ");
            lines.push(Line {
                text: format!("{results}{name}: {} = {expression}{note}", node.types()),
                inputs: node.inputs.iter().map(|input| input.node).collect(),
                is_op: !node.is_leaf(),
            });
        }
        let root = |what: String, root: Edge| Line {
            text: format!("{what} = {}", labels[root]),
            inputs: vec![root.node],
            is_op: false,
        };
        lines.extend(graph.outputs.iter().map(|(name, x)| root(format!("output {name:?}"), *x)));
        lines.extend(
            graph.assignments.iter().map(|(state, x)| root(format!("assign {state:?}"), *x)),
        );
        Listing { name: graph.name.clone(), lines }
    }
}

/// What each result is called. A node that a pass has added has the label of its origin, and a prime.
fn labels(graph: &Graph) -> PerEdge<String> {
    let mut counts = HashMap::new();
    let mut label = |origin| {
        let earlier = counts.entry(origin).and_modify(|count| *count += 1).or_insert(0);
        format!("{origin:?}{}", "'".repeat(*earlier))
    };
    let origins = graph.nodes.iter().map(|node| {
        let others = (1..node.results.len()).map(|result| node.origin.result(result));
        [node.origin].into_iter().chain(others)
    });
    origins.map(|origins| origins.map(&mut label).collect()).collect()
}
