//! What a file declares of its inputs and outputs.

use std::fmt;

use tensor_core::{DType, Result, bail};

use crate::file::{proto, types};

/// An input or an output of a model. It prints as `x: f32 [batch, 3]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: String,
    /// The number of its element type, if it is a tensor.
    element: Option<i32>,
    pub(crate) shape: Option<Vec<AxisSize>>,
}

/// The size of one axis of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AxisSize {
    /// The same in every run.
    Fixed(usize),
    /// A size that each run chooses. An axis that the file does not name is called `x.0` if it is the first of `x`.
    Named(String),
}

impl Port {
    pub(crate) fn new(info: &proto::ValueInfo) -> Port {
        let tensor = info.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
        let size = |(place, axis): (usize, &proto::Axis)| match (
            axis.size.map(usize::try_from),
            &*axis.name,
        ) {
            (Some(Ok(size)), _) => AxisSize::Fixed(size),
            (_, "" | "?") => AxisSize::unnamed(&info.name, place),
            (_, name) => AxisSize::Named(name.into()),
        };
        let shape = tensor.and_then(|tensor| tensor.shape.as_ref());
        Port {
            name: info.name.clone(),
            element: tensor.map(|tensor| tensor.element),
            shape: shape.map(|shape| shape.axes.iter().enumerate().map(size).collect()),
        }
    }

    /// The name of its placeholder, or of its output.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its element type.
    ///
    /// # Errors
    /// Fails if it is no tensor, or if tensors cannot hold that type.
    pub fn dtype(&self) -> Result<DType> {
        match self.element {
            Some(element) => types::dtype(element),
            None => bail!(
                Unsupported,
                "sequences, maps, optionals and sparse tensors are not supported"
            ),
        }
    }

    /// The size of each axis, unless the file does not say how many there are.
    pub fn shape(&self) -> Option<&[AxisSize]> {
        self.shape.as_deref()
    }
}

impl AxisSize {
    pub(crate) fn unnamed(port: &str, place: usize) -> AxisSize {
        AxisSize::Named(format!("{port}.{place}"))
    }
}

impl fmt::Display for AxisSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AxisSize::Fixed(size) => size.fmt(f),
            AxisSize::Named(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(element) = self.element else { return write!(f, "{}: not a tensor", self.name) };
        let dtype =
            self.dtype().map_or_else(|_| types::name(element.into()), |dtype| dtype.to_string());
        let sizes = self
            .shape()
            .map(|shape| Vec::from_iter(shape.iter().map(AxisSize::to_string)).join(", "));
        write!(f, "{}: {dtype} [{}]", self.name, sizes.as_deref().unwrap_or(".."))
    }
}
