//! Axes that count from the end, and reductions that keep their axes.

use tensor_core::ErrorKind::{InvalidArgument, OutOfBounds, Shape};
use tensor_core::{Device, Result, Tensor, View};
use tensor_ops::*;
use tensor_testkit::fails;

fn matrix() -> View<'static, f32> {
    View::from_slice([2, 3], &[1.0, 5.0, 3.0, 6.0, 2.0, 4.0]).unwrap()
}

#[test]
fn a_negative_axis_counts_from_the_end() -> Result<()> {
    let (x, first) = (matrix(), View::from_slice([1], &[0u32])?);
    assert_eq!(sum(x, -1)?.as_slice()?, [9.0, 12.0]);
    assert_eq!(max(x, [-2])?.as_slice()?, [6.0, 5.0, 4.0]);
    assert_eq!(argmax(x, vec![-1i64, 0])?.get([])?, 3);
    assert_eq!(sum(x, [])?, x);
    assert_eq!(cumsum(x, -2)?.as_slice()?, [1.0, 5.0, 3.0, 7.0, 7.0, 7.0]);
    assert_eq!(top_k(x, -1, 1)?.1.as_slice()?, [1, 0]);
    assert_eq!(gather(x, -1, first)?.as_slice()?, [1.0, 6.0]);
    let column = x.slice(1, ..1)?;
    assert_eq!(scatter_add(x, -1, first, column)?.as_slice()?, [2.0, 5.0, 3.0, 12.0, 2.0, 4.0]);
    assert_eq!(concat(&[column, column], -1)?.as_slice()?, [1.0, 1.0, 6.0, 6.0]);
    assert_eq!(softmax(column, -1)?.as_slice()?, [1.0, 1.0]);
    assert_eq!(log_softmax(column, -1)?.as_slice()?, [0.0, 0.0]);
    Ok(())
}

#[test]
fn a_missing_axis_is_shown_as_it_was_written() -> Result<()> {
    let (x, first, mut out) = (matrix(), View::from_slice([1], &[0u32])?, matrix().to_tensor()?);
    for (result, op) in [
        (mean(x, Keep([0, -3])).map(drop), "mean"),
        (cumsum(x, -3).map(drop), "cumsum"),
        (top_k(x, -3, 1).map(drop), "top_k"),
        (gather(x, -3, first).map(drop), "gather"),
        (scatter_add(x, -3, first, x).map(drop), "scatter_add"),
        (scatter_add_assign(&mut out, -3, first, x), "scatter_add_assign"),
        (concat(&[x, x], -3).map(drop), "concat"),
        (softmax_into(x, -3, &mut out), "softmax"),
        (log_softmax(x, -3).map(drop), "log_softmax"),
    ] {
        fails(result, OutOfBounds, &format!("{op}: shape [2, 3] has no axis -3"));
    }
    fails(sum(x, [1, -1]), InvalidArgument, "sum: the axes [1, -1] name axis 1 twice");
    assert_eq!(out, x);
    Ok(())
}

#[test]
fn keep_leaves_each_reduced_axis_with_size_one() -> Result<()> {
    let x = matrix();
    assert_eq!(mean(x, Keep(-1))?, View::from_slice([2, 1], &[3.0, 4.0])?);
    assert_eq!(min(x, Keep(0))?, View::from_slice([1, 3], &[1.0, 2.0, 3.0])?);
    assert_eq!(argmax(x, Keep(..))?, View::from_slice([1, 1], &[3])?);
    assert_eq!(sum(x.slice(1, ..0)?, Keep(1))?, View::from_slice([2, 1], &[0.0, 0.0])?);
    fails(max(x.slice(1, ..0)?, Keep(1)), Shape, "max: axis 1 of [2, 0] has no element to choose");

    let mut out = Tensor::from_slice(&Device::cpu(), [2, 2], &[0.0; 4])?;
    product_into(x, Keep(1), out.view_mut().slice(1, 1..)?)?;
    assert_eq!(out.as_slice()?, [0.0, 15.0, 0.0, 48.0]);
    let message = "sum: the result is [2, 1] and the destination [2]";
    fails(sum_into(x, Keep(1), out.view_mut().select(1, 0)?), Shape, message);
    Ok(())
}
