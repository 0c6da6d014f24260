//! Finding NVIDIA's libraries before cudarc does, since it panics at a missing library or symbol.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use cudarc::driver::sys::CUDA_VERSION;
use tensor_core::{Result, bail};

/// A shared library of NVIDIA's, and the functions that we call in it.
#[derive(Debug)]
pub struct Library {
    title: &'static str,
    stems: &'static [&'static str],
    symbols: &'static str,
    remedy: &'static str,
    /// One more file to try, without its prefix and suffix.
    other_name: Option<&'static str>,
    /// The library is never unloaded.
    found: OnceLock<Result<ManuallyDrop<libloading::Library>, String>>,
}

impl Library {
    /// Spaces separate the `symbols`. `remedy` tells the user how to get the library.
    pub const fn new(
        title: &'static str,
        stems: &'static [&'static str],
        symbols: &'static str,
        remedy: &'static str,
    ) -> Library {
        Library { title, stems, symbols, remedy, other_name: None, found: OnceLock::new() }
    }

    /// Also tries a name that cudarc does not, for a library that is called only through `function`.
    pub(crate) const fn or_named(mut self, name: &'static str) -> Library {
        self.other_name = Some(name);
        self
    }

    /// Checks that the library can be used.
    ///
    /// # Errors
    /// Fails, naming `op`, unless cudarc can call every one of the functions.
    pub fn require(&self, op: &str) -> Result<()> {
        self.loaded(op).map(drop)
    }

    /// # Safety
    /// `F` is the type of a pointer to the function `symbol`.
    pub(crate) unsafe fn function<F: Copy>(&self, op: &str, symbol: &str) -> Result<F> {
        let library = self.loaded(op)?;
        // SAFETY: the symbol has this type, and the pointer stays valid since the library stays loaded.
        match unsafe { library.get::<F>(symbol.as_bytes()) } {
            Ok(function) => Ok(*function),
            Err(_) => bail!(Backend, "{op}: {} has no {symbol}. {}", self.title, self.remedy),
        }
    }

    fn loaded(&self, op: &str) -> Result<&libloading::Library> {
        crate::queue::check_process(op)?;
        match self.found.get_or_init(|| self.find()) {
            Ok(library) => Ok(library),
            Err(why) => bail!(Backend, "{op}: {why}. {}", self.remedy),
        }
    }

    fn find(&self) -> Result<ManuallyDrop<libloading::Library>, String> {
        let title = self.title;
        let mut broken = None;
        let other = self.other_name.map(|name| format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"));
        for name in self.stems.iter().flat_map(|stem| file_names(stem)).chain(other) {
            // SAFETY: the name is that of one of NVIDIA's libraries, and it is never unloaded.
            match unsafe { libloading::Library::new(&name) }.map(ManuallyDrop::new) {
                Ok(library) => return self.check_symbols(&name, &library).map(|()| library),
                Err(error) => broken = broken.or_else(|| load_failure(&name, &error)),
            }
        }
        Err(match broken {
            Some(why) => format!("{title} cannot be loaded: {why}"),
            None => {
                let stem = self.stems[if cfg!(windows) { self.stems.len() - 1 } else { 0 }];
                let newest = CUDA_VERSION / 1000;
                format!(
                    "{title} was not found: the library path has no {DLL_PREFIX}{stem}{DLL_SUFFIX}, bare or of a version up to {newest}"
                )
            }
        })
    }

    fn check_symbols(&self, name: &str, library: &libloading::Library) -> Result<(), String> {
        // SAFETY: the address is not used.
        let lacks = |symbol: &&str| unsafe { library.get::<*const ()>(symbol.as_bytes()) }.is_err();
        match self.symbols.split_whitespace().find(lacks) {
            Some(symbol) => Err(format!("{} is too old: {name} has no {symbol}", self.title)),
            None => Ok(()),
        }
    }
}

/// Why a file that exists did not load, such as a library of its own that is missing.
fn load_failure(name: &str, error: &libloading::Error) -> Option<String> {
    let why = std::error::Error::source(error)?.to_string();
    let absent = why.starts_with(&format!("{name}: cannot open"));
    (cfg!(target_os = "linux") && !absent).then_some(why)
}

/// The names that cudarc tries, in its order. It has a function for this, but only in a build where
/// no other crate has chosen to link CUDA.
fn file_names(stem: &str) -> Vec<String> {
    let (major, minor, bits) = (CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, usize::BITS);
    let infixes = format!(
        " {bits} {bits}_{major} {bits}_{major}{minor} {bits}_{major}{minor}_0 \
         {bits}_{major}0_{minor} {bits}_10 {bits}_11 {bits}_12 {bits}_{major}0_0 {bits}_9"
    );
    let plain = infixes.split(' ').map(|infix| format!("{DLL_PREFIX}{stem}{infix}{DLL_SUFFIX}"));
    let versioned =
        [major, 12, 11, 10, 9, 1].map(|v| format!("{DLL_PREFIX}{stem}{DLL_SUFFIX}.{v}"));
    plain.chain(versioned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_the_ones_that_cudarc_tries() {
        assert_eq!(file_names("nvrtc"), cudarc::get_lib_name_candidates("nvrtc"));
    }

    #[test]
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    fn a_missing_library_or_function_is_an_error_that_names_it() {
        let absent = Library::new("X", &["nosuchthing"], "f", "Install it");
        let message = format!(
            "op: X was not found: the library path has no libnosuchthing.so, bare or of a version \
             up to {}. Install it",
            CUDA_VERSION / 1000
        );
        assert_eq!(absent.require("op").unwrap_err().to_string(), message);
        // The unwinder is in every Rust process, under a name that cudarc would try.
        let old = Library::new("X", &["gcc_s"], "_Unwind_Resume cuInit", "Update it");
        let message = "op: X is too old: libgcc_s.so.1 has no cuInit. Update it";
        assert_eq!(old.require("op").unwrap_err().to_string(), message);
    }
}
