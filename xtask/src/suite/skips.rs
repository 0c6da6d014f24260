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

const SKIPS: &[Skip] = &[
    Skip {
        tools: &[Address, Valgrind, Thread],
        reason: "it measures resident memory, and the tool has its own allocator",
        tests: &["tensor-pool/resident"],
    },
    Skip {
        tools: &[Valgrind, Thread, Arm, NoAvx],
        reason: "its tensors are too large for this tool's speed",
        tests: &[
            "tensor-conformance/suite products_of_several_blocks",
            "tensor-ops/ops the_work_memory_of_the_largest_sizes",
            "tensor-conformance/suite a_million_equal_terms",
            "tensor-conformance/suite softmax_of_a_long_row",
        ],
    },
    Skip {
        tools: &[Valgrind],
        reason: "its tensors are too large for this tool's speed",
        tests: &[
            "tensor-conformance/suite sums_that_overflow_their_scratch",
            "tensor-conformance/suite a_long_dot_product",
            "tensor-blas/memory",
            "tensor-core/core copies_that_are_split_between_threads",
            "tensor-fill/fill a_fill_larger_than_the_caches",
            "tensor-conformance/suite very_many_keys",
        ],
    },
    Skip {
        tools: &[Valgrind, Thread, Arm, NoAvx],
        reason: "statistics of millions of draws, whose bits other tests check",
        tests: &["tensor-rand/rand fit::", "tensor-rand/rand independence::"],
    },
    Skip {
        tools: &[Valgrind, Thread, Arm, NoAvx],
        reason: "its time goes to safe code on one thread",
        tests: &[
            "tensor-blas/lib covers_every_value_of_a_symbol",
            "tensor-blas/lib the_bound_of_a_layer",
            "tensor-core/core chains_of_views_read",
            "tensor-graph/graph long::",
            "tensor-graph/graph the_generator_reaches_every_op",
            "tensor-pool/pool planners::",
        ],
    },
    Skip {
        tools: &[Valgrind, Thread],
        reason: "it is slow, and quicker tests run the same code",
        tests: &[
            "tensor-conformance/suite dot_is_accurate_at_any_length",
            "tensor-conformance/suite matmul::general::",
            "tensor-conformance/suite transfers::",
            "tensor-core/core convert::wide_",
            "tensor-graph/train rules::",
            "tensor-graph/train a_failed_kernel_changes_nothing",
            "tensor-rand/rand truncated_normal_fills_match_the_model",
        ],
    },
    Skip {
        tools: &[Valgrind],
        reason: "it is slow, and quicker tests run the same code",
        tests: &[
            "tensor-conformance/suite graphs::",
            "tensor-conformance/suite threads::",
            "tensor-graph/graph a_context_that_offloads_is_usable_after_a_failure",
            "tensor-graph/train threads_offload_and_resuming_change_no_byte",
            "tensor-rand/rand recorded::",
            "tensor-testkit/sweeps training_from_compilation_onward",
        ],
    },
    Skip {
        tools: &[Thread],
        reason: "it is slow, and quicker tests share out the same work",
        tests: &["tensor-conformance/suite pointwise::"],
    },
    Skip {
        tools: &[Arm],
        reason: "it starts another program, which would run outside the emulator",
        tests: &["tensor-conformance/suite the_program_fails_without_the_device"],
    },
];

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
