//! What is refused while a training is being built.

use tensor_core::ErrorKind::{DType as Elements, InvalidArgument, Shape, Unsupported};
use tensor_core::{AnyTensor, DType, Result, Tensor};
use tensor_graph::{
    AdamW, Call, Compiler, CustomOp, Function, Module, Optimizer, Parameters, Sgd, Training, Type,
    Value,
};

use crate::store::scalars;
use crate::{Block, SMALL, Sizes, cpu, elements, fails, full_training, start};

/// An op with no rule, which is never run.
struct Opaque;

/// An op whose rule gives this many scalars, whatever its inputs are.
struct Careless(usize);

impl CustomOp for Opaque {
    fn name(&self) -> &str {
        "opaque"
    }

    fn output(&self, inputs: &[Type]) -> Result<Type> {
        Ok(inputs[0].clone())
    }

    fn run(&self, _: &Call<'_>) -> Result<()> {
        unreachable!()
    }
}

impl CustomOp for Careless {
    fn name(&self) -> &str {
        "careless"
    }

    fn output(&self, inputs: &[Type]) -> Result<Type> {
        Opaque.output(inputs)
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        Opaque.run(call)
    }

    fn gradients(
        &self,
        f: &Function<'_>,
        _: &[Value],
        _: Value,
        g: Value,
    ) -> Result<Vec<Option<Value>>> {
        Ok(vec![Some(f.sum(g, ..)?); self.0])
    }
}

#[test]
fn a_gradient_that_cannot_be_taken_names_the_node() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let (x, count) = (f.placeholder::<f32>("x", [2, 3])?, f.placeholder::<i32>("count", ())?);
    let y = f.name(f.exp(x)?, "scores")?;
    let message = format!(
        "gradients: node {y:?} (exp \"scores\") is f32 [2, 3], and must be a scalar: take its sum or its mean"
    );
    fails(f.gradients(y, &[x]), Shape, &message);
    let message = format!(
        "gradients: node {count:?} (placeholder \"count\") is i32 [], and only floats have gradients"
    );
    fails(f.gradients(f.sum(y, ..)?, &[count]), Elements, &message);
    fails(f.gradients(count, &[x]), Elements, &message);

    let opaque = f.custom(Opaque, &[x])?;
    let loss = f.sum(f.mul(opaque, y)?, ..)?;
    let message = format!(
        "gradients: node {opaque:?} (opaque): it has no rule: implement `CustomOp::gradients`, or `detach` its result"
    );
    fails(f.gradients(loss, &[x]), Unsupported, &message);
    // No rule is needed off the way, or behind a `detach`.
    f.gradients(loss, &[y, opaque])?;
    f.gradients(f.sum(f.mul(f.detach(opaque)?, y)?, ..)?, &[x])?;

    let careless = |count| f.gradients(f.sum(f.custom(Careless(count), &[x])?, ..)?, &[x]);
    fails(
        careless(2),
        InvalidArgument,
        "gradients: node * (careless): its rule gave 2 gradients for 1 inputs",
    );
    fails(
        careless(1),
        Shape,
        "gradients: node * (careless): its rule: * is f32 [2, 3], and was given f32 []",
    );
    let stranger = Module::new().placeholder::<f32>("x", ())?;
    fails(f.gradients(loss, &[stranger]), InvalidArgument, "gradients: *module*");
    Ok(())
}

#[test]
fn losses_and_dropout_check_their_operands() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let (x, column) = (f.placeholder::<f32>("x", [2, 3])?, f.placeholder::<f32>("column", [2, 1])?);
    let (wrong, bytes) = (f.positions(0, 3)?, f.placeholder::<u8>("bytes", [2])?);
    let start = r#"node * (cross_entropy) of "f", on f32 [2, 3] and"#;
    let shape = "i64 [3]: the labels must have the shape of the logits without its last axis";
    fails(f.cross_entropy(x, wrong), Shape, &format!("{start} {shape}"));
    for (labels, dtype) in [(bytes, "u8"), (f.squeeze(column, 1)?, "f32")] {
        let message =
            format!("{start} {dtype} [2]: the labels are {dtype}, and must be u32, i32 or i64");
        fails(f.cross_entropy(x, labels), Elements, &message);
    }
    for (op, outcome) in [
        ("cross_entropy", f.cross_entropy(f.cast(x, tensor_core::DType::U8)?, f.positions(0, 2)?)),
        ("mean_squared_error", f.mean_squared_error(bytes, bytes)),
        ("dropout", f.dropout(bytes, 0.5)),
    ] {
        fails(
            outcome,
            Elements,
            &format!("node * ({op}) of *: the elements are u8, and must be floats"),
        );
    }
    let message = "mean_squared_error: * is f32 [2, 3], and was given f32 [2, 1]";
    fails(f.mean_squared_error(x, column), Shape, message);
    for probability in [-0.1, 1.0, f64::NAN] {
        let message = format!(
            "dropout: the probability for {x:?} is {probability}, and must be at least 0 and below 1"
        );
        fails(f.dropout(x, probability), InvalidArgument, &message);
    }
    Ok(())
}

#[test]
fn a_store_refuses_wrong_names_types_and_weights_and_stays_as_it_was() -> Result<()> {
    let mut store = scalars(&cpu(1), &[("a", 1.0), ("b", 2.0)])?;
    let taken = "*: the store already has a parameter named \"a\"";
    fails(store.scope("").full("a", [1], 0.0f32), InvalidArgument, taken);
    fails(store.tie("a", "b"), InvalidArgument, taken);
    fails(store.tie("c", "d"), InvalidArgument, "tie: \"d\" is not among the store's 2 parameters");
    fails(
        store.freeze("c"),
        InvalidArgument,
        "freeze: the store has no parameter or scope named \"c\"",
    );
    fails(store.get::<f32>("a"), Elements, "\"a\": *f64*");
    let mut other = scalars(&cpu(1), &[("a", 5.0), ("c", 6.0)])?;
    other.scope("").full("b", [2], 0.0f64)?;
    let message =
        "copy_from: the other store has \"b\" as f64 [2], not f64 []; also has \"c\", f64 []";
    fails(store.copy_from(&other), Shape, message);
    let other = scalars(&cpu(1), &[("a", 5.0), ("b", 6.0)])?;
    for weight in [-0.5, 1.5, f64::NAN] {
        let message = format!("blend_from: the weight is {weight}, and must be from 0 to 1");
        fails(store.blend_from(&other, weight), InvalidArgument, &message);
    }
    assert_eq!(elements(&store)?, [1.0, 2.0]);
    Ok(())
}

#[test]
fn settings_out_of_range_are_named() -> Result<()> {
    let (block, training) = full_training(SMALL)?;
    let optimizers: [(Optimizer, &str); _] = [
        (Sgd::new(-1.0).into(), "sgd: the learning rate is -1"),
        (Sgd::new(1.0).momentum(1.0).into(), "sgd: the momentum is 1"),
        (AdamW::new(1.0).betas(0.9, 1.0).into(), "adamw: the second beta is 1"),
        (AdamW::new(1.0).epsilon(f64::NAN).into(), "adamw: the epsilon is NaN"),
        (AdamW::new(1.0).weight_decay(f64::INFINITY).into(), "adamw: the weight decay is inf"),
    ];
    let all = optimizers.map(|(optimizer, start)| (block.training(optimizer), start));
    let clipped = (training.clone().clip_norm(-2.0), "clip_norm: the norm is -2");
    for (training, start) in all.into_iter().chain([clipped]) {
        let message = format!("{start}, and must be at least 0 and below *");
        fails(block.compile(&training, &cpu(1)), InvalidArgument, &message);
    }
    let mut trainer = start(&block, &training, &cpu(1))?;
    let message = "set_learning_rate: the learning rate is NaN, *";
    fails(trainer.set_learning_rate(f64::NAN), InvalidArgument, message);
    assert_eq!(trainer.learning_rate(), 0.01);
    let message = "run: \"train\" is the function that is trained: use `step`";
    fails(trainer.run("train"), InvalidArgument, message);
    Ok(())
}

#[test]
fn a_module_a_store_and_a_budget_must_fit_each_other() -> Result<()> {
    let ((mut block, training), device) = (full_training(SMALL)?, cpu(1));
    let message = "compile: node * (parameter \"*\") has no value: *";
    fails(block.module.compile(&device), InvalidArgument, message);

    let longer = Block::new(&device, DType::F32, Sizes { tokens: 6, ..SMALL }, 0.0)?.store;
    let message = "*: node * (parameter \"places\") is f32 [5, 8], and was given f32 [6, 8]";
    fails(block.module.with_parameters(&longer), Shape, message);
    fails(training.compile(&block.module, &longer, &device), Shape, message);
    let message = "start: the other store has \"places\" as f32 [6, 8], not f32 [5, 8]";
    fails(block.compile(&training, &device)?.start(longer), Shape, message);

    let tight = block.squeeze(&training, &device)?;
    fails(tight.start(block.store.clone()), InvalidArgument, "*`start_with_offload`");
    let starved = training.clone().compiler(Compiler::new().budget(256));
    fails(block.compile(&starved, &device), tensor_core::ErrorKind::OutOfMemory, "*256*");

    block.store.freeze("")?;
    let message = "training: the loss, node *, depends on no parameter that is not frozen";
    fails(block.compile(&training, &device), InvalidArgument, message);
    Ok(())
}

#[test]
fn the_loss_that_a_step_reports_must_be_the_one_that_it_minimises() -> Result<()> {
    let (mut module, store) = (Module::new(), scalars(&cpu(1), &[("a", 3.0)])?);
    let f = module.function("f")?;
    let a = f.parameter(&store, "a")?;
    let loss = f.mul(a, a)?;
    f.output("loss", loss)?;
    let training = Training::new("f", loss, Sgd::new(0.1));
    training.compile(&module, &store, &cpu(1))?;

    let f = module.edit_function("f")?;
    f.replace(a, f.sub(5.0, a)?)?;
    let message = "training: the loss is node *, but the output \"loss\" of \"f\" is another value";
    fails(training.compile(&module, &store, &cpu(1)), InvalidArgument, message);
    Ok(())
}

#[test]
fn clipping_does_not_replace_an_output_that_has_its_name() -> Result<()> {
    let (mut module, store) = (Module::new(), scalars(&cpu(1), &[("a", 3.0)])?);
    let f = module.function("f")?;
    let a = f.parameter(&store, "a")?;
    f.output("gradient_norm", a)?;
    let training = Training::new("f", f.mul(a, a)?, Sgd::new(0.1));
    training.compile(&module, &store, &cpu(1))?;
    let message =
        r#"clip_norm: it adds the output "gradient_norm", and "f" already has one of that name"#;
    fails(training.clip_norm(1.0).compile(&module, &store, &cpu(1)), InvalidArgument, message);
    Ok(())
}

#[test]
fn the_names_that_checkpoints_need_are_refused_before_training() -> Result<()> {
    let device = cpu(1);
    for (parameter, input) in [("optimizer.lr", "x"), ("__metadata__", "x"), ("w", "optimizer.x")] {
        let (mut store, mut module) = (Parameters::new(&device, 1), Module::new());
        store.scope("").full(parameter, [], 1.0f32)?;
        let f = module.function("f")?;
        let w = f.parameter(&store, parameter)?;
        let loss = f.mul(w, f.placeholder::<f32>(input, ())?)?;
        let name = if input == "x" { parameter } else { input };
        let message = format!(
            "training: the name {name:?} is reserved, as are `__metadata__` and all that start with `optimizer.`"
        );
        let training = Training::new("f", loss, Sgd::new(0.1));
        fails(training.compile(&module, &store, &device), InvalidArgument, &message);
    }
    Ok(())
}

#[test]
fn a_store_takes_a_tensor_whose_type_is_a_value_if_that_is_a_float() -> Result<()> {
    let device = cpu(1);
    let mut store = Parameters::new(&device, 1);
    store.scope("").insert("w", AnyTensor::from(Tensor::from_slice(&device, [1], &[2.5f64])?))?;
    assert_eq!(store.get::<f64>("w")?.to_vec()?, [2.5]);
    let refused = store.scope("").insert("n", Tensor::from_slice(&device, [1], &[2i32])?);
    fails(refused, Elements, "parameter \"n\": the elements are i32, and must be floats");
    Ok(())
}
