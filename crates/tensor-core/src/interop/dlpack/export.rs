//! Giving a tensor to another library.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::abi::VERSION;
use super::{DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use crate::{AnyTensor, MAX_RANK, Result};

/// A tensor that is ready for another library. Dropping it frees the tensor, until it has been
/// turned into a pointer.
///
/// The device counts the elements until the consumer calls the deleter, which it may do on any
/// thread. On a GPU, the deleter first waits for the whole card, since the consumer's kernels may
/// still be queued.
#[derive(Debug)]
pub struct Export {
    tensor: AnyTensor,
    device: DLDevice,
}

/// All that a managed tensor `M` points to, in the allocation that its deleter frees.
struct Context<M> {
    managed: Option<M>,
    shape: [i64; MAX_RANK],
    strides: [i64; MAX_RANK],
    tensor: AnyTensor,
}

impl Export {
    /// Takes a [`Tensor`](crate::Tensor) or an [`AnyTensor`], and waits for its device, so that the
    /// consumer can read it on any stream.
    ///
    /// # Errors
    /// Fails if the device does, or if it is neither a CPU nor a CUDA card, which
    /// `DLDevice::try_from` tells beforehand.
    pub fn new(tensor: impl Into<AnyTensor>) -> Result<Export> {
        let tensor = tensor.into();
        let device = DLDevice::try_from(tensor.device())?;
        tensor.device().synchronize()?;
        Ok(Export { tensor, device })
    }

    /// A writable tensor of DLPack 1.0. It is never null, and leaks unless its deleter is called.
    #[must_use]
    pub fn into_raw(self) -> *mut DLManagedTensorVersioned {
        unsafe extern "C" fn deleter(managed: *mut DLManagedTensorVersioned) {
            // SAFETY: the consumer passes what `leak` returned, once.
            unsafe { free::<DLManagedTensorVersioned>((*managed).manager_ctx) }
        }
        self.leak(|dl_tensor, manager_ctx| DLManagedTensorVersioned {
            version: VERSION,
            manager_ctx,
            deleter: Some(deleter),
            flags: 0,
            dl_tensor,
        })
    }

    /// As [`Export::into_raw`], for a consumer from before DLPack 1.0. In Python, that is one that
    /// passes no `max_version` to `__dlpack__`.
    #[must_use]
    pub fn into_raw_legacy(self) -> *mut DLManagedTensor {
        unsafe extern "C" fn deleter(managed: *mut DLManagedTensor) {
            // SAFETY: the consumer passes what `leak` returned, once.
            unsafe { free::<DLManagedTensor>((*managed).manager_ctx) }
        }
        self.leak(|dl_tensor, manager_ctx| DLManagedTensor {
            dl_tensor,
            manager_ctx,
            deleter: Some(deleter),
        })
    }

    fn leak<M>(self, manage: impl FnOnce(DLTensor, *mut c_void) -> M) -> *mut M {
        let Export { tensor, device } = self;
        let (layout, dtype) = (tensor.layout, tensor.dtype.into());
        let data = if layout.is_empty() { null_mut() } else { tensor.buffer.ptr().cast() };
        let (mut shape, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
        for axis in 0..layout.rank() {
            shape[axis] = layout.shape()[axis] as i64;
            strides[axis] = layout.strides()[axis] as i64;
        }
        let context = Box::into_raw(Box::new(Context { managed: None, shape, strides, tensor }));
        // SAFETY: the context has just been allocated, and each pointer is to a field of its own.
        unsafe {
            let shape = (&raw mut (*context).shape).cast();
            let strides = (&raw mut (*context).strides).cast();
            let ndim = layout.rank() as i32;
            let described = DLTensor { data, device, ndim, dtype, shape, strides, byte_offset: 0 };
            (*context).managed.insert(manage(described, context.cast()))
        }
    }
}

/// # Safety
/// [`Export::leak`] made `context` for an `M`, and nothing uses it after this call.
unsafe fn free<M>(context: *mut c_void) {
    // SAFETY: `leak` boxed a `Context<M>` at this address, and a deleter is called only once.
    let context = unsafe { Box::from_raw(context.cast::<Context<M>>()) };
    // A device that cannot be waited for runs nothing more, and its next call says so.
    _ = context.tensor.device().memory().synchronize_all();
}
