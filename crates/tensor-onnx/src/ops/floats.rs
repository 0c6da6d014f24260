//! Formulas of several ops, computed in a type that is wide enough to round only once.

use tensor_core::{DType, Result, bail};
use tensor_graph::{Traced, Value};

use crate::node::Node;

impl<'a, 'm> Node<'a, 'm> {
    /// `x` as f32 if it has a half type. Fails unless it holds floats.
    pub(super) fn widened(&self, x: Value) -> Result<Traced<'a, 'm>> {
        match self.f.dtype(x)? {
            DType::F64 => Ok(self.f.trace(x)),
            dtype if dtype.is_float() => self.f.trace(x).cast(DType::F32),
            dtype => bail!(Unsupported, "only floats are supported, and it was given {dtype}"),
        }
    }

    /// `y` in the type of the first input.
    pub(super) fn narrowed(&self, y: impl Into<Value>) -> Result<Value> {
        self.f.cast(y.into(), self.f.dtype(self.input(0)?)?)
    }

    /// A formula of the first input.
    pub(super) fn formula(
        &self,
        of: impl FnOnce(Traced<'a, 'm>) -> Result<Traced<'a, 'm>>,
    ) -> Result<Value> {
        self.narrowed(of(self.widened(self.input(0)?)?)?)
    }

    /// The same in f64, for a formula that loses digits or range on the way.
    pub(super) fn exact_formula(
        &self,
        of: impl FnOnce(Traced<'a, 'm>) -> Result<Traced<'a, 'm>>,
    ) -> Result<Value> {
        self.formula(|x| of(x.cast(DType::F64)?))
    }
}
