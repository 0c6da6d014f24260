//! Moving the weights from a store into a trainer and back, so that no failure loses them.

use std::collections::{BTreeMap, HashSet};

use tensor_core::{AnyTensor, Device, ErrorKind, Result, with_element, with_float};
use tensor_pool::Offload;

use super::blend::{blend, blend_held};
use super::held::{Held, joined};
use super::parameters::Parameters;
use super::returned::Returned;
use super::scale::LossScale;
use super::trainer::{Progress, Trainer};
use super::training::{Home, TrainingProgram};
use crate::ir::{Type, Value};
use crate::runtime::Context;

/// A state, and the place of its first value among a store's parameters and then its states.
type Move = (Value, Option<usize>);

impl TrainingProgram {
    /// Moves the store, from any device, into a new trainer. On the CPU, each tensor that stays in the
    /// arena is freed as soon as it has moved. The module's states start from the store's
    /// [states](Parameters::states) of the same names. If its frozen parameters are not those that were compiled with, the
    /// trainer gets a program of its own.
    ///
    /// # Errors
    /// Fails if the program offloads, if a file cannot be read, if the store has other names, types or shapes than the one
    /// that was compiled with, if the device is out of memory or fails, or if the [ranks](crate::Training::ranks) have
    /// different values. The error gives the store back.
    pub fn start(&self, store: Parameters) -> Result<Trainer, Returned<Parameters>> {
        self.take(store, None)
    }

    /// As [`TrainingProgram::start`], keeping in `offload` whatever does not fit the budget.
    ///
    /// # Errors
    /// Fails as [`TrainingProgram::start`] does, except that the program may offload, or as
    /// [`Program::context_with_offload`](crate::Program::context_with_offload) does.
    pub fn start_with_offload(
        &self,
        store: Parameters,
        offload: Offload,
    ) -> Result<Trainer, Returned<Parameters>> {
        self.take(store, Some(offload))
    }

    fn take(
        &self,
        store: Parameters,
        offload: Option<Offload>,
    ) -> Result<Trainer, Returned<Parameters>> {
        let begun = self.0.training.world.together(|| {
            let places = self.0.catalog.matching("start", &store.catalog, |_, _| false)?;
            self.0.training.check_same_values(&store)?;
            let program = self.with_constants(|index| &store.values[places[index]])?;
            Ok((program.copy_in(&store, &places, offload.clone())?, program, places))
        });
        let ((mut context, moves), program, places) = match begun {
            Ok(begun) => begun,
            Err(error) => return Err(Returned::new(error, store)),
        };
        let mut values = Vec::from_iter(store.values.into_iter().map(Some));
        let constant = |(home, place): (&Home, usize)| {
            values[place].take_if(|_| matches!(home, Home::Constant(_)))
        };
        let constants = Vec::from_iter(self.0.homes.iter().zip(places).map(constant));
        let in_memory =
            |held| if let Some(Held::Memory(tensor)) = held { Some(tensor) } else { None };
        let (mut carried, mut tensors) =
            (self.0.carried.clone(), Vec::from_iter(values.into_iter().map(in_memory)));
        let mut spare = BTreeMap::new();
        for (name, tensor) in store.states {
            if let Some(&state) = self.0.states.get(&name) {
                carried.insert(name, state);
                tensors.push(Some(tensor));
            } else {
                spare.insert(name, tensor);
                tensors.push(None);
            }
        }
        tensors.iter_mut().flatten().for_each(AnyTensor::return_pages_on_drop);
        let moves = Vec::from_iter(
            moves.into_iter().map(|(state, place)| (state, place.and_then(|x| tensors[x].take()))),
        );
        drop(tensors);
        for (state, tensor) in moves {
            write(&mut context, state, tensor.as_ref())
                .expect("a copy within the host's memory, into a place that is free, cannot fail");
        }
        context.generator = store.generator;
        let (compiled, training) = (&*self.0, &self.0.training);
        let progress = Progress {
            steps: 0,
            late: vec![0; compiled.trained.len()],
            learning_rate: training.optimizer.learning_rate(),
            schedule: training.schedule,
            scale: LossScale::new(compiled.narrowest),
            metadata: BTreeMap::new(),
        };
        let factors = vec![0.0; compiled.factor_count];
        let (readings, changed) =
            (vec![0.0; 1 + compiled.trained.len()], vec![false; constants.len()]);
        Ok(Trainer {
            program,
            context,
            offload,
            progress,
            pending: None,
            is_binding: false,
            factors,
            readings,
            constants,
            changed,
            carried,
            spare,
        })
    }

    /// This program, or else one that is compiled anew because `value` gives other constants for the catalog's entries.
    pub(super) fn with_constants<'a>(
        &self,
        value: impl Fn(usize) -> &'a Held,
    ) -> Result<TrainingProgram> {
        let (compiled, mut constants, mut differs) = (&*self.0, Vec::new(), false);
        for (index, (home, entry)) in
            compiled.homes.iter().zip(&compiled.catalog.entries).enumerate()
        {
            let Home::Constant(digest) = home else {
                constants.push(None);
                continue;
            };
            differs = differs || value(index).digest(&entry.ty)? != *digest;
            constants.push(Some(value(index)));
        }
        match &compiled.module {
            Some(module) if differs => compiled.training.compile_with(
                module,
                &compiled.catalog,
                &constants,
                compiled.program.device(),
            ),
            _ => Ok(self.clone()),
        }
    }

    /// Makes a context, and does each move that can fail. It returns the others, those from the store
    /// first, so that the host never has the store beside an arena whose pages are all in use.
    fn copy_in(
        &self,
        store: &Parameters,
        places: &[usize],
        offload: Option<Offload>,
    ) -> Result<(Context, Vec<Move>)> {
        let (compiled, program) = (&*self.0, &self.0.program);
        let (mut sources, mut in_pieces) = (BTreeMap::new(), Vec::new());
        for (home, &place) in compiled.homes.iter().zip(places) {
            match (home, &store.values[place]) {
                (Home::Arena(tiled), Held::Memory(_)) if tiled.tiles.len() == 1 => {
                    _ = sources.insert(tiled.tiles[0].0.edge, place)
                }
                (Home::Arena(tiled), held) => in_pieces.push((tiled, held)),
                _ => {}
            }
        }
        for (place, (name, tensor)) in (store.values.len()..).zip(&store.states) {
            if let Some(&state) = compiled.states.get(name) {
                program.state(state).0.node.check_type("start", 0, &Type::of(tensor))?;
                sources.insert(state.edge, place);
            }
        }
        let values = store.values.iter().map(Held::in_memory);
        let tensors = Vec::from_iter(values.chain(store.states.values().map(Some)));
        // Compiling has left many small blocks free, which the arena cannot use.
        tensor_core::__private::release_free_pages();
        let mut context = Context::unwritten(program, offload)?;
        in_pieces.iter().try_for_each(|(tiled, held)| tiled.write(&mut context, held))?;
        let written = HashSet::<_>::from_iter(
            in_pieces.iter().flat_map(|(tiled, _)| &tiled.tiles).map(|tile| tile.0),
        );
        let on_host = program.device().as_cpu().is_some() && store.device.as_cpu().is_some();
        let stays =
            |state| program.memory_plan().is_offloaded(program.state(state).1).is_ok_and(|x| !x);
        let all = program
            .states()
            .filter(|node| !written.contains(&node.origin))
            .map(|node| (node.origin, sources.get(&node.origin.edge).copied()));
        let (mut safe, mut risky): (Vec<Move>, Vec<Move>) =
            all.partition(|&(state, _)| on_host && stays(state));
        safe.sort_by_key(|(_, place)| place.is_none());
        // The next loan is what saves the last state that is offloaded.
        risky.extend(safe.drain(..safe.len().min(1)));
        for (state, place) in risky {
            write(&mut context, state, place.and_then(|place| tensors[place]))?;
            context.pool.release_idle_pages();
        }
        Ok((context, safe))
    }
}

/// Gives a state the value of `tensor`, or else the one that it starts with in any context.
fn write(context: &mut Context, state: Value, tensor: Option<&AnyTensor>) -> Result<()> {
    let Some(tensor) = tensor else { return context.restart_state(state) };
    with_element!(tensor.dtype(), T => context.write_state(state, |to| tensor.view::<T>()?.transfer_into(to)))
}

fn copy(context: &mut Context, state: Value, device: &Device) -> Result<AnyTensor> {
    let dtype = context.program.state(state).0.node.ty().dtype;
    with_element!(dtype, T => context.state::<T>(state)?.to_device(device).map(AnyTensor::from))
}

impl Trainer {
    /// A store on `device` with a copy of the current values, and of the
    /// [states](Parameters::states) that belong with them.
    ///
    /// # Errors
    /// Fails if the device is out of memory, if a transfer fails, or after a failure that left the
    /// parameters partly changed.
    pub fn parameters(&mut self, device: &Device) -> Result<Parameters> {
        self.check_whole("parameters")?;
        Ok(Parameters {
            values: (0..self.constants.len())
                .map(|index| self.value(index, device))
                .collect::<Result<_>>()?,
            states: self.states(device)?,
            catalog: self.program.0.catalog.clone(),
            device: device.clone(),
            generator: self.context.generator.clone(),
        })
    }

    /// Ends training, and gives the store back on the trainer's device. If the device has no room for it
    /// beside the arena, it waits on the host while the arena is freed. It stays on the host only if it
    /// does not fit the device even then, as may be so for a training that offloads.
    ///
    /// # Errors
    /// Fails as [`Trainer::parameters`] on the host does. The error gives the trainer back.
    pub fn into_parameters(mut self) -> Result<Parameters, Returned<Trainer>> {
        let device = self.context.program.device().clone();
        self.context.pool.release_idle_pages();
        let on_host = match self.parameters(&device) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => self.parameters(&Device::cpu()),
            outcome => return outcome.map_err(|error| Returned::new(error, self)),
        };
        let store = on_host.map_err(|error| Returned::new(error, self))?;
        Ok(store.map(&device, |tensor| tensor.to_device(&device)).unwrap_or(store))
    }

    /// [`Parameters::blend_from`] the current values, with no copy of them. A `weight` of 1 copies.
    ///
    /// # Errors
    /// Fails as [`Parameters::blend_from`] and [`Trainer::parameters`] do.
    pub fn blend_into(&mut self, store: &mut Parameters, weight: f64) -> Result<()> {
        self.check_whole("blend_into")?;
        let program = self.program.clone();
        let compiled = &*program.0;
        let places = store.check_blend("blend_into", &compiled.catalog, weight)?;
        for (index, place) in places.into_iter().enumerate() {
            let (ours, ty) = (store.in_memory(index)?, &compiled.catalog.entries[place].ty);
            match (&compiled.homes[place], &self.constants[place]) {
                (Home::Arena(tiled), _) if tiled.tiles.len() == 1 => {
                    with_float!(ty.dtype, T => blend::<T>(ours, self.context.state(tiled.tiles[0].0)?, weight))?
                }
                (_, Some(held)) => blend_held(ours, held, ty, weight)?,
                _ => blend_held(ours, &self.value(place, ours.device())?, ty, weight)?,
            }
        }
        store.states.append(&mut self.states(&store.device)?);
        Ok(())
    }

    /// A copy of the catalog's entry in this place. A constant that is in a file stays there.
    fn value(&mut self, index: usize, device: &Device) -> Result<Held> {
        match (&self.program.0.homes[index], &self.constants[index]) {
            (Home::Arena(tiled), _) => Ok(Held::Memory(match tiled.tiles[..] {
                [(state, _)] => copy(&mut self.context, state, device)?,
                _ => joined(&tiled.ty, device, |visit| tiled.read(&mut self.context, visit))?,
            })),
            (_, held) => {
                held.as_ref().expect("a constant is held").map(|tensor| tensor.to_device(device))
            }
        }
    }

    pub(super) fn states(&mut self, device: &Device) -> Result<BTreeMap<String, AnyTensor>> {
        let carried =
            self.carried.iter().map(|(name, &x)| (name, copy(&mut self.context, x, device)));
        let spare = self.spare.iter().map(|(name, tensor)| (name, tensor.to_device(device)));
        carried.chain(spare).map(|(name, tensor)| Ok((name.clone(), tensor?))).collect()
    }
}
