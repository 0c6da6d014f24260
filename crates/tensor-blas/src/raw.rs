//! Products with their types erased, for `tensor-graph`.

use tensor_core::Result;
use tensor_core::backend::{Layout, RawView, Work};

use crate::Activation;
use crate::backend::{BlasKernels, Problem, kernels};
use crate::call::{Call, Options};
use crate::cpu::Small;

/// As [`Matmul`](crate::Matmul). The addends and the destination have the type of `a`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the builder's methods explain the fields")]
pub struct Product<'a> {
    pub a: RawView<'a>,
    pub b: RawView<'a>,
    /// The arrangement of `b`, if it is packed weights.
    pub packing: Option<usize>,
    pub scale: f64,
    pub bias: Option<RawView<'a>>,
    pub activation: Option<Activation>,
    pub residual: Option<RawView<'a>>,
}

impl<'a> Product<'a> {
    /// The plain product.
    pub fn new(a: RawView<'a>, b: RawView<'a>) -> Self {
        Product { a, b, packing: None, scale: 1.0, bias: None, activation: None, residual: None }
    }

    /// The packed layout of the result. It looks only at the operands' types and shapes.
    pub fn result(&self) -> Result<Layout> {
        self.call(|call| Layout::contiguous(call.shapes()?.result()))
    }

    /// The work memory that [`Product::run`] takes. It looks at no address.
    pub fn scratch_bytes(&self, c: RawView<'_>) -> Result<usize> {
        self.call(|call| with_problem(call, c, |kernels, problem| kernels.scratch_bytes(problem)))
    }

    /// As [`BlasKernels::scratch_limit`].
    pub fn scratch_limit(&self, c: RawView<'_>) -> Result<usize> {
        self.call(|call| with_problem(call, c, |kernels, problem| kernels.scratch_limit(problem)))
    }

    /// Checks the product, and computes it on the device of `c`.
    ///
    /// # Safety
    /// The operands are written and stay unchanged. `c` is exclusive, and apart from them.
    pub unsafe fn run(&self, c: RawView<'_>, work: Work<'_>) -> Result<()> {
        // SAFETY: the caller's promise. Either path makes every check, and the scratch is enough.
        self.call(|call| unsafe {
            if let Some(small) = Small::new(call, c, c.device()) {
                return small.run(call, c);
            }
            with_problem(call, c, |kernels, problem| {
                kernels.matmul_in(problem, work, &mut |kernel| kernel())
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

/// Checks the call. An empty result needs nothing, and gives the default.
fn with_problem<R: Default>(
    call: &Call<'_>,
    c: RawView<'_>,
    then: impl FnOnce(&dyn BlasKernels, &Problem<'_>) -> Result<R>,
) -> Result<R> {
    let problem = call.problem(&call.shapes()?, c, c.device())?;
    let kernels = kernels("matmul", c.device())?;
    problem.map_or_else(|| Ok(R::default()), |problem| then(kernels, &problem))
}
