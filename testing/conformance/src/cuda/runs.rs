//! A program's runs on CUDA: its checks wait once.

use tensor_core::{DType, Device, Result, Tensor, View};
use tensor_graph::{Call, Context, CustomOp, Dim, Module, Type, Value};

use super::simulator::calls;
use crate::child::Process;
use crate::compare::traffic;
use crate::target::{Target, host};

cases! {
    Nothing => [
        a_fault_gives_the_cpus_error_and_changes_no_state for ["cache", "totals", "custom"],
        an_index_into_an_empty_axis_is_refused,
    ];
    Simulator(Process::SAME) => [a_run_waits_once for ["cache", "totals"], a_run_with_no_check_does_not_wait];
}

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
    (0..3).try_for_each(|turn| {
        model.bind(&mut context, &valid(40, turn))?;
        waits(&device, &mut context, "f").map(|count| assert_eq!(count, 1))
    })
}

fn a_run_with_no_check_does_not_wait(target: Target) -> Result<()> {
    let (device, mut module) = (target.open()?, Module::new());
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [9])?;
    f.output("y", f.add(f.max(x, 0)?, f.cumsum(x, 0)?)?)?;
    let mut context = module.compile(&device)?.context()?;
    context.bind(x, View::from_slice([9], &[0.5f32; 9])?)?;
    waits(&device, &mut context, "f").map(|count| assert_eq!(count, 0))
}
