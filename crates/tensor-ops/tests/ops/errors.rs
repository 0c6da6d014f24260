use std::fmt::Debug;

use tensor_core::ErrorKind::{self, *};
use tensor_core::{Cpu, Device, Element, Result, Tensor, View};
use tensor_ops::*;

fn filled<T: Element>(shape: &[usize]) -> Tensor<T> {
    Tensor::from_fn(&Device::cpu(), shape, |_| 1.cast()).unwrap()
}

fn floats(shape: &[usize]) -> Tensor<f32> {
    filled(shape)
}

#[track_caller]
fn fails(result: Result<impl Debug>, kind: ErrorKind, message: &str) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (kind, message));
}

#[test]
fn add_names_shapes_that_do_not_fit() {
    let (a, flags) = (floats(&[2, 3]), filled::<bool>(&[2]));
    fails(add(&a, floats(&[2])), Shape, "add: [2, 3] and [2] do not broadcast together");
    fails(add_assign(&mut floats(&[3]), &a), Shape, "add_assign: cannot broadcast [2, 3] to [3]");
    fails(add(&flags, &flags), DType, "add: the elements are bool, and must be numbers");
}

#[test]
fn every_op_refuses_a_destination_of_another_shape() {
    let (x, row, out) = (&floats(&[2, 3]), &floats(&[3]), &mut floats(&[4]));
    for (result, op, shape) in [
        (add_into(x, row, &mut *out), "add", "[2, 3]"),
        (gelu_into(x, &mut *out), "gelu", "[2, 3]"),
        (gather_into(x, 1, filled::<u32>(&[5]), &mut *out), "gather", "[2, 5]"),
        (layer_norm_into(x, row, row, 0.0, &mut *out), "layer_norm", "[2, 3]"),
        (softmax_into(x, 0, &mut *out), "softmax", "[2, 3]"),
        (mean_into(x, 0, &mut *out), "mean", "[3]"),
        (Attention::new(x, x, x).run_into(&mut *out), "attention", "[2, 3]"),
    ] {
        fails(result, Shape, &format!("{op}: the result is {shape} and the destination [4]"));
    }
    assert_eq!(out.as_slice().unwrap(), [1.0; 4]);
}

#[test]
fn an_axis_must_exist() {
    let x = floats(&[2, 3]);
    fails(softmax(&x, 2), OutOfBounds, "softmax: shape [2, 3] has no axis 2");
    fails(mean(floats(&[]), 0), OutOfBounds, "mean: shape [] has no axis 0");
    fails(gather(&x, 9, filled::<u32>(&[1])), OutOfBounds, "gather: shape [2, 3] has no axis 9");
}

#[test]
fn gather_refuses_other_index_types_and_too_many_axes() {
    let x = floats(&[2; 5]);
    fails(gather(&x, 0, &x), DType, "gather: the indices are f32, and must be u32, i32 or i64");
    let message = "gather: the result [1, 1, 1, 1, 1, 2, 2, 2, 2] has 9 axes, and the most is 8";
    fails(gather(&x, 0, filled::<i32>(&[1; 5])), Shape, message);
}

#[test]
fn layer_norm_names_the_argument_that_is_wrong() {
    let (x, good, bad) = (&floats(&[2, 3]), &floats(&[3]), &floats(&[2]));
    let message = "layer_norm: the weight is [2], and x [2, 3] needs [3]";
    fails(layer_norm(x, bad, good, 0.0), Shape, message);
    fails(layer_norm(x, good, bad, 0.0), Shape, &message.replace("weight", "bias"));
    fails(
        layer_norm(floats(&[]), good, good, 0.0),
        Shape,
        "layer_norm: x is [], and needs an axis",
    );
    for epsilon in [-1.0, f64::NAN, f64::INFINITY] {
        let message = format!("layer_norm: epsilon is {epsilon}, and must be finite and 0 or more");
        fails(layer_norm(x, good, good, epsilon), InvalidArgument, &message);
    }
}

#[test]
fn attention_names_the_shapes_that_do_not_fit() {
    let refuses = |[q, k, v]: [&[usize]; 3], message: &str| {
        let result = Attention::new(&floats(q), &floats(k), &floats(v)).run();
        fails(result, Shape, &format!("attention: {message}"));
    };
    refuses([&[3], &[4, 3], &[4, 5]], "q [3], k [4, 3] and v [4, 5] each need 2 axes or more");
    refuses([&[2, 3], &[4, 6], &[4, 5]], "q [2, 3] and k [4, 6] differ in their last size");
    refuses([&[2, 3], &[4, 3], &[6, 5]], "k [4, 3] has 4 keys and v [6, 5] has 6 values");
    refuses(
        [&[2, 1, 1], &[1, 1], &[3, 1, 1]],
        "the leading axes of q [2, 1, 1], k [1, 1] and v [3, 1, 1] do not broadcast",
    );
    let (x, mask) = (floats(&[2, 3]), filled::<bool>(&[3]));
    let op = Attention::new(&x, &x, &x);
    fails(op.mask(&mask).run(), Shape, "attention: mask: cannot broadcast [3] to [2, 2]");
    let message = "attention: the scale is NaN, and must be finite";
    fails(op.scale(f64::NAN).run(), InvalidArgument, message);
}

#[test]
fn work_memory_that_cannot_be_had_is_an_error_that_writes_nothing() {
    let device = Cpu::builder().memory_limit(64).build().unwrap();
    let mut out = Tensor::from_slice(&device, [1, 1], &[7.0f32]).unwrap();
    let one = View::from_slice([1, 1], &[1.0f32]).unwrap();
    for (keys, kind) in [(1000, OutOfMemory), (isize::MAX as usize, Overflow)] {
        let many = one.broadcast_to([keys, 1]).unwrap();
        assert_eq!(Attention::new(one, many, many).run_into(&mut out).unwrap_err().kind(), kind);
    }
    assert_eq!(out.as_slice().unwrap(), [7.0]);
}
