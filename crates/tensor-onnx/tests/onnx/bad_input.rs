//! Files that cannot be imported.

use tensor_core::Result;
use tensor_onnx::{AxisSize, Model};
use tensor_testkit::onnx::element::*;
use tensor_testkit::onnx::*;
use tensor_testkit::{CountingHeap, cases, mutants};

use crate::{Running, Saved};

fn of_nodes(tensors: &[Message], nodes: &[Message]) -> Message {
    model(17, graph(&[input("x", F32, "2")], tensors, nodes, "y"))
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, words: &str) {
    let saved = Saved::new(file);
    let (error, heap) = CountingHeap::measure(|| saved.error());
    assert!(error.contains(words), "{error}");
    assert!(heap.peak_bytes < 1 << 20, "{heap:?} for {error}");
}

#[test]
fn one_error_lists_all_that_is_not_supported() {
    let nodes = [
        node("com.vendor.Fast", "x text", "a").field(3, "first"),
        node("com.vendor.Fast", "a", "b"),
        node("Relu", "b", "c").int("slope", 2),
        node("Pad", "c", "d").text("mode", "mirror"),
        node("Cast", "d", "e").int("to", 17),
        node("Loop", "e", "f"),
        node("NonZero", "f", "g"),
        node("Cast", "x", "shape").int("to", I64),
        node("Reshape", "x shape", "h"),
        node("Relu", "x x", "i"),
        node("Sum", "g h i", "y"),
    ];
    let inputs = [input("x", F32, "2"), input("text", STRING, "1")];
    let error = Saved::new(model(17, graph(&inputs, &[], &nodes, "y"))).error();
    let expected = [
        "9 things stop it from being imported:",
        "- the input \"text\": the element type string is not supported",
        "- com.vendor.Fast \"first\": the operator is not supported (and 1 more like it)",
        "- Relu \"c\": the attribute \"slope\" is not supported",
        "- Pad \"d\": `mode` is \"mirror\", and only constant or edge or reflect or wrap is supported",
        "- Cast \"e\": the element type float8e4m3fn is not supported",
        "- Loop \"f\": loops are not supported",
        "- NonZero \"g\": shapes that depend on data are not supported",
        "- Reshape \"h\": the shape is not known before a run, and shapes that depend on data are not supported",
        "- Relu \"i\": its input 1 is not supported",
    ];
    assert_eq!(error.lines().count(), expected.len(), "{error}");
    assert!(error.lines().zip(expected).all(|(line, start)| line.starts_with(start)), "{error}");
}

#[test]
fn every_truncation_is_refused() {
    let whole = small_network().0;
    for len in (0..whole.len()).step_by(7).chain(whole.len() - 8..whole.len()) {
        assert!(Saved::new(&whole[..len]).start().is_err(), "{len} bytes");
    }
    assert_refused(&whole[..whole.len() / 2], "it is truncated or damaged");
    assert_refused("", "not an ONNX file: it is empty");
    assert_refused("version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer");
}

#[test]
fn malformed_graphs_and_tensors_are_refused_in_little_memory() {
    let add = [node("Add", "x w", "y")];
    assert_refused(
        of_nodes(&[], &[node("Add", "x y", "a"), node("Neg", "a", "y")]),
        "a cycle through the node",
    );
    assert_refused(of_nodes(&[], &[node("Neg", "y", "y")]), "a cycle through the node \"y\"");
    assert_refused(
        of_nodes(&[], &[node("Neg", "x", "y"), node("Abs", "x", "y")]),
        "two nodes write \"y\"",
    );
    assert_refused(of_nodes(&[], &add), "nothing writes \"w\"");
    assert_refused(of_nodes(&[floats("w", &[1 << 40, 1 << 40], &[1.0])], &add), "the tensor \"w\"");
    assert_refused(of_nodes(&[floats("w", &[1 << 30], &[1.0])], &add), "does not take 4 bytes");
    assert_refused(of_nodes(&[tensor("w", F32, &[1 << 30])], &add), "the tensor \"w\"");
    assert_refused(of_nodes(&[floats("w", &[-1], &[1.0])], &add), "a negative size");
    assert_refused(
        of_nodes(&[ints("w", &[1 << 40, 1 << 40, 2])], &[node("Expand", "x w", "y")]),
        "Expand \"y\"",
    );
    assert_refused(
        of_nodes(&[], &[node("Softmax", "x", "y").text("axis", "0")]),
        "`axis` must be of the kind Int",
    );
    for opset in [6, 28] {
        assert_refused(
            model(opset, graph(&[], &[], &[], "y")),
            &format!("it uses opset {opset}, and only 7 to 27"),
        );
    }
}

#[test]
fn nesting_and_expansion_have_limits() {
    let nested = |depth| {
        (0..depth).fold(node("Neg", "x", "y"), |inner, _| {
            node("If", "x", "y").graph("then_branch", graph(&[], &[], &[inner], "y"))
        })
    };
    assert_refused(of_nodes(&[], &[nested(33)]), "nest more than 32 deep");
    assert_refused(of_nodes(&[], &[nested(1000)]), "nest more than 32 deep");
    let call = [node("own.F0", "x", "y")];
    assert_refused(of_nodes(&[], &call).function("F0", "x", "y", &call), "a function calls itself");
    let doubling = (0..30).fold(of_nodes(&[], &call), |file, level| {
        let next = format!("own.F{}", level + 1);
        file.function(
            &format!("F{level}"),
            "x",
            "y",
            &[node(&next, "x", "a"), node(&next, "a", "y")],
        )
    });
    let rnn = [node("RNN", "x w w", "y")];
    let long = model(
        17,
        graph(&[input("x", F32, "8193 1 1")], &[floats("w", &[1, 1, 1], &[1.0])], &rnn, "y"),
    );
    assert_refused(long, "may have 1 to 8192 in all");
    assert_refused(doubling, "more than 200000 nodes");
}

#[test]
fn external_data_lies_within_the_folder_and_its_file() {
    let elsewhere = Saved::new([0; 8]);
    let absolute = elsewhere.0.path().join("model.onnx");
    let relative = format!("../{}/model.onnx", elsewhere.0.path().file_name().unwrap().display());
    for (location, offset, words) in [
        (absolute.to_str().unwrap(), 0, "outside the model's folder"),
        (&relative, 0, "outside the model's folder"),
        (&format!("./{relative}"), 0, "outside the model's folder"),
        ("missing.bin", 0, "missing.bin: No such file"),
        ("model.onnx", usize::MAX, "model.onnx is truncated"),
    ] {
        assert_refused(
            of_nodes(&[external("w", &[2], location, offset)], &[node("Add", "x w", "y")]),
            words,
        );
    }
}

#[test]
fn a_file_that_changes_before_it_is_compiled_is_refused() -> Result<()> {
    let saved = Saved::new(small_network());
    let module = saved.open()?.import()?;
    saved.write("model.onnx", "shorter");
    assert!(
        module.compile(&crate::cpu()).unwrap_err().to_string().contains("the file has changed")
    );
    Ok(())
}

#[test]
fn an_axis_needs_a_bound_and_a_bound_needs_an_axis() -> Result<()> {
    let saved = Saved::new(small_network());
    let mut model = Model::open(saved.0.path().join("model.onnx"))?;
    let error = model.bound("size", 4).unwrap_err().to_string();
    assert!(
        error.ends_with("there is no axis named \"size\", only {\"batch\", \"side\"}"),
        "{error}"
    );
    let error = model.bound("side", 4)?.import().unwrap_err().to_string();
    assert!(error.ends_with("the input \"x\": the axes [\"batch\"] need a bound"), "{error}");
    Ok(())
}

#[test]
fn mutations_give_only_errors_or_results() {
    let operators = tensor_onnx::operators().map(|operator| operator.name().as_bytes());
    let words = Vec::from_iter(operators.chain(
        [&[0][..], &[1], &[2], &[7], &[0x7f], &[0xff; 9], &[0xff, 0xff, 0xff, 0x7f]].repeat(20),
    ));
    let (saved, mut outcomes) = (Saved::new([]), [0; 2]);
    for file in mutants(&small_network().0, &words).take(cases(6000)) {
        saved.write("model.onnx", file);
        let attempt = || {
            let model = saved.open()?;
            let mut running = Running::of(&model)?;
            for port in model.inputs() {
                let size = |size: &AxisSize| {
                    if let AxisSize::Fixed(size) = size { 64.min(*size) } else { 4 }
                };
                running.bind(
                    port.name(),
                    &Vec::from_iter(port.shape().unwrap_or_default().iter().map(size)),
                )?;
            }
            running.y()
        };
        outcomes[usize::from(attempt().is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}
