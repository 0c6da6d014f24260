//! Computing now what depends on constants alone.

use std::collections::HashMap;
use std::sync::Arc;

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{AnyTensor, Destination, Device, Result, Scratch, Uninit, with_element};

use crate::ir::{
    AnyOp, Constant, Dim, Edge, Geometry, Graph, Kind, Launch, Materialize, Node, Operands,
    PerEdge, Sizes, Store, Stream, Type, View, raw_view,
};

/// A result this small is folded even if its operands are smaller.
const SMALL: usize = 4096;
/// An op on a constant that is broadcast to more elements than this is left for a run, so that compiling stays quick.
const MOST_BROADCAST: usize = 1 << 24;
/// What a node becomes once nothing reads it, until it is pruned. It holds no constant.
const RELEASED: Kind = Kind::View(View::Same);

/// A constant, or a view of one.
#[derive(Clone, Debug)]
struct Known {
    constant: Arc<Constant>,
    geometry: Geometry,
}

/// Folds the functions of one module.
pub(crate) struct Folder<'a> {
    store: &'a Store,
    /// Where constants that are still in their files are read to.
    device: &'a Device,
    /// For each op that has been folded, the stamp of the first node that had it. Off the host, results are
    /// not compared: those of equal ops on equal operands count as equal.
    stamps: HashMap<AnyOp, u64>,
}

impl<'a> Folder<'a> {
    pub fn new(store: &'a Store, device: &'a Device) -> Folder<'a> {
        Folder { store, device, stamps: HashMap::new() }
    }

    pub fn run(&mut self, graph: &mut Graph) -> Result<()> {
        let (mut uses, mut known) = (graph.uses(), graph.per_edge(None));
        let mut is_folded = vec![false; graph.nodes.len()];
        for (index, is_folded) in is_folded.iter_mut().enumerate() {
            let node = &graph.nodes[index];
            if node.symbols().next().is_some() {
                continue;
            }
            if let Some(view) = known_view(node, &known) {
                known[Edge::first(index)] = Some(view);
                continue;
            }
            let results = self
                .compute(graph, &known, node)
                .map_err(|error| node.explain(&error, format_args!("compile: {}", node.title())))?;
            if let Some(results) = results {
                node.edges(index)
                    .zip(results)
                    .for_each(|(edge, result)| known[edge] = Some(result));
                *is_folded = true;
                release_inputs(graph, index, &mut uses, &mut known);
            }
        }
        graph.rebuild(|graph, index, node| {
            if !is_folded[index] {
                return graph.push(node);
            }
            let constant = |edge: Edge| {
                let kind =
                    known[edge].take().map_or(RELEASED, |known| Kind::Constant(known.constant));
                graph.push(node.stand_in(edge.result, kind))[0]
            };
            node.edges(index).map(constant).collect()
        });
        graph.prune();
        Ok(())
    }

    /// The node's results, if its operands are known and in one memory space, and they are not too big.
    fn compute(
        &mut self,
        graph: &Graph,
        known: &PerEdge<Option<Known>>,
        node: &Node,
    ) -> Result<Option<Vec<Known>>> {
        let is_given =
            |&input: &Edge| known[input].is_some() || graph.source(input).literal().is_some();
        let constants = || node.inputs.iter().filter_map(|&x| Some(&known[x].as_ref()?.constant));
        let mut devices = constants().filter_map(|constant| constant.device());
        let is_in_files = constants().next().is_some();
        let device = devices
            .next()
            .or(is_in_files.then_some(self.device))
            .map_or_else(Device::cpu, Device::clone);
        let bytes = node.results.iter().map(Type::bytes).sum::<Result<usize>>()?;
        let is_spread = |&input: &Edge| {
            known[input].as_ref().is_some_and(|x| {
                Dim::product(&x.geometry.shape).bound() > x.constant.len().max(MOST_BROADCAST)
            })
        };
        if node.inputs.is_empty()
            || node.inputs.iter().any(is_spread)
            || node.is_view() && known[node.inputs[0]].is_none()
            || !node.inputs.iter().all(is_given)
            || !devices.all(|other| other.shares_memory_with(&device))
            || bytes > SMALL.max(constants().map(|constant| constant.bytes()).sum())
        {
            return Ok(None);
        }
        let operand = |&input: &Edge| match &known[input] {
            Some(Known { constant, geometry }) => Ok(Known {
                constant: self.store.on(constant, &device)?,
                geometry: geometry.clone(),
            }),
            None => Ok(self.evaluate(graph.source(input), &[], &device)?.remove(0)),
        };
        let operands = node.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        self.evaluate(node, &operands, &device).map(Some)
    }

    /// Runs the node on `device`. A view comes here only as a reshape that needs a copy.
    fn evaluate(&mut self, node: &Node, operands: &[Known], device: &Device) -> Result<Vec<Known>> {
        let op = node.op().cloned().unwrap_or_else(|| AnyOp::new(Materialize));
        let locate = |x: &Known| x.geometry.locate(&Sizes::default(), x.constant.len());
        let places = operands.iter().map(locate).collect::<Result<Vec<_>>>()?;
        let inputs = Vec::from_iter(operands.iter().zip(&places).map(|(operand, place)| {
            raw_view(operand.constant.raw().ptr(), operand.constant.raw().dtype(), place, device)
        }));
        // A reshape is a copy in the old shape.
        let old = node.is_view().then(|| Layout::contiguous(inputs[0].shape())).transpose()?;
        // SAFETY: the inputs are constants and the outputs are new, all of the node's types. An op that
        // succeeds has written its outputs.
        let tensors = unsafe {
            write_new(&node.results, device, &[], &mut |outputs| match &old {
                Some(old) => run(&op, &inputs, &[outputs[0].with_layout(old)]),
                None => run(&op, &inputs, outputs),
            })
        }?;
        let stamp = *self.stamps.entry(op).or_insert(node.origin.stamp);
        let keep = |(result, (tensor, ty)): (usize, (AnyTensor, &Type))| Known {
            constant: self.store.adopt_as(tensor, || format!("{stamp} {result} {operands:?}")),
            geometry: Geometry::packed(&ty.shape),
        };
        Ok(tensors.into_iter().zip(&node.results).enumerate().map(keep).collect())
    }
}

/// The node's value, if it is a constant or a view of one that needs no copy. Packed and quantised constants stay as
/// they are.
fn known_view(node: &Node, known: &PerEdge<Option<Known>>) -> Option<Known> {
    let shape = &node.ty().shape;
    let (constant, geometry) = match &node.kind {
        Kind::Constant(constant) if !constant.is_encoded() => (constant, Geometry::packed(shape)),
        Kind::View(view) => {
            let whole = known[node.inputs[0]].as_ref()?;
            (&whole.constant, whole.geometry.view(view, shape)?)
        }
        _ => return None,
    };
    Some(Known { constant: constant.clone(), geometry })
}

/// Lets go of each constant that only node `index` still needed, so that a consumed module is never held
/// twice over.
fn release_inputs(
    graph: &mut Graph,
    index: usize,
    uses: &mut PerEdge<usize>,
    known: &mut PerEdge<Option<Known>>,
) {
    let mut released = std::mem::take(&mut graph.nodes[index].inputs);
    while let Some(input) = released.pop() {
        uses[input] -= 1;
        if uses[input] == 0 {
            let node = &mut graph.nodes[input.node];
            (known[input], node.kind) = (None, RELEASED);
            released.append(&mut node.inputs);
        }
    }
}

/// Allocates a tensor of each type, and has `write` write all of them, after the `earlier` ones.
///
/// # Safety
/// If `write` returns `Ok`, it has written every element of every view that it was given.
pub(super) unsafe fn write_new(
    types: &[Type],
    device: &Device,
    earlier: &[RawView<'_>],
    write: &mut dyn FnMut(&[RawView<'_>]) -> Result<()>,
) -> Result<Vec<AnyTensor>> {
    let Some((ty, rest)) = types.split_first() else { return write(earlier).map(|()| Vec::new()) };
    let (layout, mut tensors) = (ty.largest()?, Vec::new());
    // SAFETY: the innermost call hands `out` to `write`, and succeeds only if that does.
    let first = with_element!(ty.dtype, T => unsafe {
        let inner = |out: RawView<'_>| {
            write_new(rest, device, &[earlier, &[out]].concat(), write).map(|later| tensors = later)
        };
        Uninit::<T>::new(device, layout.shape())?.write_with(inner)?.into()
    });
    tensors.insert(0, first);
    Ok(tensors)
}

/// Checks and runs an op that has no symbols, in work memory of its own.
///
/// # Safety
/// The views have the types of the op's node. The inputs are written, and the outputs are exclusive.
pub(super) unsafe fn run(
    op: &AnyOp,
    inputs: &[RawView<'_>],
    outputs: &[RawView<'_>],
) -> Result<()> {
    let (device, sizes) = (outputs[0].device(), &Sizes::default());
    let bytes = op.work_bytes(&Operands { inputs, outputs, packing: None, varying: &[] })?;
    let mut scratch = Scratch::new(device, bytes)?;
    // SAFETY: the scratch is new, and outlives the launch. `run` comes only after `check` has passed.
    unsafe {
        let work = Work::lent(device, scratch.as_mut_ptr(), scratch.bytes());
        let launch =
            Launch { inputs, outputs, work, packing: None, sizes, stream: Stream::default() };
        op.check(&launch).and_then(|()| op.run(&launch))
    }
}
