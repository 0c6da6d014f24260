//! The bounded caches of generated kernels.

use std::any::Any;
use std::sync::Arc;

use tensor_core::Result;

use crate::Cuda;
use crate::launch::Grid;
use crate::modules::{Generated, KEPT_KERNELS};
use crate::params::Param;
use crate::queue::check_process;
use crate::recent::Recent;
use crate::source::Source;

/// All that decides a generated source. It is the key of the caches.
pub trait Recipe: Any + Clone + Eq + Send {
    /// The kernels of the source.
    const KERNELS: &'static [&'static str];

    /// Writes the source.
    fn source(&self) -> Source;
}

/// The source of `recipe`, which is written unless the process has it.
pub(crate) fn source_of(recipe: &impl Recipe) -> Arc<Source> {
    static SOURCES: Recent<Source, KEPT_KERNELS> = Recent::new();
    SOURCES.get(recipe).unwrap_or_else(|| SOURCES.insert(recipe.clone(), recipe.source()))
}

impl Cuda {
    /// The kernels of `recipe`, which are compiled and loaded unless a cache has them.
    pub(crate) fn generated<R: Recipe>(&self, op: &str, recipe: &R) -> Result<Arc<Generated>> {
        check_process(op)?;
        if let Some(loaded) = self.modules.generated.get(recipe) {
            return Ok(loaded);
        }
        let image = source_of(recipe).image(op, self.modules.architecture)?;
        let code = self.queue.in_context(self.modules.load(&self.queue, op, &image)?);
        let function =
            |name| self.queue.call(op, |_| Ok(self.queue.in_context(code.load_function(name)?)));
        let functions = R::KERNELS.iter().copied().map(function).collect::<Result<_>>()?;
        let loaded = Generated { functions, queue: self.queue.clone() };
        Ok(self.modules.generated.insert(recipe.clone(), loaded))
    }

    /// Queues the kernel `name` of `recipe`, in exactly this grid.
    ///
    /// # Safety
    /// As for [`Cuda::launch_grid`].
    #[doc(hidden)]
    pub unsafe fn launch_generated<R: Recipe, const N: usize>(
        &self,
        op: &str,
        recipe: &R,
        name: &str,
        grid: Grid,
        params: [&dyn Param; N],
    ) -> Result<()> {
        let place = R::KERNELS
            .iter()
            .position(|&kernel| kernel == name)
            .expect("the recipe has the kernel");
        let loaded = self.generated(op, recipe)?;
        // SAFETY: the parameters are this kernel's, and its module waits for the stream before it is unloaded.
        unsafe { self.launch_function(op, loaded.functions[place].cu_function(), grid, params) }
    }
}
