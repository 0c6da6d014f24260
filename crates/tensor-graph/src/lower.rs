//! From optimised graphs to steps over buffers, which are the same for every device.

use std::collections::HashMap;

use tensor_core::{DType, Result};

use crate::geometry::{Geometry, Located};
use crate::graph::Graph;
use crate::node::{Kind, Node, Slice};
use crate::passes::in_place::{self, Home};
use crate::passes::pack::Wanted;
use crate::preconditions::Preconditions;
use crate::sketch::Sketch;
use crate::{Module, Value};

#[derive(Default)]
pub(crate) struct Code {
    pub functions: Vec<Routine>,
    pub buffers: Vec<Buffer>,
    /// The module's placeholders and states, in its order.
    pub leaves: Vec<Leaf>,
}

pub(crate) struct Leaf {
    pub node: Node,
    /// A placeholder that no function uses has none.
    pub buffer: Option<usize>,
    /// The constant that a state starts as, if it does not start as zeros.
    pub first: Option<usize>,
}

/// Memory in a context's arena.
pub(crate) struct Buffer {
    pub name: String,
    pub bytes: usize,
    /// Whether it is a placeholder's or a state's.
    pub lasts: bool,
}

#[derive(Default)]
pub(crate) struct Routine {
    pub name: String,
    pub steps: Vec<Step>,
    /// What a run that fails does to put the states back, in this order. Each step comes with the number
    /// of the one whose write it undoes.
    pub undo: Vec<(usize, Step)>,
    pub outputs: Vec<(String, Place)>,
    /// Each with the elements that its memory has room for.
    pub geometries: Vec<(Geometry, usize)>,
    pub preconditions: Preconditions,
    /// Whether a run draws random numbers.
    #[cfg(feature = "train")]
    pub draws: bool,
    pub sketch: Sketch,
}

pub(crate) struct Step {
    pub node: Node,
    pub inputs: Vec<Place>,
    pub outputs: Vec<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub memory: Memory,
    pub geometry: usize,
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Memory {
    Buffer(usize),
    Constant(usize),
}

impl Code {
    pub fn leaf(&self, value: Value) -> Option<usize> {
        let found = self.leaves.binary_search_by_key(&value.index, |leaf| leaf.node.origin.index);
        found.ok().filter(|&leaf| self.leaves[leaf].node.origin == value)
    }
}

pub(crate) struct Lowering {
    pub code: Code,
    pub constants: Vec<Wanted>,
    slots: HashMap<(u128, Option<Located>), usize>,
    packs: bool,
}

/// One function on its way.
struct Draft<'a> {
    graph: &'a Graph,
    geometries: &'a [Geometry],
    routine: Routine,
    buffers: HashMap<Home, usize>,
    known: HashMap<(Geometry, usize), usize>,
}

impl Draft<'_> {
    /// The place among the routine's geometries of this one, in memory with `room` elements.
    fn number(&mut self, geometry: Geometry, room: usize) -> usize {
        let geometries = &mut self.routine.geometries;
        *self.known.entry((geometry, room)).or_insert_with_key(|key| {
            geometries.push(key.clone());
            geometries.len() - 1
        })
    }
}

impl Lowering {
    pub fn new(module: &Module, packs: bool) -> Lowering {
        let leaves =
            module.nodes.iter().filter(|node| matches!(node.kind, Kind::Placeholder | Kind::State));
        let mut constants = Vec::new();
        let leaf = |node: &Node| {
            let first = module.first_values.get(&node.origin.index).map(|first| {
                constants.push(Wanted::plain(first));
                constants.len() - 1
            });
            Leaf { node: node.clone(), buffer: None, first }
        };
        let leaves = leaves.map(leaf).collect();
        Lowering {
            code: Code { leaves, ..Code::default() },
            constants,
            slots: HashMap::new(),
            packs,
        }
    }

    pub fn add(
        &mut self,
        graph: &Graph,
        preconditions: Preconditions,
        geometries: &[Geometry],
        homes: &[Home],
    ) -> Result<()> {
        let (routine, buffers, known) = Default::default();
        let mut draft = Draft { graph, geometries, routine, buffers, known };
        let (mut notes, settled) = (HashMap::new(), in_place::settled(graph));
        for (index, node) in
            graph.nodes.iter().enumerate().filter(|(_, node)| !node.is_view() && !node.is_leaf())
        {
            let output = self.place(&mut draft, index, homes[index], None)?;
            if let (Kind::Extra(_), Some(fused)) = (&node.kind, draft.routine.steps.last_mut()) {
                fused.outputs.push(output);
            } else {
                let input = |(number, &input): (usize, &usize)| {
                    self.place(&mut draft, input, homes[input], Some((node, number)))
                };
                let inputs =
                    node.inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
                if let Some(Memory::Constant(slot)) = inputs.get(1).map(|b| b.memory)
                    && self.constants[slot].is_packed()
                {
                    notes.insert(index, "packed".to_string());
                }
                if let (&Kind::WriteSlice(slice), Home::State(_), true) =
                    (&node.kind, homes[index], index < settled)
                {
                    self.keep_slice(&mut draft, index, slice, output)?;
                }
                draft.routine.steps.push(Step {
                    node: node.clone(),
                    inputs,
                    outputs: vec![output],
                });
            }
            let over = match homes[index] {
                Home::Node(first) if first == index => continue,
                Home::Node(first) => format!("over {:?}", graph.nodes[first].origin),
                Home::State(state) => format!("over {state:?}"),
            };
            notes.entry(index).and_modify(|note| *note += &format!(", {over}")).or_insert(over);
        }
        for &(state, root) in
            graph.assignments.iter().filter(|&&(state, root)| homes[root] != Home::State(state))
        {
            let [from, to] = [homes[root], Home::State(state)]
                .map(|home| self.place(&mut draft, root, home, None));
            let node = graph.nodes[root].follower(Kind::Copy, root);
            draft.routine.steps.push(Step { node, inputs: vec![from?], outputs: vec![to?] });
        }
        for (name, root) in &graph.outputs {
            let place = self.place(&mut draft, *root, homes[*root], None)?;
            draft.routine.outputs.push((name.clone(), place));
        }

        self.code.functions.push(Routine {
            name: graph.name.clone(),
            preconditions,
            #[cfg(feature = "train")]
            draws: graph.nodes.iter().any(|node| matches!(node.kind, Kind::Random { .. })),
            sketch: Sketch::of(graph, |index| notes.remove(&index)),
            ..draft.routine
        });
        Ok(())
    }

    /// Adds the step that keeps what node `index` is about to overwrite in `state`, and the one that puts
    /// it back.
    fn keep_slice(
        &mut self,
        draft: &mut Draft<'_>,
        index: usize,
        slice: Slice,
        state: Place,
    ) -> Result<()> {
        let write = &draft.graph.nodes[index];
        let ty = draft.graph.nodes[write.inputs[1]].ty.clone();
        let (whole, room) = &draft.routine.geometries[state.geometry];
        let within =
            Place { geometry: draft.number(whole.slice(slice, &ty.shape), *room), ..state };
        let kept = Place {
            memory: Memory::Buffer(self.code.buffers.len()),
            geometry: draft.number(Geometry::packed(&ty.shape), ty.largest()?.len()),
            ..state
        };
        let name = format!("what {} replaces", write.title());
        self.code.buffers.push(Buffer { name, bytes: ty.bytes()?, lasts: false });
        let node = Node { ty, ..write.follower(Kind::Copy, index) };
        let copy = |from, to| Step { node: node.clone(), inputs: vec![from], outputs: vec![to] };
        draft.routine.steps.push(copy(within, kept));
        draft.routine.undo.insert(0, (draft.routine.steps.len(), copy(kept, within)));
        Ok(())
    }

    /// Gives memory to the states that no function uses, too: the caller can reach every one.
    pub fn hold_states(&mut self) -> Result<()> {
        let Code { leaves, buffers, .. } = &mut self.code;
        for Leaf { node, buffer, .. } in
            leaves.iter_mut().filter(|x| x.buffer.is_none() && matches!(x.node.kind, Kind::State))
        {
            *buffer = Some(buffers.len());
            buffers.push(Buffer { name: node.title(), bytes: node.ty.bytes()?, lasts: true });
        }
        Ok(())
    }

    /// The place of node `index` in `home`, for `reader` if that is the input of a node.
    fn place(
        &mut self,
        draft: &mut Draft<'_>,
        index: usize,
        home: Home,
        reader: Option<(&Node, usize)>,
    ) -> Result<Place> {
        let (dtype, mut geometry) =
            (draft.graph.nodes[index].ty.dtype, draft.geometries[index].clone());
        let owner =
            if let Home::Node(first) = home { Some(&draft.graph.nodes[first].kind) } else { None };
        let (memory, room) = match owner {
            Some(Kind::Constant(constant)) => {
                let wanted = Wanted::new(constant, &geometry, reader.filter(|_| self.packs));
                if wanted.is_packed() {
                    geometry = Geometry::packed(&geometry.shape);
                }
                let slot = *self.slots.entry(wanted.key()).or_insert_with(|| {
                    self.constants.push(wanted);
                    self.constants.len() - 1
                });
                (Memory::Constant(slot), constant.parts().0.layout().len())
            }
            _ => {
                let buffer = self.buffer(draft, home)?;
                (Memory::Buffer(buffer), self.code.buffers[buffer].bytes / dtype.size())
            }
        };
        Ok(Place { memory, geometry: draft.number(geometry, room), dtype })
    }

    fn buffer(&mut self, draft: &mut Draft<'_>, home: Home) -> Result<usize> {
        let next = self.code.buffers.len();
        let leaf = match home {
            Home::State(state) => self.code.leaf(state),
            Home::Node(first) if draft.graph.nodes[first].is_leaf() => {
                self.code.leaf(draft.graph.nodes[first].origin)
            }
            Home::Node(_) => None,
        };
        let (node, buffer) = match (leaf.map(|leaf| &mut self.code.leaves[leaf]), home) {
            (Some(leaf), _) => (&leaf.node, *leaf.buffer.get_or_insert(next)),
            (None, Home::Node(first)) => {
                (&draft.graph.nodes[first], *draft.buffers.entry(home).or_insert(next))
            }
            (None, Home::State(_)) => unreachable!("every state of the module is a leaf"),
        };
        if buffer == next {
            self.code.buffers.push(Buffer {
                name: node.title(),
                bytes: node.ty.bytes()?,
                lasts: leaf.is_some(),
            });
        }
        Ok(buffer)
    }
}
