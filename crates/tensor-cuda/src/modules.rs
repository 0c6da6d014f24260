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
use crate::discovery::Version;
use crate::queue::{Queue, check_healthy, check_process};
use crate::source::Source;

pub(crate) struct Modules {
    /// The key is the address of the module's [`Source`].
    loaded: RwLock<HashMap<usize, Module>>,
    /// The card's architecture, such as 90 for `sm_90`.
    pub architecture: u32,
    driver: Version,
}

struct Module {
    functions: HashMap<&'static str, CudaFunction>,
    code: Arc<CudaModule>,
}

impl Modules {
    pub fn new(card: &Properties) -> Modules {
        let (major, minor) = card.compute_capability;
        let architecture = 10 * major + minor;
        let (major, minor) = card.driver_version;
        Modules { loaded: RwLock::default(), architecture, driver: Version(major, minor) }
    }

    /// The kernel `name`, which is compiled and loaded at its first use. The handle is valid for as
    /// long as the device, which unloads nothing.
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
        check_healthy(op)?;
        let image = source.image(op, self.architecture)?;
        let mut modules = self.loaded.write().unwrap_or_else(PoisonError::into_inner);
        let module = match modules.entry(key) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(place) => {
                let code = self.load(queue, op, &image)?;
                place.insert(Module { code, functions: HashMap::new() })
            }
        };
        let function = queue.call(op, |_| module.code.load_function(name))?;
        Ok(module.functions.entry(name).or_insert(function).cu_function())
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
