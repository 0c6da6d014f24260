//! The kernels that a device supplies. [`tensor_core::Cpu`] implements them, and another backend
//! hands over its own with [`Kernels::insert`](tensor_core::backend::Kernels::insert).
//!
//! Every image here has three spatial axes, the first of which have size 1 if the user's has fewer. Strides count
//! elements, and any may be zero or negative.

use tensor_blas::Activation;
use tensor_core::backend::{RawView, Work};
use tensor_core::{DType, Device, Result};

use crate::options::MAX_AXES;
pub use crate::spread::{Reads, Spread};

/// A batch of images in a device's memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Images {
    /// The first element.
    pub ptr: *mut u8,
    /// The element type.
    pub dtype: DType,
    /// The images, the depth, the height and the width, which together number the pixels.
    pub size: [usize; 4],
    /// The step along each of those.
    pub strides: [isize; 4],
    /// The channels.
    pub channels: usize,
    /// The step to the next channel.
    pub across: isize,
}

// SAFETY: an address alone; each `unsafe` access through it answers for its own thread safety.
unsafe impl Send for Images {}
// SAFETY: sharing the address gives no access to the elements without `unsafe`.
unsafe impl Sync for Images {}

/// The numbers of up to three spatial axes, after as many `absent` as make three.
pub(crate) fn three<T: Copy>(given: &[T], absent: T) -> [T; MAX_AXES] {
    std::array::from_fn(|axis| {
        (axis + given.len()).checked_sub(MAX_AXES).map_or(absent, |axis| given[axis])
    })
}

impl Images {
    /// The view is `[batch, channels, ..]`. An axis of size 1 gets a stride of 0, or of 1 for the channels.
    pub(crate) fn of(view: RawView<'_>) -> Images {
        let (shape, strides) = (view.shape(), view.strides());
        let ([d, h, w], [sd, sh, sw]) = (three(&shape[2..], 1), three(&strides[2..], 0));
        let (size, steps) = ([shape[0], d, h, w], [strides[0], sd, sh, sw]);
        Images {
            ptr: view.ptr(),
            dtype: view.dtype(),
            size,
            strides: std::array::from_fn(|axis| if size[axis] > 1 { steps[axis] } else { 0 }),
            channels: shape[1],
            across: if shape[1] > 1 { strides[1] } else { 1 },
        }
    }

    /// The pixels of all the images.
    pub fn pixels(&self) -> usize {
        self.size.iter().fold(1, |all, &size| size.saturating_mul(all))
    }

    /// The images that start this many elements further on.
    pub(crate) fn offset(self, elements: isize) -> Images {
        Images {
            ptr: self.ptr.wrapping_offset(elements.wrapping_mul(self.dtype.size() as isize)),
            ..self
        }
    }
}

/// How a filter slides along one axis. For the result at `place`, tap `t` reads the input at
/// `place * stride + t * dilation - before`, which counts as zero if it is out of bounds.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Slide {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: isize,
}

impl Slide {
    /// An axis that the user's images lack.
    pub(crate) const NONE: Slide = Slide { taps: 1, stride: 1, dilation: 1, before: 0 };

    /// Where a tap reads.
    #[inline(always)]
    pub fn source(&self, place: usize, tap: usize) -> isize {
        (place * self.stride + tap * self.dilation) as isize - self.before
    }
}

/// The filters of a convolution.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FilterBank {
    /// The first element.
    pub ptr: *mut u8,
    /// The step to the next group.
    pub group: isize,
    /// The step to the next of a group's output channels.
    pub output: isize,
    /// The step to the next of a group's input channels.
    pub input: isize,
    /// The step to the next tap along each axis.
    pub taps: [isize; 3],
    /// For filters that a CPU has packed, the output channels in a panel, and the step to the next panel. Panels
    /// pay no heed to groups, and the two steps of the output channels hold only within one.
    pub panels: Option<(usize, isize)>,
}

impl FilterBank {
    /// The bank of one group and one tap whose filters are the columns of a matrix with these strides.
    pub fn columns(ptr: *mut u8, [input, output]: [isize; 2]) -> FilterBank {
        FilterBank { ptr, group: 0, output, input, taps: [0; 3], panels: None }
    }
}

// SAFETY: an address alone; each `unsafe` access through it answers for its own thread safety.
unsafe impl Send for FilterBank {}
// SAFETY: sharing the address gives no access to the elements without `unsafe`.
unsafe impl Sync for FilterBank {}

/// `y = activation(x * filters + bias + residual)`, where all hold one float type. `y` is not empty, and may have
/// any spatial size. A transposed convolution comes as several of these.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Problem<'a> {
    /// The device that runs it.
    pub device: &'a Device,
    /// The input.
    pub x: Images,
    /// The filters, which may have no taps or no input channels.
    pub filters: FilterBank,
    /// How they slide along the depth, the height and the width.
    pub slides: [Slide; 3],
    /// The groups, which divide the channels of `x` and of `y`.
    pub groups: usize,
    /// What is added to each channel. It has the size of `y`, with no stride but that of the channels.
    pub bias: Option<Images>,
    /// What is added to each element.
    pub residual: Option<Images>,
    /// The function of each element.
    pub activation: Option<Activation>,
    /// The result.
    pub y: Images,
}

impl Problem<'_> {
    /// The input channels of a group.
    #[inline]
    pub fn inputs(&self) -> usize {
        self.x.channels / self.groups
    }

    /// The output channels of a group.
    #[inline]
    pub fn outputs(&self) -> usize {
        self.y.channels / self.groups
    }

    /// The taps of a filter, for each input channel.
    #[inline]
    pub fn taps(&self) -> usize {
        self.slides.iter().fold(1, |all, slide| slide.taps.saturating_mul(all))
    }

    /// The terms of one sum.
    #[inline]
    pub fn depth(&self) -> usize {
        self.taps().saturating_mul(self.inputs())
    }

    /// The part of the problem that has this image alone.
    pub(crate) fn image(mut self, number: usize) -> Self {
        let all =
            [Some(&mut self.x), Some(&mut self.y), self.bias.as_mut(), self.residual.as_mut()];
        for images in all.into_iter().flatten() {
            *images = images.offset(number as isize * images.strides[0]);
            (images.size[0], images.strides[0]) = (1, 0);
        }
        self
    }

    /// Whether each channel has one filter, which reads that channel alone.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.inputs() == 1 && self.outputs() == 1
    }
}

/// What a pool does with the elements that a result reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
pub enum Combination {
    /// Their weighted sum.
    Sum,
    /// The largest, or NaN if there is one, or `-inf` if there are none.
    Max,
    /// The i64 place of the first such element within its channel of its image, counted row by row, or else -1.
    Argmax,
}

/// A pool or a resizing of `x`. `y` is not empty, and `x` has no spatial axis of size 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PoolProblem {
    /// The input, of floats.
    pub x: Images,
    /// Which elements each result reads, along the depth, the height and the width.
    pub spreads: [Spread; 3],
    /// What it does with them.
    pub combination: Combination,
    /// The result.
    pub y: Images,
}

/// The kernels of `tensor-conv`.
///
/// # Safety
/// A kernel that returns `Ok` has written every element of its destination. It writes nothing but that and its work
/// memory, and reads neither before writing it.
pub unsafe trait ConvKernels: Send + Sync {
    /// The bank whose filters are the columns of a `[k, n]` that this device packed as `PackedWeights`, with this
    /// number for its arrangement. It has one group and one tap.
    fn packed(&self, ptr: *mut u8, packing: usize, shape: [usize; 2]) -> FilterBank;

    /// Work memory that is enough for [`convolve`](Self::convolve) with any strides and padding, on these images or
    /// smaller ones, and with these taps or fewer. It looks at no address, and does now whatever would otherwise allocate in
    /// the first run.
    ///
    /// # Errors
    /// Fails if the backend cannot compute the problem.
    fn convolve_bytes(&self, largest: &Problem<'_>) -> Result<usize>;

    /// Writes `y`. Half types are summed in f32 and rounded once.
    ///
    /// # Errors
    /// Fails if the device reports a fault, or has no room for the work memory.
    ///
    /// # Safety
    /// The operands are written, in this device's memory. `y` is exclusive, and apart from them.
    unsafe fn convolve(&self, problem: &Problem<'_>, work: Work<'_>) -> Result<()>;

    /// As [`convolve_bytes`](Self::convolve_bytes), for [`filter_gradient`](Self::filter_gradient).
    ///
    /// # Errors
    /// Fails if the backend cannot compute the problem.
    fn filter_gradient_bytes(&self, largest: &Problem<'_>) -> Result<usize>;

    /// Writes to the filters their gradient, given that of the result in `y`. The problem has no addends and no
    /// activation. Its filters are neither empty nor packed, but `y` may be empty.
    ///
    /// # Errors
    /// Fails if the device reports a fault, or has no room for the work memory.
    ///
    /// # Safety
    /// `x` and `y` are written, in this device's memory. The filters are exclusive, and apart from them.
    unsafe fn filter_gradient(&self, problem: &Problem<'_>, work: Work<'_>) -> Result<()>;

    /// Does now whatever would otherwise allocate in the first pool, or in its gradient.
    ///
    /// # Errors
    /// Fails if the backend cannot compute them.
    fn prepare_pool(&self) -> Result<()> {
        Ok(())
    }

    /// Writes `y`.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `x` is written, in this device's memory. `y` is exclusive, and apart from it.
    unsafe fn pool(&self, problem: &PoolProblem) -> Result<()>;

    /// Writes to `x` its gradient, given that of the result in `y`. With `winners`, which are what
    /// [`Combination::Argmax`] gave, each result counts only for the element that won it. Here it is `x` that is not empty.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `y` and the winners are written, in this device's memory, and have one size. `x` is exclusive, and apart from them.
    unsafe fn pool_gradient(&self, problem: &PoolProblem, winners: Option<Images>) -> Result<()>;
}
