//! Views and tensors to and from `ndarray`.

use ndarray::{Array, Array0, Array2, ArrayD, ArrayView0, ArrayView1, ArrayView2, ArrayViewD};
use ndarray::{ArrayViewMut2, ArrayViewMutD, Axis, Slice, arr0, array, s};
use rand::RngExt;
use rand::seq::SliceRandom;
use tensor_core::ErrorKind::{OutOfMemory, Shape, WrongDevice};
use tensor_core::backend::DeviceKind;
use tensor_core::{Device, Result, Tensor, View, ViewMut, bf16};

use super::card;
use crate::{Rng, cpu, fails, limited, seeded};

/// Up to 8 axes, each cut, stepped and perhaps reversed, in any order. No two elements are equal.
fn scrambled(rng: &mut Rng) -> ArrayD<i32> {
    let rank = rng.random_range(0..=8);
    let shape = Vec::from_iter((0..rank).map(|_| rng.random_range(1..=(12 / rank).max(2))));
    let counting = Array::from_iter(0..shape.iter().product::<usize>() as i32);
    let mut array = counting.into_shape_with_order(shape).unwrap();
    array.slice_each_axis_inplace(|_| {
        let step = [1, 1, 1, -1, -1, 2, -3][rng.random_range(0..7)];
        Slice::new(rng.random_ratio(1, 6).into(), None, step)
    });
    let mut axes = Vec::from_iter(0..rank);
    axes.shuffle(rng);
    array.permuted_axes(axes)
}

#[test]
fn shared_views_reach_the_same_addresses_there_and_back() -> Result<()> {
    let rng = &mut seeded(1);
    for _ in 0..500 {
        let array = scrambled(rng);
        let wider = array.shape().iter().map(|&size| if size == 1 { 3 } else { size });
        for theirs in [array.view(), array.broadcast(Vec::from_iter(wider)).unwrap()] {
            let ours = View::try_from(theirs.view())?;
            assert_eq!((ours.shape(), ours.device()), (theirs.shape(), &Device::cpu()));
            assert!(ours.iter()?.eq(theirs.iter().copied()), "{theirs:?}");
            let back = ArrayViewD::try_from(ours)?;
            assert_eq!(back.shape(), theirs.shape());
            assert!(back.iter().zip(&theirs).all(|(a, b)| std::ptr::eq(a, b)), "{theirs:?}");
        }
    }
    Ok(())
}

#[test]
fn a_write_on_either_side_reaches_the_owner() -> Result<()> {
    let rng = &mut seeded(2);
    for _ in 0..500 {
        let mut array = scrambled(rng);
        let want = array.map(|x| 2 * x + 1);
        let mut ours = ViewMut::try_from(array.view_mut())?;
        ours.iter_mut()?.for_each(|x| *x *= 2);
        let mut back = ArrayViewMutD::try_from(ours)?;
        back += 1;
        assert_eq!(back, want);
        assert_eq!(array, want);
    }
    Ok(())
}

#[test]
fn an_owned_array_keeps_its_values_in_any_order() -> Result<()> {
    let (rng, devices) = (&mut seeded(3), [cpu(1), card(DeviceKind::Other, None)]);
    for device in devices.iter().cycle().take(500) {
        let array = scrambled(rng);
        let want = array.clone();
        let tensor = Tensor::from_ndarray(device, array)?;
        assert_eq!((tensor.device(), device.stats().live_bytes), (device, 4 * want.len()));
        assert_eq!(ArrayD::try_from(tensor)?, want);
    }
    Ok(())
}

#[test]
fn a_whole_row_major_array_moves_there_and_back_with_no_copy() -> Result<()> {
    let array = array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let (address, want) = (array.as_ptr(), array.clone());
    let tensor = Tensor::try_from(array)?;
    assert_eq!((tensor.as_ptr(), tensor.shape()), (address, &[2, 3][..]));
    let array = Array2::try_from(tensor)?;
    assert_eq!((array.as_ptr(), &array), (address, &want));
    assert_eq!(Tensor::from_ndarray(&limited(23), array).unwrap_err().kind(), OutOfMemory);
    Ok(())
}

#[test]
fn our_windows_become_arrays_of_fixed_dimension() -> Result<()> {
    let mut tensor = Tensor::from_iter(&cpu(1), [2, 3], 0..6)?;
    let window = tensor.slice_step(1, .., -2)?.t();
    assert_eq!(ArrayView2::try_from(window)?, array![[2, 5], [0, 3]]);
    let repeated = tensor.select(1, 1)?.flip(0)?.broadcast_to([2, 2])?;
    assert_eq!(ArrayView2::try_from(repeated)?, array![[4, 1], [4, 1]]);
    assert_eq!(ArrayView0::try_from(tensor.select(0, 1)?.select(0, 2)?)?, arr0(5));
    // It would step off the allocation, if it kept the strides.
    let empty = ArrayView2::try_from(tensor.flip(1)?.slice(0, 2..)?)?;
    assert_eq!((empty.dim(), empty.strides()), ((0, 3), &[0, 0][..]));
    ArrayViewMut2::try_from(tensor.view_mut().flip(1)?)?.slice_mut(s![.., 0]).fill(-1);
    assert_eq!(tensor.as_slice()?, [0, 1, -1, 3, 4, -1]);
    assert_eq!(Array0::try_from(Tensor::try_from(arr0(bf16::PI))?)?, arr0(bf16::PI));
    Ok(())
}

#[test]
fn what_the_other_side_cannot_express_is_an_error() -> Result<()> {
    let mut deep = ArrayD::<u8>::zeros(vec![1; 9]);
    let message = "shape [1, 1, 1, 1, 1, 1, 1, 1, 1] has 9 axes, and the most is 8";
    fails(View::try_from(deep.view()), Shape, message);
    fails(ViewMut::try_from(deep.view_mut()), Shape, message);
    assert_eq!(View::try_from(deep.index_axis(Axis(0), 0))?.rank(), 8);
    fails(Tensor::try_from(deep), Shape, message);

    let mut tensor = Tensor::from_iter(&cpu(1), [2, 4], 0..8)?;
    let mut away = tensor.to_device(&card(DeviceKind::Cuda(0), None))?;
    let message = "ndarray: the elements are on card, not on the host";
    fails(ArrayView2::try_from(away.view()), WrongDevice, message);
    fails(ArrayViewMut2::try_from(away.view_mut()), WrongDevice, message);

    let (host, ptr) = (Device::cpu(), tensor.as_mut_ptr());
    // SAFETY: it reaches elements 0, 2, 4, 3, 5 and 7 of the tensor, which nothing else uses.
    let woven = unsafe { ViewMut::from_raw_parts(&host, ptr, &[2, 3], &[3, 2]) }?;
    let message = "ndarray: [2, 3] with strides [3, 2] may reach an element twice";
    fails(ArrayViewMut2::try_from(woven), Shape, message);

    let message = "ndarray: [2, 4] has 2 axes, and the array's type has";
    fails(ArrayView1::try_from(tensor.view()), Shape, &format!("{message} 1"));
    fails(Array0::try_from(tensor), Shape, &format!("{message} 0"));
    Ok(())
}
