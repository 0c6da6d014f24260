//! A convolution's settings, and its sums in f64, straight from the definition.

use rand::RngExt;
use tensor_conv::ConvOptions;

use crate::placed::{Rng, indices_of, pick};

/// One spatial axis.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
    pub extra: usize,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub transposed: bool,
    pub batch: usize,
    pub groups: usize,
    /// Those of one group.
    pub inputs: usize,
    pub outputs: usize,
    pub axes: Vec<Axis>,
}

impl Layer {
    /// A layer whose padding keeps the size, but for the stride.
    pub fn plain(
        [batch, groups, inputs, outputs]: [usize; 4],
        size: &[usize],
        taps: usize,
        stride: usize,
    ) -> Layer {
        let axis = |&size: &usize| Axis {
            size,
            taps,
            stride,
            dilation: 1,
            padding: [(taps - 1) / 2; 2],
            extra: 0,
        };
        Layer {
            transposed: false,
            batch,
            groups,
            inputs,
            outputs,
            axes: size.iter().map(axis).collect(),
        }
    }

    /// A valid layer of at most this many products.
    pub fn any(rng: &mut Rng, most: usize) -> Layer {
        loop {
            let (transposed, is_usual) = (rng.random_ratio(1, 3), rng.random_ratio(1, 3));
            let [groups, inputs, outputs] = match rng.random_range(0..5) {
                0 => [pick(rng, &[2, 3, 8, 16, 19, 48]), 1, 1],
                1 => [
                    rng.random_range(2..4),
                    pick(rng, &[1, 2, 8, 9]),
                    pick(rng, &[2, 3, 8, 12, 24]),
                ],
                _ => [
                    1,
                    pick(rng, &[0, 1, 3, 3, 7, 8, 16, 21, 40, 130, 260]),
                    pick(rng, &[1, 4, 8, 15, 16, 24, 33, 70]),
                ],
            };
            let count = pick(rng, &[1, 2, 2, 2, 3]);
            let axis = |_| {
                let (stride, dilation): (usize, usize) =
                    (pick(rng, &[1, 1, 2, 2, 3, 4]), pick(rng, &[1, 1, 1, 2, 3]));
                let (size, padding) = (
                    pick(rng, &[1, 2, 3, 4, 5, 7, 8, 9, 13, 22, 41]),
                    [0, 1].map(|_| pick(rng, &[0, 0, 1, 1, 2, 5])),
                );
                let extra = if transposed { rng.random_range(0..stride.max(dilation)) } else { 0 };
                let any = Axis {
                    size,
                    taps: pick(rng, &[1, 1, 2, 3, 3, 4, 5]),
                    stride,
                    dilation,
                    padding,
                    extra,
                };
                if is_usual {
                    Axis {
                        taps: 3,
                        stride: 1 + usize::from(stride == 3),
                        dilation: 1,
                        extra: 0,
                        ..any
                    }
                } else {
                    any
                }
            };
            let axes = Vec::from_iter((0..count).map(axis));
            let layer = Layer {
                transposed,
                batch: pick(rng, &[1, 1, 1, 1, 2, 2, 3, 0]),
                groups,
                inputs,
                outputs,
                axes,
            };
            if layer.axes.iter().all(|axis| layer.along(axis) > 0) && layer.products() <= most {
                return layer;
            }
        }
    }

    fn along(&self, axis: &Axis) -> usize {
        let (span, padding) =
            ((axis.taps - 1) * axis.dilation + 1, axis.padding[0] + axis.padding[1]);
        match self.transposed {
            true => ((axis.size - 1) * axis.stride + span + axis.extra).saturating_sub(padding),
            false => (axis.size + padding + axis.stride).saturating_sub(span) / axis.stride,
        }
    }

    fn products(&self) -> usize {
        let pixels = self
            .axes
            .iter()
            .map(|axis| axis.taps * self.along(axis).max(axis.size))
            .product::<usize>();
        pixels * self.batch.max(1) * self.groups * self.inputs.max(1) * self.outputs
    }

    pub fn options(&self) -> ConvOptions {
        let each = |of: fn(&Axis) -> usize| {
            tensor_conv::PerAxis::from(&Vec::from_iter(self.axes.iter().map(of))[..])
        };
        let options = ConvOptions::new()
            .stride(each(|x| x.stride))
            .dilation(each(|x| x.dilation))
            .groups(self.groups);
        options
            .uneven_padding(each(|x| x.padding[0]), each(|x| x.padding[1]))
            .output_padding(each(|x| x.extra))
    }

    /// Those of the input, the filters and the result.
    pub fn shapes(&self) -> [Vec<usize>; 3] {
        let Layer { batch, groups, inputs, outputs, .. } = *self;
        let shape = |first: [usize; 2], of: &dyn Fn(&Axis) -> usize| {
            first.into_iter().chain(self.axes.iter().map(of)).collect()
        };
        let filters =
            if self.transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
        [
            shape([batch, groups * inputs], &|x| x.size),
            shape(filters, &|x| x.taps),
            shape([batch, groups * outputs], &|x| self.along(x)),
        ]
    }

    /// Calls `term` with the row-major places in the input, the filters and the result that each product joins.
    pub fn for_each_product(&self, mut term: impl FnMut(usize, usize, usize)) {
        let [x, filters, y] = self.shapes().map(|shape| shape[2..].to_vec());
        let [in_x, in_filter, in_y] =
            [&x, &filters, &y].map(|shape| shape.iter().product::<usize>());
        // A transposed convolution slides over its result.
        let (places, under) = if self.transposed { (&x, &y) } else { (&y, &x) };
        let mut joined = Vec::new();
        for (number, place) in indices_of(places).enumerate() {
            for (tap, index) in indices_of(&filters).enumerate() {
                let met = self.axes.iter().enumerate().try_fold(0, |before, (i, axis)| {
                    let at = (place[i] * axis.stride + index[i] * axis.dilation)
                        .checked_sub(axis.padding[0])?;
                    (at < under[i]).then_some(before * under[i] + at)
                });
                joined.extend(met.map(|met| {
                    if self.transposed { [number, tap, met] } else { [met, tap, number] }
                }));
            }
        }
        let Layer { batch, groups, inputs, outputs, .. } = *self;
        for index in indices_of(&[batch, groups, inputs, outputs]) {
            let [image, group, input, output] = index[..] else {
                unreachable!("there are four axes")
            };
            let filter = if self.transposed {
                (group * inputs + input) * outputs + output
            } else {
                (group * outputs + output) * inputs + input
            };
            let (from, to) = (
                (image * groups + group) * inputs + input,
                (image * groups + group) * outputs + output,
            );
            joined.iter().for_each(|&[a, b, c]| {
                term(from * in_x + a, filter * in_filter + b, to * in_y + c)
            });
        }
    }

    pub fn sums(&self, x: &[f64], filters: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.shapes()[2].iter().product()];
        self.for_each_product(|a, b, c| sums[c] += x[a] * filters[b]);
        sums
    }
}
