//! What is left out under each tool, and why. Every run prints the lines that apply to it.

use super::Tool::{self, Address, Arm, NoAvx, Thread, Valgrind};

/// Packages that are not even built.
const PACKAGES: &[(&str, &str)] = &[(
    "cuda-sim",
    "it is a test tool that switches stacks, and its tests break memory rules on purpose",
)];

struct Skip {
    tools: &'static [Tool],
    reason: &'static str,
    /// Each is a program, and then a part of the names of its tests unless all are meant.
    tests: &'static [&'static str],
}

const SKIPS: &[Skip] = &[Skip {
    tools: &[Address, Valgrind, Thread, Arm, NoAvx],
    reason: "it measures resident memory, which the tool's own changes",
    tests: &["tensor-pool/resident", "tensor-graph/pages"],
}];

pub fn package(name: &str) -> Option<&'static str> {
    PACKAGES.iter().find(|(package, _)| *package == name).map(|&(_, reason)| reason)
}

/// The parts of names to leave out of `program`, each with its reason. An empty one means all.
pub fn tests(tool: Tool, program: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    SKIPS.iter().filter(move |skip| skip.tools.contains(&tool)).flat_map(move |skip| {
        let entries = skip.tests.iter().map(|entry| entry.split_once(' ').unwrap_or((entry, "")));
        entries.filter(move |(name, _)| *name == program).map(|(_, part)| (part, skip.reason))
    })
}
