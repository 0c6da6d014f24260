//! Taking rows from weights that have been packed for products.

use tensor_blas::PackedWeights;
use tensor_blas::raw::{Columns, Packing};
use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Typed, operands};
use tensor_core::{AsView, Float, IndexElement, Result, Tensor, bail};

use super::gather::Gather;
use crate::backend::{FIND_BYTES, OpKernels};

/// The rows at `indices` of the `[n, k]` matrix whose transpose was packed as `weights`, which may be quantised.
/// It is [`gather`](crate::gather) along axis 0 of that matrix, so an embedding that is also a model's last layer
/// is held once.
///
/// ```
/// use tensor_blas::PackedWeights;
/// use tensor_core::{Tensor, View};
///
/// let table = View::from_slice([3, 2], &[0.0f32, 1.0, 10.0, 11.0, 20.0, 21.0])?;
/// let packed = PackedWeights::new(table.t())?;
/// let rows: Tensor<f32> = tensor_ops::gather_packed(&packed, View::from_slice([2], &[-1, 0])?)?;
/// assert_eq!(rows.as_slice()?, [20.0, 21.0, 0.0, 1.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails unless `T` is the weights' element type, or if an index is out of bounds.
pub fn gather_packed<T: Float>(
    weights: &PackedWeights,
    indices: impl AsView<Elem: IndexElement>,
) -> Result<Tensor<T>> {
    let (raw, packing) = weights.as_raw();
    // SAFETY: the weights are written and borrowed, and the op is told their own packing.
    let (op, weights) = unsafe { (GatherPacked::new(packing), Input::from_raw(raw)) };
    Eager::new(&op, &[weights, Input::of(&indices)]).allocate()
}

/// The op behind [`gather_packed`]. Its first operand is the packed `[k, n]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GatherPacked(Option<Packing>);

impl GatherPacked {
    /// With no packing, the op has only its shape rule, and fails to run.
    ///
    /// # Safety
    /// The op is run only on weights with this packing.
    pub unsafe fn new(packing: Option<Packing>) -> GatherPacked {
        GatherPacked(packing)
    }

    fn columns<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Columns<'a>> {
        let ([weights, indices], [out]) = (operands(inputs)?, operands(outputs)?);
        let Some(packing) = self.0 else {
            bail!(InvalidArgument, "gather: the weights are not packed")
        };
        Ok(Columns { weights, packing, indices, out })
    }
}

// SAFETY: every index is checked, and the kernel of the weights' packing writes the whole of its output.
unsafe impl Op for GatherPacked {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "gather"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["the weights", "the index tensor"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [weights, indices] = operands(inputs)?;
        Gather::along(0).check_type(indices.dtype())?;
        results.push(weights.dtype(), &[indices.shape(), &[weights.size(0)?]])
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
        let [weights, indices] = operands(inputs)?;
        // SAFETY: the indices are written and within reach, and the rule has found them to be integers.
        unsafe {
            Gather::along(0).check_indices(
                kernels,
                &[weights.size(1)?, weights.size(0)?],
                indices,
                work,
            )
        }
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        kernels.prepare_find()?;
        self.columns(inputs, outputs)?.prepare().map(|()| FIND_BYTES)
    }

    fn queueing(&self) -> Queueing {
        Queueing::CheckAndLaunch
    }

    unsafe fn launch(
        &self,
        _: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        _: Work<'_>,
    ) -> Result<()> {
        // SAFETY: the weights have this packing. `check_elements` has found every index to be in bounds, or has
        // queued the search on a device whose kernel takes any index.
        unsafe { self.columns(inputs, outputs)?.run() }
    }
}
