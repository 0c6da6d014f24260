//! OpenBLAS, as SciPy builds it.

use std::env::consts::DLL_EXTENSION;
use std::ffi::{c_char, c_int};
use std::path::Path;

use anyhow::Result;

use super::Peer;
use super::cblas::Cblas;
use super::library::{Library, string};

pub const NAME: &str = "OpenBLAS";

pub fn load(peers: &Path) -> Result<Box<dyn Peer>> {
    let file = format!("scipy_openblas32/lib/libscipy_openblas.{DLL_EXTENSION}");
    // SAFETY: the file is that build of OpenBLAS, and these are its signatures.
    unsafe {
        let library = Library::open(&peers.join("openblas"), &file)?;
        let config: unsafe extern "C" fn() -> *const c_char =
            library.function("scipy_openblas_get_config")?;
        let threads: unsafe extern "C" fn() -> c_int =
            library.function("scipy_openblas_get_num_threads")?;
        let details = format!("{}, threads: {}", string(config()), threads());
        Ok(Box::new(Cblas::new(NAME, details, library, "scipy_")?))
    }
}
