//! A function as text: a listing, or DOT.

use std::collections::HashMap;
use std::fmt::{self, Write};

use tensor_core::__private::Scalar;
use tensor_ops::__private::Op;
use tensor_ops::backend::{Formula, Term};

use crate::graph::Graph;
use crate::node::{Kind, Node, View};

/// What is shown of a graph. It holds no constant.
#[derive(Default)]
pub(crate) struct Sketch {
    name: String,
    lines: Vec<Line>,
}

struct Line {
    text: String,
    /// Earlier lines.
    inputs: Vec<usize>,
    is_op: bool,
}

impl Sketch {
    /// `note` gives any remark on a node.
    pub fn of(graph: &Graph, mut note: impl FnMut(usize) -> Option<String>) -> Sketch {
        // A node that a pass has added has the number of the one that it came from, and a prime.
        let mut counts = HashMap::new();
        let labels = Vec::from_iter(graph.nodes.iter().map(|node| {
            let earlier = counts.entry(node.origin).and_modify(|count| *count += 1).or_insert(0);
            format!("{:?}{}", node.origin, "'".repeat(*earlier))
        }));
        let mut lines = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate() {
            let operands = Vec::from_iter(node.inputs.iter().map(|&input| labels[input].clone()));
            let name = node.name.as_ref().map_or(String::new(), |name| format!(" {name:?}"));
            let note = note(index).map_or(String::new(), |note| format!(" ({note})"));
            let text = format!(
                "{}{name}: {} = {}{note}",
                labels[index],
                node.ty,
                expression(node, operands)
            );
            lines.push(Line { text, inputs: node.inputs.clone(), is_op: !node.is_leaf() });
        }
        let outputs = graph.outputs.iter().map(|(name, root)| (format!("output {name:?}"), *root));
        for (what, root) in outputs.chain(
            graph.assignments.iter().map(|(state, root)| (format!("assign {state:?}"), *root)),
        ) {
            lines.push(Line {
                text: format!("{what} = {}", labels[root]),
                inputs: vec![root],
                is_op: false,
            });
        }
        Sketch { name: graph.name.clone(), lines }
    }
}

fn expression(node: &Node, mut operands: Vec<String>) -> String {
    let settings = match &node.kind {
        Kind::Fused(formula) => return spell(formula, &operands),
        Kind::Literal(value) => return number(*value),
        Kind::Size(size) => return size.to_string(),
        Kind::Matmul(epilogue) => {
            let mut text = format!("matmul({}, {})", operands[0], operands[1]);
            text += &if epilogue.scale == 1.0 {
                String::new()
            } else {
                format!(" * {}", epilogue.scale)
            };
            text += &if epilogue.bias { format!(" + {}", operands[2]) } else { String::new() };
            let text = epilogue
                .activation
                .map_or(text.clone(), |function| format!("{function:?}({text})").to_lowercase());
            return if epilogue.residual {
                format!("{text} + {}", operands[operands.len() - 1])
            } else {
                text
            };
        }
        _ if node.is_leaf() => return node.op().into(),
        Kind::Positions(first) => format!("from {first}"),
        Kind::Extra(number) => number.to_string(),
        Kind::View(View::Permute(axes)) => format!("{axes:?}"),
        Kind::View(View::Slice(slice)) | Kind::WriteSlice(slice) => {
            let step = if slice.step == 1 { String::new() } else { format!(" by {}", slice.step) };
            format!("axis {} from {}{step}", slice.axis, slice.first)
        }
        Kind::Op(Op::Reduce { axes, .. }) => {
            format!("axes {:?}", Vec::from_iter((0..8).filter(|i| axes >> i & 1 == 1)))
        }
        Kind::Op(
            Op::Softmax { axis, .. }
            | Op::Gather { axis, .. }
            | Op::ScatterAdd { axis }
            | Op::Concat { axis },
        ) => format!("axis {axis}"),
        Kind::Op(Op::Norm { epsilon }) => format!("epsilon {epsilon:e}"),
        Kind::Op(Op::Rotary { interleaved: true }) => "interleaved".into(),
        Kind::Op(Op::Attention { causal, scale }) => {
            operands.extend(scale.map(|scale| format!("scale {scale}")));
            if *causal { "causal".into() } else { String::new() }
        }
        _ => String::new(),
    };
    operands.extend((!settings.is_empty()).then_some(settings));
    format!("{}({})", node.op(), operands.join(", "))
}

fn number(value: Scalar) -> String {
    match value {
        Scalar::Float(x) if f64::from(x as f32) == x => format!("{:?}", x as f32),
        Scalar::Float(x) => format!("{x:?}"),
        Scalar::Int(x) => x.to_string(),
    }
}

/// As `{ t2 = mul(%0, 2.0); t3 = exp(t2) } t3`.
fn spell(formula: &Formula, inputs: &[String]) -> String {
    let (mut names, mut steps) = (Vec::<String>::new(), Vec::new());
    for &(term, dtype) in formula.terms() {
        let name = match term {
            Term::Input(input) => inputs[usize::from(input)].clone(),
            Term::Constant(bytes) => number(tensor_core::with_element!(dtype, T => {
                // SAFETY: a constant is a valid element of its type, in the first of these bytes.
                tensor_core::Element::to_scalar(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
            })),
            Term::Apply(function, places) => {
                let operands = Vec::from_iter(
                    places[..function.arity()].iter().map(|&i| &*names[usize::from(i)]),
                );
                steps.push(format!(
                    "t{} = {}({})",
                    steps.len(),
                    function.name(),
                    operands.join(", ")
                ));
                format!("t{}", steps.len() - 1)
            }
            _ => "?".into(),
        };
        names.push(name);
    }
    let outputs = Vec::from_iter(formula.outputs().iter().map(|&i| &*names[usize::from(i)]));
    format!("{{ {}; {} }}", steps.join("; "), outputs.join(", "))
}

impl fmt::Display for Sketch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "function {:?}", self.name)?;
        self.lines.iter().try_for_each(|line| writeln!(f, "  {}", line.text))
    }
}

pub(crate) fn dot<'a>(functions: impl IntoIterator<Item = &'a Sketch>) -> String {
    let mut dot = String::from("digraph {\n  node [fontname=monospace, shape=box];\n");
    for (number, Sketch { name, lines }) in functions.into_iter().enumerate() {
        _ = writeln!(dot, "  subgraph cluster_{number} {{\n    label={};", quote(name));
        for (index, Line { text, inputs, is_op }) in lines.iter().enumerate() {
            let style = if *is_op { "" } else { ", style=\"rounded,filled\"" };
            _ = writeln!(dot, "    n{number}_{index} [label={}{style}];", quote(text));
            inputs
                .iter()
                .for_each(|input| _ = writeln!(dot, "    n{number}_{input} -> n{number}_{index};"));
        }
        dot += "  }\n";
    }
    dot + "}\n"
}

/// Graphviz gives a meaning to backslashes and to HTML entities in a label, and copies to its SVG
/// characters that XML forbids.
fn quote(text: &str) -> String {
    let hidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let visible = text.replace(hidden, "\u{fffd}");
    format!("\"{}\"", visible.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}
