//! `SharedTensor` under random calls and failures, against a plain model.
//!
//! Devices 0 and 1 are CPUs, which share memory space 0. Devices 2 and 3 are the target's. Any
//! device can run out of memory, and only a test device fails in the other ways.

use std::collections::HashSet;
use std::mem;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tensor_blas::matmul_into;
use tensor_core::ErrorKind::{
    self, Backend, InvalidArgument, OutOfMemory, Shape, Unwritten, WrongDevice,
};
use tensor_core::{Cpu, Device, Result, Scratch, SharedTensor, Tensor, View};
use tensor_fill::fill;
use tensor_ops::{add_assign, add_into};
use tensor_rand::{Generator, Uniform};
use tensor_testkit::{Call, Probe};

use crate::Target;
use crate::compare::traffic;

cases! {
    OwnMemory => [values_states_memory_and_transfers_follow_the_model];
}

const SPACE: [usize; 4] = [0, 0, 1, 2];
const LIMIT: usize = 1 << 12;
const SHAPES: &[&[usize]] = &[&[12], &[3, 4], &[2, 2, 3], &[1, 12], &[], &[1, 1], &[0], &[3, 0]];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Action {
    Read,
    /// `read_write`, then `add_assign`.
    Increase,
    ForgetReadWrite,
    /// Each of these takes `write_only`.
    Fill,
    Random,
    Add,
    Upload,
    WrongShape,
    ForeignOperand,
    DropWriteOnly,
    ForgetWriteOnly,
    DropCopy,
    Reshape,
    Take,
    TakeAndPutBack,
    Duplicate,
}
use Action::*;

#[rustfmt::skip]
const ACTIONS: &[Action] = &[
    Read, Read, Read, Read, Read, Increase, Increase, ForgetReadWrite, Fill, Random, Add, Upload,
    WrongShape, ForeignOperand, DropWriteOnly, ForgetWriteOnly, DropCopy, DropCopy, Reshape, Take,
    TakeAndPutBack, Duplicate,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The chosen device cannot allocate.
    Memory,
    /// Neither test device can send.
    Download,
    /// The chosen device, if it is a test device, cannot receive.
    Upload,
    /// The chosen device, if it is a test device, fails in its kernel.
    Kernel,
}

#[derive(Debug)]
struct Step {
    action: Action,
    device: usize,
    fault: Option<Fault>,
    /// What is written or added.
    elements: Vec<f32>,
    new_shape: &'static [usize],
    seed: u64,
}

type Outcome = std::result::Result<(), ErrorKind>;

#[derive(Debug, Default)]
struct Model {
    shape: &'static [usize],
    /// Means nothing while no copy is current.
    value: Vec<f32>,
    /// For each space, the device that counts its copy.
    owner: [Option<usize>; 3],
    current: [bool; 3],
    /// The step's transfer: the devices that may have sent it, and the one that received it. Device 4
    /// is `Device::cpu()`.
    transfer: Option<(Vec<usize>, usize)>,
}

impl Model {
    fn bytes(&self) -> usize {
        4 * self.shape.iter().product::<usize>()
    }

    fn holders(&self) -> Vec<usize> {
        (0..3)
            .filter(|&space| self.current[space])
            .map(|space| self.owner[space].unwrap())
            .collect()
    }

    /// Fails with `kind` if the step has `fault`, and that meets something to act on.
    fn meet(&self, step: &Step, fault: Fault, exposed: bool, kind: ErrorKind) -> Outcome {
        if step.fault == Some(fault) && exposed && self.bytes() > 0 { Err(kind) } else { Ok(()) }
    }

    fn refresh(&mut self, step: &Step) -> Outcome {
        let space = SPACE[step.device];
        if self.current[space] {
            return Ok(());
        }
        let mut sources = self.holders();
        if sources.is_empty() {
            return Err(Unwritten);
        }
        if self.current[0] {
            sources.truncate(1);
        }
        self.meet(step, Fault::Memory, self.owner[space].is_none(), OutOfMemory)?;
        self.meet(step, Fault::Download, !self.current[0], Backend)?;
        self.meet(step, Fault::Upload, space != 0, Backend)?;
        self.current[space] = true;
        self.transfer = Some((sources, *self.owner[space].get_or_insert(step.device)));
        Ok(())
    }

    fn write_only(&mut self, step: &Step) -> Outcome {
        let space = SPACE[step.device];
        self.meet(step, Fault::Memory, self.owner[space].is_none(), OutOfMemory)?;
        self.owner[space].get_or_insert(step.device);
        let value = match step.action {
            Fill => vec![step.seed as f32; step.elements.len()],
            Random => {
                let host = Device::cpu();
                let drawn = Generator::new(step.seed).tensor(&host, self.shape, unit());
                drawn.unwrap().to_vec().unwrap()
            }
            Add => step.elements.iter().map(|x| x + x).collect(),
            Upload => step.elements.clone(),
            WrongShape => return Err(Shape),
            ForeignOperand => return Err(WrongDevice),
            _ => return Ok(()),
        };
        self.current[space] = false;
        let fault = if step.action == Upload { Fault::Upload } else { Fault::Kernel };
        self.meet(step, fault, space != 0, Backend)?;
        if step.action == Upload && space != 0 {
            self.transfer = Some((vec![4], step.device));
        }
        (self.value, self.current) = (value, [0, 1, 2].map(|other| other == space));
        Ok(())
    }

    fn apply(&mut self, step: &Step) -> Outcome {
        let space = SPACE[step.device];
        let only_here = [0, 1, 2].map(|other| other == space);
        self.transfer = None;
        match step.action {
            Read => return self.refresh(step),
            Increase | ForgetReadWrite => {
                self.refresh(step)?;
                self.current = only_here;
                if step.action == Increase {
                    // The kernel works in place, so what it leaves on failing is the value.
                    let outcome = self.meet(step, Fault::Kernel, space != 0, Backend);
                    for (x, y) in self.value.iter_mut().zip(&step.elements) {
                        *x = if outcome.is_ok() { *x + y } else { 1.0 };
                    }
                    return outcome;
                }
            }
            DropCopy if self.current == only_here => return Err(InvalidArgument),
            DropCopy => (self.owner[space], self.current[space]) = (None, false),
            Reshape if 4 * step.new_shape.iter().product::<usize>() != self.bytes() => {
                return Err(Shape);
            }
            Reshape => self.shape = step.new_shape,
            Take | TakeAndPutBack => {
                self.refresh(step)?;
                self.current = if step.action == Take { [false; 3] } else { only_here };
                self.forget_stale_copies();
            }
            Duplicate => {
                let involved = self.holders().contains(&step.device);
                self.meet(step, Fault::Memory, involved, OutOfMemory)?;
                self.meet(step, Fault::Kernel, involved && space != 0, Backend)?;
                self.forget_stale_copies();
            }
            _ => return self.write_only(step),
        }
        Ok(())
    }

    fn forget_stale_copies(&mut self) {
        self.owner = [0, 1, 2].map(|space| self.owner[space].filter(|_| self.current[space]));
    }
}

fn unit() -> Uniform {
    Uniform::new(0.0, 1.0).unwrap()
}

struct World {
    devices: [Device; 4],
    /// Those of devices 2 and 3, if they are test devices.
    probes: Vec<Probe>,
    shared: SharedTensor<f32>,
}

impl World {
    fn new(target: Target) -> Result<World> {
        let host = || Cpu::builder().threads(1).memory_limit(LIMIT).build();
        let other = || target.open_probed(Some(LIMIT));
        let ((first, one), (second, two)) = (other()?, other()?);
        let (devices, probes) = ([host()?, host()?, first, second], one.into_iter().chain(two));
        Ok(World { devices, probes: probes.collect(), shared: SharedTensor::new([])? })
    }

    /// A device with no probe runs out of memory for as long as the result lives.
    fn arm(&self, step: &Step) -> Result<Option<Scratch>> {
        let chosen = step.device.checked_sub(2).and_then(|index| self.probes.get(index));
        match (step.fault, chosen) {
            (Some(Fault::Memory), None) => {
                let device = &self.devices[step.device];
                return Scratch::new(device, LIMIT - device.stats().live_bytes).map(Some);
            }
            (Some(Fault::Memory), Some(probe)) => probe.fail_next(Call::Allocation),
            (Some(Fault::Upload), Some(probe)) => probe.fail_next(Call::Upload),
            (Some(Fault::Kernel), Some(probe)) => probe.fail_next(Call::Kernel),
            (Some(Fault::Download), _) => {
                self.probes.iter().for_each(|probe| probe.fail_next(Call::Download));
            }
            _ => {}
        }
        Ok(None)
    }

    /// `here` and `foreign` hold the step's elements, on its device and in another space.
    fn apply(&mut self, step: &Step, here: &Tensor<f32>, foreign: &Tensor<f32>) -> Result<()> {
        let (shared, device) = (&mut self.shared, &self.devices[step.device]);
        match step.action {
            Read => assert_eq!(shared.read(device)?.device(), device),
            Increase => add_assign(shared.read_write(device)?, here)?,
            ForgetReadWrite => forget(shared.read_write(device)?),
            Fill => fill(shared.write_only(device)?, step.seed as f32)?,
            Random => Generator::new(step.seed).fill(shared.write_only(device)?, unit())?,
            Add => add_into(here, here, shared.write_only(device)?)?,
            Upload => View::from_slice(here.shape(), &step.elements)?
                .transfer_into(shared.write_only(device)?)?,
            WrongShape => {
                let deep = here.unsqueeze(0)?.unsqueeze(0)?;
                matmul_into(deep, deep.t(), shared.write_only(device)?)?;
            }
            ForeignOperand => add_into(here, foreign, shared.write_only(device)?)?,
            DropWriteOnly => _ = shared.write_only(device)?,
            ForgetWriteOnly => forget(shared.write_only(device)?),
            DropCopy => shared.drop_copy(device)?,
            Reshape => shared.set_shape(step.new_shape)?,
            Take => assert!(shared.take(device)?.device().shares_memory_with(device)),
            TakeAndPutBack => *shared = shared.take(device)?.into(),
            Duplicate => {
                let mut original = mem::replace(shared, shared.try_clone()?);
                self.probes.iter().for_each(Probe::cancel_failures);
                // The clone must not see this.
                for holder in original.current_devices() {
                    fill(original.write_only(&holder)?, f32::NAN)?;
                }
            }
        }
        Ok(())
    }

    fn traffic(&self) -> [[u64; 4]; 4] {
        self.devices.each_ref().map(traffic)
    }

    /// The uploads and downloads that the probes have seen.
    fn crossings(&self) -> [[u64; 2]; 2] {
        let calls = |probe: &Probe| [probe.calls(Call::Upload), probe.calls(Call::Download)];
        [0, 1].map(|index| self.probes.get(index).map_or([0; 2], calls))
    }

    fn step(&mut self, step: &Step, model: &mut Model) -> Result<Outcome> {
        let operand = |d: usize| Tensor::from_slice(&self.devices[d], model.shape, &step.elements);
        let (here, foreign) = (operand(step.device)?, operand([2, 3, 3, 0][step.device])?);
        let (traffic, crossings) = (self.traffic(), self.crossings());

        let ballast = self.arm(step)?;
        let outcome = self.apply(step, &here, &foreign).map_err(|error| error.kind());
        self.probes.iter().for_each(Probe::cancel_failures);
        drop((ballast, here, foreign));
        assert_eq!(outcome, model.apply(step), "the outcome");

        let moved: [[u64; 4]; 4] = since(traffic, self.traffic());
        let mut want = [[0; 4]; 5];
        if let Some((sources, target)) = model.transfer.as_ref().filter(|_| model.bytes() > 0) {
            let sent = sources.iter().find(|&&source| source == 4 || moved[source][2] > 0);
            let source = *sent.expect("one of the allowed sources sent the value");
            let one = [1, model.bytes() as u64];
            want[*target][..2].copy_from_slice(&one);
            want[source][2..].copy_from_slice(&one);
        }
        assert_eq!(moved, want[..4], "the transfers");
        // A transfer that fails reaches a backend but is not counted.
        let failed =
            matches!(step.fault, Some(Fault::Upload | Fault::Download)) && outcome.is_err();
        if !failed && !self.probes.is_empty() {
            let want = [2, 3].map(|device| [want[device][0], want[device][2]]);
            assert_eq!(since(crossings, self.crossings()), want, "what the backends saw");
        }
        self.compare(model)?;
        Ok(outcome)
    }

    fn compare(&self, model: &Model) -> Result<()> {
        assert_eq!(self.shared.shape(), model.shape);
        let (holders, listed) = (model.holders(), self.shared.current_devices());
        assert_eq!(listed.len(), holders.len(), "the number of current copies");
        for (index, device) in self.devices.iter().enumerate() {
            let (space, live) = (SPACE[index], device.stats().live_bytes);
            assert_eq!(listed.contains(device), holders.contains(&index), "listing {index}");
            assert_eq!(self.shared.is_current_on(device), model.current[space], "state of {index}");
            let counts = model.owner[space] == Some(index);
            assert_eq!(live, usize::from(counts) * model.bytes(), "live bytes of {index}");
            if let Some(probe) = space.checked_sub(1).and_then(|index| self.probes.get(index)) {
                assert_eq!(probe.held_bytes(), live);
            }
            if model.current[space] {
                let view = self.shared.read(device)?;
                assert_eq!((view.shape(), &view.to_vec()?), (model.shape, &model.value));
            }
        }
        Ok(())
    }
}

/// `mem::forget`, also of what has no `Drop` today.
fn forget<T>(guard: T) {
    mem::forget(guard);
}

fn since<const N: usize, const M: usize>(old: [[u64; N]; M], new: [[u64; N]; M]) -> [[u64; N]; M] {
    std::array::from_fn(|i| std::array::from_fn(|j| new[i][j] - old[i][j]))
}

/// Prints the seed and its steps if the test panics.
struct History(u64, Vec<String>);

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}:\n{}", self.0, self.1.join("\n"));
        }
    }
}

fn values_states_memory_and_transfers_follow_the_model(target: Target) -> Result<()> {
    const FAULTS: [Fault; 4] = [Fault::Memory, Fault::Download, Fault::Upload, Fault::Kernel];
    let (mut world, mut seen) = (World::new(target)?, HashSet::new());
    let probed = !world.probes.is_empty();
    // With fewer faults, there are fewer paths to reach.
    let (faults, seeds) = if probed { (&FAULTS[..], 500) } else { (&FAULTS[..1], 40) };
    for seed in 0..seeds {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut model = Model { shape: SHAPES.choose(rng).unwrap(), ..Model::default() };
        let mut history = History(seed, Vec::new());
        world.shared = SharedTensor::new(model.shape)?;
        for _ in 0..100 {
            let step = Step {
                action: *ACTIONS.choose(rng).unwrap(),
                device: rng.random_range(0..4),
                fault: faults.get(rng.random_range(0..6 + faults.len())).copied(),
                elements: (0..model.bytes() / 4).map(|_| rng.random_range(2.0..9.0)).collect(),
                new_shape: SHAPES.choose(rng).unwrap(),
                seed: rng.random_range(2..1 << 20),
            };
            history.1.push(format!("{:?} on {}, {:?}", step.action, step.device, step.fault));
            seen.insert((step.action, world.step(&step, &mut model).unwrap()));
        }
        world.shared = SharedTensor::new([])?;
        assert_eq!(world.devices.each_ref().map(|device| device.stats().live_bytes), [0; 4]);
    }

    let reads = [Read, Increase, ForgetReadWrite, Take, TakeAndPutBack];
    let writes = [Fill, Random, Add, Upload, Duplicate];
    let expected: [(&[Action], &[Outcome]); 7] = [
        (&reads, &[Ok(()), Err(Unwritten), Err(OutOfMemory), Err(Backend)]),
        (&writes, &[Ok(()), Err(OutOfMemory), Err(Backend)]),
        (&[DropWriteOnly, ForgetWriteOnly], &[Ok(()), Err(OutOfMemory)]),
        (&[WrongShape], &[Err(Shape)]),
        (&[ForeignOperand], &[Err(WrongDevice)]),
        (&[DropCopy], &[Ok(()), Err(InvalidArgument)]),
        (&[Reshape], &[Ok(()), Err(Shape)]),
    ];
    for (actions, outcomes) in expected {
        for case in actions.iter().flat_map(|&a| outcomes.iter().map(move |&o| (a, o))) {
            let possible = probed || case.1 != Err(Backend);
            assert_eq!(seen.contains(&case), possible, "whether a seed reached {case:?}");
        }
    }
    Ok(())
}
