//! The library's files of kernels, and the code that each has been compiled to.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use tensor_core::Result;

use crate::compile::{Header, Image, Program};

/// The headers that every source can include.
const SHARED: [(&str, &str); 4] = [
    ("elementwise.cuh", include_str!("elementwise.cuh")),
    ("pack.cuh", include_str!("pack.cuh")),
    ("prelude.cuh", include_str!("prelude.cuh")),
    ("units.cuh", include_str!("units.cuh")),
];

/// The last lets a lambda outside any function run on the device.
const OPTIONS: [&str; 3] = ["--fmad=false", "--std=c++17", "--device-as-default-execution-space"];

/// A `.cu` file of the library's, which is compiled once for each architecture in the process.
///
/// It can include this crate's headers. Multiplications and additions are fused only where it calls `fma`,
/// so that a kernel can give the CPU's bits.
#[derive(Debug)]
pub struct Source {
    name: &'static str,
    text: Cow<'static, str>,
    headers: fn() -> Vec<Header>,
    images: Mutex<Vec<(u32, Arc<Image>)>>,
}

impl AsRef<Source> for Source {
    fn as_ref(&self) -> &Source {
        self
    }
}

impl Source {
    /// A source that includes only those headers. `name` is the file's name, without its folder.
    pub const fn new(name: &'static str, text: &'static str) -> Source {
        Source::with_headers(name, text, Vec::new)
    }

    /// A source that includes other headers too.
    pub const fn with_headers(
        name: &'static str,
        text: &'static str,
        headers: fn() -> Vec<Header>,
    ) -> Source {
        Source { name, text: Cow::Borrowed(text), headers, images: Mutex::new(Vec::new()) }
    }

    /// A source that was written at run time.
    pub fn generated(name: &'static str, text: String, headers: fn() -> Vec<Header>) -> Source {
        Source { name, text: text.into(), headers, images: Mutex::new(Vec::new()) }
    }

    /// The file's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The code for `sm_{architecture}`, and the assembler's account of each function's registers and
    /// spills. It needs NVRTC, and no driver.
    ///
    /// # Errors
    /// Fails if NVRTC is missing, or with the compiler's log.
    pub fn code(&self, architecture: u32) -> Result<(Vec<u8>, String)> {
        let image = self.compile("compile", architecture, &["--ptxas-options=-v"])?;
        Ok((image.bytes, image.log))
    }

    /// Whether it has been compiled for `sm_{architecture}`.
    pub(crate) fn has(&self, architecture: u32) -> bool {
        let images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
        images.iter().any(|(built, _)| *built == architecture)
    }

    pub(crate) fn image(&self, op: &str, architecture: u32) -> Result<Arc<Image>> {
        // The lock is held while compiling, so that threads that start together compile once.
        let mut images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, image)) = images.iter().find(|(built, _)| *built == architecture) {
            return Ok(image.clone());
        }
        let image = Arc::new(self.compile(op, architecture, &[])?);
        images.push((architecture, image.clone()));
        Ok(image)
    }

    fn compile(&self, op: &str, architecture: u32, more_options: &[&str]) -> Result<Image> {
        let mut headers = (self.headers)();
        headers.extend(SHARED.map(|(name, text)| (name, text.into())));
        let options = &[&OPTIONS, more_options].concat();
        Program { name: self.name, text: &self.text, headers: &headers, options }
            .compile(op, architecture)
    }
}
