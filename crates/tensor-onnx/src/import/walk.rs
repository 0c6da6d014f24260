//! The walk through a graph, its functions and its branches.

use std::cell::Cell;
use std::collections::HashMap;

use tensor_core::{Error, ErrorKind, Result, bail};
use tensor_graph::{Dim, Function, Value};

use super::functions::{self, Functions};
use super::order;
use super::problems::Problems;
use crate::file::proto::{self, Attribute, is_standard};
use crate::file::weights::Weights;
use crate::node::Node;
use crate::ops::{self, Build};

/// A value, unless what makes it has failed.
type Outcome = Option<Value>;

/// The values that a graph can name.
#[derive(Default)]
pub(super) struct Scope<'a, 's> {
    pub values: HashMap<&'a str, Outcome>,
    /// The inputs of a function that its caller has left out.
    absent: Vec<&'a str>,
    outer: Option<&'s Scope<'a, 's>>,
}

impl Scope<'_, '_> {
    fn is_left_out(&self, name: &str) -> bool {
        name.is_empty()
            || self.absent.contains(&name)
            || self.outer.is_some_and(|outer| outer.is_left_out(name))
    }

    fn find(&self, name: &str) -> Result<Outcome> {
        match (self.values.get(name), self.outer) {
            (Some(&found), _) => Ok(found),
            (None, Some(outer)) => outer.find(name),
            (None, None) => bail!(Format, "nothing writes {name:?}"),
        }
    }
}

/// What the nodes of the model, or of one call of a function, have in common.
pub(super) struct Frame<'a> {
    pub opset: Option<i64>,
    /// The call's attributes, and then the function's defaults.
    pub attributes: Vec<(&'a str, &'a Attribute)>,
}

impl<'a> Frame<'a> {
    /// The node's attributes, with the call's in place of those that refer to them.
    fn attributes_of(&self, node: &'a proto::Node) -> Vec<(&'a str, &'a Attribute)> {
        let resolve = |own: &'a Attribute| match &*own.reference {
            "" => Some((&*own.name, own)),
            // A graph that is passed on would escape the limits on expansion.
            name => self
                .attributes
                .iter()
                .find(|x| x.0 == name && x.1.graph.is_none())
                .map(|x| (&*own.name, x.1)),
        };
        node.attributes.iter().filter_map(resolve).collect()
    }
}

pub(super) struct Walk<'a, 'm> {
    pub f: &'a Function<'m>,
    pub weights: &'a Weights<'a>,
    pub functions: &'a Functions<'a>,
    pub unrolled: &'a Cell<usize>,
    pub problems: Problems,
}

impl<'a> Walk<'a, '_> {
    /// The graph's outputs. Only a graph that is malformed as a whole gives an error.
    pub fn graph(
        &mut self,
        graph: &'a proto::Graph,
        mut scope: Scope<'a, '_>,
        frame: &Frame<'a>,
    ) -> Result<Vec<Outcome>> {
        let outputs = Vec::from_iter(graph.outputs.iter().map(|output| &*output.name));
        let (nodes, names) = order::needed(&graph.nodes, &outputs)?;
        for tensor in &graph.initializers {
            let name = &*tensor.fields.name;
            if names.contains(name) && !scope.values.contains_key(name) {
                let value = self.weights.stored(self.f, name, tensor);
                scope.values.insert(name, self.problems.check(value, "the tensor", name));
            }
        }
        for tensor in graph.sparse_initializers.iter().filter_map(|sparse| sparse.values.as_ref()) {
            let error = Error::new(ErrorKind::Unsupported, "sparse tensors are not supported");
            self.problems.add(error, "the tensor", &tensor.fields.name);
            scope.values.insert(&tensor.fields.name, None);
        }
        self.nodes(&nodes, &outputs, scope, frame)
    }

    fn nodes(
        &mut self,
        nodes: &[&'a proto::Node],
        outputs: &[&str],
        mut scope: Scope<'a, '_>,
        frame: &Frame<'a>,
    ) -> Result<Vec<Outcome>> {
        for node in nodes {
            let results = self.node(node, &scope, frame).and_then(|results| {
                match node.outputs.iter().rposition(|name| !name.is_empty()) {
                    Some(last) if (1..=last).contains(&results.len()) => {
                        bail!(Unsupported, "output {last} is not supported")
                    }
                    _ => Ok(results),
                }
            });
            let results = self.problems.check(results, &node.full_operator(), node.label());
            let results = results.into_iter().flatten().chain(std::iter::repeat(None));
            scope.values.extend(node.outputs.iter().map(String::as_str).zip(results));
        }
        outputs.iter().map(|name| scope.find(name)).collect()
    }

    /// The node's results. There are none if it was not built for a reason that has been noted.
    fn node(
        &mut self,
        node: &'a proto::Node,
        scope: &Scope<'a, '_>,
        frame: &Frame<'a>,
    ) -> Result<Vec<Outcome>> {
        let attributes = frame.attributes_of(node);
        if let Some(function) = self.functions.of(node) {
            return self.call(function, node, scope, Frame { opset: frame.opset, attributes });
        }
        let operator = ops::find(&node.operator, is_standard(&node.domain))?;
        let Some(opset) = frame.opset else {
            bail!(Format, "the model does not say which opset it uses")
        };
        let mut is_ready = true;
        for &(name, attribute) in &attributes {
            is_ready &= self
                .problems
                .check(operator.check(name, attribute), operator.name(), node.label())
                .is_some();
        }
        let mut inputs = Vec::new();
        for name in &node.inputs {
            let found = if scope.is_left_out(name) { None } else { Some(scope.find(name)?) };
            is_ready &= found != Some(None);
            inputs.push(found.flatten());
        }

        let (f, weights, message, asked) = (self.f, self.weights, node, Cell::new(0));
        let own =
            Node { f, weights, message, opset, inputs, attributes, asked, unrolled: self.unrolled };
        let results = match operator.build {
            Build::Branch => return self.branch(&own, is_ready, scope, frame),
            _ if !is_ready => return Ok(Vec::new()),
            Build::One(build) => vec![build(&own)?],
            Build::Many(build) => build(&own)?,
        };
        own.check_inputs_are_read()?;
        results.into_iter().map(|result| finished(&own, result).map(Some)).collect()
    }

    fn call(
        &mut self,
        function: &'a proto::Function,
        node: &proto::Node,
        scope: &Scope<'a, '_>,
        mut frame: Frame<'a>,
    ) -> Result<Vec<Outcome>> {
        frame.opset = functions::opset(&function.opsets)?.or(frame.opset);
        frame.attributes.extend(function.defaults.iter().map(|default| (&*default.name, default)));
        let mut inner = Scope::default();
        for (own, given) in
            function.inputs.iter().zip(&node.inputs).filter(|(_, given)| !scope.is_left_out(given))
        {
            inner.values.insert(own, scope.find(given)?);
        }
        inner.absent = function
            .inputs
            .iter()
            .map(String::as_str)
            .filter(|name| !inner.values.contains_key(name))
            .collect();
        let outputs = Vec::from_iter(function.outputs.iter().map(String::as_str));
        self.nodes(&order::needed(&function.nodes, &outputs)?.0, &outputs, inner, &frame)
    }

    /// The results of the branch that an `If` takes. If that cannot be known, both are walked for their own problems.
    fn branch(
        &mut self,
        node: &Node<'a, '_>,
        is_ready: bool,
        scope: &Scope<'a, '_>,
        frame: &Frame<'a>,
    ) -> Result<Vec<Outcome>> {
        let condition = is_ready.then(|| node.int_input(0, "the condition")).transpose();
        let mut results = |name| {
            self.graph(node.graph(name)?, Scope { outer: Some(scope), ..Scope::default() }, frame)
        };
        match condition {
            Ok(Some(0)) => results("else_branch"),
            Ok(Some(_)) => results("then_branch"),
            unknown => {
                results("then_branch").and(results("else_branch")).and(unknown).map(|_| Vec::new())
            }
        }
    }
}

/// A result under its node's name. One element that is known becomes a number, so that nothing is left to compute it.
fn finished(node: &Node<'_, '_>, result: Value) -> Result<Value> {
    let (f, shape) = (node.f, node.f.shape(result)?);
    if shape.iter().all(|&size| size == Dim::of(1)) {
        let dtype = f.dtype(result)?;
        if !dtype.is_float()
            && let Some(size) = f.known_sizes(result)?
        {
            return f.full(shape, dtype, size[0]);
        }
        if dtype.is_float()
            && let Some(number) = f.known_numbers(result)?
        {
            return f.full(shape, dtype, number[0]);
        }
    }
    if !node.inputs.contains(&Some(result)) {
        // A constant keeps its own name.
        _ = f.name(result, node.message.label());
    }
    Ok(result)
}
