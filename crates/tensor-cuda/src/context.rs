//! Making a card's context current for a while, and leaving the thread as it was.
//!
//! The current context is also the current device of the CUDA runtime, and so of PyTorch. cudarc
//! binds its own in most calls and in every destructor, and never puts the old one back.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUcontext};
use cudarc::driver::{CudaContext, DriverError, result};

/// A guard that keeps a context current on this thread until it is dropped.
pub(crate) struct Entered {
    pushed: bool,
    one_thread: PhantomData<*const ()>,
}

impl Entered {
    pub fn new(context: &CudaContext) -> Result<Entered, DriverError> {
        // SAFETY: a `CudaContext` keeps its context retained.
        unsafe { Entered::raw(context.cu_ctx()) }
    }

    /// # Safety
    /// The context is retained during the call.
    unsafe fn raw(context: CUcontext) -> Result<Entered, DriverError> {
        let pushed = result::ctx::get_current()? != Some(context);
        if pushed {
            // SAFETY: the handle is that of a retained context.
            unsafe { sys::cuCtxPushCurrent_v2(context) }.result()?;
        }
        Ok(Entered { pushed, one_thread: PhantomData })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.pushed {
            let mut popped = ptr::null_mut();
            // SAFETY: the call writes one handle. Releasing a primary context leaves it on the stack, so
            // this thread's top entry is still the one that `raw` pushed.
            _ = unsafe { sys::cuCtxPopCurrent_v2(&mut popped) };
        }
    }
}

/// A value that holds objects of cudarc's, and is dropped with their context current.
#[derive(Clone)]
pub struct InContext<T> {
    value: ManuallyDrop<T>,
    /// This field is dropped after `value`. It may be the last to retain the context.
    context: ManuallyDrop<Arc<CudaContext>>,
}

impl<T> InContext<T> {
    pub(crate) fn new(context: &Arc<CudaContext>, value: T) -> InContext<T> {
        InContext { value: ManuallyDrop::new(value), context: ManuallyDrop::new(context.clone()) }
    }
}

impl<T> Deref for InContext<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: fmt::Debug> fmt::Debug for InContext<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T> Drop for InContext<T> {
    fn drop(&mut self) {
        // If the context is lost, the destructors still free host memory.
        let _entered = Entered::new(&self.context);
        // SAFETY: nothing else drops either field, and neither is used again.
        unsafe {
            ManuallyDrop::drop(&mut self.value);
            ManuallyDrop::drop(&mut self.context);
        }
    }
}

/// Retains a card's primary context, and makes a value in it.
pub(crate) fn open<T>(
    ordinal: usize,
    make: impl FnOnce(&Arc<CudaContext>) -> Result<T, DriverError>,
) -> Result<InContext<T>, DriverError> {
    let card = result::device::get(ordinal as i32)?;
    // cudarc binds the context as it retains it, so the context is entered before that.
    // SAFETY: the driver has just given out the card's handle, and the context stays retained until
    // the release that matches this call.
    let entered = unsafe { Entered::raw(result::primary_ctx::retain(card)?) };
    let opened = entered.and_then(|_entered| {
        let context = CudaContext::new(ordinal)?;
        Ok(InContext::new(&context, make(&context)?))
    });
    // SAFETY: this function retained the context above.
    _ = unsafe { result::primary_ctx::release(card) };
    opened
}
