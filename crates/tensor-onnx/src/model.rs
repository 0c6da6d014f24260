//! An open file, and what the caller has settled of its inputs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use tensor_core::{AnyTensor, Error, Result, bail};
use tensor_graph::{Dim, Module, Type};
use tensor_io::RawFile;

use crate::file::weights::Weights;
use crate::file::{decode, proto};
use crate::import::{self, Input};
use crate::port::{AxisSize, Port};

/// An ONNX file whose weights have not been read. Give each named axis a [bound](Model::bound), and then
/// [`import`](Model::import) it.
pub struct Model {
    path: PathBuf,
    file: RawFile,
    message: proto::Model,
    graph: proto::Graph,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// The inputs that the file has a value for.
    defaulted: Vec<Port>,
    sizes: BTreeMap<String, Dim>,
    fixed: BTreeMap<String, AnyTensor>,
}

impl Model {
    /// Reads the graph, and notes where each weight is.
    ///
    /// # Errors
    /// Fails if the file cannot be read, or is not a whole ONNX model.
    pub fn open(path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let file = RawFile::open(path).map_err(|error| in_file(path, error))?;
        let mut message = decode::model(&file).map_err(|error| in_file(path, error))?;
        let graph = message.graph.take().unwrap_or_default();
        let stored = HashSet::<&str>::from_iter(
            graph.initializers.iter().map(|tensor| &*tensor.fields.name),
        );
        let (defaulted, inputs) =
            graph.inputs.iter().map(Port::new).partition(|port| stored.contains(port.name()));
        let (outputs, (sizes, fixed)) =
            (graph.outputs.iter().map(Port::new).collect(), Default::default());
        Ok(Model {
            path: path.into(),
            file,
            message,
            graph,
            inputs,
            outputs,
            defaulted,
            sizes,
            fixed,
        })
    }

    /// The inputs that a run is given. One that the file has a value for is not among them, though it can be
    /// [fixed](Model::fix) to another.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, as the file declares them.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The names of the inputs' axes.
    pub fn axes(&self) -> BTreeSet<&str> {
        let sizes = self.inputs.iter().filter_map(Port::shape).flatten();
        sizes
            .filter_map(|size| if let AxisSize::Named(name) = size { Some(&**name) } else { None })
            .collect()
    }

    /// The number of nodes that have each operator, in the graph, its branches and the model's functions.
    pub fn operators(&self) -> BTreeMap<String, usize> {
        let (mut counts, mut waiting) = (BTreeMap::new(), Vec::from_iter(&self.graph.nodes));
        waiting.extend(self.message.functions.iter().flat_map(|function| &function.nodes));
        while let Some(node) = waiting.pop() {
            *counts.entry(node.full_operator()).or_default() += 1;
            waiting.extend(node.graphs().flat_map(|graph| &graph.nodes));
        }
        counts
    }

    /// Lets an axis have any size up to `most`. It is then the module's `Dim::symbol(axis, most)`.
    ///
    /// # Errors
    /// Fails if no input has such an axis, or if the bound is zero.
    pub fn bound(&mut self, axis: &str, most: usize) -> Result<&mut Model> {
        self.set_size(axis, Dim::symbol(axis, most)?)
    }

    /// Gives an axis one size for all runs, as a recurrent operator needs for its length.
    ///
    /// # Errors
    /// Fails if no input has such an axis.
    pub fn fix_axis(&mut self, axis: &str, size: usize) -> Result<&mut Model> {
        self.set_size(axis, size.into())
    }

    /// Makes an input a constant, as one that holds a shape or an `If`'s condition must be. That fixes its named axes too.
    ///
    /// # Errors
    /// Fails if there is no such input, or if the tensor does not have its type and shape.
    pub fn fix(&mut self, input: &str, tensor: impl Into<AnyTensor>) -> Result<&mut Model> {
        let (tensor, port) = (tensor.into(), self.input(input)?);
        let (given, declared) = (tensor.shape(), port.shape());
        let differs = |(size, given): (&AxisSize, &usize)| matches!(size, AxisSize::Fixed(size) if size != given);
        if port.dtype().ok() != Some(tensor.dtype())
            || declared
                .is_some_and(|own| own.len() != given.len() || own.iter().zip(given).any(differs))
        {
            bail!(
                Shape,
                "onnx: {}: the input {port} was given {} {given:?}",
                self.path.display(),
                tensor.dtype()
            );
        }
        for (size, &given) in declared.unwrap_or_default().to_vec().into_iter().zip(given) {
            if let AxisSize::Named(name) = size {
                self.sizes.insert(name, given.into());
            }
        }
        self.fixed.insert(input.into(), tensor);
        Ok(self)
    }

    /// Says how many axes an input has, where the file does not. They are then named as in [`AxisSize::Named`].
    ///
    /// # Errors
    /// Fails unless there is such an input with no shape.
    pub fn set_rank(&mut self, input: &str, rank: usize) -> Result<&mut Model> {
        let Some(port) =
            self.inputs.iter_mut().find(|port| port.name() == input && port.shape.is_none())
        else {
            bail!(
                InvalidArgument,
                "onnx: {}: there is no input {input:?} that lacks a shape",
                self.path.display()
            );
        };
        port.shape = Some((0..rank).map(|place| AxisSize::unnamed(input, place)).collect());
        Ok(self)
    }

    /// Builds a module with one function, `forward`. Its placeholders and outputs have the model's names. The weights are
    /// read when it is compiled, so the files must stay as they are until then.
    ///
    /// # Errors
    /// One error lists every operator, attribute and type that is not supported, and every axis that has no bound.
    pub fn import(&self) -> Result<Module> {
        let input = |port: &Port| {
            let dtype = port.dtype()?;
            match self.fixed.get(port.name()) {
                Some(tensor) => tensor.try_clone().map(Input::Fixed),
                None => Ok(Input::Bound(Type::new(dtype, self.shape_of(port)?))),
            }
        };
        let replaced = self.defaulted.iter().filter(|port| self.fixed.contains_key(port.name()));
        let inputs = self.inputs.iter().chain(replaced).map(|port| (port.name(), input(port)));
        import::module(
            &self.message,
            &self.graph,
            inputs.collect(),
            &Weights::new(&self.path, &self.file),
        )
        .map_err(|error| in_file(&self.path, error))
    }

    fn input(&self, name: &str) -> Result<&Port> {
        let Some(port) = self.inputs.iter().chain(&self.defaulted).find(|port| port.name() == name)
        else {
            let (path, names) =
                (self.path.display(), Vec::from_iter(self.inputs.iter().map(Port::name)));
            bail!(
                InvalidArgument,
                "onnx: {path}: there is no input named {name:?}, only {names:?}"
            );
        };
        Ok(port)
    }

    fn set_size(&mut self, axis: &str, size: Dim) -> Result<&mut Model> {
        if let axes = self.axes()
            && !axes.contains(axis)
        {
            bail!(
                InvalidArgument,
                "onnx: {}: there is no axis named {axis:?}, only {axes:?}",
                self.path.display()
            );
        }
        self.sizes.insert(axis.into(), size);
        Ok(self)
    }

    fn shape_of(&self, port: &Port) -> Result<Vec<Dim>> {
        let Some(shape) = port.shape() else {
            bail!(InvalidArgument, "the file does not say how many axes it has: call `set_rank`");
        };
        let (mut sizes, mut missing) = (Vec::new(), Vec::new());
        for size in shape {
            match size {
                AxisSize::Fixed(size) => sizes.push((*size).into()),
                AxisSize::Named(name) if self.sizes.contains_key(name) => {
                    sizes.push(self.sizes[name])
                }
                AxisSize::Named(name) => missing.push(name),
            }
        }
        if !missing.is_empty() {
            bail!(InvalidArgument, "the axes {missing:?} need a bound");
        }
        Ok(sizes)
    }
}

fn in_file(path: &Path, error: Error) -> Error {
    error.within(format_args!("onnx: {}", path.display()))
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({})", self.path.display())
    }
}
