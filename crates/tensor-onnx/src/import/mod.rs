//! Building a module from a graph, node by node.
//!
//! The walk goes on after a node has failed, so that one error can list everything. A node that needs the result of a failed
//! one is not built, but its operator and its attributes are still checked.

mod functions;
mod order;
mod problems;
mod walk;

use std::cell::Cell;

use tensor_core::{AnyTensor, Result, bail};
use tensor_graph::{Module, Type};

use self::functions::Functions;
use self::problems::Problems;
use self::walk::{Frame, Scope, Walk};
use crate::file::proto;
use crate::file::weights::Weights;
use crate::port::Port;

/// What an input of the model becomes.
pub(crate) enum Input {
    Bound(Type),
    Fixed(AnyTensor),
}

pub(crate) fn module(
    model: &proto::Model,
    graph: &proto::Graph,
    inputs: Vec<(&str, Result<Input>)>,
    weights: &Weights<'_>,
) -> Result<Module> {
    let functions = Functions::new(model, graph)?;
    let (mut module, mut problems, mut scope) =
        (Module::new(), Problems::default(), Scope::default());
    module.function("forward")?;
    for (name, input) in inputs {
        let value = input.and_then(|input| match input {
            Input::Bound(ty) => module.placeholder_of(name, ty),
            Input::Fixed(tensor) => weights.add(&module.edit_function("forward")?, name, tensor),
        });
        scope.values.insert(name, problems.check(value, "the input", name));
    }

    let f = module.edit_function("forward")?;
    // An input of which only the shape is read must still give a run its sizes.
    let mut given = graph.inputs.iter().filter_map(|input| *scope.values.get(&*input.name)?);
    given.try_for_each(|input| f.copy(input).map(drop))?;
    let mut walk =
        Walk { f: &f, weights, functions: &functions, unrolled: &Cell::new(0), problems };
    let frame = Frame { opset: functions::opset(&model.opsets)?, attributes: Vec::new() };
    let results = walk.graph(graph, scope, &frame)?;
    for (info, result) in graph.outputs.iter().zip(results) {
        let add = || {
            let declared = info.ty.as_ref().map(|_| Port::new(info).dtype()).transpose()?;
            let Some(result) = result else { return Ok(()) };
            match (declared, f.dtype(result)?) {
                (Some(declared), own) if own != declared => {
                    bail!(DType, "it is declared as {declared}, and is {own}")
                }
                _ => f.output(&info.name, result),
            }
        };
        walk.problems.check(add(), "the output", &info.name);
    }
    walk.problems.finish()?;
    if graph.outputs.is_empty() {
        bail!(Format, "its graph has no output");
    }
    Ok(module)
}
