//! A trainer as a safetensors file.
//!
//! Each state is a tensor under its own name: the parameters, the optimiser's, which start with
//! `optimizer.`, and any of the module's. The metadata has the rest, and what identifies the frozen parameters.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use tensor_core::{Error, ErrorKind, Result, bail, with_element};
use tensor_io::{Safetensors, SafetensorsWriter};
use tensor_rand::Generator;
use twox_hash::XxHash3_128;

use super::held::{Held, Parts, digest, hash, joined};
use super::optimizer::check_setting;
use super::parameters::differences;
use super::scale::LossScale;
use super::schedule::Schedule;
use super::tiles::Tiled;
use super::trainer::{Progress, Trainer};
use super::training::{CompiledTraining, Home, MASTER};
use crate::ir::Type;
use crate::runtime::Context;

const VERSION: u64 = 2;
/// What the keys start with for a frozen parameter, for one that was unfrozen late, for one with an adapter, and for the caller's own texts.
const FROZEN: &str = "frozen.";
const LATE: &str = "unfrozen_at.";
const ADAPTED: &str = "adapter_scale.";
const OWN: &str = "user.";
/// The other metadata that the checksum covers.
const FIELDS: [&str; 13] = [
    "beta1",
    "beta2",
    "checkpoint_version",
    "epsilon",
    "generator",
    "learning_rate",
    "loss_scale",
    "loss_scale_steps",
    "momentum",
    "optimizer",
    "schedule",
    "steps",
    "weight_decay",
];

/// A tensor that a checkpoint may have.
enum Item {
    /// The catalog's entry in this place.
    Parameter(usize),
    /// One of the module's.
    State(Tiled),
    /// One of those that are [saved](super::stages::Trained::saved) for a trained parameter.
    Optimizer(Slot),
}

/// The place of a trained parameter, and that of one of the tensors that are saved for it.
#[derive(Clone, Copy)]
struct Slot {
    parameter: usize,
    kind: usize,
}

/// What rank 0 tells the others while it saves: the slot that it reads next, or that it has finished.
const SAVING: &str = "a save";
const SAVED: u64 = u64::MAX;

impl Slot {
    fn to_word(self) -> u64 {
        (self.parameter as u64) << 8 | self.kind as u64
    }

    fn from_word(word: u64) -> Slot {
        Slot { parameter: (word >> 8) as usize, kind: word as u8 as usize }
    }
}

impl CompiledTraining {
    fn adapter_scales(&self) -> impl Iterator<Item = (String, String)> {
        let entries = self.catalog.entries.iter();
        entries.filter_map(|x| {
            Some((format!("{ADAPTED}{}", x.name), format!("{:?}", x.adapter?.scale)))
        })
    }

    fn items(&self) -> BTreeMap<String, (Type, Item)> {
        let mut all = BTreeMap::new();
        for (index, entry) in self.catalog.entries.iter().enumerate() {
            all.insert(entry.name.clone(), (entry.ty.clone(), Item::Parameter(index)));
        }
        for (name, &state) in &self.states {
            let ty = self.program.state(state).0.node.ty();
            all.insert(name.clone(), (ty.clone(), Item::State(Tiled::whole(state, ty.clone()))));
        }
        for (parameter, own) in self.trained.iter().enumerate() {
            let prefixes = own
                .optimizer
                .states()
                .iter()
                .map(|kind| format!("optimizer.{kind}."))
                .chain([MASTER.into()]);
            for (kind, (prefix, tiled)) in prefixes.zip(own.saved()).enumerate() {
                let item = Item::Optimizer(Slot { parameter, kind });
                all.insert(prefix + &own.name, (tiled.ty.clone(), item));
            }
        }
        all
    }

    fn saved(&self, Slot { parameter, kind }: Slot) -> &Tiled {
        self.trained[parameter].saved().nth(kind).expect("every slot is one of this program's")
    }
}

/// XXH3-128 of each field's key and value, and then of each tensor's name and bytes, in the order of the
/// names. A zero byte follows each text.
struct Checksum(XxHash3_128);

impl Checksum {
    fn new(metadata: &BTreeMap<String, String>) -> Checksum {
        let mut checksum = Checksum(XxHash3_128::new());
        let is_covered = |key: &str| {
            FIELDS.contains(&key)
                || [FROZEN, LATE, ADAPTED, OWN].iter().any(|start| key.starts_with(start))
        };
        for (key, value) in metadata.iter().filter(|(key, _)| is_covered(key)) {
            checksum.text(key);
            checksum.text(value);
        }
        checksum
    }

    fn text(&mut self, text: &str) {
        self.0.write(text.as_bytes());
        self.0.write(&[0]);
    }

    fn finish(self) -> String {
        format!("{:032x}", self.0.finish_128())
    }
}

impl Trainer {
    /// Saves the parameters, the optimiser's and the module's states, the generator, the step count, the learning rate, the
    /// schedule, the loss scale and [your own texts](Trainer::metadata), piece by piece, with the optimiser's settings and a
    /// checksum. Of a frozen parameter that is still as the store had it, it saves only what identifies it. The file is replaced
    /// only once the new one is whole.
    ///
    /// On several ranks, all call it, and rank 0 writes the file that one process would.
    ///
    /// # Errors
    /// Fails, naming the path, if it cannot be written. It also fails after a failure that tore the parameters, and between
    /// the micro-batches of a step.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let world = self.world().clone();
        world.together(|| {
            self.check_between_steps("save")?;
            if world.rank() == 0 {
                self.write(path.as_ref())?;
                return world.poll(SAVING, SAVED).map(drop);
            }
            loop {
                match world.poll(SAVING, 0)?[0] {
                    SAVED => return Ok(()),
                    word => self.gather(Slot::from_word(word), &mut |_| Ok(()))?,
                }
            }
        })
    }

    fn write(&mut self, path: &Path) -> Result<()> {
        let (program, mut metadata) = (self.program.clone(), self.fields());
        let within = |name: &str, error: Error| {
            error.within(format_args!("{}: tensor {name:?}", path.display()))
        };
        let mut items = program.0.items();
        for (index, entry) in program.0.catalog.entries.iter().enumerate() {
            if entry.frozen && !self.changed[index] {
                items.remove(&entry.name);
                metadata.insert(
                    format!("{FROZEN}{}", entry.name),
                    self.digest(index).map_err(|error| within(&entry.name, error))?,
                );
            }
        }
        let (mut writer, mut checksum) = (SafetensorsWriter::new(), Checksum::new(&metadata));
        for (name, (ty, item)) in &items {
            writer.declare(name, ty.dtype, ty.largest()?.shape())?;
            checksum.text(name);
            self.read_item(item, &mut |tile| hash(&mut checksum.0, tile))
                .map_err(|error| within(name, error))?;
        }
        metadata.iter().for_each(|(key, value)| _ = writer.metadata(key, value));
        writer.metadata("checksum", &checksum.finish());
        writer.save_with(path, |name, slot| {
            slot.write_parts(|visit| self.read_item(&items[name].1, visit))
        })
    }

    fn read_item(&mut self, item: &Item, visit: Parts<'_>) -> Result<()> {
        match item {
            Item::Parameter(index) => self.read(*index, visit),
            Item::State(tiled) => tiled.read(&mut self.context, visit),
            &Item::Optimizer(slot) if self.world().size() == 1 => {
                self.program.0.saved(slot).read(&mut self.context, visit)
            }
            &Item::Optimizer(slot) => {
                self.world().poll(SAVING, slot.to_word())?;
                self.gather(slot, visit)
            }
        }
    }

    fn gather(&mut self, slot: Slot, visit: Parts<'_>) -> Result<()> {
        let compiled = &*self.program.0;
        let (parameter, world) =
            (&compiled.trained[slot.parameter].value, &compiled.training.world);
        compiled.saved(slot).gather_pieces(parameter, (&mut self.context, world), visit)
    }

    /// What identifies the current value of the catalog's entry in this place.
    fn digest(&mut self, index: usize) -> Result<String> {
        match &self.program.0.homes[index] {
            Home::Constant(digest) => Ok(digest.clone()),
            Home::Arena(tiled) => digest(&tiled.ty, |visit| tiled.read(&mut self.context, visit)),
        }
    }

    fn fields(&self) -> BTreeMap<String, String> {
        let (optimizer, bytes, progress) =
            (&self.program.0.training.optimizer, self.context.generator.to_bytes(), &self.progress);
        let texts = [
            ("checkpoint_version", VERSION.to_string()),
            ("steps", progress.steps.to_string()),
            ("generator", bytes.iter().map(|byte| format!("{byte:02x}")).collect()),
            ("optimizer", optimizer.name().into()),
            ("loss_scale_steps", progress.scale.steps.to_string()),
        ];
        let numbers =
            [("learning_rate", progress.learning_rate), ("loss_scale", progress.scale.value())];
        let numbers =
            numbers.into_iter().chain(optimizer.settings()).map(|(key, x)| (key, format!("{x:?}")));
        let mut all = BTreeMap::from_iter(
            texts.into_iter().chain(numbers).map(|(key, value)| (key.into(), value)),
        );
        if progress.schedule != Schedule::constant() {
            all.insert("schedule".into(), progress.schedule.to_string());
        }
        all.extend(self.program.0.adapter_scales());
        let late =
            self.program.0.trained.iter().zip(&progress.late).filter(|(_, steps)| **steps > 0);
        all.extend(late.map(|(own, steps)| (format!("{LATE}{}", own.name), steps.to_string())));
        all.extend(
            progress.metadata.iter().map(|(key, value)| (format!("{OWN}{key}"), value.clone())),
        );
        all
    }

    /// Goes on from a checkpoint, with the same bits as if training had never stopped. The learning rate and the schedule
    /// become the checkpoint's. The epsilon, the weight decay, the groups and the clipping stay this trainer's. A parameter
    /// that was frozen then, and is not now, starts with a new optimiser's state.
    ///
    /// On several ranks, each reads the file, which any number of ranks may have saved.
    ///
    /// # Errors
    /// Fails, changing nothing, if the file is truncated or damaged, is of a newer format, was saved with other betas, another
    /// momentum or other frozen weights, or has other names, types or shapes, which the error lists. It also fails if the ranks
    /// have different files. If reading fails after those checks, the error says that it has changed some parameters.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.check_not_binding("load")?;
        let (path, world) = (path.as_ref(), self.world().clone());
        let in_file = |error: Error| error.within(format_args!("load: {}", path.display()));
        let (file, (progress, generator)) = world.together(|| {
            let file = Safetensors::open(path)?;
            let checked = self.check(&file).map_err(in_file)?;
            self.program.0.training.check_same("load", || {
                let fields = file.metadata().iter();
                Ok(fields.map(|(key, x)| (format!("the file's {key}"), x.clone())).collect())
            })?;
            Ok((file, checked))
        })?;
        // From here on, another rank may change even if this one cannot.
        self.context.torn |= world.size() > 1;
        world.together(|| {
            self.take_constants(&file).map_err(in_file)?;
            self.context.torn = true;
            let program = self.program.clone();
            program.0.items().into_iter().try_for_each(|(name, (_, item))| {
                self.restore(&file, &name, &item).map_err(|error| {
                    error.reworded(format!(
                        "load: {error}; some parameters may have changed already"
                    ))
                })
            })
        })?;
        (self.progress, self.context.generator, self.pending, self.context.torn) =
            (progress, generator, None, false);
        Ok(())
    }

    fn restore(&mut self, file: &Safetensors, name: &str, item: &Item) -> Result<()> {
        let (program, is_there) = (self.program.clone(), file.entry(name).is_ok());
        let tiled = match item {
            Item::State(tiled) => tiled,
            &Item::Optimizer(slot) => program.0.saved(slot),
            &Item::Parameter(index) => {
                let (Home::Arena(tiled), true) = (&program.0.homes[index], is_there) else {
                    return Ok(());
                };
                // As for a constant, the value that it already has is no change.
                let is_kept = program.0.catalog.entries[index].frozen && !self.changed[index];
                self.changed[index] = !is_kept
                    || self.digest(index)? != Held::File(file.lazy(name)?).digest(&tiled.ty)?;
                tiled
            }
        };
        let is_share = matches!(item, Item::Optimizer(_)) && self.world().size() > 1;
        match tiled.tiles[..] {
            _ if !is_there => tiled.restart(&mut self.context),
            [(state, _)] if !is_share => {
                with_element!(tiled.ty.dtype, T => self.context.write_state::<T>(state, |to| file.load_into(name, to)))
            }
            _ => tiled.write(&mut self.context, &Held::File(file.lazy(name)?)),
        }
    }

    /// If the file holds other values for constants, moves to a program that has those. A failure changes nothing.
    fn take_constants(&mut self, file: &Safetensors) -> Result<()> {
        let (old, mut new) = (self.program.clone(), BTreeMap::new());
        let (device, entries) = (old.0.program.device(), &old.0.catalog.entries);
        for (index, (entry, home)) in entries.iter().zip(&old.0.homes).enumerate() {
            if let (Home::Constant(ours), Ok(_)) = (home, file.entry(&entry.name))
                && let theirs = Held::File(file.lazy(&entry.name)?)
                && theirs.digest(&entry.ty)? != *ours
            {
                // The next save may replace the file.
                new.insert(index, Held::Memory(theirs.load(&entry.ty, device)?));
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        let program = old.with_constants(|index| {
            new.get(&index).or(self.constants[index].as_ref()).expect("a constant is held")
        })?;
        let mut context = Context::new(&program.0.program, self.offload.clone())?;
        context.take_bindings(&mut self.context)?;
        // The file gives every other value.
        for (index, entry) in
            entries.iter().enumerate().filter(|(_, entry)| file.entry(&entry.name).is_err())
        {
            if let Home::Arena(tiled) = &program.0.homes[index] {
                let value = joined(&entry.ty, device, |visit| self.read(index, visit))?;
                tiled.write(&mut context, &Held::Memory(value))?;
            }
        }
        for (index, value) in new {
            (self.constants[index], self.changed[index]) = (Some(value), true);
        }
        (self.program, self.context) = (program, context);
        Ok(())
    }

    /// Fails unless the file is a whole checkpoint of this program.
    fn check(&mut self, file: &Safetensors) -> Result<(Progress, Generator)> {
        let version: u64 = field(file, "checkpoint_version")?;
        if !(1..=VERSION).contains(&version) {
            bail!(
                Format,
                "the checkpoint has format {version}, and this library reads up to {VERSION}"
            );
        }
        // Format 1 has no master copies, no settings and no checksum.
        let (program, is_old) =
            (self.program.clone(), version == 1 && !file.metadata().contains_key("checksum"));
        let is_new = program.0.check_names(file, is_old)?;
        let (steps, generator): (u64, _) = (field(file, "steps")?, generator(file)?);
        let mut late = Vec::new();
        for (own, is_new) in program.0.trained.iter().zip(is_new) {
            let key = format!("{LATE}{}", own.name);
            let stated = if file.metadata().contains_key(&key) { field(file, &key)? } else { 0 };
            late.push(if is_new { steps } else { stated }.min(steps).min(u64::MAX - 1));
        }
        let own = file
            .metadata()
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(OWN)?.into(), value.clone())));
        let (scale, metadata) = (LossScale::new(program.0.narrowest), own.collect());
        let mut progress = Progress { steps, late, scale, metadata, ..self.progress };
        if !is_old {
            program.0.check_contents(file)?;
            progress.learning_rate = field(file, "learning_rate")?;
            check_setting("its metadata", "learning rate", progress.learning_rate, f64::INFINITY)?;
            let schedule = file.metadata().get("schedule").map(|text| Schedule::parse(text));
            progress.schedule = schedule
                .unwrap_or(Some(Schedule::constant()))
                .ok_or_else(|| malformed("schedule"))?;
            let scale =
                scale.restored(field(file, "loss_scale")?, field(file, "loss_scale_steps")?);
            progress.scale = scale.ok_or_else(|| malformed("loss_scale"))?;
        }
        for (key, ours) in program.0.adapter_scales() {
            if let Some(theirs) = file.metadata().get(&key).filter(|theirs| **theirs != ours) {
                bail!(
                    InvalidArgument,
                    "its {key:?}, which is alpha over the rank, is {theirs} and not {ours}"
                );
            }
        }
        for (index, entry) in program.0.catalog.entries.iter().enumerate() {
            if let Some(theirs) = file.metadata().get(&format!("{FROZEN}{}", entry.name))
                && *theirs != self.digest(index)?
            {
                bail!(
                    InvalidArgument,
                    "the checkpoint is for other frozen weights: it only identifies {:?}, which has another value here or has been trained since",
                    entry.name
                );
            }
        }
        Ok((progress, generator))
    }
}

impl CompiledTraining {
    /// Fails unless the file has this program's names, types and shapes, but for what freezing and unfreezing change. Says
    /// for each trained parameter whether the file lacks its optimiser's state.
    fn check_names(&self, file: &Safetensors, is_old: bool) -> Result<Vec<bool>> {
        let describe = |entry: &tensor_io::Entry| {
            let dtype = entry.dtype().map_or(entry.dtype_name().into(), |dtype| dtype.to_string());
            (entry.name().to_string(), format!("{dtype} {:?}", entry.shape()))
        };
        let mut given = BTreeMap::from_iter(file.entries().map(describe));
        for (key, digest) in file.metadata() {
            given.extend(
                key.strip_prefix(FROZEN).map(|name| {
                    (name.into(), digest.rsplit_once(' ').unwrap_or_default().0.into())
                }),
            );
        }
        // Only a file of the same optimiser can lack a parameter's state for having had it frozen.
        let kinds = Vec::from_iter(
            self.training.optimizer.states().iter().map(|kind| format!("optimizer.{kind}.")),
        );
        let has_kinds = kinds.iter().all(|kind| given.keys().any(|name| name.starts_with(kind)));
        let prefixes = || kinds.iter().map(String::as_str).chain([MASTER]);
        let is_new = |name: &str| {
            has_kinds && prefixes().all(|prefix| !given.contains_key(&format!("{prefix}{name}")))
        };
        let is_new = Vec::from_iter(self.trained.iter().map(|own| is_new(&own.name)));
        for entry in self.catalog.entries.iter().filter(|entry| entry.frozen) {
            prefixes().for_each(|prefix| _ = given.remove(&format!("{prefix}{}", entry.name)));
        }
        let mut items = self.items();
        items.retain(|name, (_, item)| {
            !(is_old && name.starts_with(MASTER)
                || matches!(item, Item::Optimizer(slot) if is_new[slot.parameter]))
        });
        let expected = items.into_iter().map(|(name, (ty, _))| (name, ty.to_string()));
        match differences(&expected.collect(), &given) {
            Some(differences) => {
                bail!(Shape, "the checkpoint is for another model or optimiser: it {differences}")
            }
            None => {
                Ok(Vec::from_iter(is_new.into_iter().map(|is_new| is_new && !kinds.is_empty())))
            }
        }
    }

    /// Fails unless the file matches its checksum, and its optimiser's state means what this program's does.
    fn check_contents(&self, file: &Safetensors) -> Result<()> {
        let (stated, mut checksum) =
            (field::<String>(file, "checksum")?, Checksum::new(file.metadata()));
        let mut names = Vec::from_iter(file.entries().map(|entry| entry.name()));
        names.sort_unstable();
        for name in names {
            checksum.text(name);
            file.read_bytes(name, |bytes| checksum.0.write(bytes))?;
        }
        if checksum.finish() != stated {
            bail!(Format, "the checkpoint is damaged: its contents do not match its checksum");
        }
        for (key, ours) in self.training.optimizer.settings() {
            let theirs: f64 = field(file, key)?;
            if theirs != ours && matches!(key, "beta1" | "beta2" | "momentum") {
                bail!(
                    InvalidArgument,
                    "the checkpoint's {key} is {theirs} and the trainer's {ours}, which would misread the optimiser's state"
                );
            }
        }
        Ok(())
    }
}

fn malformed(key: &str) -> Error {
    Error::new(ErrorKind::Format, format!("its metadata's {key:?} cannot be read"))
}

fn field<T: FromStr>(file: &Safetensors, key: &str) -> Result<T> {
    match file.metadata().get(key) {
        Some(text) => text.parse().map_err(|_| malformed(key)),
        None => bail!(Format, "it is not a checkpoint: its metadata has no {key:?}"),
    }
}

fn generator(file: &Safetensors) -> Result<Generator> {
    let digits: String = field(file, "generator")?;
    // `from_str_radix` would also take a sign.
    let digit = |i: usize| char::from(*digits.as_bytes().get(i)?).to_digit(16);
    let byte = |i: usize| Some((digit(i)? << 4 | digit(i + 1)?) as u8);
    let bytes = (0..digits.len()).step_by(2).map(byte).collect::<Option<Vec<u8>>>();
    Generator::from_bytes(&bytes.ok_or_else(|| malformed("generator"))?)
}
