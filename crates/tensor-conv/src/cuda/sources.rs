//! The kernels' source code.

use tensor_blas::Activation;
use tensor_cuda::__private::Source;

fn headers() -> Vec<(&'static str, String)> {
    vec![Activation::header(), ("images.cuh", include_str!("images.cuh").into())]
}

pub(super) static CONV: Source = Source::with_headers("conv.cu", include_str!("conv.cu"), headers);
pub(super) static POOL: Source = Source::with_headers("pool.cu", include_str!("pool.cu"), headers);
