//! Constants, in the forms that they can have.

use std::fmt;
use std::ops::Range;

use tensor_blas::PackedWeights;
use tensor_blas::raw::Packing;
use tensor_core::__private::Scalar;
use tensor_core::backend::RawView;
use tensor_core::{
    AnyTensor, Device, Element, Encoding, LazyTensor, Result, Tensor, bail, with_element,
};

use super::geometry::Located;
use super::ty::Type;

/// What a constant is made from: a [`Tensor`], an [`AnyTensor`], [`PackedWeights`], which may be quantised, or a
/// [`LazyTensor`], which stays in its file until a program is compiled.
#[derive(Debug)]
pub struct ConstantData(pub(crate) Data);

#[derive(Debug)]
pub(crate) enum Data {
    Plain(AnyTensor),
    Packed(PackedWeights),
    Lazy(LazyTensor),
}

impl<T: Element> From<Tensor<T>> for ConstantData {
    fn from(tensor: Tensor<T>) -> Self {
        ConstantData(Data::Plain(tensor.into()))
    }
}

impl From<AnyTensor> for ConstantData {
    fn from(tensor: AnyTensor) -> Self {
        ConstantData(Data::Plain(tensor))
    }
}

impl From<PackedWeights> for ConstantData {
    fn from(weights: PackedWeights) -> Self {
        ConstantData(Data::Packed(weights))
    }
}

impl From<LazyTensor> for ConstantData {
    fn from(tensor: LazyTensor) -> Self {
        ConstantData(Data::Lazy(tensor))
    }
}

impl Data {
    /// Fails for a file's tensor that is quantised in a way that no program could read.
    pub fn ty(&self) -> Result<Type> {
        Ok(match self {
            Data::Plain(tensor) => Type::of(tensor),
            Data::Packed(weights) => Type::new(weights.dtype(), weights.shape()),
            Data::Lazy(tensor) => {
                if is_quantised(tensor) {
                    quantised::check(tensor)?;
                }
                Type::new(tensor.dtype(), tensor.shape())
            }
        })
    }
}

pub(super) fn is_quantised(tensor: &LazyTensor) -> bool {
    !matches!(tensor.encoding(), Encoding::Elements(_))
}

/// Some rows of a file's tensor that is taken as a matrix of this width, as plain elements on the host.
#[cfg(feature = "train")]
pub(crate) fn read_rows(
    tensor: &LazyTensor,
    width: usize,
    rows: Range<usize>,
) -> Result<AnyTensor> {
    match tensor.with_width(width).and_then(|matrix| matrix.rows(rows.clone())) {
        Some(part) if is_quantised(tensor) => quantised::load(&part, &Device::cpu())?.unpack(true),
        Some(part) => part.load(&Device::cpu()),
        None => bail!(Shape, "{tensor}: {tensor:?} has no rows {rows:?} of {width}"),
    }
}

/// Reading a file's quantised matrix, which needs a feature.
#[cfg(feature = "quant")]
pub(super) mod quantised {
    pub use tensor_quant::load;

    pub fn check(matrix: &super::LazyTensor) -> super::Result<()> {
        tensor_quant::Format::of(matrix).map(drop)
    }
}

/// Reading a file's quantised matrix, which needs a feature.
#[cfg(not(feature = "quant"))]
pub(super) mod quantised {
    use super::{Device, LazyTensor, PackedWeights, Result};

    pub fn load(matrix: &LazyTensor, _: &Device) -> Result<PackedWeights> {
        tensor_core::bail!(
            Unsupported,
            "{matrix}: it is {matrix:?}, which needs tensor-graph's feature `quant`"
        )
    }

    pub fn check(matrix: &LazyTensor) -> Result<()> {
        load(matrix, &Device::cpu()).map(drop)
    }
}

/// Immutable elements, in one form and one place.
pub(crate) struct Constant {
    /// The same for the same elements in the same form, in whatever memory.
    pub(super) key: u128,
    pub(super) data: Data,
}

impl Constant {
    pub fn key(&self) -> u128 {
        self.key
    }

    #[cfg(feature = "train")]
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// Where its elements are. No constant of a program is still in its file.
    #[inline]
    pub fn raw(&self) -> RawView<'_> {
        match &self.data {
            Data::Plain(tensor) => tensor.as_raw(),
            Data::Packed(weights) => weights.as_raw().0,
            Data::Lazy(tensor) => unreachable!("{tensor} has not been read"),
        }
    }

    /// The arrangement of its elements, if it is packed weights.
    #[inline]
    pub fn packing(&self) -> Option<Packing> {
        if let Data::Packed(weights) = &self.data { weights.as_raw().1 } else { None }
    }

    /// The device that holds it, unless it is in a file.
    pub fn device(&self) -> Option<&Device> {
        (!matches!(self.data, Data::Lazy(_))).then(|| self.raw().device())
    }

    /// The number of its elements.
    pub fn len(&self) -> usize {
        match &self.data {
            Data::Lazy(tensor) => tensor.shape().iter().product(),
            _ => self.raw().layout().len(),
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.data {
            Data::Plain(tensor) => self.len() * tensor.dtype().size(),
            Data::Packed(weights) => weights.bytes(),
            Data::Lazy(tensor) => tensor.bytes(),
        }
    }

    /// Whether the host can read its plain elements with no transfer.
    pub fn is_on_host(&self) -> bool {
        !self.is_encoded() && self.device().is_none_or(|device| device.as_cpu().is_some())
    }

    /// Its elements in row-major order. Fails if it is encoded or cannot be read.
    pub fn scalars(&self) -> Result<Vec<Scalar>> {
        match &self.data {
            Data::Plain(tensor) => scalars(tensor),
            Data::Lazy(tensor) => scalars(&tensor.load(&Device::cpu())?),
            Data::Packed(_) => bail!(Unsupported, "packed weights have no plain elements"),
        }
    }

    /// Whether it is plain floats that are all within `limit` of zero, and can be read.
    #[cfg(feature = "conv")]
    pub fn is_within(&self, limit: f64) -> bool {
        self.scalars().is_ok_and(|all| all.into_iter().all(|x| f64::from_scalar(x).abs() <= limit))
    }

    /// Whether its plain elements would have to be worked out, because it is packed or quantised.
    pub fn is_encoded(&self) -> bool {
        match &self.data {
            Data::Plain(_) => false,
            Data::Packed(_) => true,
            Data::Lazy(tensor) => is_quantised(tensor),
        }
    }

    /// Whether it is encoded, and this matrix within it can be packed weights in the same encoding.
    pub fn is_encoded_as(&self, matrix: &Located) -> bool {
        match &self.data {
            Data::Plain(_) => false,
            Data::Packed(weights) => {
                rows_in(weights.shape(), matrix, false) == Some(0..weights.shape()[0])
            }
            Data::Lazy(tensor) => {
                is_quantised(tensor) && rows_in(tensor.shape(), matrix, true).is_some()
            }
        }
    }
}

/// The elements of a tensor in row-major order.
pub(crate) fn scalars(tensor: &AnyTensor) -> Result<Vec<Scalar>> {
    with_element!(tensor.dtype(), T => Ok(tensor.view::<T>()?.to_vec()?.into_iter().map(T::to_scalar).collect()))
}

/// The rows of a row-major matrix of this shape that `matrix` is, or that it is the transpose of.
pub(super) fn rows_in(shape: &[usize], matrix: &Located, transposed: bool) -> Option<Range<usize>> {
    let (&[_, width @ (1..)], Located { layout, offset }) = (shape, matrix) else { return None };
    let layout = layout.permute(if transposed { &[1, 0] } else { &[0, 1] }).ok()?;
    let (first, is_whole) =
        (*offset as usize / width, layout.shape()[1] == width && layout.is_contiguous());
    (is_whole && first * width == *offset as usize).then(|| first..first + layout.shape()[0])
}

impl PartialEq for Constant {
    fn eq(&self, other: &Constant) -> bool {
        self.key == other.key
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.key)
    }
}
