//! The library's files of kernels, and the code that each has been compiled to.

use std::sync::{Arc, Mutex, PoisonError};

use tensor_core::Result;

use crate::compile::{Header, Image, Program};

/// A `.cu` file of the library's, which is compiled once for each architecture in the process.
///
/// It can include `prelude.cuh`. Multiplications and additions are fused only where it calls `fma`,
/// so that a kernel can give the CPU's bits.
#[derive(Debug)]
pub struct Source {
    name: &'static str,
    text: &'static str,
    headers: fn() -> Vec<Header>,
    images: Mutex<Vec<(u32, Arc<Image>)>>,
}

impl Source {
    /// A source that includes only the prelude. `name` is the file's name, without its folder.
    pub const fn new(name: &'static str, text: &'static str) -> Source {
        Source::with_headers(name, text, Vec::new)
    }

    /// A source that includes more than the prelude.
    pub const fn with_headers(
        name: &'static str,
        text: &'static str,
        headers: fn() -> Vec<Header>,
    ) -> Source {
        Source { name, text, headers, images: Mutex::new(Vec::new()) }
    }

    /// The file's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The code for `sm_{architecture}`. It needs NVRTC, and no driver.
    ///
    /// # Errors
    /// Fails if NVRTC is missing, or with the compiler's log.
    pub fn code(&self, architecture: u32) -> Result<Vec<u8>> {
        Ok(self.image("compile", architecture)?.bytes.clone())
    }

    pub(crate) fn image(&self, op: &str, architecture: u32) -> Result<Arc<Image>> {
        // The lock is held while compiling, so that threads that start together compile once.
        let mut images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, image)) = images.iter().find(|(built, _)| *built == architecture) {
            return Ok(image.clone());
        }
        let mut headers = (self.headers)();
        headers.push(("prelude.cuh", include_str!("prelude.cuh").into()));
        let options = &["--fmad=false", "--std=c++17"];
        let program = Program { name: self.name, text: self.text, headers: &headers, options };
        let image = Arc::new(program.compile(op, architecture)?);
        images.push((architecture, image.clone()));
        Ok(image)
    }
}
