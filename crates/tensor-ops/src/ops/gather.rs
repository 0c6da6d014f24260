//! Taking slices or elements by index.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Shape, Size, Typed, operands};
use tensor_core::{AsView, Axis, DType, Destination, IndexElement, Result, Tensor, bail};

use crate::backend::{FIND_BYTES, Fault, GatherArgs, Kernel, OpKernels};

/// The slices of `x` at `indices` along `axis`, as NumPy's `take`: the shape of `indices` replaces
/// that axis, and a negative index counts from the end.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([3, 2], &[0, 1, 10, 11, 20, 21])?;
/// let rows = tensor_ops::gather(x, 0, View::from_slice([2], &[-1, 0])?)?;
/// assert_eq!(rows.as_slice()?, [20, 21, 0, 1]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there is no such axis, or if an index is out of bounds.
pub fn gather<X: AsView>(
    x: X,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
) -> Result<Tensor<X::Elem>> {
    let axis = x.as_raw().layout().axis("gather", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices)];
    Eager::new(&Gather::along(axis), &inputs).allocate()
}

/// [`gather`] into `to`, which a bad index leaves as it was.
///
/// # Errors
/// Fails as [`gather`] does, or if `to` has another shape than the result.
pub fn gather_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    to: D,
) -> Result<D::Output> {
    let axis = x.as_raw().layout().axis("gather", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices)];
    Eager::new(&Gather::along(axis), &inputs).write(to)
}

/// The elements of `x` that `indices` name along `axis`, with an index for each element of the result. It is
/// NumPy's `take_along_axis` and PyTorch's `gather`. The indices have the rank of `x`, and along each other axis
/// either its size or 1. A negative index counts from the end.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([2, 3], &[0, 1, 2, 10, 11, 12])?;
/// let chosen = tensor_ops::gather_elements(x, 1, View::from_slice([2, 1], &[2, 0])?)?;
/// assert_eq!(chosen.as_slice()?, [2, 10]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there is no such axis, if the shapes do not fit, or if an index is out of bounds.
pub fn gather_elements<X: AsView>(
    x: X,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
) -> Result<Tensor<X::Elem>> {
    let axis = x.as_raw().layout().axis("gather_elements", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices)];
    Eager::new(&Gather::elements(axis), &inputs).allocate()
}

/// [`gather_elements`] into `to`, which a bad index leaves as it was.
///
/// # Errors
/// Fails as [`gather_elements`] does, or if `to` has another shape than the result.
pub fn gather_elements_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    to: D,
) -> Result<D::Output> {
    let axis = x.as_raw().layout().axis("gather_elements", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices)];
    Eager::new(&Gather::elements(axis), &inputs).write(to)
}

/// The op behind [`gather`] and [`gather_elements`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gather {
    /// The axis that the indices count along.
    pub axis: usize,
    /// Whether each index names one element, and not a whole slice.
    pub per_element: bool,
    /// What the indices are.
    pub indexing: Indexing,
}

/// What a gather's indices are, which its errors say. Only plain ones may be negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Indexing {
    /// Places along an axis.
    Plain,
    /// The labels of a loss.
    Labels,
    /// The slots of a cache.
    Slots,
    /// Positions within a slot of a cache.
    Positions,
}

impl Indexing {
    /// The word for several of them.
    fn plural(self) -> &'static str {
        match self {
            Indexing::Plain => "indices",
            Indexing::Labels => "labels",
            Indexing::Slots => "slots",
            Indexing::Positions => "positions",
        }
    }
}

impl Gather {
    /// An ordinary gather.
    pub fn along(axis: usize) -> Gather {
        Gather { axis, per_element: false, indexing: Indexing::Plain }
    }

    /// A gather with an index for each element.
    pub fn elements(axis: usize) -> Gather {
        Gather { per_element: true, ..Gather::along(axis) }
    }

    /// A gather from the first axis, by such indices.
    pub fn by(indexing: Indexing) -> Gather {
        Gather { indexing, ..Gather::along(0) }
    }

    /// Checks the type of the indices.
    ///
    /// # Errors
    /// Fails unless indices can have this type.
    pub fn check_type(&self, dtype: DType) -> Result<()> {
        if !matches!(dtype, DType::U32 | DType::I32 | DType::I64) {
            let what = self.indexing.plural();
            bail!(DType, "the {what} are {dtype}, and must be u32, i32 or i64");
        }
        Ok(())
    }

    /// The shape of the result.
    pub(crate) fn shape<T: Typed>(&self, x: T, indices: T) -> Result<Shape<T::Size>> {
        self.check_type(indices.dtype())?;
        x.size(self.axis)?;
        let (axis, x, mut indices) = (self.axis, x.shape(), indices.shape());
        if self.per_element {
            let fits = |i: usize| i == axis || indices[i] == x[i] || indices[i].is(1);
            if indices.len() != x.len() || !(0..x.len()).all(fits) {
                bail!(
                    Shape,
                    "the indices {indices:?} must have the rank of {x:?}, and its size or 1 along each axis but {axis}"
                );
            }
            indices = &indices[axis..=axis];
        }
        Shape::join(&[&x[..axis], indices, &x[axis + 1..]])
    }

    /// Fails unless every index is within the axis of `shape`.
    ///
    /// # Safety
    /// The indices are written integers, which `kernels` can reach.
    pub(crate) unsafe fn check_indices(
        &self,
        kernels: &(dyn OpKernels + 'static),
        shape: &[usize],
        indices: RawView<'_>,
        work: Work<'_>,
    ) -> Result<()> {
        let (Gather { axis, indexing, .. }, end) = (*self, shape[self.axis] as i64);
        let fault =
            Fault::Outside { least: if indexing == Indexing::Plain { -end } else { 0 }, end };
        if !indices.layout().is_empty()
            // SAFETY: the indices are as the search needs them, and there is one.
            && let Some(index) = unsafe { kernels.check(indices, fault, work) }?
        {
            match indexing {
                Indexing::Plain => {
                    bail!(OutOfBounds, "index {index} is not in axis {axis} of {shape:?}")
                }
                Indexing::Labels => {
                    bail!(OutOfBounds, "the label {index} is not one of the {end} classes")
                }
                Indexing::Slots => {
                    bail!(OutOfBounds, "the slot {index} is not one of the cache's {end}")
                }
                Indexing::Positions => {
                    bail!(
                        OutOfBounds,
                        "the position {index} is not one of the {end} that a slot has"
                    )
                }
            }
        }
        Ok(())
    }

    fn kernel<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Kernel<'a>> {
        let ([x, indices], [out]) = (operands(inputs)?, operands(outputs)?);
        let Gather { axis, per_element, .. } = *self;
        Ok(Kernel::Gather(GatherArgs { x, axis, indices, per_element, out }))
    }
}

// SAFETY: every index is checked, and the kernel writes the whole of its output.
unsafe impl Op for Gather {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.per_element { "gather_elements" } else { "gather" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "the index tensor"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x, indices] = operands(inputs)?;
        results.push(x.dtype(), &[&self.shape(x, indices)?])
    }

    fn can_fail<T: Typed>(&self, _: &[T]) -> bool {
        true
    }

    unsafe fn check_elements(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        let [x, indices] = operands(inputs)?;
        // SAFETY: the indices are written and within reach, and the rule has found them to be integers.
        unsafe { self.check_indices(kernels, x.shape(), indices, work) }
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        Ok(kernels.measure(&self.kernel(inputs, outputs)?)?.max(FIND_BYTES))
    }

    fn queueing(&self) -> Queueing {
        Queueing::CheckAndLaunch
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        // SAFETY: `check_elements` has found every index to be in bounds, or has queued the search on a
        // device whose kernel takes any index.
        unsafe { kernels.run(&self.kernel(inputs, outputs)?, work) }
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}
