//! The ways in which a file can say what it computes.

use tensor_core::{Result, Tensor};
use tensor_testkit::CountingHeap;
use tensor_testkit::onnx::element::*;
use tensor_testkit::onnx::*;

use crate::{Running, Saved, cpu, run};

#[test]
fn softmax_has_the_default_axis_of_its_opset() -> Result<()> {
    for (opset, expected) in [(7, 0.25), (11, 0.25), (13, 0.5), (27, 0.5)] {
        let nodes = [node("Sub", "x x", "zeros"), node("Softmax", "zeros", "y")];
        assert_eq!(
            run(model(opset, graph(&[input("x", F32, "1 2 2")], &[], &nodes, "y")), &[1, 2, 2])?,
            [expected; 4]
        );
    }
    Ok(())
}

#[test]
fn an_lp_pool_counts_its_padding_as_zeros() -> Result<()> {
    let pool = node("LpPool", "x", "y")
        .ints("kernel_shape", &[2])
        .ints("strides", &[2])
        .ints("pads", &[1, 1])
        .int("p", 1);
    assert_eq!(
        run(model(18, graph(&[input("x", F32, "1 1 4")], &[], &[pool], "y")), &[1, 1, 4])?,
        [0.0, 3.0, 3.0]
    );
    Ok(())
}

#[test]
fn weights_are_the_same_raw_or_listed_or_in_another_file() -> Result<()> {
    for len in [2, 100] {
        let elements = Vec::from_iter((0..len).map(|i| i as f32 * 2.0));
        let bytes = Vec::from_iter(elements.iter().flat_map(|x| x.to_le_bytes()));
        // Each is the key of field 4, as four bytes, and those.
        let unpacked = Vec::from_iter(bytes.chunks(4).flat_map(|x| [&[4 << 3 | 5], x].concat()));
        let forms = [
            floats("w", &[len], &elements),
            tensor("w", F32, &[len]).field(4, &bytes),
            Message([tensor("w", F32, &[len]).0, unpacked].concat()),
            external("w", &[len], "./weights.bin", 3),
        ];
        for w in forms {
            let saved = Saved::new(model(
                13,
                graph(&[input("x", F32, "1")], &[w], &[node("Add", "x w", "y")], "y"),
            ));
            saved.write("weights.bin", [&[9; 3], &bytes[..]].concat());
            assert_eq!(saved.start()?.bind("x", &[1])?.y()?, elements);
        }
    }
    let halves = [tensor("w", F16, &[2]).number(5, 0x3c00).number(5, 0xc000)];
    let nodes = [node("Cast", "w", "y").int("to", F32)];
    assert_eq!(Saved::new(model(13, graph(&[], &halves, &nodes, "y"))).start()?.y()?, [1.0, -2.0]);
    Ok(())
}

#[test]
fn weights_go_to_their_packed_form_with_no_other_copy() -> Result<()> {
    let weights = [floats("w", &[1024, 1024], &vec![0.5; 1 << 20])];
    let saved = Saved::new(model(
        13,
        graph(&[input("x", F32, "1 1024")], &weights, &[node("MatMul", "x w", "y")], "y"),
    ));
    let (module, importing) = CountingHeap::measure(|| saved.open()?.import());
    assert!(importing.peak_bytes < 256 << 10, "{importing:?}");
    let (device, module) = (cpu(), module?);
    assert_eq!(module.into_program(&device)?.constant_bytes(), 4 << 20);
    assert!((4 << 20..5 << 20).contains(&device.stats().peak_bytes));
    Ok(())
}

#[test]
fn functions_take_attributes_and_leave_inputs_out_and_nodes_need_no_order() -> Result<()> {
    let passed = Message::default().field(21, "along");
    let total = [
        node("ReduceSum", "low", "b").attribute("axes", 7, passed),
        node("Clip", "a _ most", "low"),
    ];
    let twice = [node("own.Total", "a most", "b").ints("along", &[1]), node("Add", "b b", "c")];
    let nodes = [
        node("own.Twice", "x", "p"),
        node("own.Twice", "x one", "q"),
        node("Concat", "p q", "y").int("axis", 0),
    ];
    let file =
        model(11, graph(&[input("x", F32, "2 2")], &[floats("one", &[], &[1.0])], &nodes, "y"));
    let file =
        file.function("Total", "a most", "b", &total).function("Twice", "a most", "c", &twice);
    assert_eq!(run(file, &[2, 2])?, [2.0, 10.0, 2.0, 4.0]);
    Ok(())
}

#[test]
fn only_the_branch_that_is_taken_is_imported() -> Result<()> {
    let branch = |operator| graph(&[], &[], &[node(operator, "x", "z")], "z");
    let choice = node("If", "c", "y")
        .graph("then_branch", branch("Neg"))
        .graph("else_branch", branch("Unheard"));
    let saved = Saved::new(model(
        13,
        graph(&[input("x", F32, "2"), input("c", BOOL, "")], &[], &[choice], "y"),
    ));
    assert!(saved.error().contains("If \"y\": the condition is not known before a run"));
    let mut model = saved.open()?;
    model.fix("c", Tensor::from_slice(&cpu(), [], &[true])?)?;
    assert_eq!(Running::of(&model)?.bind("x", &[2])?.y()?, [0.0, -1.0]);
    Ok(())
}

#[test]
fn an_input_that_the_file_has_a_value_for_is_a_constant_until_it_is_fixed() -> Result<()> {
    let (inputs, stored) =
        ([input("x", F32, "2"), input("w", F32, "2")], [floats("w", &[2], &[5.0, 6.0])]);
    let saved = Saved::new(model(8, graph(&inputs, &stored, &[node("Add", "x w", "y")], "y")));
    let mut model = saved.open()?;
    assert_eq!(Vec::from_iter(model.inputs().iter().map(ToString::to_string)), ["x: f32 [2]"]);
    assert_eq!(Running::of(&model)?.bind("x", &[2])?.y()?, [5.0, 7.0]);
    model.fix("w", Tensor::from_slice(&cpu(), [2], &[0f32; 2])?)?;
    assert_eq!(Running::of(&model)?.bind("x", &[2])?.y()?, [0.0, 1.0]);
    Ok(())
}

#[test]
fn a_network_is_fused_leaves_no_shapes_to_compute_and_runs_with_no_allocation() -> Result<()> {
    let mut running = Saved::new(small_network()).start()?;
    for shape in [[1, 2, 8, 8], [5, 2, 3, 3]] {
        running.bind("x", &shape)?;
        let (outcome, heap) = CountingHeap::measure(|| running.context.run("forward").map(drop));
        assert_eq!(outcome.map(|()| heap.allocations)?, 0);
    }
    assert_eq!(running.steps()?, "conv max_pool attention layer_norm gelu mean matmul");
    Ok(())
}
