//! What the `.cu` files share.

/// What the sources can include besides the prelude.
pub(super) fn headers() -> Vec<(&'static str, String)> {
    let all = [
        ("attention/mend.cuh", include_str!("attention/mend.cuh")),
        ("attention/online.cuh", include_str!("attention/online.cuh")),
        ("attention/problem.cuh", include_str!("attention/problem.cuh")),
        ("attention/products.cuh", include_str!("attention/products.cuh")),
        ("chunk.cuh", include_str!("chunk.cuh")),
        ("computed.cuh", include_str!("computed.cuh")),
        ("key.cuh", include_str!("key.cuh")),
        ("largest.cuh", include_str!("largest.cuh")),
        ("list.cuh", include_str!("list.cuh")),
        ("multiply_rows.cuh", include_str!("multiply_rows.cuh")),
        ("norm.cuh", include_str!("norm.cuh")),
        ("pointwise.cuh", include_str!("pointwise.cuh")),
        ("reduce.cuh", include_str!("reduce.cuh")),
        ("reduction.cuh", include_str!("reduction.cuh")),
        ("scan.cuh", include_str!("scan.cuh")),
        ("scatter.cuh", include_str!("scatter.cuh")),
        ("search_rows.cuh", include_str!("search_rows.cuh")),
        ("softmax.cuh", include_str!("softmax.cuh")),
        ("sum.cuh", include_str!("sum.cuh")),
        ("sum_rows.cuh", include_str!("sum_rows.cuh")),
        ("team.cuh", include_str!("team.cuh")),
        ("tiles.cuh", include_str!("tiles.cuh")),
        ("top_k.cuh", include_str!("top_k.cuh")),
        ("unrolled.cuh", include_str!("unrolled.cuh")),
    ];
    all.map(|(name, text)| (name, text.into())).into()
}
