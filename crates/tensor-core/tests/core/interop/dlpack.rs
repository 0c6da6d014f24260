//! DLPack against producers made by hand. `dlpack-bridge` has the tests against NumPy.

use std::collections::HashSet;
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rand::RngExt;
use tensor_core::ErrorKind::{Format, InvalidArgument, Overflow, Shape, Unsupported, WrongDevice};
use tensor_core::backend::DeviceKind;
use tensor_core::dlpack::{DLDataType, DLDevice, DLManagedTensor, DLPackVersion, DLTensor};
use tensor_core::dlpack::{DLManagedTensorVersioned as Versioned, Export, Import};
use tensor_core::{AnyTensor, DType, Device, Element, ErrorKind, Result, Tensor, bf16};

use super::{calls, card};
use crate::{cpu, fails, seeded};

/// Imports `data` as it is described, after `change`, and checks that the deleter is called once.
fn foreign<T: Element, R>(
    device: &Device,
    data: &mut [T],
    [shape, strides]: [&[i64]; 2],
    change: impl FnOnce(&mut Versioned),
    inspect: impl FnOnce(&mut Import) -> Result<R>,
) -> Result<R> {
    unsafe extern "C" fn deleter(managed: *mut Versioned) {
        // SAFETY: it is the box below, whose context is the counter.
        unsafe { &*Box::from_raw(managed).manager_ctx.cast::<AtomicUsize>() }.fetch_add(1, Relaxed);
    }
    let deletions = AtomicUsize::new(0);
    let pointer = |list: &[i64]| list.first().map_or(null_mut(), |_| list.as_ptr().cast_mut());
    let mut managed = Box::new(Versioned {
        version: DLPackVersion { major: 1, minor: 99 },
        manager_ctx: (&raw const deletions).cast_mut().cast(),
        deleter: Some(deleter),
        flags: 0,
        dl_tensor: DLTensor {
            data: data.as_mut_ptr().cast(),
            device: DLDevice { device_type: 1, device_id: 0 },
            ndim: shape.len() as i32,
            dtype: T::DTYPE.into(),
            shape: pointer(shape),
            strides: pointer(strides),
            byte_offset: 0,
        },
    });
    change(&mut managed);
    // SAFETY: each caller describes elements of `data`, or something that is refused unread.
    let outcome = unsafe { Import::from_raw(device, Box::into_raw(managed)) };
    let outcome = outcome.and_then(|mut import| {
        let outcome = inspect(&mut import);
        assert_eq!(deletions.load(Relaxed), 0);
        outcome
    });
    assert_eq!(deletions.load(Relaxed), 1);
    outcome
}

/// The numbers are those that a C compiler gives for `dlpack.h`.
#[test]
#[cfg(target_pointer_width = "64")]
fn the_structures_are_laid_out_as_in_c() {
    macro_rules! layout {
        ($type:ty: $($field:ident)+) => { [$(offset_of!($type, $field),)+ size_of::<$type>()] };
    }
    assert_eq!(layout!(DLPackVersion: major minor), [0, 4, 8]);
    assert_eq!(layout!(DLDevice: device_type device_id), [0, 4, 8]);
    assert_eq!(layout!(DLDataType: code bits lanes), [0, 1, 2, 4]);
    let tensor = layout!(DLTensor: data device ndim dtype shape strides byte_offset);
    assert_eq!(tensor, [0, 8, 16, 20, 24, 32, 40, 48]);
    assert_eq!(layout!(DLManagedTensor: dl_tensor manager_ctx deleter), [0, 48, 56, 64]);
    let versioned = layout!(Versioned: version manager_ctx deleter flags dl_tensor);
    assert_eq!(versioned, [0, 8, 16, 24, 32, 80]);
}

#[test]
fn an_export_describes_the_tensor_and_its_deleter_frees_it() -> Result<()> {
    let device = cpu(1);
    let tensor = Tensor::from_vec(&device, [2, 1, 3], vec![bf16::ONE; 6])?;
    let address = tensor.as_ptr();
    let raw = Export::new(tensor)?.into_raw();
    // SAFETY: it is an export of three axes, which is deleted last.
    unsafe {
        let Versioned { version, flags, deleter, dl_tensor: tensor, .. } = *raw;
        assert_eq!((version.major, version.minor, flags), (1, 0, 0));
        assert_eq!((tensor.data.cast_const().cast(), tensor.byte_offset), (address, 0));
        assert_eq!(tensor.device, DLDevice { device_type: 1, device_id: 0 });
        assert_eq!((tensor.dtype, tensor.ndim), (DLDataType { code: 4, bits: 16, lanes: 1 }, 3));
        let [shape, strides] = [tensor.shape, tensor.strides].map(|list| *list.cast::<[i64; 3]>());
        assert_eq!((shape, strides, device.stats().live_bytes), ([2, 1, 3], [3, 3, 1], 12));
        deleter.unwrap()(raw);
    }
    assert_eq!(device.stats().live_bytes, 0);
    Ok(())
}

#[test]
fn an_export_is_freed_by_a_drop_or_on_another_thread_after_its_device_is_gone() -> Result<()> {
    let device = cpu(2);
    let tensor = AnyTensor::from(Tensor::from_iter(&device, [2, 2], 0..4)?);
    drop(Export::new(tensor.clone())?);
    assert_eq!(device.stats().live_bytes, 16);
    let raw = Export::new(tensor)?.into_raw_legacy();
    drop(device);
    // SAFETY: it is an export that nothing else has.
    let mut import = unsafe { Import::from_raw_legacy(&Device::cpu(), raw) }?;
    fails(import.view_mut::<i32>(), InvalidArgument, "dlpack: the tensor is read-only");
    let read = std::thread::spawn(move || import.view::<i32>()?.t().to_vec());
    assert_eq!(read.join().unwrap()?, [0, 2, 1, 3]);
    Ok(())
}

#[test]
fn an_empty_export_has_no_address_and_comes_back() -> Result<()> {
    let raw = Export::new(Tensor::<bool>::from_slice(&cpu(1), [2, 0], &[])?)?.into_raw();
    // SAFETY: it is an export that nothing else has.
    let (data, import) = unsafe { ((*raw).dl_tensor.data, Import::from_raw(&cpu(1), raw)) };
    assert!(data.is_null());
    assert_eq!(import?.view_mut::<bool>()?.shape(), [2, 0]);
    Ok(())
}

#[test]
fn a_card_is_waited_for_before_memory_changes_hands() -> Result<()> {
    let (producer, consumer) = (card(DeviceKind::Cuda(3), None), card(DeviceKind::Cuda(3), None));
    let raw = Export::new(Tensor::from_slice(&producer, [2], &[true, false])?)?.into_raw();
    assert_eq!(calls(&producer), ["allocate", "upload", "wait"]);
    // SAFETY: it is an export that nothing else has.
    let import = unsafe {
        assert_eq!((*raw).dl_tensor.device, DLDevice { device_type: 2, device_id: 3 });
        Import::from_raw(&consumer, raw)
    }?;
    assert_eq!(import.view::<bool>()?.to_vec()?, [true, false]);
    drop(import);
    assert_eq!(calls(&consumer), ["download", "download", "wait"]);
    assert_eq!(calls(&producer), ["wait for all", "free"]);
    Ok(())
}

#[test]
fn the_devices_must_be_known_and_must_match() -> Result<()> {
    let (host, gpu) = (cpu(1), card(DeviceKind::Cuda(1), None));
    let unknown = card(DeviceKind::Other, None);
    let on = |device, device_type, device_id| {
        let place = |m: &mut Versioned| m.dl_tensor.device = DLDevice { device_type, device_id };
        foreign(device, &mut [7u8], [&[], &[]], place, |import| import.view::<u8>()?.get([]))
    };
    assert_eq!([on(&host, 3, 0)?, on(&host, 11, 0)?, on(&gpu, 2, 1)?], [7; 3]);
    fails(on(&host, 2, 0), WrongDevice, "dlpack: the elements are on cuda:0, not on cpu");
    fails(on(&gpu, 2, 0), WrongDevice, "dlpack: the elements are on cuda:0, not on card");
    fails(on(&gpu, 1, 0), WrongDevice, "dlpack: the elements are on the host, not on card");
    let message = "dlpack: the elements are on device 0 of type 8, not on cpu";
    fails(on(&host, 8, 0), WrongDevice, message);
    let message = "dlpack: there is no code for the device card";
    fails(on(&unknown, 0, 0), Unsupported, message);
    fails(Export::new(Tensor::from_slice(&unknown, [], &[1])?), Unsupported, message);
    Ok(())
}

#[test]
fn an_offset_and_null_or_meaningless_strides_are_understood() -> Result<()> {
    let (device, mut data) = (cpu(1), Vec::from_iter(0..8));
    let mut read = |layout, byte_offset| {
        let offset = |m: &mut Versioned| m.dl_tensor.byte_offset = byte_offset;
        foreign(&device, &mut data, layout, offset, |import| import.view_mut::<i32>()?.to_vec())
    };
    assert_eq!(read([&[2, 3], &[]], 8)?, [2, 3, 4, 5, 6, 7]);
    assert_eq!(read([&[2, 2], &[-1, -4]], 28)?, [7, 3, 6, 2]);
    assert_eq!(read([&[1, 2], &[i64::MIN, 3]], 0)?, [0, 3]);
    assert_eq!(read([&[0, 5], &[i64::MAX, 0]], 1)?, [0; 0]);
    assert_eq!(device.stats().allocations, 0);
    Ok(())
}

#[test]
fn a_tensor_that_makes_no_sense_is_refused_and_deleted() {
    let refused = |layout, change: fn(&mut Versioned), kind, part: &str| {
        let error = foreign(&cpu(1), &mut [0f32; 4], layout, change, |_| Ok(())).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(part), "{error}");
    };
    let plain: [&[i64]; 2] = [&[2], &[1]];
    refused(plain, |m| m.version.major = 2, Unsupported, "the version is 2.99");
    refused(plain, |m| m.dl_tensor.dtype.lanes = 4, ErrorKind::DType, "float32 in 4 lanes");
    refused(plain, |m| m.dl_tensor.dtype.code = 3, ErrorKind::DType, "type code 3 of 32 bits");
    refused(plain, |m| m.dl_tensor.ndim = -1, Shape, "has -1 axes");
    refused(plain, |m| m.dl_tensor.ndim = 9, Shape, "has 9 axes, and the most is 8");
    refused(plain, |m| m.dl_tensor.shape = null_mut(), Shape, "its shape is null");
    refused(plain, |m| m.dl_tensor.data = null_mut(), InvalidArgument, "[2] is null");
    refused(plain, |m| m.dl_tensor.byte_offset = 2, InvalidArgument, "not aligned for f32");
    refused(plain, |m| m.dl_tensor.byte_offset = u64::MAX - 3, Overflow, "leaves the address");
    refused([&[2, -1], &[]], |_| (), Shape, "[2, -1] is not a shape");
    refused([&[1 << 40, 1 << 40], &[0, 0]], |_| (), Overflow, "more elements than");
    for stride in [&[i64::MIN], &[-1 << 60], &[1 << 61], &[i64::MAX]] {
        refused([&[2], stride], |_| (), Overflow, "leaves the address space");
    }
    refused([&[i64::MAX], &[i64::MIN]], |_| (), Overflow, "leaves the address space");
    // SAFETY: null is allowed.
    let null = unsafe { Import::from_raw(&cpu(1), null_mut()) };
    fails(null, InvalidArgument, "dlpack: the pointer to the tensor is null");
}

#[test]
fn a_view_has_the_tensors_type_and_obeys_its_flag() -> Result<()> {
    let inspect = |import: &mut Import| {
        assert!(import.is_read_only() && import.dtype() == DType::U32 && import.shape() == [2]);
        fails(import.view::<i32>(), ErrorKind::DType, "dlpack: the tensor holds u32, not i32");
        fails(import.view_mut::<u32>(), InvalidArgument, "dlpack: the tensor is read-only");
        import.to_device(import.device())
    };
    let copy = foreign(&cpu(1), &mut [4u32, 0, 5], [&[2], &[2]], |m| m.flags = 0b11, inspect)?;
    assert_eq!(copy.view::<u32>()?.as_slice()?, [4, 5]);
    Ok(())
}

#[test]
fn only_the_bools_that_are_reached_are_checked_and_each_once() -> Result<()> {
    let first = |layout| {
        let retype = |m: &mut Versioned| m.dl_tensor.dtype = DType::Bool.into();
        foreign(&cpu(1), &mut [1u8, 2, 0], layout, retype, |i| i.view::<bool>()?.get([0, 0]))
    };
    assert!(first([&[1 << 60, 2], &[0, 2]])?);
    fails(first([&[1, 3], &[]]), Format, "dlpack: a bool is the byte 2, and must be 0 or 1");
    Ok(())
}

#[test]
fn no_exclusive_view_reaches_an_element_twice() {
    let (device, rng, mut lent) = (cpu(1), &mut seeded(5), 0);
    for _ in 0..2000 {
        let shape: [i64; 3] = [(); 3].map(|()| rng.random_range(1..4));
        let strides: [i64; 3] = [(); 3].map(|()| rng.random_range(-9..10));
        let centre = |m: &mut Versioned| m.dl_tensor.byte_offset = 64;
        let check = |import: &mut Import| {
            let reached = HashSet::<u8>::from_iter(import.view()?.iter()?);
            import.view_mut::<u8>().map(|view| assert_eq!(view.len(), reached.len(), "{view:?}"))
        };
        match foreign(&device, &mut Vec::from_iter(0..128u8), [&shape, &strides], centre, check) {
            Ok(()) => lent += 1,
            Err(error) => assert!(error.to_string().ends_with("may reach an element twice")),
        }
    }
    assert!((500..1500).contains(&lent), "{lent}");
}
