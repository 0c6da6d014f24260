//! Bad input, and the messages for it.

use tensor_core::ErrorKind::*;
use tensor_core::{DType, Result, Tensor, View};
use tensor_graph::{Attention, Dim, Module};
use tensor_testkit::fails;

use crate::{call, counting, cpu, module_of};

#[test]
fn a_shape_error_names_the_node_and_both_shapes_and_adds_nothing() -> Result<()> {
    let (len, other, mut module) =
        (Dim::symbol("len", 8)?, Dim::symbol("other", 8)?, Module::new());
    let f = module.function("f")?;
    let (a, b) = (f.placeholder::<f32>("a", [2, 3])?, f.placeholder::<f32>("b", [4, 5])?);
    let (c, d) = (f.placeholder::<f32>("c", (len, 3))?, f.placeholder::<f32>("d", (other, 3))?);
    let (eight, whole) =
        (f.placeholder::<f32>("eight", [8, 3])?, f.placeholder::<i32>("whole", [2, 3])?);
    let before = module.clone();
    let f = module.edit_function("f")?;
    fails(
        f.add(a, b),
        Shape,
        r#"node %6 (add) of "f", on f32 [2, 3] and f32 [4, 5]: [2, 3] and [4, 5] do not broadcast together"#,
    );
    fails(
        f.matmul(a, b),
        Shape,
        r#"node %6 (matmul) of "f", on f32 [2, 3] and f32 [4, 5]: inner sizes differ: [2, 3] x [4, 5]"#,
    );
    fails(
        f.concat(&[a, b], 0),
        Shape,
        r#"node %6 (concat) of "f", on f32 [2, 3] and f32 [4, 5]: part 0 is [2, 3] and part 1 is [4, 5], and only axis 0 may differ"#,
    );
    fails(
        f.add(c, d),
        Shape,
        r#"node %6 (add) of "f", on f32 [len, 3] and f32 [other, 3]: [len, 3] and [other, 3] do not broadcast together"#,
    );
    fails(
        f.add(c, eight),
        Shape,
        r#"node %6 (add) of "f", on f32 [len, 3] and f32 [8, 3]: [len, 3] and [8, 3] do not broadcast together"#,
    );
    fails(
        f.add(a, whole),
        DType,
        r#"node %6 (add) of "f", on f32 [2, 3] and i32 [2, 3]: the operands are f32 and i32, and must have one type"#,
    );
    fails(
        f.exp(whole),
        DType,
        r#"node %6 (exp) of "f", on i32 [2, 3]: the elements are i32, and must be floats"#,
    );
    fails(f.add(whole, 0.5), DType, r#"node %6 (add) of "f", on i32 [2, 3]: i32 cannot hold 0.5"#);
    fails(
        f.add(1.0, 2.0),
        DType,
        "add: two scalars have no element type: make one a value with `full`",
    );
    fails(
        f.reshape(c, [24]),
        Shape,
        r#"node %6 (reshape) of "f", on f32 [len, 3]: [len, 3] has 3*len elements and [24] has 24"#,
    );
    fails(
        f.broadcast_to(a, [3, 3]),
        Shape,
        r#"node %6 (broadcast_to) of "f", on f32 [2, 3]: cannot broadcast [2, 3] to [3, 3]"#,
    );
    fails(
        f.permute(a, [0, 0]),
        Shape,
        r#"node %6 (permute) of "f", on f32 [2, 3]: [0, 0] does not name each axis once"#,
    );
    fails(
        f.squeeze(a, 0),
        Shape,
        r#"node %6 (squeeze) of "f", on f32 [2, 3]: axis 0 of [2, 3] does not have size 1"#,
    );
    fails(
        f.unsqueeze(a, 3),
        OutOfBounds,
        r#"node %6 (unsqueeze) of "f", on f32 [2, 3]: cannot put axis 3 into [2, 3]"#,
    );
    fails(
        f.slice(c, 0, 0, 9),
        OutOfBounds,
        r#"node %6 (slice) of "f", on f32 [len, 3]: 9 elements from 0 are not within axis 0 of [len, 3]"#,
    );
    fails(
        f.slice(a, 1, 2, 1),
        OutOfBounds,
        r#"node %6 (slice) of "f", on f32 [2, 3]: -1 elements from 2 are not within axis 1 of [2, 3]"#,
    );
    fails(
        f.slice(a, 1, 9, 9),
        OutOfBounds,
        r#"node %6 (slice) of "f", on f32 [2, 3]: 0 elements from 9 are not within axis 1 of [2, 3]"#,
    );
    fails(
        f.slice(a, 2, 0, 1),
        OutOfBounds,
        r#"node %6 (slice) of "f", on f32 [2, 3]: shape [2, 3] has no axis 2"#,
    );
    fails(
        f.not(a),
        tensor_core::ErrorKind::DType,
        r#"node %6 (not) of "f", on f32 [2, 3]: the elements are f32, and must be bool"#,
    );
    fails(
        f.slice_step(a, 0, 0..2, 0),
        InvalidArgument,
        "slice_step: the step is 0 on axis 0 of %0",
    );
    fails(
        f.select(a, 0, 2),
        OutOfBounds,
        r#"node %6 (select) of "f", on f32 [2, 3]: 1 elements from 2 are not within axis 0 of [2, 3]"#,
    );
    fails(
        f.write_slice(a, 0, 1, a),
        OutOfBounds,
        r#"node %6 (write_slice) of "f", on f32 [2, 3] and f32 [2, 3]: 2 elements from 1 are not within axis 0 of [2, 3]"#,
    );
    fails(
        f.write_slice(a, 0, 0, b),
        Shape,
        r#"node %6 (write_slice) of "f", on f32 [2, 3] and f32 [4, 5]: the shapes differ in more than axis 0"#,
    );
    fails(
        f.sum(a, 2),
        OutOfBounds,
        r#"node %6 (sum) of "f", on f32 [2, 3]: shape [2, 3] has no axis 2"#,
    );
    fails(
        f.softmax(a, 2),
        OutOfBounds,
        r#"node %6 (softmax) of "f", on f32 [2, 3]: shape [2, 3] has no axis 2"#,
    );
    fails(
        f.gather(a, 0, b),
        DType,
        r#"node %6 (gather) of "f", on f32 [2, 3] and f32 [4, 5]: the indices are f32, and must be u32, i32 or i64"#,
    );
    fails(f.concat(&[], 0), InvalidArgument, r#"node %6 (concat) of "f": there are no parts"#);
    fails(
        f.attention(a, b, b, Attention::new()),
        Shape,
        r#"node %6 (attention) of "f", on f32 [2, 3] and f32 [4, 5] and f32 [4, 5]: q [2, 3] and k [4, 5] differ in their last size"#,
    );
    fails(
        f.broadcast_to(a, [1, 1, 1, 1, 1, 1, 1, 2, 3]),
        Shape,
        r#"node %6 (broadcast_to) of "f", on f32 [2, 3]: the result [1, 1, 1, 1, 1, 1, 1, 2, 3] has 9 axes, and the most is 8"#,
    );
    fails(
        f.broadcast_to(a, [1 << 40, 1 << 40, 2, 3]),
        Overflow,
        r#"node %6 (broadcast_to) of "f", on f32 [2, 3]: shape [1099511627776, 1099511627776, 2, 3] has more elements than can be addressed"#,
    );
    fails(f.assign(a, a), InvalidArgument, r#"assign: node %0 (placeholder "a") is not a state"#);
    fails(
        f.replace(a, b),
        Shape,
        r#"replace: node %0 (placeholder "a") is f32 [2, 3], and was given f32 [4, 5]"#,
    );
    fails(
        f.name(a, "z"),
        InvalidArgument,
        r#"name: node %0 (placeholder "a") keeps the name that it was made with"#,
    );
    assert_eq!(module, before);
    Ok(())
}

#[test]
fn names_and_declarations_are_checked() -> Result<()> {
    let (mut module, x) = module_of([2], |f, x| f.neg(x))?;
    let (w, s) =
        (module.constant("w", counting(&cpu(1), &[2], 0)?)?, module.state::<f32>("s", [3])?);
    fails(
        module.state::<u8>("x", [1]),
        InvalidArgument,
        r#"state: the name "x" is taken, by node %0 (placeholder "x")"#,
    );
    fails(
        module.placeholder::<f32>("z", [Dim::from(1) - 2]),
        Shape,
        r#"node %4 (placeholder "z"): the size -1 in [-1] is negative"#,
    );
    fails(
        module.placeholder::<f32>("z", [usize::MAX]),
        Overflow,
        r#"node %4 (placeholder "z"): f32 [9223372036854775807] has more bytes than can be addressed"#,
    );
    fails(
        module.find("z"),
        InvalidArgument,
        r#"find: the module has no placeholder, constant or state named "z""#,
    );
    fails(
        module.function("f"),
        InvalidArgument,
        r#"function: the module already has one named "f""#,
    );
    fails(
        module.clone_function("f", "f"),
        InvalidArgument,
        r#"function: the module already has one named "f""#,
    );
    fails(
        module.edit_function("g"),
        InvalidArgument,
        r#"there is no function named "g", only ["f"]"#,
    );
    fails(
        module.remove_function("g"),
        InvalidArgument,
        r#"there is no function named "g", only ["f"]"#,
    );
    fails(
        module.replace_constant(x, counting(&cpu(1), &[2], 0)?),
        InvalidArgument,
        r#"replace_constant: node %0 (placeholder "x") is not a constant"#,
    );
    fails(
        module.replace_constant(w, counting(&cpu(1), &[3], 0)?),
        Shape,
        r#"replace_constant: node %2 (constant "w") is f32 [2], and was given f32 [3]"#,
    );
    fails(
        module.edit_function("f")?.assign(s, x),
        Shape,
        r#"assign: node %3 (state "s") is f32 [3], and was given f32 [2]"#,
    );
    fails(
        Dim::symbol("len", 0),
        InvalidArgument,
        r#"symbol: the bound of "len" is 0, and must be from 1 to 9223372036854775807"#,
    );
    Ok(())
}

#[test]
fn a_handle_from_an_unrelated_module_or_a_later_clone_is_refused() -> Result<()> {
    let build = || module_of([2], |f, x| f.neg(x));
    let ((mut module, x), (_, stranger)) = (build()?, build()?);
    let cousin = module.clone().placeholder::<f32>("z", [2])?;
    module.placeholder::<f32>("z", [2])?;
    let mut context = module.compile(&cpu(1))?.context()?;
    let ones = View::from_slice([2], &[1.0f32; 2])?;
    for value in [stranger, cousin] {
        let foreign = |op: &str| format!("{op}: the value {value:?} is from another module");
        fails(
            module.replace_constant(value, ones.to_tensor()?),
            InvalidArgument,
            &foreign("replace_constant"),
        );
        let f = module.edit_function("f")?;
        fails(f.shape(value), InvalidArgument, &foreign("shape"));
        fails(f.add(x, value), InvalidArgument, &foreign("add"));
        fails(f.sum(value, ..), InvalidArgument, &foreign("sum"));
        fails(f.output("y", value), InvalidArgument, &foreign("output"));
        fails(f.assign(value, x), InvalidArgument, &foreign("assign"));
        fails(f.replace(x, value), InvalidArgument, &foreign("replace"));
        let message = format!(
            "bind: {value:?} is not a placeholder of this program: it is another kind of value, is newer, or is from another module"
        );
        fails(context.bind(value, ones), InvalidArgument, &message);
    }
    assert_eq!(call(&mut context, "f", x, &[1.0, 2.0])?, [-1.0, -2.0]);
    Ok(())
}

#[test]
fn a_refused_binding_leaves_the_old_one() -> Result<()> {
    let (mut module, x) = module_of((Dim::symbol("len", 2)?, 1), |f, x| f.neg(x))?;
    let state = module.state::<f32>("s", [1])?;
    let (host, mut context) = (cpu(1), module.compile(&cpu(1))?.context()?);
    fails(context.run("f"), Unwritten, r#"run "f": node %0 (placeholder "x") is not bound"#);
    context.bind(x, counting(&host, &[1, 4], 5)?.t().slice_step(0, .., -2)?)?;
    fails(
        context.bind(x, View::from_slice([1, 1], &[1i32])?),
        DType,
        r#"bind: node %0 (placeholder "x") holds f32, not i32"#,
    );
    fails(
        context.bind(x, counting(&host, &[3, 1], 0)?),
        Shape,
        r#"bind: node %0 (placeholder "x") is f32 [len, 1] with len at most 2, and was given [3, 1]"#,
    );
    fails(
        context.bind(x, counting(&host, &[1, 2], 0)?),
        Shape,
        r#"bind: node %0 (placeholder "x") is f32 [len, 1], and was given [1, 2]"#,
    );
    fails(
        context.bind(x, counting(&host, &[1], 0)?),
        Shape,
        r#"bind: node %0 (placeholder "x") is f32 [len, 1], and was given [1]"#,
    );
    fails(
        context.bind(state, counting(&host, &[1], 0)?),
        InvalidArgument,
        r#"bind: node %2 (state "s") is not a placeholder"#,
    );
    fails(
        context.state::<f32>(x),
        InvalidArgument,
        r#"state: node %0 (placeholder "x") is not a state"#,
    );
    fails(
        context.state_mut::<u8>(state),
        DType,
        r#"state_mut: node %2 (state "s") holds f32, not u8"#,
    );
    fails(context.run("g"), InvalidArgument, r#"there is no function named "g", only ["f"]"#);
    let outputs = context.run("f")?;
    fails(outputs.get::<f32>("z"), InvalidArgument, r#"there is no output named "z", only ["y"]"#);
    fails(outputs.get::<f64>("y"), DType, r#"the output "y" holds f32, not f64"#);
    assert_eq!(outputs.get::<f32>("y")?.to_vec()?, [-8.0, -6.0]);
    Ok(())
}

#[test]
fn sizes_are_checked_before_a_run_changes_anything() -> Result<()> {
    let (len, past) = (Dim::symbol("len", 3)?, Dim::symbol("past", 3)?);
    let (module, x) = module_of([len], |f, x| {
        let (runs, cache) = (f.state::<f32>("runs", [1])?, f.state::<f32>("cache", [4])?);
        f.assign(runs, f.add(runs, 1.0)?)?;
        let longer = f.write_slice(cache, 0, past, f.add(x, f.placeholder::<f32>("z", [len])?)?)?;
        f.assign(cache, longer)?;
        f.concat(&[runs, longer, f.slice(x, 0, 1, len)?], 0)
    })?;
    let (z, mut context) = (module.find("z")?, module.compile(&cpu(1))?.context()?);
    context.bind(z, View::from_slice([2], &[10.0f32; 2])?)?;
    fails(
        call(&mut context, "f", x, &[1.0; 2]),
        Unwritten,
        r#"run "f": no placeholder gives the size of past: use `set_size`"#,
    );
    fails(context.set_size(past, 4), Shape, "set_size: past is at most 3, and was given 4");
    fails(context.set_size(past + 1, 1), InvalidArgument, "set_size: past + 1 is not a symbol");
    context.set_size(past, 3)?;
    fails(
        context.run("f"),
        OutOfBounds,
        r#"run "f": node %7 (write_slice): len elements from past are not within axis 0 of [4], with len = 2, past = 3"#,
    );
    context.set_size(past, 2)?;
    fails(
        call(&mut context, "f", x, &[1.0]),
        Shape,
        r#"run "f": node %5 (placeholder "z") is f32 [len] and is bound to [2], but len = 1, past = 2"#,
    );
    context.bind(z, View::from_slice([0], &[0.0f32; 0])?)?;
    fails(
        call(&mut context, "f", x, &[]),
        OutOfBounds,
        r#"run "f": node %8 (slice): len - 1 elements from 1 are not within axis 0 of [len], with len = 0, past = 2"#,
    );
    context.bind(z, View::from_slice([2], &[10.0f32; 2])?)?;
    assert_eq!(call(&mut context, "f", x, &[1.0, 2.0])?, [0.0, 0.0, 0.0, 11.0, 12.0, 2.0]);
    Ok(())
}

#[test]
fn a_size_that_overflows_is_refused_even_if_its_terms_cancel() -> Result<()> {
    let (a, b, most) = (Dim::symbol("a", 1)?, Dim::symbol("b", 1)?, isize::MAX as usize);
    let mut module = Module::new();
    let f = module.function("f")?;
    let (one, x) = (f.state::<f32>("one", [1])?, f.placeholder::<f32>("x", [a * 2, Dim::from(4)])?);
    // This is 0 when both are 1, but the factor of `a` in the room that is left does not fit.
    let (start, part) = (a * most - b * most, f.full([a * 32], DType::F32, 7.0)?);
    assert_eq!(f.write_slice(one, 0, start, part).unwrap_err().kind(), OutOfBounds);
    fails(
        f.placeholder::<u8>("z", [a * most * 2 - a * most]),
        Overflow,
        r#"node %4 (placeholder "z"): a size in [<overflow>] does not fit in 64 bits"#,
    );
    fails(
        f.positions(a * most, 2),
        Overflow,
        r#"node %4 (positions) of "f": 2 numbers from 9223372036854775807*a do not fit in 64 bits"#,
    );
    assert_eq!((Dim::from(most) + 1 - 1).bound(), usize::MAX);

    // The row is 0 and fits, but its offset in elements does not.
    let c = Dim::symbol("c", 1)?;
    fails(
        f.select(x, 0, b * (1 << 60) + c * ((1 << 60) + 1) - a * ((1 << 61) + 1)),
        Overflow,
        r#"node %4 (select) of "f", on f32 [2*a, 4]: a stride or offset in [2*a, 4] does not fit in 64 bits"#,
    );
    Ok(())
}

#[test]
fn bad_elements_are_errors_that_name_the_node() -> Result<()> {
    let len = Dim::symbol("len", 2)?;
    let (mut module, x) = module_of([len], |f, x| {
        let table = f.constant("table", counting(&cpu(1), &[3], 10)?)?;
        f.name(f.gather(table, 0, f.cast(x, tensor_core::DType::I64)?)?, "lookup")
    })?;
    let f = module.function("divide")?;
    f.output("y", f.neg(f.div(6, f.abs(f.cast(x, tensor_core::DType::I32)?)?)?)?)?;
    let f = module.function("largest")?;
    f.output("y", f.max(x, 0)?)?;
    let mut context = module.compile(&cpu(1))?.context()?;
    fails(
        call(&mut context, "f", x, &[0.0, 3.0]),
        OutOfBounds,
        r#"run "f": node %3 (gather "lookup"): index 3 is not in axis 0 of [3]"#,
    );
    fails(
        context.run("divide"),
        InvalidArgument,
        r#"run "divide": node %7 (div): integer division by zero: the divisor [2] holds one"#,
    );
    fails(
        call(&mut context, "largest", x, &[]),
        Shape,
        r#"run "largest": node %9 (max): axis 0 of [0] has no element to choose"#,
    );
    assert_eq!(call(&mut context, "f", x, &[-1.0, 1.0])?, [12.0, 11.0]);
    assert_eq!(context.run("divide")?.get::<i32>("y")?.to_vec()?, [-6, -6]);
    Ok(())
}

#[test]
fn an_op_on_constants_that_fails_is_found_when_compiling() -> Result<()> {
    let (module, _) = module_of([1], |f, _| {
        let index = f.constant("index", Tensor::from_slice(&cpu(1), [1], &[5u32])?)?;
        f.gather(index, 0, index)
    })?;
    fails(
        module.compile(&cpu(1)),
        OutOfBounds,
        "compile: node %2 (gather): index 5 is not in axis 0 of [1]",
    );
    Ok(())
}

#[test]
fn arithmetic_on_bools_is_refused_when_it_is_added() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let (x, indices) = (f.placeholder::<bool>("x", [2])?, f.placeholder::<u32>("indices", [2])?);
    for (result, op, others) in [
        (f.neg(x), "neg", ""),
        (f.add(x, x), "add", " and bool [2]"),
        (f.scatter_add(x, 0, indices, x), "scatter_add", " and u32 [2] and bool [2]"),
    ] {
        let problem = "the elements are bool, and must be numbers";
        fails(result, DType, &format!(r#"node %2 ({op}) of "f", on bool [2]{others}: {problem}"#));
    }
    Ok(())
}
