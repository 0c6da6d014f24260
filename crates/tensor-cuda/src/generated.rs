//! The bounded caches of generated kernels, and how a program keeps its own out of their reach.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use tensor_core::Result;

use crate::Cuda;
use crate::modules::{Generated, KEPT_KERNELS};
use crate::queue::check_process;
use crate::recent::Recent;
use crate::source::Source;

/// All that decides a generated source. It is the key of the caches.
pub trait Recipe: Any + Clone + Eq + Send {
    /// Writes the source, which has the kernels `packed` and `strided`.
    fn source(&self) -> Source;
}

thread_local! {
    /// What has been prepared on this thread since [`Cuda::holding`] began.
    static HELD: RefCell<Option<Vec<Arc<Generated>>>> = const { RefCell::new(None) };
}

impl Cuda {
    /// The kernels of `recipe`, which are compiled and loaded unless a cache has them.
    pub(crate) fn generated(&self, op: &str, recipe: &impl Recipe) -> Result<Arc<Generated>> {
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
        let (packed, strided) = (function("packed")?, function("strided")?);
        let loaded = Generated { packed, strided, queue: self.queue.clone() };
        Ok(self.modules.generated.insert(recipe.clone(), loaded))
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
