//! The ops as methods.

use tensor_core::{Device, Result, Tensor, View};
use tensor_ops::{Keep, TensorOps};

#[test]
fn tensors_and_views_have_the_ops_as_methods() -> Result<()> {
    let mut x = Tensor::from_slice(&Device::cpu(), [2, 2], &[-1.0f32, 3.0, 2.0, 6.0])?;
    assert_eq!(x.sum(0)?.as_slice()?, [1.0, 9.0]);
    assert_eq!(x.t().mean(-1)?.as_slice()?, [0.5, 4.5]);
    assert_eq!(x.view_mut().relu()?.as_slice()?, [0.0, 3.0, 2.0, 6.0]);
    assert_eq!(x.sub(x.max(Keep(-1))?)?.as_slice()?, [-4.0, 0.0, -4.0, 0.0]);
    assert_eq!(x.mul(0.0)?.softmax(-1)?.as_slice()?, [0.5; 4]);
    assert_eq!(x.clamp(0.0, 4.0)?.as_slice()?, [0.0, 3.0, 2.0, 4.0]);
    assert_eq!(x.matmul(&x)?.as_slice()?, [7.0, 15.0, 10.0, 42.0]);
    assert_eq!(x.gather(-1, View::from_slice([1], &[1])?)?.as_slice()?, [3.0, 6.0]);
    assert_eq!(x.top_k(0, 1)?.1.as_slice()?, [1, 1]);
    Ok(())
}

#[test]
fn integers_have_the_methods_of_their_own_ops() -> Result<()> {
    let x = View::from_slice([2], &[-7, 6])?;
    assert_eq!(x.floor_div(2)?.as_slice()?, [-4, 3]);
    assert_eq!(x.shift_left(1)?.bitwise_and(6)?.as_slice()?, [2, 4]);
    Ok(())
}

#[test]
fn a_sum_of_comparisons_counts() -> Result<()> {
    let x = View::from_slice([4], &[-1, 3, 2, 6])?;
    assert_eq!(tensor_ops::sum(tensor_ops::gt(x, 0)?, ..)?.get([])?, 3i64);
    assert_eq!(x.gt(0)?.and(x.lt(6)?)?.sum(..)?.get([])?, 2);
    assert_eq!(x.gt(0)?.not()?.or(x.ge(6)?)?.as_slice()?, [true, false, false, true]);
    Ok(())
}

#[test]
fn the_methods_leave_those_of_other_traits_alone() -> Result<()> {
    let x = Tensor::from_slice(&Device::cpu(), [2], &[1, 3])?;
    assert!(x.eq(&x.clone()));
    assert_eq!((x.iter()?.max(), x.iter()?.sum::<i32>()), (Some(3), 4));
    Ok(())
}

/// The values are NumPy's.
#[test]
fn einsum_broadcasts_its_dots_and_orders_an_implicit_result() -> Result<()> {
    let x = View::from_slice([2, 1, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
    let y = View::from_slice([3, 2], &[1.0f32, 0.0, 0.0, 1.0, 1.0, 1.0])?;
    let dots = tensor_ops::einsum("...k, ...k", &[x, y])?;
    assert_eq!(
        (dots.shape(), dots.as_slice()?),
        (&[2, 3][..], &[1.0, 2.0, 3.0, 3.0, 4.0, 7.0][..])
    );
    assert_eq!(tensor_ops::einsum("ba", &[y])?, y.t());
    Ok(())
}

#[test]
fn a_split_gives_views_of_the_parts() -> Result<()> {
    let x = View::from_slice([2, 3], &[0, 1, 2, 3, 4, 5])?;
    let parts = x.split(-1, &[1, 0, 2])?.iter().map(View::to_vec).collect::<Result<Vec<_>>>()?;
    assert_eq!(parts, [vec![0, 3], vec![], vec![1, 2, 4, 5]]);
    Ok(())
}

#[test]
fn einsum_does_not_overflow_on_the_way() -> Result<()> {
    let (a, b) = ([1e20f32, 1e20], [1e19f32, -1e19]);
    let operands = [View::from_slice([2], &a)?, View::from_slice([2], &b)?];
    assert_eq!(tensor_ops::einsum("i,i", &operands)?.get([])?, 0.0);
    Ok(())
}
