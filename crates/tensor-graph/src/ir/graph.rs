//! One function, taken out of its module for the passes to change.

use std::collections::BTreeSet;

use super::edge::{Edge, PerEdge, Value};
use super::module::{Definition, Module};
use super::node::{Kind, Node};
use super::operation::Failure;
use super::ty::Type;
use super::view::View;

/// A function whose nodes run in their order. Its roots are its outputs, assignments and idle nodes.
pub(crate) struct Graph {
    pub name: String,
    pub nodes: Vec<Node>,
    pub outputs: Vec<(String, Edge)>,
    /// Each state of the module that it assigns, with its next value.
    pub assignments: Vec<(Value, Edge)>,
    /// Nodes that no output or assignment needs. They stay until the pass for dead nodes drops them.
    pub idle: Vec<Edge>,
}

/// For each node, whether one of `roots` needs it.
pub(crate) fn reachable(nodes: &[Node], roots: impl IntoIterator<Item = Edge>) -> Vec<bool> {
    let mut needed = vec![false; nodes.len()];
    roots.into_iter().for_each(|root| needed[root.node] = true);
    for (index, node) in nodes.iter().enumerate().rev() {
        if needed[index] {
            node.inputs.iter().for_each(|input| needed[input.node] = true);
        }
    }
    needed
}

impl Graph {
    pub fn of(module: &Module, function: &Definition) -> Graph {
        let assignment = |&(state, root): &(usize, Edge)| (module.nodes[state].origin, root);
        let mut graph = Graph {
            name: function.name.clone(),
            nodes: Vec::new(),
            outputs: function.outputs.clone(),
            assignments: function.assignments.iter().map(assignment).collect(),
            idle: Vec::new(),
        };
        // The search looks at no other function's nodes, of which there may be far more.
        let gather = |needed: &mut BTreeSet<usize>, mut waiting: Vec<Edge>| {
            while let Some(edge) = waiting.pop() {
                if needed.insert(edge.node) {
                    waiting.extend(&module.nodes[edge.node].inputs);
                }
            }
        };
        let mut needed = BTreeSet::new();
        gather(&mut needed, graph.roots().collect());
        let idle = function.nodes.iter().copied().filter(|node| !needed.contains(node));
        graph.idle = idle.map(Edge::first).collect();
        gather(&mut needed, graph.idle.clone());
        let needed = Vec::from_iter(needed);
        graph.nodes = needed.iter().map(|&node| module.nodes[node].clone()).collect();
        let renumber = |edge: &mut Edge| edge.node = needed.partition_point(|&x| x < edge.node);
        graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).for_each(renumber);
        graph.roots_mut().for_each(renumber);
        graph
    }

    /// The node that computes `edge`.
    pub fn source(&self, edge: Edge) -> &Node {
        &self.nodes[edge.node]
    }

    pub fn ty(&self, edge: Edge) -> &Type {
        &self.source(edge).results[edge.result]
    }

    /// The value that `edge` is a reshape of, through any number of them, or else `edge`.
    pub fn unreshaped(&self, mut edge: Edge) -> Edge {
        while self.source(edge).kind == Kind::View(View::Reshape) {
            edge = self.source(edge).inputs[0];
        }
        edge
    }

    pub fn input_types(&self, node: &Node) -> Vec<&Type> {
        node.inputs.iter().map(|&input| self.ty(input)).collect()
    }

    /// When one of its nodes can fail in a run whose preconditions hold, on a device that works.
    pub fn failure(&self, node: &Node) -> Failure {
        node.op().map_or(Failure::Never, |op| op.failure(&self.input_types(node)))
    }

    /// A table with `value` for each edge.
    pub fn per_edge<T: Clone>(&self, value: T) -> PerEdge<T> {
        self.nodes.iter().map(|node| vec![value.clone(); node.results.len()]).collect()
    }

    /// The outputs and the assigned values, which outlast the run.
    pub fn kept(&self) -> impl Iterator<Item = Edge> {
        let outputs = self.outputs.iter().map(|&(_, root)| root);
        outputs.chain(self.assignments.iter().map(|&(_, root)| root))
    }

    /// For each node, whether an output or an assignment needs it.
    pub fn needed(&self) -> Vec<bool> {
        reachable(&self.nodes, self.kept())
    }

    pub fn roots(&self) -> impl Iterator<Item = Edge> {
        self.kept().chain(self.idle.iter().copied())
    }

    pub fn roots_mut(&mut self) -> impl Iterator<Item = &mut Edge> {
        let outputs = self.outputs.iter_mut().map(|(_, root)| root);
        outputs.chain(self.assignments.iter_mut().map(|(_, root)| root)).chain(&mut self.idle)
    }

    /// How often each edge is an input or a root.
    pub fn uses(&self) -> PerEdge<usize> {
        let mut uses = self.per_edge(0);
        let inputs = self.nodes.iter().flat_map(|node| node.inputs.iter().copied());
        inputs.chain(self.roots()).for_each(|used| uses[used] += 1);
        uses
    }

    /// Adds a node, and returns its results.
    pub fn push(&mut self, node: Node) -> Vec<Edge> {
        let edges = node.edges(self.nodes.len()).collect();
        self.nodes.push(node);
        edges
    }

    /// Makes the list of nodes anew. `visit` gets each node's old index and the node, whose inputs are at
    /// their new places. It pushes what it likes, and returns where each of the node's results now is.
    pub fn rebuild(&mut self, mut visit: impl FnMut(&mut Graph, usize, Node) -> Vec<Edge>) {
        self.refill(|_| true, &mut visit);
    }

    /// Drops the nodes that no root needs.
    pub fn prune(&mut self) {
        let needed = reachable(&self.nodes, self.roots());
        self.refill(|index| needed[index], &mut |graph, _, node| graph.push(node));
    }

    fn refill(
        &mut self,
        keep: impl Fn(usize) -> bool,
        visit: &mut dyn FnMut(&mut Graph, usize, Node) -> Vec<Edge>,
    ) {
        let mut moved = PerEdge::default();
        for (index, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            if keep(index) {
                node.inputs.iter_mut().for_each(|input| *input = moved[*input]);
                moved.push(visit(self, index, node));
            } else {
                moved.push([]);
            }
        }
        self.roots_mut().for_each(|root| *root = moved[*root]);
    }
}
