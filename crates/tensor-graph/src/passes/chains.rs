//! Fusing elementwise ops into formulas.

use std::collections::HashMap;

use tensor_core::__private::Scalar;
use tensor_core::Result;
use tensor_core::op::InPlace;
use tensor_ops::__private::map::Map;
use tensor_ops::backend::Formula;

use crate::ir::{Edge, Failure, Graph, Kind, Node};

/// Elementwise nodes of one shape that become one node, in the place of the last.
#[derive(Clone, Default)]
struct Chain {
    /// Its nodes, from the last to the first.
    members: Vec<Edge>,
    /// What they read that is not among them, literals too.
    operands: Vec<Edge>,
    /// The last member, and any that is a root or is edited later. No other is used outside the chain.
    outputs: Vec<Edge>,
}

pub(crate) fn run(graph: &mut Graph) -> Result<()> {
    let mut moved = HashMap::new();
    for chain in chains(graph) {
        let has_literal = chain.operands.iter().any(|&x| graph.source(x).literal().is_some());
        if chain.members.len() > 1 || has_literal {
            let (formula, inputs) = chain.formula(graph)?;
            let results = chain.outputs.iter().map(|&output| graph.ty(output).clone()).collect();
            let index = chain.outputs[0].node;
            let last = &mut graph.nodes[index];
            (last.kind, last.inputs, last.results) = (Kind::of(Map(formula)), inputs, results);
            moved.extend(chain.outputs.into_iter().zip(last.edges(index)));
        }
    }
    // Only roots and edits that follow a chain refer to its earlier outputs, so no node comes to read a later one.
    graph.roots_mut().for_each(|root| *root = *moved.get(root).unwrap_or(root));
    for node in graph.nodes.iter_mut().filter(|node| edits(node)) {
        node.inputs[0] = *moved.get(&node.inputs[0]).unwrap_or(&node.inputs[0]);
    }
    graph.prune();
    Ok(())
}

/// Whether the node changes a part of its first operand, as the scatter does that follows an update of a table.
fn edits(node: &Node) -> bool {
    node.op().is_some_and(|op| op.in_place(0) == InPlace::Edits)
}

/// Who reads a value, but for the ops that edit it.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    /// Only members of the chain with this number.
    Chain(usize),
    Various,
}

/// Going backwards, a node joins the chain that has all its readers, or else starts one.
fn chains(graph: &Graph) -> Vec<Chain> {
    let mut is_root = graph.per_edge(false);
    graph.roots().for_each(|root| is_root[root] = true);
    let (mut chains, mut readers) = (Vec::<Chain>::new(), graph.per_edge(Readers::None));
    let mut first_edits = graph.per_edge(usize::MAX);
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let (edge, mut mine) = (Edge::first(index), Readers::Various);
        // An integer divisor is checked before the kernel runs, so it must be in memory.
        if node.pointwise().is_some() && graph.failure(node) == Failure::Never {
            is_root[edge] |= first_edits[edge] != usize::MAX;
            if let Readers::Chain(number) = readers[edge]
                && chains[number].members[0].node < first_edits[edge]
                && let Some(longer) = chains[number].with(graph, edge, is_root[edge])
            {
                (chains[number], mine) = (longer, Readers::Chain(number));
            } else if let Some(started) = Chain::default().with(graph, edge, is_root[edge]) {
                mine = Readers::Chain(chains.len());
                chains.push(started);
            }
        }
        if edits(node) {
            first_edits[node.inputs[0]] = index;
        }
        for &input in &node.inputs[usize::from(edits(node))..] {
            let is_mine = [Readers::None, mine].contains(&readers[input]);
            readers[input] = if is_mine { mine } else { Readers::Various };
        }
    }
    chains
}

impl Chain {
    /// The chain with the node of `edge` too, if a formula can hold that.
    fn with(&self, graph: &Graph, edge: Edge, is_root: bool) -> Option<Chain> {
        let mut longer = self.clone();
        longer.members.push(edge);
        longer.outputs.extend((is_root || self.members.is_empty()).then_some(edge));
        longer.operands.extend(&graph.source(edge).inputs);
        longer.operands.retain(|&operand| operand != edge);
        longer.operands.sort_unstable();
        longer.operands.dedup();
        let inputs =
            longer.operands.iter().filter(|&&x| graph.source(x).literal().is_none()).count();
        let fits = graph.ty(edge).shape == graph.ty(longer.members[0]).shape
            && (1..=Formula::MAX_INPUTS).contains(&inputs)
            && longer.members.len() + longer.operands.len() <= Formula::MAX_TERMS
            && longer.outputs.len() <= Formula::MAX_OUTPUTS;
        fits.then_some(longer)
    }

    /// The chain as a formula, with the edges that are its inputs.
    fn formula(&self, graph: &Graph) -> Result<(Formula, Vec<Edge>)> {
        let (mut formula, mut inputs, mut terms) = (Formula::EMPTY, Vec::new(), HashMap::new());
        for &operand in &self.operands {
            let dtype = graph.ty(operand).dtype;
            let term = match graph.source(operand).literal() {
                Some(Scalar::Float(value)) => formula.constant(value, dtype),
                Some(Scalar::Int(value)) => formula.constant(value, dtype),
                None => formula.input(dtype).inspect(|_| inputs.push(operand)),
            };
            terms.insert(operand, term?);
        }
        for &member in self.members.iter().rev() {
            let node = graph.source(member);
            let function = node.pointwise().expect("only single functions join a chain");
            let operands = Vec::from_iter(node.inputs.iter().map(|input| terms[input]));
            terms.insert(member, formula.apply(function, &operands)?);
        }
        self.outputs.iter().try_for_each(|output| formula.output(terms[output]))?;
        Ok((formula, inputs))
    }
}
