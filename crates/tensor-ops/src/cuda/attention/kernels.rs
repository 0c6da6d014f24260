//! The kernels of attention. Each is compiled for one element type, and a fused one for one head size too.

use std::sync::LazyLock;

use tensor_core::DType::{self, Bf16, F16, F32, F64};
use tensor_cuda::__private::{Grid, Source};

/// The head sizes that the fused kernel is compiled for. It pads a smaller head with zeros.
pub(super) const DEPTHS: [usize; 4] = [32, 64, 128, 256];
/// The most columns of the result that a block of the fused kernel takes.
pub(super) const WIDEST: usize = 128;
/// The rows of a warp of the fused kernel.
const WARP_ROWS: usize = 16;
/// The rows of a block of the general kernel, and the bytes of each that it takes in the type that is computed in.
const GENERAL_ROWS: usize = 32;
const GENERAL_ROW_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// `fused.cuh`, on tensor cores.
    Fused(Tiling),
    /// `general.cuh`, for any type, head size and card.
    General,
    /// `merge.cuh`, which follows either of those if the keys were split.
    Merge,
}

/// One build of the fused kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tiling {
    /// One of [`DEPTHS`].
    pub(super) depth: usize,
    pub(super) stride: Stride,
}

/// How many keys the fused kernel multiplies at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stride {
    /// 16 keys, so that warps can share out a tile's keys where there are few rows. Its sums are compensated.
    Short,
    /// A whole tile. It is for half types.
    Long,
    /// The same with the products of warpgroups, which only sm_90 has.
    Warpgroup,
}

impl Tiling {
    pub(super) fn exists_for(self, dtype: DType) -> bool {
        match (dtype, self.stride) {
            (F32, Stride::Short) => self.depth <= 128,
            (F16 | Bf16, Stride::Warpgroup) => self.depth >= 64,
            _ => matches!(dtype, F16 | Bf16),
        }
    }

    fn warps(self) -> usize {
        if self.stride == Stride::Warpgroup { 8 } else { 4 }
    }

    fn width(self) -> usize {
        self.depth.min(WIDEST)
    }

    /// The bytes of a key with its value.
    fn key_bytes(self, dtype: DType) -> usize {
        (self.depth + self.width()) * dtype.size()
    }

    /// The keys of a tile. But for warpgroups, a block fits the 99 KiB that every card from sm_80 on allows.
    fn tile(self, dtype: DType) -> usize {
        match self.stride {
            Stride::Warpgroup if self.depth <= 128 => 128,
            Stride::Warpgroup => 64,
            _ if self.key_bytes(dtype) > 512 => 32,
            _ => 64,
        }
    }

    fn step(self, dtype: DType) -> usize {
        if self.stride == Stride::Short { 16 } else { self.tile(dtype).min(64) }
    }

    /// The size of `Shared` in `fused.cuh`, which checks it.
    fn shared_bytes(self, dtype: DType) -> usize {
        let (rows, tile) = (self.warps() * WARP_ROWS, self.tile(dtype));
        rows * self.depth * dtype.size() + 2 * tile * self.key_bytes(dtype) + rows * 40 + tile
    }

    pub(super) fn grid(self, dtype: DType, blocks: usize) -> Grid {
        Grid { blocks, threads: self.warps() * 32, shared_bytes: self.shared_bytes(dtype) }
    }

    fn text(self, dtype: DType) -> String {
        let (short, warpgroups) = (self.stride == Stride::Short, self.stride == Stride::Warpgroup);
        // The blocks that must fit a multiprocessor, which caps the registers.
        let blocks = match (self.stride, self.depth * dtype.size()) {
            (Stride::Warpgroup, 128) => 2,
            (Stride::Warpgroup, _) => 1,
            (_, 64) | (Stride::Short, 128) => 3,
            _ => 2,
        };
        let constants = [
            ("SINGLES", (dtype == F32).into()),
            ("DEPTH", self.depth),
            ("WIDTH", self.width()),
            ("WARPS", self.warps()),
            ("TILE", self.tile(dtype)),
            ("STEP", self.step(dtype)),
            ("AHEAD", 1),
            ("LATE", 1),
            ("TWO_PARTS", 1),
            ("BLOCKS", blocks),
            ("COMPENSATED", short.into()),
            ("WARPGROUPS", warpgroups.into()),
            ("HOLDS_QUERIES", (!short && self.depth <= 128).into()),
            ("SHARED_BYTES", self.shared_bytes(dtype)),
        ];
        let constants = constants.map(|(name, value)| format!("#define {name} {value}\n")).concat();
        let cards = if warpgroups { "== 900" } else { ">= 800" };
        format!("{constants}#if __CUDA_ARCH__ {cards}\n#include \"attention/fused.cuh\"\n#endif\n")
    }
}

/// The bytes of the type that `dtype` is computed in.
pub(super) fn real_size(dtype: DType) -> usize {
    dtype.size().max(F32.size())
}

impl Method {
    /// The most rows that a block takes.
    pub(super) fn rows(self) -> usize {
        if let Method::Fused(tiling) = self { tiling.warps() * WARP_ROWS } else { GENERAL_ROWS }
    }

    /// The most columns of the result that a block takes.
    pub(super) fn columns(self, dtype: DType) -> usize {
        match self {
            Method::Fused(tiling) => tiling.width(),
            _ => GENERAL_ROW_BYTES / real_size(dtype),
        }
    }

    /// The most warps that can take the same rows and different keys.
    pub(super) fn most_key_warps(self, dtype: DType) -> usize {
        match self {
            Method::Fused(tiling) if tiling.stride == Stride::Short => {
                tiling.tile(dtype) / tiling.step(dtype)
            }
            _ => 1,
        }
    }

    /// The name of the kernel's function.
    pub(super) fn entry(self) -> &'static str {
        match self {
            Method::Fused(_) => "attention_fused",
            Method::General => "attention_general",
            Method::Merge => "attention_merge",
        }
    }

    pub(super) fn source(self, dtype: DType) -> &'static Source {
        let found = BUILDS.iter().find(|build| (build.method, build.dtype) == (self, dtype));
        &found.expect("a plan chooses only a kernel that exists").source
    }

    fn build(self, dtype: DType) -> Build {
        let (name, body) = match self {
            Method::Fused(tiling @ Tiling { depth, stride }) => {
                (format!(" {depth} {stride:?}"), tiling.text(dtype))
            }
            Method::General => {
                let rows = format!("#define TILE {GENERAL_ROWS}\n");
                let width = format!("#define WIDTH_BYTES {GENERAL_ROW_BYTES}\n");
                (String::new(), rows + &width + "#include \"attention/general.cuh\"\n")
            }
            Method::Merge => (String::new(), "#include \"attention/merge.cuh\"\n".into()),
        };
        let name = format!("{} {dtype}{name}", self.entry()).to_lowercase().replace(' ', "_");
        let (constant, real) = (dtype.to_string(), if dtype == F64 { "double" } else { "float" });
        let text =
            format!("#define TYPE {}\ntypedef {real} Real;\n{body}", constant.to_uppercase());
        Build {
            method: self,
            dtype,
            source: Source::with_headers(name.leak(), text.leak(), headers),
        }
    }
}

struct Build {
    method: Method,
    dtype: DType,
    source: Source,
}

/// Every kernel for every type. Each is compiled at its first use.
static BUILDS: LazyLock<Vec<Build>> = LazyLock::new(|| {
    let strides = [Stride::Short, Stride::Long, Stride::Warpgroup];
    let tilings = DEPTHS.map(|depth| strides.map(|stride| Tiling { depth, stride })).concat();
    let of_type = |dtype| {
        let fused = tilings.iter().filter(move |tiling| tiling.exists_for(dtype));
        let methods = fused.copied().map(Method::Fused).chain([Method::General, Method::Merge]);
        methods.map(move |method| method.build(dtype))
    };
    [F32, F16, Bf16, F64].into_iter().flat_map(of_type).collect()
});

pub(super) fn all_sources() -> Vec<&'static Source> {
    BUILDS.iter().map(|build| &build.source).collect()
}

fn headers() -> Vec<(&'static str, String)> {
    let all = [
        ("attention/fused.cuh", include_str!("fused.cuh")),
        ("attention/general.cuh", include_str!("general.cuh")),
        ("attention/instructions.cuh", include_str!("instructions.cuh")),
        ("attention/mend.cuh", include_str!("mend.cuh")),
        ("attention/merge.cuh", include_str!("merge.cuh")),
        ("attention/problem.cuh", include_str!("problem.cuh")),
        ("attention/products.cuh", include_str!("products.cuh")),
        ("attention/softmax.cuh", include_str!("softmax.cuh")),
        ("attention/tile.cuh", include_str!("tile.cuh")),
        ("largest.cuh", include_str!("../largest.cuh")),
        ("sum.cuh", include_str!("../sum.cuh")),
    ];
    all.map(|(name, text)| (name, text.into())).into()
}
