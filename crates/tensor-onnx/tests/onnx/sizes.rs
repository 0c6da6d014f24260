//! Symbolic sizes: each run is right, or else is refused.

use tensor_core::Result;
use tensor_testkit::onnx::element::*;
use tensor_testkit::onnx::*;

use crate::{Saved, run};

/// The elements that ONNX's `Slice` takes of 0, 1, 2 and so on.
fn sliced(len: i64, [start, end, step]: [i64; 3]) -> Vec<f32> {
    let [start, end] = [start, end].map(|x| if x < 0 { x + len } else { x });
    match step {
        _ if len == 0 => Vec::new(),
        1.. => (start.clamp(0, len)..end.clamp(0, len))
            .step_by(step as usize)
            .map(|i| i as f32)
            .collect(),
        _ => (end.clamp(-1, len - 1) + 1..=start.clamp(0, len - 1))
            .rev()
            .step_by(-step as usize)
            .map(|i| i as f32)
            .collect(),
    }
}

#[test]
fn every_slice_is_right_at_every_length_that_is_not_empty() -> Result<()> {
    let ends = [i64::MIN, -9, -3, -2, -1, 0, 1, 2, 5, i32::MAX.into(), i64::MAX];
    for (start, end, step) in ends
        .into_iter()
        .flat_map(|a| ends.into_iter().flat_map(move |b| [1, 2, -1, -3].map(|c| (a, b, c))))
    {
        let lists = [ints("start", &[start]), ints("end", &[end]), ints("step", &[step])];
        for size in ["len", "0", "1", "4"] {
            let nodes = [node("Slice", "x start end _ step", "y")];
            let mut running =
                Saved::new(model(13, graph(&[input("x", F32, size)], &lists, &nodes, "y")))
                    .start()?;
            for len in size.parse().map_or(0..9, |len| len..len + 1) {
                let (got, case) = (
                    running.bind("x", &[len])?.y(),
                    format!("{start}:{end}:{step} of {size} = {len}"),
                );
                match got {
                    Ok(got) => assert_eq!(got, sliced(len as i64, [start, end, step]), "{case}"),
                    Err(error) => assert_eq!((size, len), ("len", 0), "{case}: {error}"),
                }
            }
        }
    }
    Ok(())
}

#[test]
fn two_names_for_one_size_are_checked_by_each_run() -> Result<()> {
    let inputs = [input("x", F32, "rows 2"), input("z", F32, "? 1")];
    let mut running =
        Saved::new(model(13, graph(&inputs, &[], &[node("Add", "x z", "y")], "y"))).start()?;
    assert_eq!(running.bind("x", &[2, 2])?.bind("z", &[2, 1])?.y()?, [0.0, 1.0, 3.0, 4.0]);
    for rows in [1, 3] {
        let error = running.bind("z", &[rows, 1])?.y().unwrap_err().to_string();
        assert!(error.contains("y needs z.0 = rows"), "{error}");
    }
    Ok(())
}

#[test]
fn shapes_are_followed_through_floats_comparisons_and_division() -> Result<()> {
    let tensors =
        [floats("scale", &[1], &[1.5]), ints("two", &[2]), ints("none", &[-1]), ints("zero", &[0])];
    let nodes = [
        node("Shape", "x", "len"),
        node("Cast", "len", "real").int("to", F32),
        node("Mul", "real scale", "longer"),
        node("Ceil", "longer", "whole"),
        node("Cast", "whole", "size").int("to", I64),
        node("Sub", "size two", "less"),
        node("Div", "less two", "half"),
        node("Equal", "len none", "is_none"),
        node("Where", "is_none two half", "end"),
        node("Slice", "x zero end", "y"),
    ];
    let mut running =
        Saved::new(model(13, graph(&[input("x", F32, "len")], &tensors, &nodes, "y"))).start()?;
    for len in 1..=8 {
        let count = (len * 3usize).div_ceil(2) / 2 - 1;
        assert_eq!(running.bind("x", &[len])?.y()?, Vec::from_iter((0..count).map(|i| i as f32)));
    }
    assert_eq!(running.steps()?, "");
    Ok(())
}

#[test]
fn padding_to_the_same_size_follows_a_symbolic_length() -> Result<()> {
    let conv = node("Conv", "x ones", "y").text("auto_pad", "SAME_UPPER").ints("strides", &[2]);
    let file = model(
        11,
        graph(
            &[input("x", F32, "1 1 len")],
            &[floats("ones", &[1, 1, 3], &[1.0; 3])],
            &[conv],
            "y",
        ),
    );
    assert_eq!(run(file.clone(), &[1, 1, 4])?, [3.0, 5.0]);
    assert_eq!(run(file, &[1, 1, 5])?, [1.0, 6.0, 7.0]);
    Ok(())
}

#[test]
fn a_squeeze_that_names_no_axes_refuses_a_run_that_would_have_another_rank() -> Result<()> {
    let file =
        model(13, graph(&[input("x", F32, "1 len")], &[], &[node("Squeeze", "x", "y")], "y"));
    assert_eq!(run(file.clone(), &[1, 2])?, [0.0, 1.0]);
    assert!(run(file, &[1, 1]).unwrap_err().to_string().contains("y needs len > 1"));
    Ok(())
}

#[test]
fn an_input_of_which_only_the_shape_is_read_gives_its_sizes() -> Result<()> {
    let nodes = [node("Shape", "x", "shape"), node("ConstantOfShape", "shape", "y")];
    assert_eq!(run(model(13, graph(&[input("x", F32, "len")], &[], &nodes, "y")), &[3])?, [0.0; 3]);
    Ok(())
}

#[test]
fn a_fractional_scale_resizes_every_length() -> Result<()> {
    let resize = [node("Resize", "x _ scales", "y").text("mode", "linear")];
    for scale in [0.5, 0.6, 1.5] {
        let file = model(
            13,
            graph(
                &[input("x", F32, "1 1 len")],
                &[floats("scales", &[3], &[1.0, 1.0, scale])],
                &resize,
                "y",
            ),
        );
        for len in 2..=8 {
            // Between the elements of 0, 1, 2 and so on, a value is its own place.
            let place = |i: usize| ((i as f32 + 0.5) / scale - 0.5).clamp(0.0, len as f32 - 1.0);
            let (got, count) = (run(file.clone(), &[1, 1, len])?, (len as f32 * scale) as usize);
            assert!(
                got.len() == count && (0..count).all(|i| (got[i] - place(i)).abs() < 1e-5),
                "{len} by {scale}: {got:?}"
            );
        }
    }
    Ok(())
}
