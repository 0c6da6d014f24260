//! The settings of a window that slides over an image, and the sizes that follow from them.

use std::fmt;

use tensor_core::op::{Results, Size};
use tensor_core::{ErrorKind, Result, bail};

/// The most spatial axes.
pub(crate) const MAX_AXES: usize = 3;
/// The most that a stride, a dilation, a padding or a window's size can be.
pub(crate) const LIMIT: usize = (1 << 31) - 1;

/// One number for all the spatial axes, such as `2`, or a number for each, such as `[2, 1]`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PerAxis {
    values: [usize; MAX_AXES],
    /// How many numbers were given, unless one stands for all.
    len: Option<usize>,
}

impl From<usize> for PerAxis {
    fn from(value: usize) -> PerAxis {
        PerAxis { values: [value; MAX_AXES], len: None }
    }
}

impl From<&[usize]> for PerAxis {
    fn from(given: &[usize]) -> PerAxis {
        let values = std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(0));
        PerAxis { values, len: Some(given.len()) }
    }
}

impl<const N: usize> From<[usize; N]> for PerAxis {
    fn from(given: [usize; N]) -> PerAxis {
        given[..].into()
    }
}

impl PerAxis {
    /// The number for each of `axes` axes. Fails unless each is from `least` to [`LIMIT`].
    pub(crate) fn numbers(&self, name: &str, axes: usize, least: usize) -> Result<&[usize]> {
        if let Some(len) = self.len.filter(|&len| len != axes) {
            bail!(Shape, "the {name} has {len} numbers, and the image {axes} spatial axes");
        }
        if !self.values[..axes].iter().all(|value| (least..=LIMIT).contains(value)) {
            bail!(InvalidArgument, "the {name} is {self:?}, and must be from {least} to {LIMIT}");
        }
        Ok(&self.values[..axes])
    }

    /// Its text in a listing, unless it is `usual` for every axis.
    fn unless(&self, name: &str, usual: usize) -> Option<String> {
        self.given().iter().any(|&value| value != usual).then(|| format!("{name} {self:?}"))
    }

    fn given(&self) -> &[usize] {
        &self.values[..self.len.unwrap_or(1).min(MAX_AXES)]
    }
}

impl fmt::Debug for PerAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.len.is_some() {
            write!(f, "{:?}", self.given())
        } else {
            write!(f, "{}", self.values[0])
        }
    }
}

/// What convolution and pooling share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sliding {
    stride: PerAxis,
    dilation: PerAxis,
    before: PerAxis,
    after: PerAxis,
}

/// A window along one axis, checked.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Window {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Sliding {
    fn by(stride: PerAxis) -> Sliding {
        Sliding { stride, dilation: 1.into(), before: 0.into(), after: 0.into() }
    }

    /// The window along one of `axes` axes.
    pub fn window(&self, axis: usize, axes: usize, taps: usize) -> Result<Window> {
        Ok(Window {
            taps,
            stride: self.stride.numbers("stride", axes, 1)?[axis],
            dilation: self.dilation.numbers("dilation", axes, 1)?[axis],
            before: self.before.numbers("padding", axes, 0)?[axis],
            after: self.after.numbers("padding", axes, 0)?[axis],
        })
    }

    pub fn settings(&self) -> impl Iterator<Item = String> + use<> {
        let padding = match self.before == self.after {
            true => self.before.unless("padding", 0),
            false => Some(format!("padding {:?} and {:?}", self.before, self.after)),
        };
        [self.stride.unless("stride", 1), padding, self.dilation.unless("dilation", 1)]
            .into_iter()
            .flatten()
    }
}

impl Window {
    /// The distance from its first tap to just past its last.
    pub fn extent(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// The places that it has along one of `sizes`, if it may reach `overhang` past the padding. Errors call it `name`.
    pub fn places<S: Size>(
        &self,
        name: &str,
        sizes: &[S],
        axis: usize,
        overhang: usize,
        results: &mut Results<S>,
    ) -> Result<S> {
        let (size, extent, Window { before, after, .. }) = (sizes[axis], self.extent(), *self);
        let Some(room) = size.checked_add((before + after + overhang).into()) else {
            bail!(Overflow, "an axis of {size} is too long to pad");
        };
        let problem = format_args!(
            "the {name} spans {extent} along axis {axis} of the spatial size {sizes:?}, which is more than {size} with a padding \
             of {before} and {after}"
        );
        results.require(extent.into(), room, ErrorKind::Shape, problem)?;
        let steps = room.checked_sub(extent.into()).and_then(|free| free.checked_div(self.stride));
        match steps.and_then(|steps| steps.checked_add(1.into())) {
            Some(places) => Ok(places),
            None => {
                bail!(Overflow, "the places of a window in an axis of {size} cannot be counted")
            }
        }
    }
}

/// The methods that set a [`Sliding`].
macro_rules! sliding_methods {
    () => {
        /// The step from one place of the window to the next.
        pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
            self.sliding.stride = stride.into();
            self
        }

        /// The step from one of the window's taps to the next. The default is 1.
        pub fn dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
            self.sliding.dilation = dilation.into();
            self
        }

        /// The padding at both ends of each spatial axis. The default is none.
        pub fn padding(self, padding: impl Into<PerAxis>) -> Self {
            let padding = padding.into();
            self.uneven_padding(padding, padding)
        }

        /// The padding before each spatial axis, and that after it.
        pub fn uneven_padding(
            mut self,
            before: impl Into<PerAxis>,
            after: impl Into<PerAxis>,
        ) -> Self {
            (self.sliding.before, self.sliding.after) = (before.into(), after.into());
            self
        }
    };
}

/// The settings of a convolution, or of a transposed one. They mean what PyTorch's do, and are checked when used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ConvOptions {
    pub(crate) sliding: Sliding,
    pub(crate) groups: usize,
    pub(crate) output_padding: PerAxis,
}

impl ConvOptions {
    /// A stride of 1, no padding, and one group.
    pub fn new() -> ConvOptions {
        ConvOptions { sliding: Sliding::by(1.into()), groups: 1, output_padding: 0.into() }
    }

    sliding_methods!();

    /// Divides the input's channels and the result's into groups, each of which is a convolution of its own.
    pub fn groups(self, groups: usize) -> Self {
        ConvOptions { groups, ..self }
    }

    /// What a transposed convolution adds to the end of each spatial axis. It is less than the stride or the dilation.
    pub fn output_padding(self, padding: impl Into<PerAxis>) -> Self {
        ConvOptions { output_padding: padding.into(), ..self }
    }

    pub(crate) fn settings(&self) -> Vec<String> {
        let groups = (self.groups != 1).then(|| format!("groups {}", self.groups));
        self.sliding
            .settings()
            .chain(groups)
            .chain(self.output_padding.unless("output padding", 0))
            .collect()
    }
}

impl Default for ConvOptions {
    fn default() -> ConvOptions {
        ConvOptions::new()
    }
}

/// The settings of a max or average pool. They mean what PyTorch's do, and are checked when used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Pooling {
    pub(crate) size: PerAxis,
    pub(crate) sliding: Sliding,
    pub(crate) rounds_up: bool,
    pub(crate) counts_padding: bool,
}

impl Pooling {
    /// A window of this size, which is its stride too.
    pub fn new(size: impl Into<PerAxis>) -> Pooling {
        let size = size.into();
        Pooling { size, sliding: Sliding::by(size), rounds_up: false, counts_padding: true }
    }

    sliding_methods!();

    /// Whether the result's sizes are rounded up, so that the last window may hang over the end. No window starts
    /// after the input. This is PyTorch's `ceil_mode`, and the default is `false`.
    pub fn round_up(self, rounds_up: bool) -> Self {
        Pooling { rounds_up, ..self }
    }

    /// Whether an average counts the padding as zeros. This is PyTorch's `count_include_pad`, and the default is `true`.
    pub fn count_padding(self, counts_padding: bool) -> Self {
        Pooling { counts_padding, ..self }
    }
}

/// How [`resize`](crate::resize) finds a value between the input's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The element at `floor(index * input / output)`, as in PyTorch's `nearest`.
    Nearest,
    /// Linear along each axis, with elements taken to be at the centres of equal cells.
    Linear,
    /// Linear, with the first and the last elements of both sizes at the same places: PyTorch's `align_corners`.
    LinearAligned,
}
