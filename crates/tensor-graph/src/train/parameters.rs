//! The store of a model's parameters.

use std::collections::BTreeMap;
use std::fmt;

use tensor_core::backend::Work;
use tensor_core::{
    AnyTensor, AsView, DType, Device, Float, Result, Tensor, View, ViewMut, bail, with_float,
};
use tensor_ops::__private::Op;
use tensor_ops::backend::{Formula, Pointwise};
use tensor_rand::{Distribution, Generator};

use crate::Type;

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
    pub(super) tensors: Vec<AnyTensor>,
    pub(super) device: Device,
    pub(super) generator: Generator,
}

/// All of a store but its values.
#[derive(Clone, Default)]
pub(super) struct Catalog {
    pub entries: Vec<Entry>,
    /// Tied names share an entry.
    names: BTreeMap<String, usize>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub name: String,
    pub ty: Type,
    pub frozen: bool,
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
    /// unless the two have the same names, types and shapes.
    pub fn matching(&self, op: &str, other: &Catalog) -> Result<Vec<usize>> {
        let [ours, theirs] = [self, other].map(|x| {
            x.entries.iter().map(|entry| (entry.name.clone(), entry.ty.to_string())).collect()
        });
        if let Some(differences) = differences(&ours, &theirs) {
            bail!(Shape, "{op}: the other store {differences}");
        }
        Ok(self.entries.iter().map(|entry| other.names[&entry.name]).collect())
    }

    /// The place here of each of `other`'s entries. Fails as [`Catalog::matching`] does.
    pub fn places_of(&self, op: &str, other: &Catalog) -> Result<Vec<usize>> {
        self.matching(op, other).and_then(|_| other.matching(op, self))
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
    let mut all = Vec::from_iter(wrong.chain(extra));
    if all.len() > SHOWN {
        let more = all.drain(SHOWN..).count();
        all.push(format!("and differs in {more} more"));
    }
    (!all.is_empty()).then(|| all.join("; "))
}

impl Parameters {
    /// An empty store. The seed fixes what [`Scope::random`] draws, and after that a trainer's dropout.
    pub fn new(device: &Device, seed: u64) -> Parameters {
        Parameters {
            catalog: Catalog::default(),
            tensors: Vec::new(),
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

    /// The parameters, in the order that they were added. A tied one comes once, by its first name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &AnyTensor)> {
        self.catalog.entries.iter().map(|entry| entry.name.as_str()).zip(&self.tensors)
    }

    /// A parameter's value. Fails if there is none of this name, or if its elements are not `T`.
    pub fn get<T: Float>(&self, name: &str) -> Result<View<'_, T>> {
        self.tensors[self.catalog.find("get", name)?]
            .view()
            .map_err(|error| error.within(format_args!("{name:?}")))
    }

    /// As [`Parameters::get`], to change it. Fails as that does.
    pub fn get_mut<T: Float>(&mut self, name: &str) -> Result<ViewMut<'_, T>> {
        self.tensors[self.catalog.find("get_mut", name)?]
            .view_mut()
            .map_err(|error| error.within(format_args!("{name:?}")))
    }

    /// Makes `name` another name for the parameter `existing`. The two have one value, whose gradient is
    /// the sum over both uses. Fails if `name` is taken or `existing` is not.
    pub fn tie(&mut self, name: &str, existing: &str) -> Result<()> {
        let index = self.catalog.find("tie", existing)?;
        self.check_free("tie", name)?;
        self.catalog.names.insert(name.into(), index);
        Ok(())
    }

    /// Keeps training from changing the parameter of this name, or all those in the scope of this name.
    /// It counts when a [`Training`](crate::Training) is compiled. Fails if there are none.
    pub fn freeze(&mut self, name: &str) -> Result<()> {
        self.set_frozen("freeze", name, true)
    }

    /// Undoes [`Parameters::freeze`], and fails as it does.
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

    /// Takes the values of a store on any device. Fails, changing nothing, unless it has the same
    /// names, types and shapes. If a device fails midway, some values have changed.
    pub fn copy_from(&mut self, other: &Parameters) -> Result<()> {
        self.take_from("copy_from", other, 1.0)
    }

    /// Moves each value towards that of `other`, by `weight` of the way from 0 to 1. Fails as
    /// [`Parameters::copy_from`] does, or for any other weight.
    pub fn blend_from(&mut self, other: &Parameters, weight: f64) -> Result<()> {
        self.take_from("blend_from", other, weight)
    }

    fn take_from(&mut self, op: &str, other: &Parameters, weight: f64) -> Result<()> {
        let sources = self.catalog.matching(op, &other.catalog)?;
        self.tensors.iter_mut().zip(sources).try_for_each(|(ours, source)| {
            with_float!(ours.dtype(), T => blend::<T>(op, ours.view_mut()?, other.tensors[source].view()?, weight))
        })
    }

    /// A deep copy on the same device. Fails if that is out of memory.
    pub fn try_clone(&self) -> Result<Parameters> {
        let tensors = self.tensors.iter().map(AnyTensor::try_clone).collect::<Result<_>>()?;
        Ok(Parameters {
            catalog: self.catalog.clone(),
            tensors,
            device: self.device.clone(),
            generator: self.generator.clone(),
        })
    }

    fn check_free(&self, op: &str, name: &str) -> Result<()> {
        if self.catalog.names.contains_key(name) {
            bail!(InvalidArgument, "{op}: the store already has a parameter named {name:?}");
        }
        Ok(())
    }
}

pub(super) fn blend<T: Float>(
    op: &str,
    ours: ViewMut<'_, T>,
    theirs: View<'_, T>,
    weight: f64,
) -> Result<()> {
    if !(0.0..=1.0).contains(&weight) {
        bail!(InvalidArgument, "{op}: the weight is {weight}, and must be from 0 to 1");
    }
    if weight == 1.0 {
        return theirs.transfer_into(ours);
    }
    let near = (!ours.device().shares_memory_with(theirs.device()))
        .then(|| theirs.to_device(ours.device()))
        .transpose()?;
    let theirs = near.as_ref().map_or(theirs, Tensor::view);
    // ours + weight (theirs - ours), in one pass that rounds a half type once.
    let (mut formula, real) =
        (Formula::EMPTY, if T::DTYPE == DType::F64 { DType::F64 } else { DType::F32 });
    let [from, to] = [(); 2]
        .map(|()| formula.input(T::DTYPE).and_then(|x| formula.apply(Pointwise::Cast(real), &[x])));
    let (from, weight) = (from?, formula.constant(weight, real)?);
    let gap = formula.apply(Pointwise::Sub, &[to?, from])?;
    let part = formula.apply(Pointwise::Mul, &[gap, weight])?;
    let sum = formula.apply(Pointwise::Add, &[from, part])?;
    formula.apply(Pointwise::Cast(T::DTYPE), &[sum]).and_then(|result| formula.output(result))?;
    let (op, inputs, work) =
        (Op::Map(&formula), [ours.as_raw(), theirs.as_raw()], Work::of(ours.device()));
    // SAFETY: both are views, `ours` is exclusive, and a map may write over its input.
    unsafe {
        op.check(&inputs, &inputs[..1], work).and_then(|()| op.run(&inputs, &inputs[..1], work))
    }
}

impl fmt::Debug for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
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

    /// Draws a parameter on the store's device. Fails as [`Scope::full`] does, or if the distribution
    /// does not suit it.
    pub fn random<T: Float>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
        distribution: impl Distribution<T>,
    ) -> Result<()> {
        self.add(name, |store| store.generator.tensor(&store.device, shape, distribution))
    }

    /// Adds a parameter with one value in every element. Fails if the name is taken, or if the store's
    /// device is out of memory.
    pub fn full<T: Float>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
        value: T,
    ) -> Result<()> {
        self.add(name, |store| tensor_fill::full(&store.device, shape, value))
    }

    /// Adds a parameter with these values, which are transferred if they are in another memory space.
    /// Fails if the name is taken, if the elements are not floats, or if that transfer fails.
    pub fn insert(&mut self, name: &str, tensor: impl Into<AnyTensor>) -> Result<()> {
        let tensor = tensor.into();
        self.add(name, |store| {
            if !tensor.dtype().is_float() {
                bail!(DType, "the elements are {}, and must be floats", tensor.dtype());
            }
            if tensor.device().shares_memory_with(&store.device) {
                Ok(tensor)
            } else {
                tensor.to_device(&store.device)
            }
        })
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
        store.catalog.names.insert(name.clone(), store.tensors.len());
        store.catalog.entries.push(Entry {
            name,
            ty: Type::new(tensor.dtype(), tensor.shape()),
            frozen: false,
        });
        store.tensors.push(tensor);
        Ok(())
    }
}
