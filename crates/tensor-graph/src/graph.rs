//! One function, taken out of its module for the passes to change.

use std::collections::BTreeSet;

use tensor_ops::__private::Op;
use tensor_ops::backend::{Pointwise, Reduction};

use crate::Value;
use crate::module::{Definition, Module};
use crate::node::{Kind, Node};

/// Its nodes run in their order.
pub(crate) struct Graph {
    pub name: String,
    pub nodes: Vec<Node>,
    pub outputs: Vec<(String, usize)>,
    /// A state of the module, and its next value.
    pub assignments: Vec<(Value, usize)>,
    /// Nodes that no output or assignment needs. They stay until the pass for dead nodes drops them.
    pub idle: Vec<usize>,
}

/// For each node, whether one of `roots` needs it.
pub(crate) fn reachable(nodes: &[Node], roots: impl IntoIterator<Item = usize>) -> Vec<bool> {
    let mut needed = vec![false; nodes.len()];
    roots.into_iter().for_each(|root| needed[root] = true);
    for (index, node) in nodes.iter().enumerate().rev() {
        if needed[index] {
            node.inputs.iter().for_each(|&input| needed[input] = true);
        }
    }
    needed
}

impl Graph {
    pub fn of(module: &Module, function: &Definition) -> Graph {
        let assignment = |&(state, root): &(usize, usize)| (module.nodes[state].origin, root);
        let mut graph = Graph {
            name: function.name.clone(),
            nodes: Vec::new(),
            outputs: function.outputs.clone(),
            assignments: function.assignments.iter().map(assignment).collect(),
            idle: Vec::new(),
        };
        // It looks at no other function's nodes, of which there may be far more.
        let gather = |needed: &mut BTreeSet<usize>, mut waiting: Vec<usize>| {
            while let Some(node) = waiting.pop() {
                if needed.insert(node) {
                    waiting.extend(&module.nodes[node].inputs);
                }
            }
        };
        let mut needed = BTreeSet::new();
        gather(&mut needed, graph.roots().collect());
        graph.idle = function.nodes.iter().copied().filter(|node| !needed.contains(node)).collect();
        gather(&mut needed, graph.idle.clone());
        let needed = Vec::from_iter(needed);
        graph.nodes = needed.iter().map(|&node| module.nodes[node].clone()).collect();
        let renumber = |node: &mut usize| *node = needed.partition_point(|other| other < node);
        graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).for_each(renumber);
        graph.roots_mut().for_each(renumber);
        graph
    }

    /// For each node, whether an output or an assignment needs it.
    pub fn needed(&self) -> Vec<bool> {
        let outputs = self.outputs.iter().map(|output| output.1);
        reachable(&self.nodes, outputs.chain(self.assignments.iter().map(|x| x.1)))
    }

    /// Whether one of its nodes can fail in a run whose preconditions hold, on a device that works.
    pub fn can_fail(&self, node: &Node) -> bool {
        match node.kind {
            Kind::Op(Op::Gather { .. } | Op::ScatterAdd { .. }) | Kind::Custom(_) => true,
            Kind::Pointwise(Pointwise::Div) => !node.ty.dtype.is_float(),
            // The others have no result for no elements.
            Kind::Op(Op::Reduce { reduction, .. }) => {
                !matches!(reduction, Reduction::Sum | Reduction::Mean | Reduction::Product)
                    && self.nodes[node.inputs[0]].ty.shape.iter().any(|size| size.range().0 <= 0)
            }
            _ => false,
        }
    }

    pub fn roots(&self) -> impl Iterator<Item = usize> {
        let outputs = self.outputs.iter().map(|output| output.1);
        outputs.chain(self.assignments.iter().map(|x| x.1)).chain(self.idle.iter().copied())
    }

    pub fn roots_mut(&mut self) -> impl Iterator<Item = &mut usize> {
        let outputs = self.outputs.iter_mut().map(|output| &mut output.1);
        outputs.chain(self.assignments.iter_mut().map(|x| &mut x.1)).chain(&mut self.idle)
    }

    /// For each node, the one whose memory it is a view of, which may be itself.
    pub fn bases(&self) -> Vec<usize> {
        let mut bases = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            bases.push(if node.is_view() { bases[node.inputs[0]] } else { index });
        }
        bases
    }

    /// How often each node is an input or a root.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        let inputs = self.nodes.iter().flat_map(|node| node.inputs.iter().copied());
        inputs.chain(self.roots()).for_each(|used| uses[used] += 1);
        uses
    }

    pub fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Makes the list of nodes anew. `visit` gets each one's old place and the node, with its inputs at
    /// their new places. It pushes what it likes, and returns the place of the node's value.
    pub fn rebuild(&mut self, visit: impl FnMut(&mut Graph, usize, Node) -> usize) {
        let nodes = std::mem::take(&mut self.nodes);
        self.refill(nodes.into_iter().map(Some), visit);
    }

    /// Drops the nodes that no root needs.
    pub fn prune(&mut self) {
        let needed = reachable(&self.nodes, self.roots());
        let nodes = std::mem::take(&mut self.nodes).into_iter().zip(needed);
        self.refill(nodes.map(|(node, needed)| needed.then_some(node)), |graph, _, node| {
            graph.push(node)
        });
    }

    fn refill(
        &mut self,
        nodes: impl Iterator<Item = Option<Node>>,
        mut visit: impl FnMut(&mut Graph, usize, Node) -> usize,
    ) {
        let mut places = Vec::new();
        for (index, node) in nodes.enumerate() {
            places.push(node.map_or(usize::MAX, |mut node| {
                node.inputs.iter_mut().for_each(|input| *input = places[*input]);
                visit(self, index, node)
            }));
        }
        self.roots_mut().for_each(|root| *root = places[*root]);
    }
}
