//! Convolutional networks: their gradients, their agreement with PyTorch, and what the passes make of them.

use tensor_core::{DType, Element, ErrorKind, Result, Tensor, View};
use tensor_graph::Interpolation::{Linear, LinearAligned, Nearest};
use tensor_graph::{
    Call, Compiler, ConvOptions, CustomOp, Dim, Function, Module, Pass, Pooling, Type, Value,
};
use tensor_io::Safetensors;
use tensor_testkit::CountingHeap;

use crate::differences::{Expression, M, N, check, check_exactly};
use crate::{assert_close, cpu, fails};

const PLAIN: fn() -> ConvOptions = ConvOptions::new;

/// The same ops as in `data/record_conv.py`, in its order, with the shapes of their operands.
fn for_each_op(
    mut visit: impl FnMut(&str, &[&[usize]], Expression<'_>) -> Result<()>,
) -> Result<()> {
    let conv = |options: ConvOptions| {
        move |f: &Function<'_>, x: &[Value]| f.conv(x[0], x[1], x.get(2).copied(), options)
    };
    let back = |options: ConvOptions| {
        move |f: &Function<'_>, x: &[Value]| {
            f.conv_transpose(x[0], x[1], x.get(2).copied(), options)
        }
    };
    visit(
        "conv1d",
        &[&[N, 2, 8], &[3, 2, 3], &[3]],
        &conv(PLAIN().stride(2).uneven_padding(2, 0)),
    )?;
    visit(
        "conv2d",
        &[&[2, 4, N, M], &[2, 2, 2, 3]],
        &conv(PLAIN().stride([1, 2]).dilation([2, 1]).padding(1).groups(2)),
    )?;
    visit(
        "conv3d",
        &[&[1, 1, 3, 2, M], &[2, 1, 2, 2, 2], &[2]],
        &conv(PLAIN().stride([2, 1, 3]).padding([0, 1, 0])),
    )?;
    visit(
        "depthwise",
        &[&[1, 3, N, M], &[3, 1, 3, 3]],
        &conv(PLAIN().stride(2).padding(1).groups(3)),
    )?;
    visit(
        "transposed1d",
        &[&[2, 4, N], &[4, 1, 3], &[2]],
        &back(PLAIN().stride(4).dilation(2).output_padding(3).groups(2)),
    )?;
    visit(
        "transposed2d",
        &[&[1, 2, N, 2], &[2, 3, 3, 2]],
        &back(PLAIN().stride([2, 3]).padding([1, 0]).output_padding([1, 0])),
    )?;
    let (images, window): (&[&[usize]], _) =
        (&[&[2, 2, 5, M]], Pooling::new([3, 2]).stride(2).padding(1).round_up(true));
    visit("max_pool", images, &|f, x| f.max_pool(x[0], window.dilation([1, 2])))?;
    visit("avg_pool", images, &|f, x| f.avg_pool(x[0], window))?;
    visit("avg_pool_inside", images, &|f, x| f.avg_pool(x[0], window.count_padding(false)))?;
    visit("adaptive_avg_pool", images, &|f, x| f.adaptive_avg_pool(x[0], [3, 3]))?;
    visit("adaptive_max_pool", images, &|f, x| f.adaptive_max_pool(x[0], [2, 3]))?;
    for (name, interpolation) in
        [("nearest", Nearest), ("linear", Linear), ("aligned", LinearAligned)]
    {
        visit(name, images, &|f, x| f.resize(x[0], (3, f.shape(x[0])?[3] * 2 - 1), interpolation))?;
    }
    let normed: &[&[usize]] = &[&[2, 4, N], &[4], &[4], &[4], &[4]];
    visit("group_norm", &normed[..3], &|f, x| f.group_norm(x[0], 2, x[1], x[2], 0.1))?;
    visit("instance_norm", &normed[..3], &|f, x| f.instance_norm(x[0], x[1], x[2], 0.1))?;
    visit("batch_norm", normed, &|f, x| f.batch_norm(x[0], x[3], f.abs(x[4])?, x[1], x[2], 0.1))?;
    visit("batch_norm_training", &normed[..3], &|f, x| {
        let state = |name| tensor_core::with_float!(f.dtype(x[0])?, T => f.state::<T>(name, [4]));
        f.batch_norm_training(x[0], [state("mean")?, state("variance")?], x[1], x[2], 0.1, 0.25)
    })
}

#[test]
fn gradients_match_differences() -> Result<()> {
    for_each_op(check)
}

/// Distinct values in no order.
fn scrambled<T: Element>(seed: usize, shape: &[usize]) -> Result<Tensor<T>> {
    let value = |i: usize| (((i + 1) * (37 + 2 * seed) + 101 * seed) % 251) as f64 / 125.0 - 1.0;
    Tensor::from_iter(&cpu(1), shape, (0..shape.iter().product()).map(|i| value(i).cast()))
}

#[test]
fn results_and_gradients_match_pytorch() -> Result<()> {
    let recorded = Safetensors::open(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/train/data/pytorch-conv.safetensors"
    ))?;
    for_each_op(|name, shapes, op| {
        let mut module = Module::new();
        let f = module.function("f")?;
        let shape = |i: usize| {
            Vec::from_iter(shapes[i].iter().map(|&size| if size >= N { size - 100 } else { size }))
        };
        let x = (0..shapes.len())
            .map(|i| f.constant(&i.to_string(), scrambled::<f64>(i, &shape(i))?))
            .collect::<Result<Vec<_>>>()?;
        let y = op(&f, &x)?;
        let weights = f.constant(
            "weights",
            scrambled::<f64>(9, &Vec::from_iter(f.shape(y)?.iter().map(|size| size.bound())))?,
        )?;
        // PyTorch has no gradient for a batch norm's mean and variance.
        let all =
            [vec![y], f.gradients(f.sum(f.mul(y, weights)?, ..)?, &x[..x.len().min(3)])?].concat();
        all.iter()
            .enumerate()
            .try_for_each(|(i, &value)| f.output(&format!("{name}.{i}"), value))?;
        let mut context = Compiler::new().passes(&[]).compile(&module, &cpu(1))?.context()?;
        let agrees = |key: &str, got: View<'_, f64>| {
            let want = recorded.load::<f64>(key, &cpu(1))?;
            assert_eq!(got.shape(), want.shape(), "{key}");
            assert_close(&got.to_vec()?, &want.to_vec()?, 1e-13, key);
            Result::<_>::Ok(())
        };
        let outputs = context.run("f")?;
        (0..all.len())
            .map(|i| format!("{name}.{i}"))
            .try_for_each(|key| agrees(&key, outputs.get(&key)?))?;
        for state in ["mean", "variance"].into_iter().filter(|_| name == "batch_norm_training") {
            agrees(state, context.state(module.find(state)?)?)?;
        }
        Ok(())
    })
}

#[test]
fn an_input_that_no_window_reads_has_no_gradient() -> Result<()> {
    let strided: Expression<'_> = &|f, x| {
        f.conv(f.reshape(x[0], [1, 1, 6])?, f.reshape(x[1], [1, 1, 3])?, None, PLAIN().stride(2))
    };
    check_exactly(
        "stride 2",
        &[&[1.0; 6], &[1.0; 3]],
        strided,
        &[&[1.0, 1.0, 2.0, 1.0, 1.0, 0.0], &[2.0; 3]],
    )?;
    let ties: Expression<'_> =
        &|f, x| f.max_pool(f.reshape(x[0], [1, 1, 4])?, Pooling::new(2).stride(1));
    check_exactly("ties", &[&[1.0, 1.0, 0.0, 0.0]], ties, &[&[1.0, 1.0, 1.0, 0.0]])
}

/// A small network with a ResNet's block, a MobileNet's, and a U-Net's way back up.
fn network() -> Result<(Module, Value)> {
    let mut module = Module::new();
    let (batch, height, width) =
        (Dim::symbol("batch", 2)?, Dim::symbol("height", 40)?, Dim::symbol("width", 36)?);
    let image = module.placeholder::<f32>("image", (batch, 3, height, width))?;
    let (f, count) = (module.function("f")?, std::cell::Cell::new(0));
    let constant = |shape: &[usize]| {
        f.constant(
            &count.replace(count.get() + 1).to_string(),
            scrambled::<f32>(count.get(), shape)?,
        )
    };
    let normed = |x: Value| {
        let vector = || constant(&[16]);
        f.batch_norm(x, vector()?, f.add(vector()?, 30.0)?, vector()?, vector()?, 1e-5)
    };
    let layer = |x: Value, inputs, taps: usize, options: ConvOptions| {
        normed(f.conv(
            x,
            constant(&[16, inputs, taps, taps])?,
            (taps == 1).then(|| constant(&[16])).transpose()?,
            options.padding(taps / 2),
        )?)
    };
    let stem = f.relu(layer(image, 3, 3, PLAIN())?)?;
    let pooled = f.max_pool(stem, Pooling::new(3).stride(2).padding(1))?;
    let block = f.relu(f.add(layer(pooled, 16, 3, PLAIN())?, pooled)?)?;
    let narrow = f.hard_swish(layer(
        f.clamp(layer(block, 1, 3, PLAIN().groups(16))?, 0.0, 6.0)?,
        16,
        1,
        PLAIN(),
    )?)?;
    let up = normed(f.conv_transpose(
        narrow,
        constant(&[16, 8, 2, 2])?,
        None,
        PLAIN().stride(2).groups(2),
    )?)?;
    let joined = f.concat(&[f.resize(f.tanh(up)?, (height, width), Linear)?, stem], 1)?;
    f.output("map", f.conv(joined, constant(&[2, 32, 1, 1])?, None, PLAIN())?)?;
    f.output("features", f.reshape(f.adaptive_avg_pool(narrow, [1, 1])?, (batch, 16))?)?;
    Ok((module, image))
}

#[test]
fn the_passes_leave_only_convolutions_and_change_no_result() -> Result<()> {
    let (module, image) = network()?;
    let program = module.compile(&cpu(2))?;
    let listing = program.to_string();
    let steps = Vec::from_iter(
        listing.lines().filter_map(|line| Some(line.split_once("= ")?.1.split_once('(')?.0)),
    );
    let expected = "relu max_pool relu relu6 hardswish conv_transpose tanh resize concat conv adaptive_avg_pool";
    assert_eq!(
        steps
            .into_iter()
            .filter(|step| !["constant", "placeholder", "reshape", "permute"].contains(step))
            .collect::<Vec<_>>()
            .join(" "),
        expected,
        "{listing}"
    );
    assert_eq!(listing.matches("(packed").count(), 6, "{listing}");

    let (mut context, mut plain) =
        (program.context()?, Compiler::new().passes(&[]).compile(&module, &cpu(1))?.context()?);
    let without = |pass: &Pass| {
        Compiler::new()
            .passes(&Vec::from_iter(Pass::ALL.iter().copied().filter(|other| other != pass)))
    };
    let mut others = Pass::ALL
        .iter()
        .map(|pass| without(pass).compile(&module, &cpu(1))?.context())
        .collect::<Result<Vec<_>>>()?;
    for shape in [[2, 3, 40, 36], [1, 3, 1, 1], [1, 3, 17, 30], [0, 3, 8, 8]] {
        let x = scrambled::<f32>(0, &shape)?;
        let results = |context: &mut tensor_graph::Context| {
            context.bind(image, &x)?;
            let outputs = context.run("f")?;
            let all =
                [outputs.get::<f32>("map")?.to_vec()?, outputs.get("features")?.to_vec()?].concat();
            Result::<_>::Ok(Vec::from_iter(all.into_iter().map(f64::from)))
        };
        let want = results(&mut plain)?;
        for context in others.iter_mut().chain([&mut context]) {
            assert_close(&results(context)?, &want, 2e-5, &format!("{shape:?}"));
        }
        assert_eq!(CountingHeap::measure(|| context.run("f").map(drop)).1.peak_bytes, 0);
    }
    Ok(())
}

#[test]
fn a_scale_is_not_folded_if_it_could_overflow_or_would_copy_shared_filters() -> Result<()> {
    let scaled = |scales: &[f32]| {
        let mut module = Module::new();
        let x = module.placeholder::<f32>("x", [1, 2, 1])?;
        let filters =
            module.constant("w", Tensor::from_slice(&cpu(1), [1, 2, 1], &[2e10f32, -1e10])?)?;
        let f = module.function("f")?;
        for (number, &scale) in (1..).zip(scales) {
            let scale =
                f.constant(&number.to_string(), Tensor::from_slice(&cpu(1), [1, 1], &[scale])?)?;
            f.output(
                &format!("y{number}"),
                f.mul(f.conv(x, filters, None, PLAIN().stride(number))?, scale)?,
            )?;
        }
        let program = module.compile(&cpu(1))?;
        let mut context = program.context()?;
        context.bind(x, View::from_slice([1, 2, 1], &[0.5f32.powi(40); 2])?)?;
        let y = context.run("f")?.get::<f32>("y1")?.get([0, 0, 0])?;
        assert_eq!(y, 1e10 * 0.5f32.powi(40) * scales[0]);
        Result::<_>::Ok(program.constant_bytes())
    };
    let folded = scaled(&[2.0])?;
    assert_eq!(
        [scaled(&[1e30])?, scaled(&[f32::INFINITY])?, scaled(&[2.0, 4.0])?],
        [folded + 4, folded + 4, folded + 8]
    );
    Ok(())
}

#[test]
fn images_stay_channels_last_between_the_ends() -> Result<()> {
    /// Gives its operand's strides.
    struct Strides;
    impl CustomOp for Strides {
        fn name(&self) -> &str {
            "strides"
        }

        fn output(&self, _: &[Type]) -> Result<Type> {
            Ok(Type::new(DType::I64, [4]))
        }

        fn run(&self, call: &Call<'_>) -> Result<()> {
            let strides =
                Vec::from_iter(call.input::<f32>(0)?.strides().iter().map(|&stride| stride as i64));
            View::from_slice([4], &strides)?.copy_into(call.output::<i64>()?).map(drop)
        }
    }
    let mut module = Module::new();
    let x = module.placeholder::<f32>("x", [2, 3, 4, 5])?;
    let f = module.function("f")?;
    let y = f.conv(x, f.full([6, 3, 1, 1], DType::F32, 1.0)?, None, PLAIN())?;
    let one = f.full([6], DType::F32, 1.0)?;
    let y = f.concat(&[f.sin(f.group_norm(y, 2, one, one, 1e-5)?)?, y], 1)?;
    f.output("strides", f.custom(Strides, &[y])?)?;
    f.output("y", f.cos(y)?)?;
    let mut context = module.compile(&cpu(1))?.context()?;
    context.bind(x, &scrambled::<f32>(0, &[2, 3, 4, 5])?)?;
    let outputs = context.run("f")?;
    assert_eq!(outputs.get::<i64>("strides")?.to_vec()?, [240, 1, 60, 12]);
    assert!(outputs.get::<f32>("y")?.is_contiguous());
    Ok(())
}

#[test]
fn a_batch_with_no_variance_leaves_the_running_statistics() -> Result<()> {
    let mut module = Module::new();
    let x = module.placeholder::<f32>("x", (Dim::symbol("batch", 2)?, 1))?;
    let running = [module.state::<f32>("mean", [1])?, module.state::<f32>("variance", [1])?];
    let f = module.function("f")?;
    let one = f.full([1], DType::F32, 1.0)?;
    fails(
        f.batch_norm_training(x, [one, one], one, one, 1e-5, 0.1),
        ErrorKind::InvalidArgument,
        "*must be states",
    );
    fails(
        f.batch_norm_training(x, running, one, one, 1e-5, 1.5),
        ErrorKind::InvalidArgument,
        "*momentum is 1.5*",
    );
    f.output("y", f.batch_norm_training(x, running, one, one, 1e-5, 0.5)?)?;
    let mut context = module.compile(&cpu(1))?.context()?;
    for batch in [&[2.0f32, 6.0][..], &[9.0], &[]] {
        context.bind(x, View::from_slice([batch.len(), 1], batch)?)?;
        context.run("f")?;
        assert_eq!(
            [context.state::<f32>(running[0])?.get([0])?, context.state(running[1])?.get([0])?],
            [2.0, 4.0]
        );
    }
    Ok(())
}

#[test]
fn an_image_that_is_smaller_than_a_filter_is_refused_when_it_comes() -> Result<()> {
    let mut module = Module::new();
    let x = module.placeholder::<f32>("x", (1, 1, Dim::symbol("len", 9)?))?;
    let f = module.function("f")?;
    f.output("y", f.conv(x, f.full([1, 1, 5], DType::F32, 1.0)?, None, PLAIN().stride(2))?)?;
    let mut context = module.compile(&cpu(1))?.context()?;
    for len in [4, 0] {
        context.bind(x, &scrambled::<f32>(0, &[1, 1, len])?)?;
        fails(context.run("f").map(drop), ErrorKind::Shape, &format!("*spans 5*len = {len}*"));
    }
    Ok(())
}

#[test]
fn one_definition_trains_and_evaluates() -> Result<()> {
    let mut module = Module::new();
    let x = module.placeholder::<f64>("x", [2, 1])?;
    let model = |f: &Function<'_>| {
        let running = [f.state::<f64>("mean", [1])?, f.state::<f64>("variance", [1])?];
        let [weight, bias] = [f.full([1], DType::F64, 1.0)?, f.full([1], DType::F64, 0.0)?];
        f.output("y", f.dropout(f.batch_norm_training(x, running, weight, bias, 0.0, 0.5)?, 0.5)?)
    };
    model(&module.function("train")?)?;
    model(&module.function("predict")?.evaluating())?;
    let mut context = module.compile(&cpu(1))?.context()?;
    context.bind(x, View::from_slice([2, 1], &[2.0, 6.0])?)?;
    context.run("train")?;
    // The states are now half of the batch's mean of 4, and half of its variance of 8.
    for _ in 0..2 {
        assert_eq!(context.run("predict")?.get::<f64>("y")?.to_vec()?, [0.0, 2.0]);
    }
    Ok(())
}
