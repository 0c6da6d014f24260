//! Axes that count from the end, reductions that keep their axes, and the size that a reshape infers.

use tensor_core::ErrorKind::{OutOfBounds, Shape};
use tensor_core::{Result, View};
use tensor_graph::{Dim, Function, Keep, Module, Value};
use tensor_testkit::fails;

use crate::{counting, cpu, module_of};

/// Checks what `body` makes of `[[0, 1, 2], [3, 4, 5]]`, whose number of rows is symbolic.
#[track_caller]
fn gives(
    body: fn(&Function<'_>, Value) -> Result<Value>,
    shape: &[usize],
    elements: &[f32],
) -> Result<()> {
    let (device, (module, x)) = (cpu(1), module_of((Dim::symbol("rows", 4)?, 3), body)?);
    let mut context = module.compile(&device)?.context()?;
    context.bind(x, counting(&device, &[2, 3], 0)?)?;
    assert_eq!(context.run("f")?.get::<f32>("y")?, View::from_slice(shape, elements)?);
    Ok(())
}

#[test]
fn a_negative_axis_counts_from_the_end() -> Result<()> {
    gives(|f, x| f.sum(x, -1), &[2], &[3.0, 12.0])?;
    gives(|f, x| f.cumsum(f.select(x, -1, 2)?, -1), &[2], &[2.0, 7.0])?;
    gives(|f, x| f.softmax(f.slice(x, -1, 0, 1)?, -1), &[2, 1], &[1.0, 1.0])?;
    gives(|f, x| f.flip(f.slice_step(x, -1, .., 2)?, -2), &[2, 2], &[3.0, 5.0, 0.0, 2.0])?;
    gives(|f, x| f.permute(x, [-1, 0]), &[3, 2], &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0])?;
    gives(|f, x| f.squeeze(f.top_k(x, -1, 1)?.0, -1), &[2], &[2.0, 5.0])?;
    gives(|f, x| f.unsqueeze(f.gather(x, -1, f.positions(1, 1)?)?, -1), &[2, 1, 1], &[1.0, 4.0])?;
    gives(|f, x| f.sum(f.concat(&[x; 17], -1)?, 1), &[2], &[51.0, 204.0])
}

#[test]
fn keep_leaves_each_reduced_axis_with_size_one() -> Result<()> {
    gives(|f, x| f.sub(x, f.mean(x, Keep(-1))?), &[2, 3], &[-1.0, 0.0, 1.0, -1.0, 0.0, 1.0])?;
    gives(|f, x| f.max(x, Keep(..)), &[1, 1], &[5.0])
}

/// The loss is the sum of the squares of the rows' sums, so each element gets twice its row's sum.
#[cfg(feature = "train")]
#[test]
fn a_gradient_flows_through_a_kept_axis() -> Result<()> {
    let gradient = |f: &Function<'_>, x| {
        let sums = f.sum(x, Keep(-1))?;
        Ok(f.gradients(f.sum(f.mul(sums, sums)?, ..)?, &[x])?[0])
    };
    gives(gradient, &[2, 3], &[6.0, 6.0, 6.0, 24.0, 24.0, 24.0])
}

#[test]
fn reshape_infers_a_symbolic_size() -> Result<()> {
    gives(|f, x| f.reshape(x, [-1]), &[6], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0])?;
    let (len, mut module) = (Dim::symbol("len", 9)?, Module::new());
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", (len, 12))?;
    assert_eq!(f.shape(f.reshape(x, [-1, 4])?)?, [len * 3, 4.into()]);
    assert_eq!(f.shape(f.reshape(x, (len, 2, -1))?)?, [len, 2.into(), 6.into()]);
    Ok(())
}

#[test]
fn errors_show_the_numbers_as_they_were_written() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", (Dim::symbol("len", 9)?, 3))?;
    let missing = "shape [len, 3] has no axis -3";
    for (result, kind, op, problem) in [
        (f.sum(x, -3), OutOfBounds, "sum", missing),
        (f.log_softmax(x, -3), OutOfBounds, "log_softmax", missing),
        (f.select(x, -3, 0), OutOfBounds, "select", missing),
        (f.concat(&[x], -3), OutOfBounds, "concat", missing),
        (f.unsqueeze(x, -4), OutOfBounds, "unsqueeze", "cannot put axis -4 into [len, 3]"),
        (f.permute(x, [1, -1]), Shape, "permute", "[1, -1] does not name each axis once"),
        (
            f.reshape(x, [-1, -1]),
            Shape,
            "reshape",
            "[-1, -1] has 2 sizes of -1, and only one can be inferred",
        ),
        (
            f.reshape(x, [-1, 2]),
            Shape,
            "reshape",
            "[len, 3] has 3*len elements, and [-1, 2] needs a multiple of 2",
        ),
    ] {
        fails(result, kind, &format!(r#"node %1 ({op}) of "f", on f32 [len, 3]: {problem}"#));
    }
    Ok(())
}
