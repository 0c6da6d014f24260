//! The kernels that a device supplies. [`tensor_core::Cpu`] implements them, and another backend
//! hands over its own with [`Kernels::insert`](tensor_core::backend::Kernels::insert).

use tensor_core::backend::{RawView, Work};
use tensor_core::{DType, Device, MAX_RANK, Result};

use crate::Activation;

/// The most batch axes that a product has.
pub const BATCH_RANK: usize = MAX_RANK - 2;

/// A batch of matrices in a device's memory. Strides count elements, and any may be zero or negative.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operand {
    /// The first element of the first matrix.
    pub ptr: *mut u8,
    /// The element type.
    pub dtype: DType,
    /// The steps to the next row and to the next column.
    pub strides: [isize; 2],
    /// The step along each axis of [`Problem::batch`].
    pub batch_strides: [isize; BATCH_RANK],
}

/// `c = activation(scale * a b + bias) + residual`, checked, and broadcast to one batch shape.
///
/// `a` is a float type, which `c`, `bias` and `residual` share. So does `b`, unless `a` is f32 and
/// `b` is f16 or bf16. Only `k` can be zero.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Problem<'a> {
    /// The device that runs it, which has the [`PlanCache`](crate::PlanCache).
    pub device: &'a Device,
    /// `[m, k, n]`: `a` is m x k, `b` is k x n, and the rest are m x n.
    pub sizes: [usize; 3],
    /// The batch shape, with leading ones.
    pub batch: [usize; BATCH_RANK],
    /// The left operand.
    pub a: Operand,
    /// The right operand.
    pub b: Operand,
    /// If `b` is packed weights, what [`BlasKernels::pack`] returned. Its strides then mean nothing.
    pub packing: Option<usize>,
    /// The destination.
    pub c: Operand,
    /// The factor of the product.
    pub scale: f64,
    /// What is added before the activation.
    pub bias: Option<Operand>,
    /// The function of each element.
    pub activation: Option<Activation>,
    /// What is added after the activation.
    pub residual: Option<Operand>,
    /// Whether the result is added to `c`. If not, `c` may be unwritten.
    pub accumulate: bool,
    /// Whether f32 operands may be rounded to TF32.
    pub tf32: bool,
}

/// How the problems that one block of scratch must serve may differ from the largest of them. The
/// default allows no difference.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Variation {
    /// Which of `[m, k, n]` may be smaller, down to zero.
    pub sizes: [bool; 3],
    /// Which axes of [`Problem::batch`] may be shorter.
    pub batch: [bool; BATCH_RANK],
    /// The strides of the left operand.
    pub a: StrideVariation,
    /// The strides of the right operand. Unless `k` is zero, a batch stride is zero in every problem
    /// or in none.
    pub b: StrideVariation,
    /// The strides of the destination.
    pub c: StrideVariation,
    /// The strides of the bias.
    pub bias: StrideVariation,
    /// The strides of the residual.
    pub residual: StrideVariation,
}

/// Which strides of an [`Operand`] may differ from those in the largest problem.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StrideVariation {
    /// Whether the step to the next row, and the step to the next column, may differ.
    pub matrix: [bool; 2],
    /// Whether the batch strides may differ.
    pub batch: bool,
    /// Whether the operand is row-major with no gaps in every problem, before it is broadcast. Its
    /// strides then follow from the sizes. Otherwise a stride that differs may have any value.
    pub contiguous: bool,
}

impl StrideVariation {
    pub(crate) const ANY: StrideVariation =
        StrideVariation { matrix: [true; 2], batch: true, contiguous: false };
}

/// A copy of the columns of packed weights that indices name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PackedGather<'a> {
    /// The packed form of a matrix with the type of `out`.
    pub weights: *const u8,
    /// The matrix's `[k, n]`.
    pub shape: [usize; 2],
    /// Indices of u32, i32 or i64, all in bounds. A negative one counts from the end.
    pub indices: RawView<'a>,
    /// The result, which is not empty. Its shape is that of the indices, and then `k`.
    pub out: RawView<'a>,
}

/// Runs a kernel's call as the write of a destination.
pub(crate) type Write<'a> = dyn FnMut(&dyn Fn() -> Result<()>) -> Result<()> + 'a;

/// The kernels of `tensor-blas`.
///
/// # Safety
/// A kernel that returns `Ok` has written every element of its destination. It writes nothing but
/// that and its scratch, and reads neither before writing it, unless it is told to accumulate.
pub unsafe trait BlasKernels: Send + Sync {
    /// The scratch that [`matmul`](Self::matmul) needs for exactly this problem, whatever its
    /// addresses.
    ///
    /// # Errors
    /// Fails if the backend cannot compute the problem, which is then refused before its
    /// destination is touched.
    fn scratch_bytes(&self, problem: &Problem<'_>) -> Result<usize>;

    /// Scratch that is enough for `largest` and for every problem that `variation` allows beside
    /// it. If `largest` accumulates, the bound also covers problems that do not. The backend does
    /// now whatever would otherwise allocate in the first run.
    ///
    /// # Errors
    /// Fails if it cannot compute the problem.
    fn scratch_bound(&self, largest: &Problem<'_>, variation: &Variation) -> Result<usize>;

    /// Computes the product. Half types are summed in f32 and rounded once.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// The operands are written, in this device's memory. `c` overlaps neither itself nor anything
    /// else. `scratch` is exclusive, aligned to 64, and as big as `scratch_bytes` said.
    unsafe fn matmul(&self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()>;

    /// Takes scratch from `work`, and only then hands `write` the call that computes the product.
    /// Fails if the scratch cannot be had, or as `write` does.
    ///
    /// # Safety
    /// As for [`matmul`](Self::matmul).
    #[doc(hidden)]
    unsafe fn matmul_in(
        &self,
        problem: &Problem<'_>,
        mut work: Work<'_>,
        write: &mut Write<'_>,
    ) -> Result<()> {
        let scratch = work.take(self.scratch_bytes(problem)?)?;
        // SAFETY: this method asks of the operands what `matmul` does. The lease is exclusive, is
        // aligned to 64, and has the bytes that `scratch_bytes` gave.
        write(&|| unsafe { self.matmul(problem, scratch.ptr()) })
    }

    /// The size of a `[k, n]` matrix once packed, or `None` if that overflows.
    fn packed_bytes(&self, dtype: DType, shape: [usize; 2]) -> Option<usize>;

    /// Writes every byte of the packed form, and returns a number that describes its arrangement.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `from` is a written float matrix in this device's memory. `to` is exclusive, aligned to 64,
    /// and as big as `packed_bytes` said.
    unsafe fn pack(&self, from: RawView<'_>, to: *mut u8) -> Result<usize>;

    /// Undoes [`pack`](Self::pack), which returned `packing`.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `from` is the packed form of a matrix with the type and shape of `to`, which is exclusive and
    /// not empty. Both are in this device's memory.
    unsafe fn unpack(&self, from: *const u8, packing: usize, to: RawView<'_>) -> Result<()>;

    /// Copies columns of weights for which [`pack`](Self::pack) returned `packing`.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// The arguments are as their fields say, in this device's memory. `out` is exclusive.
    unsafe fn gather(&self, args: &PackedGather<'_>, packing: usize) -> Result<()>;

    /// Does now whatever would otherwise allocate in the first [`gather`](Self::gather).
    #[doc(hidden)]
    fn prepare_gather(&self) -> Result<()> {
        Ok(())
    }

    /// Writes the sum of the products, as accurately for a long vector as for a short one.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `a` and `b` are written vectors of one length, which may be zero, and `out` is exclusive and has
    /// no axes. All have one float type, and are in this device's memory.
    unsafe fn dot(&self, a: RawView<'_>, b: RawView<'_>, out: RawView<'_>) -> Result<()>;

    /// Adds `scale * x` to `y`.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// Both are written, in this device's memory, with one float type and one shape, which is not
    /// empty. `y` overlaps neither itself nor `x`, and is exclusive.
    unsafe fn axpy(&self, scale: f64, x: RawView<'_>, y: RawView<'_>) -> Result<()>;
}
