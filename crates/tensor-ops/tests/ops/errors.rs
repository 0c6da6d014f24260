//! What each op says about the arguments that it refuses.

use tensor_core::ErrorKind::*;
use tensor_core::{Cpu, Device, Element, Tensor, View, ViewMut};
use tensor_ops::*;
use tensor_testkit::fails;

fn filled<T: Element>(shape: &[usize]) -> Tensor<T> {
    Tensor::from_fn(&Device::cpu(), shape, |_| 1.cast()).unwrap()
}

fn floats(shape: &[usize]) -> Tensor<f32> {
    filled(shape)
}

#[test]
fn add_names_shapes_that_do_not_fit() {
    let a = floats(&[2, 3]);
    fails(add(&a, floats(&[2])), Shape, "add: [2, 3] and [2] do not broadcast together");
    fails(add_assign(&mut floats(&[3]), &a), Shape, "add_assign: cannot broadcast [2, 3] to [3]");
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
        (clamp_into(x, 0.0, 1.0, &mut *out), "clamp", "[2, 3]"),
        (if_else_into(filled::<bool>(&[3]), 0.0, x, &mut *out), "if_else", "[2, 3]"),
        (cast_into(filled::<u8>(&[1]), &mut *out), "cast", "[1]"),
        ((x + row * 2.0).eval_into(&mut *out), "add", "[2, 3]"),
        (sum_into(x, .., &mut *out), "sum", "[]"),
        (log_softmax_into(x, 0, &mut *out), "log_softmax", "[2, 3]"),
        (rms_norm_into(x, row, 0.0, &mut *out), "rms_norm", "[2, 3]"),
        (scatter_add_into(x, 0, filled::<u32>(&[]), row, &mut *out), "scatter_add", "[2, 3]"),
        (concat_into(&[x, x], 0, &mut *out), "concat", "[4, 3]"),
        (
            rotary_into(x, floats(&[1]), floats(&[1]), Pairing::Halves, &mut *out),
            "rotary",
            "[2, 3]",
        ),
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
    refuses(
        [&[6, 1, 1], &[2, 1, 1], &[3, 1, 1]],
        "the leading axes of q [6, 1, 1], k [2, 1, 1] and v [3, 1, 1] do not broadcast",
    );
    refuses(
        [&[1, 1, 1, 1, 1, 4, 1, 1], &[2, 1, 1], &[1, 1]],
        "grouped heads need fewer than 8 axes: q [1, 1, 1, 1, 1, 4, 1, 1], k [2, 1, 1], v [1, 1]",
    );
    let (x, mask) = (floats(&[2, 3]), filled::<bool>(&[3]));
    let op = Attention::new(&x, &x, &x);
    fails(op.mask(&mask).run(), Shape, "attention: mask: cannot broadcast [3] to [2, 2]");
    let message = "attention: bias: cannot broadcast [3] to [2, 2]";
    fails(op.bias(&floats(&[3])).run(), Shape, message);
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

#[test]
fn integer_division_by_zero_writes_nothing() {
    let (x, by) = (&filled::<i32>(&[2, 3]), View::from_slice([3], &[2, 2, 0]).unwrap());
    let out = &mut filled::<i32>(&[2, 3]);
    let message = "integer division by zero: the divisor [3] holds one";
    for (result, op) in [
        (div_into(x, by, &mut *out), "div"),
        (div_assign(&mut *out, by), "div_assign"),
        ((x / by + 5).eval_into(&mut *out), "add"),
        ((7 / (by - 2)).eval().map(drop), "div"),
    ] {
        fails(result, InvalidArgument, &format!("{op}: {message}"));
    }
    fails(div_into(x, 0, &mut *out), InvalidArgument, "div: integer division by zero");
    assert_eq!(out.as_slice().unwrap(), [1; 6]);
    assert_eq!(div(filled::<i32>(&[0, 3]), by).unwrap().shape(), [0, 3]);
}

#[test]
fn a_reduction_refuses_bad_axes_and_choosing_from_nothing() {
    let x = &floats(&[2, 0, 3]);
    fails(sum(x, [0, 3]), OutOfBounds, "sum: shape [2, 0, 3] has no axis 3");
    fails(
        min(x, usize::MAX),
        OutOfBounds,
        &format!("min: shape [2, 0, 3] has no axis {}", usize::MAX),
    );
    fails(product(x, [2, 0, 2]), InvalidArgument, "product: the axes [2, 0, 2] name axis 2 twice");
    fails(max(x, 1), Shape, "max: axis 1 of [2, 0, 3] has no element to choose");
    fails(argmin(x, ..), Shape, "argmin: axis 1 of [2, 0, 3] has no element to choose");
    assert_eq!(argmax(floats(&[0, 0]), 1).unwrap().shape(), [0]);
}

#[test]
fn scatter_add_names_the_shape_that_the_updates_need() {
    let message =
        "scatter_add: the updates are [5], and indices [5] in axis 1 of [2, 3] need [2, 5]";
    fails(scatter_add(floats(&[2, 3]), 1, filled::<u32>(&[5]), floats(&[5])), Shape, message);
}

#[test]
fn concat_names_the_part_that_does_not_fit() {
    let x = &floats(&[2, 3]);
    fails(concat::<&Tensor<f32>>(&[], 0), InvalidArgument, "concat: there are no parts");
    fails(concat(&[x], 2), OutOfBounds, "concat: shape [2, 3] has no axis 2");
    for shape in [&[2, 4][..], &[3], &[2, 2, 3]] {
        let message =
            format!("concat: part 0 is [2, 3] and part 2 is {shape:?}, and only axis 0 may differ");
        fails(concat(&[x, x, &floats(shape)], 0), Shape, &message);
    }
    let huge = View::from_slice([], &[1u8]).unwrap().broadcast_to([isize::MAX as usize]).unwrap();
    fails(concat(&[huge; 3], 0), Overflow, "concat: the sizes of axis 0 overflow at part 2");
    assert_eq!(concat(&[huge; 2], 0).unwrap_err().kind(), Overflow);
}

#[test]
fn rotary_names_the_tables_that_do_not_fit() {
    let refuses = |[x, cos, sin]: [&[usize]; 3], message: &str| {
        let result = rotary(floats(x), floats(cos), floats(sin), Pairing::Interleaved);
        fails(result, Shape, &format!("rotary: {message}"));
    };
    refuses([&[4], &[], &[2]], "x [4], cos [] and sin [2] each need an axis");
    refuses([&[4], &[1], &[2]], "cos [1] and sin [2] differ in their last size");
    refuses([&[5], &[3], &[3]], "cos [3] has 3 pairs, and x [5] has room for 2");
    refuses(
        [&[1, 4], &[2], &[3, 2]],
        "the leading axes of cos [2] and sin [3, 2] do not broadcast to x [1, 4]",
    );
    for base in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let message = format!("rotary_tables: the base is {base}, and must be finite and above 0");
        fails(rotary_tables::<f32>(&Device::cpu(), 0..1, 1, base), InvalidArgument, &message);
    }
}

#[test]
fn a_bad_index_is_named_and_leaves_the_destination_as_it_was() {
    let x = View::from_slice([3, 1], &[1, 2, 3]).unwrap();
    for bad in [3, -4, i64::MAX, i64::MIN] {
        let (mut kept, indices) = ([9, 9], [0, bad]);
        let dest = ViewMut::from_slice([2, 1], &mut kept).unwrap();
        let error = gather_into(x, 0, View::from_slice([2], &indices).unwrap(), dest).unwrap_err();
        assert_eq!(error.to_string(), format!("gather: index {bad} is not in axis 0 of [3, 1]"));
        assert_eq!((error.kind(), kept), (OutOfBounds, [9, 9]));

        let (dest, picks) = (ViewMut::from_slice([2], &mut kept).unwrap(), [0, 1, bad]);
        let (x, picks) = (x.squeeze(1).unwrap(), View::from_slice([3], &picks).unwrap());
        let error = scatter_add_into(x.slice(0, 1..).unwrap(), 0, picks, x, dest).unwrap_err();
        assert_eq!(error.to_string(), format!("scatter_add: index {bad} is not in axis 0 of [2]"));
        assert_eq!((error.kind(), kept), (OutOfBounds, [9, 9]));
    }
}

#[test]
fn indices_are_checked_even_if_the_result_is_empty() {
    let x = View::<f32>::from_slice([3, 0], &[]).unwrap();
    let many = |index| View::from_slice([], index).unwrap().broadcast_to([1 << 30]).unwrap();
    assert_eq!(gather(x, 0, many(&[2])).unwrap().shape(), [1 << 30, 0]);
    assert_eq!(gather(x, 0, many(&[u32::MAX])).unwrap_err().kind(), OutOfBounds);
}

#[test]
fn padding_and_repeating_name_what_does_not_fit() {
    let (x, zero) = (floats(&[2, 0]), Padding::Constant(0.0));
    fails(
        pad(&x, &[[1, 1]], zero),
        Shape,
        "pad: the widths [[1, 1]] are not one pair for each axis of [2, 0]",
    );
    fails(
        pad(&x, &[[0, 0], [0, 1]], Padding::Edge),
        Shape,
        "pad: axis 1 of [2, 0] has no element to pad with",
    );
    let message = format!("pad: axis 0 of [2, 0] overflows with {} and 0 more", usize::MAX);
    fails(pad(&x, &[[usize::MAX, 0], [0, 0]], zero), Overflow, &message);
    fails(
        pad(filled::<u8>(&[1]), &[[1, 0]], Padding::Constant(-1.0)),
        InvalidArgument,
        "pad: u8 cannot hold the constant -1",
    );
    let message = "pad: i64 cannot hold the constant 9223372036854776000";
    fails(
        pad(filled::<i64>(&[1]), &[[1, 0]], Padding::Constant(2f64.powi(63))),
        InvalidArgument,
        message,
    );
    fails(
        one_hot::<u8>(filled::<u32>(&[1]), 1 << 40),
        Overflow,
        "one_hot: 1099511627776 classes are too many",
    );
    fails(tile(&x, &[1; 9]), Shape, "tile: there are counts for 9 axes, and the most is 8");
    fails(repeat(&x, -3, 2), OutOfBounds, "repeat: shape [2, 0] has no axis -3");
    fails(triu(floats(&[3]), 0), Shape, "triu: [3] has fewer than the two axes of a matrix");
    fails(
        x.split(0, &[1, 2]),
        Shape,
        "split: the sizes [1, 2] add up to 3, and not to axis 0 of [2, 0]",
    );
    fails(norm(&x, 0, f64::NAN), InvalidArgument, "norm: the order is NaN");
    let message = "gather_elements: the indices [3, 1] must have the rank of [2, 0], and its size or 1 along each axis but 1";
    fails(gather_elements(&x, 1, filled::<u32>(&[3, 1])), Shape, message);
}

#[test]
fn einsum_names_the_fault_in_an_equation() {
    let x = floats(&[2, 3]);
    for (equation, kind, message) in [
        ("ij", InvalidArgument, "it names 1 operands and has 2, and there must be one or two"),
        (
            "i1,ij",
            InvalidArgument,
            "the term \"i1\" has '1', and may have only letters and one `...`",
        ),
        ("ijk,ij", Shape, "the term \"ijk\" does not have one label for each axis of [2, 3]"),
        ("ij,ij->k", InvalidArgument, "the result has the label k, and no operand does"),
        ("ij,ij->ii", InvalidArgument, "the result has the label i twice"),
        ("i...,i...->i", InvalidArgument, "`...` stands for 1 axes, and the result leaves it out"),
        ("ii,ij", Shape, "the label i has the sizes 2 and 3 in [2, 3]"),
        ("ij,jk", Shape, "the label j has the size 3 in [2, 3] and 2 in [2, 3]"),
    ] {
        fails(einsum(equation, &[&x, &x]), kind, &format!("einsum: {equation:?}: {message}"));
    }
}
