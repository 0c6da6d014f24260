//! The scratch bound, against the exact scratch of each product that it has to cover.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use tensor_core::backend::{Layout, RawView};
use tensor_core::{DType, Device};
use tensor_testkit::cases;

use super::on_every_kernel;
use crate::backend::{BlasKernels, Problem};
use crate::call::{Call, Options};
use crate::raw::{Packing, Product, Varying};
use crate::{Activation, PackedWeights};

const THREADS: [usize; 4] = [1, 2, 5, 16];

/// The size of an axis: a number, or one of a family's two symbols.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Size {
    Fixed(usize),
    Symbol(usize),
}

/// The value of each symbol.
type Symbols = [usize; 2];

impl Size {
    fn at(self, symbols: Symbols) -> usize {
        match self {
            Size::Fixed(size) => size,
            Size::Symbol(index) => symbols[index],
        }
    }

    fn varies(self) -> bool {
        matches!(self, Size::Symbol(_))
    }
}

/// A view whose sizes and strides depend on the symbols, as a graph's do.
#[derive(Clone, Debug)]
struct SymbolicView {
    shape: Vec<Size>,
    /// For each axis, the sizes whose product is its stride.
    strides: Vec<Vec<Size>>,
    reversed_axis: Option<usize>,
    contiguous: bool,
}

impl SymbolicView {
    fn contiguous(shape: &[Size]) -> SymbolicView {
        let strides = (1..=shape.len()).map(|next| shape[next..].to_vec()).collect();
        SymbolicView { shape: shape.to_vec(), strides, reversed_axis: None, contiguous: true }
    }

    /// Half are contiguous. The rest are transposed, permuted, sliced, reversed or broadcast.
    fn random(shape: &[Size], bounds: Symbols, rng: &mut StdRng) -> SymbolicView {
        let (rank, style) = (shape.len(), rng.random_range(0..10));
        let mut fastest_first = Vec::from_iter((0..rank).rev());
        match style {
            5 | 6 if rank > 1 => fastest_first.swap(0, 1),
            7 | 9 => fastest_first.shuffle(rng),
            _ => {}
        }
        let (mut strides, mut span) = (vec![Vec::new(); rank], Vec::new());
        for axis in fastest_first {
            strides[axis] = span.clone();
            let cut_from = Size::Fixed(shape[axis].at(bounds).next_multiple_of(512).max(2));
            match rng.random_range(0..4) {
                0 if style >= 8 => span.push(cut_from),
                1 if style == 9 => span.push(Size::Symbol(1)),
                2 if style == 9 => strides[axis] = vec![Size::Fixed(0)],
                _ => span.push(shape[axis]),
            }
        }
        let reversed_axis = (style == 9).then(|| rng.random_range(0..=rank));
        SymbolicView { shape: shape.to_vec(), strides, reversed_axis, contiguous: style < 5 }
    }

    fn at(&self, symbols: Symbols) -> Layout {
        // A view of a tensor that is empty is empty too, so such a stride is not left at zero.
        let factor = |size: &Size| match size.varies() && !self.shape.contains(size) {
            true => size.at(symbols).max(1),
            false => size.at(symbols),
        };
        let stride = |(axis, factors): (usize, &Vec<Size>)| {
            let sign = if self.reversed_axis == Some(axis) { -1 } else { 1 };
            sign * factors.iter().map(factor).product::<usize>() as isize
        };
        let shape = Vec::from_iter(self.shape.iter().map(|size| size.at(symbols)));
        Layout::strided(&shape, &Vec::from_iter(self.strides.iter().enumerate().map(stride)))
            .unwrap()
    }

    fn varying(&self) -> Varying {
        Varying {
            sizes: self.shape.iter().map(|size| size.varies()).collect(),
            strides: self
                .strides
                .iter()
                .map(|factors| factors.iter().any(|x| x.varies()))
                .collect(),
            contiguous: self.contiguous,
        }
    }
}

/// The products that one step of a graph may have to compute.
#[derive(Debug)]
struct Family {
    bounds: Symbols,
    dtypes: [DType; 2],
    /// `a`, `b`, the residual if there is one, and `c`.
    views: Vec<SymbolicView>,
    packing: Option<Packing>,
    scale: f64,
}

impl Family {
    /// `symbols` of the two symbols may be used, and no size is over `2^most_bits`.
    fn random(symbols: usize, most_bits: f64, device: &Device, rng: &mut StdRng) -> Family {
        use DType::{Bf16, F16, F32, F64};
        let number = |most_bits: f64, rng: &mut StdRng| {
            let any = rng.random_range(0.0..most_bits).exp2() as usize;
            *[any, any, any.next_power_of_two(), any.next_multiple_of(64)].choose(rng).unwrap()
        };
        let bounds = [0, 1].map(|i| if i < symbols { number(most_bits, rng) } else { 1 });
        let size = |most_bits: f64, rng: &mut StdRng| match symbols > 0 && rng.random_ratio(1, 3) {
            true => Size::Symbol(rng.random_range(0..symbols)),
            false => Size::Fixed(number(most_bits, rng)),
        };
        let [m, k, n] = [(); 3].map(|()| size(most_bits.max(12.0), rng));
        let rank = if most_bits > 12.0 { 0 } else { *[0, 0, 1, 2].choose(rng).unwrap() };
        let batch = Vec::from_iter((0..rank).map(|_| size(3.0, rng)));
        let b_batch = &batch[*[0, rank / 2, rank, rank].choose(rng).unwrap()..];
        let result = [&batch[..], &[m, n]].concat();
        let mut shapes = vec![[&batch[..], &[m, k]].concat(), [b_batch, &[k, n]].concat()];
        shapes
            .extend(rng.random::<bool>().then(|| result[rng.random_range(0..rank + 2)..].to_vec()));
        shapes.push(result);
        let all = [[F32; 2], [F32; 2], [F64; 2], [F16; 2], [Bf16; 2], [F32, F16], [F32, Bf16]];
        let dtypes = *all.choose(rng).unwrap();
        let packs = b_batch.is_empty() && !k.varies() && !n.varies() && rng.random();
        let packing = packs.then(|| {
            tensor_core::with_float!(dtypes[1], T => {
                let row = tensor_core::Tensor::from_fn(device, [1, n.at(bounds)], |_| T::default());
                PackedWeights::new(row.unwrap()).unwrap().as_raw().1.unwrap()
            })
        });
        let views = shapes.iter().map(|shape| SymbolicView::random(shape, bounds, rng)).collect();
        Family {
            bounds,
            dtypes,
            views,
            packing,
            scale: if rng.random_ratio(1, 9) { 1e-60 } else { 1.0 },
        }
    }

    fn with_product<R>(
        &self,
        symbols: Symbols,
        device: &Device,
        then: impl FnOnce(Product<'_>, RawView<'_>) -> R,
    ) -> R {
        let layouts = Vec::from_iter(self.views.iter().map(|view| view.at(symbols)));
        let view = |i: usize| {
            RawView::new(
                std::ptr::null_mut(),
                self.dtypes[usize::from(i == 1)],
                &layouts[i],
                device,
            )
        };
        let (packing, scale, residual) =
            (self.packing, self.scale, (layouts.len() > 3).then(|| view(2)));
        then(
            Product { packing, scale, residual, ..Product::new(view(0), view(1)) },
            view(layouts.len() - 1),
        )
    }

    fn bound(&self, device: &Device) -> usize {
        let varying = Vec::from_iter(self.views.iter().map(SymbolicView::varying));
        self.with_product(self.bounds, device, |product, c| {
            product.scratch_bound(c, &varying).unwrap()
        })
    }

    /// Applies `bytes` to the problem at these values of the symbols, unless its result is empty.
    fn measure(
        &self,
        symbols: Symbols,
        device: &Device,
        bytes: impl Fn(&Problem<'_>) -> usize,
    ) -> usize {
        self.with_product(symbols, device, |Product { a, b, packing, scale, residual, .. }, c| {
            let options = Options { scale, residual, ..Options::NONE };
            measure(&Call { a, b, packing, options: &options }, c, bytes)
        })
    }

    /// The most exact scratch at these values of the symbols, none of which may be over the bound.
    fn most(&self, values: impl Iterator<Item = Symbols>, device: &Device) -> usize {
        let bound = self.bound(device);
        let checked = |symbols| {
            let exact = self.measure(symbols, device, exact);
            assert!(exact <= bound, "{exact} > {bound} at {symbols:?} on {device:?}: {self:?}");
            exact
        };
        values.map(checked).max().unwrap()
    }
}

fn measure(call: &Call<'_>, c: RawView<'_>, bytes: impl Fn(&Problem<'_>) -> usize) -> usize {
    call.problem(&call.shapes().unwrap(), c, c.device()).unwrap().as_ref().map_or(0, bytes)
}

fn exact(problem: &Problem<'_>) -> usize {
    problem.device.as_cpu().unwrap().scratch_bytes(problem).unwrap()
}

#[test]
fn the_bound_is_the_exact_size_if_nothing_varies() {
    on_every_kernel(&THREADS, |device, rng| {
        for most_bits in [12.0, 20.0].repeat(cases(300)) {
            let family = Family::random(0, most_bits, device, rng);
            // A stride that has a symbol varies although no size does.
            if family.views.iter().all(|view| !view.varying().strides.contains(&true)) {
                assert_eq!(
                    family.bound(device),
                    family.measure(family.bounds, device, exact),
                    "{family:?}"
                );
            }
        }
    });
}

#[test]
fn the_bound_covers_large_sizes_in_two_symbols() {
    on_every_kernel(&THREADS, |device, rng| {
        for most_bits in [7.0, 11.0, 20.0].repeat(cases(60)) {
            let family = Family::random(2, most_bits, device, rng);
            let mut value = |bound: usize| {
                let scattered = rng.random_range(0.0..=(bound as f64).log2()).exp2() as usize;
                let (any, round) = (rng.random_range(0..=bound), scattered.next_power_of_two());
                *[0, 1, bound, any, scattered, round.min(bound)].choose(rng).unwrap()
            };
            family.most((0..60).map(|_| family.bounds.map(&mut value)), device);
        }
    });
}

/// Tries every value of one symbol in random families that `adjust` has changed. Of those that may
/// need scratch, it gives the shares whose bound is at most 1, 1.1 and 2 times the most that they need.
fn tightness(adjust: fn(&mut Family)) -> [f64; 3] {
    let mut ratios = Vec::new();
    on_every_kernel(&THREADS, |device, rng| {
        for _ in 0..100 {
            let mut family = Family::random(1, 10.0, device, rng);
            adjust(&mut family);
            let most = family.most((0..=family.bounds[0]).map(|size| [size, 1]), device);
            let bound = family.bound(device);
            ratios.extend((bound > 0).then_some(bound as f64 / most as f64));
        }
    });
    let shares = [1.0, 1.1, 2.0]
        .map(|most| ratios.iter().filter(|&&x| x <= most).count() as f64 / ratios.len() as f64);
    println!("{shares:.3?} of {} families", ratios.len());
    shares
}

#[test]
fn the_bound_covers_every_value_of_a_symbol_and_is_mostly_exact() {
    let [exact, _, within_twice] = tightness(|_| {});
    assert!(exact > 0.65 && within_twice > 0.8);
}

/// A layer has fixed weights, a bias, and contiguous rows whose number varies.
#[test]
fn the_bound_of_a_layer_is_nearly_always_within_a_tenth() {
    let [exact, within_a_tenth, _] = tightness(|family| {
        let (bounds, result) = (family.bounds, family.views.pop().unwrap().shape);
        let fix = |size: &Size| Size::Fixed(size.at(bounds));
        let (a, b) = (&family.views[0].shape, &family.views[1]);
        let ([k, n], rows) = ([a, &result].map(|x| fix(x.last().unwrap())), result.len() - 1);
        let mut weights = SymbolicView::contiguous(&[k, n]);
        if !b.contiguous {
            (weights.strides, weights.contiguous) = (vec![vec![], vec![k]], false);
        }
        let leading = [&result[..rows - 1], &[Size::Symbol(0)]].concat();
        let [a, c] = [k, n].map(|last| SymbolicView::contiguous(&[&leading[..], &[last]].concat()));
        family.views = vec![a, weights, SymbolicView::contiguous(&[n]), c];
    });
    // The exact share depends on the kernels that the machine has: about 0.8 with AVX-512's, else 0.6.
    assert!(exact > 0.6 && within_a_tenth > 0.9);
}

#[test]
fn a_plan_asks_for_what_its_worst_destination_needs() {
    on_every_kernel(&THREADS, |device, rng| {
        for _ in 0..cases(300) {
            let family = Family::random(0, 12.0, device, rng);
            family.with_product(
                family.bounds,
                device,
                |Product { a, b, packing, scale, .. }, c| {
                    let options =
                        Options { scale, activation: Some(Activation::Relu), ..Options::NONE };
                    let planned =
                        crate::Plan::new(&Call { a, b, packing, options: &options }).unwrap();
                    // Accumulating beside an activation keeps the sums apart from any destination. A gap
                    // before an axis stops the batch from being folded there.
                    let options = Options { accumulate: true, ..options };
                    let needs = (0..c.shape().len()).map(|gap| {
                        let mut strides = Layout::contiguous(c.shape()).unwrap().strides().to_vec();
                        strides[..gap].iter_mut().for_each(|stride| *stride *= 2);
                        let layout = Layout::strided(c.shape(), &strides).unwrap();
                        measure(
                            &Call { a, b, packing, options: &options },
                            c.with_layout(&layout),
                            exact,
                        )
                    });
                    assert_eq!(planned.scratch_bytes(), needs.max().unwrap(), "{family:?}");
                },
            );
        }
    });
}

#[test]
#[cfg(feature = "cblas")]
fn the_bound_of_a_system_blas_covers_every_value_of_a_symbol() {
    use crate::cpu::foreign;

    // The library is not needed to work out its scratch.
    on_every_kernel(&[1], |device, rng| {
        for _ in 0..cases(100) {
            let family = Family::random(1, 9.0, device, rng);
            let varying = Vec::from_iter(family.views.iter().map(SymbolicView::varying));
            let variation =
                family.with_product(family.bounds, device, |x, _| x.variation(&varying));
            let bound =
                family.measure(family.bounds, device, |x| foreign::scratch_bound(x, &variation));
            for size in 0..=family.bounds[0] {
                let exact = family.measure([size, 1], device, foreign::scratch_bytes);
                assert!(exact <= bound, "{exact} > {bound} at {size}: {family:?}");
            }
        }
    });
}
