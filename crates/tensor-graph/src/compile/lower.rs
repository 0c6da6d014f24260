//! From optimised graphs to steps over buffers.

use std::collections::HashMap;

use tensor_core::Result;

use super::code::{Buffer, Code, Leaf, Memory, Place, Region, Routine, Step, Undo};
use crate::ir::{
    Edge, Geometry, Graph, Kind, Listing, Located, Module, Node, PerEdge, Slice, WriteSlice,
};
use crate::passes::aliasing::Storage;
use crate::passes::liveness::commit_point;
use crate::passes::pack::ConstantForm;
use crate::passes::preconditions::Preconditions;

/// A module's code, while its functions are added to it.
pub(crate) struct Lowering {
    pub code: Code,
    /// The constants that the code refers to by number.
    pub constants: Vec<ConstantForm>,
    constant_numbers: HashMap<(u128, Option<Located>), usize>,
    packs: bool,
}

impl Lowering {
    /// `packs` says whether constant weights are packed.
    pub fn new(module: &Module, packs: bool) -> Lowering {
        let leaves =
            module.nodes.iter().filter(|node| matches!(node.kind, Kind::Placeholder | Kind::State));
        let mut constants = Vec::new();
        let leaf = |node: &Node| {
            let first = module.first_values.get(&node.origin.edge.node).map(|first| {
                constants.push(ConstantForm::plain(first));
                constants.len() - 1
            });
            Leaf { node: node.clone(), buffer: None, first }
        };
        let code = Code { leaves: leaves.map(leaf).collect(), ..Code::default() };
        Lowering { code, constants, constant_numbers: HashMap::new(), packs }
    }

    /// Adds a function.
    pub fn add(
        &mut self,
        graph: &Graph,
        preconditions: Preconditions,
        geometries: &PerEdge<Geometry>,
        storages: &PerEdge<Storage>,
    ) -> Result<()> {
        let (routine, buffers, region_numbers) = Default::default();
        let mut draft =
            Draft { module: self, graph, geometries, storages, routine, buffers, region_numbers };
        let (mut notes, commit_point) = (HashMap::new(), commit_point(graph));
        for (index, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.op().is_some())
        {
            let step = draft.step(index, node)?;
            notes.insert(index, draft.note(index, &step));
            if let Some(&WriteSlice(slice)) = node.op_as()
                && matches!(storages[Edge::first(index)], Storage::State(_))
                && index < commit_point
            {
                draft.make_undoable(&step, slice)?;
            }
            draft.routine.steps.push(step);
        }
        draft.copy_to_states()?;
        for (name, root) in &graph.outputs {
            let place = draft.place(*root, storages[*root], false)?;
            draft.routine.outputs.push((name.clone(), place));
        }
        let routine = Routine {
            name: graph.name.clone(),
            preconditions,
            #[cfg(feature = "train")]
            draws: draft.routine.steps.iter().any(|step| step.op().draws()),
            listing: Listing::of(graph, |index| notes.remove(&index).flatten()),
            ..draft.routine
        };
        self.code.functions.push(routine);
        Ok(())
    }

    /// Gives memory to the states that no function uses, too: the caller can reach every one.
    pub fn hold_states(&mut self) -> Result<()> {
        for leaf in 0..self.code.leaves.len() {
            if self.code.leaves[leaf].node.kind == Kind::State {
                self.leaf_buffer(leaf)?;
            }
        }
        Ok(())
    }

    fn leaf_buffer(&mut self, leaf: usize) -> Result<usize> {
        let (Leaf { node, buffer, .. }, buffers) =
            (&mut self.code.leaves[leaf], &mut self.code.buffers);
        if buffer.is_none() {
            buffers.push(Buffer { name: node.label(), bytes: node.ty().bytes()?, lasts: true });
        }
        Ok(*buffer.get_or_insert(buffers.len() - 1))
    }

    fn temporary_buffer(&mut self, name: String, bytes: usize) -> usize {
        self.code.buffers.push(Buffer { name, bytes, lasts: false });
        self.code.buffers.len() - 1
    }

    fn constant_number(&mut self, form: ConstantForm) -> usize {
        *self.constant_numbers.entry(form.key()).or_insert_with(|| {
            self.constants.push(form);
            self.constants.len() - 1
        })
    }
}

/// One function on its way to a routine.
struct Draft<'a> {
    module: &'a mut Lowering,
    graph: &'a Graph,
    geometries: &'a PerEdge<Geometry>,
    storages: &'a PerEdge<Storage>,
    routine: Routine,
    /// The buffer of each result that has one of its own.
    buffers: HashMap<Edge, usize>,
    region_numbers: HashMap<Region, usize>,
}

impl Draft<'_> {
    /// The step that computes `node`, which has this index.
    fn step(&mut self, index: usize, node: &Node) -> Result<Step> {
        let packs = node.op().and_then(|op| op.packs()).filter(|_| self.module.packs);
        let mut place = |edge: Edge, packs| self.place(edge, self.storages[edge], packs);
        let outputs = node.edges(index).map(|edge| place(edge, false)).collect::<Result<_>>()?;
        let input = |(number, &edge): (usize, &Edge)| place(edge, packs == Some(number));
        let inputs = node.inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        let packed = packs.and_then(|number| match inputs[number].memory {
            Memory::Constant(slot) if self.module.constants[slot].is_packed() => Some(slot),
            _ => None,
        });
        Ok(Step { node: node.clone(), inputs, outputs, packed })
    }

    /// What the listing says of a step: whether its weights are packed, and what it writes over.
    fn note(&self, index: usize, step: &Step) -> Option<String> {
        let over = step.node.edges(index).filter_map(|edge| match self.storages[edge] {
            Storage::Own(first) if first == edge => None,
            Storage::Own(first) if first.result == 0 => Some(self.graph.source(first).origin),
            Storage::Own(first) => Some(self.graph.source(first).origin.result(first.result)),
            Storage::State(state) => Some(state),
        });
        let packed = step.packed.map(|_| "packed".to_string());
        let notes = Vec::from_iter(packed.into_iter().chain(over.map(|x| format!("over {x:?}"))));
        (!notes.is_empty()).then(|| notes.join(", "))
    }

    /// Adds the step that keeps the `slice` of a state which `write` is about to overwrite, and the one that
    /// puts it back.
    fn make_undoable(&mut self, write: &Step, slice: Slice) -> Result<()> {
        let (part, state) = (write.node.inputs[1], write.outputs[0]);
        let ty = self.graph.ty(part);
        let Region { geometry: whole, room } = &self.routine.regions[state.region];
        let within = Place { region: self.region(whole.slice(slice, &ty.shape), *room), ..state };
        let name = format!("what {} replaces", write.node.label());
        let kept = Place {
            memory: Memory::Buffer(self.module.temporary_buffer(name, ty.bytes()?)),
            region: self.region(Geometry::packed(&ty.shape), ty.largest()?.len()),
            ..state
        };
        let node = Node { results: vec![ty.clone()], ..write.node.copy_of(Edge::first(0)) };
        self.routine.steps.push(copy(node.clone(), within, kept));
        self.routine
            .undo
            .insert(0, Undo { write: self.routine.steps.len(), step: copy(node, kept, within) });
        Ok(())
    }

    /// Adds a copy for each assigned value that was not written straight to its state.
    fn copy_to_states(&mut self) -> Result<()> {
        for &(state, root) in &self.graph.assignments {
            let (own, state) = (self.storages[root], Storage::State(state));
            if own != state {
                let (from, to) = (self.place(root, own, false)?, self.place(root, state, false)?);
                self.routine.steps.push(copy(self.graph.source(root).copy_of(root), from, to));
            }
        }
        Ok(())
    }

    /// Where `edge` lies in `storage`. If `packs`, a constant matrix is taken as packed weights.
    fn place(&mut self, edge: Edge, storage: Storage, packs: bool) -> Result<Place> {
        let (dtype, mut geometry) = (self.graph.ty(edge).dtype, self.geometries[edge].clone());
        let (memory, room) = if let Storage::Own(owner) = storage
            && let Kind::Constant(constant) = &self.graph.source(owner).kind
        {
            let form = match packs {
                true => ConstantForm::packed(constant, &geometry),
                false => ConstantForm::plain(constant),
            };
            if form.is_packed() {
                geometry = Geometry::packed(&geometry.shape);
            }
            (Memory::Constant(self.module.constant_number(form)), constant.raw().layout().len())
        } else {
            let buffer = self.buffer(storage)?;
            (Memory::Buffer(buffer), self.module.code.buffers[buffer].bytes / dtype.size())
        };
        Ok(Place { memory, region: self.region(geometry, room), dtype })
    }

    /// The number of the buffer behind a storage that is not a constant's.
    fn buffer(&mut self, storage: Storage) -> Result<usize> {
        let leaf = match storage {
            Storage::State(state) => state,
            Storage::Own(edge) if self.graph.source(edge).is_leaf() => {
                self.graph.source(edge).origin
            }
            Storage::Own(edge) => {
                let (node, bytes) = (self.graph.source(edge), self.graph.ty(edge).bytes()?);
                let new = || self.module.temporary_buffer(node.label(), bytes);
                return Ok(*self.buffers.entry(edge).or_insert_with(new));
            }
        };
        let leaf = self.module.code.leaf(leaf).expect("every placeholder and state is a leaf");
        self.module.leaf_buffer(leaf)
    }

    /// The number of a region among the routine's.
    fn region(&mut self, geometry: Geometry, room: usize) -> usize {
        let regions = &mut self.routine.regions;
        *self.region_numbers.entry(Region { geometry, room }).or_insert_with_key(|region| {
            regions.push(region.clone());
            regions.len() - 1
        })
    }
}

fn copy(node: Node, from: Place, to: Place) -> Step {
    Step { node, inputs: vec![from], outputs: vec![to], packed: None }
}
