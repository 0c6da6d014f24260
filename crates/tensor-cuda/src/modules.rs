//! The modules that one device has loaded, and the kernels that it has looked up in them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ptr;
use std::sync::{Arc, PoisonError, RwLock};

use cudarc::driver::sys::CUfunction;
use cudarc::driver::{CudaFunction, CudaModule};
use cudarc::nvrtc::Ptx;
use tensor_core::{Error, Result};

use crate::Properties;
use crate::compile::Image;
use crate::context::InContext;
use crate::discovery::Version;
use crate::queue::{Queue, check_healthy, check_process};
use crate::recent::Recent;
use crate::source::Source;

/// The idle generated sources that the process keeps compiled, and that each device keeps loaded.
pub const KEPT_KERNELS: usize = 256;

pub(crate) struct Modules {
    /// The key is the address of the module's [`Source`].
    loaded: RwLock<HashMap<usize, Module>>,
    pub generated: Recent<Generated, KEPT_KERNELS>,
    /// The card's architecture, such as 90 for `sm_90`.
    pub architecture: u32,
    driver: Version,
}

struct Module {
    functions: HashMap<&'static str, CudaFunction>,
    code: Arc<CudaModule>,
}

/// The kernels of one generated source on one device.
pub(crate) struct Generated {
    /// They are in the order of the recipe's names.
    pub functions: Vec<InContext<CudaFunction>>,
    pub queue: Queue,
}

impl Drop for Generated {
    fn drop(&mut self) {
        // Dropping the functions unloads their module, which queued launches still need.
        _ = self.queue.wait("unload");
    }
}

impl Modules {
    pub fn new(card: &Properties) -> Modules {
        let (major, minor) = card.compute_capability;
        let architecture = 10 * major + minor;
        let (major, minor) = card.driver_version;
        Modules {
            loaded: RwLock::default(),
            generated: Recent::new(),
            architecture,
            driver: Version(major, minor),
        }
    }

    /// The kernel `name`, which is compiled and loaded at its first use. The handle is valid for as
    /// long as the device, which unloads only generated kernels.
    pub fn function(
        &self,
        queue: &Queue,
        op: &str,
        source: &'static Source,
        name: &'static str,
    ) -> Result<CUfunction> {
        check_process(op)?;
        let key = ptr::from_ref(source).addr();
        let modules = self.loaded.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = modules.get(&key).and_then(|module| module.functions.get(name)) {
            return Ok(function.cu_function());
        }
        drop(modules);
        self.with_module(queue, op, source, |module| {
            let function = queue.call(op, |_| module.code.load_function(name))?;
            Ok(module.functions.entry(name).or_insert(function).cu_function())
        })
    }

    /// Compiles and loads `source`, unless that has been done.
    pub fn prepare(&self, queue: &Queue, op: &str, source: &'static Source) -> Result<()> {
        self.with_module(queue, op, source, |_| Ok(()))
    }

    fn with_module<R>(
        &self,
        queue: &Queue,
        op: &str,
        source: &'static Source,
        then: impl FnOnce(&mut Module) -> Result<R>,
    ) -> Result<R> {
        check_healthy(op)?;
        let image = source.image(op, self.architecture)?;
        let mut modules = self.loaded.write().unwrap_or_else(PoisonError::into_inner);
        let module = match modules.entry(ptr::from_ref(source).addr()) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(place) => {
                let code = self.load(queue, op, &image)?;
                place.insert(Module { code, functions: HashMap::new() })
            }
        };
        then(module)
    }

    /// Hands compiled code to the driver. A failure says so if the compiler is newer than the driver.
    pub fn load(&self, queue: &Queue, op: &str, image: &Image) -> Result<Arc<CudaModule>> {
        let load = |_| queue.context().load_module(Ptx::from_binary(image.bytes.clone()));
        let (driver, compiler) = (self.driver, image.compiler);
        queue.call(op, load).map_err(|error| match compiler > driver {
            true => Error::new(
                error.kind(),
                format!("{error}. NVRTC {compiler} is newer than the driver's CUDA {driver}"),
            ),
            false => error,
        })
    }
}
