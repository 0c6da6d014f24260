//! Conversions to other libraries' types, and a device that stands in for a GPU.

#[cfg(feature = "approx")]
mod approx;
#[cfg(feature = "dlpack")]
mod dlpack;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "serde")]
mod serde;

use std::ptr::NonNull;
use std::sync::Mutex;

use tensor_core::ErrorKind::{OutOfMemory, Unsupported, WrongDevice};
use tensor_core::backend::{Backend, DeviceKind, RawView};
use tensor_core::{Cpu, Device, Result, Tensor, View};

use crate::{cpu, fails, limited};

/// A memory space of its own, of any kind, that notes its calls and leaves them to a CPU.
struct Card {
    kind: DeviceKind,
    host: Device,
    calls: Mutex<Vec<&'static str>>,
}

fn card(kind: DeviceKind, limit: Option<usize>) -> Device {
    Device::from_backend(Card { kind, host: cpu(1), calls: Mutex::default() }, limit)
}

/// The calls since the last look.
fn calls(card: &Device) -> Vec<&'static str> {
    std::mem::take(&mut card.backend::<Card>().unwrap().calls.lock().unwrap())
}

impl Card {
    fn note(&self, call: &'static str) -> &Cpu {
        self.calls.lock().unwrap().push(call);
        self.host.as_cpu().unwrap()
    }
}

// SAFETY: the CPU does the work, and no test hands an address to a library that believes the kind.
unsafe impl Backend for Card {
    fn name(&self) -> String {
        "card".into()
    }

    fn kind(&self) -> DeviceKind {
        self.kind
    }

    fn synchronize(&self) -> Result<()> {
        self.note("wait").synchronize()
    }

    fn synchronize_all(&self) -> Result<()> {
        self.note("wait for all").synchronize()
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.note("allocate").allocate(bytes)
    }

    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: the CPU that frees the block is the one that allocated it.
        unsafe { self.note("free").free(memory, bytes) }
    }

    unsafe fn copy(&self, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
        // SAFETY: this card's memory is the host's, so the CPU can reach both operands.
        unsafe { self.note("copy").copy(from, to) }
    }

    unsafe fn upload(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: this card's memory is the host's, so the CPU can reach both ranges.
        unsafe { self.note("upload").upload(from, to, bytes) }
    }

    unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: this card's memory is the host's, so the CPU can reach both ranges.
        unsafe { self.note("download").download(from, to, bytes) }
    }
}

#[test]
fn a_missing_kernel_names_the_cuda_feature_for_that_kind_of_device() {
    let missing = |kind| card(kind, None).kernels::<dyn Backend>("op").map(drop);
    let message = "op: no kernel for card: turn on the `cuda` feature of tensor-core";
    fails(missing(DeviceKind::Cuda(0)), Unsupported, message);
    assert!(missing(DeviceKind::Other).unwrap_err().to_string().contains("does not supply"));
}

#[test]
fn an_adopted_vec_comes_back_whole_and_is_no_longer_counted() -> Result<()> {
    let (device, mut elements) = (cpu(1), Vec::with_capacity(10));
    elements.extend([1i64, 2, 3, 4]);
    let address = elements.as_ptr();
    let tensor = Tensor::from_vec(&device, [2, 2], elements)?;
    assert_eq!(device.stats().live_bytes, 80);
    let elements = tensor.into_vec()?;
    assert_eq!((elements.as_ptr(), elements.capacity()), (address, 10));
    assert_eq!((elements, device.stats().live_bytes), (vec![1, 2, 3, 4], 0));
    Ok(())
}

#[test]
fn any_other_tensor_is_copied_into_a_vec_and_freed() -> Result<()> {
    let (host, card) = (cpu(1), card(DeviceKind::Other, None));
    for device in [&host, &card] {
        assert_eq!(Tensor::from_slice(device, [3], &[1u8, 2, 3])?.into_vec()?, [1, 2, 3]);
        assert_eq!(Tensor::<f32>::from_vec(device, [0, 2], Vec::new())?.into_vec()?, [0.0; 0]);
        assert_eq!(device.stats().live_bytes, 0);
    }
    assert_eq!(calls(&card), ["allocate", "upload", "download", "free"]);
    Ok(())
}

#[test]
fn map_goes_in_row_major_order_on_the_same_host_device() -> Result<()> {
    let device = limited(24 + 48);
    let mut tensor = Tensor::from_iter(&device, [2, 3], 0..6)?;
    let mut sum = 0.0;
    let sums = tensor.t().map(|x| {
        sum += f64::from(x);
        sum
    })?;
    assert_eq!(sums, View::from_slice([3, 2], &[0.0, 3.0, 4.0, 8.0, 10.0, 15.0])?);
    assert_eq!(tensor.map(|x| x > 2).unwrap_err().kind(), OutOfMemory);
    drop(sums);
    assert_eq!(tensor.view_mut().select(0, 1)?.map(|x| x > 3)?.to_vec()?, [false, true, true]);
    let away = tensor.to_device(&card(DeviceKind::Other, None))?;
    fails(away.map(|x| x), WrongDevice, "map: the elements are on card, not on the host");
    Ok(())
}
