//! The description of a model.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensor_core::{Element, Result, bail};

use super::constant::{Constant, ConstantData};
use super::dim::IntoShape;
use super::edge::{Edge, Value};
use super::node::{Kind, Node};
use super::store::Store;
use super::ty::Type;

/// Named functions over placeholders, constants and states.
///
/// A clone is an independent graph. It shares the constants' memory, and every [`Value`] so far is
/// valid in both, so the same bindings drive the two.
#[derive(Clone, Default)]
pub struct Module {
    /// Nodes never change, but for their names and a constant's elements, so functions share them.
    pub(crate) nodes: Vec<Node>,
    pub(crate) functions: Vec<Definition>,
    function_places: HashMap<String, usize>,
    pub(crate) leaves: HashMap<Arc<str>, usize>,
    /// For the node of each state that does not start as zeros, what it starts as.
    pub(crate) first_values: BTreeMap<usize, Arc<Constant>>,
    /// Nodes that a program computes in another way: by a range of later nodes, which run in their place, and the last of
    /// which has the result. Training uses them to read a parameter from its tiles.
    pub(crate) substitutes: BTreeMap<usize, Range<usize>>,
    pub(crate) store: Arc<Store>,
    /// The number of nodes that draw random numbers.
    #[cfg(feature = "train")]
    pub(crate) draws: u64,
}

/// A function as its module keeps it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Definition {
    pub name: String,
    /// The nodes that were added through its builder, whether or not anything needs them.
    pub nodes: Vec<usize>,
    pub outputs: Vec<(String, Edge)>,
    /// The node of each state that it assigns, with its value for the next run.
    pub assignments: Vec<(usize, Edge)>,
    /// Whether its builder adds a model as it is evaluated, and not as it is trained.
    pub evaluates: bool,
    output_places: HashMap<String, usize>,
    assignment_places: HashMap<usize, usize>,
}

impl Definition {
    pub fn named(self, name: &str) -> Definition {
        Definition { name: name.into(), ..self }
    }

    /// Its outputs and its assigned values.
    pub fn roots_mut(&mut self) -> impl Iterator<Item = &mut Edge> {
        let outputs = self.outputs.iter_mut().map(|(_, root)| root);
        outputs.chain(self.assignments.iter_mut().map(|(_, root)| root))
    }

    pub fn output(&mut self, name: &str, root: Edge) {
        put(&mut self.outputs, &mut self.output_places, name.into(), root);
    }

    pub fn assign(&mut self, state: usize, root: Edge) {
        put(&mut self.assignments, &mut self.assignment_places, state, root);
    }
}

/// Adds to `list`, or replaces the entry that has this key.
fn put<K: Clone + Eq + Hash>(
    list: &mut Vec<(K, Edge)>,
    places: &mut HashMap<K, usize>,
    key: K,
    root: Edge,
) {
    let place = *places.entry(key.clone()).or_insert(list.len());
    match list.get_mut(place) {
        Some(entry) => entry.1 = root,
        None => list.push((key, root)),
    }
}

impl Module {
    /// A module with nothing in it.
    pub fn new() -> Module {
        Module::default()
    }

    /// Adds an input, which each context binds for itself.
    ///
    /// # Errors
    /// Fails if a placeholder, a constant or a state has the name already, or if a size overflows
    /// or is too long.
    pub fn placeholder<T: Element>(&mut self, name: &str, shape: impl IntoShape) -> Result<Value> {
        self.placeholder_of(name, Type::new(T::DTYPE, shape))
    }

    /// As [`Module::placeholder`], for an element type that is known only at run time.
    ///
    /// # Errors
    /// Fails as that does.
    pub fn placeholder_of(&mut self, name: &str, ty: Type) -> Result<Value> {
        self.leaf(name, Kind::Placeholder, ty)
    }

    /// Adds elements that never change: a tensor on any device, packed weights, or [a file's tensor](ConstantData).
    /// A tensor on the host that equals an earlier one is dropped, and shares that one's memory.
    ///
    /// # Errors
    /// Fails if the name is taken, or if a file's tensor is quantised in a format that this build cannot read.
    pub fn constant(&mut self, name: &str, tensor: impl Into<ConstantData>) -> Result<Value> {
        let ConstantData(data) = tensor.into();
        let ty = data.ty()?;
        self.leaf(name, Kind::Constant(self.store.adopt(data)), ty)
    }

    /// Adds a value that each context keeps from one run to the next, such as a cache. It starts as
    /// zeros, and [`Function::assign`](crate::Function::assign) changes it.
    ///
    /// # Errors
    /// Fails as [`Module::placeholder`] does.
    pub fn state<T: Element>(&mut self, name: &str, shape: impl AsRef<[usize]>) -> Result<Value> {
        self.leaf(name, Kind::State, Type::new(T::DTYPE, shape.as_ref()))
    }

    /// The placeholder, constant or state of this name.
    ///
    /// # Errors
    /// Fails if there is none.
    pub fn find(&self, name: &str) -> Result<Value> {
        match self.leaves.get(name) {
            Some(&index) => Ok(self.nodes[index].origin),
            None => bail!(
                InvalidArgument,
                "find: the module has no placeholder, constant or state named {name:?}"
            ),
        }
    }

    /// Gives a constant other elements, in this module alone.
    ///
    /// # Errors
    /// Fails unless it is a constant of the tensor's type and shape.
    pub fn replace_constant(
        &mut self,
        constant: Value,
        tensor: impl Into<ConstantData>,
    ) -> Result<()> {
        let (node, ConstantData(data)) = (self.node("replace_constant", constant)?, tensor.into());
        let ty = data.ty()?;
        if !matches!(node.kind, Kind::Constant(_)) {
            bail!(InvalidArgument, "replace_constant: {} is not a constant", node.title());
        }
        node.check_type("replace_constant", 0, &ty)?;
        self.nodes[constant.edge.node].kind = Kind::Constant(self.store.adopt(data));
        Ok(())
    }

    /// Removes a function, so that programs hold nothing for it.
    ///
    /// # Errors
    /// Fails if none has the name.
    pub fn remove_function(&mut self, name: &str) -> Result<()> {
        let index = self.place_of(name)?;
        self.functions.remove(index);
        self.function_places.remove(name);
        self.function_places.values_mut().for_each(|place| *place -= usize::from(*place > index));
        Ok(())
    }

    pub(crate) fn place_of(&self, name: &str) -> Result<usize> {
        match self.function_places.get(name) {
            Some(&index) => Ok(index),
            None => position(self.functions.iter().map(|x| &*x.name), "function", name),
        }
    }

    /// Adds a function, and returns its place.
    pub(crate) fn add_function(&mut self, definition: Definition) -> Result<usize> {
        if self.function_places.contains_key(&definition.name) {
            bail!(
                InvalidArgument,
                "function: the module already has one named {:?}",
                definition.name
            );
        }
        self.function_places.insert(definition.name.clone(), self.functions.len());
        self.functions.push(definition);
        Ok(self.functions.len() - 1)
    }

    /// The node that `value` is a result of. The error for another module's value names `op`.
    pub(crate) fn node(&self, op: &str, value: Value) -> Result<&Node> {
        match self.nodes.get(value.edge.node) {
            Some(node) if node.origin.stamp == value.stamp => Ok(node),
            _ => bail!(InvalidArgument, "{op}: the value {value:?} is from another module"),
        }
    }

    /// The value that an edge of its nodes stands for.
    pub(crate) fn value(&self, edge: Edge) -> Value {
        self.nodes[edge.node].origin.result(edge.result)
    }

    pub(crate) fn leaf(&mut self, name: &str, kind: Kind, ty: Type) -> Result<Value> {
        let mut node = self.draft(kind, Vec::new(), vec![ty]);
        if let Some(&other) = self.leaves.get(name) {
            bail!(
                InvalidArgument,
                "{}: the name {name:?} is taken, by {}",
                node.kind.name(),
                self.nodes[other].title()
            );
        }
        let name: Arc<str> = name.into();
        node.name = Some(name.clone());
        node.ty().check().map_err(|error| error.within(node.title()))?;
        self.leaves.insert(name, self.nodes.len());
        Ok(self.push(node))
    }

    /// The node that would come next.
    pub(crate) fn draft(&self, kind: Kind, inputs: Vec<Edge>, results: Vec<Type>) -> Node {
        static STAMPS: AtomicU64 = AtomicU64::new(0);
        let origin =
            Value { edge: Edge::first(self.nodes.len()), stamp: STAMPS.fetch_add(1, Relaxed) };
        Node { kind, inputs, results, origin, name: None, written_as: None }
    }

    pub(crate) fn push(&mut self, draft: Node) -> Value {
        let value = draft.origin;
        self.nodes.push(draft);
        value
    }
}

/// The place of `name` among the `names` of things that are each a `what`.
pub(crate) fn position<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    what: &str,
    name: &str,
) -> Result<usize> {
    match names.clone().position(|other| other == name) {
        Some(index) => Ok(index),
        None => bail!(
            InvalidArgument,
            "there is no {what} named {name:?}, only {:?}",
            Vec::from_iter(names)
        ),
    }
}

/// Whether they have the same values, names, constants and functions, as a module and its new clone do.
impl PartialEq for Module {
    fn eq(&self, other: &Module) -> bool {
        let same =
            |(a, b): (&Node, &Node)| (a.origin, &a.name) == (b.origin, &b.name) && a.computes_as(b);
        let key = |(&node, first): (&usize, &Arc<Constant>)| (node, first.key());
        self.functions == other.functions
            && self.first_values.iter().map(key).eq(other.first_values.iter().map(key))
            && self.nodes.len() == other.nodes.len()
            && self.nodes.iter().zip(&other.nodes).all(same)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.functions.iter().map(|function| &function.name));
        write!(f, "Module of {} nodes with functions {names:?}", self.nodes.len())
    }
}
