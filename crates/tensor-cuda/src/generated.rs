//! The bounded caches of generated kernels, and how a program keeps its own out of their reach.

use std::any::Any;
use std::cell::RefCell;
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

thread_local! {
    /// What has been prepared on this thread since [`Cuda::holding`] began.
    static HELD: RefCell<Option<Vec<Arc<Generated>>>> = const { RefCell::new(None) };
}

impl Cuda {
    /// The kernels of `recipe`, which are compiled and loaded unless a cache has them.
    pub(crate) fn generated<R: Recipe>(&self, op: &str, recipe: &R) -> Result<Arc<Generated>> {
        static SOURCES: Recent<Source, KEPT_KERNELS> = Recent::new();
        check_process(op)?;
        if let Some(loaded) = self.modules.generated.get(recipe) {
            return Ok(loaded);
        }
        let source =
            SOURCES.get(recipe).unwrap_or_else(|| SOURCES.insert(recipe.clone(), recipe.source()));
        let image = source.image(op, self.modules.architecture)?;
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

    /// Compiles and loads the kernels of `recipe` now. If a program is being compiled, it keeps them loaded.
    #[doc(hidden)]
    pub fn prepare_generated(&self, op: &str, recipe: &impl Recipe) -> Result<()> {
        let loaded = self.generated(op, recipe)?;
        HELD.with_borrow_mut(|held| held.iter_mut().for_each(|held| held.push(loaded.clone())));
        Ok(())
    }

    /// Runs `prepare`, and returns the generated kernels that it prepared.
    pub(crate) fn holding(prepare: &mut dyn FnMut() -> Result<()>) -> Result<Vec<Arc<Generated>>> {
        let outer = HELD.replace(Some(Vec::new()));
        let outcome = prepare();
        let held = HELD.replace(outer).unwrap_or_default();
        outcome.map(|()| held)
    }
}
