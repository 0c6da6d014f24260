//! Formulas, in one launch and with no work memory.

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::Cuda;

use super::find;
use crate::backend::{CudaKernel, MapArgs};

impl CudaKernel for MapArgs<'_> {
    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let (formula, _) = self.formula.split_constants();
        if formula.divisors().next().is_some() {
            find::prepare(cuda, formula.name())?;
        }
        cuda.prepare_generated(formula.name(), &formula).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let (formula, constants) = self.formula.split_constants();
        // SAFETY: the views have the formula's types and one shape, and overlap only as `MapArgs` allows. The
        // array of constants is longer than any formula.
        unsafe {
            cuda.elementwise(formula.name(), &formula, (self.outputs, self.inputs), &constants)
        }
    }
}
