//! A module as steps over buffers. It is the same for every device.

use tensor_core::DType;

use crate::ir::{AnyOp, Geometry, Listing, Node, Value};
use crate::passes::preconditions::Preconditions;

#[derive(Default)]
pub(crate) struct Code {
    pub functions: Vec<Routine>,
    pub buffers: Vec<Buffer>,
    /// The module's placeholders and states, in its order.
    pub leaves: Vec<Leaf>,
}

impl Code {
    /// The number of the leaf that `value` is.
    pub fn leaf(&self, value: Value) -> Option<usize> {
        let found = self.leaves.binary_search_by_key(&value.edge, |leaf| leaf.node.origin.edge);
        found.ok().filter(|&leaf| self.leaves[leaf].node.origin == value)
    }
}

/// A placeholder or a state.
pub(crate) struct Leaf {
    pub node: Node,
    /// Its buffer. A placeholder that no function uses has none.
    pub buffer: Option<usize>,
    /// The constant that a state starts as, if it does not start as zeros.
    pub first: Option<usize>,
}

/// Memory in a context's arena.
pub(crate) struct Buffer {
    pub name: String,
    pub bytes: usize,
    /// Whether it is a leaf's, and so lasts from one run to the next.
    pub lasts: bool,
}

/// One function, compiled.
#[derive(Default)]
pub(crate) struct Routine {
    pub name: String,
    pub steps: Vec<Step>,
    /// What a run that fails does to put the states back, in this order.
    pub undo: Vec<Undo>,
    pub outputs: Vec<(String, Place)>,
    pub regions: Vec<Region>,
    pub preconditions: Preconditions,
    /// Whether a run draws random numbers.
    #[cfg(feature = "train")]
    pub draws: bool,
    pub listing: Listing,
}

/// One launch of an op.
pub(crate) struct Step {
    /// The node that it computes, which is an op.
    pub node: Node,
    pub inputs: Vec<Place>,
    pub outputs: Vec<Place>,
    /// The constant among its inputs that is packed weights, if there is one.
    pub packed: Option<usize>,
}

impl Step {
    #[inline]
    pub fn op(&self) -> &AnyOp {
        self.node.op().expect("only ops become steps")
    }

    /// Its inputs, and then its outputs.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.inputs.iter().chain(&self.outputs)
    }
}

/// A step that puts back a part of a state.
pub(crate) struct Undo {
    /// The number of the step whose write it undoes.
    pub write: usize,
    pub step: Step,
}

/// A geometry, and the number of elements that the memory under it has room for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    pub geometry: Geometry,
    pub room: usize,
}

/// Where an operand or a result lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub memory: Memory,
    /// The number of one of its routine's regions.
    pub region: usize,
    pub dtype: DType,
}

/// One of the arena's buffers or of the program's constants, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Memory {
    Buffer(usize),
    Constant(usize),
}
