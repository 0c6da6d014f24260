//! The other libraries. A new one is a file here, a line in [`load`], and, if it is not a crate,
//! its installation in `xtask/src/bench.rs`.

mod cblas;
mod openblas;

use std::path::Path;

use anyhow::Result;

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

/// The call that is timed.
pub type Kernel<'a> = Box<dyn FnMut() + 'a>;

pub trait Peer {
    fn name(&self) -> &'static str;

    /// The version, and the kernels that it chose if it tells.
    fn details(&self) -> String;

    /// Gets ready to overwrite C with A B on `threads` threads, packing B now if the form is
    /// packed. Returns `None` if the library has no such call. A peer has one kernel at a time.
    ///
    /// # Safety
    /// The operands outlive the kernel, and nothing else uses C while it runs.
    unsafe fn matmul(&self, product: Product, threads: usize) -> Option<Kernel<'_>>;
}

/// Loads the peers that are installed in `folder`, and lists the others as missing.
pub fn load(folder: &Path) -> Vec<Box<dyn Peer>> {
    let attempts: [(_, Result<Box<dyn Peer>>); _] = [(openblas::NAME, openblas::load(folder))];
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
