//! A program's runs on CUDA: checks that wait once, and replay as CUDA graphs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use tensor_core::backend::Backend;
use tensor_core::{DType, Device, Result, Tensor, View, with_float};
use tensor_cuda::Cuda;
use tensor_fixtures::block::{Block, Sizes, elements};
use tensor_fixtures::random_graph::Model;
use tensor_graph::{AdamW, Call, Compiler, Context, CustomOp, Dim, Module, Offload, Type, Value};

use super::plain_product;
use super::simulator::calls;
use crate::cases::programs::SMALL_ENCODER;
use crate::child::Process;
use crate::compare::{FLOATS, assert_same, bits, traffic};
use crate::target::{Target, host};
use crate::{Encoder, encoder};

cases! {
    Nothing => [
        a_fault_gives_the_cpus_error_and_changes_no_state for ["cache", "totals", "custom"],
        an_index_into_an_empty_axis_is_refused,
        repeated_random_graphs_agree_with_eager_ops,
        a_replayed_encoder_has_the_same_bits for FLOATS,
        replayed_training_has_the_same_bits,
        threads_record_and_replay_on_one_device,
    ];
    Simulator(Process::SAME) => [
        a_run_waits_once for ["cache", "totals"],
        a_run_with_no_check_does_not_wait,
        a_repeated_run_is_one_launch,
        only_sizes_that_repeat_are_recorded_and_few_are_kept,
        profiles_and_offloading_runs_are_not_replayed,
    ];
}

/// More runs than it takes for the last to be replayed.
const RUNS: usize = 7;
const WAITS: [&str; 3] = ["cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize"];
const ROWS: usize = 5;

/// A function that writes a cache, divides, gathers twice, and then updates the states of its form.
struct Checked {
    module: Module,
    /// The divisors, the rows to look up, and the places to add at.
    inputs: [Value; 3],
    states: [Value; 3],
}

/// A copy that panics if it is given a zero, which only a division by zero makes.
struct NoZeros;

impl CustomOp for NoZeros {
    fn name(&self) -> &str {
        "no_zeros"
    }

    fn output(&self, inputs: &[Type]) -> Result<Type> {
        Ok(inputs[0].clone())
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        assert!(!call.input::<i64>(0)?.to_vec()?.contains(&0), "it was given a spoilt operand");
        call.input::<i64>(0)?.copy_into(call.output()?).map(drop)
    }
}

impl Checked {
    /// Every form writes the cache. The others also count, and add into a state in place.
    fn new(form: &str) -> Result<Checked> {
        let (len, mut module) = (Dim::symbol("len", 300)?, Module::new());
        let f = module.function("f")?;
        let [divisors, rows, places] =
            ["divisors", "rows", "places"].map(|name| f.placeholder::<i64>(name, [len]));
        let inputs @ [divisors, rows, places] = [divisors?, rows?, places?];
        let state = |name, len| f.state::<i64>(name, [len]);
        let states @ [cache, totals, count] =
            [state("cache", 300)?, state("totals", ROWS)?, state("count", 1)?];
        let written = f.write_slice(cache, 0, 0, f.add(f.slice(cache, 0, 0, len)?, rows)?)?;
        f.assign(cache, written)?;
        let mut parts = f.floor_div(f.full([len], DType::I64, 60)?, divisors)?;
        if form == "custom" {
            parts = f.custom(NoZeros, &[parts])?;
        }
        let table =
            f.constant("table", Tensor::from_slice(&host(), [ROWS], &[3i64, 5, 7, 9, 11])?)?;
        let found = f.mul(f.gather(table, 0, rows)?, parts)?;
        let next = f.scatter_add(totals, 0, places, found)?;
        if form != "cache" {
            f.assign(totals, next)?;
            f.assign(count, f.add(count, 1)?)?;
        }
        f.output("y", f.add(f.sum(next, 0)?, f.sum(written, 0)?)?)?;
        Ok(Checked { module, inputs, states })
    }

    fn bind(&self, context: &mut Context, given: &[Vec<i64>; 3]) -> Result<()> {
        let bind =
            |(&input, x): (&Value, &Vec<i64>)| context.bind(input, View::from_slice([x.len()], x)?);
        self.inputs.iter().zip(given).try_for_each(bind)
    }

    /// The result or the error of a run, and then the states.
    fn run(&self, context: &mut Context, given: &[Vec<i64>; 3]) -> Result<(String, Vec<Vec<i64>>)> {
        self.bind(context, given)?;
        let outcome = context.run("f").and_then(|outputs| outputs.get::<i64>("y")?.get([]));
        let states = self.states.map(|state| context.state(state)?.to_vec());
        Ok((format!("{outcome:?}"), states.into_iter().collect::<Result<_>>()?))
    }
}

/// Inputs that pass every check, and differ with `turn`.
fn valid(len: usize, turn: usize) -> [Vec<i64>; 3] {
    let cycle = |step: usize, least: i64| {
        Vec::from_iter((0..len).map(|i| ((i * step + turn) % ROWS) as i64 + least))
    };
    [cycle(1, 1), cycle(2, -2), cycle(3, 0)]
}

fn a_fault_gives_the_cpus_error_and_changes_no_state(target: Target, form: &str) -> Result<()> {
    let model = Checked::new(form)?;
    let mut context = model.module.compile(&target.open()?)?.context()?;
    let mut reference = model.module.compile(&host())?.context()?;
    /// The number of an input, a place in it, and the value that goes there.
    type Change = (usize, usize, i64);
    let faults: [(&[Change], &str); 5] = [
        (&[(0, 299, 0)], "division by zero"),
        (&[(1, 270, i64::MIN), (1, 7, 5)], "index 5 is not in axis 0 of [5]"),
        (&[(2, 0, 1 << 40), (2, 9, -6)], "index 1099511627776 is not"),
        (&[(2, 0, 77), (1, 299, -6)], "index -6 is not"),
        (&[(1, 0, i64::MAX), (0, 280, 0)], "division by zero"),
    ];
    for turn in 0..2 * faults.len() {
        let mut given = valid(300, turn);
        let before = model.run(&mut context, &given)?;
        assert!(before.0.starts_with("Ok") && before == model.run(&mut reference, &given)?);
        let (changes, part) = faults[turn % faults.len()];
        changes.iter().for_each(|&(input, place, value)| given[input][place] = value);
        let after = model.run(&mut context, &given)?;
        assert_eq!(after, model.run(&mut reference, &given)?);
        assert!(after.0.contains(part) && after.1 == before.1, "turn {turn}: {}", after.0);
    }
    Ok(())
}

fn an_index_into_an_empty_axis_is_refused(target: Target) -> Result<()> {
    let (device, mut module) = (target.open()?, Module::new());
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [0, 4096])?;
    f.output("y", f.gather(x, 0, f.positions(0, 2)?)?)?;
    let mut context = module.compile(&device)?.context()?;
    context.bind(x, View::<f32>::from_slice([0, 4096], &[])?)?;
    let error = context.run("f").expect_err("there is no row").to_string();
    assert!(error.ends_with("index 0 is not in axis 0 of [0, 4096]"), "{error}");
    device.synchronize()
}

fn repeated_random_graphs_agree_with_eager_ops(target: Target) -> Result<()> {
    let device = target.open()?;
    (0..6).try_for_each(|seed| {
        let model = Model::random(seed, &host(), false)?;
        model.check_repeatedly(model.module.compile(&device)?.context()?, 4, RUNS)
    })
}

/// The bits that a compiled encoder gives for tokens that differ with `turn`, in a new tensor.
fn encode<T: tensor_core::Float>(
    model: &Encoder<T>,
    context: &mut Context,
    ids: Value,
    turn: usize,
) -> Result<Vec<u64>> {
    let token = |i: &[usize]| ((i[0] * 31 + i[1] * 7 + turn) % SMALL_ENCODER.vocabulary) as u32;
    context.bind(ids, Tensor::from_fn(model.ids().device(), model.ids().shape(), token)?)?;
    bits(context.run(Encoder::<T>::FUNCTION)?.get::<T>(Encoder::<T>::OUTPUT)?)
}

fn a_replayed_encoder_has_the_same_bits(target: Target, dtype: DType) -> Result<()> {
    let device = target.open()?;
    with_float!(dtype, T => {
        let model = encoder::<T>(&device, SMALL_ENCODER)?;
        let (module, ids) = model.module()?;
        let mut replayed = module.compile(&device)?.context()?;
        let mut plain = Compiler::new().replay(false).compile(&module, &device)?.context()?;
        let mut last = Vec::new();
        for turn in 0..RUNS {
            let got = encode(&model, &mut replayed, ids, turn)?;
            assert_same(&got, &encode(&model, &mut plain, ids, turn)?, "the pooled states");
            assert_ne!(std::mem::replace(&mut last, got), last);
        }
    });
    Ok(())
}

/// Each step has new masks for dropout, and new factors for the optimiser.
fn replayed_training_has_the_same_bits(target: Target) -> Result<()> {
    let device = target.open()?;
    let train = |replays: bool| {
        let block =
            Block::new(&device, DType::F32, Sizes { batch: 3, tokens: 9, width: 32 }, 0.25)?;
        let training = block.training(AdamW::new(0.02)).compiler(Compiler::new().replay(replays));
        let mut trainer = block.compile(&training, &device)?.start(block.store.try_clone()?)?;
        let losses = block.train(&mut trainer, RUNS)?;
        Result::<_>::Ok([losses, elements(&trainer.parameters(&host())?)?].concat())
    };
    assert_same(&train(true)?, &train(false)?, "the losses and the parameters");
    Ok(())
}

/// Meanwhile other threads compute and free on that device, wait for the whole card, and open it again.
fn threads_record_and_replay_on_one_device(target: Target) -> Result<()> {
    let (device, done) = (target.open()?, AtomicBool::new(false));
    let model =
        encoder::<f32>(&device, crate::EncoderSizes { layers: 1, batch: 1, ..SMALL_ENCODER })?;
    let (module, ids) = model.module()?;
    let program = module.compile(&device)?;
    let mut plain = Compiler::new().replay(false).compile(&module, &device)?.context()?;
    let want = (0..RUNS).map(|turn| encode(&model, &mut plain, ids, turn));
    let want = want.collect::<Result<Vec<_>>>()?;
    let serve = || {
        (0..if target.is_gpu() { 100 } else { 3 }).try_for_each(|_| {
            let mut context = program.context()?;
            (0..RUNS).try_for_each(|turn| {
                assert_same(&encode(&model, &mut context, ids, turn)?, &want[turn], "the result");
                Result::<_>::Ok(())
            })
        })
    };
    let disturb = |whole_card: bool| {
        while !done.load(Relaxed) {
            plain_product(&device, 1.0)?;
            if whole_card {
                Cuda::of(&device)?.synchronize_all()?;
                plain_product(&target.open()?, 2.0)?;
            }
        }
        Result::<_>::Ok(())
    };
    thread::scope(|scope| {
        let others = [false, true].map(|whole_card| scope.spawn(move || disturb(whole_card)));
        let served = [(); 3].map(|()| scope.spawn(serve)).map(|server| server.join());
        done.store(true, Relaxed);
        served.into_iter().chain(others.map(|other| other.join())).try_for_each(Result::unwrap)
    })
}

/// How often a run waits, which must be with no allocation and no counted transfer.
fn waits(device: &Device, context: &mut Context, function: &str) -> Result<u64> {
    let before = (device.stats().allocations, traffic(device));
    let counts = calls(WAITS, || context.run(function).map(drop))?;
    assert_eq!((device.stats().allocations, traffic(device)), before);
    Ok(counts.iter().sum())
}

fn a_run_waits_once(target: Target, form: &str) -> Result<()> {
    let (device, model) = (target.open()?, Checked::new(form)?);
    let mut context = model.module.compile(&device)?.context()?;
    let [replays] = calls(["cuGraphLaunch"], || {
        (0..RUNS).try_for_each(|turn| {
            model.bind(&mut context, &valid(40, turn))?;
            waits(&device, &mut context, "f").map(|count| assert_eq!(count, 1))
        })
    })?;
    assert!(replays > 0);
    Ok(())
}

/// A module whose function `f` has several steps and no check, and its placeholder of `len` f32s.
fn unchecked() -> Result<(Module, Value)> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [Dim::symbol("len", 4096)?])?;
    let first = f.cumsum(x, 0)?;
    let second = f.cumsum(f.cumsum(f.cumsum(first, 0)?, 0)?, 0)?;
    f.output("y", f.add(f.max(first, 0)?, second)?)?;
    Ok((module, x))
}

fn run_with(context: &mut Context, x: Value, len: usize) -> Result<()> {
    context.bind(x, View::from_slice([len], &vec![0.5f32; len])?)?;
    context.run("f").map(drop)
}

fn a_run_with_no_check_does_not_wait(target: Target) -> Result<()> {
    let (device, (module, x)) = (target.open()?, unchecked()?);
    let mut context = module.compile(&device)?.context()?;
    run_with(&mut context, x, 9)?;
    (0..RUNS).try_for_each(|_| waits(&device, &mut context, "f").map(|count| assert_eq!(count, 0)))
}

fn a_repeated_run_is_one_launch(target: Target) -> Result<()> {
    let device = target.open()?;
    let model = encoder::<f32>(&device, SMALL_ENCODER)?;
    let (module, ids) = model.module()?;
    for replays in [true, false] {
        let mut context = Compiler::new().replay(replays).compile(&module, &device)?.context()?;
        let mut run = |turn| encode(&model, &mut context, ids, turn).map(drop);
        (0..4).try_for_each(&mut run)?;
        let names = ["cuGraphLaunch", "cuLaunchKernel", "cublasLtMatmul"];
        let [graphs, kernels, products] = calls(names, || run(4))?;
        assert_eq!((graphs, kernels == 0, products == 0), (replays.into(), replays, replays));
    }
    Ok(())
}

fn only_sizes_that_repeat_are_recorded_and_few_are_kept(target: Target) -> Result<()> {
    const NAMES: [&str; 3] = ["cuGraphInstantiateWithFlags", "cuGraphLaunch", "cuGraphExecDestroy"];
    let (module, x) = unchecked()?;
    let mut context = module.compile(&target.open()?)?.context()?;
    let mut serve = |lens: &mut dyn Iterator<Item = usize>| {
        calls(NAMES, || {
            Vec::from_iter(lens).into_iter().try_for_each(|len| run_with(&mut context, x, len))
        })
    };
    assert_eq!(serve(&mut (1..=40).cycle().take(200))?, [0, 0, 0], "each length is rare");
    assert_eq!(serve(&mut [41, 42].into_iter().cycle().take(12))?, [2, 4, 0], "two alternate");
    assert_eq!(serve(&mut (1..=40).flat_map(|len| [len; 5]))?, [14, 14, 0], "there is room for 16");
    assert_eq!(serve(&mut [1; 4096].into_iter())?, [0, 4096, 0], "one is in use");
    assert_eq!(serve(&mut [43; 5].into_iter())?, [1, 1, 1], "an idle one makes way");
    let end = || {
        drop(context);
        Ok(())
    };
    assert_eq!(calls(NAMES, end)?, [0, 0, 16]);
    Ok(())
}

fn profiles_and_offloading_runs_are_not_replayed(target: Target) -> Result<()> {
    let (device, (module, x)) = (target.open()?, unchecked()?);
    let mut context = module.compile(&device)?.context()?;
    (0..RUNS).try_for_each(|_| run_with(&mut context, x, 9))?;
    let budget = context.program().context_bytes() - 4096;
    let squeezed = Compiler::new().budget(budget).compile(&module, &device)?;
    let mut offloading = squeezed.context_with_offload(Offload::Device(host()))?;
    let replays = calls(["cuGraphLaunch"], || {
        assert_eq!(context.profile("f")?.steps().len(), 6);
        (0..RUNS).try_for_each(|_| run_with(&mut offloading, x, 9))
    })?;
    assert_eq!(replays, [0]);
    Ok(())
}
