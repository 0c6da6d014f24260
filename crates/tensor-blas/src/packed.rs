//! Weights that are rearranged once, for many products.

use std::fmt;

use tensor_core::backend::{Layout, RawView};
use tensor_core::{
    AnyTensor, AsView, DType, Destination, Device, Result, Tensor, Uninit, bail, with_float,
};

use crate::dispatch::kernels;

/// A `[k, n]` matrix, rearranged for the device's kernels, to be the right operand of many products.
///
/// It is a copy, in the matrix's own element type, which the device counts; the original can be
/// dropped. Threads share it by reference. `clone` is a deep copy, and panics where
/// [`PackedWeights::try_clone`] fails.
#[derive(Clone)]
pub struct PackedWeights {
    bytes: Tensor<u8>,
    dtype: DType,
    layout: Layout,
    packing: usize,
}

impl PackedWeights {
    /// Packs a matrix of any strides, on its device. For the `[out, in]` weights of a linear layer,
    /// pass `w.t()`.
    ///
    /// # Errors
    /// Fails unless it has two axes and holds floats, or if memory runs out.
    pub fn new(matrix: impl AsView) -> Result<PackedWeights> {
        // SAFETY: a view's elements are written, and stay unchanged while it is borrowed.
        unsafe { PackedWeights::from_raw(matrix.as_raw()) }
    }

    /// # Safety
    /// The elements are written, and stay unchanged for the call.
    #[doc(hidden)]
    pub unsafe fn from_raw(matrix: RawView<'_>) -> Result<PackedWeights> {
        let (dtype, device) = (matrix.dtype(), matrix.device());
        let &[k, n] = matrix.shape() else {
            bail!(Shape, "pack: weights have two axes, and these are {:?}", matrix.shape());
        };
        if !dtype.is_float() {
            bail!(DType, "pack: weights are floats, and these are {dtype}");
        }
        let kernels = kernels("pack", device)?;
        let Some(size) = kernels.packed_bytes(dtype, [k, n]) else {
            bail!(Overflow, "pack: {dtype} [{k}, {n}] has more bytes than can be addressed");
        };
        let mut packing = 0;
        // SAFETY: `matrix` is written, the new memory is as the kernel asks, and the kernel
        // writes all of it.
        let bytes = unsafe {
            Uninit::<u8>::new(device, [size])?
                .write_with(|to| kernels.pack(matrix, to.ptr()).map(|tag| packing = tag))
        }?;
        Ok(PackedWeights { bytes, dtype, layout: Layout::contiguous(&[k, n])?, packing })
    }

    /// `[k, n]`.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The bytes that the device counts for it. On a CPU, `n` is padded by fewer than 64 columns.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The device that counts it.
    pub fn device(&self) -> &Device {
        self.bytes.device()
    }

    /// The same weights, packed for `device`. They cross as a plain matrix, which takes its own
    /// size on each side for a moment.
    ///
    /// # Errors
    /// Fails if memory runs out or the transfer fails.
    pub fn to_device(&self, device: &Device) -> Result<PackedWeights> {
        let ((packed, _), kernels) = (self.as_raw(), kernels("unpack", self.device())?);
        // SAFETY: this device packed the bytes, and a matrix that is not empty is written in full.
        let plain: AnyTensor = with_float!(self.dtype, T => unsafe {
            let unpack = |to: RawView<'_>| match to.layout().is_empty() {
                true => Ok(()),
                false => kernels.unpack(packed.ptr(), self.packing, to),
            };
            Uninit::<T>::new(self.device(), self.shape())?.write_with(unpack)?.into()
        });
        // SAFETY: a tensor's elements are written, and nothing else has this one.
        unsafe { PackedWeights::from_raw(plain.to_device(device)?.as_raw()) }
    }

    /// Where it is, and its arrangement.
    #[doc(hidden)]
    #[inline]
    pub fn as_raw(&self) -> (RawView<'_>, Option<usize>) {
        let ptr = self.bytes.as_raw().ptr();
        (RawView::new(ptr, self.dtype, &self.layout, self.device()), Some(self.packing))
    }

    /// A deep copy on the same device.
    ///
    /// # Errors
    /// Fails if the device is out of memory.
    pub fn try_clone(&self) -> Result<PackedWeights> {
        Ok(PackedWeights { bytes: self.bytes.try_clone()?, ..*self })
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "packed {} {:?} on {}", self.dtype, self.shape(), self.device())
    }
}

/// The right operand of a product: anything that is [`AsView`], or a `&`[`PackedWeights`].
pub trait Weights: sealed::Sealed {}

impl<A: AsView> Weights for A {}
impl Weights for &PackedWeights {}

pub(crate) mod sealed {
    use super::{AsView, PackedWeights, RawView};

    pub trait Sealed {
        /// Where it is, and its arrangement if it is packed.
        fn parts(&self) -> (RawView<'_>, Option<usize>);
    }

    impl<A: AsView> Sealed for A {
        #[inline]
        fn parts(&self) -> (RawView<'_>, Option<usize>) {
            (self.as_raw(), None)
        }
    }

    impl Sealed for &PackedWeights {
        #[inline]
        fn parts(&self) -> (RawView<'_>, Option<usize>) {
            PackedWeights::as_raw(self)
        }
    }
}
