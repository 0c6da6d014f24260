//! Methods and operators on a function's values.

use tensor_core::ErrorKind::{InvalidArgument, Shape};
use tensor_core::{Result, Tensor};
use tensor_graph::Module;
use tensor_testkit::fails;

use crate::{call, cpu, module_of};

#[test]
fn a_layer_reads_as_its_formula() -> Result<()> {
    let (module, x) = module_of([2], |f, x| {
        let w = f.constant("w", Tensor::from_slice(&cpu(1), [2, 2], &[1.0f32, -1.0, 0.0, 2.0])?)?;
        let bias = f.constant("bias", Tensor::from_slice(&cpu(1), [2], &[0.5f32, 0.25])?)?;
        Ok((f.trace(x).matmul(w)? + bias)?.relu()?.value())
    })?;
    let mut context = module.compile(&cpu(1))?.context()?;
    assert_eq!(call(&mut context, "f", x, &[3.0, 1.0])?, [3.5, 0.0]);
    Ok(())
}

#[test]
fn each_operator_keeps_its_operands_in_order() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let plain = f.placeholder::<f32>("x", [2])?;
    let x = f.trace(plain);
    let twice = (x + x)?;
    let cases = [
        (x - 1.0, [1.0, 7.0]),
        (1.0 - x, [-1.0, -7.0]),
        (16 / x, [8.0, 2.0]),
        (x / 4, [0.5, 2.0]),
        (plain - twice, [-2.0, -8.0]),
        (twice - plain, [2.0, 8.0]),
        (twice * x, [8.0, 128.0]),
        (-x, [-2.0, -8.0]),
        ((!x.gt(4.0)?)?.if_else(x, 0.0), [2.0, 0.0]),
    ];
    let mut expected = Vec::new();
    for (index, (y, elements)) in cases.into_iter().enumerate() {
        f.output(&index.to_string(), y?)?;
        expected.push(elements);
    }
    let mut context = module.compile(&cpu(1))?.context()?;
    context.bind(plain, Tensor::from_slice(&cpu(1), [2], &[2.0f32, 8.0])?)?;
    let outputs = context.run("f")?;
    for (index, elements) in expected.iter().enumerate() {
        assert_eq!(outputs.get::<f32>(&index.to_string())?.as_slice()?, elements, "case {index}");
    }
    Ok(())
}

#[test]
fn an_operator_fails_as_the_builder_does() -> Result<()> {
    let (mut module, mut other) = (Module::new(), Module::new());
    let f = module.function("f")?;
    let (a, b) = (f.trace(f.placeholder::<f32>("a", [2])?), f.placeholder::<f32>("b", [3])?);
    let message =
        r#"node %2 (add) of "f", on f32 [2] and f32 [3]: [2] and [3] do not broadcast together"#;
    fails(a + b, Shape, message);
    let stranger = f.trace(other.placeholder::<f32>("a", [2])?);
    assert_eq!(stranger.relu().unwrap_err().kind(), InvalidArgument);
    Ok(())
}
