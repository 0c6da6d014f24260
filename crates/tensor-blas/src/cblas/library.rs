//! Finding and loading a BLAS library.

use std::ffi::{OsStr, c_int};
use std::fmt;
use std::sync::Arc;

use libloading::Library;
use tensor_core::{Result, bail};

/// The names that [`SystemBlas::find`] tries, in order.
const USUAL: &[&str] = if cfg!(target_os = "macos") {
    &["/System/Library/Frameworks/Accelerate.framework/Accelerate", "libopenblas.dylib"]
} else if cfg!(windows) {
    &["libopenblas.dll", "openblas.dll", "mkl_rt.3.dll", "mkl_rt.2.dll"]
} else {
    &[
        "libopenblas.so.0",
        "libopenblas.so",
        "libmkl_rt.so.3",
        "libmkl_rt.so.2",
        "libmkl_rt.so",
        "libblis.so.4",
        "libcblas.so.3",
        "libblas.so.3",
    ]
};

#[rustfmt::skip]
pub(crate) type Gemm<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);

/// `cblas_sdot`, with each integer as wide as the register that carries it.
type Dot = unsafe extern "C" fn(isize, *const f32, isize, *const f32, isize) -> f32;

/// Asks for a dot product whose length is 1 in its lower 32 bits, and negative as a whole. A library
/// that reads all 64 finds nothing to add.
///
/// # Safety
/// `dot` is a `cblas_sdot` with integers of either width.
unsafe fn has_64_bit_integers(dot: Dot) -> bool {
    // Only these targets let the caller leave anything in the upper half of a 32-bit argument.
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return false;
    }
    let one = 1.0;
    // SAFETY: either way it reads at most one element, and all five arguments fill a register or a
    // slot of the stack.
    unsafe { dot(((-1i64 << 32) | 1) as isize, &one, 1, &one, 1) != 1.0 }
}

/// GNU's OpenMP keeps a team for each calling thread, and in a forked child waits for ever for the
/// team's threads. So if `library` uses it, a thread that forks first ends its team. The next product
/// starts a new one, in the parent as in the child.
///
/// # Safety
/// The library's symbols are what their names say, and it is never unloaded.
#[cfg(unix)]
unsafe fn end_openmp_team_before_forks(library: &Library) {
    use tensor_core::__private::OnceBox;

    const OMP_PAUSE_SOFT: c_int = 1;
    static PAUSE: OnceBox<extern "C" fn(c_int) -> c_int> = OnceBox::new();
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> c_int;
    }
    extern "C" fn end_team() {
        if let Some(pause) = PAUSE.get() {
            pause(OMP_PAUSE_SOFT);
        }
    }
    // SAFETY: the signatures are OpenMP's and POSIX's, and the first symbol is only looked for.
    unsafe {
        // The runtimes of Intel and LLVM, which have this symbol, watch for forks themselves.
        if library.get::<*const ()>("__kmpc_fork_call").is_err()
            && let Ok(pause) = library.get("omp_pause_resource_all")
        {
            PAUSE.get_or_init(|| {
                pthread_atfork(Some(end_team), None, None);
                *pause
            });
        }
    }
}

/// A CBLAS library, such as OpenBLAS, MKL, BLIS or Accelerate. Needs the feature `cblas`.
///
/// Turning the feature on changes nothing by itself, and links nothing. Only a device from
/// [`SystemBlas::device`] uses the library.
///
/// ```no_run
/// use tensor_blas::{SystemBlas, matmul};
/// use tensor_core::{Cpu, Tensor};
///
/// // SAFETY: the libraries on this system's search path are trusted.
/// let device = unsafe { SystemBlas::find() }?.device(Cpu::builder())?;
/// let a = Tensor::from_slice(&device, [1, 2], &[1.0f32, 2.0])?;
/// assert_eq!(matmul(&a, a.t())?.to_vec()?, [5.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone)]
pub struct SystemBlas {
    pub(crate) single: Gemm<f32>,
    pub(crate) double: Gemm<f64>,
    name: Arc<str>,
}

impl SystemBlas {
    /// Loads the first library under one of the usual names that [`SystemBlas::load`] accepts.
    ///
    /// # Errors
    /// Fails if there is none, saying what was wrong with each.
    ///
    /// # Safety
    /// As for [`SystemBlas::load`], for whichever is found.
    pub unsafe fn find() -> Result<SystemBlas> {
        // SAFETY: the caller vouches for whichever is found.
        unsafe { SystemBlas::first_of(USUAL) }
    }

    /// # Safety
    /// As for [`SystemBlas::load`], for each of the libraries.
    pub(crate) unsafe fn first_of(libraries: &[impl AsRef<OsStr>]) -> Result<SystemBlas> {
        let mut reasons = String::new();
        for library in libraries {
            // SAFETY: the caller vouches for each.
            match unsafe { SystemBlas::load(library) } {
                Ok(blas) => return Ok(blas),
                Err(error) => reasons += &format!("\n  {error}"),
            }
        }
        bail!(
            Backend,
            "cblas: found no usable library: install one, or use `SystemBlas::load`{reasons}"
        )
    }

    /// Loads a library by path or name, for the rest of the process.
    ///
    /// # Errors
    /// Fails if it cannot be opened, if it lacks `cblas_sgemm`, `cblas_dgemm` or `cblas_sdot`,
    /// which may have SciPy's prefix, or if its integers have 64 bits.
    ///
    /// # Safety
    /// Loading runs the library's code. It must be a CBLAS which several threads can call at once.
    pub unsafe fn load(library: impl AsRef<OsStr>) -> Result<SystemBlas> {
        let name = library.as_ref().display().to_string();
        // SAFETY: opening runs the library's initialisers, which the caller has chosen to trust.
        let library = match unsafe { Library::new(library.as_ref()) } {
            Ok(library) => library,
            Err(error) => {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                bail!(Backend, "cblas: cannot load {name}: {cause}")
            }
        };
        // SAFETY: the library is a CBLAS, whose standard gives these symbols the types of the fields.
        // The pointers outlive the handle, since the library is never unloaded.
        let found = ["", "scipy_"].into_iter().find_map(|prefix| unsafe {
            let single = *library.get(format!("{prefix}cblas_sgemm")).ok()?;
            let double = *library.get(format!("{prefix}cblas_dgemm")).ok()?;
            Some((single, double, *library.get(format!("{prefix}cblas_sdot")).ok()?))
        });
        let Some((single, double, dot)) = found else {
            bail!(Backend, "cblas: {name} does not have cblas_sgemm, cblas_dgemm and cblas_sdot");
        };
        // SAFETY: the caller vouches for the library, and the next statement keeps it loaded.
        #[cfg(unix)]
        unsafe {
            end_openmp_team_before_forks(&library)
        };
        // Its threads may be running its code, so it is never unloaded.
        std::mem::forget(library);
        // SAFETY: it is the library's `cblas_sdot`.
        if unsafe { has_64_bit_integers(dot) } {
            bail!(
                Backend,
                "cblas: {name} has 64-bit integers (ILP64): use its 32-bit build (LP64)"
            );
        }
        Ok(SystemBlas { single, double, name: name.into() })
    }
}

impl fmt::Debug for SystemBlas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SystemBlas").field(&self.name).finish()
    }
}
