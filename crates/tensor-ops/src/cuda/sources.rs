//! What the `.cu` files share.

use tensor_cuda::__private::Source;

/// What the sources can include besides the prelude.
pub(super) fn headers() -> Vec<(&'static str, String)> {
    let all = [
        ("line.cuh", include_str!("line.cuh")),
        ("pointwise.cuh", include_str!("pointwise.cuh")),
        ("reduce.cuh", include_str!("reduce.cuh")),
        ("rows.cuh", include_str!("rows.cuh")),
        ("sum.cuh", include_str!("sum.cuh")),
        ("unrolled.cuh", include_str!("unrolled.cuh")),
    ];
    all.map(|(name, text)| (name, text.into())).into()
}

/// The name of the kernel in a file that has just one.
pub(super) fn only_kernel(source: &Source) -> &'static str {
    source.name().trim_end_matches(".cu")
}
