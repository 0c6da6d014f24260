//! Runs the code in the README and in `docs/` as doc tests, and checks the pages' links.
//!
//! A block is a whole program, with no hidden lines, since GitHub would show them. One that needs a
//! file or a GPU is marked `no_run`. A page that gains its first block joins the list below.

#![forbid(unsafe_code)]

#[cfg(test)]
mod checks;
#[cfg(all(test, unix))]
mod nvcc;
#[cfg(test)]
mod page;

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )+

        /// The pages whose code is tested, from the repository's root.
        #[cfg(test)]
        const INCLUDED: &[&str] = &[$($path),+];
    };
}

pages! {
    readme: "README.md",
    backends: "docs/backends.md",
    coming_from: "docs/coming-from.md",
    contributing: "docs/contributing.md",
    conv: "docs/conv.md",
    cuda: "docs/cuda.md",
    distributed: "docs/distributed.md",
    files: "docs/files.md",
    graphs: "docs/graphs.md",
    interop: "docs/interop.md",
    matmul: "docs/matmul.md",
    memory: "docs/memory.md",
    onnx: "docs/onnx.md",
    ops: "docs/ops.md",
    ownership: "docs/ownership.md",
    quantised: "docs/quantised.md",
    random: "docs/random.md",
    tensors: "docs/tensors.md",
    training: "docs/training.md",
    blas_crate: "crates/tensor-blas/README.md",
    conv_crate: "crates/tensor-conv/README.md",
    core_crate: "crates/tensor-core/README.md",
    cuda_crate: "crates/tensor-cuda/README.md",
    dist_crate: "crates/tensor-dist/README.md",
    fill_crate: "crates/tensor-fill/README.md",
    graph_crate: "crates/tensor-graph/README.md",
    io_crate: "crates/tensor-io/README.md",
    onnx_crate: "crates/tensor-onnx/README.md",
    ops_crate: "crates/tensor-ops/README.md",
    pool_crate: "crates/tensor-pool/README.md",
    quant_crate: "crates/tensor-quant/README.md",
    rand_crate: "crates/tensor-rand/README.md",
}
