//! Modules and programs as graphs for Graphviz.

use std::fmt::Write;

use crate::compile::Program;
use crate::ir::{Line, Listing, Module};

impl Module {
    /// The functions as a graph for Graphviz. `Display` gives them as a listing.
    pub fn to_dot(&self) -> String {
        dot(&self.listings())
    }
}

impl Program {
    /// The optimised functions as a graph for Graphviz. `Display` gives them as a listing.
    pub fn to_dot(&self) -> String {
        dot(self.listings())
    }
}

fn dot<'a>(functions: impl IntoIterator<Item = &'a Listing>) -> String {
    let mut dot = String::from("digraph {\n  node [fontname=monospace, shape=box];\n");
    for (number, Listing { name, lines }) in functions.into_iter().enumerate() {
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
