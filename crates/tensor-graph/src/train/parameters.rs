//! The store of a model's parameters.

use std::collections::BTreeMap;
use std::fmt;

use tensor_core::{AnyTensor, DType, Device, Float, LazyTensor, Result, View, ViewMut, bail};
use tensor_rand::{Distribution, Generator};

use super::held::Held;
use crate::ir::{Data, Type};

/// Named float tensors on one device. Names nest with dots, as in `encoder.layer0.weight`.
///
/// A clone has values of its own, with no link to the original, as a target network needs. It panics
/// where [`Parameters::try_clone`] fails.
///
/// ```
/// use tensor_core::Device;
/// use tensor_graph::Parameters;
/// use tensor_rand::Init;
///
/// let mut store = Parameters::new(&Device::cpu(), 42);
/// let mut layer = store.scope("layer");
/// layer.random::<f32>("weight", [4, 3], Init::kaiming_uniform())?;
/// layer.full("bias", [4], 0.0f32)?;
/// let target = store.clone();
/// store.get_mut::<f32>("layer.bias")?.set([0], 1.0)?;
/// assert_eq!(target.get::<f32>("layer.bias")?.get([0])?, 0.0);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Parameters {
    pub(super) catalog: Catalog,
    /// One for each of the catalog's entries.
    pub(super) values: Vec<Held>,
    pub(super) states: BTreeMap<String, AnyTensor>,
    pub(super) device: Device,
    pub(super) generator: Generator,
}

/// All of a store but its values.
#[derive(Clone, Default)]
pub(super) struct Catalog {
    pub entries: Vec<Entry>,
    /// Tied names share an entry.
    pub names: BTreeMap<String, usize>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub name: String,
    pub ty: Type,
    pub frozen: bool,
    pub adapter: Option<Adapter>,
}

/// What is added to a weight: `scale * up down`, where those two are the catalog's entries in these places.
#[derive(Clone, Copy)]
pub(super) struct Adapter {
    pub down: usize,
    pub up: usize,
    pub scale: f64,
}

impl Catalog {
    pub fn find(&self, op: &str, name: &str) -> Result<usize> {
        match self.names.get(name) {
            Some(&index) => Ok(index),
            None => bail!(
                InvalidArgument,
                "{op}: {name:?} is not among the store's {} parameters",
                self.entries.len()
            ),
        }
    }

    /// For each entry, the place in `other` of the one with its name. Fails, with all that differs,
    /// unless the two have the same names and shapes, and types that are the same or are `alike`.
    pub fn matching(
        &self,
        op: &str,
        other: &Catalog,
        alike: impl Fn(DType, DType) -> bool,
    ) -> Result<Vec<usize>> {
        let describe = |entry: &Entry| {
            let ours = self.names.get(&entry.name).map(|&index| &self.entries[index].ty);
            let like = |ty: &&Type| ty.shape == entry.ty.shape && alike(ty.dtype, entry.ty.dtype);
            (entry.name.clone(), ours.filter(like).unwrap_or(&entry.ty).to_string())
        };
        let [ours, theirs] = [self, other].map(|x| x.entries.iter().map(describe).collect());
        if let Some(differences) = differences(&ours, &theirs) {
            bail!(Shape, "{op}: the other store {differences}");
        }
        Ok(self.entries.iter().map(|entry| other.names[&entry.name]).collect())
    }
}

/// How a list of names and types differs from the `expected` one, as the rest of a sentence about it.
pub(super) fn differences(
    expected: &BTreeMap<String, String>,
    given: &BTreeMap<String, String>,
) -> Option<String> {
    const SHOWN: usize = 12;
    let wrong = expected.iter().filter_map(|(name, ty)| match given.get(name) {
        None => Some(format!("lacks {name:?}, {ty}")),
        Some(other) => (other != ty).then(|| format!("has {name:?} as {other}, not {ty}")),
    });
    let extra = given
        .iter()
        .filter(|(name, _)| !expected.contains_key(*name))
        .map(|(name, ty)| format!("also has {name:?}, {ty}"));
    let (mut all, extra) = (Vec::from_iter(wrong), Vec::from_iter(extra));
    let more = (all.len() + extra.len()).saturating_sub(SHOWN);
    // The extra names tell which model the list is for, so the others must not crowd them out.
    all.truncate(SHOWN - extra.len().min(SHOWN / 2));
    all.extend(extra.into_iter().take(SHOWN - all.len()));
    if more > 0 {
        all.push(format!("and differs in {more} more"));
    }
    (!all.is_empty()).then(|| all.join("; "))
}

impl Parameters {
    /// An empty store. The seed fixes what [`Scope::random`] draws, and after that a trainer's dropout.
    pub fn new(device: &Device, seed: u64) -> Parameters {
        Parameters {
            catalog: Catalog::default(),
            values: Vec::new(),
            states: BTreeMap::new(),
            device: device.clone(),
            generator: Generator::new(seed),
        }
    }

    /// Adds parameters whose names start with `name` and a dot. With `""`, they have no prefix.
    pub fn scope(&mut self, name: &str) -> Scope<'_> {
        Scope { store: self, path: name.into() }
    }

    /// The device that has the values.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The parameters that are in memory, in the order that they were added. A tied one comes once, by its first name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &AnyTensor)> {
        let all = self.names().zip(&self.values);
        Vec::from_iter(all.filter_map(|(name, held)| Some((name, held.in_memory()?)))).into_iter()
    }

    /// The first name of every parameter, in the same order. Some may be [in a file](Scope::lazy).
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.catalog.entries.iter().map(|entry| entry.name.as_str())
    }

    /// Whether a parameter has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.catalog.names.contains_key(name)
    }

    /// A parameter's value.
    ///
    /// # Errors
    /// Fails if there is none of this name, if its elements are not `T`, or if it is still in a file.
    pub fn get<T: Float>(&self, name: &str) -> Result<View<'_, T>> {
        lend(name, &self.values[self.catalog.find("get", name)?])
    }

    /// As [`Parameters::get`], to change it. One that is still in a file is read first.
    ///
    /// # Errors
    /// Fails if there is none of this name, if its elements are not `T`, or if it cannot be read.
    pub fn get_mut<T: Float>(&mut self, name: &str) -> Result<ViewMut<'_, T>> {
        let tensor = self.in_memory(self.catalog.find("get_mut", name)?);
        tensor.and_then(AnyTensor::view_mut).map_err(|error| error.within(format_args!("{name:?}")))
    }

    /// The value of the entry in this place, which is read if it is still in a file.
    pub(super) fn in_memory(&mut self, index: usize) -> Result<&mut AnyTensor> {
        let held = &mut self.values[index];
        if let Held::File(_) = held {
            *held = Held::Memory(held.load(&self.catalog.entries[index].ty, &self.device)?);
        }
        let Held::Memory(tensor) = held else { unreachable!("it has just been read") };
        Ok(tensor)
    }

    /// Makes `name` another name for the parameter `existing`. The two have one value, whose
    /// gradient is the sum over both uses.
    ///
    /// # Errors
    /// Fails if `name` is taken, if `existing` is not, or if it has an adapter.
    pub fn tie(&mut self, name: &str, existing: &str) -> Result<()> {
        let index = self.catalog.find("tie", existing)?;
        self.check_free("tie", name)?;
        if self.catalog.entries[index].adapter.is_some() {
            bail!(
                InvalidArgument,
                "tie: {existing:?} has an adapter, and merging that would change {name:?} too"
            );
        }
        self.catalog.names.insert(name.into(), index);
        Ok(())
    }

    /// Keeps training from changing the parameter of this name, or all those in the scope of this
    /// name. It counts when a [`Training`](crate::Training) is compiled.
    ///
    /// # Errors
    /// Fails if there are none.
    pub fn freeze(&mut self, name: &str) -> Result<()> {
        self.set_frozen("freeze", name, true)
    }

    /// Undoes [`Parameters::freeze`].
    ///
    /// # Errors
    /// Fails as [`Parameters::freeze`] does.
    pub fn unfreeze(&mut self, name: &str) -> Result<()> {
        self.set_frozen("unfreeze", name, false)
    }

    fn set_frozen(&mut self, op: &str, scope: &str, frozen: bool) -> Result<()> {
        let within = |name: &str| {
            name.strip_prefix(scope)
                .is_some_and(|rest| scope.is_empty() || rest.is_empty() || rest.starts_with('.'))
        };
        let chosen = Vec::from_iter(
            self.catalog.names.iter().filter(|(name, _)| within(name)).map(|(_, &index)| index),
        );
        if chosen.is_empty() {
            bail!(InvalidArgument, "{op}: the store has no parameter or scope named {scope:?}");
        }
        chosen.into_iter().for_each(|index| self.catalog.entries[index].frozen = frozen);
        Ok(())
    }

    /// The values of a module's states that belong with the parameters, such as a running mean, by name.
    /// [`Module::with_parameters`](crate::Module::with_parameters) and a trainer start from them.
    ///
    /// A trainer's store has each state that the trained function assigns, each that a function reads and
    /// does not assign, and each that the store had already. So it has no cache of another function's.
    pub fn states(&self) -> impl ExactSizeIterator<Item = (&str, &AnyTensor)> {
        self.states.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Adds or replaces one of the [states](Parameters::states), such as one that was read from a
    /// file. It is transferred if it is in another memory space.
    ///
    /// # Errors
    /// Fails if the transfer does, or if a parameter has the name.
    pub fn set_state(&mut self, name: &str, tensor: impl Into<AnyTensor>) -> Result<()> {
        self.check_free("set_state", name)?;
        self.states.insert(name.into(), self.here(tensor.into())?);
        Ok(())
    }

    /// Takes one of the [states](Parameters::states) out, so that it starts as zeros again.
    pub fn remove_state(&mut self, name: &str) -> Option<AnyTensor> {
        self.states.remove(name)
    }

    /// A deep copy on the same device.
    ///
    /// # Errors
    /// Fails if the device is out of memory.
    pub fn try_clone(&self) -> Result<Parameters> {
        self.map(&self.device, AnyTensor::try_clone)
    }

    /// A store on `device`, with what `copy` makes of each tensor.
    pub(super) fn map(
        &self,
        device: &Device,
        copy: impl Fn(&AnyTensor) -> Result<AnyTensor>,
    ) -> Result<Parameters> {
        let state = |(name, tensor): (&String, _)| Ok((name.clone(), copy(tensor)?));
        Ok(Parameters {
            catalog: self.catalog.clone(),
            values: self.values.iter().map(|held| held.map(&copy)).collect::<Result<_>>()?,
            states: self.states.iter().map(state).collect::<Result<_>>()?,
            device: device.clone(),
            generator: self.generator.clone(),
        })
    }

    fn push(&mut self, name: String, ty: Type, value: Held) {
        self.catalog.names.insert(name.clone(), self.values.len());
        self.catalog.entries.push(Entry { name, ty, frozen: false, adapter: None });
        self.values.push(value);
    }

    fn here(&self, tensor: AnyTensor) -> Result<AnyTensor> {
        let is_here = tensor.device().shares_memory_with(&self.device);
        if is_here { Ok(tensor) } else { tensor.to_device(&self.device) }
    }

    fn check_free(&self, op: &str, name: &str) -> Result<()> {
        if self.catalog.names.contains_key(name) {
            bail!(InvalidArgument, "{op}: the store already has a parameter named {name:?}");
        }
        Ok(())
    }
}

/// The elements of the parameter of this name.
pub(super) fn lend<'a, T: Float>(name: &str, held: &'a Held) -> Result<View<'a, T>> {
    match held {
        Held::Memory(tensor) => {
            tensor.view().map_err(|error| error.within(format_args!("{name:?}")))
        }
        Held::File(tensor) => bail!(
            Unwritten,
            "{name:?} is still in its file, as {tensor}: a store's `get_mut` reads it"
        ),
    }
}

impl fmt::Debug for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (name, held) in self.names().zip(&self.values) {
            map.entry(
                &name,
                match held {
                    Held::Memory(tensor) => tensor,
                    Held::File(tensor) => tensor,
                },
            );
        }
        map.finish()
    }
}

/// Adds parameters to a store, under one prefix.
#[derive(Debug)]
pub struct Scope<'a> {
    store: &'a mut Parameters,
    path: String,
}

impl Scope<'_> {
    /// A scope within this one.
    pub fn scope(&mut self, name: &str) -> Scope<'_> {
        Scope { path: self.path(name), store: self.store }
    }

    /// Draws a parameter on the store's device.
    ///
    /// # Errors
    /// Fails as [`Scope::full`] does, or if the distribution does not suit it.
    pub fn random<T: Float>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
        distribution: impl Distribution<T>,
    ) -> Result<()> {
        self.add(name, |store| store.generator.tensor(&store.device, shape, distribution))
    }

    /// Adds a parameter with one value in every element.
    ///
    /// # Errors
    /// Fails if the name is taken, or if the store's device is out of memory.
    pub fn full<T: Float>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
        value: T,
    ) -> Result<()> {
        self.add(name, |store| tensor_fill::full(&store.device, shape, value))
    }

    /// Adds a parameter with these values, which are transferred if they are in another memory
    /// space.
    ///
    /// # Errors
    /// Fails if the name is taken, if the elements are not floats, or if that transfer fails.
    pub fn insert(&mut self, name: &str, tensor: impl Into<AnyTensor>) -> Result<()> {
        let tensor = tensor.into();
        self.add(name, |store| {
            if !tensor.dtype().is_float() {
                bail!(DType, "the elements are {}, and must be floats", tensor.dtype());
            }
            store.here(tensor)
        })
    }

    /// Adds a parameter of the type `T` whose values stay in their file, which may have another float type or be quantised.
    /// A trainer reads them piece by piece, so they are never in memory beside it.
    ///
    /// # Errors
    /// Fails if the name is taken, or if the file's elements are not floats.
    pub fn lazy<T: Float>(&mut self, name: &str, tensor: LazyTensor) -> Result<()> {
        let (name, stored) = (self.path(name), Data::Lazy(tensor.clone()).ty()?);
        self.store.check_free("parameter", &name)?;
        if !stored.dtype.is_float() {
            bail!(
                DType,
                "parameter {name:?}: {tensor}: the elements are {}, and must be floats",
                stored.dtype
            );
        }
        self.store.push(name, Type { dtype: T::DTYPE, ..stored }, Held::File(tensor));
        Ok(())
    }

    fn path(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) }
    }

    fn add<R: Into<AnyTensor>>(
        &mut self,
        name: &str,
        make: impl FnOnce(&mut Parameters) -> Result<R>,
    ) -> Result<()> {
        let (name, store) = (self.path(name), &mut *self.store);
        store.check_free("parameter", &name)?;
        let tensor =
            make(store).map_err(|error| error.within(format_args!("parameter {name:?}")))?.into();
        store.push(name, Type::of(&tensor), Held::Memory(tensor));
        Ok(())
    }
}
