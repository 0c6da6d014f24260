//! The tests that need the crate's private items. The conformance suite checks products against f64.

mod bound;
mod imitation;
#[cfg(feature = "cblas")]
mod system;

use std::cell::Cell;

use rand::SeedableRng;
use rand::rngs::StdRng;
use tensor_core::{Cpu, Device, Isa};

#[global_allocator]
static HEAP: tensor_testkit::HostHeap = tensor_testkit::HostHeap;

thread_local! {
    /// Makes this thread's products use AVX-512's tiles and bf16 pairs on portable vectors, whatever
    /// their device.
    pub(crate) static IMITATE_AVX512: Cell<bool> = const { Cell::new(false) };
}

/// Calls `test` for each set of kernels, the imitated one too, on a device of each number of threads.
fn on_every_kernel(threads: &[usize], mut test: impl FnMut(&Device, &mut StdRng)) {
    for (seed, isa) in Isa::available().map(Some).chain([None]).enumerate() {
        IMITATE_AVX512.set(isa.is_none());
        let rng = &mut StdRng::seed_from_u64(seed as u64);
        for &threads in threads {
            test(
                &Cpu::builder()
                    .max_isa(isa.unwrap_or(Isa::Portable))
                    .threads(threads)
                    .build()
                    .unwrap(),
                rng,
            );
        }
    }
    IMITATE_AVX512.set(false);
}
