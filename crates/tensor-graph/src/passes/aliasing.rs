//! Choosing the buffer that each result is written to, which may be an operand's or a state's.

use std::collections::{HashMap, HashSet};

use tensor_core::op::InPlace;
use tensor_ops::__private::scatter::Scatter;

use super::liveness::{Liveness, commit_point};
use crate::ir::{Edge, Geometry, Graph, Kind, Node, PerEdge, Value, WriteSlice};

/// The memory that a value lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    /// The memory that this edge was the first to have.
    Own(Edge),
    State(Value),
}

/// The storage of each edge. Unless `enabled`, every result has its own.
pub(crate) fn run(
    graph: &Graph,
    geometries: &PerEdge<Geometry>,
    enabled: bool,
) -> PerEdge<Storage> {
    let mut aliasing = Aliasing::new(graph, geometries);
    for (index, node) in graph.nodes.iter().enumerate() {
        let storages = Vec::from_iter(node.edges(index).map(|edge| match node.kind {
            Kind::View(_) => aliasing.storages[node.inputs[0]],
            Kind::State => Storage::State(node.origin),
            Kind::Op(_) if enabled => aliasing.assign(edge),
            _ => Storage::Own(edge),
        }));
        aliasing.storages.push(storages);
    }
    aliasing.storages
}

/// The choices so far, as the nodes are visited in their order.
struct Aliasing<'a> {
    graph: &'a Graph,
    geometries: &'a PerEdge<Geometry>,
    liveness: Liveness,
    commit_point: usize,
    /// The state that each result is on its way to, if there is one.
    targets: HashMap<Edge, Value>,
    /// The value that each storage holds now.
    contents: HashMap<Storage, Edge>,
    /// The storages of the indices that undoing a scatter would need.
    pinned: HashSet<Storage>,
    storages: PerEdge<Storage>,
}

impl<'a> Aliasing<'a> {
    fn new(graph: &'a Graph, geometries: &'a PerEdge<Geometry>) -> Aliasing<'a> {
        let liveness = Liveness::of(graph);
        // A state holds its old value from the very start.
        let states = graph.nodes.iter().enumerate().filter(|(_, node)| node.kind == Kind::State);
        let contents =
            states.map(|(index, node)| (Storage::State(node.origin), Edge::first(index)));
        Aliasing {
            graph,
            geometries,
            commit_point: commit_point(graph),
            targets: targets(graph, &liveness),
            liveness,
            contents: contents.collect(),
            pinned: HashSet::new(),
            storages: PerEdge::default(),
        }
    }

    /// A result goes to the state that it is meant for, or else over an operand, or else to new memory.
    fn assign(&mut self, result: Edge) -> Storage {
        let mut candidates = self.target_state(result).into_iter().chain(self.temporaries(result));
        let storage = candidates.find(|&storage| self.is_free(storage, result));
        drop(candidates);
        let storage = storage.unwrap_or(Storage::Own(result));
        self.contents.insert(storage, result);
        let node = self.graph.source(result);
        if matches!(storage, Storage::State(_)) && node.op_as::<Scatter>().is_some() {
            self.pinned.insert(self.storages[node.inputs[1]]);
        }
        storage
    }

    /// A state may be written only from the commit point on, so that a run that fails has changed none.
    /// The exception is a slice or a scatter that is written into the state itself, since that can be undone.
    fn target_state(&self, result: Edge) -> Option<Storage> {
        let (state, node) =
            (Storage::State(*self.targets.get(&result)?), self.graph.source(result));
        let edits = node.op_as::<WriteSlice>().is_some() || node.op_as::<Scatter>().is_some();
        let can_undo = edits && self.storages[node.inputs[0]] == state;
        (result.node >= self.commit_point || can_undo).then_some(state)
    }

    /// The storages of the node's operands that earlier steps wrote. Bindings and constants must stay.
    fn temporaries(&self, result: Edge) -> impl Iterator<Item = Storage> {
        let storages = self.graph.source(result).inputs.iter().map(|&input| self.storages[input]);
        storages.filter(|storage| {
            matches!(storage, Storage::Own(x) if !self.graph.source(*x).is_leaf())
                && !self.pinned.contains(storage)
        })
    }

    /// A storage is free for a result if no later node needs what it holds, no other result of the same
    /// node has taken it, and the op can write over each operand that lies there.
    fn is_free(&self, storage: Storage, result: Edge) -> bool {
        let Some(&content) = self.contents.get(&storage) else { return true };
        let mut inputs = self.graph.source(result).inputs.iter().enumerate();
        self.liveness.last_use(content) <= result.node
            && content.node != result.node
            && inputs.all(|(number, &x)| {
                self.storages[x] != storage || self.can_overwrite(number, result)
            })
    }

    /// An op can write over an operand if it says so, and each element of the result then lies exactly on
    /// the operand's.
    fn can_overwrite(&self, number: usize, result: Edge) -> bool {
        let node = self.graph.source(result);
        let (input, size) = (node.inputs[number], |edge| self.graph.ty(edge).dtype.size());
        in_place(node, number) != InPlace::Never
            && self.geometries[input] == self.geometries[result]
            && size(input) == size(result)
    }
}

/// An assigned result is meant for its state, and so is an operand that it is the last edit of. A reshape
/// stands for the value that it is a view of.
fn targets(graph: &Graph, liveness: &Liveness) -> HashMap<Edge, Value> {
    let assigned = graph.assignments.iter().map(|&(state, root)| (graph.unreshaped(root), state));
    let mut targets = HashMap::from_iter(assigned);
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if let (Some(&state), Some(&edited)) =
            (targets.get(&Edge::first(index)), node.inputs.first())
            && in_place(node, 0) == InPlace::Edits
            && liveness.last_use(edited) == index
        {
            targets.entry(graph.unreshaped(edited)).or_insert(state);
        }
    }
    targets
}

fn in_place(node: &Node, input: usize) -> InPlace {
    node.op().map_or(InPlace::Never, |op| op.in_place(input))
}
