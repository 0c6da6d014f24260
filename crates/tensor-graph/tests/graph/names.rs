//! Errors name the method that the user called, and not the ops that it is made of.

use tensor_core::ErrorKind::{DType, OutOfBounds, Shape};
use tensor_core::{Result, f16};
use tensor_graph::{Dim, Module};
use tensor_testkit::fails;

use crate::{call, cpu, module_of};

#[test]
fn a_method_of_several_ops_is_named_with_its_own_operands_and_leaves_no_node() -> Result<()> {
    let mut module = Module::new();
    let (x, w) = (module.placeholder::<f16>("x", [2, 3])?, module.placeholder::<f16>("w", [4, 3])?);
    let whole = module.placeholder::<u8>("whole", [4])?;
    module.function("f")?;
    let before = module.clone();
    let f = module.edit_function("f")?;
    let message = |op: &str, rest: &str| format!(r#"node %3 ({op}) of "f"{rest}"#);
    for (outcome, kind, op, rest) in [
        (
            f.linear(x, w, whole),
            DType,
            "linear",
            ", on f16 [2, 3] and f16 [4, 3] and u8 [4]: the operands are f16 and u8, and must have one type",
        ),
        (f.clamp(whole, 1, 300), DType, "clamp", ", on u8 [4]: u8 cannot hold 300"),
        (
            f.clamp(x, 0.1, w),
            Shape,
            "clamp",
            ", on f16 [2, 3] and f16 [4, 3]: [2, 3] and [4, 3] do not broadcast together",
        ),
        (f.flip(x, 2), OutOfBounds, "flip", ", on f16 [2, 3]: shape [2, 3] has no axis 2"),
        (
            f.slice_step(x, 1, 1..5, 2),
            OutOfBounds,
            "slice_step",
            ", on f16 [2, 3]: 4 elements from 1 are not within axis 1 of [2, 3]",
        ),
        (f.full([2], tensor_core::DType::U8, -1), DType, "full", ": u8 cannot hold -1"),
        (
            f.if_else(x, x, 0.0),
            DType,
            "if_else",
            ", on f16 [2, 3] and f16 [2, 3]: the condition is f16, and must be bool",
        ),
    ] {
        fails(outcome, kind, &message(op, rest));
    }
    assert!(module == before);
    Ok(())
}

#[test]
fn a_weight_of_the_wrong_width_is_reported_as_it_was_given() {
    let outcome = module_of([2, 3], |f, x| f.linear(x, f.placeholder::<f32>("w", [4, 5])?, None));
    let message = r#"node %2 (linear) of "f", on f32 [2, 3] and f32 [4, 5]: x has 3 inputs, and the weight takes 5"#;
    fails(outcome, Shape, message);
}

#[test]
fn a_run_names_the_method_too() -> Result<()> {
    let (module, x) = module_of([Dim::symbol("n", 8)?], |f, x| f.select(x, 0, 2))?;
    let message =
        r#"run "f": node %1 (select): 1 elements from 2 are not within axis 0 of [n], with n = 2"#;
    fails(call(&mut module.compile(&cpu(1))?.context()?, "f", x, &[0.0; 2]), OutOfBounds, message);
    Ok(())
}
