//! Products and packed weights with their types erased, for the sibling crates.

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{Shape, Typed};
use tensor_core::{Device, Result};

use crate::Activation;
use crate::backend::{PackedGather, Problem, StrideVariation, Variation};
use crate::call::{Call, Options, Shapes, split};
use crate::cpu::{self, Small};
#[cfg(feature = "cuda")]
pub use crate::cuda::load_cublaslt;
use crate::dispatch::{Multiplier, kernels};
pub use crate::format::{PackedFormat, Packing};

/// The workspace of [`Product::run_to_f32`]. It is the same in every call, since the device keeps the plans.
#[cfg(feature = "cuda")]
pub const SUMS_WORKSPACE_BYTES: usize = 1 << 20;

/// The shape of the product of `a` and `b`, whose type is that of `a`.
///
/// # Errors
/// Fails if their types or shapes cannot be multiplied.
pub fn result_shape<T: Typed>(a: T, b: T) -> Result<Shape<T::Size>> {
    Shapes::of(a, b).map(|shapes| shapes.result)
}

/// As [`Matmul`](crate::Matmul). The addends and the destination have the type of `a`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the builder's methods explain the fields")]
pub struct Product<'a> {
    pub a: RawView<'a>,
    pub b: RawView<'a>,
    /// The arrangement of `b`, if it is packed weights.
    pub packing: Option<Packing>,
    pub scale: f64,
    pub bias: Option<RawView<'a>>,
    pub activation: Option<Activation>,
    pub residual: Option<RawView<'a>>,
}

/// What may change in an operand's layout from one run to the next.
#[derive(Clone, Debug)]
pub struct Varying {
    /// For each axis, whether its size may be smaller.
    pub sizes: Vec<bool>,
    /// For each axis, whether its stride may differ. Such a stride is zero only if the operand is empty.
    pub strides: Vec<bool>,
    /// Whether the operand is row-major with no gaps in every run.
    pub contiguous: bool,
}

impl Varying {
    /// `has` says whether the operand has an axis for its rows, and one for its columns.
    fn strides(&self, has: [bool; 2]) -> StrideVariation {
        let (batch, matrix) = split(&self.strides, has, false);
        StrideVariation { matrix, batch: batch.contains(&true), contiguous: self.contiguous }
    }
}

impl<'a> Product<'a> {
    /// The plain product.
    pub fn new(a: RawView<'a>, b: RawView<'a>) -> Self {
        Product { a, b, packing: None, scale: 1.0, bias: None, activation: None, residual: None }
    }

    /// The work memory that is enough for [`Product::run`] on these operands, which have their largest
    /// sizes, and on all others that `varying` allows. That list describes `a`, `b`, the bias and the
    /// residual where the product has them, and `c`; or it is empty, and nothing varies. No address is
    /// looked at.
    pub fn scratch_bound(&self, c: RawView<'_>, varying: &[Varying]) -> Result<usize> {
        let variation = self.variation(varying);
        self.call(|call| {
            with_problem(call, c, |kernels, problem| kernels.scratch_bound(problem, &variation))
        })
    }

    /// The bytes that [`Product::run_packing`] packs `b` into, and the product that it then runs. `layout` is row-major, in
    /// the shape of `b`. Only this crate's CPU kernels pack first, and only a plain matrix that is not empty.
    pub fn packing_first<'b>(
        &self,
        layout: &'b Layout,
        device: &Device,
    ) -> Option<(usize, Product<'b>)>
    where
        'a: 'b,
    {
        let (&[k @ (1..), n @ (1..)], None, true) =
            (layout.shape(), self.packing, cpu::is_native(device))
        else {
            return None;
        };
        let width = cpu::packed::width(device.as_cpu()?, self.b.dtype(), n);
        let bytes =
            cpu::packed::bytes(self.b.dtype(), [k, n], width)?.checked_next_multiple_of(128)?;
        Some((
            bytes,
            Product {
                b: self.b.with_layout(layout),
                packing: Some(Packing::Device(width)),
                ..*self
            },
        ))
    }

    /// As [`Product::run`], with the bits that packed weights would give: it first packs `b` into the work memory.
    ///
    /// # Errors
    /// Fails as that does.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn run_packing(&self, c: RawView<'_>, mut work: Work<'_>) -> Result<()> {
        let (layout, device) = (Layout::contiguous(self.b.shape())?, c.device());
        let Some((bytes, packed @ Product { packing: Some(Packing::Device(width)), .. })) =
            self.packing_first(&layout, device)
        else {
            // SAFETY: `run` asks what this method does.
            return unsafe { self.run(c, work) };
        };
        let room = work.take(bytes)?;
        // SAFETY: the room is aligned and has the bytes of this width, and packing writes them before the product reads them.
        unsafe {
            cpu::packed::pack(
                device.as_cpu().expect("only a CPU packs first"),
                self.b,
                width,
                room.ptr(),
            );
            Product { b: RawView::new(room.ptr(), self.b.dtype(), &layout, device), ..packed }
                .run(c, work)
        }
    }

    pub(crate) fn variation(&self, varying: &[Varying]) -> Variation {
        let [a, b, addends @ .., c] = varying else { return Variation::default() };
        let has = [self.a.shape().len() > 1, self.b.shape().len() > 1];
        let addend = |given: Option<&Varying>| given.map(|x| x.strides(has)).unwrap_or_default();
        let (batch, [m, n]) = split(&c.sizes, has, false);
        Variation {
            sizes: [m, a.sizes.last() == Some(&true), n],
            batch,
            a: a.strides([has[0], true]),
            b: b.strides([true, has[1]]),
            c: c.strides(has),
            bias: addend(self.bias.and(addends.first())),
            residual: addend(self.residual.and(addends.last())),
        }
    }

    /// Checks the product, and computes it on the device of `c`.
    ///
    /// # Safety
    /// The operands are written and stay unchanged. `c` is exclusive, and apart from them.
    pub unsafe fn run(&self, c: RawView<'_>, work: Work<'_>) -> Result<()> {
        // SAFETY: the operands are written and `c` is exclusive, as this method requires. `Small::new`
        // or `with_problem` checks their types, shapes and devices, and the kernel takes its own scratch.
        self.call(|call| unsafe {
            if let Some(small) = Small::new(call, c, c.device()) {
                return small.run(call, c);
            }
            with_problem(call, c, |kernels, problem| {
                kernels.matmul_in(problem, work, &mut |kernel| kernel())
            })
        })
    }

    /// Queues a plain product of halves on cuBLASLt, and leaves its sums unrounded in `c`, which holds f32s. It gives
    /// false, having done nothing, if cuBLASLt cannot take the strides.
    ///
    /// # Safety
    /// As for [`Product::run`], and `k` is not zero. `workspace` is exclusive, on the device and aligned to 256. It has
    /// [`SUMS_WORKSPACE_BYTES`].
    #[cfg(feature = "cuda")]
    pub unsafe fn run_to_f32(&self, c: RawView<'_>, workspace: *mut u8) -> Result<bool> {
        self.call(|call| {
            // SAFETY: `with_problem` checks the shapes and the devices, and the caller vouches for the rest.
            with_problem(call, c, |_, problem| unsafe {
                crate::cuda::sum_in_library(problem, workspace, SUMS_WORKSPACE_BYTES)
            })
        })
    }

    #[inline]
    fn call<R>(&self, then: impl FnOnce(&Call<'_>) -> R) -> R {
        let Product { a, b, packing, scale, bias, activation, residual } = *self;
        let options = Options { scale, bias, activation, residual, ..Options::NONE };
        then(&Call { a, b, packing, options: &options })
    }
}

/// A copy of the columns of packed weights that indices name. Its fields are as in [`PackedGather`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "`PackedGather` explains the fields")]
pub struct Columns<'a> {
    pub weights: RawView<'a>,
    pub packing: Packing,
    pub indices: RawView<'a>,
    pub out: RawView<'a>,
}

impl<'a> Columns<'a> {
    fn args(&self) -> PackedGather<'a> {
        let Columns { weights, indices, out, .. } = *self;
        let shape = [weights.shape()[0], weights.shape()[1]];
        PackedGather { weights: weights.ptr(), shape, indices, out }
    }

    /// Does now whatever would otherwise allocate in the first run. No address is looked at.
    pub fn prepare(&self) -> Result<()> {
        match self.packing {
            Packing::Device(_) => kernels("gather", self.out.device())?.prepare_gather(),
            Packing::Format(format) => format.prepare_gather(&self.args()),
        }
    }

    /// # Safety
    /// As for [`BlasKernels::gather`](crate::backend::BlasKernels::gather). On a device with a command queue,
    /// the indices may be out of bounds.
    pub unsafe fn run(&self) -> Result<()> {
        // SAFETY: the kernels are those of this packing, and ask what this method does.
        unsafe {
            match self.packing {
                Packing::Device(number) => {
                    kernels("gather", self.out.device())?.gather(&self.args(), number)
                }
                Packing::Format(format) => format.gather(&self.args()),
            }
        }
    }
}

/// Checks the call. An empty result needs nothing, and gives the default.
fn with_problem<R: Default>(
    call: &Call<'_>,
    c: RawView<'_>,
    then: impl FnOnce(Multiplier<'_>, &Problem<'_>) -> Result<R>,
) -> Result<R> {
    let problem = call.problem(&call.shapes()?, c, c.device())?;
    let kernels = Multiplier::of(call.packing, c.device())?;
    problem.map_or_else(|| Ok(R::default()), |problem| then(kernels, &problem))
}
