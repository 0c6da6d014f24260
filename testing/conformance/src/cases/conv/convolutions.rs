//! Convolutions and the gradients of their filters.

use rand::RngExt;
use tensor_conv::__private::conv::Layer as CheckedLayer;
use tensor_conv::__private::filter_gradient::FilterGradient;
use tensor_conv::{
    Activation, Conv, ConvOptions, Filters, PackedFilters, conv, conv_into, conv_transpose,
};
use tensor_core::{DType, Device, ErrorKind, Float, Result, Scratch, Tensor, View, with_float};

use super::layer::Layer;
use super::{Arrangement, CHANNELS_LAST, Images, PLANES, any_arrangement};
use crate::Target;
use crate::cases::matmul::{ACTIVATIONS, apply};
use crate::compare::{FLOATS, Near, assert_near, assert_same, bits, doubles, fails_saying};
use crate::placed::{Placed, Placer, UNIT, Values, large, pick, run};

cases! {
    EachIsa => [
        any_layer_matches_f64 for FLOATS,
        the_layers_of_each_path_match_f64 for FLOATS,
        the_gradient_of_any_filters_matches_f64 for FLOATS,
        nan_and_infinity_reach_only_the_results_that_read_them,
    ];
    Nothing => [
        a_sum_that_fits_does_not_overflow_on_its_way,
        what_no_result_of_an_image_reads_changes_none_of_its_bits,
        filters_that_another_device_packed_give_the_same_results,
        bad_layers_are_refused_before_anything_is_written,
        a_plan_takes_smaller_images_and_nothing_else,
    ];
    OwnMemory => [several_tiles_of_pixels_and_of_filters_cover_a_large_layer];
}

/// A layer with its operands.
#[derive(Debug)]
struct Example {
    layer: Layer,
    x: Images,
    filters: Placed,
    bias: Option<Placed>,
    residual: Option<Images>,
    activation: Option<Activation>,
}

impl Example {
    fn new(
        placer: &mut Placer,
        layer: Layer,
        arrangement: Arrangement,
        values: Values,
    ) -> Result<Example> {
        let ([x, filters, y], rng) = (layer.shapes(), &mut placer.rng);
        let (has_bias, has_residual, activation) =
            (rng.random(), rng.random_ratio(1, 3), pick(rng, &ACTIVATIONS));
        let of_residual = if rng.random() { arrangement } else { any_arrangement(placer) };
        Ok(Example {
            x: Images::new(placer, &x, arrangement, Some(values))?,
            filters: placer.any(&filters, UNIT)?,
            bias: bool::then(has_bias, || placer.any(&y[1..2], UNIT)).transpose()?,
            residual: has_residual
                .then(|| Images::new(placer, &y, of_residual, Some(UNIT)))
                .transpose()?,
            activation,
            layer,
        })
    }

    fn conv<'a, T: Float, F: Filters>(&'a self, filters: F) -> Conv<'a, View<'a, T>, F> {
        let conv = if self.layer.transposed { Conv::transposed } else { Conv::new }(
            self.x.view(),
            filters,
            self.layer.options(),
        );
        let conv = self.bias.iter().map(Placed::view).fold(conv, Conv::bias);
        let conv = self.residual.iter().map(Images::view).fold(conv, Conv::residual);
        self.activation.into_iter().fold(conv, Conv::activation)
    }

    fn packed<T: Float>(&self) -> Result<PackedFilters> {
        let filters = self.filters.view::<T>();
        if self.layer.transposed {
            PackedFilters::transposed(filters, self.layer.groups)
        } else {
            PackedFilters::new(filters)
        }
    }

    /// Each result, to within 1e-5 of the largest sum.
    fn expected(&self) -> Result<Vec<Near>> {
        let (sums, shape) =
            (self.layer.sums(&self.x.values()?, &self.filters.values), &self.layer.shapes()[2]);
        let slack = tolerance(self.filters.dtype(), &sums);
        let (residual, pixels) = (
            self.residual.as_ref().map(Images::values).transpose()?,
            shape[2..].iter().product::<usize>(),
        );
        let result = |(at, sum): (usize, &f64)| {
            let addends =
                self.bias.as_ref().map_or(0.0, |bias| bias.values[at / pixels % shape[1]])
                    + residual.as_ref().map_or(0.0, |all| all[at]);
            Near {
                value: self
                    .activation
                    .into_iter()
                    .fold(sum + addends, |x, function| apply(function, x)),
                slack,
            }
        };
        Ok(sums.iter().enumerate().map(result).collect())
    }

    /// Checks it in scratch of exactly the planned size. Then checks that the bits are the same with packed filters, on a
    /// CPU with other threads too, and that a CPU's kernels neither pass that size nor read what the scratch held.
    fn check<T: Float>(
        &self,
        target: Target,
        placer: &mut Placer,
        arrangement: Arrangement,
    ) -> Result<()> {
        let (mut y, filters) = (
            Images::new(placer, &self.layer.shapes()[2], arrangement, None)?,
            self.filters.view::<T>(),
        );
        let (case, plan) = (format!("{self:?} into {y:?}"), self.conv::<T, _>(filters).plan()?);
        assert!(
            !target.is_cpu() || plan.scratch_bytes() <= 3 * (4 << 20),
            "{case}: {} bytes",
            plan.scratch_bytes()
        );
        let mut scratch = Scratch::new(&placer.device, plan.scratch_bytes())?;
        self.conv(filters).scratch(&mut scratch).run_into(y.view_mut::<T>())?;
        assert_near(T::DTYPE, &y.result(&case)?, &self.expected()?, &case);

        let (first, packed) = (bits(y.view::<T>())?, self.packed::<T>()?);
        for threads in if target.is_cpu() { &[1, 2][..] } else { &[0] } {
            let device =
                if target.is_cpu() { target.host_with(*threads)? } else { placer.device.clone() };
            let bytes = self.conv::<T, _>(&packed).device(&device).plan()?.scratch_bytes();
            let mut scratch = Scratch::new(&device, bytes + GUARD)?;
            let all = if target.is_cpu() { bytes + GUARD } else { 0 };
            // SAFETY: on a CPU, these are the scratch's own bytes.
            unsafe { scratch.as_mut_ptr().write_bytes(0xff, all) };
            self.conv(&packed).device(&device).scratch(&mut scratch).run_into(y.view_mut::<T>())?;
            // SAFETY: the same bytes, which are written.
            let guard =
                unsafe { std::slice::from_raw_parts(scratch.as_mut_ptr(), all) }.iter().skip(bytes);
            assert!(guard.copied().all(|byte| byte == 0xff), "{case}: it wrote past its scratch");
            assert_same(
                &bits(y.view::<T>())?,
                &first,
                &format!("{case}, packed, on {threads} threads"),
            );
        }
        y.result(&case).map(drop)
    }
}

const GUARD: usize = 4096;

fn tolerance(dtype: DType, sums: &[f64]) -> f64 {
    let largest =
        sums.iter().filter(|sum| sum.is_finite()).fold(1.0, |most, sum| sum.abs().max(most));
    largest * if dtype == DType::F64 { 1e-13 } else { 1e-5 }
}

/// The random layers that a target gets, and the most products of each.
fn effort(target: Target, dtype: DType) -> [usize; 2] {
    let [count, most] = if target.is_simulator() {
        [16, 20_000]
    } else {
        [if dtype == DType::F32 { 200 } else { 50 }, 400_000]
    };
    [tensor_testkit::cases(count), most]
}

fn any_layer_matches_f64(target: Target, dtype: DType) -> Result<()> {
    let (mut placer, [count, most]) = (Placer::new(target.open()?, dtype), effort(target, dtype));
    for _ in 0..count {
        let (layer, [from, to]) =
            (Layer::any(&mut placer.rng, most), [0, 1].map(|_| any_arrangement(&mut placer)));
        let example = Example::new(&mut placer, layer, from, UNIT)?;
        with_float!(dtype, T => example.check::<T>(target, &mut placer, to))?;
    }
    Ok(())
}

/// Layers that are large enough for several of each of the CPU's blocks, and for its threads.
fn paths() -> impl Iterator<Item = Layer> {
    large([
        // Winograd's: blocks of tiles, runs of them, chunks, one axis, groups, and the most channels.
        Layer::plain([2, 1, 16, 24], &[30, 33], 3, 1),
        Layer::plain([1, 1, 20, 17], &[6, 71], 3, 1),
        Layer::plain([1, 1, 150, 80], &[8, 7], 3, 1),
        Layer::plain([1, 1, 70, 72], &[410], 3, 1),
        Layer::plain([1, 2, 24, 24], &[12, 12], 3, 1),
        Layer::plain([1, 1, 1024, 24], &[8, 8], 3, 1),
        Layer { transposed: true, ..Layer::plain([1, 1, 32, 20], &[11, 12], 3, 1) },
        // Products, patches, and filters too large to hold.
        Layer::plain([2, 1, 270, 19], &[9, 12], 1, 1),
        Layer::plain([1, 1, 260, 530], &[3, 4], 1, 1),
        Layer::plain([1, 1, 40, 36], &[27, 21], 3, 2),
        Layer { transposed: true, ..Layer::plain([1, 1, 48, 32], &[10, 11], 4, 2) },
        // Strips.
        Layer::plain([1, 1, 3, 16], &[9, 230], 7, 2),
        Layer::plain([2, 1, 1, 8], &[5, 6, 20], 3, 1),
        // Depthwise.
        Layer::plain([1, 272, 1, 1], &[9, 35], 3, 1),
        Layer::plain([2, 32, 1, 1], &[31, 70], 3, 2),
        Layer::plain([1, 21, 1, 1], &[30, 40], 7, 1),
    ])
}

fn the_layers_of_each_path_match_f64(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let arrangements =
        if dtype == DType::F32 { &[CHANNELS_LAST, PLANES][..] } else { &[CHANNELS_LAST] };
    // The simulator takes too long over them, and a GPU has no such paths.
    for layer in paths().step_by(if target.is_simulator() { 13 } else { 1 }) {
        for &arrangement in arrangements {
            // As after a ReLU, the input's mean is not zero.
            let example = Example::new(&mut placer, layer.clone(), arrangement, |rng, _| {
                rng.random_range(0.0..1.0)
            })?;
            with_float!(dtype, T => example.check::<T>(target, &mut placer, arrangement))?;
        }
    }
    Ok(())
}

fn the_gradient_of_any_filters_matches_f64(target: Target, dtype: DType) -> Result<()> {
    let (mut placer, [count, most]) = (Placer::new(target.open()?, dtype), effort(target, dtype));
    let long = [
        Layer::plain([3, 1, 2, 3], &[30, 29], 3, 1),
        Layer::plain([3, 35, 1, 1], &[10, 11], 3, 1),
        Layer::plain([1, 1, 40, 100], &[7, 6], 3, 1),
    ];
    for layer in Vec::from_iter((0..count / 2).map(|_| Layer::any(&mut placer.rng, most)))
        .into_iter()
        .chain(large(long))
    {
        check_gradient(&mut placer, &layer)?;
    }
    Ok(())
}

fn check_gradient(placer: &mut Placer, layer: &Layer) -> Result<()> {
    let dtype = placer.dtype;
    let [x, filters, y] = layer.shapes();
    let (x, y, to) =
        (placer.any(&x, UNIT)?, placer.any(&y, UNIT)?, placer.any_destination(&filters)?);
    let mut sums = vec![0.0; filters.iter().product()];
    layer.for_each_product(|a, b, c| sums[b] += x.values[a] * y.values[c]);
    run(
        FilterGradient(CheckedLayer::new(layer.options(), layer.transposed, &filters)?),
        &[&x, &y],
        &[&to],
    )?;
    let (case, slack) =
        (format!("{layer:?}: {x:?} and {y:?} into {to:?}"), tolerance(dtype, &sums));
    assert_near(
        dtype,
        &to.result(&case)?,
        &Vec::from_iter(sums.iter().map(|&value| Near { value, slack })),
        &case,
    );
    Ok(())
}

/// The patches of the first layer, and the filters of the second, are more than one of CUDA's tiles holds.
fn several_tiles_of_pixels_and_of_filters_cover_a_large_layer(target: Target) -> Result<()> {
    let mut placer = Placer::new(target.open()?, DType::F32);
    let [long, wide] = [
        Layer::plain([1, 1, 128, 2], &[1980], 17, 1),
        Layer::plain([1, 1, 2050, 2050], &[1], 1, 1),
    ];
    for layer in large([long, wide]) {
        let (example, y) =
            (Example::new(&mut placer, layer.clone(), PLANES, UNIT)?, layer.shapes()[2].clone());
        let got = example.conv::<f32, _>(example.filters.view::<f32>()).run()?;
        assert_near(DType::F32, &doubles(&got)?, &example.expected()?, &format!("{y:?}"));
        if layer.outputs == 2 {
            check_gradient(&mut placer, &layer)?;
        }
    }
    Ok(())
}

fn nan_and_infinity_reach_only_the_results_that_read_them(target: Target) -> Result<()> {
    let mut placer = Placer::new(target.open()?, DType::F32);
    let spoilt: [Values; 2] = [
        |rng, at| if at == 0 { f64::NAN } else { UNIT(rng, at) },
        |rng, at| if at == 700 { f64::INFINITY } else { UNIT(rng, at) },
    ];
    for sizes in [[1, 1, 24, 24], [1, 16, 1, 1], [2, 1, 3, 8]] {
        for values in spoilt {
            let mut example = Example::new(
                &mut placer,
                Layer::plain(sizes, &[12, 12], 3, 1),
                CHANNELS_LAST,
                values,
            )?;
            example.activation = Some(Activation::Relu);
            assert!(example.x.values()?.iter().any(|x| !x.is_finite()));
            example.check::<f32>(target, &mut placer, CHANNELS_LAST)?;
        }
    }
    Ok(())
}

fn a_sum_that_fits_does_not_overflow_on_its_way(target: Target) -> Result<()> {
    let device = target.open()?;
    for groups in if target.has_the_cpus_kernels() { &[1, 16][..] } else { &[] } {
        let x = Tensor::from_fn(&device, [1, 16, 12, 12], |_| 3e38f32)?;
        let weight =
            |at: &[usize]| if at[1] > 0 || at[3] > 0 { 0.0f32 } else { [1.0, 1.0, -1.5][at[2]] };
        let y = conv(
            &x,
            &Tensor::from_fn(&device, [16, 16 / groups, 3, 3], weight)?,
            ConvOptions::new().groups(*groups),
        )?;
        assert_same(&y.to_vec()?, &[1.5e38; 1600], "three terms near the limit");
    }
    // Winograd's transforms of these would overflow, where the plain sums do not.
    let x = Tensor::from_fn(
        &device,
        [1, 32, 12, 12],
        |at| if at[3] % 4 < 2 { 3e38f32 } else { -3e38 },
    )?;
    let same = Tensor::from_fn(&device, [32, 32, 3, 3], |at| {
        f32::from(at[0] == at[1] && at[2..] == [1, 1])
    })?;
    assert_same(
        &bits(&conv(&x, &same, ConvOptions::new().padding(1))?)?,
        &bits(&x)?,
        "filters that change nothing",
    );
    Ok(())
}

fn what_no_result_of_an_image_reads_changes_none_of_its_bits(target: Target) -> Result<()> {
    let device = target.open()?;
    let wave = |at: &[usize]| (at.iter().fold(0, |all, &i| 37 * all + i) as f32).sin();
    for groups in [1, 16] {
        let (filters, options) = (
            Tensor::from_fn(&device, [16, 16 / groups, 3, 3], wave)?,
            ConvOptions::new().groups(groups),
        );
        // This padding cuts off all that the last row and column give.
        let first_image = |edge: f32, other: f32| {
            let value = |at: &[usize]| {
                if at[0] == 1 {
                    other
                } else if at[2..].contains(&12) {
                    edge
                } else {
                    wave(at)
                }
            };
            bits(
                conv_transpose(
                    &Tensor::from_fn(&device, [2, 16, 13, 13], value)?,
                    &filters,
                    options.padding(3),
                )?
                .select(0, 0)?,
            )
        };
        assert_same(&first_image(1e8, 0.0)?, &first_image(0.0, 0.0)?, "a large edge");
        assert_same(&first_image(0.0, f32::NAN)?, &first_image(0.0, 0.0)?, "NaN in another image");
    }
    Ok(())
}

fn filters_that_another_device_packed_give_the_same_results(target: Target) -> Result<()> {
    let mut placer = Placer::new(target.open()?, DType::F32);
    let narrow = Target::Cpu(tensor_core::Isa::Portable).host_with(1)?;
    for layer in [
        Layer::plain([1, 1, 24, 40], &[8, 8], 3, 1),
        Layer::plain([1, 3, 4, 10], &[5], 2, 1),
        Layer::plain([1, 40, 1, 1], &[4, 4], 3, 1),
    ] {
        let example = Example::new(&mut placer, layer, PLANES, UNIT)?;
        let packed = example.packed::<f32>()?.to_device(&narrow)?;
        let packed = if target.is_cpu() { packed } else { packed.to_device(&placer.device)? };
        assert_near(
            DType::F32,
            &doubles(&example.conv::<f32, _>(&packed).run()?)?,
            &example.expected()?,
            &format!("{example:?}"),
        );
    }
    Ok(())
}

fn ones(device: &Device, shape: &[usize]) -> Result<Tensor<f32>> {
    Tensor::from_fn(device, shape, |_| 1.0)
}

fn bad_layers_are_refused_before_anything_is_written(target: Target) -> Result<()> {
    use ErrorKind::{InvalidArgument, Shape};
    let (device, plain) = (target.open()?, ConvOptions::new());
    let (x, mut to) = (ones(&device, &[1, 6, 5, 5])?, ones(&device, &[1, 4, 3, 3])?);
    let refused: [(&[usize], ConvOptions, ErrorKind, &[&str]); _] = [
        (&[4, 1, 3, 3], plain.groups(4), Shape, &["6 channels", "4 groups"]),
        (&[4, 2, 3, 3], plain.groups(3), Shape, &["4 channels", "3 groups"]),
        (&[4, 6, 3, 3], plain.groups(0), Shape, &["0 groups"]),
        (&[4, 5, 3, 3], plain, Shape, &["[1, 6, 5, 5]", "5 channels"]),
        (
            &[4, 6, 3, 8],
            plain.padding(1),
            Shape,
            &["filter spans 8", "axis 1", "[5, 5]", "1 and 1"],
        ),
        (&[4, 6, 3, 3], plain.dilation(3), Shape, &["spans 7", "than 5"]),
        (&[4, 6, 3, 3], plain.stride([1, 0]), InvalidArgument, &["stride is [1, 0]"]),
        (&[4, 6, 3, 3], plain.dilation(0), InvalidArgument, &["dilation is 0"]),
        (&[4, 6, 3, 3], plain.padding(usize::MAX), InvalidArgument, &["padding", "2147483647"]),
        (&[4, 6, 3, 3], plain.stride([1; 4]), Shape, &["4 numbers", "2 spatial axes"]),
        (&[4, 6, 3, 3], plain.stride(2).output_padding(1), InvalidArgument, &["only a transposed"]),
        (&[4, 6, 3, 0], plain, Shape, &["[4, 6, 3, 0]"]),
        (&[4, 6, 3], plain, Shape, &["[1, 6, 5, 5]", "1 spatial axes"]),
        (&[4, 6], plain, Shape, &["[4, 6]"]),
        (&[4, 6, 2, 2], plain, Shape, &["[1, 4, 4, 4]", "[1, 4, 3, 3]"]),
    ];
    for (filters, options, kind, parts) in refused {
        fails_saying(
            conv_into(&x, &ones(&device, filters)?, options, &mut to),
            kind,
            &[&["conv: "], parts].concat(),
        );
    }
    let (filters, back) = (ones(&device, &[4, 6, 3, 3])?, ones(&device, &[6, 4, 3, 3])?);
    fails_saying(
        Conv::new(&x, &filters, plain).bias(&ones(&device, &[6])?).run_into(&mut to),
        Shape,
        &["bias is [6]", "[4]"],
    );
    fails_saying(
        Conv::new(&x, &filters, plain).residual(&x).run_into(&mut to),
        Shape,
        &["residual is [1, 6, 5, 5]"],
    );
    fails_saying(
        Conv::new(&x, &filters, plain).scratch(&mut Scratch::new(&device, 64)?).run_into(&mut to),
        InvalidArgument,
        &["got 64"],
    );
    fails_saying(
        conv(&x, &tensor_ops::cast::<f64>(&filters)?, plain),
        ErrorKind::DType,
        &["f32", "f64"],
    );
    fails_saying(
        conv_transpose(&x, &back, plain.padding(4)),
        Shape,
        &["padding of 8", "result of 7"],
    );
    fails_saying(
        conv_transpose(&x, &back, plain.stride(2).output_padding(2)),
        InvalidArgument,
        &["output padding is 2"],
    );
    fails_saying(
        conv_transpose(&x, &PackedFilters::new(&back)?, plain),
        InvalidArgument,
        &["packed for a plain"],
    );
    fails_saying(PackedFilters::transposed(&back, 4), Shape, &["6 channels", "4 groups"]);
    assert_same(&to.to_vec()?, &[1.0; 36], "the destination");
    Ok(())
}

fn a_plan_takes_smaller_images_and_nothing_else(target: Target) -> Result<()> {
    let (device, options) = (target.open()?, ConvOptions::new().padding(1));
    let (largest, filters) = (ones(&device, &[2, 16, 14, 14])?, ones(&device, &[16, 16, 3, 3])?);
    let (plan, packed) =
        (Conv::new(&largest, &filters, options).plan()?, PackedFilters::new(&filters)?);
    let mut scratch = Scratch::new(&device, plan.scratch_bytes())?;
    for shape in [[2, 16, 14, 14], [1, 16, 1, 1], [2, 16, 13, 2], [0, 16, 5, 5]] {
        let (x, mut y) = (ones(&device, &shape)?, ones(&device, &shape)?);
        let before = device.stats().peak_bytes;
        plan.run(&x, &packed, &mut y, &mut scratch)?;
        assert_eq!(device.stats().peak_bytes, before);
        assert_same(&bits(&y)?, &bits(&conv(&x, &filters, options)?)?, &format!("{shape:?}"));
    }
    fails_saying(
        plan.bind(&ones(&device, &[1, 16, 15, 2])?, &packed).run(),
        ErrorKind::Shape,
        &["up to [2, 16, 14, 14]", "[1, 16, 15, 2]"],
    );
    fails_saying(
        plan.bind(&largest, filters.slice(0, ..8)?).run(),
        ErrorKind::Shape,
        &["[16, 16, 3, 3]", "[8, 16, 3, 3]"],
    );
    fails_saying(
        plan.bind(&largest, &packed).residual(&largest).run(),
        ErrorKind::InvalidArgument,
        &["residual: true"],
    );
    Ok(())
}
