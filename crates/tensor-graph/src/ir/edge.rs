//! The names of a node's results, inside and outside the crate.

use std::fmt;
use std::ops::{Index, IndexMut};

/// A placeholder, a constant, a state, or a result of an op. It is valid in the module that made it, in
/// the clones that are made afterwards, and in their programs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) edge: Edge,
    /// No other node in the process has this stamp, but for this node's copies in clones.
    pub(crate) stamp: u64,
}

impl Value {
    /// Another result of the same node.
    pub(crate) fn result(self, result: usize) -> Value {
        Value { edge: Edge { result, ..self.edge }, ..self }
    }
}

/// `%3` for a node's first result, and `%3.1` for its second.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.edge {
            Edge { node, result: 0 } => write!(f, "%{node}"),
            Edge { node, result } => write!(f, "%{node}.{result}"),
        }
    }
}

/// One result of one node in a list of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Edge {
    pub node: usize,
    pub result: usize,
}

impl Edge {
    /// The first result of `node`, which for most nodes is the only one.
    pub fn first(node: usize) -> Edge {
        Edge { node, result: 0 }
    }
}

/// A table with an entry for each result of each node.
pub(crate) struct PerEdge<T>(Vec<Vec<T>>);

impl<T> Default for PerEdge<T> {
    fn default() -> Self {
        PerEdge(Vec::new())
    }
}

impl<T> PerEdge<T> {
    /// Adds the entries of the next node.
    pub fn push(&mut self, results: impl IntoIterator<Item = T>) {
        self.0.push(results.into_iter().collect());
    }

    /// The entries of one node.
    pub fn of(&self, node: usize) -> &[T] {
        &self.0[node]
    }
}

impl<T> FromIterator<Vec<T>> for PerEdge<T> {
    fn from_iter<I: IntoIterator<Item = Vec<T>>>(nodes: I) -> Self {
        PerEdge(nodes.into_iter().collect())
    }
}

impl<T> Index<Edge> for PerEdge<T> {
    type Output = T;

    fn index(&self, edge: Edge) -> &T {
        &self.0[edge.node][edge.result]
    }
}

impl<T> IndexMut<Edge> for PerEdge<T> {
    fn index_mut(&mut self, edge: Edge) -> &mut T {
        &mut self.0[edge.node][edge.result]
    }
}
