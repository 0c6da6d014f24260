//! A node as its operator's builder sees it: its inputs and its attributes.

use std::cell::Cell;

use tensor_core::{DType, Device, Element, Result, Tensor, bail};
use tensor_graph::{Dim, Function, Value};

use crate::file::proto::{self, Attribute};
use crate::file::types;
use crate::file::weights::Weights;

/// The kinds of attribute, with ONNX's numbers for them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
}

pub(crate) struct Node<'a, 'm> {
    pub f: &'a Function<'m>,
    pub weights: &'a Weights<'a>,
    pub message: &'a proto::Node,
    pub opset: i64,
    /// `None` for one that is left out.
    pub inputs: Vec<Option<Value>>,
    pub attributes: Vec<(&'a str, &'a Attribute)>,
    /// How many inputs, from the first, the builder has asked for.
    pub asked: Cell<usize>,
    /// The steps of recurrent layers that the model has had so far.
    pub unrolled: &'a Cell<usize>,
}

/// Inputs. Those that decide a shape must be known, and the error for one that is not calls it `what`.
impl Node<'_, '_> {
    pub fn optional(&self, place: usize) -> Option<Value> {
        self.asked.set(self.asked.get().max(place + 1));
        self.inputs.get(place).copied().flatten()
    }

    pub fn input(&self, place: usize) -> Result<Value> {
        let Some(input) = self.optional(place) else {
            bail!(Format, "its input {place} is missing")
        };
        Ok(input)
    }

    /// All the inputs, of which there is at least one.
    pub fn all(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|place| self.input(place)).collect()
    }

    pub fn check_inputs_are_read(&self) -> Result<()> {
        match self.inputs.iter().rposition(Option::is_some) {
            Some(last) if last >= self.asked.get() => {
                bail!(Unsupported, "its input {last} is not supported")
            }
            _ => Ok(()),
        }
    }

    pub fn sizes_input(&self, place: usize, what: &str) -> Result<Vec<Dim>> {
        known(self.f.known_sizes(self.input(place)?)?, what)
    }

    pub fn numbers_input(&self, place: usize, what: &str) -> Result<Vec<f64>> {
        known(self.f.known_numbers(self.input(place)?)?, what)
    }

    pub fn ints_input(&self, place: usize, what: &str) -> Result<Vec<i64>> {
        known(self.sizes_input(place, what)?.into_iter().map(Dim::signed).collect(), what)
    }

    pub fn int_input(&self, place: usize, what: &str) -> Result<i64> {
        only(self.ints_input(place, what)?, what)
    }

    /// A list that is an attribute in older opsets and an input in newer ones.
    pub fn sizes(&self, name: &str, place: usize) -> Result<Option<Vec<Dim>>> {
        match self.optional(place) {
            Some(_) => self.sizes_input(place, &format!("`{name}`")).map(Some),
            None => Ok(self.ints(name)?.map(|ints| ints.iter().copied().map(Dim::of).collect())),
        }
    }

    /// As [`Node::sizes`], for the list `axes` of a value of this rank. They count from the front, and none is repeated.
    pub fn axes(&self, place: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(sizes) = self.sizes("axes", place)? else { return Ok(None) };
        let given: Vec<i64> = known(sizes.into_iter().map(Dim::signed).collect(), "`axes`")?;
        let axes = given.iter().map(|&axis| place_of(axis, rank)).collect::<Result<Vec<_>>>()?;
        if (1..axes.len()).any(|i| axes[..i].contains(&axes[i])) {
            bail!(Shape, "the axes {given:?} name one twice");
        }
        Ok(Some(axes))
    }

    /// Whether the node names an output from this one on.
    pub fn wants(&self, output: usize) -> bool {
        self.message.outputs.iter().skip(output).any(|name| !name.is_empty())
    }

    /// Adds a table that the builder has worked out.
    pub fn table<T: Element>(&self, shape: &[usize], elements: &[T]) -> Result<Value> {
        let tensor = Tensor::from_slice(&Device::cpu(), shape, elements)?;
        self.weights.add(self.f, self.message.label(), tensor.into())
    }
}

/// Attributes.
impl<'a> Node<'a, '_> {
    pub fn attribute(&self, name: &str, kind: Kind) -> Result<Option<&'a Attribute>> {
        match self.attributes.iter().find(|(own, _)| *own == name) {
            Some((_, found)) if found.kind != kind as i32 => {
                bail!(Format, "its attribute `{name}` must be of the kind {kind:?}")
            }
            found => Ok(found.map(|&(_, attribute)| attribute)),
        }
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Kind::Int)?.map(|attribute| attribute.int))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// An attribute that must be there, and be at least 1.
    pub fn count(&self, name: &str) -> Result<usize> {
        match required(self.optional_int(name)?, name)? {
            count @ 1..=0x7fff_ffff => Ok(count as usize),
            other => {
                bail!(InvalidArgument, "`{name}` is {other}, and must be from 1 to {}", i32::MAX)
            }
        }
    }

    /// The attribute `axis` of `x`, counted from the front.
    pub fn axis(&self, x: Value, default: i64) -> Result<usize> {
        place_of(self.int("axis", default)?, self.f.shape(x)?.len())
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.attribute(name, Kind::Float)?.map_or(default, |attribute| attribute.float).into())
    }

    pub fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, Kind::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn text(&self, name: &str, default: &str) -> Result<String> {
        let given = self.attribute(name, Kind::String)?;
        Ok(given
            .map_or(default.into(), |attribute| String::from_utf8_lossy(&attribute.text).into()))
    }

    /// An element type. Zero stands for none.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?.filter(|&number| number != 0).map(types::dtype).transpose()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Value>> {
        let tensor =
            self.attribute(name, Kind::Tensor)?.and_then(|attribute| attribute.tensor.as_ref());
        tensor.map(|tensor| self.weights.stored(self.f, self.message.label(), tensor)).transpose()
    }

    pub fn graph(&self, name: &str) -> Result<&'a proto::Graph> {
        required(
            self.attribute(name, Kind::Graph)?.and_then(|attribute| attribute.graph.as_deref()),
            name,
        )
    }
}

pub(crate) fn required<T>(found: Option<T>, name: &str) -> Result<T> {
    let Some(found) = found else { bail!(Format, "`{name}` is missing") };
    Ok(found)
}

pub(crate) fn known<T>(found: Option<T>, what: &str) -> Result<T> {
    let Some(found) = found else {
        bail!(
            Unsupported,
            "{what} is not known before a run, and shapes that depend on data are not supported: if it comes from an \
             input or from a named axis, fix that to a constant"
        );
    };
    Ok(found)
}

pub(crate) fn only<T: Copy>(all: Vec<T>, what: &str) -> Result<T> {
    let [one] = all[..] else {
        bail!(Shape, "{what} has {} elements, and must have one", all.len())
    };
    Ok(one)
}

/// An axis among `rank`, counted from the front.
pub(crate) fn place_of(axis: i64, rank: usize) -> Result<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(place) if place < rank => Ok(place),
        _ => bail!(OutOfBounds, "there is no axis {axis} among {rank}"),
    }
}
