//! The other libraries. A new one is a file here, a line in [`load`], and, if it is not a crate,
//! its installation in `xtask/src/bench.rs`.

mod blis;
mod cblas;
#[cfg(feature = "crates")]
mod crates;
pub mod dnnl;
mod library;
mod mkl;
mod onednn;
pub mod openblas;

use std::path::Path;
use std::process::Command;

use anyhow::Result;

pub use library::check_installed;

use crate::cases::Case;

/// The operands of a case. Each is packed and row-major, with the matrices of a batch one after
/// another. B's are `[n, k]` in the transposed form, and `[k, n]` otherwise.
#[derive(Clone, Copy)]
pub struct Product {
    pub case: Case,
    pub a: *const u8,
    pub b: *const u8,
    pub c: *mut u8,
}

// SAFETY: it only holds addresses, and using them is unsafe.
unsafe impl Sync for Product {}

impl Product {
    /// A, B and C of the product `index` of the batch, if all hold `T`.
    fn matrices<T>(&self, index: usize) -> (*const T, *const T, *mut T) {
        let [m, k, n] = self.case.sizes;
        (
            self.a.cast::<T>().wrapping_add(index * m * k),
            self.b.cast::<T>().wrapping_add(index * k * n),
            self.c.cast::<T>().wrapping_add(index * m * n),
        )
    }
}

/// The call that is timed.
pub type Kernel<'a> = Box<dyn FnMut() + 'a>;

pub trait Peer {
    fn name(&self) -> &'static str;

    /// The version, and the kernels that it chose if it tells.
    fn details(&self) -> String;

    /// Whether its C is f32 when A is of a half type.
    fn widens_halves(&self) -> bool {
        false
    }

    /// Gets ready to overwrite C with A B, packing B now if the form is packed. Returns `None` if
    /// the library has no such call.
    ///
    /// # Safety
    /// The operands outlive the kernel, and nothing else uses C while it runs.
    unsafe fn matmul(&self, product: Product) -> Result<Option<Kernel<'_>>>;
}

/// Sets up the environment of a process in which every peer uses `threads` threads. Libraries read
/// it once, and `matrixmultiply` has no other way to be told.
pub fn configure(process: &mut Command, threads: usize) {
    // The user's settings could keep a library from its best kernels, or from its threads.
    const FAMILIES: [&str; 9] =
        ["OPENBLAS_", "GOTO_", "MKL_", "ONEDNN_", "DNNL_", "BLIS_", "OMP_", "GOMP_", "KMP_"];
    for (name, _) in std::env::vars_os() {
        if FAMILIES.iter().any(|family| name.to_string_lossy().starts_with(family)) {
            process.env_remove(name);
        }
    }
    for family in ["OPENBLAS", "MKL", "BLIS", "OMP", "MATMUL"] {
        process.env(format!("{family}_NUM_THREADS"), threads.to_string());
    }
    // Idle threads spin for a few milliseconds: a thousand times the gap between a turn's calls,
    // but short enough to wait for between turns.
    process.env("KMP_BLOCKTIME", "3").env("GOMP_SPINCOUNT", "200000");
    process.env("OPENBLAS_THREAD_TIMEOUT", "23");
    blis::configure(process);
}

/// Loads the peers that are installed in `folder`, and lists the others as missing. The process
/// was started with [`configure`] and the same `threads`.
#[cfg_attr(not(feature = "crates"), allow(unused_variables))]
pub fn load(folder: &Path, threads: usize) -> Vec<Box<dyn Peer>> {
    let attempts: [(_, Result<Box<dyn Peer>>); _] = [
        (openblas::NAME, openblas::load(folder)),
        (onednn::NAME, onednn::load(folder)),
        (blis::NAME, blis::load(folder)),
        // Last of the libraries: it makes its BLAS and OpenMP symbols global, and those that came
        // after it would bind to them.
        (mkl::NAME, mkl::load(folder)),
    ];
    #[cfg(feature = "crates")]
    let attempts = attempts.into_iter().chain(crates::load(threads));
    let mut peers = Vec::new();
    for (name, attempt) in attempts {
        match attempt {
            Ok(peer) => {
                println!("{name}: {}", peer.details());
                peers.push(peer);
            }
            Err(error) => println!("{name}: missing: {error:#}"),
        }
    }
    peers
}
