//! Parameters in plain safetensors files, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tensor_core::{Device, Result, bail, with_element};
use tensor_io::{Safetensors, SafetensorsWriter};

use super::adapters::merging;
use super::held::{Held, Parts, joined};
use super::parameters::{Catalog, Parameters, differences};
use super::trainer::Trainer;
use crate::ir::Type;

/// The names that [`Parameters::load`] found on only one side.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the parameters that are missing still have their old values"]
pub struct Unmatched {
    /// The parameters and states that the file lacks. They keep their values.
    pub missing: Vec<String>,
    /// The file's tensors that the store has no use for.
    pub left_over: Vec<String>,
}

impl Parameters {
    /// Gives each parameter and state the value of the file's tensor of its name, converted to its type. A tied parameter takes
    /// any of its names.
    ///
    /// # Errors
    /// Fails, changing nothing, if the file cannot be read, if a value does not fit its type, or if shapes differ, which the
    /// error lists. The old values and the new are in memory together for a moment.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<Unmatched> {
        let file = Safetensors::open(path)?;
        let mut sources = vec![None; self.values.len()];
        let names = self
            .names()
            .zip(0..)
            .chain(self.catalog.names.iter().map(|(name, &index)| (&**name, index)));
        names
            .filter(|(name, _)| file.entry(name).is_ok())
            .for_each(|(name, index)| _ = sources[index].get_or_insert(name));
        let parameters = self
            .catalog
            .entries
            .iter()
            .zip(sources)
            .map(|(entry, source)| (&*entry.name, source, entry.ty.clone()));
        let states =
            self.states().map(|(name, x)| (name, file.entry(name).ok().map(|_| name), Type::of(x)));
        let wanted = Vec::from_iter(parameters.chain(states));

        let (mut ours, mut theirs) = (BTreeMap::new(), BTreeMap::new());
        for (name, ty) in wanted.iter().filter_map(|(_, source, ty)| Some(((*source)?, ty))) {
            ours.insert(name.into(), format!("{:?}", ty.shape));
            theirs.insert(name.into(), format!("{:?}", file.entry(name)?.shape()));
        }
        if let Some(differences) = differences(&ours, &theirs) {
            bail!(Shape, "load: {}: the file {differences}", file.path().display());
        }
        let read = |name, ty: &Type| with_element!(ty.dtype, T => Ok(file.convert::<T>(name, &self.device)?.into()));
        let values =
            wanted.iter().map(|(_, source, ty)| source.map(|name| read(name, ty)).transpose());
        let mut values = values.collect::<Result<Vec<_>>>()?.into_iter();
        let is_spare = |name: &&str| !self.contains(name) && !self.states.contains_key(*name);
        let unmatched = Unmatched {
            missing: wanted
                .iter()
                .filter(|(_, source, _)| source.is_none())
                .map(|(name, ..)| name.to_string())
                .collect(),
            left_over: file
                .entries()
                .map(|entry| entry.name())
                .filter(is_spare)
                .map(String::from)
                .collect(),
        };
        for (held, new) in self.values.iter_mut().zip(&mut values) {
            new.into_iter().for_each(|new| *held = Held::Memory(new));
        }
        for (state, new) in self.states.values_mut().zip(values) {
            new.into_iter().for_each(|new| *state = new);
        }
        Ok(unmatched)
    }

    /// Saves each parameter under its first name, and each state, as a plain safetensors file.
    ///
    /// # Errors
    /// Fails, naming the path, if the file cannot be written. It is replaced only once the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path.as_ref(), false)
    }

    /// As [`Parameters::save`], with each [adapter](Parameters::add_adapter) merged into its weight and left out.
    ///
    /// # Errors
    /// Fails as that does.
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path.as_ref(), true)
    }

    fn write(&self, path: &Path, merges: bool) -> Result<()> {
        let mut writer = SafetensorsWriter::new();
        self.states().try_for_each(|(name, state)| writer.add_any(name, state).map(drop))?;
        write(writer, path, &self.catalog, merges, &mut |index, visit| {
            self.values[index].read(&self.catalog.entries[index].ty, visit)
        })
    }
}

impl Trainer {
    /// [`Parameters::export`] of the current values, piece by piece, so that it fits any budget that the training does.
    ///
    /// # Errors
    /// Fails as that does, or after a failure that left the parameters partly changed.
    pub fn export(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.check_whole("export")?;
        let (program, states, mut writer) =
            (self.program.clone(), self.states(&Device::cpu())?, SafetensorsWriter::new());
        states.iter().try_for_each(|(name, state)| writer.add_any(name, state).map(drop))?;
        write(writer, path.as_ref(), &program.0.catalog, true, &mut |index, visit| {
            self.read(index, visit)
        })
    }
}

/// Adds the parameters to what the writer has, and saves it. `read` gives the pieces of the entry in a place.
fn write(
    mut writer: SafetensorsWriter<'_>,
    path: &Path,
    catalog: &Catalog,
    merges: bool,
    read: Read<'_>,
) -> Result<()> {
    let adapter_of = |index: usize| catalog.entries[index].adapter.filter(|_| merges);
    let merged = BTreeSet::from_iter(
        (0..catalog.entries.len()).filter_map(adapter_of).flat_map(|x| [x.down, x.up]),
    );
    for (_, entry) in
        catalog.entries.iter().enumerate().filter(|(index, _)| !merged.contains(index))
    {
        writer.declare(&entry.name, entry.ty.dtype, entry.ty.largest()?.shape())?;
    }
    writer.save_with(path, |name, slot| {
        let index = catalog.names[name];
        let Some(adapter) = adapter_of(index) else {
            return slot.write_parts(|visit| read(index, visit));
        };
        let mut whole = |index: usize| {
            joined(&catalog.entries[index].ty, &Device::cpu(), |visit| read(index, visit))
        };
        let factors = [whole(adapter.down)?, whole(adapter.up)?];
        slot.write_parts(|visit| read(index, &mut merging(factors, adapter.scale, visit)?))
    })
}

type Read<'a> = &'a mut dyn FnMut(usize, Parts<'_>) -> Result<()>;
