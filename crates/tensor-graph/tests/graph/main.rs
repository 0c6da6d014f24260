//! Modules, programs and contexts, through the public API.

mod axes;
mod computed_sizes;
mod custom;
mod errors;
mod failures;
mod floors;
mod inspecting;
mod known;
mod long;
mod names;
mod outside_op;
mod passes;
mod patterns;
mod random;
mod sharing;
mod sizes;
mod states;
mod traced;
mod weights;

use tensor_core::{Cpu, Device, Result, Tensor, View};
use tensor_graph::{Context, Function, Module, Value};
use tensor_testkit::CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

fn cpu(threads: usize) -> Device {
    Cpu::builder().threads(threads).build().unwrap()
}

/// `first`, `first + 1` and so on.
fn counting(device: &Device, shape: &[usize], first: usize) -> Result<Tensor<f32>> {
    Tensor::from_iter(
        device,
        shape,
        (first..first + shape.iter().product::<usize>()).map(|i| i as f32),
    )
}

/// A module whose function `f` has the output `y`, from the placeholder `x`.
fn module_of(
    shape: impl tensor_graph::IntoShape,
    body: impl FnOnce(&Function<'_>, Value) -> Result<Value>,
) -> Result<(Module, Value)> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", shape)?;
    f.output("y", body(&f, x)?)?;
    Ok((module, x))
}

/// The output `y` of a function, with a vector bound to `x`.
fn call(context: &mut Context, function: &str, x: Value, elements: &[f32]) -> Result<Vec<f32>> {
    context.bind(x, View::from_slice([elements.len()], elements)?)?;
    context.run(function)?.get("y")?.to_vec()
}
