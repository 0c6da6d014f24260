//! A model's own functions, and the limits on what they may expand to.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use tensor_core::{Result, bail};

use crate::file::proto::{self, Function, Node, is_standard};

const OPSETS: RangeInclusive<i64> = 7..=27;
/// The most functions and branches within one another.
const MOST_DEPTH: usize = 32;
/// The most nodes, once each call is replaced by its function.
const MOST_NODES: usize = 200_000;

/// A domain, a name and an overload.
type Key<'a> = [&'a str; 3];

pub(super) struct Functions<'a>(HashMap<Key<'a>, &'a Function>);

/// What some nodes expand to.
#[derive(Clone, Copy, Default)]
struct Extent {
    nodes: usize,
    depth: usize,
}

impl<'a> Functions<'a> {
    /// Fails if the graph is past a limit.
    pub fn new(model: &'a proto::Model, graph: &'a proto::Graph) -> Result<Functions<'a>> {
        let entry = |function: &'a Function| {
            ([&*function.domain, &function.name, &function.overload], function)
        };
        let functions = Functions(model.functions.iter().map(entry).collect());
        match functions.extent(&graph.nodes, 0, &mut HashMap::new())?.nodes {
            ..=MOST_NODES => Ok(functions),
            _ => bail!(
                Unsupported,
                "with its functions expanded it has more than {MOST_NODES} nodes"
            ),
        }
    }

    /// The function that the node calls, if it calls one.
    pub fn of(&self, node: &'a Node) -> Option<&'a Function> {
        self.0.get(&key(node)).copied()
    }

    fn extent(
        &self,
        nodes: &'a [Node],
        level: usize,
        known: &mut HashMap<Key<'a>, Extent>,
    ) -> Result<Extent> {
        let mut all = Extent { nodes: nodes.len(), depth: 0 };
        let check = |depth: usize| match level + depth {
            ..=MOST_DEPTH => Ok(()),
            _ => bail!(
                Unsupported,
                "a function calls itself, or functions and graphs nest more than {MOST_DEPTH} deep"
            ),
        };
        check(0)?;
        for node in nodes {
            let mut inner = node
                .graphs()
                .map(|graph| self.extent(&graph.nodes, level + 1, known))
                .collect::<Result<Vec<_>>>()?;
            if let Some(function) = self.of(node) {
                if !known.contains_key(&key(node)) {
                    let extent = self.extent(&function.nodes, level + 1, known)?;
                    known.insert(key(node), extent);
                }
                inner.push(known[&key(node)]);
            }
            for Extent { nodes, depth } in inner {
                all = Extent {
                    nodes: all.nodes.saturating_add(nodes),
                    depth: all.depth.max(depth + 1),
                };
            }
        }
        check(all.depth).map(|()| all)
    }
}

fn key(node: &Node) -> Key<'_> {
    [&node.domain, &node.operator, &node.overload]
}

/// The version of ONNX's own operators, if it is among these.
pub(super) fn opset(opsets: &[proto::Opset]) -> Result<Option<i64>> {
    match opsets.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version) {
        Some(version) if !OPSETS.contains(&version) => bail!(
            Unsupported,
            "it uses opset {version}, and only {} to {} are supported: convert it with `onnx.version_converter`",
            OPSETS.start(),
            OPSETS.end()
        ),
        version => Ok(version),
    }
}
