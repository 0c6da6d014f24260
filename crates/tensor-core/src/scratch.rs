//! Work memory that the user owns, and the windows that it lends.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

use crate::backend::Layout;
use crate::buffer::{Buffer, NOWHERE};
use crate::{Device, Element, Result, UninitView, bail};

/// Reusable work memory on a device. Ops borrow it exclusively, and nothing can read it directly.
///
/// ```
/// use tensor_core::{Device, Scratch, Tensor};
///
/// let cpu = Device::cpu();
/// let a = Tensor::from_slice(&cpu, [2, 2], &[1, 2, 3, 4])?;
/// let mut scratch = Scratch::new(&cpu, 1024)?;
/// let transposed = a.t().copy_into(scratch.windows().take([2, 2])?)?;
/// assert_eq!(transposed.as_slice()?, [1, 3, 2, 4]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Scratch(Buffer);

impl Scratch {
    /// Every window starts at a multiple of this many bytes from the start of its scratch.
    pub const WINDOW_ALIGN: usize = 256;

    /// Allocates `bytes` on `device`.
    ///
    /// # Errors
    /// Fails if the device is out of memory.
    pub fn new(device: &Device, bytes: usize) -> Result<Scratch> {
        Buffer::new(device, bytes).map(Scratch)
    }

    /// The size.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// The device that counts it.
    #[inline]
    pub fn device(&self) -> &Device {
        self.0.device()
    }

    /// The address on the device, for a custom kernel. It is aligned to 64 bytes.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.ptr()
    }

    /// As [`Scratch::new`], but on the host its bytes are written, and so can be a slice. Their pages go
    /// back to the system until they are next used.
    #[doc(hidden)]
    pub fn zeroed_on_host(device: &Device, bytes: usize) -> Result<Scratch> {
        const PIECE: usize = 2 << 20;
        let mut scratch = Scratch::new(device, bytes)?;
        for start in (0..if device.as_cpu().is_some() { bytes } else { 0 }).step_by(PIECE) {
            let len = PIECE.min(bytes - start);
            // SAFETY: these bytes are new host memory.
            unsafe { scratch.0.ptr().add(start).write_bytes(0, len) };
            // A page that is released reads as zeros.
            scratch.release_pages(start..start + len);
        }
        Ok(scratch)
    }

    /// On a CPU device, gives the whole pages among `bytes` back to the system until they are next
    /// used. What they held is lost, but bytes that were written still count as written.
    #[doc(hidden)]
    pub fn release_pages(&mut self, bytes: Range<usize>) {
        let bytes = bytes.start..bytes.end.min(self.bytes());
        if self.device().as_cpu().is_some() && !bytes.is_empty() {
            // SAFETY: the range is inside this host memory, which is borrowed exclusively.
            unsafe {
                let start = NonNull::new_unchecked(self.0.ptr().add(bytes.start));
                crate::cpu::release_pages(start, bytes.len());
            }
        }
    }

    /// Starts lending windows from the beginning.
    pub fn windows(&mut self) -> Windows<'_> {
        Windows { buffer: &self.0, used: 0, exclusive: PhantomData }
    }
}

/// Lends consecutive unwritten windows of a [`Scratch`].
#[derive(Debug)]
pub struct Windows<'a> {
    buffer: &'a Buffer,
    used: usize,
    exclusive: PhantomData<&'a mut Scratch>,
}

impl<'a> Windows<'a> {
    /// The next window, which an op turns into a [`ViewMut`](crate::ViewMut).
    ///
    /// # Errors
    /// Fails if it does not fit in what is left.
    pub fn take<T: Element>(&mut self, shape: impl AsRef<[usize]>) -> Result<UninitView<'a, T>> {
        let layout = Layout::contiguous(shape.as_ref())?;
        let (bytes, total) = (layout.bytes(T::DTYPE)?, self.buffer.bytes());
        let start = self.used.next_multiple_of(Scratch::WINDOW_ALIGN).min(total);
        if bytes > total - start {
            let (dtype, shape, left) = (T::DTYPE, layout.shape(), total - start);
            bail!(
                OutOfMemory,
                "scratch: {dtype} {shape:?} needs {bytes} bytes, and {left} of {total} are left"
            );
        }
        self.used = start + bytes;
        let ptr = if bytes == 0 { NOWHERE.as_ptr() } else { self.buffer.ptr().wrapping_add(start) };
        // SAFETY: the window is aligned, inside the scratch and past every earlier one, and the
        // scratch is borrowed exclusively for `'a`.
        Ok(unsafe { UninitView::new(ptr.cast(), layout, self.buffer.device()) })
    }
}
