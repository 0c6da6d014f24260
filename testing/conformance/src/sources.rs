//! Every kernel of the library crates.

use tensor_core::{Result, bail};
use tensor_cuda::__private::Source;

/// Turing, Ampere, Hopper and Blackwell.
const ARCHITECTURES: [u32; 4] = [75, 80, 90, 120];
/// The machine that an ELF file names for CUDA, and where it does.
const EM_CUDA: [u8; 2] = 190u16.to_le_bytes();
const MACHINE: std::ops::Range<usize> = 18..20;

/// Each `.cu` file, with the name of its crate.
pub fn sources() -> Vec<(&'static str, &'static Source)> {
    let ops = tensor_ops::backend::Kernel::cuda_sources();
    let crates = [
        ("tensor-cuda", tensor_cuda::__private::SOURCES),
        ("tensor-fill", tensor_fill::CUDA_SOURCES),
        ("tensor-rand", tensor_rand::CUDA_SOURCES),
        ("tensor-blas", tensor_blas::CUDA_SOURCES),
        ("tensor-ops", &ops),
    ];
    crates.iter().flat_map(|&(name, all)| all.iter().map(move |&source| (name, source))).collect()
}

/// Compiles each source for each architecture, and prints a line for it. Fails if NVRTC is missing
/// or refuses one, or if it gives anything but a cubin: PTX has not been checked for a card.
pub fn compile_kernels() -> Result<()> {
    let compile = |package: &str, source: &Source| {
        for architecture in ARCHITECTURES {
            let what = format!("{package} {} for sm_{architecture}", source.name());
            let code = source.code(architecture)?;
            if !code.starts_with(b"\x7fELF") || code.get(MACHINE) != Some(&EM_CUDA) {
                bail!(Backend, "{what}: not a cubin. It takes NVIDIA's NVRTC, 12.8 or later");
            }
            println!("{what}: a cubin of {} bytes", code.len());
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let start = |(package, source)| scope.spawn(move || compile(package, source));
        let threads = Vec::from_iter(sources().into_iter().map(start));
        threads.into_iter().try_for_each(|thread| thread.join().expect("compiling does not panic"))
    })
}
