//! A device with a memory space of its own: what crosses is asked for, and counted.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tensor_core::__private::Lease;
use tensor_core::ErrorKind::{self, OutOfMemory, Unsupported, WrongDevice};
use tensor_core::backend::{Backend, Kernels, RawView};
use tensor_core::{Device, Error, Result, Tensor, View};

use crate::{cpu, fails};

/// Host memory behind addresses that are shifted, so that touching one directly goes wrong.
struct Remote {
    host: Device,
    blocks: Arc<AtomicUsize>,
    unplugged: AtomicBool,
}

const SHIFT: usize = 1 << (usize::BITS - 2);

impl Remote {
    fn host(&self) -> Result<&dyn Backend> {
        if self.unplugged.load(Relaxed) {
            return Err(Error::new(ErrorKind::Backend, "remote: unplugged"));
        }
        Ok(self.host.as_cpu().unwrap())
    }

    fn local<'a>(&'a self, view: RawView<'a>) -> RawView<'a> {
        RawView::new(view.ptr().wrapping_sub(SHIFT), view.dtype(), view.layout(), &self.host)
    }
}

// SAFETY: each method is the CPU's, with the shift undone.
unsafe impl Backend for Remote {
    fn name(&self) -> String {
        "remote".into()
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        let memory = self.host()?.allocate(bytes)?;
        self.blocks.fetch_add(1, Relaxed);
        Ok(NonNull::new(memory.as_ptr().wrapping_add(SHIFT)).unwrap())
    }

    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        self.blocks.fetch_sub(1, Relaxed);
        let memory = NonNull::new(memory.as_ptr().wrapping_sub(SHIFT)).unwrap();
        // SAFETY: the same contract.
        unsafe { self.host.as_cpu().unwrap().free(memory, bytes) }
    }

    unsafe fn copy(&self, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.host()?.copy(self.local(from), self.local(to)) }
    }

    unsafe fn upload(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.host()?.upload(from, to.wrapping_sub(SHIFT), bytes) }
    }

    unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.host()?.download(from.wrapping_sub(SHIFT), to, bytes) }
    }

    fn synchronize(&self) -> Result<()> {
        self.host()?.synchronize()
    }

    fn kernels(&self, kernels: &mut Kernels) {
        kernels.insert::<dyn Twice>(Box::new(()));
    }
}

trait Twice: Send + Sync {
    fn twice(&self, x: i32) -> i32 {
        2 * x
    }
}

impl Twice for () {}

fn remote(limit: Option<usize>) -> Device {
    let backend = Remote { host: cpu(1), blocks: Arc::default(), unplugged: false.into() };
    Device::from_backend(backend, limit)
}

/// The transfers and bytes in, then out.
fn traffic(device: &Device) -> [u64; 4] {
    let stats = device.stats();
    [stats.transfers_in, stats.bytes_in, stats.transfers_out, stats.bytes_out]
}

#[test]
fn strided_data_crosses_in_one_transfer_that_both_sides_count() -> Result<()> {
    let (host, first, second) = (cpu(1), remote(None), remote(None));
    let mut a = Tensor::from_iter(&host, [2, 3], 0..6)?;
    let b = a.t().to_device(&first)?;
    let c = b.flip(0)?.to_device(&second)?;
    c.transfer_into(a.view_mut().t())?;
    assert_eq!(a.to_vec()?, [2, 1, 0, 5, 4, 3]);
    for device in [&host, &first, &second] {
        assert_eq!((traffic(device), device.stats().live_bytes), ([1, 24, 1, 24], 24));
    }
    Ok(())
}

#[test]
fn constructors_upload_once_and_copies_stay_on_the_device() -> Result<()> {
    let device = remote(None);
    let a = Tensor::from_vec(&device, [2, 2], vec![0, 1, 2, 3])?;
    let b = Tensor::from_fn(&device, [2, 2], |i| (i[0] + 2 * i[1]) as i64)?;
    let converted = a.clone().t().convert::<i64>()?;
    assert_eq!(traffic(&device), [2, 48, 0, 0]);
    assert_eq!(converted, b);
    assert_eq!(traffic(&device), [2, 48, 2, 64]);
    Ok(())
}

#[test]
fn element_access_and_printing_transfer_only_what_they_need() -> Result<()> {
    let device = remote(None);
    let mut a = Tensor::from_iter(&device, [2000], 0..2000)?;
    a.set([1], -7)?;
    assert_eq!(a.get([1999])?, 1999);
    assert_eq!(a.to_string(), "[   0,   -7,    2, ..., 1997, 1998, 1999]");
    assert_eq!(traffic(&device), [2, 8004, 3, 28]);
    Ok(())
}

#[test]
fn nothing_else_crosses_by_itself() -> Result<()> {
    let (host, device) = (cpu(1), remote(None));
    let mut a = Tensor::from_slice(&device, [2], &[1, 2])?;
    let away = |op| format!("{op}: the elements are on remote, not on the host");
    fails(a.as_slice(), WrongDevice, &away("as_slice"));
    fails(a.as_mut_slice(), WrongDevice, &away("as_mut_slice"));
    fails(a.iter(), WrongDevice, &away("iter"));
    fails(a.iter_mut(), WrongDevice, &away("iter_mut"));
    let message = "on: runs on cpu, but the view is on another device, remote";
    fails(a.view().on(&host), WrongDevice, message);
    let message = "copy: runs on remote, but the source is on another device, cpu";
    fails(View::from_slice([2], &[3, 4])?.copy_into(&mut a), WrongDevice, message);
    assert_eq!(traffic(&device), [1, 8, 0, 0]);
    Ok(())
}

#[test]
fn a_failed_transfer_is_an_error_that_is_not_counted() -> Result<()> {
    let device = remote(Some(20));
    let a = Tensor::from_slice(&device, [2, 2], &[1, 2, 3, 4])?;
    let message = "out of memory on remote: asked for 16 B, 16 B of 20 B in use";
    fails(a.t().to_vec(), OutOfMemory, message);
    device.backend::<Remote>().unwrap().unplugged.store(true, Relaxed);
    fails(a.to_vec(), ErrorKind::Backend, "remote: unplugged");
    fails(device.synchronize(), ErrorKind::Backend, "remote: unplugged");
    assert_eq!(a.to_string(), "<remote: unplugged>");
    assert_eq!((traffic(&device), device.stats().live_bytes), ([1, 16, 0, 0], 16));
    Ok(())
}

#[test]
fn a_tensor_keeps_its_device_alive_and_every_block_is_freed_in_the_end() -> Result<()> {
    let device = remote(None);
    let blocks = Arc::clone(&device.backend::<Remote>().unwrap().blocks);
    let tensor = Tensor::from_slice(&device, [1], &[5])?;
    Lease::new(&device, 100)?;
    drop(device);
    assert_eq!((tensor.to_vec()?, blocks.load(Relaxed)), (vec![5], 2));
    drop(tensor);
    assert_eq!(blocks.load(Relaxed), 0);
    Ok(())
}

#[test]
fn kernels_are_found_by_their_trait() -> Result<()> {
    let device = remote(None);
    assert_eq!(device.kernels::<dyn Twice>("twice")?.twice(4), 8);
    let wanted = std::any::type_name::<dyn Backend>();
    let message = format!("sum: no kernel for remote: its backend does not supply `{wanted}`");
    fails(device.kernels::<dyn Backend>("sum"), Unsupported, &message);
    Ok(())
}
