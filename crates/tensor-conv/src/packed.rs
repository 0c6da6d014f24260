//! Filters that are rearranged once, for many convolutions.

use std::fmt;

use tensor_blas::PackedWeights;
use tensor_blas::raw::Packing;
use tensor_core::backend::RawView;
use tensor_core::op::Shape;
use tensor_core::{AsView, DType, Device, Float, Result, View, bail};

use crate::ops::conv::{FilterMatrix, Form, Layer};
use crate::options::ConvOptions;

/// Filters, rearranged for the device's kernels, for convolutions of any stride, padding and size of image.
///
/// It is a copy, in the filters' own element type, which the device counts; the original can be dropped. Threads share
/// it by reference. `clone` is a deep copy, and panics where [`PackedFilters::try_clone`] fails.
#[derive(Clone)]
pub struct PackedFilters {
    matrix: PackedWeights,
    shape: Shape<usize>,
    /// The groups of a transposed convolution.
    transposed: Option<usize>,
}

impl PackedFilters {
    /// Packs `[outputs, inputs / groups, ..]` of any strides, on their device.
    ///
    /// # Errors
    /// Fails unless they have one to three spatial axes, or if memory runs out.
    pub fn new(filters: impl AsView<Elem: Float>) -> Result<PackedFilters> {
        PackedFilters::pack(&filters, None)
    }

    /// Packs the `[inputs, outputs / groups, ..]` of a transposed convolution.
    ///
    /// # Errors
    /// Fails as [`PackedFilters::new`] does, or unless the inputs divide into these groups.
    pub fn transposed(filters: impl AsView<Elem: Float>, groups: usize) -> Result<PackedFilters> {
        PackedFilters::pack(&filters, Some(groups))
    }

    fn pack<F: AsView<Elem: Float>>(
        filters: &F,
        transposed: Option<usize>,
    ) -> Result<PackedFilters> {
        let (raw, options) = (filters.as_raw(), ConvOptions::new().groups(transposed.unwrap_or(1)));
        Layer::new(options, transposed.is_some(), raw.shape())
            .map_err(|error| error.within("pack"))?;
        let FilterMatrix { split, order, shape } = FilterMatrix::of(raw.shape(), transposed);
        let layout = raw.layout().reshape(&split)?.permute(&order)?;
        // SAFETY: the layout has the elements of `filters` in another order.
        let turned = unsafe {
            View::<F::Elem>::from_raw_parts(
                raw.device(),
                raw.ptr().cast(),
                layout.shape(),
                layout.strides(),
            )
        }?;
        let matrix = PackedWeights::new(turned.to_tensor()?.view().reshape(shape)?)?;
        Ok(PackedFilters { matrix, shape: Shape::join(&[raw.shape()])?, transposed })
    }

    /// The shape of the filters that were packed.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.matrix.dtype()
    }

    /// The bytes that it takes: those of the filters, with the output channels rounded up to a whole panel.
    pub fn bytes(&self) -> usize {
        self.matrix.bytes()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.matrix.device()
    }

    /// The same filters, packed for another device.
    ///
    /// # Errors
    /// Fails if either device is out of memory.
    pub fn to_device(&self, device: &Device) -> Result<PackedFilters> {
        Ok(PackedFilters { matrix: self.matrix.to_device(device)?, ..*self })
    }

    /// A deep copy.
    ///
    /// # Errors
    /// Fails if the device is out of memory.
    pub fn try_clone(&self) -> Result<PackedFilters> {
        Ok(PackedFilters { matrix: self.matrix.try_clone()?, ..*self })
    }
}

impl fmt::Debug for PackedFilters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "packed {} {:?} on {}", self.dtype(), self.shape(), self.device())
    }
}

/// The filters of a convolution: a tensor, a view, or `&PackedFilters`.
pub trait Filters: sealed::Sealed {}

impl<A: AsView> Filters for A {}
impl Filters for &PackedFilters {}

pub(crate) mod sealed {
    use super::{AsView, ConvOptions, Form, Layer, PackedFilters, Packing, RawView, Result, bail};

    pub trait Sealed {
        /// The layer that has these filters, and how its op takes them.
        fn layer(
            &self,
            options: ConvOptions,
            transposed: bool,
        ) -> Result<(Layer, RawView<'_>, Form)>;
    }

    impl<A: AsView> Sealed for A {
        fn layer(
            &self,
            options: ConvOptions,
            transposed: bool,
        ) -> Result<(Layer, RawView<'_>, Form)> {
            Ok((
                Layer::new(options, transposed, self.as_raw().shape())?,
                self.as_raw(),
                Form::Natural,
            ))
        }
    }

    impl Sealed for &PackedFilters {
        fn layer(
            &self,
            options: ConvOptions,
            transposed: bool,
        ) -> Result<(Layer, RawView<'_>, Form)> {
            let wanted = transposed.then_some(options.groups);
            if self.transposed != wanted {
                let [packed, wanted] = [self.transposed, wanted].map(|groups| match groups {
                    Some(groups) => format!("a transposed convolution in {groups} groups"),
                    None => "a plain convolution".into(),
                });
                bail!(
                    InvalidArgument,
                    "the filters were packed for {packed}, and this is {wanted}"
                );
            }
            let (matrix, Some(Packing::Device(packing))) = self.matrix.as_raw() else {
                unreachable!("a device has packed the matrix")
            };
            Ok((Layer::new(options, transposed, self.shape())?, matrix, Form::Packed(packing)))
        }
    }
}
