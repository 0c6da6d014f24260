//! Shared libraries, which stay loaded for good since their threads outlive any call.

use std::ffi::{CStr, c_char};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};

/// Fails with the reason that xtask left, if it could not install the peer in `folder`.
pub fn check_installed(folder: &Path) -> Result<()> {
    if let Ok(reason) = fs::read_to_string(folder.join("missing.txt")) {
        bail!("{reason}");
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Library(&'static libloading::Library);

impl Library {
    /// Opens `file` of the peer that is installed in `folder`.
    ///
    /// # Safety
    /// The library's initialisers are sound.
    pub unsafe fn open(folder: &Path, file: &str) -> Result<Library> {
        check_installed(folder)?;
        let path = folder.join(file);
        // Every symbol is bound now, before another peer can offer one of the same name.
        #[cfg(unix)]
        // SAFETY: loading runs only the library's initialisers, which are sound.
        let library = unsafe {
            use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
            Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL)?.into()
        };
        #[cfg(not(unix))]
        // SAFETY: loading runs only the library's initialisers, which are sound.
        let library = unsafe { libloading::Library::new(&path)? };
        Ok(Library(Box::leak(Box::new(library))))
    }

    /// # Safety
    /// `F` is the type of the function `name`.
    pub unsafe fn function<F: Copy>(self, name: &str) -> Result<F> {
        // SAFETY: the symbol is a function of the type `F`, and the library is never unloaded.
        Ok(*unsafe { self.0.get::<F>(name) }.with_context(|| format!("it has no {name}"))?)
    }
}

/// # Safety
/// `text` is a C string.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: `text` points to bytes that end in a zero, and they are copied before this returns.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().into()
}
