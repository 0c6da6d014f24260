//! Compiling and loading kernels before their first launch. Those of a program are compiled side by side.

use std::cell::RefCell;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ptr, thread};

use tensor_core::Result;

use crate::Cuda;
use crate::generated::{Recipe, source_of};
use crate::modules::Generated;
use crate::queue::check_process;
use crate::source::Source;

/// The most threads that compile at once, since each needs NVRTC's memory.
const MOST_COMPILERS: usize = 4;
/// NVRTC is used to a main thread's stack.
const STACK_BYTES: usize = 8 << 20;

/// Kernels that an op will launch.
struct Request {
    op: String,
    source: Box<dyn AsRef<Source>>,
    /// Loads them, and gives those that a cache could drop.
    load: Load,
}

type Load = Box<dyn FnOnce(&Cuda, &str) -> Result<Option<Arc<Generated>>>>;

thread_local! {
    /// What this thread has asked for since [`Cuda::holding`] began.
    static REQUESTS: RefCell<Option<Vec<Request>>> = const { RefCell::new(None) };
}

/// Puts back the requests of an outer [`Cuda::holding`], even in a panic.
struct Outer(Option<Vec<Request>>);

impl Drop for Outer {
    fn drop(&mut self) {
        REQUESTS.set(self.0.take());
    }
}

impl Cuda {
    /// Compiles and loads a kernel, so that its first launch allocates nothing.
    #[doc(hidden)]
    pub fn prepare(&self, op: &str, source: &'static Source, name: &'static str) -> Result<()> {
        self.request(op, source, move |cuda, op| {
            cuda.modules.function(&cuda.queue, op, source, name).map(|_| None)
        })
    }

    /// Compiles and loads whole files of kernels.
    #[doc(hidden)]
    pub fn prepare_sources(&self, op: &str, sources: &[&'static Source]) -> Result<()> {
        sources.iter().try_for_each(|&source| {
            self.request(op, source, move |cuda, op| {
                cuda.modules.prepare(&cuda.queue, op, source).map(|()| None)
            })
        })
    }

    /// Compiles and loads the kernels of `recipe`. If a program is being compiled, it keeps them loaded.
    #[doc(hidden)]
    pub fn prepare_generated(&self, op: &str, recipe: &impl Recipe) -> Result<()> {
        check_process(op)?;
        let recipe = recipe.clone();
        self.request(op, source_of(&recipe), move |cuda, op| cuda.generated(op, &recipe).map(Some))
    }

    /// Calls `load` now, or at the end of [`Cuda::holding`] if that has begun.
    fn request(
        &self,
        op: &str,
        source: impl AsRef<Source> + 'static,
        load: impl FnOnce(&Cuda, &str) -> Result<Option<Arc<Generated>>> + 'static,
    ) -> Result<()> {
        check_process(op)?;
        if REQUESTS.with_borrow(Option::is_none) {
            return load(self, op).map(drop);
        }
        let request = Request { op: op.into(), source: Box::new(source), load: Box::new(load) };
        REQUESTS.with_borrow_mut(|requests| requests.get_or_insert_default().push(request));
        Ok(())
    }

    /// Runs `prepare`, compiles and loads all that it asked for, and returns the generated kernels among them.
    pub(crate) fn holding(
        &self,
        prepare: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<Arc<Generated>>> {
        let outer = Outer(REQUESTS.replace(Some(Vec::new())));
        prepare()?;
        let requests = REQUESTS.take().unwrap_or_default();
        drop(outer);
        compile_all(&requests, self.modules.architecture)?;
        let load = |request: Request| (request.load)(self, &request.op).transpose();
        requests.into_iter().filter_map(load).collect()
    }
}

fn compile_all(requests: &[Request], architecture: u32) -> Result<()> {
    let mut sources: Vec<(&str, &Source)> = Vec::new();
    for request in requests {
        let source = (*request.source).as_ref();
        if !sources.iter().any(|&(_, known)| ptr::eq(known, source)) && !source.has(architecture) {
            sources.push((&request.op, source));
        }
    }
    let next = AtomicUsize::new(0);
    let compile = || {
        while let Some((op, source)) = sources.get(next.fetch_add(1, Ordering::Relaxed)) {
            source.image(op, architecture)?;
        }
        Ok(())
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let start = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compile);
        let helpers =
            Vec::from_iter((1..cores.min(MOST_COMPILERS).min(sources.len())).flat_map(start));
        compile()?;
        helpers.into_iter().try_for_each(|helper| helper.join().expect("compiling does not panic"))
    })
}
