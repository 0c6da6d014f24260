//! One function, taken out of its module for the passes to change.

use std::collections::{BTreeSet, HashMap};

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
        let substituted = |edge: Edge| {
            module.substitutes.get(&edge.node).map_or(edge, |nodes| Edge::first(nodes.end - 1))
        };
        // The search looks at no other function's nodes, of which there may be far more.
        let gather = |needed: &mut BTreeSet<usize>, mut waiting: Vec<Edge>| {
            while let Some(edge) = waiting.pop().map(substituted) {
                if needed.insert(edge.node) {
                    waiting.extend(&module.nodes[edge.node].inputs);
                }
            }
        };
        let mut needed = BTreeSet::new();
        gather(&mut needed, graph.roots().collect());
        let added = function.nodes.iter().map(|&node| substituted(Edge::first(node)));
        graph.idle = added.filter(|edge| !needed.contains(&edge.node)).collect();
        gather(&mut needed, graph.idle.clone());

        // A substitute runs in the place of its node, and the leaves that it reads come before that.
        let mut places = HashMap::new();
        for (&old, nodes) in &module.substitutes {
            let leaves = nodes
                .clone()
                .flat_map(|node| &module.nodes[node].inputs)
                .filter(|x| module.nodes[x.node].is_leaf());
            places.extend(leaves.filter(|leaf| leaf.node > old).map(|leaf| (leaf.node, 0)));
            places.extend(nodes.clone().map(|node| (node, old)));
        }
        let key = |node: usize| (*places.get(&node).unwrap_or(&node), node);
        let mut needed = Vec::from_iter(needed);
        needed.sort_by_key(|&node| key(node));
        graph.nodes = needed.iter().map(|&node| module.nodes[node].clone()).collect();
        let renumber = |edge: &mut Edge| {
            let old = substituted(*edge);
            *edge = Edge { node: needed.partition_point(|&x| key(x) < key(old.node)), ..old };
        };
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

    /// The value that `edge` is a view of, through any number of them, or else `edge`.
    pub fn base(&self, mut edge: Edge) -> Edge {
        while self.source(edge).is_view() {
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
