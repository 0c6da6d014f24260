//! What a run must be given, and what its sizes must satisfy.
//!
//! All of it is read from the function as it was written, so no pass can change which runs are refused.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;

use tensor_core::ErrorKind;
use tensor_ops::__private::Op;

use crate::Dim;
use crate::dim::{Symbol, with_distinct_names};
use crate::graph::Graph;
use crate::lower::Code;
use crate::node::{Kind, Node, View, whole_numbers};

/// A placeholder or a symbol is required if an output or an assignment needs it. A run may do without
/// any other, but if it has one, that counts as a required one does.
#[derive(Default)]
pub(crate) struct Preconditions {
    /// The leaf of each placeholder that a node reads, and whether it is required.
    pub placeholders: Vec<(usize, bool)>,
    /// Each symbol that a node has, and whether it is required.
    pub symbols: BTreeMap<Symbol, bool>,
    /// In the order of their nodes.
    pub limits: Vec<Limit>,
}

/// A check that the builder left to each run, because its answer depends on the symbols.
pub(crate) struct Limit {
    pub size: Dim,
    pub allowed: RangeInclusive<i64>,
    pub kind: ErrorKind,
    /// The node, and what is wrong with it if the size is not allowed.
    pub problem: String,
}

impl Preconditions {
    /// No pass has run on `graph`.
    pub fn of(graph: &Graph, code: &Code) -> Preconditions {
        let mut all = Preconditions { limits: limits(graph), ..Preconditions::default() };
        for (node, is_needed) in graph.nodes.iter().zip(graph.needed()) {
            if let Kind::Placeholder = node.kind {
                all.placeholders.extend(code.leaf(node.origin).map(|leaf| (leaf, is_needed)));
            }
            for symbol in node.symbols() {
                *all.symbols.entry(symbol).or_default() |= is_needed;
            }
        }
        all
    }
}

fn limits(graph: &Graph) -> Vec<Limit> {
    let (mut limits, mut seen) = (Vec::new(), HashSet::new());
    // A run adds the size of each symbol to the message, so any of them may be mistaken for another.
    let symbols = BTreeSet::from_iter(graph.nodes.iter().flat_map(Node::symbols));
    let mut add = |node: &Node, size: Dim, allowed: RangeInclusive<i64>, kind, what: Text<'_>| {
        let (least, most) = size.range();
        let may_fail = !allowed.contains(&least) || !allowed.contains(&most);
        if may_fail && seen.insert((size, allowed.clone())) {
            let what = with_distinct_names(symbols.iter().copied(), what);
            let problem = format!("{}: {what}", node.title());
            limits.push(Limit { size, allowed, kind, problem });
        }
    };
    for node in &graph.nodes {
        let input = |number: usize| &graph.nodes[node.inputs[number]].ty.shape;
        let sliced = match node.kind {
            Kind::View(View::Slice(slice)) => Some((slice, node.ty.shape[slice.axis])),
            Kind::WriteSlice(slice) => Some((slice, input(1)[slice.axis])),
            _ => None,
        };
        if let Some((slice, count)) = sliced {
            let (axis, first, shape) = (slice.axis, slice.first, input(0));
            let outside =
                || format!("{count} elements from {first} are not within axis {axis} of {shape:?}");
            for margin in slice.margins(count, shape[axis]) {
                add(node, margin, 0..=i64::MAX, ErrorKind::OutOfBounds, &outside);
            }
        }
        if let Kind::Op(Op::Rotary { .. }) = node.kind
            && let (x @ [.., width], cos @ [.., pairs]) = (&input(0)[..], &input(1)[..])
        {
            let too_many = || format!("cos {cos:?} has more pairs than x {x:?} has room for");
            add(node, *width - *pairs * 2, 0..=i64::MAX, ErrorKind::Shape, &too_many);
        }
        if let Kind::Size(size) = node.kind {
            let dtype = node.ty.dtype;
            let too_big = || format!("{dtype} cannot hold {size}");
            add(node, size, whole_numbers(dtype), ErrorKind::DType, &too_big);
        }
        for &size in &node.ty.shape {
            let negative = || format!("the size {size} is negative");
            add(node, size, 0..=i64::MAX, ErrorKind::OutOfBounds, &negative);
        }
    }
    limits
}

/// A message that is written only if it is kept.
type Text<'a> = &'a dyn Fn() -> String;
