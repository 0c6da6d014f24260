//! The types of values, and how a shape rule sees them.

use std::fmt;

use tensor_core::backend::Layout;
use tensor_core::op::Typed;
use tensor_core::{AnyTensor, DType, Result, bail};

use super::dim::{Dim, IntoShape};
use super::geometry::Geometry;

/// An element type and a shape.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<Dim>,
}

impl Type {
    /// Elements of `dtype` in this shape.
    pub fn new(dtype: DType, shape: impl IntoShape) -> Type {
        Type { dtype, shape: shape.into_shape() }
    }

    pub(crate) fn of(tensor: &AnyTensor) -> Type {
        Type::new(tensor.dtype(), tensor.shape())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[Dim] {
        &self.shape
    }

    pub(crate) fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|size| size.fixed()).collect()
    }

    /// The packed layout with each size at its bound.
    pub(crate) fn largest(&self) -> Result<Layout> {
        for size in &self.shape {
            size.check(format_args!("a size in {:?}", self.shape))?;
        }
        if let Some(size) = self.shape.iter().find(|size| size.range().1 < 0) {
            bail!(Shape, "the size {size} in {:?} is negative", self.shape);
        }
        Layout::contiguous(&Vec::from_iter(self.shape.iter().map(|size| size.bound())))
    }

    /// The most bytes that it takes. Fails if it has too many axes, or that overflows.
    pub(crate) fn bytes(&self) -> Result<usize> {
        self.largest()?.bytes(self.dtype)
    }

    /// Fails unless a node can have this type: as `bytes` does, or for strides that cannot be expressed.
    pub(crate) fn check(&self) -> Result<()> {
        self.bytes()?;
        self.fixed_shape().map_or_else(|| Geometry::packed(&self.shape).check(), |_| Ok(()))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Typed for &Type {
    type Size = Dim;

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[Dim] {
        &self.shape
    }
}

pub(crate) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::Bf16)
}
