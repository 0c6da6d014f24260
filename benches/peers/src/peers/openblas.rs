//! OpenBLAS, as SciPy builds it.

use std::env::consts::DLL_EXTENSION;
use std::ffi::{CStr, c_char, c_int};
use std::path::Path;

use anyhow::Result;
use libloading::Library;

use super::cblas::{Cblas, function};
use super::{Kernel, Peer, Product};

pub const NAME: &str = "OpenBLAS";

struct OpenBlas {
    cblas: Cblas,
    set_threads: unsafe extern "C" fn(c_int),
    config: unsafe extern "C" fn() -> *const c_char,
    _library: Library,
}

pub fn load(peers: &Path) -> Result<Box<dyn Peer>> {
    let path = peers.join("openblas/scipy_openblas32/lib/libscipy_openblas");
    // SAFETY: the file is that build of OpenBLAS, these are its signatures, and the library is kept
    // with its functions.
    unsafe {
        let library = Library::new(path.with_extension(DLL_EXTENSION))?;
        Ok(Box::new(OpenBlas {
            cblas: Cblas::new(&library, "scipy_")?,
            set_threads: function(&library, "scipy_openblas_set_num_threads")?,
            config: function(&library, "scipy_openblas_get_config")?,
            _library: library,
        }))
    }
}

impl Peer for OpenBlas {
    fn name(&self) -> &'static str {
        NAME
    }

    fn details(&self) -> String {
        // SAFETY: it returns a C string in a static buffer.
        unsafe { CStr::from_ptr((self.config)()) }.to_string_lossy().into()
    }

    unsafe fn matmul(&self, product: Product, threads: usize) -> Option<Kernel<'_>> {
        // SAFETY: the caller's promise; OpenBLAS clamps the number of threads.
        unsafe {
            (self.set_threads)(threads.try_into().ok()?);
            self.cblas.matmul(product)
        }
    }
}
