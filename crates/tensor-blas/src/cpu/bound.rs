//! The most scratch that a family of problems needs.
//!
//! Scratch does not grow steadily with the sizes: a smaller product may take another path, or have
//! fewer and larger blocks. So this module follows each choice that a run makes (folding the batch,
//! transposing, the path and the block sizes) with ranges in place of numbers. Where a range allows
//! both answers, it follows both. With one number in each range, the bound is the exact size.

use tensor_core::DType;

use super::extremes::scale_fits;
use super::kernels::{KernelSet, Kernels};
use super::path::{FEW_SUMS, MOST_SUMS, Path};
use super::product::{FEW_COLUMNS, Product, TRANSPOSING_DEPTH};
use super::products::Products;
use super::strategy::{self, CROWDING_STEP, even, padded};
use crate::backend::{BATCH_RANK, Operand, Problem, StrideVariation, Variation};

/// The values that a size or a stride may have, from `least` to `most`.
#[derive(Clone, Copy)]
struct Span<T = usize> {
    least: T,
    most: T,
}

impl<T: Copy + Ord> Span<T> {
    fn only(value: T) -> Self {
        Span { least: value, most: value }
    }

    fn is_fixed(self) -> bool {
        self.least == self.most
    }

    fn is(self, value: T) -> bool {
        self.is_fixed() && self.least == value
    }

    fn may_be(self, value: T) -> bool {
        (self.least..=self.most).contains(&value)
    }
}

impl Span {
    /// The part from `least` to `most`, unless that is empty.
    fn within(self, least: usize, most: usize) -> Option<Span> {
        let (least, most) = (self.least.max(least), self.most.min(most));
        (least <= most).then_some(Span { least, most })
    }

    /// The parts that are left by cutting after each of the ascending `ends`.
    fn cut<const N: usize>(self, ends: [usize; N]) -> impl Iterator<Item = Span> {
        let starts = [0].into_iter().chain(ends.map(|end| end + 1));
        let parts = starts.zip(ends.into_iter().chain([usize::MAX]));
        parts.filter_map(move |(least, most)| self.within(least, most))
    }

    /// The block sizes that [`even`] may give for these lengths and these limits.
    fn blocks(self, limit: Span, unit: usize) -> Span {
        if self.is_fixed() && limit.is_fixed() {
            Span::only(even(self.most, limit.most, unit))
        } else if self.most <= limit.least {
            Span { least: self.least.max(1), most: self.most.max(1) }
        } else {
            let least = self.least.min(limit.least.saturating_sub(unit) / 2).max(1);
            Span { least, most: self.most.min(limit.most).max(unit) }
        }
    }
}

/// What is known of a matrix of the family.
#[derive(Clone, Copy)]
struct MatrixFamily {
    dtype: DType,
    row_stride: Span<isize>,
    column_stride: Span<isize>,
}

impl MatrixFamily {
    /// `strides` are those at the `largest` number of columns, and `columns` are the numbers to cover.
    fn new(operand: &Operand, variation: StrideVariation, largest: usize, columns: Span) -> Self {
        let [row_stride, column_stride] = [0, 1].map(|axis| match operand.strides[axis] {
            _ if variation.matrix[axis] && !variation.contiguous => {
                Span { least: isize::MIN, most: isize::MAX }
            }
            stride if variation.contiguous && axis == 0 && stride == largest as isize => {
                Span { least: columns.least as isize, most: columns.most as isize }
            }
            stride => Span::only(stride),
        });
        MatrixFamily { dtype: operand.dtype, row_stride, column_stride }
    }

    fn t(self) -> Self {
        MatrixFamily { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    /// Whether the rows may be a multiple of [`CROWDING_STEP`] bytes apart.
    fn may_crowd(self) -> bool {
        let (Span { least, most }, unit) =
            (self.row_stride, CROWDING_STEP / self.dtype.size() as isize);
        least % unit == 0 || least.div_euclid(unit) < most.div_euclid(unit)
    }
}

/// The problems of a family, once the batch axes from `axes` on are folded or left behind.
#[derive(Clone, Copy)]
struct Folding<'a> {
    problem: Problem<'a>,
    variation: Variation,
    axes: usize,
    /// The rows, with the folded axes.
    m: Span,
    /// Whether every problem has so far been folded just as the largest.
    as_largest: bool,
}

/// Whether a batch axis continues an operand's rows, in the problems that have more than one row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Continues {
    Never,
    Maybe,
    Always,
}

impl Folding<'_> {
    /// The operands whose rows a fold lengthens, which are all but `b`.
    fn tall(&mut self) -> impl Iterator<Item = (&mut Operand, &mut StrideVariation)> {
        let Problem { a, c, bias, residual, .. } = &mut self.problem;
        let Variation { a: of_a, c: of_c, bias: of_bias, residual: of_residual, .. } =
            &mut self.variation;
        let addends = [bias.as_mut().zip(Some(of_bias)), residual.as_mut().zip(Some(of_residual))];
        [(a, of_a), (c, of_c)].into_iter().chain(addends.into_iter().flatten())
    }

    /// The weakest answer of any tall operand.
    fn continues(mut self, axis: usize) -> Continues {
        let Folding { m, as_largest, .. } = self;
        let answers = self.tall().map(|(operand, strides)| {
            let (row, batch) = (operand.strides[0], operand.batch_strides[axis]);
            let fixed = !strides.matrix[0] && !strides.batch;
            if strides.contiguous && as_largest || fixed && (m.is_fixed() || row == 0) {
                let continues = batch == row.wrapping_mul(m.most as isize);
                if continues { Continues::Always } else { Continues::Never }
            } else if fixed && !m.may_be(batch.wrapping_div(row) as usize) {
                Continues::Never
            } else {
                Continues::Maybe
            }
        });
        answers.fold(Continues::Always, Ord::min)
    }

    /// Turns `axis` into rows. A single row takes the axis's stride for its own.
    fn fold(mut self, axis: usize) -> Self {
        let Folding { m, as_largest, .. } = self;
        for (operand, strides) in self.tall().filter(|_| m.may_be(1)) {
            if m.is(1) {
                (operand.strides[0], strides.matrix[0]) =
                    (operand.batch_strides[axis], strides.batch);
            } else if operand.strides[0] != 0 || operand.batch_strides[axis] != 0 || strides.batch {
                strides.matrix[0] = true;
            }
            strides.contiguous &= as_largest;
        }
        let size = self.problem.batch[axis];
        let least = if self.variation.batch[axis] { m.least } else { m.least * size };
        Folding { axes: axis, m: Span { least, most: m.most * size }, ..self }
    }
}

/// Batches of up to `count` products, which are already folded and oriented.
#[derive(Clone, Copy)]
struct ProductFamily {
    count: usize,
    m: Span,
    k: Span,
    n: Span,
    a: MatrixFamily,
    b: MatrixFamily,
    c: MatrixFamily,
}

/// The most scratch, and the most threads, that any problem of a family takes.
pub(super) struct Bound {
    pub bytes: usize,
    pub threads: usize,
    set: &'static KernelSet,
    device_threads: usize,
    /// The largest product, for what the whole family shares: the packing, scale and epilogue.
    largest: Product,
}

impl Bound {
    pub fn new(
        set: &'static KernelSet,
        device_threads: usize,
        largest: &Problem<'_>,
        variation: &Variation,
    ) -> Bound {
        let first = Products::unfolded(largest).first;
        let mut bound = Bound { bytes: 0, threads: 1, set, device_threads, largest: first };
        let (mut problem, mut variation) = (*largest, *variation);
        if problem.packing.is_some() {
            (problem.b.strides, variation.b) = (first.b.strides, StrideVariation::default());
        }
        let [m, k, n] = [0, 1, 2].map(|axis| {
            let most = problem.sizes[axis];
            Span { least: if variation.sizes[axis] { most.min(1) } else { most }, most }
        });
        let unfolded = Folding { problem, variation, axes: BATCH_RANK, m, as_largest: true };
        if k.most > 0 {
            bound.cover_foldings(unfolded, k, n);
        }
        if k.most == 0 || variation.sizes[1] {
            bound.cover_orientations(&unfolded, Span::only(0), n);
        }
        bound
    }

    /// Follows [`Products::folded`], and covers each point at which the folding may stop.
    fn cover_foldings(&mut self, mut folding: Folding<'_>, k: Span, n: Span) {
        let Folding { problem, variation, axes, m, .. } = folding;
        let Some(axis) = (0..axes).rfind(|&axis| problem.batch[axis] > 1) else {
            return self.cover_orientations(&folding, k, n);
        };
        let shares_b = problem.b.batch_strides[axis] == 0;
        let continues = if m.is(1) { Continues::Always } else { folding.continues(axis) };
        if !shares_b || continues != Continues::Always {
            self.cover_orientations(&folding, k, n);
            folding.as_largest = false;
        }
        if shares_b && continues != Continues::Never {
            return self.cover_foldings(folding.fold(axis), k, n);
        }
        // Any axis continues a single row, and an axis of size 1 stops no folding.
        if shares_b && m.may_be(1) {
            self.cover_foldings(Folding { m: Span::only(1), ..folding }.fold(axis), k, n);
        }
        if variation.batch[axis] {
            self.cover_foldings(Folding { axes: axis, ..folding }, k, n);
        }
    }

    /// Follows [`Product::oriented`].
    fn cover_orientations(&mut self, folding: &Folding<'_>, k: Span, n: Span) {
        let Folding { problem, variation, axes, m, .. } = *folding;
        let count = problem.batch[..axes].iter().product();
        let ([_, largest_k, largest_n], lanes) =
            (problem.sizes, self.set.reading(problem.a.dtype).lanes);
        for k in k.cut([1, lanes - 1, TRANSPOSING_DEPTH - 1]) {
            for n in n.cut([1, FEW_COLUMNS]) {
                let a = MatrixFamily::new(&problem.a, variation.a, largest_k, k);
                let b = match problem.packing {
                    Some(_) => MatrixFamily::new(&problem.b, variation.b, 0, n),
                    None => MatrixFamily::new(&problem.b, variation.b, largest_n, n),
                };
                let c = MatrixFamily::new(&problem.c, variation.c, largest_n, n);
                let mut family = ProductFamily { count, m, k, n, a, b, c };
                if n.most <= FEW_COLUMNS
                    && k.least >= TRANSPOSING_DEPTH
                    && problem.packing.is_none()
                {
                    if let Some(tall) = m.within(n.least + 1, usize::MAX) {
                        let (a, b, c) = (b.t(), a.t(), c.t());
                        self.cover_paths(ProductFamily { m: n, n: tall, a, b, c, ..family });
                    }
                    let Some(short) = m.within(1, n.most) else { continue };
                    family.m = short;
                }
                if n.is(1) {
                    (family.b.column_stride, family.c.column_stride) =
                        (Span::only(1), Span::only(1));
                }
                if k.is(1) {
                    family.a.column_stride = Span::only(1);
                }
                self.cover_paths(family);
            }
        }
    }

    /// Follows the choice of path in [`Strategy::new`](strategy::Strategy::new).
    fn cover_paths(&mut self, family: ProductFamily) {
        let ProductFamily { m, k, n, a, b, .. } = family;
        let (kernels, packed) = (self.set.reading(b.dtype), self.largest.packing.is_some());
        let mut cover = |path: Path, least_rows: usize, most_rows: usize| {
            let Some(m) = m.within(least_rows, most_rows) else { return };
            for k in k.cut([path.most_depth(kernels, packed)]) {
                let (family, sizes) = (ProductFamily { m, k, ..family }, [m.most, k.most, n.most]);
                let threads =
                    strategy::threads_for(kernels, family.count, sizes, self.device_threads);
                let each = strategy::lent(thread_bytes(kernels, path, family, &self.largest));
                (self.bytes, self.threads) =
                    (self.bytes.max(threads * each), self.threads.max(threads));
            }
        };
        // Each path that is sure to take its rows leaves only taller products to the next.
        let (mut least_rows, tile_rows) = (1, kernels.direct.len());
        let may_dot = b.row_stride.may_be(1) && (n.is(1) || !b.column_stride.is(1));
        if !packed && may_dot && k.most >= kernels.lanes {
            cover(Path::Dots, 1, strategy::most_dot_rows(k.most));
            if b.row_stride.is(1)
                && (n.is(1) || !b.column_stride.may_be(1))
                && k.least >= kernels.lanes
            {
                least_rows = strategy::most_dot_rows(k.least) + 1;
            }
        }
        if b.column_stride.may_be(1) {
            let step = b.row_stride.least.unsigned_abs().max(b.row_stride.most.unsigned_abs());
            let b_bytes = k.most.saturating_mul(step).saturating_mul(b.dtype.size());
            if !packed && strategy::is_long(kernels, n.most, b_bytes) {
                cover(Path::Streams, least_rows, strategy::most_stream_rows(kernels));
            }
            let few_rows = strategy::most_few_rows(kernels, b.dtype, packed);
            cover(Path::FewRows, least_rows, few_rows);
            if b.column_stride.is(1) {
                least_rows = least_rows.max(few_rows + 1);
            }
        }
        if a.dtype == DType::Bf16 && kernels.pairs.is_some() {
            cover(Path::Panels, least_rows, 2 * tile_rows);
            cover(Path::Pairs, least_rows.max(2 * tile_rows + 1), usize::MAX);
        } else {
            cover(Path::Panels, least_rows, usize::MAX);
        }
    }
}

/// The most scratch of one thread, for products that take `path`. Either all of them or none fit in
/// one block of `k`.
fn thread_bytes(kernels: &Kernels, path: Path, family: ProductFamily, largest: &Product) -> usize {
    let ProductFamily { m, k, n, a, c, .. } = family;
    let (size, width, tile_rows) = (kernels.size, kernels.width(), kernels.direct.len());
    let (packing, output) = (largest.packing, largest.output);
    let most_depth = path.most_depth(kernels, packing.is_some());
    let depth = k.blocks(Span::only(most_depth), path.depth_unit());
    let a_dtype = path.a_dtype(kernels);
    let row_bytes = |depth| padded(depth, a_dtype.size()) * a_dtype.size();
    let [least, most] = [depth.most, depth.least].map(|x| strategy::most_rows(row_bytes(x)));
    let rows = m.blocks(Span { least, most }, tile_rows);

    let copies_a = match path {
        _ if a.dtype != a_dtype || !a.column_stride.is(1) => true,
        Path::Pairs => !k.is_fixed() || k.most % 2 == 1,
        Path::Dots | Path::FewRows | Path::Streams => false,
        Path::Panels => {
            strategy::crowding_matters(kernels, [rows.most, depth.most, n.most]) && a.may_crowd()
        }
    };
    let a_room = strategy::room_for_a().max(tile_rows * row_bytes(depth.most));
    let a_bytes = if copies_a { (rows.most * row_bytes(depth.most)).min(a_room) } else { 0 };

    let whole_panels =
        n.is_fixed() && n.most.is_multiple_of(width) && packing.is_none_or(|x| x == width);
    let has_totals = path.has_totals(kernels, k.most, packing.is_some());
    let sums_apart = path == Path::Streams
        || has_totals
        || !scale_fits(largest.scale, kernels.real)
        || c.dtype != kernels.real
        || !c.column_stride.is(1)
        || output.accumulate && output.activation.is_some();
    let sums = if !sums_apart {
        0
    } else if path.is_by_panels() && k.most <= most_depth {
        rows.most * width
    } else if rows.is_fixed() {
        let columns = n.blocks(Span::only(path.most_columns(kernels, rows.most)), width);
        rows.most * padded(columns.most, size)
    } else {
        // Taller blocks are narrower. Padding adds less than two cache lines to a row.
        let room = if path.is_by_panels() { MOST_SUMS } else { FEW_SUMS + rows.most * 2 * 64 };
        (rows.most * padded(n.most.min(room), size)).min(room / size)
    };
    let totals_bytes = if has_totals { sums * size_of::<f64>() } else { 0 };
    a_bytes.next_multiple_of(64)
        + path.panel_bytes(kernels, depth.most, whole_panels)
        + (sums * size).next_multiple_of(64)
        + totals_bytes.next_multiple_of(64)
}
