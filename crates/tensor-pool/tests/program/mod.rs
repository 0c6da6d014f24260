//! Random programs, and running one through a pool beside separate tensors. The conformance suite
//! uses this file too.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tensor_core::{Device, ErrorKind, Result, Tensor};
use tensor_ops::{add_assign, add_into};
use tensor_pool::{
    Greedy, Handle, Iteration, Lifespan, NoReuse, Offload, Plan, Pool, Requests, Search, Step,
};

/// A view of a matrix: perhaps transposed, and then `start..end` with a step on each axis.
#[derive(Clone, Copy)]
struct Cut {
    tensor: usize,
    turned: bool,
    axes: [(usize, usize, isize); 2],
    shape: [usize; 2],
}

/// Handles and views have these methods in common, but no trait.
macro_rules! cut {
    ($whole:expr, $cut:expr) => {{
        let [(top, bottom, down), (left, right, across)] = $cut.axes;
        let whole = if $cut.turned { $whole.t() } else { $whole };
        whole.slice_step(0, top..bottom, down)?.slice_step(1, left..right, across)?
    }};
}

impl Cut {
    /// As much of `wanted` as there is room for. An axis that is too short gets one index.
    fn random(rng: &mut Rng, tensor: usize, of: &[usize], turned: bool, wanted: [usize; 2]) -> Cut {
        let sizes = if turned { [of[1], of[0]] } else { [of[0], of[1]] };
        let shape = [0, 1].map(|axis| if wanted[axis] <= sizes[axis] { wanted[axis] } else { 1 });
        let axes = [0, 1].map(|axis| {
            let step = if 2 * shape[axis] <= sizes[axis] { rng.random_range(1..=2) } else { 1 };
            let span = (shape[axis] - 1) * step + 1;
            let start = rng.random_range(0..=sizes[axis] - span);
            (start, start + span, step as isize * if rng.random() { 1 } else { -1 })
        });
        Cut { tensor, turned, axes, shape }
    }
}

/// `to = a + b`, or with no `b`, `to += a`.
struct Op {
    step: usize,
    to: Cut,
    a: Cut,
    b: Option<Cut>,
    /// Whether `to` gets a value that owes nothing to its last.
    replaces: bool,
}

impl Op {
    fn sources(&self) -> impl Iterator<Item = Cut> {
        [self.a].into_iter().chain(self.b)
    }
}

pub struct Program {
    requests: Requests,
    tensors: Vec<(Handle<i32>, Lifespan)>,
    ops: Vec<Op>,
    rng: Rng,
}

impl Program {
    pub fn random(seed: u64) -> Result<Program> {
        use Lifespan::*;
        let (mut rng, mut requests) = (Rng::seed_from_u64(seed), Requests::new());
        let mut tensors = Vec::new();
        for index in 0..rng.random_range(4..16) {
            let any =
                *[Transient, Transient, Transient, Persistent, External].choose(&mut rng).unwrap();
            let lifespan = *[Persistent, External].get(index).unwrap_or(&any);
            let shape = [rng.random_range(1..14), rng.random_range(1..14)];
            tensors.push((requests.tensor(format!("t{index}"), shape, lifespan)?, lifespan));
        }
        let mut valued = Vec::from_iter((0..tensors.len()).filter(|&i| tensors[i].1 != Transient));
        let (mut ops, mut step) = (Vec::new(), rng.random_range(0..2));
        for _ in 0..rng.random_range(1..40) {
            let (target, turned) = (rng.random_range(0..tensors.len()), rng.random());
            let (sizes, fresh) = (tensors[target].0.shape(), !valued.contains(&target));
            let mut wanted = if turned { [sizes[1], sizes[0]] } else { [sizes[0], sizes[1]] };
            if !fresh && rng.random() {
                wanted = wanted.map(|size| rng.random_range(1..=size));
            }
            let to = Cut::random(&mut rng, target, sizes, turned, wanted);
            let others = Vec::from_iter(valued.iter().copied().filter(|&i| i != target));
            let [a, b] = [(); 2].map(|()| {
                let (source, turned) = (*others.choose(&mut rng).unwrap(), rng.random());
                Cut::random(&mut rng, source, tensors[source].0.shape(), turned, wanted)
            });
            let b = (fresh || rng.random()).then_some(b);
            let replaces = b.is_some() && wanted[0] * wanted[1] == sizes[0] * sizes[1];
            let op = Op { step, to, a, b, replaces };
            for source in op.sources().chain(b.is_none().then_some(to)) {
                requests.read(cut!(tensors[source.tensor].0, source), step)?;
            }
            requests.write(cut!(tensors[target].0, to), step)?;
            valued.extend(fresh.then_some(target));
            ops.push(op);
            step += if rng.random_bool(0.8) { 1 } else { 3 };
        }
        Ok(Program { requests, tensors, ops, rng })
    }

    /// By any planner, and mostly within a budget between the least that works and the peak.
    pub fn plan(&mut self) -> Result<Plan> {
        let (choice, search) = (self.rng.random_range(0..8), Search::with_effort(1));
        if let Some(planner) = [&NoReuse as _, &Greedy as _, &search as _].get(choice) {
            return self.requests.plan(*planner);
        }
        let least = self.least_budget();
        let most = self.requests.plan(&Greedy)?.bytes().max(least);
        let budget = if choice == 3 { least } else { self.rng.random_range(least..=most) };
        let plan =
            self.requests.plan_within(budget, if self.rng.random() { &Greedy } else { &search })?;
        assert!(
            plan.lower_bound() <= plan.bytes() && plan.bytes() <= budget,
            "{plan:?} in {budget}"
        );
        Ok(plan)
    }

    /// The figure that the error gives, once one byte less has been seen to fail.
    fn least_budget(&self) -> usize {
        let said = self.requests.plan_within(0, &Greedy).unwrap_err().to_string();
        let least = said.split_once("would work is ").and_then(|x| x.1.split_once(':'));
        let least = least.unwrap().0.parse::<usize>().unwrap();
        assert!(self.requests.plan_within(least - 1, &Greedy).is_err());
        least
    }

    /// A separate tensor of random values for each of the program's.
    pub fn values(&mut self, device: &Device) -> Result<Vec<Tensor<i32>>> {
        let random =
            |(x, _): &(Handle<i32>, _)| Tensor::from_fn(device, x.shape(), |_| self.rng.random());
        self.tensors.iter().map(random).collect()
    }

    fn having(&self, lifespan: Lifespan) -> impl Iterator<Item = (usize, Handle<i32>)> {
        let all = self.tensors.iter().enumerate();
        all.filter(move |(_, x)| x.1 == lifespan).map(|(index, x)| (index, x.0))
    }

    pub fn initialise(&self, pool: &mut Pool, values: &[Tensor<i32>]) -> Result<()> {
        for (index, handle) in self.having(Lifespan::Persistent) {
            values[index].transfer_into(pool.write(handle)?)?;
        }
        Ok(())
    }

    fn begin<'a>(
        &self,
        pool: &'a mut Pool,
        memory: &'a mut [Tensor<i32>],
    ) -> Result<Iteration<'a>> {
        let mut iteration = pool.iteration()?;
        for (&(handle, lifespan), memory) in self.tensors.iter().zip(memory) {
            if lifespan == Lifespan::External {
                iteration.bind_mut(handle, memory)?;
            }
        }
        Ok(iteration)
    }

    fn run_pooled(&self, op: &Op, step: &Step<'_>) -> Result<()> {
        let read = |x: Cut| step.read(cut!(self.tensors[x.tensor].0, x).broadcast_to(op.to.shape)?);
        let to = cut!(self.tensors[op.to.tensor].0, op.to);
        match op.b {
            Some(b) => add_into(read(op.a)?, read(b)?, step.write(to)?).map(drop),
            None => add_assign(step.update(to)?, read(op.a)?),
        }
    }

    /// Every step, with nothing beside it.
    pub fn iterate(&self, pool: &mut Pool, memory: &mut [Tensor<i32>]) -> Result<()> {
        let mut iteration = self.begin(pool, memory)?;
        self.ops.iter().try_for_each(|op| self.run_pooled(op, &iteration.step(op.step)?))?;
        iteration.finish()
    }
}

fn run_separately(op: &Op, tensors: &mut [Tensor<i32>]) -> Result<()> {
    let read = |x: Cut| cut!(tensors[x.tensor].view(), x).broadcast_to(op.to.shape)?.to_tensor();
    let (a, b) = (read(op.a)?, read(op.b.unwrap_or(op.to))?);
    add_into(&a, &b, cut!(tensors[op.to.tensor].view_mut(), op.to))
}

/// What a pool may say when it is asked for a tensor.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Nothing,
    Value,
    /// The step that was to replace its value was skipped, so offloading may have dropped it.
    Perhaps,
}

/// Runs a program on `device`, offloading to `to`, and returns whether anything was offloaded.
/// The devices are new, and `host` has the separate tensors.
pub fn check(seed: u64, device: &Device, host: &Device, to: Offload) -> Result<bool> {
    let mut program = Program::random(seed)?;
    let (plan, mut separate) = (program.plan()?, program.values(host)?);
    let memory = separate.iter().map(|x| x.to_device(device));
    let mut memory = memory.collect::<Result<Vec<_>>>()?;
    device.reset_peak();
    let before = device.stats();
    let mut pool = Pool::with_offload(device, &plan, to.clone())?;
    program.initialise(&mut pool, &separate)?;

    let mut rng = Rng::seed_from_u64(!seed);
    for round in 0..6 {
        // Odd rounds skip steps, stop early and leave the iteration unfinished.
        let whole = round % 2 == 0;
        let count = if whole { program.ops.len() } else { rng.random_range(0..=program.ops.len()) };
        let start = |x: &(_, Lifespan)| match x.1 {
            Lifespan::Transient => Known::Nothing,
            _ => Known::Value,
        };
        let mut known = Vec::from_iter(program.tensors.iter().map(start));
        let mut iteration = program.begin(&mut pool, &mut memory)?;
        let other = if let Offload::Device(other) = &to { other } else { device };
        let moved = other.stats();
        for op in &program.ops[..count] {
            let target = op.to.tensor;
            let mut inputs = op.sources().chain((!op.replaces).then_some(op.to));
            if inputs.any(|x| known[x.tensor] != Known::Value) || !whole && rng.random_bool(0.2) {
                let transient = program.tensors[target].1 == Lifespan::Transient;
                if op.replaces && transient && known[target] == Known::Value {
                    known[target] = Known::Perhaps;
                }
                continue;
            }
            program.run_pooled(op, &iteration.step(op.step)?)?;
            run_separately(op, &mut separate)?;
            known[target] = Known::Value;

            let step = iteration.step(op.step)?;
            for (index, &(handle, _)) in program.tensors.iter().enumerate() {
                let used = index == target || op.sources().any(|x| x.tensor == index);
                let wanted = match step.read(handle).map_err(|error| error.kind()) {
                    got if !plan.requests().validity(handle)?.contains(&op.step) => {
                        got.is_err_and(|kind| kind == ErrorKind::OutOfBounds)
                    }
                    got if plan.is_offloaded(handle)? && !used => got.is_err(),
                    Ok(view) => {
                        known[index] != Known::Nothing
                            && view.to_vec()? == separate[index].to_vec()?
                    }
                    Err(kind) => known[index] == Known::Nothing && kind == ErrorKind::Unwritten,
                };
                assert!(wanted, "seed {seed}, round {round}: t{index} after step {}", op.step);
            }
        }
        if whole {
            iteration.finish()?;
        }
        if whole && !other.shares_memory_with(device) {
            let now = other.stats();
            let moved = (now.bytes_in - moved.bytes_in, now.bytes_out - moved.bytes_out);
            assert_eq!(moved, (plan.bytes_out(), plan.bytes_in()), "seed {seed}, round {round}");
        }
        for (index, handle) in program.having(Lifespan::Persistent) {
            if round == 5 || rng.random_bool(0.3) {
                assert_eq!(pool.read(handle)?.to_vec()?, separate[index].to_vec()?, "seed {seed}");
            }
            if rng.random_bool(0.2) {
                let value = rng.random();
                pool.update(handle)?.set([0, 0], value)?;
                separate[index].set([0, 0], value)?;
            }
        }
    }
    // Whole rounds have checked the steps one by one. This one never enters a step twice.
    program.iterate(&mut pool, &mut memory)?;
    program.ops.iter().try_for_each(|op| run_separately(op, &mut separate))?;
    for (index, _) in program.having(Lifespan::External) {
        assert_eq!(memory[index].to_vec()?, separate[index].to_vec()?, "seed {seed}: t{index}");
    }
    let after = device.stats();
    let taken = (after.peak_bytes - before.live_bytes, after.allocations - before.allocations);
    assert_eq!(taken, (plan.bytes(), 1), "seed {seed}: the arena is all that is allocated");
    Ok(plan.offload_bytes() > 0)
}
