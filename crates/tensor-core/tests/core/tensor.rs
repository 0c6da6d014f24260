//! Making, reading, changing and comparing tensors.

use std::rc::Rc;
use std::sync::Arc;

use tensor_core::{AnyTensor, Cpu, DType, Device, Error, Isa, Iter, IterMut, Result, Scratch};
use tensor_core::{Tensor, Uninit, UninitView, View, ViewMut, Windows};

use crate::cpu;

#[test]
fn every_constructor_takes_elements_in_row_major_order() -> Result<()> {
    let (device, want) = (cpu(1), Vec::from_iter(0..24));
    let shape = [2, 1, 3, 4];
    for tensor in [
        Tensor::from_slice(&device, shape, &want)?,
        Tensor::from_vec(&device, shape, want.clone())?,
        Tensor::from_iter(&device, shape, 0..24)?,
        Tensor::from_fn(&device, shape, |i| (12 * i[0] + 99 * i[1] + 4 * i[2] + i[3]) as i32)?,
        View::from_slice(shape, &want)?.copy_into(Uninit::new(&device, shape)?)?,
    ] {
        assert_eq!((tensor.shape(), tensor.strides()), (&shape[..], &[12, 12, 4, 1][..]));
        assert_eq!((tensor.as_slice()?, tensor.device()), (&want[..], &device));
    }
    Ok(())
}

#[test]
fn a_tensor_with_no_axes_has_one_element() -> Result<()> {
    let mut scalar = Tensor::from_fn(&cpu(1), [], |index| index.len() as i32 + 5)?;
    assert_eq!((scalar.rank(), scalar.len(), scalar[[]]), (0, 1, 5));
    scalar.set([], 6)?;
    assert_eq!(scalar.t().to_vec()?, [6]);
    Ok(())
}

#[test]
fn empty_tensors_are_ordinary_and_take_no_memory() -> Result<()> {
    let device = crate::limited(0);
    for shape in [&[0][..], &[3, 0], &[0, 1 << 30], &[2, 0, 5]] {
        let mut empty = Tensor::<f64>::from_fn(&device, shape, |_| panic!("there is no element"))?;
        assert!(empty.is_empty() && empty.as_slice()?.is_empty() && empty.t().is_contiguous());
        assert_eq!((empty.iter()?.count(), empty.iter_mut()?.count()), (0, 0));
        assert_eq!(empty.clone(), Tensor::from_vec(&device, shape, Vec::new())?);
        assert_eq!(empty.flip(0)?.convert::<u8>()?.shape(), shape);
        assert_eq!(empty.t().reshape([7, 0])?.to_vec()?, [0.0; 0]);
        View::from_slice([1], &[1.0])?.copy_into(&mut empty)?;
    }
    assert_eq!(device.stats().allocations, 0);
    Ok(())
}

#[test]
fn a_write_never_shows_through_a_clone() -> Result<()> {
    let mut original = Tensor::from_slice(&cpu(1), [3], &[1, 2, 3])?;
    let mut copies = [original.clone(), original.try_clone()?, original.to_tensor()?];
    original[[0]] = 7;
    copies[0].as_mut_slice()?[1] = 8;
    copies[1].set([2], 9)?;
    assert_eq!(original.to_vec()?, [7, 2, 3]);
    assert_eq!(copies.map(|copy| copy.to_vec().unwrap()), [[1, 8, 3], [1, 2, 9], [1, 2, 3]]);
    Ok(())
}

#[test]
fn indexing_follows_the_strides() -> Result<()> {
    let mut tensor = Tensor::from_iter(&cpu(1), [2, 3], 0..6)?;
    assert_eq!((tensor[[1, 0]], tensor.t()[[1, 0]], tensor.flip(1)?[[1, 0]]), (3, 1, 5));
    tensor.view_mut().t().flip(0)?[[0, 1]] = -1;
    assert_eq!(tensor.to_vec()?, [0, 1, 2, 3, 4, -1]);
    Ok(())
}

#[test]
#[should_panic(expected = "index: index [0, 3] is not in shape [2, 3]")]
fn indexing_out_of_bounds_panics_with_the_numbers() {
    let _ = View::from_slice([2, 3], &[0; 6]).unwrap()[[0, 3]];
}

#[test]
fn an_iterator_counts_down_and_stays_finished() -> Result<()> {
    let mut elements = View::from_slice([2, 2], &[1, 2, 3, 4])?.t().iter()?;
    assert_eq!((elements.len(), elements.next(), elements.len()), (4, Some(1), 3));
    assert_eq!(Vec::from_iter(elements.clone()), [3, 2, 4]);
    assert_eq!(elements.nth(2), Some(4));
    assert_eq!((elements.next(), elements.next(), elements.len()), (None, None, 0));
    Ok(())
}

#[test]
fn equality_compares_shapes_and_values_but_not_strides() -> Result<()> {
    let tensor = Tensor::from_slice(&cpu(1), [2, 2], &[0.0, 1.0, 2.0, 3.0])?;
    assert_eq!(tensor, View::from_slice([2, 2], &[-0.0, 2.0, 1.0, 3.0])?.t());
    assert_ne!(tensor, View::from_slice([2, 2], &[0.0, 1.0, 2.0, 4.0])?);
    assert_ne!(tensor, tensor.t());
    assert_ne!(tensor, tensor.reshape([4])?);
    assert_ne!(tensor.slice(0, ..0)?, tensor.slice(1, ..0)?);
    let nans = View::from_slice([2], &[f32::NAN; 2])?;
    assert!(!nans.try_eq(nans)? && !nans.flip(0)?.try_eq(nans)?);
    Ok(())
}

#[test]
fn pointers_to_a_tensor_are_operands() -> Result<()> {
    let tensor = Tensor::from_slice(&cpu(1), [2], &[1, 2])?;
    let shared = Arc::new(tensor.clone());
    assert!(tensor.try_eq(&shared)? && tensor.try_eq(shared)?);
    assert!(tensor.try_eq(Rc::new(tensor.view()))? && tensor.try_eq(Box::new(tensor.clone()))?);
    Ok(())
}

#[test]
fn set_shape_keeps_the_elements_and_a_failure_keeps_the_shape() -> Result<()> {
    let mut tensor = Tensor::from_iter(&cpu(1), [6], 0..6)?;
    tensor.set_shape([3, 2])?;
    assert!(tensor.set_shape([4, 2]).is_err());
    assert_eq!((tensor.shape(), tensor[[2, 0]]), (&[3, 2][..], 4));
    Ok(())
}

#[test]
fn an_untyped_tensor_gives_back_its_own_type_only() -> Result<()> {
    let any = AnyTensor::from(Tensor::from_slice(&cpu(1), [1, 2], &[3u32, 4])?);
    assert_eq!((any.dtype(), any.shape()), (DType::U32, &[1, 2][..]));
    assert_eq!(any.clone().view::<u32>()?.to_vec()?, [3, 4]);
    let any = any.downcast::<i32>().unwrap_err();
    assert_eq!(any.downcast::<u32>().unwrap().to_vec()?, [3, 4]);
    Ok(())
}

#[test]
fn a_built_device_has_its_settings_and_is_only_equal_to_itself() -> Result<()> {
    for isa in Isa::available() {
        let device = Cpu::builder().threads(5).max_isa(isa).memory_limit(99).build()?;
        let settings = device.as_cpu().unwrap();
        assert_eq!((settings.threads(), settings.isa(), device.memory_limit()), (5, isa, Some(99)));
        assert!(device == device.clone() && device != Device::cpu());
        assert!(device.shares_memory_with(&Device::cpu()));
    }
    assert_eq!(Device::cpu(), Device::cpu());
    assert_eq!(Device::cpu().as_cpu().unwrap().isa(), Isa::available().max().unwrap());
    Ok(())
}

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Tensor<f32>, AnyTensor, View<'_, f32>, ViewMut<'_, f32>)>();
    crosses_threads::<(Uninit<f32>, UninitView<'_, f32>, Scratch, Windows<'_>)>();
    crosses_threads::<(Iter<'_, f32>, IterMut<'_, f32>, Device, Cpu, Error)>();
};
