//! Axes that count from the end, and the size that a reshape infers.

use tensor_core::ErrorKind::{OutOfBounds, Overflow, Shape};
use tensor_core::{Device, Result, SharedTensor, Tensor, View};

use crate::fails;

/// A `[2, 3, 4]` tensor whose elements spell their indices.
fn cube() -> Tensor<i32> {
    Tensor::from_fn(&Device::cpu(), [2, 3, 4], |i| (100 * i[0] + 10 * i[1] + i[2]) as i32).unwrap()
}

#[test]
fn a_negative_axis_counts_from_the_end() -> Result<()> {
    let mut x = cube();
    assert_eq!(x.select(-1, 3)?.to_vec()?, [3, 13, 23, 103, 113, 123]);
    assert_eq!(x.select(-3i64, 1)?.select(-2isize, 2)?.to_vec()?, [120, 121, 122, 123]);
    assert_eq!(x.slice(-2, 1..)?.get([0, 0, 0])?, 10);
    assert_eq!(x.slice_step(-1, .., -2)?.get([0, 0, 1])?, 1);
    assert_eq!(x.flip(-2)?.get([1, 0, 1])?, 121);
    assert_eq!(x.permute([-1, 0, -2])?.get([3, 1, 2])?, 123);
    assert_eq!(x.permute(vec![-1isize, 0, 1])?.shape(), [4, 2, 3]);
    assert_eq!(x.unsqueeze(-1)?.shape(), [2, 3, 4, 1]);
    assert_eq!(x.unsqueeze(-4)?.shape(), [1, 2, 3, 4]);
    assert_eq!(x.slice(1, 2..)?.squeeze(-2)?.shape(), [2, 4]);
    assert_eq!(x.split_at(-1, 1)?.1.shape(), [2, 3, 3]);
    assert_eq!(Vec::from_iter(x.chunks(-1, 3)?.map(|part| part.len())), [18, 6]);
    x.view_mut().flip(-1)?.select(-2, 1)?.set([1, 0], -7)?;
    assert_eq!(x.get([1, 1, 3])?, -7);
    Ok(())
}

#[test]
fn a_missing_axis_is_shown_as_it_was_written() {
    let x = cube();
    let missing = |op| format!("{op}: shape [2, 3, 4] has no axis -4");
    fails(x.slice(-4, ..), OutOfBounds, &missing("slice"));
    fails(x.select(-4, 0), OutOfBounds, &missing("select"));
    fails(x.flip(-4), OutOfBounds, &missing("flip"));
    fails(x.squeeze(-4), OutOfBounds, &missing("squeeze"));
    fails(x.split_at(-4, 0), OutOfBounds, &missing("split_at"));
    fails(x.chunks(-4, 1), OutOfBounds, &missing("chunks"));
    fails(x.unsqueeze(-5), OutOfBounds, "unsqueeze: cannot put axis -5 into [2, 3, 4]");
    let message =
        |axis: &dyn std::fmt::Display| format!("flip: shape [2, 3, 4] has no axis {axis}");
    fails(x.flip(usize::MAX), OutOfBounds, &message(&usize::MAX));
    fails(x.flip(i64::MIN), OutOfBounds, &message(&i64::MIN));
    for axes in [&[0, 2, -1][..], &[0, 1, -4], &[-1, -2], &[-1; 9]] {
        let message = format!("permute: {axes:?} does not name each axis of [2, 3, 4] once");
        fails(x.permute(axes), Shape, &message);
    }
}

#[test]
fn reshape_infers_one_size() -> Result<()> {
    let (mut x, width) = (cube(), 6usize);
    assert_eq!(x.reshape([-1, 3])?.shape(), [8, 3]);
    assert_eq!(x.reshape([-1])?.get([13])?, 101);
    assert_eq!(x.reshape((2, -1, width))?.shape(), [2, 2, 6]);
    assert_eq!(x.reshape(vec![24i64, -1])?.shape(), [24, 1]);
    assert_eq!(x.slice(1, ..0)?.reshape([-1, 5])?.shape(), [0, 5]);
    assert_eq!(x.view_mut().reshape([4, -1])?.shape(), [4, 6]);
    x.set_shape([-1, 2])?;
    assert_eq!(x.shape(), [12, 2]);
    let mut shared = SharedTensor::from(x);
    shared.set_shape([3, -1])?;
    assert_eq!(shared.shape(), [3, 8]);
    Ok(())
}

#[test]
fn an_empty_list_needs_no_type() -> Result<()> {
    assert_eq!(View::from_slice([1], &[5])?.reshape([])?.permute([])?.get([])?, 5);
    Ok(())
}

#[test]
fn reshape_says_why_it_cannot_infer_a_size() -> Result<()> {
    let x = cube();
    let refused = |result, message: &str| fails(result, Shape, &format!("reshape: {message}"));
    refused(x.reshape([-1, 2, -1]), "[-1, 2, -1] has 2 sizes of -1, and only one can be inferred");
    refused(
        x.reshape([-2, 12]),
        "[-2, 12] has the size -2, and only -1 stands for an inferred size",
    );
    refused(x.reshape([-1, 5]), "[2, 3, 4] has 24 elements, and [-1, 5] needs a multiple of 5");
    refused(x.reshape([0, -1]), "[2, 3, 4] has 24 elements, and [0, -1] needs a multiple of 0");
    refused(
        x.slice(0, ..0)?.reshape([0, -1]),
        "[0, 3, 4] has no elements, so the -1 in [0, -1] could be any size",
    );
    let huge = 1i64 << 40;
    let message =
        format!("reshape: [2, 3, 4] or [{huge}, {huge}, -1] has more elements than can be counted");
    fails(x.reshape([huge, huge, -1]), Overflow, &message);
    Ok(())
}
