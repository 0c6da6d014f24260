//! Computing now what depends on constants alone.

use std::sync::Arc;

use tensor_core::__private::Scalar;
use tensor_core::backend::{RawView, Work};
use tensor_core::{AnyTensor, Destination, Device, Result, Scratch, Uninit, with_element};

use crate::constant::{Constant, Store};
use crate::dim::Sizes;
use crate::geometry::Geometry;
use crate::graph::Graph;
use crate::kernel::{self, Operands};
use crate::node::{Kind, Node};

/// A result this small is folded even if its operands are smaller.
const SMALL: usize = 4096;

/// A constant, or a view of one.
type Known = (Arc<Constant>, Geometry);

pub(crate) fn run(graph: &mut Graph, store: &Store) -> Result<()> {
    let (mut uses, mut known) = (graph.uses(), vec![None::<Known>; graph.nodes.len()]);
    for index in 0..graph.nodes.len() {
        let node = &graph.nodes[index];
        if node.ty.fixed_shape().is_none() {
            continue;
        }
        let packed = Geometry::packed(&node.ty.shape);
        let folded =
            match (&node.kind, node.inputs.first().and_then(|&first| known[first].as_ref())) {
                (Kind::Constant(constant), _) => {
                    known[index] = Some((constant.clone(), packed));
                    continue;
                }
                (Kind::View(view), Some((constant, whole))) => match whole
                    .view(view, &node.ty.shape)
                {
                    Some(part) => {
                        let is_fixed = part.dims().all(|dim| dim.signed().is_some());
                        known[index] = is_fixed.then(|| (constant.clone(), part));
                        continue;
                    }
                    // It is a copy in the old shape, under the new one.
                    None => {
                        compute(graph, &known, store, &Node { kind: Kind::Copy, ..node.clone() })
                    }
                },
                (Kind::View(_), None) => continue,
                (Kind::WriteSlice(slice), _) if slice.first.signed().is_none() => continue,
                _ => compute(graph, &known, store, node),
            };
        let Some(constant) = folded
            .map_err(|error| node.explain(&error, format_args!("compile: {}", node.title())))?
        else {
            continue;
        };
        known[index] = Some((constant.clone(), packed));
        graph.nodes[index].kind = Kind::Constant(constant);
        // Operands are let go at once, so that a consumed module is never held twice over.
        let mut released = std::mem::take(&mut graph.nodes[index].inputs);
        while let Some(input) = released.pop() {
            uses[input] -= 1;
            if uses[input] == 0 {
                (known[input], graph.nodes[input].kind) = (None, Kind::Copy);
                released.append(&mut graph.nodes[input].inputs);
            }
        }
    }
    graph.prune();
    Ok(())
}

/// The node's value, if its operands are known and in one memory space, and it is not too big.
fn compute(
    graph: &Graph,
    known: &[Option<Known>],
    store: &Store,
    node: &Node,
) -> Result<Option<Arc<Constant>>> {
    let is_literal = |input: usize| matches!(graph.nodes[input].kind, Kind::Literal(_));
    let constants = || node.inputs.iter().filter_map(|&input| Some(&known[input].as_ref()?.0));
    let device = constants().next().map_or_else(Device::cpu, |first| first.device().clone());
    if node.inputs.is_empty()
        || !node.inputs.iter().all(|&input| known[input].is_some() || is_literal(input))
        || !constants().all(|constant| constant.device().shares_memory_with(&device))
        || node.ty.bytes()? > SMALL.max(constants().map(|constant| constant.bytes()).sum())
    {
        return Ok(None);
    }
    let operand = |&input: &usize| match &known[input] {
        Some(operand) => Ok(operand.clone()),
        None => Ok((evaluate(&graph.nodes[input], &[], &device, store)?, Geometry::packed(&[]))),
    };
    let operands = node.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
    evaluate(node, &operands, &device, store).map(Some)
}

fn evaluate(
    node: &Node,
    operands: &[Known],
    device: &Device,
    store: &Store,
) -> Result<Arc<Constant>> {
    let sizes = Sizes::default();
    let locate =
        |(constant, geometry): &Known| geometry.locate(&sizes, constant.parts().0.layout().len());
    let places = operands.iter().map(locate).collect::<Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(operands.iter().zip(&places).map(|((constant, _), place)| {
        let all = constant.parts().0;
        kernel::view(all.ptr(), all.dtype(), place, device)
    }));
    let write = |out: RawView<'_>| {
        let copied = inputs.first().filter(|_| matches!(node.kind, Kind::Copy));
        let reshaped = copied.map(|x| out.layout().reshape(x.shape())).transpose()?;
        let outputs = [reshaped.as_ref().map_or(out, |layout| out.with_layout(layout))];
        let operands = Operands { inputs: &inputs, outputs: &outputs, packing: None };
        let mut scratch = Scratch::new(device, kernel::work_bytes(node, operands, &[])?)?;
        // SAFETY: the scratch is new. The inputs are constants, and the output is apart from them.
        unsafe {
            kernel::run(
                node,
                operands,
                Work::lent(device, scratch.as_mut_ptr(), scratch.bytes()),
                &sizes,
            )
        }
    };
    let layout = node.ty.largest()?;
    // SAFETY: a kernel that succeeds has written its output.
    let tensor: AnyTensor = with_element!(node.ty.dtype, T => unsafe {
        Uninit::<T>::new(device, layout.shape())?.write_with(write)?.into()
    });
    Ok(store.adopt_as(tensor, || recipe(node, operands)))
}

/// Text that is the same for two results only if their elements are. Every size here is a number, so the
/// settings print exactly, but for a NaN's bits and for what a custom op holds.
fn recipe(node: &Node, operands: &[Known]) -> String {
    match &node.kind {
        Kind::Literal(Scalar::Float(value)) => format!("bits {}", value.to_bits()),
        Kind::Custom(_) => format!("custom {} {operands:?}", node.origin.stamp),
        kind => format!("{kind:?} {operands:?}"),
    }
}
