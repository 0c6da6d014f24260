//! What an op is given when it is planned, and when it runs.

use tensor_blas::raw::{Packing, Varying};
use tensor_core::backend::{RawView, Work};
use tensor_core::{DType, Device, Element, Result, UninitView, View};

use super::dim::{Dim, Sizes};
use super::geometry::Located;

/// A node's operands and destinations at their largest sizes, with no memory behind them.
#[derive(Debug)]
pub struct Operands<'a> {
    /// The operands.
    pub inputs: &'a [RawView<'a>],
    /// The destinations, on the device that will run the node.
    pub outputs: &'a [RawView<'a>],
    /// The arrangement of the input that is packed weights, if there is one.
    pub(crate) packing: Option<Packing>,
    /// What may change from run to run in each input and then in each output. It is empty if nothing may.
    pub(crate) varying: &'a [Varying],
}

/// A node's operands and destinations in one run.
#[derive(Debug)]
pub struct Launch<'a> {
    /// The operands.
    pub inputs: &'a [RawView<'a>],
    /// The destinations, on the device that runs the node.
    pub outputs: &'a [RawView<'a>],
    /// The work memory that the op asked for.
    pub work: Work<'a>,
    /// The arrangement of the input that is packed weights, if there is one.
    pub(crate) packing: Option<Packing>,
    pub(crate) sizes: &'a Sizes,
    #[cfg_attr(not(feature = "train"), expect(dead_code, reason = "only dropout draws"))]
    pub(crate) stream: Stream,
}

/// The seed of a run's random draws, and the first of their streams.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "train"), expect(dead_code, reason = "only dropout draws"))]
pub(crate) struct Stream {
    pub seed: u64,
    pub first: u64,
}

impl Launch<'_> {
    /// The value in this run of one of the op's [sizes](crate::op::Operation::sizes).
    pub fn size(&self, size: &Dim) -> i64 {
        self.sizes.of(size)
    }
}

/// The elements at `place` in the memory that starts at `base`.
#[inline]
pub(crate) fn raw_view<'a>(
    base: *mut u8,
    dtype: DType,
    place: &'a Located,
    device: &'a Device,
) -> RawView<'a> {
    let first = base.wrapping_offset(place.offset * dtype.size() as isize);
    RawView::new(first, dtype, &place.layout, device)
}

/// A view of the elements that `raw` describes.
///
/// # Safety
/// The elements are written `T`s, which nothing changes for `'a`.
pub(crate) unsafe fn readable<'a, T: Element>(raw: RawView<'a>) -> Result<View<'a, T>> {
    // SAFETY: the layout is that of written `T`s on this device, which stay unchanged for `'a`.
    unsafe { View::from_raw_parts(raw.device(), raw.ptr().cast(), raw.shape(), raw.strides()) }
}

/// A destination of the elements that `raw` describes.
///
/// # Safety
/// The elements are distinct `T`s, which nothing else uses for `'a`.
pub(crate) unsafe fn writable<'a, T: Element>(raw: RawView<'a>) -> UninitView<'a, T> {
    // SAFETY: the layout is that of distinct `T`s on this device, which are exclusive for `'a`.
    unsafe { UninitView::new(raw.ptr().cast(), *raw.layout(), raw.device()) }
}
