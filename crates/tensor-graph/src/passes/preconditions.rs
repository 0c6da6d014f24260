//! What a run must be given, and what its sizes must satisfy.
//!
//! All of it is read from the function as it was written, so no pass can change which runs are refused.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tensor_core::op::{Condition, Results};
use tensor_core::{ErrorKind, Result};

use crate::ir::{Dim, Graph, Kind, Node, Symbol, Value, View, with_distinct_names};

/// A placeholder or a symbol is required if an output or an assignment needs it. A run may do without
/// any other, but if it has one, that counts as a required one does.
#[derive(Default)]
pub(crate) struct Preconditions {
    /// Each placeholder that a node reads.
    pub placeholders: Vec<Placeholder>,
    /// Each symbol that a node has, and whether it is required.
    pub symbols: BTreeMap<Symbol, bool>,
    /// The checks that the builder left to each run, in the order of their nodes. Each message names its node.
    pub conditions: Vec<Condition<Dim>>,
}

pub(crate) struct Placeholder {
    /// Its number among the program's leaves.
    pub leaf: usize,
    pub required: bool,
}

impl Preconditions {
    /// No pass has run on `graph`. `leaf` gives the number of a placeholder.
    pub fn of(graph: &Graph, leaf: impl Fn(Value) -> Option<usize>) -> Result<Preconditions> {
        let mut all = Preconditions { conditions: conditions(graph)?, ..Preconditions::default() };
        for (node, required) in graph.nodes.iter().zip(graph.needed()) {
            if let Kind::Placeholder = node.kind {
                all.placeholders
                    .extend(leaf(node.origin).map(|leaf| Placeholder { leaf, required }));
            }
            for symbol in node.symbols() {
                *all.symbols.entry(symbol).or_default() |= required;
            }
        }
        Ok(all)
    }
}

fn conditions(graph: &Graph) -> Result<Vec<Condition<Dim>>> {
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    // A run adds the size of each symbol to the message, so any of them may be mistaken for another.
    let symbols = BTreeSet::from_iter(graph.nodes.iter().flat_map(Node::symbols));
    for node in &graph.nodes {
        let find =
            || conditions_of(graph, node).map_err(|error| node.explain(&error, node.title()));
        // Most nodes have none, and need no look at the symbols.
        if !find()?.iter().all(|condition| seen.contains(&(condition.small, condition.large))) {
            for mut condition in with_distinct_names(symbols.iter().copied(), find)? {
                if seen.insert((condition.small, condition.large)) {
                    condition.problem = format!("{}: {}", node.title(), condition.problem);
                    all.push(condition);
                }
            }
        }
    }
    Ok(all)
}

/// What the node's shape rule requires, and that no size of a result is negative.
fn conditions_of(graph: &Graph, node: &Node) -> Result<Vec<Condition<Dim>>> {
    let (inputs, mut results) = (graph.input_types(node), Results::default());
    match &node.kind {
        Kind::Op(op) => op.results(&inputs, &mut results)?,
        Kind::View(View::Slice(slice)) => {
            slice.require_within(node.ty().shape[slice.axis], &inputs[0].shape, &mut results)?
        }
        _ => {}
    }
    for &size in
        node.results.iter().flat_map(|ty| &ty.shape).filter(|&&size| size.fixed().is_none())
    {
        let problem = format_args!("the size {size} is negative");
        results.require(Dim::ZERO, size, ErrorKind::OutOfBounds, problem)?;
    }
    Ok(results.into_conditions())
}
