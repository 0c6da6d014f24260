//! One step of a function, or one of its sources.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tensor_core::__private::Scalar;
use tensor_core::{Error, Result, bail};
use tensor_ops::__private::map::Map;
use tensor_ops::backend::Pointwise;

use super::constant::Constant;
use super::dim::{Dim, Symbol, with_distinct_names};
use super::edge::{Edge, Value};
use super::operation::{AnyOp, Operation};
use super::ops::{Literal, Materialize};
use super::ty::Type;
use super::view::View;

/// The most inputs that one node has.
pub(crate) const MAX_INPUTS: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    /// Results of earlier nodes in the same list.
    pub inputs: Vec<Edge>,
    /// The type of each result. Only an op has more than one.
    pub results: Vec<Type>,
    /// The module's node that this one is, or came from.
    pub origin: Value,
    /// The name that the user gave it.
    pub name: Option<Arc<str>>,
    /// The builder's method that the user called, if that added the node as one step of several.
    pub written_as: Option<&'static str>,
}

/// What a node is. Within one run, every kind is a pure function of its inputs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Placeholder,
    /// A state's value at the start of the run.
    State,
    Constant(Arc<Constant>),
    /// A parameter, which becomes a state or a constant before it is compiled.
    #[cfg_attr(not(feature = "train"), expect(dead_code, reason = "only training makes one"))]
    Parameter,
    View(View),
    Op(AnyOp),
}

impl Kind {
    /// An op that the compiler adds, and that therefore needs no gradient rule.
    pub fn of(op: impl Operation) -> Kind {
        Kind::Op(AnyOp::new(op))
    }

    /// What listings call it.
    pub fn name(&self) -> &str {
        match self {
            Kind::Placeholder => "placeholder",
            Kind::State => "state",
            Kind::Constant(_) => "constant",
            Kind::Parameter => "parameter",
            Kind::View(view) => view.name(),
            Kind::Op(op) => op.name(),
        }
    }
}

impl Node {
    /// The type of its first result.
    pub fn ty(&self) -> &Type {
        &self.results[0]
    }

    /// Each of its results, given that it is node `index` of a list.
    pub fn edges(&self, index: usize) -> impl Iterator<Item = Edge> + use<> {
        (0..self.results.len()).map(move |result| Edge { node: index, result })
    }

    /// Whether it has memory that no step computes.
    pub fn is_leaf(&self) -> bool {
        !matches!(self.kind, Kind::View(_) | Kind::Op(_))
    }

    pub fn is_view(&self) -> bool {
        matches!(self.kind, Kind::View(_))
    }

    /// Its op, unless it is a leaf or a view.
    #[inline]
    pub fn op(&self) -> Option<&AnyOp> {
        if let Kind::Op(op) = &self.kind { Some(op) } else { None }
    }

    /// Its op, if that is an `O`.
    pub fn op_as<O: Operation>(&self) -> Option<&O> {
        self.op()?.downcast()
    }

    /// Its function, if its op is a single elementwise one.
    pub fn pointwise(&self) -> Option<Pointwise> {
        self.op_as::<Map>()?.0.function()
    }

    /// Its number, if its op is a literal.
    pub fn literal(&self) -> Option<Scalar> {
        self.op_as::<Literal>().map(|literal| literal.value)
    }

    /// A node that stands in for one of its results: it has that type and origin, and no inputs yet.
    pub fn stand_in(&self, result: usize, kind: Kind) -> Node {
        Node {
            kind,
            inputs: Vec::new(),
            results: vec![self.results[result].clone()],
            origin: if result == 0 { self.origin } else { self.origin.result(result) },
            name: self.name.clone(),
            written_as: self.written_as,
        }
    }

    /// A node that copies `edge`, which is one of this node's results, into memory of its own.
    pub fn copy_of(&self, edge: Edge) -> Node {
        Node { inputs: vec![edge], ..self.stand_in(edge.result, Kind::of(Materialize)) }
    }

    /// Whether the two nodes, in one list, are sure to have the same bits.
    pub fn computes_as(&self, other: &Node) -> bool {
        let is_given = matches!(self.kind, Kind::Placeholder | Kind::State | Kind::Parameter);
        (!is_given || self.origin == other.origin)
            && self.inputs == other.inputs
            && self.results == other.results
            && self.kind == other.kind
    }

    /// Hashes the same for any two nodes that [compute the same](Node::computes_as).
    pub fn hash_structure(&self, state: &mut impl Hasher) {
        (&self.inputs, &self.results).hash(state);
        match &self.kind {
            Kind::Placeholder | Kind::State | Kind::Parameter => self.origin.hash(state),
            Kind::Constant(constant) => constant.key().hash(state),
            Kind::View(view) => view.hash(state),
            Kind::Op(op) => op.hash(state),
        }
    }

    /// The symbols in its shapes and its settings, with repeats.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        let settings = match &self.kind {
            Kind::View(View::Slice(slice)) => std::slice::from_ref(&slice.first),
            Kind::Op(op) => op.sizes(),
            _ => &[],
        };
        self.results.iter().flat_map(Type::shape).chain(settings).flat_map(Dim::symbols)
    }

    /// What errors call it, which is after what the user wrote.
    pub fn title(&self) -> String {
        self.called(self.written_as.unwrap_or(self.kind.name()))
    }

    /// What profiles and memory plans call it, which is after what it computes.
    pub fn label(&self) -> String {
        self.called(self.kind.name())
    }

    fn called(&self, op: &str) -> String {
        match &self.name {
            Some(name) => format!("node {:?} ({op} {name:?})", self.origin),
            None => format!("node {:?} ({op})", self.origin),
        }
    }

    /// The types of its results, as text.
    pub fn types(&self) -> String {
        Vec::from_iter(self.results.iter().map(Type::to_string)).join(", ")
    }

    /// An error of its op's, after a `place` that names the node already.
    pub fn explain(&self, error: &Error, place: impl fmt::Display) -> Error {
        without_name(error, self.kind.name()).within(place)
    }

    /// Fails unless something of type `given` can take the place of its result with this number.
    pub fn check_type(&self, op: &str, result: usize, given: &Type) -> Result<()> {
        let ty = &self.results[result];
        let message = || format!("{op}: {} is {ty}, and was given {given}", self.title());
        if given.dtype != ty.dtype {
            bail!(DType, "{}", with_distinct_names([], message));
        }
        if given.shape != ty.shape {
            bail!(Shape, "{}", with_distinct_names([], message));
        }
        Ok(())
    }
}

/// The error, without any `name: ` that it starts with.
pub(crate) fn without_name(error: &Error, name: &str) -> Error {
    let message = error.to_string();
    let rest = message.strip_prefix(name).and_then(|rest| rest.strip_prefix(": "));
    error.reworded(rest.unwrap_or(&message).into())
}
