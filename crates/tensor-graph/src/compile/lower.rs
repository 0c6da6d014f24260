//! From optimised graphs to steps over buffers.

use std::collections::HashMap;

use tensor_core::Result;
use tensor_core::op::{Op, Results};
use tensor_ops::__private::gather::Gather;
use tensor_ops::__private::scatter::Scatter;
use tensor_ops::Combine;

use super::code::{Buffer, Code, Leaf, Memory, Place, Region, Routine, Step, Undo};
use crate::ir::{
    Edge, Geometry, Graph, Kind, Listing, Located, Module, Node, PackedRows, PerEdge, Slice, Type,
    Unchecked, WriteSlice,
};
use crate::passes::aliasing::Storage;
use crate::passes::liveness::commit_point;
use crate::passes::pack::{ConstantForm, PackedOperand, Packer};
use crate::passes::preconditions::Preconditions;

/// A module's code, while its functions are added to it.
pub(crate) struct Lowering {
    pub code: Code,
    /// The constants that the code refers to by number.
    pub constants: Vec<ConstantForm>,
    constant_numbers: HashMap<(u128, Option<Located>), usize>,
    pub packer: Packer,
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
        Lowering { code, constants, constant_numbers: HashMap::new(), packer: Packer::new(packs) }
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
            if matches!(storages[Edge::first(index)], Storage::State(_)) && index < commit_point {
                if let Some(&WriteSlice(slice)) = node.op_as() {
                    draft.keep_slice(&step, slice)?;
                } else if let Some(scatter) = node.op_as() {
                    draft.keep_scattered(&step, scatter)?;
                }
            }
            draft.routine.steps.push(step);
        }
        draft.copy_to_states()?;
        for (name, root) in &graph.outputs {
            let place = draft.place(*root, storages[*root])?;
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
        let (weights, mut node) =
            (self.module.packer.weights(self.graph, self.geometries, node), node.clone());
        let mut place = |edge: Edge| self.place(edge, self.storages[edge]);
        let outputs = node.edges(index).map(&mut place).collect::<Result<_>>()?;
        let packed_input = weights.as_ref().map(|weights| weights.input);
        let plain =
            node.inputs.iter().enumerate().filter(|&(number, _)| Some(number) != packed_input);
        let mut inputs = plain.map(|(_, &edge)| place(edge)).collect::<Result<Vec<_>>>()?;
        let packed = weights.map(|PackedOperand { input, form, region: (geometry, room) }| {
            let (slot, dtype) =
                (self.module.constant_number(form), self.graph.ty(node.inputs[input]).dtype);
            inputs.insert(
                input,
                Place {
                    memory: Memory::Constant(slot),
                    region: self.region(geometry, room),
                    dtype,
                },
            );
            slot
        });
        if packed.is_some() && node.op_as::<Gather>().is_some() {
            node.kind = Kind::of(PackedRows);
        }
        Ok(Step { node, inputs, outputs, packed })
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
    fn keep_slice(&mut self, write: &Step, slice: Slice) -> Result<()> {
        let (part, state) = (write.node.inputs[1], write.outputs[0]);
        let ty = self.graph.ty(part);
        let Region { geometry: whole, room } = &self.routine.regions[state.region];
        let within = Place { region: self.region(whole.slice(slice, &ty.shape), *room), ..state };
        let kept = self.kept(write, ty)?;
        let node = Node { results: vec![ty.clone()], ..write.node.copy_of(Edge::first(0)) };
        self.add_undo(copy(node.clone(), within, kept), copy(node, kept, within));
        Ok(())
    }

    /// The same for the elements of a state that a scatter is about to update. The first step makes the scatter's
    /// check, so its errors go by that name.
    fn keep_scattered(&mut self, write: &Step, scatter: &Scatter) -> Result<()> {
        let (state, indices, mut results) = (write.outputs[0], write.inputs[1], Results::default());
        scatter.gather.results(&self.graph.input_types(&write.node)[..2], &mut results)?;
        let types = Vec::from_iter(results.iter().map(|(dtype, shape)| Type::new(dtype, shape)));
        let (kept, written_as) =
            (self.kept(write, &types[0])?, write.node.written_as.or(Some(scatter.name())));
        let step = |kind, results, inputs, output| {
            let node = Node { kind, results, written_as, ..write.node.clone() };
            Step { node, inputs, outputs: vec![output], packed: None }
        };
        let keep = step(Kind::of(scatter.gather), types, vec![state, indices], kept);
        let whole = write.node.results.clone();
        // SAFETY: it runs only after the gather has checked the same indices. On a device with a command queue, a bad one is
        // why it runs, and it must then go where the scatter that it undoes went.
        let put_back = unsafe { Unchecked::new(Scatter { combine: Combine::Replace, ..*scatter }) };
        self.add_undo(keep, step(Kind::of(put_back), whole, vec![state, indices, kept], state));
        Ok(())
    }

    /// New memory for what `write` replaces.
    fn kept(&mut self, write: &Step, ty: &Type) -> Result<Place> {
        let name = format!("what {} replaces", write.node.label());
        Ok(Place {
            memory: Memory::Buffer(self.module.temporary_buffer(name, ty.bytes()?)),
            region: self.region(Geometry::packed(&ty.shape), ty.largest()?.len()),
            dtype: ty.dtype,
        })
    }

    /// Adds the step that comes before a write, and the one that undoes the write.
    fn add_undo(&mut self, keep: Step, step: Step) {
        self.routine.steps.push(keep);
        self.routine.undo.insert(0, Undo { write: self.routine.steps.len(), step });
    }

    /// Adds a copy for each assigned value that was not written straight to its state.
    fn copy_to_states(&mut self) -> Result<()> {
        for &(state, root) in &self.graph.assignments {
            let (own, state) = (self.storages[root], Storage::State(state));
            if own != state {
                let (from, to) = (self.place(root, own)?, self.place(root, state)?);
                self.routine.steps.push(copy(self.graph.source(root).copy_of(root), from, to));
            }
        }
        Ok(())
    }

    /// Where `edge` lies in `storage`.
    fn place(&mut self, edge: Edge, storage: Storage) -> Result<Place> {
        let (dtype, geometry) = (self.graph.ty(edge).dtype, self.geometries[edge].clone());
        let (memory, room) = if let Storage::Own(owner) = storage
            && let Kind::Constant(constant) = &self.graph.source(owner).kind
        {
            (
                Memory::Constant(self.module.constant_number(ConstantForm::plain(constant))),
                constant.len(),
            )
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
