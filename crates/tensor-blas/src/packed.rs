//! Weights that are rearranged once, for many products.

use std::fmt;

use tensor_core::backend::{Layout, RawView};
use tensor_core::{
    AnyTensor, AsView, DType, Destination, Device, Encoding, LazyTensor, Result, Tensor, Uninit,
    bail, with_float,
};

use crate::cpu;
use crate::dispatch::kernels;
use crate::format::{PackedFormat, Packing};

/// A `[k, n]` matrix, rearranged for the device's kernels, to be the right operand of many products.
///
/// It is a copy, in the matrix's own element type or quantised by `tensor-quant`, which the device counts; the
/// original can be dropped. Threads share it by reference. `clone` is a deep copy, and panics where
/// [`PackedWeights::try_clone`] fails.
#[derive(Clone)]
pub struct PackedWeights {
    bytes: Tensor<u8>,
    dtype: DType,
    layout: Layout,
    packing: Packing,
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
            Uninit::<u8>::new(device, [size])?.write_with(|to| {
                device.as_cpu().inspect(|_| tensor_core::__private::populate_pages(to.ptr(), size));
                kernels.pack(matrix, to.ptr()).map(|tag| packing = tag)
            })
        }?;
        let (layout, packing) = (Layout::contiguous(&[k, n])?, Packing::Device(packing));
        Ok(PackedWeights { bytes, dtype, layout, packing })
    }

    /// Packs a matrix of floats from its file, or the matrix's transpose. A CPU with this crate's kernels
    /// does that piece by piece. Any other device holds the plain matrix for a moment.
    #[doc(hidden)]
    pub fn read(matrix: &LazyTensor, transposes: bool, device: &Device) -> Result<PackedWeights> {
        let (Encoding::Elements(dtype), &[rows, columns]) = (matrix.encoding(), matrix.shape())
        else {
            bail!(Shape, "pack: weights are a matrix of floats, and {matrix} is {matrix:?}");
        };
        let (shape, strides) = match transposes {
            true => ([columns, rows], [1, columns as isize]),
            false => ([rows, columns], [columns as isize, 1]),
        };
        if !(dtype.is_float() && cpu::is_native(device)) {
            let (plain, layout) = (matrix.load(device)?, Layout::strided(&shape, &strides)?);
            // SAFETY: the layout is that of the new tensor, or of its transpose.
            return unsafe { PackedWeights::from_raw(plain.as_raw().with_layout(&layout)) };
        }
        let (bytes, width) = cpu::packed::read(matrix, shape, transposes, device)?;
        let (layout, packing) = (Layout::contiguous(&shape)?, Packing::Device(width));
        Ok(PackedWeights { bytes, dtype, layout, packing })
    }

    /// # Safety
    /// The bytes are a matrix of this `[k, n]` in the format.
    #[doc(hidden)]
    pub unsafe fn in_format(
        format: &'static dyn PackedFormat,
        shape: [usize; 2],
        bytes: Tensor<u8>,
    ) -> Result<PackedWeights> {
        let (layout, packing) = (Layout::contiguous(&shape)?, Packing::Format(format));
        Ok(PackedWeights { bytes, dtype: DType::F32, layout, packing })
    }

    /// `[k, n]`.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The element type, which is f32 for quantised weights.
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

    /// The same weights, packed for `device`. Quantised ones cross as they are. Others cross as a plain
    /// matrix, which takes its own size on each side for a moment.
    ///
    /// # Errors
    /// Fails if memory runs out or the transfer fails.
    pub fn to_device(&self, device: &Device) -> Result<PackedWeights> {
        if let Packing::Format(_) = self.packing {
            return Ok(PackedWeights { bytes: self.bytes.to_device(device)?, ..*self });
        }
        // SAFETY: a tensor's elements are written, and nothing else has this one.
        unsafe { PackedWeights::from_raw(self.unpack(false)?.to_device(device)?.as_raw()) }
    }

    /// The plain matrix or its transpose, on the same device.
    #[doc(hidden)]
    pub fn unpack(&self, transposes: bool) -> Result<AnyTensor> {
        let (from, order) = (self.bytes.as_raw().ptr(), if transposes { [1, 0] } else { [0, 1] });
        // SAFETY: these kernels packed the bytes, for this device, and the destination is a new `[k, n]`.
        let unpack = |to: RawView<'_>| unsafe {
            let layout = to.layout().permute(&order)?;
            match self.packing {
                _ if layout.is_empty() => Ok(()),
                Packing::Format(format) => format.unpack(from, to.with_layout(&layout)),
                Packing::Device(number) => {
                    kernels("unpack", self.device())?.unpack(from, number, to.with_layout(&layout))
                }
            }
        };
        let shape = order.map(|axis| self.shape()[axis]);
        // SAFETY: a matrix that is not empty is written in full.
        with_float!(self.dtype, T => unsafe {
            Ok(Uninit::<T>::new(self.device(), shape)?.write_with(unpack)?.into())
        })
    }

    /// Where it is, and its arrangement.
    #[doc(hidden)]
    #[inline]
    pub fn as_raw(&self) -> (RawView<'_>, Option<Packing>) {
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
        match self.packing {
            Packing::Device(_) => write!(f, "packed {}", self.dtype)?,
            Packing::Format(format) => write!(f, "packed {format:?}")?,
        }
        write!(f, " {:?} on {}", self.shape(), self.device())
    }
}

/// The right operand of a product: anything that is [`AsView`], or a `&`[`PackedWeights`].
pub trait Weights: sealed::Sealed {}

impl<A: AsView> Weights for A {}
impl Weights for &PackedWeights {}

pub(crate) mod sealed {
    use super::{AsView, PackedWeights, Packing, RawView};

    pub trait Sealed {
        /// Where it is, and its arrangement if it is packed.
        fn parts(&self) -> (RawView<'_>, Option<Packing>);
    }

    impl<A: AsView> Sealed for A {
        #[inline]
        fn parts(&self) -> (RawView<'_>, Option<Packing>) {
            (self.as_raw(), None)
        }
    }

    impl Sealed for &PackedWeights {
        #[inline]
        fn parts(&self) -> (RawView<'_>, Option<Packing>) {
            PackedWeights::as_raw(self)
        }
    }
}
