//! Looking back from a node for a pattern, and adding the nodes that take its place.

use std::collections::HashMap;

use tensor_core::__private::Scalar;
use tensor_core::op::Results;
use tensor_core::{DType, Element};
use tensor_ops::__private::map::Map;
use tensor_ops::backend::{Formula, Pointwise};

use crate::ir::{Dim, Edge, Graph, Kind, Literal, Node, Operation, Type, View};

/// The most nodes of a product that are looked at.
const MOST_STEPS: usize = 16;

/// A graph whose latest node may end a pattern.
pub(super) struct Site<'a> {
    pub graph: &'a mut Graph,
    pub root: Edge,
    /// How often the function uses each earlier value.
    pub uses: &'a HashMap<Edge, usize>,
}

impl Site<'_> {
    /// The node of `edge`, if nothing outside the pattern would still need it.
    pub fn own(&self, edge: Edge) -> Option<&Node> {
        (edge == self.root || self.uses.get(&edge) == Some(&1)).then(|| self.graph.source(edge))
    }

    /// The operands of an [own](Self::own) node that computes `function`.
    pub fn operands<const N: usize>(&self, edge: Edge, function: Pointwise) -> Option<[Edge; N]> {
        self.own(edge).filter(|node| node.pointwise() == Some(function))?.inputs[..].try_into().ok()
    }

    /// The same in both orders, for a function that takes them in either.
    pub fn either_way(
        &self,
        edge: Edge,
        function: Pointwise,
    ) -> impl Iterator<Item = [Edge; 2]> + use<> {
        self.operands(edge, function).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The number that every element is, if that is plain to see.
    pub fn number(&self, edge: Edge) -> Option<f64> {
        let node = self.graph.source(self.graph.base(edge));
        let scalar = match &node.kind {
            Kind::Constant(one) if one.len() == 1 && one.is_on_host() => one.scalars().ok()?[0],
            _ => node.literal()?,
        };
        Some(f64::from_scalar(scalar))
    }

    /// Whether two numbers are the same but for the rounding of the root's type.
    pub fn is_close(&self, a: f64, b: f64) -> bool {
        let is_double = self.graph.ty(self.root).dtype == DType::F64;
        (a - b).abs() <= 2.0 * b.abs() * if is_double { f64::EPSILON } else { f32::EPSILON.into() }
    }

    /// `edge` as a number times some values. A square or a cube counts as its factors.
    pub fn factors(&self, edge: Edge) -> (f64, Vec<Edge>) {
        let (mut number, mut factors, mut waiting) = (1.0, Vec::new(), vec![edge]);
        for _ in 0..MOST_STEPS {
            let Some(edge) = waiting.pop() else { break };
            let by_number = |function| {
                self.operands(edge, function).and_then(|[x, other]| Some((x, self.number(other)?)))
            };
            if let Some(factor) = self.number(edge) {
                number *= factor;
            } else if let Some(both) = self.operands::<2>(edge, Pointwise::Mul) {
                waiting.extend(both);
            } else if let Some((x, divisor)) = by_number(Pointwise::Div) {
                number /= divisor;
                waiting.push(x);
            } else if let Some((x, power @ (2.0 | 3.0))) = by_number(Pointwise::Pow) {
                factors.extend(std::iter::repeat_n(x, power as usize));
            } else {
                factors.push(edge);
            }
        }
        factors.append(&mut waiting);
        (number, factors)
    }

    /// `edge` as a number times one value of its own type.
    pub fn scaled(&self, edge: Edge) -> (f64, Edge) {
        match self.factors(edge) {
            (number, one) if one.len() == 1 && self.graph.ty(one[0]) == self.graph.ty(edge) => {
                (number, one[0])
            }
            _ => (1.0, edge),
        }
    }

    /// Adds an op, unless it does not take these operands.
    pub fn add(&mut self, op: impl Operation, inputs: &[Edge]) -> Option<Edge> {
        let (types, mut results) =
            (Vec::from_iter(inputs.iter().map(|&x| self.graph.ty(x))), Results::default());
        op.results(&types, &mut results).ok()?;
        let ty = results.iter().map(|(dtype, shape)| Type::new(dtype, shape)).next()?;
        self.push(Kind::of(op), inputs, ty)
    }

    pub fn apply(&mut self, function: Pointwise, inputs: &[Edge]) -> Option<Edge> {
        let dtypes = Vec::from_iter(inputs.iter().map(|&x| self.graph.ty(x).dtype));
        self.add(Map(Formula::of(function, &dtypes).ok()?), inputs)
    }

    /// Adds a number of the root's type.
    pub fn literal(&mut self, number: f64) -> Option<Edge> {
        self.add(Literal::new(Scalar::Float(number), self.graph.ty(self.root).dtype).ok()?, &[])
    }

    pub fn view(&mut self, view: View, x: Edge, shape: &[Dim]) -> Option<Edge> {
        self.push(Kind::View(view), &[x], Type::new(self.graph.ty(x).dtype, shape))
    }

    fn push(&mut self, kind: Kind, inputs: &[Edge], ty: Type) -> Option<Edge> {
        ty.check().ok()?;
        let named = self.graph.source(self.root).stand_in(0, kind);
        Some(self.graph.push(Node { inputs: inputs.into(), results: vec![ty], ..named })[0])
    }
}
