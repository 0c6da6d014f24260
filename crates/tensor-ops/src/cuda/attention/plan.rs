//! Choosing a kernel, and cutting attention into tasks for its blocks.
//!
//! The choice depends on the sizes and on the card's architecture, and never on how many multiprocessors it has.

use tensor_core::DType;
use tensor_cuda::__private::THREADS;
use tensor_cuda::Properties;

use super::kernels::{DEPTHS, Method, Stride, Tiling, WIDEST, real_size};
use crate::backend::AttentionArgs;

/// The blocks that a large card runs at once.
const WAVE: usize = 264;
/// The blocks for which a long stride is faster than a short one, which would make more of them.
const LONG_STRIDE_TASKS: usize = WAVE / 4;
/// Up to this many keys are not worth a second launch.
const UNSPLIT_KEYS: usize = 512;
/// A split has a multiple of this many keys, which is a whole number of any kernel's tiles.
const SPAN_UNIT: usize = 128;
/// The keys and values that the second-level cache is trusted to keep.
const CACHED_BYTES: usize = 16 << 20;

pub(super) struct Sizes {
    pub(super) dtype: DType,
    /// The matrices of queries.
    batch: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) d: usize,
    pub(super) dv: usize,
    causal: bool,
}

/// `problem.cuh` explains the fields that a `Problem` also has.
pub(super) struct Plan {
    pub(super) method: Method,
    pub(super) tasks: usize,
    pub(super) bands: usize,
    pub(super) strips: usize,
    pub(super) splits: usize,
    pub(super) span: usize,
    pub(super) section: usize,
    pub(super) key_warps: usize,
    pub(super) partial_bytes: usize,
}

impl Sizes {
    pub(super) fn of(args: &AttentionArgs<'_>) -> Sizes {
        let axes = args.out.shape().len() - 2;
        let [[queries, d], [keys, dv]] =
            [args.q, args.v].map(|x| [x.shape()[axes], x.shape()[axes + 1]]);
        let batch = args.out.shape()[..axes].iter().product();
        Sizes { dtype: args.out.dtype(), batch, queries, keys, d, dv, causal: args.causal }
    }

    /// The rows of the result.
    pub(super) fn all_rows(&self) -> usize {
        self.batch * self.queries
    }

    /// The head size that the fused kernel needs.
    fn depth(&self) -> usize {
        self.d.max(self.dv.min(WIDEST)).clamp(DEPTHS[0], 1 << 30).next_power_of_two()
    }

    /// The fused kernel with a short stride, if the card has one for this type and depth.
    fn short(&self, card: &Properties, depth: usize) -> Option<Tiling> {
        let tiling = Tiling { depth, stride: Stride::Short };
        let exists = DEPTHS.contains(&depth) && tiling.exists_for(self.dtype);
        (exists && card.compute_capability >= (8, 0)).then_some(tiling)
    }

    /// The fused kernel with a long stride, if there is one.
    fn long(&self, card: &Properties, short: Tiling) -> Option<Tiling> {
        let warpgroup = (card.compute_capability == (9, 0)).then_some(Stride::Warpgroup);
        let tilings = warpgroup.into_iter().chain([Stride::Long]);
        tilings.map(|stride| Tiling { stride, ..short }).find(|long| long.exists_for(self.dtype))
    }

    /// Whether the fused kernel can count the keys, the columns and the tasks in 32 bits.
    fn fits_32_bits(&self) -> bool {
        let tasks = self.all_rows().saturating_mul(self.dv.div_ceil(WIDEST));
        self.keys.max(self.dv).max(tasks) < 1 << 30
    }

    fn method(&self, card: &Properties, heads: usize, rows: usize) -> Method {
        let Some(short) = self.short(card, self.depth()).filter(|_| self.fits_32_bits()) else {
            return Method::General;
        };
        // A long stride's sums are not compensated. With this many keys, they lose less than the result's rounding.
        let most_keys = if self.dtype == DType::F16 { 1 << 15 } else { 1 << 18 };
        let pays = |long: &Tiling| {
            let full = Method::Fused(*long).rows();
            rows > full / 2 && heads * rows.div_ceil(full) >= LONG_STRIDE_TASKS
        };
        let long = self.long(card, short).filter(pays).filter(|_| self.keys <= most_keys);
        Method::Fused(long.unwrap_or(short))
    }

    /// `group` is the number of query heads that share a head of keys.
    pub(super) fn plan(&self, card: &Properties, group: usize) -> Plan {
        let (heads, rows) = (self.batch / group, self.queries * group);
        let method = self.method(card, heads, rows);
        let strips = self.dv.div_ceil(method.columns(self.dtype));
        let bands = |key_warps: usize| rows.div_ceil(method.rows() / key_warps);
        let unsplit = |key_warps| heads * strips * bands(key_warps);

        let can_split = !matches!(method, Method::Fused(tiling) if tiling.stride != Stride::Short);
        let wanted = if can_split { (WAVE / unsplit(1)).clamp(1, self.most_splits()) } else { 1 };
        let span = self.keys.div_ceil(wanted).max(1).next_multiple_of(SPAN_UNIT);
        let splits = self.keys.div_ceil(span).max(1);
        // Warps share rows while that costs no more blocks, or while the card has room for more.
        let mut key_warps = 1;
        while key_warps < method.most_key_warps(self.dtype)
            && (bands(2 * key_warps) == 1 || unsplit(2 * key_warps) * splits <= WAVE)
        {
            key_warps *= 2;
        }

        let head_bytes = self.keys.saturating_mul((self.d + self.dv) * self.dtype.size());
        let section = if self.causal { CACHED_BYTES / head_bytes.max(1) } else { 1 };
        let partials = if splits > 1 { self.all_rows() * splits * (self.dv + 2) } else { 0 };
        Plan {
            method,
            tasks: unsplit(key_warps) * splits,
            bands: bands(key_warps),
            strips,
            splits,
            span,
            section: section.clamp(1, heads),
            key_warps,
            partial_bytes: partials * real_size(self.dtype),
        }
    }

    fn most_splits(&self) -> usize {
        if self.keys <= UNSPLIT_KEYS { 1 } else { (self.keys / SPAN_UNIT).min(THREADS) }
    }

    /// The most work memory that a plan takes for these sizes or smaller ones.
    pub(super) fn most_partial_bytes(&self) -> usize {
        if self.most_splits() == 1 {
            return 0;
        }
        let of_all_rows = self.all_rows().saturating_mul(self.most_splits());
        let short = Method::Fused(Tiling { depth: WIDEST, stride: Stride::Short });
        let of_a_wave = WAVE * short.rows() * (self.dv.min(WIDEST) + 2);
        of_all_rows.saturating_mul(self.dv + 2).min(of_a_wave) * real_size(self.dtype)
    }

    /// Every kernel that a plan can use with these sizes or smaller ones. The head size stays as it is unless it
    /// `varies`.
    pub(super) fn methods_within(&self, card: &Properties, varies: bool) -> Vec<Method> {
        let depth = self.depth();
        let depths = DEPTHS.into_iter().filter(|&other| other == depth || varies && other < depth);
        let mut methods = Vec::new();
        for short in depths.filter_map(|depth| self.short(card, depth)) {
            let enough_rows =
                |long: &Method| self.all_rows() > LONG_STRIDE_TASKS * (long.rows() / 2);
            methods.push(Method::Fused(short));
            methods.extend(self.long(card, short).map(Method::Fused).filter(enough_rows));
        }
        let always_fused = self.short(card, depth).is_some() && self.fits_32_bits();
        methods.extend((!always_fused).then_some(Method::General));
        methods.extend((self.most_splits() > 1).then_some(Method::Merge));
        methods
    }
}
